//! Dtypes in the words of NumPy and PyTorch.

use strew::{Code, DType};

use crate::error::{Error, Result};

pub fn python_name(dtype: DType) -> &'static str {
    match dtype {
        DType::U8 => "uint8",
        DType::U16 => "uint16",
        DType::U32 => "uint32",
        DType::U64 => "uint64",
        DType::I8 => "int8",
        DType::I16 => "int16",
        DType::I32 => "int32",
        DType::I64 => "int64",
        DType::F16 => "float16",
        DType::BF16 => "bfloat16",
        DType::F32 => "float32",
        DType::F64 => "float64",
        other => other.name(),
    }
}

/// The dtype of the argument `name`.
pub fn from_python_name(name: &str, spelling: &str) -> Result<DType> {
    let known = DType::ALL.iter().copied().find(|&dtype| python_name(dtype) == spelling);
    known.ok_or_else(|| unknown(name, spelling))
}

pub fn unknown(name: &str, dtype: impl std::fmt::Display) -> Error {
    let allowed = "bool, an integer of 8 to 64 bits, float16, bfloat16, float32 or float64";
    Error::new(Code::Dtype, format!("`{name}` has the dtype {dtype}, but must be {allowed}"))
}

/// For a caller who wrote no graph, and so has never seen strew's names of dtypes.
pub fn in_pythons_words(fault: strew::Error) -> strew::Error {
    let is_gap = |letter: char| !letter.is_alphanumeric();
    let mut message = String::new();
    for piece in fault.message().split_inclusive(is_gap) {
        let word = piece.trim_end_matches(is_gap);
        let dtype = DType::ALL.iter().copied().find(|dtype| dtype.name() == word);
        message += dtype.map_or(word, |dtype| python_name(dtype));
        message += &piece[word.len()..];
    }
    if let Some(help) = fault.help() {
        message += &format!("\n  help: {help}");
    }
    strew::Error::new(fault.code(), message)
}
