//! Unique: a sort gives each element or slice its rank among the distinct ones, and the rest are scatters.

use crate::error::Result;
use crate::ir::Checks;
use crate::opset::{Attributes, BuiltIn, RustFormula, Wire, Wires};
use crate::program::Reduction;
use crate::tensor::DType;

#[derive(Debug, PartialEq)]
pub(crate) struct Unique {
    axis: Option<i64>,
    sorted: bool,
}

impl Unique {
    pub fn new(attributes: &Attributes) -> Result<Unique> {
        Ok(Unique { axis: attributes.optional("axis"), sorted: attributes.required("sorted")? })
    }
}

impl RustFormula for Unique {
    fn apply(&self, w: Wires, _: &mut Checks) -> Result<()> {
        let axis = self.axis.map(|axis| w.site.axis(axis, 0)).transpose()?;
        let data = if axis.is_some() { w.input(0) } else { w.input(0).flatten() };
        let mut inverse = match axis {
            Some(axis) => slice_ranks(w, axis),
            None => ranks(w, data),
        };

        let len = inverse.count();
        let distinct = (inverse.apply(BuiltIn::ReduceMax, []) + 1.0).max(0.0);
        let mut first = scatter(Reduction::Min, len.expand(distinct), inverse, len.iota());
        let mut counts = scatter(Reduction::Sum, first.filled(0.0), inverse, inverse.filled(1.0));
        if !self.sorted {
            let order = ascending_order(w, first);
            first = first.take(0, order);
            counts = counts.take(0, order);
            inverse = put_back(order.count().iota(), order).take(0, inverse);
        }
        w.give(0, data.take(axis.unwrap_or(0), first));
        w.give(1, first);
        w.give(2, inverse);
        w.give(3, counts);
        Ok(())
    }
}

/// For each element of a vector, how many distinct ones are less. NaN is the greatest.
fn ranks<'a>(w: Wires<'a>, vector: Wire<'a>) -> Wire<'a> {
    let vector = if vector.dtype == DType::Bool { vector.cast(DType::U8) } else { vector };
    let order = ascending_order(w, vector);
    let sorted = vector.take(0, order);
    let previous = sorted.take(0, (order.count().iota() - 1.0).max(0.0));
    let rises = !previous.attains(sorted);
    put_back(rises.cast(DType::I64).running_sum(), order)
}

/// The ranks of the slices along `axis`, in lexicographic order.
///
/// Each round replaces two neighbouring elements of a slice with one number that is ordered as the pair is.
fn slice_ranks(w: Wires, axis: usize) -> Wire {
    /// Enough for the 2^31 elements that a sort can take.
    const MOST_ROUNDS: u32 = 31;
    let shape = w.site.shape(0);
    let rank = shape.len();
    let others = || (0..rank).filter(|&other| other != axis);
    let known_width = others().try_fold(1usize, |width, other| width.checked_mul(shape[other].size()?));
    let rounds = known_width.and_then(usize::checked_next_power_of_two).map_or(MOST_ROUNDS, usize::ilog2);

    let slices = w.input(0).transpose([axis].into_iter().chain(others()).collect());
    let rows = slices.dims(0..1);
    let mut keys = slices.reshape(w.concat(0, [rows, slices.dims_product(1..rank)]));
    for _ in 0..rounds.max(1) {
        let digits = ranks(w, keys.flatten()).reshape(keys.shape());
        let filler = w.integer(0).expand(w.concat(0, [rows, w.axes([1])]));
        let padded = w.concat(1, [digits, filler]);
        let every_second = |start: i64, end: i64| {
            padded.apply(BuiltIn::Slice, [w.integers([start]), w.integers([end]), w.axes([1]), w.axes([2])])
        };
        keys = every_second(0, -1) * digits.count() + every_second(1, i64::MAX);
    }
    // One column is left, or none if the slices are empty.
    ranks(w, keys.sum([1]).squeeze([1]))
}

fn ascending_order<'a>(w: Wires<'a>, vector: Wire<'a>) -> Wire<'a> {
    w.nodes(BuiltIn::TopK.with("largest", false), [vector, vector.shape()], &[vector.dtype, DType::I64])[1]
}

/// Undoes taking a vector in `order`.
fn put_back<'a>(vector: Wire<'a>, order: Wire<'a>) -> Wire<'a> {
    scatter(Reduction::None, vector, order, vector)
}

fn scatter<'a>(reduction: Reduction, initial: Wire<'a>, indices: Wire<'a>, updates: Wire<'a>) -> Wire<'a> {
    initial.apply(BuiltIn::ScatterElements.with("reduction", reduction), [indices, updates])
}
