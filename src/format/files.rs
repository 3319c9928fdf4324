//! Reading files, and writing them whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::Path;

use crate::error::{Error, Result, fault};
use crate::{limits, machine};

/// In lower case, or empty.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let failed = |cause: io::Error| match cause.kind() {
        io::ErrorKind::OutOfMemory => fault!(Limit, "the file does not fit in memory").in_file(path),
        _ => Error::io(path, cause),
    };
    let mut file = File::open(path).map_err(failed)?;
    let mut bytes = Vec::new();
    limits::check_memory(file.metadata().map_err(failed)?.len().into(), machine::memory())
        .map_err(|error| error.in_file(path))?;
    file.read_to_end(&mut bytes).map_err(failed)?;
    Ok(bytes)
}

/// UTF-8, or whatever a byte-order mark says.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = read_bytes(path)?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(fault!(Parse, "the file is not text in {}", encoding.name())
            .with_help("save it as UTF-8")
            .in_file(path)),
    }
}

/// Writes beside `path`, and renames once everything is on disk.
pub(super) fn write_whole(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    let attempt = || -> io::Result<()> {
        // A link stays a link.
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let existing = fs::metadata(&target).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let folder =
            target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let temporary = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
        let mut writer = BufWriter::new(temporary.as_file());
        write(&mut writer)?;
        let file = writer.into_inner()?;
        existing.map_or(Ok(()), |existing| file.set_permissions(existing.permissions()))?;
        file.sync_all()?;
        temporary.persist(target).map(drop).map_err(|failure| failure.error)
    };
    attempt().map_err(|cause| Error::io(path, cause))
}
