//! Computes an op in a wider dtype, for which ONNX Runtime has it.

use super::kernels;
use crate::ir::{Node, Site};
use crate::opset::{BuiltIn, DTypes, Wire, Wires};
use crate::tensor::{DType, Scalar};

/// Whether an input holds what the op computes with, rather than indices, sizes or a condition.
fn is_data(op: BuiltIn, position: usize) -> bool {
    match op {
        BuiltIn::Where => position > 0,
        BuiltIn::Pow => position == 0,
        _ => op.definition().input(position).is_some_and(|port| port.dtypes != DTypes::Integer),
    }
}

/// The dtype of the node's data, if it has any.
pub(super) fn data_dtype(op: BuiltIn, site: &Site) -> Option<DType> {
    (0..site.inputs.len()).find(|&position| is_data(op, position)).map(|position| site.dtype(position))
}

/// A dtype in which `op` gives the same result, once that is cast back.
///
/// Integers wrap, so the low bits of an `i64` are right for all of them, and even for a `u64`. Only a product
/// of those is left out, as ONNX Runtime saturates it.
pub(super) fn exact_dtype(op: BuiltIn, dtype: DType) -> Option<DType> {
    match dtype {
        DType::F16 | DType::BF16 => Some(DType::F32),
        DType::F32 | DType::F64 | DType::I64 => None,
        DType::U64 if op == BuiltIn::ReduceProd => None,
        _ => Some(DType::I64),
    }
}

pub(super) fn widen(w: Wires, node: &Node, op: BuiltIn, narrow: DType, wide: DType) {
    // With its top bit flipped, a `u64` is ordered as the `i64` of the same bits.
    let is_flipped = narrow == DType::U64 && kernels::orders(op);
    let flip = |value| flipped(w, value, is_flipped);
    let mut inputs = w.inputs_from(0);
    for (position, input) in inputs.iter_mut().enumerate() {
        if is_data(op, position) {
            *input = input.map(|input| flip(input).cast(wide));
        }
    }
    let own_dtypes = Vec::from_iter(w.site.outputs.iter().map(|output| output.ty.dtype));
    let gives_data = |dtype: DType| dtype == narrow;
    let dtypes = Vec::from_iter(own_dtypes.iter().map(|&dtype| if gives_data(dtype) { wide } else { dtype }));
    for (position, mut output) in w.nodes(node.op.clone(), inputs, &dtypes).into_iter().enumerate() {
        if gives_data(own_dtypes[position]) {
            // The best of no elements is the wide dtype's extreme.
            output = match op {
                _ if narrow.is_float() || is_flipped => output,
                BuiltIn::ReduceMax => output.max(w.scalar(Scalar::lowest(narrow), wide)),
                BuiltIn::ReduceMin => output.min(w.scalar(Scalar::highest(narrow), wide)),
                _ => output,
            };
            output = flip(output.cast(narrow));
        }
        w.give(position, output);
    }
}

fn flipped<'a>(w: Wires<'a>, value: Wire<'a>, is_flipped: bool) -> Wire<'a> {
    if is_flipped { value + w.scalar(Scalar::Int(1 << 63), DType::U64) } else { value }
}

/// An integer is `high * 2^32 + low`. Each half is an `i64` of which 2^31 add up without overflow.
pub(super) struct Halves<'a> {
    pub high: Wire<'a>,
    pub low: Wire<'a>,
}

const HALF: f64 = 4_294_967_296.0;

impl<'a> Halves<'a> {
    pub fn of(value: Wire<'a>) -> Halves<'a> {
        let value = value.cast(whole_dtype(value.dtype));
        let low = value.modulo(value.like(HALF));
        Halves { high: ((value - low) / HALF).cast(DType::I64), low: low.cast(DType::I64) }
    }

    pub fn joined(self, dtype: DType) -> Wire<'a> {
        let whole = whole_dtype(dtype);
        (self.high.cast(whole) * HALF + self.low.cast(whole)).cast(dtype)
    }

    /// The quotient by a positive `i64`, rounded down.
    pub fn divided(self, divisor: Wire<'a>) -> Halves<'a> {
        let rest = self.high.modulo(divisor);
        Halves { high: (self.high - rest) / divisor, low: (rest * HALF + self.low) / divisor }
    }
}

fn whole_dtype(dtype: DType) -> DType {
    if dtype == DType::U64 { dtype } else { DType::I64 }
}
