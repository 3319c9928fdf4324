//! A file or a stream to write.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::draft::Draft;
use super::kind::{self, Format};
use crate::error::{Error, Result};

pub(crate) struct OutputFile<'a> {
    pub path: &'a Path,
    pub format: Option<Format>,
}

impl<'a> OutputFile<'a> {
    /// This name means standard output on every system.
    pub const STANDARD_OUTPUT: &'static str = "/dev/stdout";

    pub fn new(path: &'a Path) -> OutputFile<'a> {
        OutputFile::with_format(path, None)
    }

    /// `stated` counts if the name tells no format.
    pub fn with_format(path: &'a Path, stated: Option<Format>) -> OutputFile<'a> {
        OutputFile { path, format: Format::of(path, stated) }
    }

    pub fn is_standard_output(&self) -> bool {
        self.path == Path::new(OutputFile::STANDARD_OUTPUT)
    }

    /// A file is written whole or not at all.
    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let written = if kind::is_stream(self.path) {
            self.write_stream(write)
        } else {
            self.write_file(|file| write(file))
        };
        written.map_err(|cause| Error::io(self.path, cause))
    }

    /// As [`OutputFile::write`], for a format that goes back to what it has written.
    #[cfg(feature = "npy")]
    pub(super) fn write_and_seek(
        &self,
        write: impl FnOnce(&mut dyn WriteAndSeek) -> io::Result<()>,
    ) -> Result<()> {
        let written = if kind::is_stream(self.path) {
            self.write_stream(|stream| {
                let mut whole = io::Cursor::new(Vec::new());
                write(&mut whole)?;
                stream.write_all(whole.get_ref())
            })
        } else {
            self.write_file(|file| write(file))
        };
        written.map_err(|cause| Error::io(self.path, cause))
    }

    fn write_file(&self, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> io::Result<()> {
        let draft = Draft::replacing(self.path)?;
        let mut writer = BufWriter::new(&draft.file);
        write(&mut writer)?;
        writer.into_inner()?;
        draft.finish()
    }

    fn write_stream(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let stream: Box<dyn Write> = if self.is_standard_output() {
            Box::new(io::stdout().lock())
        } else {
            Box::new(File::options().append(true).open(self.path)?)
        };
        let mut writer = BufWriter::new(stream);
        match write(&mut writer).and_then(|()| writer.flush()) {
            // The reader has seen all that it wants.
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    }
}

#[cfg(feature = "npy")]
pub(super) trait WriteAndSeek: Write + io::Seek {}

#[cfg(feature = "npy")]
impl<T: Write + io::Seek> WriteAndSeek for T {}
