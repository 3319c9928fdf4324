//! TensorScatter: writes a run of positions into each batch entry of a cache.

use crate::error::{Result, ensure, list};
use crate::ir::Operand::{Input, OutputGrad};
use crate::ir::{Dim, Fact, Fragment, Inputs, Op, Operand, Operator, Site, known};
use crate::opset::Attributes;
use crate::program::{IndexRange, Indices, Lowering, Source, StepKind};
use crate::tensor::DType;

#[derive(Debug, PartialEq)]
pub(crate) struct TensorScatter {
    axis: i64,
    circular: bool,
}

impl TensorScatter {
    pub fn new(attributes: &Attributes) -> TensorScatter {
        TensorScatter { axis: attributes.int("axis"), circular: attributes.text("mode") == "circular" }
    }

    /// The position of each element of the update, as ScatterElements takes it.
    fn positions(&self, site: &Site, f: &Fragment, starts: Operand) -> Result<Operand> {
        let axis = site.axis(self.axis, 0)?;
        let rank = site.rank(0);
        let capacity = f.add("Max", [f.size(Input(0), axis), f.integer(1)]);
        let wrap =
            |position: Operand| if self.circular { f.add("Mod", [position, capacity]) } else { position };
        let mut positions = f.along(f.iota(f.size(Input(1), axis)), axis, rank);
        if site.has(2) {
            positions = wrap(f.add("Add", [positions, f.along(wrap(f.cast(starts, DType::I64)), 0, rank)]));
        }
        Ok(f.expand_like(positions, Input(1)))
    }
}

impl Operator for TensorScatter {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        site.defer();
        let axis = site.axis(self.axis, 0)?;
        let cache = site.shape(0);
        let update = site.shape(1);
        ensure!(axis > 0, Attribute, "axis {} is the batch dimension of shape {}", self.axis, list(cache));
        let fits = |at: usize| {
            if at == axis {
                site.at_most(&update[at], &cache[at])
            } else {
                site.unify(&update[at], &cache[at]).is_some()
            }
        };
        ensure!(
            update.len() == cache.len() && (0..cache.len()).all(fits),
            Shape,
            "the update has shape {}, but must match the cache's {} and not exceed it on axis {axis}",
            list(update),
            list(cache)
        );
        if let Some(starts) = site.input(2) {
            let per_entry = site.unify_shapes(&starts.shape, &cache[..1]).is_some();
            ensure!(
                per_entry,
                Shape,
                "`write_indices` has shape {}, but needs [{}]",
                list(&starts.shape),
                cache[0]
            );
        }
        Ok(vec![Fact::new(site.dtype(0), cache)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let zeros = f.zeros_like(Input(1), site.dtype(0));
        f.result(
            0,
            f.add(site.op.clone(), [OutputGrad(0), zeros].into_iter().chain(site.has(2).then_some(Input(2)))),
        );
        let gather = Op::new("GatherElements").with("axis", self.axis);
        f.result(1, f.add(gather, [OutputGrad(0), self.positions(site, f, Input(2))?]));
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let axis = site.axis(self.axis, 0)?;
        let last_start = f.add("Sub", [f.size(Input(0), axis), f.size(Input(1), axis)]);
        let starts = if self.circular {
            Input(2)
        } else {
            f.add(Op::internal("in range", InRange), [Input(2), last_start])
        };
        let scatter = Op::new("ScatterElements").with("axis", axis);
        f.result(0, f.add(scatter, [Input(0), self.positions(site, f, starts)?, Input(1)]));
        Ok(())
    }
}

/// Passes on its first input, once every element is known to lie between 0 and the second.
#[derive(Debug, PartialEq)]
pub(crate) struct InRange;

impl Operator for InRange {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        site.defer();
        Ok(vec![Fact::new(site.dtype(0), site.shape(0))])
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let bounds = vec![known(site.sizes_in(1)?.first().and_then(Dim::size))? + 1];
        let shape = inputs[0].shape.clone();
        let range = IndexRange { wraps: false, skips: false };
        let indices =
            Indices { tensor: lowering.store(&inputs[0]), shape, count: inputs[0].len(), bounds, range };
        lowering.step(StepKind::Slots(indices), DType::U32, &inputs[0].shape);
        Ok(vec![inputs[0].clone()])
    }
}
