//! Futhark's combinators: reductions and scans with an operator that the user may write.

mod adjoint;
mod body;
mod by_index;
mod cumulative;
mod reduce;
mod scan;

use std::sync::Arc;

pub(crate) use by_index::ReduceByIndex;
pub(crate) use cumulative::Cumulative;
pub(crate) use reduce::{ProductOfOthers, Reduce};
pub(crate) use scan::AssociativeScan;

use self::body::CheckedBody;
use super::reduce::fold_named;
use crate::error::{Result, ensure, fault, list};
use crate::ir::{Body, Dim, Fragment, Inputs, Op, Operand, Site};
use crate::opset::{Attributes, BuiltIn};
use crate::program::{Fold, Lowering, Reduction, Scan, Source, StepKind};
use crate::tensor::{DType, Scalar};

/// The attributes that the three ops share.
#[derive(Debug, PartialEq)]
pub(crate) struct Combiner {
    pub axis: i64,
    pub operator: Combine,
    neutral: Option<Vec<Scalar>>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Combine {
    Named(Reduction),
    Body(Arc<Body>),
}

impl Combiner {
    fn new(attributes: &Attributes) -> Combiner {
        let operator = attributes
            .body("operator")
            .map_or_else(|| Combine::Named(attributes.parsed("operator")), Combine::Body);
        Combiner { axis: attributes.int("axis"), operator, neutral: attributes.numbers("neutral") }
    }

    /// Checks the operator against the tensors at `operands`, and gives their common shape.
    fn check(&self, site: &Site, operands: std::ops::Range<usize>) -> Result<Vec<Dim>> {
        let dtypes = dtypes(site, operands.clone());
        if let Combine::Body(body) = &self.operator
            && CheckedBody::new(body, &dtypes)?.expr().divides_integers()
        {
            site.defer();
        }
        self.neutral(&dtypes).map_err(|error| error.in_attribute("neutral"))?;
        common_shape(site, operands)
    }

    fn neutral(&self, dtypes: &[DType]) -> Result<Vec<Scalar>> {
        let identities =
            |reduction: Reduction| dtypes.iter().map(|&dtype| reduction.identity(dtype)).collect::<Vec<_>>();
        let given = match (&self.neutral, &self.operator) {
            (None, Combine::Named(reduction)) => return Ok(identities(*reduction)),
            (None, Combine::Body(_)) => {
                return Err(fault!(Attribute, "a body needs `neutral`, one number for each operand"));
            }
            (Some(given), _) => given,
        };
        ensure!(
            given.len() == dtypes.len(),
            Attribute,
            "`neutral` is {}, but there are {} operands",
            list(given),
            dtypes.len()
        );
        let fit = |(value, &dtype): (&Scalar, &DType)| {
            value
                .fit(dtype)
                .ok_or_else(|| fault!(Attribute, "the neutral element {value} does not fit {dtype}"))
        };
        let neutral: Vec<Scalar> = given.iter().zip(dtypes).map(fit).collect::<Result<_>>()?;
        if let Combine::Named(reduction) = self.operator {
            let identities = identities(reduction);
            ensure!(
                neutral == identities,
                Attribute,
                "`neutral` is {}, but that of {reduction} is {}",
                list(given),
                list(&identities)
            );
        }
        Ok(neutral)
    }

    /// The reduction that the operator is, if it is named or is plainly one addition, maximum or minimum.
    fn special(&self) -> Option<Reduction> {
        let body = match &self.operator {
            Combine::Named(reduction) => return Some(*reduction),
            Combine::Body(body) => body,
        };
        let [node] = &body.nodes[..] else { return None };
        let operands = [&body.left[..], &body.right].concat();
        let swapped = node.inputs.iter().eq(operands.iter().rev());
        match node.op.name() {
            _ if operands.len() != 2 || node.outputs != body.outputs => None,
            "Add" if swapped || node.inputs == operands => Some(Reduction::Sum),
            "Max" if node.inputs == operands => Some(Reduction::Max),
            "Min" if node.inputs == operands => Some(Reduction::Min),
            _ => None,
        }
    }

    fn lower(
        &self,
        site: &Site,
        lowering: &mut Lowering,
        inputs: &Inputs,
        scan: Option<Scan>,
    ) -> Result<Vec<Source>> {
        let axis = site.axis(self.axis, 0)?;
        let shape = site.output_sizes(0)?;
        let inputs = inputs.present();
        let dtypes = dtypes(site, 0..inputs.len());
        // The results that nothing reads are never stored.
        let mut results: Vec<Source> =
            dtypes.iter().map(|&dtype| Source::fill(Scalar::Int(0), dtype, &shape)).collect();
        let kept: Vec<usize> = (0..inputs.len()).filter(|&output| site.wants(output)).collect();
        let body = match &self.operator {
            Combine::Body(body) => CheckedBody::new(body, &dtypes)?.expr(),
            Combine::Named(reduction) => {
                for at in kept {
                    results[at] =
                        fold_named(lowering, inputs[at], &[axis], *reduction, scan, &shape).cast(dtypes[at]);
                }
                return Ok(results);
            }
        };
        let from = &inputs[0].shape;
        let fold = Fold {
            inputs: inputs.iter().map(|input| lowering.contiguous(input)).collect(),
            outer: from[..axis].iter().product(),
            len: from[axis],
            inner: from[axis + 1..].iter().product(),
            body,
            neutral: self.neutral(&dtypes)?,
            seeded: false,
            scan,
            kept: kept.clone(),
        };
        let outputs: Vec<_> = kept.iter().map(|&at| (dtypes[at], &shape[..])).collect();
        for (&at, result) in kept.iter().zip(lowering.step_with_outputs(StepKind::Fold(fold), &outputs)) {
            results[at] = result;
        }
        Ok(results)
    }
}

fn dtypes(site: &Site, inputs: std::ops::Range<usize>) -> Vec<DType> {
    inputs.map(|input| site.dtype(input)).collect()
}

fn common_shape(site: &Site, mut inputs: std::ops::Range<usize>) -> Result<Vec<Dim>> {
    inputs.try_fold(site.shape(inputs.start).to_vec(), |shape, input| {
        let other = site.shape(input);
        site.unify_shapes(&shape, other).ok_or_else(|| {
            fault!(Shape, "input {input} has shape {}, unlike the {} before it", list(other), list(&shape))
        })
    })
}

fn named_scan(axis: usize, reduction: Reduction, scan: Scan) -> Op {
    let op = BuiltIn::AssociativeScan.with("axis", axis).with("operator", reduction);
    op.with("exclusive", scan.exclusive).with("reverse", scan.reverse)
}

/// A scan by a body, with its neutral element.
fn scan_op(axis: usize, body: &Body, neutral: &[Scalar], scan: Scan) -> Op {
    let op = Op::new("AssociativeScan")
        .with("axis", axis)
        .with("operator", body.clone())
        .with("neutral", neutral.to_vec());
    op.with("exclusive", scan.exclusive).with("reverse", scan.reverse)
}

/// The gradient of each float output through which one flows.
fn seeds(site: &Site) -> Vec<Option<Operand>> {
    (0..site.outputs.len()).map(|output| site.seeded[output].then_some(Operand::OutputGrad(output))).collect()
}

/// Moves `value` one place along `axis`, toward its end or its start, and puts the scalar `fill` in the gap.
fn shift(
    f: &Fragment,
    value: Operand,
    fill: Operand,
    (axis, rank): (usize, usize),
    toward_end: bool,
) -> Operand {
    let edge = f.add("Expand", [fill, f.shape_with(value, rank, axis, f.axes([1]))]);
    let (pieces, start, end) = if toward_end { ([edge, value], 0, -1) } else { ([value, edge], 1, i64::MAX) };
    f.slice(f.concat(axis, pieces), axis, start, end)
}
