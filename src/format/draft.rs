//! A file in the making, which takes its target's place only once it is whole.

use std::fs::{self, File, Permissions};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

pub(super) struct Draft {
    pub file: File,
    /// Without a name, the file vanishes however the process ends.
    name: Option<TempPath>,
    target: PathBuf,
}

impl Draft {
    /// A link at `path` stays a link, and a file there keeps its permissions.
    pub fn replacing(path: &Path) -> io::Result<Draft> {
        let target = follow_links(path)?;
        let permissions = permissions_of_writable(&target)?;
        let draft = match unnamed::create(folder_of(&target)) {
            Some(file) => Draft { file, name: None, target },
            None => {
                let named =
                    tempfile::Builder::new().make_in(folder_of(&target), |name| File::create_new(name))?;
                let (file, name) = named.into_parts();
                Draft { file, name: Some(name), target }
            }
        };
        if let Some(permissions) = permissions {
            draft.file.set_permissions(permissions)?;
        }
        Ok(draft)
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.sync_all()?;
        let name = match self.name {
            Some(name) => name,
            // A link cannot replace a file, so it gets a name of its own first.
            None => {
                let link = |name: &Path| unnamed::link(&self.file, name);
                tempfile::Builder::new().make_in(folder_of(&self.target), link)?.into_temp_path()
            }
        };
        drop(self.file);
        name.persist(self.target).map_err(|failure| failure.error)
    }
}

/// Unlike `fs::canonicalize`, this reaches a target that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        path = folder_of(&path).join(fs::read_link(&path)?);
    }
    Err(io::Error::other("its links lead in a circle"))
}

/// `None` if there is no such file. A rename would replace even one that may not be written.
fn permissions_of_writable(path: &Path) -> io::Result<Option<Permissions>> {
    let file = match File::options().write(true).open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let permissions = file.metadata()?.permissions();
    if permissions.readonly() {
        return Err(io::Error::other("the file is read-only"));
    }
    Ok(Some(permissions))
}

fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    /// `None` if the file system has no such files, or one could not be named later.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?);
        descriptor(&file).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, descriptor(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn descriptor(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub fn create(_folder: &Path) -> Option<File> {
        None
    }

    pub fn link(_file: &File, _name: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
