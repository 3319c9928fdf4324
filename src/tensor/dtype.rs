//! The thirteen element types.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, fault};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `bool`, one byte each.
    Bool,
    /// `u8`
    U8,
    /// `u16`
    U16,
    /// `u32`
    U32,
    /// `u64`
    U64,
    /// `i8`
    I8,
    /// `i16`
    I16,
    /// `i32`
    I32,
    /// `i64`
    I64,
    /// IEEE half precision, [`half::f16`].
    F16,
    /// Brain floating point, [`half::bf16`].
    BF16,
    /// `f32`
    F32,
    /// `f64`
    F64,
}

use DType::*;

impl DType {
    /// Every dtype.
    pub const ALL: &[DType] = &[Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64];

    /// Our name first, then NumPy's and ONNX's.
    pub(crate) fn spellings(self) -> &'static [&'static str] {
        match self {
            Bool => &["bool", "bool_"],
            U8 => &["u8", "uint8"],
            U16 => &["u16", "uint16"],
            U32 => &["u32", "uint32"],
            U64 => &["u64", "uint64"],
            I8 => &["i8", "int8"],
            I16 => &["i16", "int16"],
            I32 => &["i32", "int32"],
            I64 => &["i64", "int64"],
            F16 => &["f16", "float16", "half"],
            BF16 => &["bf16", "bfloat16"],
            F32 => &["f32", "float32", "float", "single"],
            F64 => &["f64", "float64", "double"],
        }
    }

    /// The name used in JSON, such as `f32`.
    pub fn name(self) -> &'static str {
        self.spellings()[0]
    }

    /// The bytes of one element.
    pub fn size(self) -> usize {
        match self {
            Bool | U8 | I8 => 1,
            U16 | I16 | F16 | BF16 => 2,
            U32 | I32 | F32 => 4,
            U64 | I64 | F64 => 8,
        }
    }

    /// Whether this is one of the four floating-point types.
    pub fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    /// Whether this is one of the eight integer types.
    pub fn is_integer(self) -> bool {
        self != Bool && !self.is_float()
    }

    /// The number in ONNX's `TensorProto.DataType`.
    pub(crate) fn onnx(self) -> i32 {
        [9, 2, 4, 12, 13, 3, 5, 6, 7, 10, 16, 1, 11][self as usize]
    }

    pub(crate) fn from_onnx(number: i64) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| i64::from(dtype.onnx()) == number)
    }

    /// The dtype in which sums and products of this one are accumulated.
    pub(crate) fn accumulator(self) -> DType {
        if matches!(self, F16 | BF16) { F32 } else { self }
    }

    /// The least and greatest value of a dtype that is not a float.
    pub(crate) fn integer_range(self) -> (i128, i128) {
        let bits = 8 * self.size();
        match self {
            Bool => (0, 1),
            U8 | U16 | U32 | U64 => (0, (1 << bits) - 1),
            _ => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Reads our spelling, NumPy's or ONNX's, in any letter case.
impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let spells = |dtype: &DType| dtype.spellings().iter().any(|known| known.eq_ignore_ascii_case(name));
        DType::ALL.iter().copied().find(spells).ok_or_else(|| {
            fault!(Parse, "unknown dtype `{name}`").suggest(name, DType::ALL.iter().map(|dtype| dtype.name()))
        })
    }
}
