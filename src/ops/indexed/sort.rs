//! SortIndices: brings the updates of each slot together, in their order.

use super::{Access, Addressing, Gather};
use crate::error::{Result, ensure, list};
use crate::ir::{Checks, Fact, Inputs, Operator, Site};
use crate::program::{Lowering, StepKind, Symbolic};
use crate::tensor::DType;

#[derive(Debug, PartialEq)]
pub(crate) struct SortIndices {
    pub skips: bool,
}

impl Operator for SortIndices {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.reads_data = true;
        let shape = site.shape(0);
        ensure!(shape.len() == 1, Shape, "the indices must be a vector, not of shape {}", list(shape));
        let is_one_size = checks.sizes_in(site, 1)?.len() == 1;
        ensure!(is_one_size, Shape, "`size` must have one element, not shape {}", list(site.shape(1)));
        Ok(vec![Fact::new(DType::I64, shape), Fact::new(DType::I32, shape)])
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let shape = site.shape(0);
        let access = Access::plain(Addressing::Take { axis: 0 }, self.skips);
        let indices = access.lower(lowering, &site.vector(1)?, &inputs[0], shape).indexing.indices;
        let order = lowering.step(StepKind::Sort(indices.clone()), DType::I64, shape);
        // A skipped index has all bits set, which is -1 here.
        let slots = lowering.step(StepKind::Slots(indices), DType::U32, shape).cast(DType::I32);
        let sorted = Gather(access).emit(lowering, &slots, &order, shape, false);
        Ok(vec![order, sorted])
    }
}
