//! A node as its op sees it.

use std::cell::Cell;
use std::collections::HashMap;

use super::{Attribute, Dim, Fact, Op, Type};
use crate::error::{Result, ensure, fault, list};
use crate::tensor::DType;

/// The names that a graph's inputs give to dimensions, and what each stands for.
pub(crate) type Sizes = HashMap<String, Dim>;

/// A node as its op sees it: the attributes, and the types of the inputs.
pub struct Site<'a> {
    pub(crate) op: &'a Op,
    pub(crate) inputs: Vec<Option<&'a Fact>>,
    /// For each output, whether the node has it.
    pub(crate) wanted: &'a [bool],
    /// Empty during inference.
    pub(crate) outputs: Vec<&'a Fact>,
    /// For each output, whether a gradient flows back through it. Set for gradient rules only.
    pub(crate) seeded: &'a [bool],
    pub(crate) sizes: &'a Sizes,
    deferred: Cell<bool>,
    pub(crate) guesses_rank: Cell<bool>,
    /// Whether it has asked for sizes or axes that only a run can give.
    pub(crate) lacks_elements: Cell<bool>,
}

impl<'a> Site<'a> {
    /// The type of an input, unless the node leaves it out.
    pub fn input(&self, position: usize) -> Option<&'a Type> {
        self.optional(position).map(|fact| &fact.ty)
    }

    /// The value of an attribute. For a custom op, the definition's default stands in for a missing one.
    pub fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        self.op.attribute(name)
    }

    pub(crate) fn new(
        op: &'a Op,
        inputs: Vec<Option<&'a Fact>>,
        wanted: &'a [bool],
        sizes: &'a Sizes,
    ) -> Self {
        let (deferred, guesses_rank, lacks_elements) = Default::default();
        Site {
            op,
            inputs,
            wanted,
            outputs: Vec::new(),
            seeded: &[],
            sizes,
            deferred,
            guesses_rank,
            lacks_elements,
        }
    }

    /// The same node, seen through another op.
    pub(crate) fn with_op<'b>(&self, op: &'b Op) -> Site<'b>
    where
        'a: 'b,
    {
        let site = Site::new(op, self.inputs.clone(), self.wanted, self.sizes);
        Site { outputs: self.outputs.clone(), seeded: self.seeded, ..site }
    }

    pub(crate) fn optional(&self, position: usize) -> Option<&'a Fact> {
        self.inputs.get(position).copied().flatten()
    }

    pub(crate) fn has(&self, position: usize) -> bool {
        self.optional(position).is_some()
    }

    /// An input that the op's definition requires.
    pub(crate) fn fact(&self, position: usize) -> &'a Fact {
        self.optional(position).expect("arity is checked before any rule runs")
    }

    pub(crate) fn dtype(&self, position: usize) -> DType {
        self.fact(position).ty.dtype
    }

    pub(crate) fn shape(&self, position: usize) -> &'a [Dim] {
        &self.fact(position).ty.shape
    }

    pub(crate) fn rank(&self, position: usize) -> usize {
        self.shape(position).len()
    }

    pub(crate) fn wants(&self, output: usize) -> bool {
        self.wanted.get(output) == Some(&true)
    }

    /// Notes that the node can still fail when it runs, so that no rewrite may drop it.
    pub(crate) fn defer(&self) {
        self.deferred.set(true);
    }

    pub(crate) fn is_deferred(&self) -> bool {
        self.deferred.get()
    }

    /// The common value of two dimensions that must be equal, or `None` if they cannot be.
    pub(crate) fn unify(&self, a: &Dim, b: &Dim) -> Option<Dim> {
        if a.same(b) {
            return Some(a.clone());
        }
        self.defer();
        let preferred = if b.integer().is_some() || a.is_unknown() { b } else { a };
        (a - b).integer().is_none().then(|| preferred.clone())
    }

    pub(crate) fn unify_shapes(&self, a: &[Dim], b: &[Dim]) -> Option<Vec<Dim>> {
        (a.len() == b.len()).then(|| a.iter().zip(b).map(|(a, b)| self.unify(a, b)).collect())?
    }

    /// False only if `a` is surely greater than `b`.
    pub(crate) fn at_most(&self, a: &Dim, b: &Dim) -> bool {
        if !b.surely_at_least(a) {
            self.defer();
        }
        !a.surely_at_least(b + &1.into())
    }

    /// The shape that two shapes broadcast to, by NumPy's rule.
    pub(crate) fn broadcast(&self, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
        let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
        let mut shape = long.to_vec();
        for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if dim.is(1) {
                *dim = other.clone();
            } else if !other.is(1) && !dim.same(other) {
                self.defer();
                *dim = match (dim.integer(), other.integer()) {
                    (Some(_), Some(_)) => {
                        return Err(fault!(Shape, "shapes {} and {} do not broadcast", list(a), list(b)));
                    }
                    (Some(size), None) | (None, Some(size)) => Dim::fixed(size),
                    (None, None) => Dim::UNKNOWN,
                };
            }
        }
        Ok(shape)
    }

    /// An `axis` attribute as a position in the shape of an input.
    pub(crate) fn axis(&self, axis: i64, input: usize) -> Result<usize> {
        let shape = self.shape(input);
        normalize_axis(axis.into(), shape.len()).map_err(|error| {
            fault!(Attribute, "{} for an input of shape {}", error.message(), list(shape))
                .in_attribute("axis")
        })
    }

    /// The elements of an input that lists sizes or axes.
    pub(crate) fn vector(&self, position: usize) -> Result<Vec<Dim>> {
        let fact = self.fact(position);
        ensure!(fact.ty.shape.len() <= 1, Shape, "input {position} must be a vector, not {}", fact.ty);
        let elements = fact.all_elements().ok_or_else(|| {
            fault!(
                Unsupported,
                "input {position} lists sizes or axes, so it must be short and of fixed length, not {}",
                fact.ty
            )
        })?;
        if elements.iter().any(Dim::is_unknown) {
            self.defer();
            self.lacks_elements.set(true);
        }
        Ok(elements)
    }

    /// The elements of an input that holds sizes, which cannot be negative.
    pub(crate) fn sizes_in(&self, position: usize) -> Result<Vec<Dim>> {
        let sizes = self.vector(position)?;
        ensure!(
            sizes.iter().all(|size| self.at_most(&0.into(), size)),
            Shape,
            "the sizes {} must not be negative",
            list(&sizes)
        );
        Ok(sizes)
    }

    /// As [`Site::vector`], where only numbers are of use.
    pub(crate) fn integers(&self, position: usize) -> Result<Option<Vec<i128>>> {
        let integers: Option<Vec<i128>> = self.vector(position)?.iter().map(Dim::integer).collect();
        if integers.is_none() {
            self.defer();
        }
        Ok(integers)
    }

    /// The shape of an output during lowering.
    pub(crate) fn output_sizes(&self, position: usize) -> Result<Vec<usize>> {
        known(self.outputs[position].ty.sizes())
    }
}

/// What lowering needs, and which is missing only if the data that decides it has not been computed.
pub(crate) fn known<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| fault!(Input, "its sizes depend on data"))
}

pub(crate) fn normalize_axis(axis: i128, rank: usize) -> Result<usize> {
    let rank = rank as i128;
    ensure!(rank > 0, Attribute, "axis {axis} does not exist: a scalar has no axes");
    ensure!((-rank..rank).contains(&axis), Attribute, "axis {axis} is outside [{}, {}]", -rank, rank - 1);
    Ok(axis.rem_euclid(rank) as usize)
}

/// Distinct axes as positions, in the order given.
pub(crate) fn normalize_axes(axes: &[i128], rank: usize) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for &axis in axes {
        let position = normalize_axis(axis, rank)?;
        ensure!(!positions.contains(&position), Attribute, "axis {position} occurs twice in {}", list(axes));
        positions.push(position);
    }
    Ok(positions)
}
