//! A file or a stream to read.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::allowance::Allowance;
use super::kind::{self, Format};
use crate::error::{Code, Error, Result, ensure, fault};
use crate::machine;

pub(crate) struct InputFile<'a> {
    pub path: &'a Path,
    pub format: Option<Format>,
}

impl<'a> InputFile<'a> {
    /// This name means standard input on every system.
    pub const STANDARD_INPUT: &'static str = "/dev/stdin";

    pub fn new(path: &'a Path) -> InputFile<'a> {
        InputFile::with_format(path, None)
    }

    /// `stated` counts if the name tells no format.
    pub fn with_format(path: &'a Path, stated: Option<Format>) -> InputFile<'a> {
        InputFile { path, format: Format::of(path, stated) }
    }

    /// The name without folder and extension.
    pub fn stem(&self) -> Cow<'a, str> {
        self.path.file_stem().unwrap_or_default().to_string_lossy()
    }

    /// The whole file, which is taken from the `allowance`.
    pub(super) fn bytes(&self, allowance: &mut Allowance) -> Result<Vec<u8>> {
        if self.path == Path::new(InputFile::STANDARD_INPUT) {
            let bytes = self.drain(&mut io::stdin().lock(), allowance)?;
            ensure!(!bytes.is_empty(), Parse, "standard input is empty, or another argument has read it");
            return Ok(bytes);
        }
        let mut file = File::open(self.path).map_err(|cause| self.failed(cause))?;
        if kind::is_stream(self.path) {
            return self.drain(&mut file, allowance);
        }
        let len = file.metadata().map_err(|cause| self.failed(cause))?.len();
        allowance.take(len.into())?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(|cause| self.failed(cause))?;
        Ok(bytes)
    }

    /// Hands the text to `interpret`. It is UTF-8, or whatever a byte-order mark says.
    pub fn with_text<T>(
        &self,
        allowance: &mut Allowance,
        interpret: impl FnOnce(&str, &mut Allowance) -> Result<T>,
    ) -> Result<T> {
        let bytes = self.bytes(allowance)?;
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            let error = fault!(Parse, "the file is not text in {}", encoding.name());
            return Err(error.with_help(self.other_format_help(&bytes).unwrap_or("save it as UTF-8")));
        }
        let value = interpret(&text, allowance);
        allowance.give_back(bytes.len());
        value.map_err(|error| match self.other_format_help(text.as_bytes()) {
            Some(help) if error.code() == Code::Parse => error.with_help(help),
            _ => error,
        })
    }

    /// Hands the file to `interpret`, which reads what it needs of it. Only a stream is held in memory.
    #[cfg(any(feature = "npy", feature = "safetensors"))]
    pub(super) fn with_reader<T>(
        &self,
        allowance: &mut Allowance,
        interpret: impl FnOnce(Reader, &mut Allowance) -> Result<T>,
    ) -> Result<T> {
        if kind::is_stream(self.path) {
            let bytes = self.bytes(allowance)?;
            let reader = Reader { bytes: &mut io::Cursor::new(&bytes), len: bytes.len() as u64 };
            let value = interpret(reader, allowance);
            allowance.give_back(bytes.len());
            return value;
        }
        let file = File::open(self.path).map_err(|cause| self.failed(cause))?;
        let len = file.metadata().map_err(|cause| self.failed(cause))?.len();
        interpret(Reader { bytes: &mut io::BufReader::new(file), len }, allowance)
    }

    /// For a file that was only taken to be JSON, and does not begin like any.
    fn other_format_help(&self, bytes: &[u8]) -> Option<&'static str> {
        const HELP: &str = "its name tells no format, so it is read as JSON; `--graph-format` or `--input-format` names another";
        let begins_like_json = matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'[') | None);
        (Format::from_extension(self.path).is_none() && !begins_like_json).then_some(HELP)
    }

    fn drain(&self, stream: &mut dyn Read, allowance: &mut Allowance) -> Result<Vec<u8>> {
        // A stream may be endless, and must be refused before the machine runs out.
        let most = allowance.left().min(machine::memory() / 2);
        let mut bytes = Vec::new();
        stream.take(most as u64 + 1).read_to_end(&mut bytes).map_err(|cause| self.failed(cause))?;
        if bytes.len() > most {
            return Err(fault!(
                Limit,
                "the stream is longer than the {most} bytes of memory that it may take"
            ));
        }
        allowance.take(bytes.len() as u128)?;
        Ok(bytes)
    }

    fn failed(&self, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::OutOfMemory => fault!(Limit, "the file does not fit in memory"),
            _ => Error::io(self.path, cause),
        }
    }
}

/// An open file of `len` bytes.
#[cfg(any(feature = "npy", feature = "safetensors"))]
pub(super) struct Reader<'a> {
    pub bytes: &'a mut dyn ReadAndSeek,
    pub len: u64,
}

#[cfg(any(feature = "npy", feature = "safetensors"))]
pub(super) trait ReadAndSeek: Read + io::Seek {}

#[cfg(any(feature = "npy", feature = "safetensors"))]
impl<T: Read + io::Seek> ReadAndSeek for T {}
