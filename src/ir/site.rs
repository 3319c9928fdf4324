//! A node as its op sees it.

use super::{Attribute, Fact, Op, Type};
use crate::error::{Result, ensure, fault, list};
use crate::size::{Dim, Sizes};
use crate::tensor::DType;

/// A node as its op sees it: the attributes, and the types of the inputs.
#[derive(Clone)]
pub struct Site<'a> {
    pub(crate) op: &'a Op,
    pub(crate) inputs: Vec<Option<&'a Fact>>,
    /// For each output, whether the node has it.
    pub(crate) wanted: &'a [bool],
    /// Empty during inference.
    pub(crate) outputs: Vec<&'a Fact>,
    /// For each output, whether a gradient flows back through it. Set for gradient rules only.
    pub(crate) seeded: &'a [bool],
    /// The names that the graph's inputs give to dimensions.
    pub(crate) sizes: &'a Sizes,
}

impl<'a> Site<'a> {
    /// The type of an input, unless the node leaves it out.
    pub fn input(&self, position: usize) -> Option<&'a Type> {
        self.optional(position).map(|fact| &fact.ty)
    }

    /// The value of an input, if it is a constant.
    pub fn constant(&self, position: usize) -> Option<crate::tensor::Tensor<'static>> {
        self.optional(position)?.tensor()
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
        Site { op, inputs, wanted, outputs: Vec::new(), seeded: &[], sizes }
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

    pub(crate) fn output_shape(&self, position: usize) -> &'a [Dim] {
        &self.outputs[position].ty.shape
    }

    pub(crate) fn wants(&self, output: usize) -> bool {
        self.wanted.get(output) == Some(&true)
    }

    /// An `axis` attribute as a position in the shape of an input.
    pub(crate) fn axis(&self, axis: i64, input: usize) -> Result<usize> {
        let shape = self.shape(input);
        normalize_axis(axis.into(), shape.len()).map_err(|error| {
            fault!(Attribute, "{} for an input of shape {}", error.message(), list(shape))
                .in_attribute("axis")
        })
    }

    /// The elements of an input that lists sizes or axes. Those that only the run computes are unknown.
    pub(crate) fn vector(&self, position: usize) -> Result<Vec<Dim>> {
        let Fact { ty, .. } = self.fact(position);
        ensure!(ty.shape.len() <= 1, Shape, "input {position} must be a vector, not {ty}");
        self.fact(position).all_elements().ok_or_else(|| {
            fault!(
                Unsupported,
                "input {position} lists sizes or axes, so it must be short and of fixed length, not {ty}"
            )
        })
    }

    /// As [`Site::vector`], if all are numbers.
    pub(crate) fn integers(&self, position: usize) -> Result<Option<Vec<i128>>> {
        Ok(self.vector(position)?.iter().map(Dim::integer).collect())
    }

    /// What a size in an attribute stands for: a number, a name of the graph's, or an expression of those.
    pub(crate) fn resolve(&self, size: &Dim) -> Result<Dim> {
        let Some(text) = size.name() else { return Ok(size.clone()) };
        if let Some(meaning) = self.sizes.get(text) {
            return Ok(meaning.clone());
        }
        match Dim::expression(text) {
            Some(expression) if expression.is_within(self.sizes) => Ok(expression.substitute(self.sizes)),
            _ => {
                let mut known: Vec<&str> = self.sizes.keys().map(|name| &**name).collect();
                known.sort_unstable();
                let error =
                    fault!(Attribute, "no input has a dimension called `{text}`").suggest(text, known);
                let help = error.help().map_or(String::new(), |help| format!("{help}; or "));
                Err(error.with_help(format!("{help}list it under `sizes`, or give it with `--dim {text}=N`")))
            }
        }
    }
}

/// What an op has declared that it awaits. It is lowered only once that is there.
pub(crate) fn known<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| fault!(Unsupported, "it needs sizes or axes that are not known"))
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
