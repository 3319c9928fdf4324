//! The rules that make an op.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use super::{Checks, Fact, Fragment, Op, ScatterSetup, Site};
use crate::error::{Error, Result, fault};
use crate::program::{Lowering, Symbolic};

/// What an op's name stands for: a definition, and a way to make its rules.
pub(crate) trait OpClass: Debug + Send + Sync {
    /// Makes the checks that need no types. `inputs` and `outputs` say which positions the node fills.
    fn instantiate(&self, op: &Op, inputs: &[bool], outputs: &[bool]) -> Result<Arc<dyn Operator>>;

    fn check_dtypes(&self, inputs: &[Option<&Fact>]) -> Result<()>;

    fn has_attribute(&self, name: &str) -> bool;
}

/// An op with its attributes parsed. It either lowers to steps, or expands into ops that do.
pub(crate) trait Operator: Any + Debug + SameOperator + Send + Sync {
    /// Checks the inputs and describes the outputs. It runs again whenever more is known of them.
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>>;

    /// Adds grad ops to `f`, with a result for each input that has a gradient.
    fn gradient(&self, site: &Site, _f: &Fragment) -> Result<()> {
        Err(no_gradient(site))
    }

    /// Whether the gradient is that of the expansion, so that [`Operator::gradient`] is never called.
    fn derives_gradient(&self) -> bool {
        false
    }

    /// Adds simpler ops to `f`, with a result for each output. An op that lowers itself adds none.
    fn expand(&self, _site: &Site, _f: &Fragment) -> Result<()> {
        Ok(())
    }

    /// Emits the steps. Sizes may be names, and `inputs` has an entry for each of the site's.
    fn lower(&self, site: &Site, _lowering: &mut Lowering, _inputs: &Inputs) -> Result<Vec<Symbolic>> {
        Err(fault!(Unsupported, "{} lowers to nothing", site.op.name()))
    }

    /// Whether the result can be computed inside the step that consumes it.
    fn streams(&self, _site: &Site) -> Streams {
        Streams::Never
    }

    /// Whether this input can be computed inside the op's own step.
    fn absorbs(&self, _site: &Site, _input: usize) -> bool {
        false
    }

    /// Whether this input can be a strided view, though nothing may be computed under that.
    fn reads_in_place(&self, _input: usize) -> bool {
        false
    }

    fn role(&self, _input: usize) -> Role {
        Role::Both
    }

    /// If only a run can tell the condition that is its first input, what it expands to for a value of that.
    fn branch(&self, _site: &Site, _condition: bool, _f: &Fragment) -> Result<()> {
        Ok(())
    }

    /// Whether its step finds the last size of its output, which inference leaves unknown.
    fn finds_last_size(&self) -> bool {
        false
    }

    /// The input that holds indices which its steps check.
    fn index_input(&self) -> Option<usize> {
        None
    }

    fn scatter_setup(&self, _site: &Site) -> Option<ScatterSetup> {
        None
    }

    /// What is legal, but probably not meant.
    fn warning(&self, _site: &Site) -> Option<String> {
        None
    }

    /// Refuses what PopART lacks.
    fn check_strict(&self, _site: &Site) -> Result<()> {
        Ok(())
    }
}

/// What an input serves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Both,
    /// The result is computed from it, and it gets no gradient.
    ValueOnly,
    /// It gets a gradient, and the result is not computed from it.
    GradientOnly,
}

pub(crate) fn no_gradient(site: &Site) -> Error {
    fault!(NotDifferentiable, "{} has no gradient rule", site.op.name())
        .with_help("differentiate only with respect to values that do not pass through it")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Streams {
    Never,
    /// One result for each element of the inputs.
    Elementwise,
    /// Only looks at its input in another way.
    View,
    /// Copies rows of its input. Gathering wide ones again is cheaper than storing them.
    Rows {
        are_wide: bool,
    },
}

/// The inputs of a node that is being lowered.
pub(crate) struct Inputs<'a>(pub Vec<Option<&'a Symbolic>>);

impl<'a> Inputs<'a> {
    pub fn present(&self) -> Vec<&'a Symbolic> {
        self.0.iter().copied().flatten().collect()
    }
}

impl std::ops::Index<usize> for Inputs<'_> {
    type Output = Symbolic;

    fn index(&self, position: usize) -> &Symbolic {
        self.0[position].expect("arity is checked before any rule runs")
    }
}

pub(crate) trait SameOperator {
    fn same_as(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq> SameOperator for T {
    fn same_as(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}
