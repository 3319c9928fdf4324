//! A [`Source`] as a WGSL function.

use wgpu::Buffer;

use super::arithmetic;
use super::context::Context;
use super::memory::word;
use super::shader::Shader;
use crate::program::{Binary, Instruction, Picks, Read, Source, View};

/// The offset in `view` of the element at the row-major position `i`.
pub(super) fn offset(shader: &mut Shader, view: &View) -> String {
    let mut sum = shader.size(view.offset);
    let mut inner_len = 1;
    for (size, stride) in view.merged(0..view.shape.len()).into_iter().rev() {
        let coordinate = format!("i / {} % {}", shader.size(inner_len), shader.size(size));
        // Words wrap, so a negative stride works too.
        sum += &format!(" + {coordinate} * {}", shader.word(stride as u32));
        inner_len *= size;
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
            Instruction::Cast(a) => arithmetic::cast(&format!("t{a}"), expr.dtype(a), dtype),
            Instruction::Unary(op, a) => arithmetic::unary(op, &format!("t{a}"), dtype),
            Instruction::Where(condition, a, b) => format!("select(t{b}, t{a}, t{condition} != 0u)"),
            Instruction::Binary(op, a, b) => {
                if dtype.is_integer() && matches!(op, Binary::Div | Binary::Mod | Binary::Rem) {
                    body += &format!("if t{b} == 0u {{ atomicMax({}, 1u); }}\n", shader.raises(fault));
                }
                arithmetic::binary(op, &format!("t{a}"), &format!("t{b}"), expr.dtype(a))
            }
        };
        body += &format!("let t{term} = {value};\n");
    }
    let result = expr.results[0];
    shader.define(&format!("fn element(i: u32) -> u32 {{\n{body}return t{result};\n}}"));
}

fn load(shader: &mut Shader, context: &Context, read: &Read) -> String {
    let view = &read.view;
    let data = shader.reads(&context.inputs[&read.tensor]);
    let Some(Picks { slots, axis, .. }) = read.rows else {
        return format!("{data}[{}]", offset(shader, view));
    };
    let slots = shader.reads(&context.inputs[&slots]);
    let row_len = shader.size(view.shape[axis + 1..].iter().product());
    let slot = format!("{slots}[i / {row_len} % {}]", shader.size(view.shape[axis]));
    let stride = shader.word(view.strides[axis] as u32);
    let mut off_axis = view.clone();
    off_axis.strides[axis] = 0;
    let within_row = offset(shader, &off_axis);
    format!("select({data}[{slot} * {stride} + {within_row}], 0u, {slot} == SKIPPED)")
}
