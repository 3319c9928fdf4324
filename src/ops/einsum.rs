//! Einsum, as matrix products of its operands from left to right.

use std::collections::HashMap;

use crate::error::{Error, Result, ensure, fault, list};
use crate::ir::Checks;
use crate::ir::{Dim, Site};
use crate::opset::{Attributes, BuiltIn, RustFormula, Wire, Wires};

#[derive(Debug, PartialEq)]
pub(crate) struct Einsum {
    inputs: Vec<Subscripts>,
    output: Subscripts,
}

/// One term of the equation.
#[derive(Debug, PartialEq)]
struct Subscripts {
    letters: Vec<char>,
    /// How many letters stand before its `...`, if it has one.
    ellipsis: Option<usize>,
}

/// The name of an axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label {
    Letter(char),
    /// One of the axes that `...` stands for, counted from their end.
    Broadcast(usize),
}

impl Einsum {
    pub fn new(attributes: &Attributes) -> Result<Einsum> {
        let equation: &str = attributes.required("equation")?;
        Einsum::parse(&equation.replace(' ', ""))
            .map_err(|error| error.context(format!("in `{equation}`")).in_attribute("equation"))
    }

    fn parse(equation: &str) -> Result<Einsum> {
        let (left, right) = match equation.split_once("->") {
            Some((left, right)) => (left, Some(right)),
            None => (equation, None),
        };
        let inputs: Vec<Subscripts> = left.split(',').map(Subscripts::parse).collect::<Result<_>>()?;
        let Some(right) = right else {
            let letters = ('A'..='Z').chain('a'..='z').filter(|&letter| left.matches(letter).count() == 1);
            return Ok(Einsum {
                inputs,
                output: Subscripts { letters: letters.collect(), ellipsis: Some(0) },
            });
        };
        let output = Subscripts::parse(right)?;
        for &letter in &output.letters {
            ensure!(left.contains(letter), Attribute, "the output has `{letter}`, which no input has");
            ensure!(right.matches(letter).count() == 1, Attribute, "the output has `{letter}` twice");
        }
        Ok(Einsum { inputs, output })
    }

    /// The labels of each input's axes.
    fn input_labels(&self, site: &Site) -> Result<Vec<Vec<Label>>> {
        let terms = self.inputs.len();
        let given = site.inputs.len();
        ensure!(terms == given, Arity, "the equation has {terms} inputs, but the node gives {given}");
        let labels = |(position, subscripts): (usize, &Subscripts)| {
            let letters = subscripts.letters.len();
            match site.rank(position).checked_sub(letters) {
                Some(rest) if rest == 0 || subscripts.ellipsis.is_some() => Ok(subscripts.labels(rest)),
                _ => {
                    let shape = list(site.shape(position));
                    Err(fault!(
                        Shape,
                        "input {position} has shape {shape}, but its term has {letters} letters"
                    ))
                }
            }
        };
        self.inputs.iter().enumerate().map(labels).collect()
    }
}

impl Subscripts {
    fn parse(term: &str) -> Result<Subscripts> {
        let letters: Vec<char> = term.replacen("...", "", 1).chars().collect();
        if let Some(odd) = letters.iter().find(|letter| !letter.is_ascii_alphabetic()) {
            return Err(fault!(Attribute, "`{term}` has `{odd}`, but may have only letters and one `...`"));
        }
        Ok(Subscripts { letters, ellipsis: term.find("...") })
    }

    /// With `broadcast` axes in the place of the `...`.
    fn labels(&self, broadcast: usize) -> Vec<Label> {
        let mut labels: Vec<Label> = self.letters.iter().copied().map(Label::Letter).collect();
        if let Some(place) = self.ellipsis {
            labels.splice(place..place, (0..broadcast).rev().map(Label::Broadcast));
        }
        labels
    }
}

impl RustFormula for Einsum {
    fn apply(&self, w: Wires, checks: &mut Checks) -> Result<()> {
        let inputs = self.input_labels(w.site)?;
        check_sizes(w.site, checks, &inputs)?;
        let broadcast_axes = |labels: &Vec<Label>| labels.iter().filter(|label| label.is_broadcast()).count();
        let output = self.output.labels(inputs.iter().map(broadcast_axes).max().unwrap_or(0));

        let factor = |position: usize| {
            Factor { wire: w.input(position).widen(), labels: inputs[position].clone() }.diagonals(w)
        };
        let mut product = factor(0);
        for position in 1..inputs.len() {
            let needed_later = [&inputs[position + 1..].concat(), &output[..]].concat();
            product = product.times(w, factor(position), &needed_later);
        }
        w.give(0, product.summed_except(&output).arranged(&output).cast(w.site.dtype(0)));
        Ok(())
    }
}

impl Label {
    fn is_broadcast(self) -> bool {
        matches!(self, Label::Broadcast(_))
    }
}

/// The axes of one label must be equal within an input, and must broadcast between inputs.
fn check_sizes(site: &Site, checks: &mut Checks, inputs: &[Vec<Label>]) -> Result<()> {
    let mut common: HashMap<Label, Vec<Dim>> = HashMap::new();
    for (position, labels) in inputs.iter().enumerate() {
        let shape = site.shape(position);
        let mismatch = |axis: usize| -> Error {
            let shape = list(shape);
            fault!(
                Shape,
                "axis {axis} of input {position}, of shape {shape}, differs from another of its label"
            )
        };
        for (axis, label) in labels.iter().enumerate() {
            if let Some(earlier) = labels[..axis].iter().position(|other| other == label) {
                checks.unify(&shape[earlier], &shape[axis]).ok_or_else(|| mismatch(axis))?;
            }
            let size = common.entry(*label).or_default();
            *size = checks.broadcast(size, &shape[axis..=axis]).map_err(|_| mismatch(axis))?;
        }
    }
    Ok(())
}

/// A tensor, and the label of each of its axes.
struct Factor<'a> {
    wire: Wire<'a>,
    labels: Vec<Label>,
}

impl<'a> Factor<'a> {
    /// Keeps the diagonal of any two axes of one label, so that each label is left once.
    fn diagonals(mut self, w: Wires<'a>) -> Factor<'a> {
        for second in (0..self.labels.len()).rev() {
            let Some(first) = self.labels[..second].iter().position(|&label| label == self.labels[second])
            else {
                continue;
            };
            let rank = self.labels.len();
            let positions = self.wire.size(first).iota().along(first, rank);
            let indices = positions.expand(self.wire.shape_with(rank, second, w.axes([1])));
            self.wire =
                self.wire.apply(BuiltIn::GatherElements.with("axis", second), [indices]).squeeze([second]);
            self.labels.remove(second);
        }
        self
    }

    fn summed_except(self, kept: &[Label]) -> Factor<'a> {
        let axes = Vec::from_iter((0..self.labels.len()).filter(|&axis| !kept.contains(&self.labels[axis])));
        let wire = self.wire.sum(axes.clone()).squeeze(axes);
        Factor { wire, labels: self.labels_where(|label| kept.contains(label)) }
    }

    fn labels_where(&self, holds: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(holds).collect()
    }

    /// With its axes in the order of `labels`, and one of size 1 for each of those that it lacks.
    fn arranged(&self, labels: &[Label]) -> Wire<'a> {
        let axis_of = |label: &Label| self.labels.iter().position(|own| own == label);
        let order: Vec<usize> = labels.iter().filter_map(axis_of).collect();
        let sorted = if order.is_sorted() { self.wire } else { self.wire.transpose(order) };
        sorted.unsqueeze((0..labels.len()).filter(|&axis| axis_of(&labels[axis]).is_none()))
    }

    /// The product, summed over every label that is not `needed`.
    fn times(self, w: Wires<'a>, other: Factor<'a>, needed: &[Label]) -> Factor<'a> {
        let left = self.summed_except(&[needed, &other.labels].concat());
        let right = other.summed_except(&[needed, &left.labels].concat());
        let batch = left.labels_where(|label| right.labels.contains(label) && needed.contains(label));
        let summed = left.labels_where(|label| !needed.contains(label));
        let rows = left.labels_where(|label| !right.labels.contains(label));
        let columns = right.labels_where(|label| !left.labels.contains(label));
        let labels = [&batch[..], &rows, &columns].concat();
        if summed.is_empty() {
            return Factor { wire: left.arranged(&labels) * right.arranged(&labels), labels };
        }

        let a = left.arranged(&[&batch[..], &rows, &summed].concat());
        let b = right.arranged(&[&batch[..], &columns, &summed].concat());
        let row_axes = batch.len()..batch.len() + rows.len();
        let column_axes = batch.len()..batch.len() + columns.len();
        // A summed axis of size 1 broadcasts too.
        let a = a.expand(b.dims(column_axes.end..right.labels.len()));
        let b = b.expand(a.dims(row_axes.end..left.labels.len()));
        let depth = a.dims_product(row_axes.end..left.labels.len());
        let matrices = |x: Wire<'a>, own_axes: std::ops::Range<usize>| {
            x.reshape(w.concat(0, [x.dims(0..batch.len()), x.dims_product(own_axes), depth]))
        };
        let left_matrices = matrices(a, row_axes.clone());
        let right_matrices = matrices(b, column_axes.clone()).transpose_matrices(batch.len() + 2);
        let product = left_matrices.matmul(right_matrices);
        let shape = w.concat(0, [product.dims(0..batch.len()), a.dims(row_axes), b.dims(column_axes)]);
        Factor { wire: product.reshape(shape), labels }
    }
}
