//! What work costs on one core, in units of one simple operation on one `f32` that is in the nearest cache.
//!
//! The numbers are rough, and the same on every machine, so that what follows from them depends on the sizes alone.

use super::{Binary, Expr, Instruction, Source, Step, StepKind, Unary};
use crate::size::Dim;
use crate::tensor::DType;

/// About how long a unit takes.
pub(crate) const NANOSECONDS: f64 = 0.06;

pub(crate) const SIMPLE: f64 = 1.0;
/// An element of a large tensor, in order.
pub(crate) const LOAD: f64 = 4.0;
const STORE: f64 = 8.0;
/// Finding a row by its index.
pub(crate) const FETCH_ROW: f64 = 120.0;
/// A function that is called for one element at a time.
const CALL: f64 = 250.0;
/// Planning a step, and starting it.
const STEP: f64 = 30_000.0;
const MULTIPLY_ADD: f64 = 0.5;

impl Unary {
    pub fn effort(self, dtype: DType) -> f64 {
        match (self, dtype.accumulator()) {
            (Unary::Neg | Unary::Abs, _) | (Unary::Floor | Unary::Ceil | Unary::Round, DType::F32) => {
                simple(dtype)
            }
            (Unary::Sqrt, _) => 4.0 * simple(dtype),
            (Unary::Exp | Unary::Expm1 | Unary::Log | Unary::Log1p | Unary::Sin | Unary::Cos, DType::F32) => {
                7.0
            }
            (Unary::Tanh | Unary::Erf, DType::F32) => 11.0,
            _ => CALL,
        }
    }
}

impl Binary {
    pub fn effort(self, dtype: DType) -> f64 {
        match (self, dtype.accumulator()) {
            (Binary::Div, DType::F32 | DType::F64) => 3.0 * simple(dtype),
            (Binary::Pow, DType::F32) => 45.0,
            (Binary::Div | Binary::Pow | Binary::Mod | Binary::Rem, _) => CALL,
            _ => simple(dtype),
        }
    }
}

fn simple(dtype: DType) -> f64 {
    SIMPLE * (dtype.size() / size_of::<f32>()).max(1) as f64
}

impl Expr {
    fn effort(&self) -> f64 {
        let effort = |&(instruction, dtype): &(Instruction, DType)| match instruction {
            Instruction::Input(_) | Instruction::Constant(_) => 0.0,
            Instruction::Unary(op, _) => op.effort(dtype),
            Instruction::Binary(op, left, _) => op.effort(self.dtype(left)),
            Instruction::Cast(_) | Instruction::Where(..) => simple(dtype),
        };
        self.instructions.iter().map(effort).sum()
    }
}

/// So much effort, so many times.
pub(crate) struct Effort {
    pub each: f64,
    pub count: Dim,
}

impl Step<Dim> {
    pub fn efforts(&self) -> Vec<Effort> {
        let mut efforts = vec![Effort { each: STEP, count: Dim::ONE }];
        let mut add = |each: f64, count: &Dim| efforts.push(Effort { each, count: count.clone() });
        for (_, storage) in &self.outputs {
            add(STORE * storage.dtype.size() as f64 / size_of::<f32>() as f64, &storage.len);
        }
        let len = &self.outputs[0].1.len;
        match &self.kind {
            StepKind::Map(source) => source.add_efforts(0.0, &mut add),
            StepKind::Scatter(scatter) => {
                scatter.updates.add_efforts(2.0 * SIMPLE, &mut add);
                add(FETCH_ROW / 2.0, &scatter.indexing.indices.count);
            }
            StepKind::Gather(gather) => add(FETCH_ROW / 2.0, &gather.indexing.indices.count),
            StepKind::TreeFold(fold) => {
                fold.inputs.iter().for_each(|input| input.add_efforts(3.0 * fold.body.effort(), &mut add))
            }
            StepKind::MatMul(product) => {
                product.left.1.shape.last().into_iter().for_each(|depth| add(MULTIPLY_ADD, &(len * depth)))
            }
            StepKind::Select(select) => {
                add(CALL / 4.0, &Dim::product([&select.outer, &select.len, &select.inner]))
            }
            _ => add(LOAD, len),
        }
        efforts
    }
}

impl Source<Dim> {
    /// `further` is what its consumer spends on each element.
    fn add_efforts(&self, further: f64, add: &mut impl FnMut(f64, &Dim)) {
        add(self.expr.effort() + further, &self.len());
        for read in &self.reads {
            let is_repeated = read
                .view
                .strides
                .iter()
                .zip(&read.view.shape)
                .any(|(stride, size)| stride.is(0) && !size.is(1));
            add(
                if is_repeated || read.rows.is_some() { 2.0 * SIMPLE } else { LOAD * simple(read.dtype) },
                &self.len(),
            );
            read.rows.into_iter().for_each(|picks| add(FETCH_ROW / 2.0, &read.view.shape[picks.axis]));
        }
    }
}
