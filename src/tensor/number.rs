//! The Rust types behind the dtypes.

use bytemuck::{CheckedBitPattern, NoUninit, Pod};
use half::{bf16, f16};

use super::{DType, Scalar};

/// A Rust type that is one of the dtypes. It cannot be implemented outside strew.
pub trait Element: Sealed + NoUninit + CheckedBitPattern + PartialOrd + Send + Sync {
    /// The dtype that this type stands for.
    const DTYPE: DType;
}

pub trait Sealed: Sized {
    /// The unsigned integer of the same size and alignment.
    type Word: Pod;
    fn into_words(elements: Vec<Self>) -> Vec<Self::Word>;
    fn from_words(words: Vec<Self::Word>) -> Vec<Self>;
    /// `None` for `bool`, of which not every byte is a value.
    fn as_bytes_mut(elements: &mut [Self]) -> Option<&mut [u8]>;
}

/// What kernels see: any element type but `bool`, which they take as `u8`.
pub(crate) trait Number: Element + Pod {
    fn to_scalar(self) -> Scalar;
    fn from_scalar(value: Scalar) -> Self;
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

// Both collect in place.
impl Sealed for bool {
    type Word = u8;

    fn into_words(elements: Vec<bool>) -> Vec<u8> {
        elements.into_iter().map(u8::from).collect()
    }

    fn from_words(words: Vec<u8>) -> Vec<bool> {
        words.into_iter().map(|word| word != 0).collect()
    }

    fn as_bytes_mut(_: &mut [bool]) -> Option<&mut [u8]> {
        None
    }
}

macro_rules! numbers {
    ($($type:ty: $dtype:ident, $word:ty, $to_scalar:expr, $from_int:expr, $from_float:expr;)*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl Sealed for $type {
            type Word = $word;

            fn into_words(elements: Vec<Self>) -> Vec<$word> {
                bytemuck::cast_vec(elements)
            }

            fn from_words(words: Vec<$word>) -> Vec<Self> {
                bytemuck::cast_vec(words)
            }

            fn as_bytes_mut(elements: &mut [Self]) -> Option<&mut [u8]> {
                Some(bytemuck::cast_slice_mut(elements))
            }
        }

        impl Number for $type {
            #[inline(always)]
            fn to_scalar(self) -> Scalar {
                $to_scalar(self.into())
            }

            #[inline(always)]
            fn from_scalar(value: Scalar) -> Self {
                match value {
                    Scalar::Int(value) => $from_int(value),
                    Scalar::Float(value) => $from_float(value),
                }
            }
        }
    )*};
}

numbers! {
    u8: U8, u8, Scalar::Int, |x| x as u8, |x| x as u8;
    u16: U16, u16, Scalar::Int, |x| x as u16, |x| x as u16;
    u32: U32, u32, Scalar::Int, |x| x as u32, |x| x as u32;
    u64: U64, u64, Scalar::Int, |x| x as u64, |x| x as u64;
    i8: I8, u8, Scalar::Int, |x| x as i8, |x| x as i8;
    i16: I16, u16, Scalar::Int, |x| x as i16, |x| x as i16;
    i32: I32, u32, Scalar::Int, |x| x as i32, |x| x as i32;
    i64: I64, u64, Scalar::Int, |x| x as i64, |x| x as i64;
    f16: F16, u16, Scalar::Float, |x| f16::from_f32(x as f32), |x| f16::from_f32(round_to_odd(x));
    bf16: BF16, u16, Scalar::Float, |x| bf16::from_f32(round_to_odd(x as f64)), |x| bf16::from_f32(round_to_odd(x));
    f32: F32, u32, Scalar::Float, |x| x as f32, |x| x as f32;
    f64: F64, u64, Scalar::Float, |x| x as f64, |x| x;
}

/// Narrows so that a second rounding, to 16 bits, gives what a single one would.
#[inline(always)]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

/// Evaluates `$body` with `$T` as the [`Number`] of a dtype.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::with_number!(@match $dtype, $T, $body, Bool: u8, U8: u8, U16: u16, U32: u32, U64: u64,
            I8: i8, I16: i16, I32: i32, I64: i64, F16: half::f16, BF16: half::bf16, F32: f32, F64: f64)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($name:ident: $type:ty),*) => {
        match $dtype {
            $($crate::tensor::DType::$name => {
                type $T = $type;
                $body
            })*
        }
    };
}

/// Evaluates `$body` with `$T` as the unsigned integer of a dtype's size: enough to move elements.
macro_rules! with_word {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::with_word!(@match $dtype, $T, $body, 1: u8, 2: u16, 4: u32, _: u64)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($size:tt: $type:ty),*) => {
        match $dtype.size() {
            $($size => {
                type $T = $type;
                $body
            })*
        }
    };
}

/// Evaluates `$body` with `$T` as the integer type of a dtype, which checks have left no other.
macro_rules! with_integer {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::with_integer!(@match $dtype, $T, $body, U8 | Bool: u8, U16: u16, U32: u32, U64: u64,
            I8: i8, I16: i16, I32: i32, I64: i64)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($($name:ident)|+: $type:ty),*) => {
        match $dtype {
            $($($crate::tensor::DType::$name)|+ => {
                type $T = $type;
                $body
            })*
            float => unreachable!("{float} is no integer"),
        }
    };
}

pub(crate) use {with_integer, with_number, with_word};
