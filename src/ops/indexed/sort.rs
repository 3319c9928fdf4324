//! SortIndices: brings the updates of each slot together, in their order.

use super::{Access, Addressing};
use crate::error::{Result, ensure, list};
use crate::ir::{Fact, Inputs, Operator, Site, known};
use crate::opset::Attributes;
use crate::program::{IndexRange, Lowering, Source, StepKind};
use crate::tensor::DType;

#[derive(Debug, PartialEq)]
pub(crate) struct SortIndices {
    skips: bool,
}

impl SortIndices {
    pub fn new(attributes: &Attributes) -> SortIndices {
        SortIndices { skips: attributes.text("out_of_range") == "skip" }
    }
}

impl Operator for SortIndices {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        site.defer();
        ensure!(
            site.rank(0) == 1,
            Shape,
            "the indices must be a vector, not of shape {}",
            list(site.shape(0))
        );
        ensure!(
            site.sizes_in(1)?.len() == 1,
            Shape,
            "`size` must have one element, not shape {}",
            list(site.shape(1))
        );
        Ok(vec![Fact::new(DType::I64, site.shape(0)), Fact::new(DType::I32, site.shape(0))])
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let size = known(site.sizes_in(1)?[0].size())?;
        let shape = &inputs[0].shape;
        let access = Access {
            addressing: Addressing::Take { axis: 0 },
            range: IndexRange { wraps: false, skips: self.skips },
        };
        let indices = access.lower(lowering, &[size], &inputs[0], shape)?.indexing.indices;
        let order = lowering.step(StepKind::Sort(indices.clone()), DType::I64, shape);
        // A skipped index has all bits set, which is -1 here.
        let slots = lowering.step(StepKind::Slots(indices), DType::U32, shape).cast(DType::I32);
        Ok(vec![order.clone(), access.gather(lowering, &slots, &order, shape, false)?])
    }
}
