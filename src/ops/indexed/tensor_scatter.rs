//! TensorScatter: writes a run of positions into each batch entry of a cache.

use super::{Access, Addressing, Gather};
use crate::error::{Result, ensure, list};
use crate::ir::{Checks, Fact, Fragment, Operator, Site};
use crate::opset::{Attributes, BuiltIn, Wire, Wires};
use crate::tensor::DType;

#[derive(Debug, PartialEq)]
pub(crate) struct TensorScatter {
    axis: i64,
    circular: bool,
}

impl TensorScatter {
    pub fn new(attributes: &Attributes) -> Result<TensorScatter> {
        Ok(TensorScatter { axis: attributes.required("axis")?, circular: attributes.is("mode", "circular") })
    }

    /// The position of each element of the update, as ScatterElements takes it.
    fn positions<'a>(&self, w: Wires<'a>, axis: usize, starts: Option<Wire<'a>>) -> Wire<'a> {
        let rank = w.site.rank(0);
        let update = w.input(1);
        let capacity = w.input(0).size(axis).max(1.0);
        let wrap = |position: Wire<'a>| if self.circular { position.modulo(capacity) } else { position };
        let mut positions = update.size(axis).iota().along(axis, rank);
        if let Some(starts) = starts {
            positions = wrap(positions + wrap(starts.cast(DType::I64)).along(0, rank));
        }
        positions.expand_like(update)
    }
}

impl Operator for TensorScatter {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.reads_data = true;
        let axis = site.axis(self.axis, 0)?;
        let cache = site.shape(0);
        let update = site.shape(1);
        ensure!(axis > 0, Attribute, "axis {} is the batch dimension of shape {}", self.axis, list(cache));
        let fits = |at: usize| match at == axis {
            true => checks.at_most(&update[at], &cache[at]),
            false => checks.unify(&update[at], &cache[at]).is_some(),
        };
        ensure!(
            update.len() == cache.len() && (0..cache.len()).all(fits),
            Shape,
            "the update has shape {}, but must match the cache's {} and not exceed it on axis {axis}",
            list(update),
            list(cache)
        );
        if let Some(starts) = site.input(2) {
            let per_entry = checks.unify_shapes(&starts.shape, &cache[..1]).is_some();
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
        let w = Wires::new(site, f);
        let axis = site.axis(self.axis, 0)?;
        let g = w.output_grad(0);
        let starts = w.optional(2);
        w.give(0, g.apply(site.op.clone(), [w.input(1).filled(0.0)].into_iter().chain(starts)));
        w.give(1, g.apply(BuiltIn::GatherElements.with("axis", axis), [self.positions(w, axis, starts)]));
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let axis = site.axis(self.axis, 0)?;
        let cache = w.input(0);
        let update = w.input(1);
        let mut starts = w.optional(2);
        if !self.circular {
            // Looking each start up among the allowed ones changes none, and fails on any other.
            let allowed = (cache.size(axis) - update.size(axis) + 1.0).iota();
            let look_up = || Gather(Access::plain(Addressing::Take { axis: 0 }, false)).op();
            starts = starts.map(|starts| allowed.apply(look_up(), [starts]));
        }
        let scatter = BuiltIn::ScatterElements.with("axis", axis);
        w.give(0, cache.apply(scatter, [self.positions(w, axis, starts), update]));
        Ok(())
    }
}
