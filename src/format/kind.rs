//! Which format a file has.

use std::fmt;
use std::path::Path;

use crate::error::{Error, fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Onnx,
    Npy,
    Npz,
    Safetensors,
    /// One ONNX tensor.
    Pb,
}

impl Format {
    pub const ALL: &[Format] =
        &[Format::Json, Format::Onnx, Format::Npy, Format::Npz, Format::Safetensors, Format::Pb];
    pub const OF_GRAPHS: &[Format] = &[Format::Json, Format::Onnx];
    pub const OF_TENSORS: &[Format] =
        &[Format::Json, Format::Npy, Format::Npz, Format::Safetensors, Format::Pb];

    pub fn extension(self) -> &'static str {
        match self {
            Format::Json => "json",
            Format::Onnx => "onnx",
            Format::Npy => "npy",
            Format::Npz => "npz",
            Format::Safetensors => "safetensors",
            Format::Pb => "pb",
        }
    }

    /// The format that the path's extension tells, in any letter case.
    pub fn from_extension(path: &Path) -> Option<Format> {
        let extension = path.extension()?;
        Format::ALL.iter().copied().find(|format| extension.eq_ignore_ascii_case(format.extension()))
    }

    /// What the extension tells, or else the format that was `stated`, or else JSON for a stream.
    pub fn of(path: &Path, stated: Option<Format>) -> Option<Format> {
        let known = Format::from_extension(path).or(stated);
        known.or_else(|| is_stream(path).then_some(Format::Json))
    }

    /// As `.json, .npy or .npz`.
    pub fn either(formats: &[Format]) -> String {
        let names: Vec<String> = formats.iter().map(Format::to_string).collect();
        match names.split_last() {
            Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
            _ => names.concat(),
        }
    }

    /// The cargo feature that it needs, if this build lacks that.
    fn missing_feature(self) -> Option<&'static str> {
        match self {
            Format::Json => None,
            Format::Onnx | Format::Pb => cfg!(not(feature = "onnx")).then_some("onnx"),
            Format::Npy | Format::Npz => cfg!(not(feature = "npy")).then_some("npy"),
            Format::Safetensors => cfg!(not(feature = "safetensors")).then_some("safetensors"),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, ".{}", self.extension())
    }
}

/// Whether the path stands for a pipe, a device or an open descriptor, which cannot be replaced.
pub(super) fn is_stream(path: &Path) -> bool {
    const DESCRIPTORS: [&str; 5] = ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    if DESCRIPTORS.iter().any(|descriptor| path.starts_with(descriptor)) {
        return true;
    }
    path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
}

/// For a file of `what`, such as "a graph", whose format is none of the `usable` ones in this build.
pub(super) fn unusable(path: &Path, what: &str, usable: &[Format]) -> Error {
    let name = path.display();
    match Format::from_extension(path).and_then(Format::missing_feature) {
        Some(feature) => fault!(Unsupported, "`{name}` needs strew's cargo feature `{feature}`"),
        None => {
            let endings = Format::either(usable);
            fault!(Unsupported, "the name `{name}` tells no format for {what}: it must end in {endings}")
        }
    }
}
