//! ONNX's scatters and gathers, and their grad ops.

use super::{Access, Addressing, Backward, Gather, Initial, Rule, Scatter};
use crate::error::Result;
use crate::ir::Operand::{Input, OutputGrad};
use crate::ir::{Fact, Fragment, Operator, Site, normalize_axis};
use crate::opset::Attributes;
use crate::program::{IndexRange, Reduction};

/// Scatter and ScatterElements, or without an axis ScatterND. Inputs: data, indices, updates.
#[derive(Debug, PartialEq)]
pub(crate) struct OnnxScatter {
    axis: Option<i64>,
    pub rule: Rule,
}

impl OnnxScatter {
    pub fn elements(attributes: &Attributes) -> OnnxScatter {
        OnnxScatter { axis: Some(attributes.int("axis")), rule: Rule::new(attributes) }
    }

    pub fn tuples(attributes: &Attributes) -> OnnxScatter {
        OnnxScatter { axis: None, rule: Rule::new(attributes) }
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
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        site.defer();
        self.access(site)?.updates_shape(site, site.shape(0), site.shape(1), Some(site.shape(2)))?;
        Scatter::check_dtype(self.rule.reduction, site.dtype(0))?;
        Ok(vec![Fact::new(site.dtype(0), site.shape(0))])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let op = site.op.renamed(if self.axis.is_some() { "ScatterElementsGrad" } else { "ScatterNDGrad" });
        let gradients = f.add_with_outputs(op, self.rule.mapper([Input(2), Input(1), Input(0)], 0), 2);
        f.result(2, gradients[0]);
        f.result(0, gradients[1]);
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let scatter = Scatter::new(self.access(site)?, self.rule.reduction, Initial::Tensor);
        f.result(
            0,
            scatter.including_initial(self.rule.include_initial, site.dtype(0)).add(
                f,
                Input(2),
                Input(1),
                Input(0),
            ),
        );
        Ok(())
    }
}

/// It has the slots of ScatterReduceGrad, with the updates as its data and the data as its initial values.
#[derive(Debug, PartialEq)]
pub(crate) struct OnnxScatterGrad(pub OnnxScatter);

impl Operator for OnnxScatterGrad {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        site.defer();
        self.0.rule.check_slots(site, true)?;
        let given = site.has(2).then(|| site.shape(2));
        let updates = self.0.access(site)?.updates_shape(site, site.shape(0), site.shape(1), given)?;
        Ok(vec![Fact::new(site.dtype(0), updates), Fact::new(site.dtype(0), site.shape(0))])
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let rank = site.rank(0);
        let index_rank = site.rank(1);
        let updates_rank = site.outputs[0].ty.shape.len();
        let updates_shape = match self.0.axis {
            Some(_) => f.shape(Input(1)),
            None => f.concat(
                0,
                [
                    f.dims(Input(1), 0..index_rank - 1),
                    f.dims(Input(0), rank + index_rank - 1 - updates_rank..rank),
                ],
            ),
        };
        let backward = Backward {
            f,
            access: self.0.access(site)?,
            rule: self.0.rule,
            dtype: site.dtype(0),
            g: Input(0),
            indices: Input(1),
            index_rank,
            updates: Input(2),
            updates_shape,
            updates_rank,
            output: Input(3),
            initial: Some(Input(4)),
        };
        backward
            .gradients()
            .into_iter()
            .enumerate()
            .for_each(|(position, gradient)| f.result(position, gradient));
        Ok(())
    }
}

/// Gather and GatherElements with their `axis`, and GatherND with its `batch_dims`.
#[derive(Debug, PartialEq)]
pub(crate) enum OnnxGather {
    Take(i64),
    Elements(i64),
    Tuples(i64),
}

impl OnnxGather {
    fn access(&self, table_rank: usize) -> Result<Access> {
        let normalize =
            |axis: i64| normalize_axis(axis.into(), table_rank).map_err(|error| error.in_attribute("axis"));
        Ok(Access::onnx(match *self {
            OnnxGather::Take(axis) => Addressing::Take { axis: normalize(axis)? },
            OnnxGather::Elements(axis) => Addressing::Elements { axis: normalize(axis)? },
            OnnxGather::Tuples(batch) => Addressing::Tuples { batch: batch as usize },
        }))
    }
}

impl Operator for OnnxGather {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        Ok(vec![Gather::infer_from(self.access(site.rank(0))?, site, None)?])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let g = OutputGrad(0);
        let indices = Input(1);
        f.result(
            0,
            match self {
                OnnxGather::Take(_) => f.add(site.op.renamed("GatherGrad"), [g, indices, f.shape(Input(0))]),
                OnnxGather::Tuples(_) => {
                    f.add(site.op.renamed("GatherNDGrad"), [g, indices, f.shape(Input(0))])
                }
                OnnxGather::Elements(_) => {
                    let sum = site.op.renamed("ScatterElements").with("reduction", "add");
                    f.add(sum, [f.zeros_like(Input(0), site.dtype(0)), indices, g])
                }
            },
        );
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        f.result(0, f.add(Gather(self.access(site.rank(0))?).op(), [Input(0), Input(1)]));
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
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        self.scatter(site)?.infer(site)
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        f.result(0, self.scatter(site)?.add(f, Input(0), Input(1), Input(2)));
        Ok(())
    }
}
