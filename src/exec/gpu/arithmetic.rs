//! Scalar operations as WGSL, in terms of `library.wgsl`. Every operand and result is a word of bits.

use crate::program::{Binary, Instruction, Unary};
use crate::tensor::DType;

pub(super) fn has_dtype(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::I32 | DType::U32 | DType::Bool)
}

/// `dtype` is that of the result.
pub(super) fn has_instruction(instruction: Instruction, dtype: DType) -> bool {
    match instruction {
        Instruction::Binary(Binary::Pow, ..) if dtype.is_integer() => false,
        // WGSL's remainder of floats is a rounded quotient's, and so is not exact.
        Instruction::Binary(Binary::Mod | Binary::Rem, ..) if dtype.is_float() => false,
        Instruction::Unary(op, _) if unary_function(op).is_none() => false,
        _ => has_dtype(dtype),
    }
}

/// The suffix of the library's functions for a dtype.
pub(super) fn suffix(dtype: DType) -> &'static str {
    match dtype {
        DType::I32 => "i32",
        _ if dtype.is_float() => "f32",
        _ => "u32",
    }
}

pub(super) fn unary(op: Unary, a: &str, dtype: DType) -> String {
    let function = unary_function(op).expect("only a step that the GPU supports is run on it");
    format!("{function}_{}({a})", suffix(dtype))
}

fn unary_function(op: Unary) -> Option<&'static str> {
    match op {
        Unary::Neg => Some("neg"),
        Unary::Abs => Some("abs"),
        Unary::Floor => Some("floor"),
        Unary::Ceil => Some("ceil"),
        Unary::Round => Some("round"),
        Unary::Exp => Some("exp"),
        Unary::Expm1 => Some("expm1"),
        Unary::Log => Some("log"),
        Unary::Sqrt => Some("sqrt"),
        Unary::Tanh => Some("tanh"),
        // WGSL lacks these, or promises too few digits of them.
        Unary::Log1p | Unary::Erf | Unary::Sinh | Unary::Cosh => None,
        Unary::Sin | Unary::Cos | Unary::Tan | Unary::Asin | Unary::Acos | Unary::Atan => None,
    }
}

/// `dtype` is that of the operands.
pub(super) fn binary(op: Binary, a: &str, b: &str, dtype: DType) -> String {
    let kind = suffix(dtype);
    match op {
        Binary::Add => format!("add_{kind}({a}, {b})"),
        Binary::Sub => format!("sub_{kind}({a}, {b})"),
        Binary::Mul => format!("mul_{kind}({a}, {b})"),
        Binary::Div => format!("div_{kind}({a}, {b})"),
        Binary::Mod => format!("mod_{kind}({a}, {b})"),
        Binary::Rem => format!("rem_{kind}({a}, {b})"),
        Binary::AbsorbingMul => format!("absorbing_mul_{kind}({a}, {b})"),
        Binary::Pow => format!("pow_{kind}({a}, {b})"),
        Binary::Max => format!("select({a}, {b}, above_{kind}({b}, {a}))"),
        Binary::Min => format!("select({a}, {b}, below_{kind}({b}, {a}))"),
        Binary::Equal => format!("u32(equal_{kind}({a}, {b}))"),
        Binary::Less => format!("u32(less_{kind}({a}, {b}))"),
        Binary::LessOrEqual => format!("u32(less_{kind}({a}, {b}) || equal_{kind}({a}, {b}))"),
    }
}

pub(super) fn cast(a: &str, from: DType, to: DType) -> String {
    if to == DType::Bool {
        return if from.is_float() { format!("u32(abs_f32({a}) != 0u)") } else { format!("u32({a} != 0u)") };
    }
    let converted = match (from.is_float(), to.is_float()) {
        (true, false) => format!("f32_to_{}({a})", suffix(to)),
        (false, true) => format!("bits(f32({}({a})))", suffix(from)),
        (true, true) | (false, false) => a.to_owned(),
    };
    rounded(converted, to)
}

/// A result that was computed in 32 bits, as `dtype` holds it.
pub(super) fn rounded(value: String, dtype: DType) -> String {
    if dtype == DType::F16 { format!("round_half({value})") } else { value }
}
