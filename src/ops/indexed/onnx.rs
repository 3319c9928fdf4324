//! ONNX's scatters and gathers, and their grad ops.

use super::rule::Forward;
use super::{Access, Addressing, Backward, Gather, Initial, Scatter, ScatterRule};
use crate::error::Result;
use crate::ir::Operand::Input;
use crate::ir::{Checks, Fact, Fragment, Operator, Site, normalize_axis};
use crate::opset::{Attributes, BuiltIn, Wires};
use crate::program::{IndexRange, Reduction};

/// Scatter and ScatterElements, or without an axis ScatterND. Inputs: data, indices, updates.
#[derive(Debug, PartialEq)]
pub(crate) struct OnnxScatter {
    axis: Option<i64>,
    pub rule: ScatterRule,
}

impl OnnxScatter {
    pub fn oldest(attributes: &Attributes) -> Result<OnnxScatter> {
        Ok(OnnxScatter { axis: Some(attributes.required("axis")?), rule: ScatterRule::OVERWRITE })
    }

    pub fn elements(attributes: &Attributes) -> Result<OnnxScatter> {
        Ok(OnnxScatter { axis: Some(attributes.required("axis")?), rule: ScatterRule::new(attributes)? })
    }

    pub fn tuples(attributes: &Attributes) -> Result<OnnxScatter> {
        Ok(OnnxScatter { axis: None, rule: ScatterRule::new(attributes)? })
    }

    fn access(&self, site: &Site) -> Result<Access> {
        let addressing = match self.axis {
            Some(axis) => Addressing::Elements { axis: site.axis(axis, 0)? },
            None => Addressing::Tuples { batch: 0 },
        };
        Ok(Access { addressing, range: IndexRange { wraps: true, skips: self.rule.skips } })
    }
}

impl Operator for OnnxScatter {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.reads_data = true;
        self.access(site)?.updates_shape(checks, site.shape(0), site.shape(1), Some(site.shape(2)))?;
        self.rule.reduction.check_dtype(site.dtype(0))?;
        Ok(vec![Fact::new(site.dtype(0), site.shape(0))])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let forward = Forward {
            updates: w.input(2),
            indices: w.input(1),
            initial: Some(w.input(0)),
            output: w.output(0),
            output_grad: w.output_grad(0),
        };
        let op = if self.axis.is_some() { BuiltIn::ScatterElementsGrad } else { BuiltIn::ScatterNDGrad };
        let has_named_tuples =
            self.axis.is_none() && site.shape(1).last().is_some_and(|len| len.size().is_none());
        let slots = self.rule.mapper(&forward, has_named_tuples);
        let gradients = w.nodes(op.with_attributes_of(site.op), slots, &[site.dtype(0); 2]);
        w.give(2, gradients[0]);
        w.give(0, gradients[1]);
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let scatter = Scatter::following(self.rule, self.access(site)?, Initial::Tensor, site.dtype(0));
        w.give(0, scatter.apply(w.input(2), w.input(1), w.input(0)));
        Ok(())
    }
}

/// It has the slots of ScatterReduceGrad, with the updates as its data and the data as its initial values.
#[derive(Debug, PartialEq)]
pub(crate) struct OnnxScatterGrad(pub OnnxScatter);

impl Operator for OnnxScatterGrad {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.reads_data = true;
        self.0.rule.check_slots(site, checks, true)?;
        let given = site.has(2).then(|| site.shape(2));
        let updates = self.0.access(site)?.updates_shape(checks, site.shape(0), site.shape(1), given)?;
        Ok(vec![Fact::new(site.dtype(0), updates), Fact::new(site.dtype(0), site.shape(0))])
    }

    fn derives_gradient(&self) -> bool {
        true
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let g = w.input(0);
        let indices = w.input(1);
        let index_rank = site.rank(1);
        let updates_rank = site.output_shape(0).len();
        let updates_shape = match self.0.axis {
            Some(_) => indices.shape(),
            None => {
                let row_rank = updates_rank - (index_rank - 1);
                w.concat(0, [indices.dims(0..index_rank - 1), g.dims(site.rank(0) - row_rank..site.rank(0))])
            }
        };
        let backward = Backward {
            access: self.0.access(site)?,
            rule: self.0.rule,
            g,
            indices,
            index_rank,
            updates: w.wire(Input(2), g.dtype),
            updates_shape,
            updates_rank,
            output: w.wire(Input(3), g.dtype),
            initial: Some(w.wire(Input(4), g.dtype)),
        };
        let gradients = backward.gradients();
        w.give(0, gradients.to_updates);
        w.give(1, gradients.to_initial);
        Ok(())
    }
}

/// Gather and GatherElements with their `axis`, and GatherND with its `batch_dims`.
#[derive(Debug, PartialEq)]
pub(crate) enum OnnxGather {
    Take(i64),
    Elements(i64),
    Tuples(usize),
}

impl OnnxGather {
    fn access(&self, table_rank: usize) -> Result<Access> {
        let normalize =
            |axis: i64| normalize_axis(axis.into(), table_rank).map_err(|error| error.in_attribute("axis"));
        Ok(Access::onnx(match *self {
            OnnxGather::Take(axis) => Addressing::Take { axis: normalize(axis)? },
            OnnxGather::Elements(axis) => Addressing::Elements { axis: normalize(axis)? },
            OnnxGather::Tuples(batch) => Addressing::Tuples { batch },
        }))
    }
}

impl Operator for OnnxGather {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        Ok(vec![Gather(self.access(site.rank(0))?).result(site, checks, None)?])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let data = w.input(0);
        let indices = w.input(1);
        let g = w.output_grad(0);
        let through = |op: BuiltIn| g.apply(op.with_attributes_of(site.op), [indices, data.shape()]);
        let gradient = match self {
            OnnxGather::Take(_) => through(BuiltIn::GatherGrad),
            OnnxGather::Tuples(_) => through(BuiltIn::GatherNDGrad),
            OnnxGather::Elements(axis) => {
                let sum = BuiltIn::ScatterElements.with("axis", *axis).with("reduction", "add");
                data.filled(0.0).apply(sum, [indices, g])
            }
        };
        w.give(0, gradient);
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        w.give(0, w.input(0).apply(Gather(self.access(site.rank(0))?).op(), [w.input(1)]));
        Ok(())
    }
}

/// Inputs: the output's gradient, the indices, and the shape of the data.
#[derive(Debug, PartialEq)]
pub(crate) struct OnnxGatherGrad(pub OnnxGather);

impl OnnxGatherGrad {
    fn scatter(&self, site: &Site) -> Result<Scatter> {
        Ok(Scatter::new(self.0.access(site.vector(2)?.len())?, Reduction::Sum, Initial::Absent))
    }
}

impl Operator for OnnxGatherGrad {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        self.scatter(site)?.infer(site, checks)
    }

    fn derives_gradient(&self) -> bool {
        true
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        w.give(0, self.scatter(site)?.apply(w.input(0), w.input(1), w.input(2)));
        Ok(())
    }
}
