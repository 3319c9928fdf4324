//! Keeps a softmax over slots, or its gradient, as one node, so that a run can take it in one pass.
//!
//! Only the run knows whether the indices are sorted, as that pass needs them. So the node lowers to the steps of its
//! op's formula, which serve any indices and give the same bits, and marks what they amount to.

use std::sync::Arc;

use super::rewriter::{Candidate, Rewriter};
use crate::error::Result;
use crate::ir::{Checks, Fact, Inputs, Operator, Site};
use crate::ops::indexed::{Access, Addressing, Gather, Initial, Scatter};
use crate::opset::{Attributes, BuiltIn};
use crate::program::{Binary, ExprBuilder, Lowering, Reduction, Softmax, Source, Symbolic, Term, Unary};
use crate::size::Dim;
use crate::tensor::{DType, Scalar};

/// The rules that take the place of the node's formula, if it has one index for each row of `f32` or `f64`.
pub(super) fn kept_whole(rewriter: &Rewriter, candidate: &Candidate) -> Result<Option<Arc<dyn Operator>>> {
    let node = &candidate.node;
    let (op, operands) = match BuiltIn::of(&node.op) {
        Some(op @ BuiltIn::ScatterSoftmax) => (op, Softmax::Forward { data: 0 }),
        Some(op @ BuiltIn::ScatterSoftmaxGrad) => (op, Softmax::Backward { shares: 0, seed: 1 }),
        _ => return Ok(None),
    };
    let attributes = Attributes::check(&node.op, op.definition())?;
    let site = rewriter.site(candidate);
    let indices = node.inputs.len() - 1;
    let shape = site.shape(0);
    let has_kernel = matches!(site.dtype(0), DType::F32 | DType::F64);
    let has_one_index_a_row = site.axis(attributes.required("axis")?, 0)? == 0
        && access().has_one_index_a_row(site.shape(indices))
        && site.shape(indices)[0] == shape[0];
    let has_one_shape = (1..indices).all(|input| site.shape(input) == shape);
    let is_settled = node.checks.assumed.is_empty() && shape.iter().all(|size| size.is_within(site.sizes));
    if !(has_kernel && has_one_index_a_row && has_one_shape && is_settled) {
        return Ok(None);
    }
    Ok(Some(Arc::new(WholeSoftmax { operands, indices, slots: attributes.required("axis_size")? })))
}

fn access() -> Access {
    Access::plain(Addressing::Broadcast { axis: 0, grouped: false }, false)
}

#[derive(Debug, PartialEq)]
struct WholeSoftmax {
    /// Their positions among the inputs.
    operands: Softmax<usize>,
    /// Its position there.
    indices: usize,
    slots: Dim,
}

impl Operator for WholeSoftmax {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.reads_data = true;
        Ok(vec![Fact::new(site.dtype(0), site.shape(0))])
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let rows = site.shape(0);
        let table = [&[site.resolve(&self.slots)?], &rows[1..]].concat();
        let registers = self.operands.map(|input| lowering.store(&inputs[input]));
        let mut steps = Steps { lowering, indices: &inputs[self.indices], rows, table };
        let result = match self.operands.map(|input| &inputs[input]) {
            Softmax::Forward { data } => steps.forward(data),
            Softmax::Backward { shares, seed } => steps.backward(shares, seed),
        };
        lowering.mark_as(registers);
        Ok(vec![result])
    }

    fn index_input(&self) -> Option<usize> {
        Some(self.indices)
    }
}

struct Steps<'a> {
    lowering: &'a mut Lowering,
    indices: &'a Symbolic,
    /// The shape of the operands.
    rows: &'a [Dim],
    /// The same with a row for each slot.
    table: Vec<Dim>,
}

impl Steps<'_> {
    fn forward(&mut self, data: &Symbolic) -> Symbolic {
        let greatest = self.reduce(data, Reduction::Max, f64::NEG_INFINITY);
        let shifts = self.spread(&with_each(&greatest, |e, greatest| {
            let magnitude = e.unary(Unary::Abs, greatest);
            replace_if_equal(e, greatest, magnitude, f64::INFINITY, 0.0)
        }));
        let shifted = binary(Binary::Sub, data, &shifts);
        let weights = with_each(&shifted, |e, shifted| e.unary(Unary::Exp, shifted));
        let weights = self.lowering.contiguous(&weights);
        let totals = self.reduce(&weights, Reduction::Sum, 0.0);
        let divisors =
            self.spread(&with_each(&totals, |e, total| replace_if_equal(e, total, total, 0.0, 1.0)));
        binary(Binary::Div, &weights, &divisors)
    }

    fn backward(&mut self, shares: &Symbolic, seed: &Symbolic) -> Symbolic {
        let means = self.reduce(&binary(Binary::Mul, seed, shares), Reduction::Sum, 0.0);
        let centred = binary(Binary::Sub, seed, &self.spread(&means));
        binary(Binary::Mul, shares, &centred)
    }

    fn reduce(&mut self, updates: &Symbolic, reduction: Reduction, start: f64) -> Symbolic {
        let addressed = access().lower(self.lowering, &self.table, self.indices, self.rows);
        let start = Scalar::Float(start);
        let initial = Source::fill(start, updates.dtype(), &self.table);
        let scatter = Scatter::new(access(), reduction, Initial::Fill(start));
        scatter.emit(self.lowering, addressed, updates, &initial, &self.table).remove(0)
    }

    /// For each row, that of its slot.
    fn spread(&mut self, table: &Symbolic) -> Symbolic {
        Gather(access()).emit(self.lowering, table, self.indices, self.rows, true)
    }
}

fn with_each(source: &Symbolic, f: impl FnOnce(&mut ExprBuilder, Term) -> Term) -> Symbolic {
    Source::combine(&source.shape, std::slice::from_ref(source), |e, terms| f(e, terms[0]))
}

fn binary(op: Binary, left: &Symbolic, right: &Symbolic) -> Symbolic {
    Source::combine(&left.shape, &[left.clone(), right.clone()], |e, terms| e.binary(op, terms[0], terms[1]))
}

/// The `value`, or the `replacement` where `tested` equals `special`.
fn replace_if_equal(e: &mut ExprBuilder, value: Term, tested: Term, special: f64, replacement: f64) -> Term {
    let special = e.number(special, tested);
    let is_special = e.binary(Binary::Equal, tested, special);
    let replacement = e.number(replacement, value);
    e.choose(is_special, replacement, value)
}
