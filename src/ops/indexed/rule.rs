//! The attributes that all scatters share, and that decide their gradients.

use crate::error::{Result, ensure, list};
use crate::ir::{Checks, Site};
use crate::opset::{Attributes, Wire};
use crate::program::{Reduction, Ties};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ScatterRule {
    pub reduction: Reduction,
    pub include_initial: bool,
    pub skips: bool,
    pub ties: Ties,
}

impl ScatterRule {
    /// That of Scatter, the oldest op, which has none of the attributes.
    pub const OVERWRITE: ScatterRule =
        ScatterRule { reduction: Reduction::None, include_initial: true, skips: false, ties: Ties::Split };

    pub fn new(attributes: &Attributes) -> Result<ScatterRule> {
        Ok(ScatterRule {
            reduction: attributes.parsed("reduction")?,
            include_initial: attributes.required("include_initial")?,
            skips: attributes.is("out_of_range", "skip"),
            ties: attributes.parsed("ties")?,
        })
    }

    /// Whether the gradient depends on the values of the updates, the output and the initial values.
    pub fn reads_values(self) -> bool {
        match self.reduction {
            Reduction::Max | Reduction::Min | Reduction::Mul | Reduction::Div => true,
            Reduction::Sum | Reduction::Sub | Reduction::None | Reduction::Mean | Reduction::AddMean => false,
        }
    }

    /// PopART's input mapper. `needs_shape` gives the grad op the updates, whose shape it cannot tell otherwise.
    pub fn mapper<'a>(self, forward: &Forward<'a>, needs_shape: bool) -> Vec<Wire<'a>> {
        let mut slots = vec![forward.output_grad, forward.indices];
        if self.reads_values() || self.reduction == Reduction::None || needs_shape {
            slots.push(forward.updates);
        }
        if self.reads_values() {
            slots.push(forward.output);
            slots.extend(forward.initial);
        }
        slots
    }

    /// Checks that a grad op has the slots that it reads, and that those of the output's shape have it.
    pub fn check_slots(self, site: &Site, checks: &mut Checks, has_initial: bool) -> Result<()> {
        let read = if self.reads_values() { 2..4 + usize::from(has_initial) } else { 0..0 };
        for slot in read {
            ensure!(site.has(slot), Arity, "the gradient of {} needs input {slot}", self.reduction);
        }
        let expected = site.shape(0);
        for slot in [3, 4].into_iter().filter(|&slot| site.has(slot)) {
            let shape = site.shape(slot);
            let same = checks.unify_shapes(shape, expected).is_some();
            ensure!(
                same,
                Shape,
                "input {slot} has shape {}, but the gradient has {}",
                list(shape),
                list(expected)
            );
        }
        Ok(())
    }
}

/// The values around a scatter that a mapper may take.
pub(crate) struct Forward<'a> {
    pub updates: Wire<'a>,
    pub indices: Wire<'a>,
    pub initial: Option<Wire<'a>>,
    pub output: Wire<'a>,
    pub output_grad: Wire<'a>,
}
