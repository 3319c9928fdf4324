//! A [`Source`] as a WGSL function.

use wgpu::Buffer;

use super::shader::Shader;
use super::steps::Context;
use super::word;
use crate::program::{Binary, Instruction, Read, Source, View};
use crate::tensor::DType;

/// The suffix of the library's functions for a dtype.
pub(super) fn suffix(dtype: DType) -> &'static str {
    match dtype {
        DType::I32 => "i32",
        _ if dtype.is_float() => "f32",
        _ => "u32",
    }
}

/// The offset in `view` of the element at the row-major position `i`, without the part of the first `skipped` axes.
pub(super) fn offset(shader: &mut Shader, view: &View, skipped: usize) -> String {
    let mut sum = shader.size(view.offset);
    let mut below = 1;
    for (size, stride) in view.merged(skipped..view.shape.len()).into_iter().rev() {
        // Words wrap, so a negative stride works too.
        sum += &format!(
            " + i / {} % {} * {}",
            shader.size(below),
            shader.size(size),
            shader.word(stride as u32)
        );
        below *= size;
    }
    sum
}

/// Defines `fn element(i: u32) -> u32`. A division of an integer by zero raises `fault`.
pub(super) fn define(shader: &mut Shader, context: &Context, source: &Source, fault: &Buffer) {
    let expr = &source.expr;
    let mut body = String::new();
    for (term, &(instruction, dtype)) in expr.instructions.iter().enumerate() {
        let value = match instruction {
            Instruction::Input(read) => load(shader, context, &source.reads[read]),
            Instruction::Constant(value) => shader.word(word(value)),
            Instruction::Cast(a) => cast(&format!("t{a}"), expr.dtype(a), dtype),
            Instruction::Unary(op, a) => {
                format!("{}_{}(t{a})", format!("{op:?}").to_lowercase(), suffix(dtype))
            }
            Instruction::Where(condition, a, b) => format!("select(t{b}, t{a}, t{condition} != 0u)"),
            Instruction::Binary(op, a, b) => {
                if dtype.is_integer() && matches!(op, Binary::Div | Binary::Mod) {
                    body += &format!("if t{b} == 0u {{ atomicMax({}, 1u); }}\n", shader.raises(fault));
                }
                binary(op, &format!("t{a}"), &format!("t{b}"), expr.dtype(a))
            }
        };
        body += &format!("let t{term} = {value};\n");
    }
    shader.functions += &format!("fn element(i: u32) -> u32 {{\n{body}return t{};\n}}\n", expr.results[0]);
}

pub(super) fn binary(op: Binary, a: &str, b: &str, dtype: DType) -> String {
    let kind = suffix(dtype);
    match op {
        Binary::Max => format!("select({a}, {b}, above_{kind}({b}, {a}))"),
        Binary::Min => format!("select({a}, {b}, below_{kind}({b}, {a}))"),
        Binary::Equal => format!("u32(equal_{kind}({a}, {b}))"),
        Binary::Less => format!("u32(less_{kind}({a}, {b}))"),
        Binary::LessOrEqual => format!("u32(less_{kind}({a}, {b}) || equal_{kind}({a}, {b}))"),
        _ => format!("{}_{kind}({a}, {b})", format!("{op:?}").to_lowercase()),
    }
}

pub(super) fn cast(a: &str, from: DType, to: DType) -> String {
    let converted = match (suffix(from), suffix(to)) {
        ("f32", _) if to == DType::Bool => format!("u32(abs_f32({a}) != 0u)"),
        _ if to == DType::Bool => format!("u32({a} != 0u)"),
        ("f32", "f32") => a.to_owned(),
        ("f32", integer) => format!("f32_to_{integer}({a})"),
        (integer, "f32") => format!("bits(f32({integer}({a})))"),
        _ => a.to_owned(),
    };
    if to == DType::F16 { format!("round_half({converted})") } else { converted }
}

fn load(shader: &mut Shader, context: &Context, Read { tensor, view, rows, .. }: &Read) -> String {
    let data = shader.reads(&context.inputs[tensor]);
    let Some(rows) = rows else { return format!("{data}[{}]", offset(shader, view, 0)) };
    let slot = format!(
        "{}[i / {}]",
        shader.reads(&context.inputs[rows]),
        shader.size(view.shape[1..].iter().product())
    );
    let stride = shader.word(view.strides[0] as u32);
    let within = offset(shader, view, 1);
    format!("select({data}[{slot} * {stride} + {within}], 0u, {slot} == SKIPPED)")
}
