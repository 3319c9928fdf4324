//! What the three combinators share: an axis, an operator and its neutral element.

use std::ops::Range;
use std::sync::Arc;

use super::body::CheckedBody;
use crate::error::{Result, ensure, fault, list};
use crate::ir::{Body, Checks, Inputs, Op, Site};
use crate::ops::reduce::fold_named;
use crate::opset::{Attributes, BuiltIn, Wire, Wires};
use crate::program::{Lowering, Reduction, Scan, Source, StepKind, Symbolic, TreeFold};
use crate::size::Dim;
use crate::tensor::{DType, Scalar};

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

/// Which rule gives a combinator's gradient.
pub(super) enum GradientRule<'a> {
    /// The operator is named, or is plainly one addition, maximum or minimum.
    Special(Reduction),
    General(&'a Body),
}

impl Combiner {
    pub(super) fn new(attributes: &Attributes) -> Result<Combiner> {
        let operator = match attributes.optional("operator") {
            Some(body) => Combine::Body(body),
            None => Combine::Named(attributes.parsed("operator")?),
        };
        Ok(Combiner { axis: attributes.required("axis")?, operator, neutral: attributes.optional("neutral") })
    }

    /// Checks the operator against the tensors at `operands`, and gives their common shape.
    pub(super) fn check(&self, site: &Site, checks: &mut Checks, operands: Range<usize>) -> Result<Vec<Dim>> {
        let dtypes = dtypes(site, operands.clone());
        if let Combine::Body(body) = &self.operator {
            checks.reads_data |= CheckedBody::new(body, &dtypes)?.expr.divides_integers();
        }
        self.neutral(&dtypes).map_err(|error| error.in_attribute("neutral"))?;
        common_shape(site, checks, operands)
    }

    pub(super) fn neutral(&self, dtypes: &[DType]) -> Result<Vec<Scalar>> {
        let identities =
            |reduction: Reduction| Vec::from_iter(dtypes.iter().map(|&dtype| reduction.identity(dtype)));
        let given = match (&self.neutral, &self.operator) {
            (Some(given), _) => given,
            (None, Combine::Named(reduction)) => return Ok(identities(*reduction)),
            (None, Combine::Body(_)) => {
                return Err(fault!(Attribute, "a body needs `neutral`, one number for each operand"));
            }
        };
        ensure!(
            given.len() == dtypes.len(),
            Attribute,
            "`neutral` is {}, but the operands have {} scalars",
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

    pub(super) fn is_named(&self) -> bool {
        matches!(self.operator, Combine::Named(_))
    }

    pub(super) fn gradient_rule(&self) -> GradientRule<'_> {
        match &self.operator {
            Combine::Named(reduction) => GradientRule::Special(*reduction),
            Combine::Body(body) => {
                plain_reduction(body).map_or(GradientRule::General(body), GradientRule::Special)
            }
        }
    }

    pub(super) fn lower(
        &self,
        site: &Site,
        lowering: &mut Lowering,
        inputs: &Inputs,
        scan: Option<Scan>,
    ) -> Result<Vec<Symbolic>> {
        let axis = site.axis(self.axis, 0)?;
        let shape = site.output_shape(0);
        let inputs = inputs.present();
        let dtypes = dtypes(site, 0..inputs.len());
        // The results that nothing reads are never stored.
        let mut results: Vec<Symbolic> =
            dtypes.iter().map(|&dtype| Source::fill(Scalar::Int(0), dtype, shape)).collect();
        let kept: Vec<usize> = (0..inputs.len()).filter(|&output| site.wants(output)).collect();
        let body = match &self.operator {
            Combine::Body(body) => CheckedBody::new(body, &dtypes)?.expr,
            Combine::Named(reduction) => {
                for at in kept {
                    results[at] =
                        fold_named(lowering, inputs[at], &[axis], *reduction, scan, shape).cast(dtypes[at]);
                }
                return Ok(results);
            }
        };
        let from = &inputs[0].shape;
        let fold = TreeFold {
            inputs: inputs.iter().map(|input| lowering.contiguous(input)).collect(),
            outer: Dim::product(&from[..axis]),
            len: from[axis].clone(),
            inner: Dim::product(&from[axis + 1..]),
            body,
            neutral: self.neutral(&dtypes)?,
            seeded: false,
            scan,
            kept: kept.clone(),
        };
        let outputs: Vec<_> = kept.iter().map(|&at| (dtypes[at], shape)).collect();
        for (&at, result) in kept.iter().zip(lowering.step_with_outputs(StepKind::TreeFold(fold), &outputs)) {
            results[at] = result;
        }
        Ok(results)
    }
}

fn plain_reduction(body: &Body) -> Option<Reduction> {
    let [node] = &body.nodes[..] else { return None };
    let operands = [&body.left[..], &body.right].concat();
    if operands.len() != 2 || node.outputs != body.outputs {
        return None;
    }
    let is_in_order = node.inputs == operands;
    let is_swapped = node.inputs.iter().eq(operands.iter().rev());
    match BuiltIn::named(node.op.name())? {
        BuiltIn::Add if is_in_order || is_swapped => Some(Reduction::Sum),
        BuiltIn::Max if is_in_order => Some(Reduction::Max),
        BuiltIn::Min if is_in_order => Some(Reduction::Min),
        _ => None,
    }
}

pub(super) fn dtypes(site: &Site, inputs: Range<usize>) -> Vec<DType> {
    inputs.map(|input| site.dtype(input)).collect()
}

pub(super) fn common_shape(site: &Site, checks: &mut Checks, inputs: Range<usize>) -> Result<Vec<Dim>> {
    let mut shape = site.shape(inputs.start).to_vec();
    for input in inputs.skip(1) {
        let other = site.shape(input);
        let differs = || {
            fault!(Shape, "input {input} has shape {}, unlike the {} before it", list(other), list(&shape))
        };
        shape = checks.unify_shapes(&shape, other).ok_or_else(differs)?;
    }
    Ok(shape)
}

/// The body that is one op of two operands.
pub(crate) fn body_of(op: BuiltIn) -> Body {
    Body::new(&["left"], &["right"], &["result"]).node(op, &["left", "right"], "result")
}

pub(super) fn named_scan(axis: usize, reduction: Reduction, scan: Scan) -> Op {
    let op = BuiltIn::AssociativeScan.with("axis", axis).with("operator", reduction);
    op.with("exclusive", scan.exclusive).with("reverse", scan.reverse)
}

/// A scan by a body, with its neutral element.
pub(crate) fn scan_op(axis: usize, body: &Body, neutral: &[Scalar], scan: Scan) -> Op {
    let op = BuiltIn::AssociativeScan
        .with("axis", axis)
        .with("operator", body.clone())
        .with("neutral", neutral.to_vec());
    op.with("exclusive", scan.exclusive).with("reverse", scan.reverse)
}

/// Applies an op that gives one output for each of its operands, and in that one's dtype.
pub(super) fn apply_to_tuple<'a>(op: Op, operands: &[Wire<'a>]) -> Vec<Wire<'a>> {
    let dtypes: Vec<DType> = operands.iter().map(|operand| operand.dtype).collect();
    operands[0].wires().nodes(op, operands.iter().copied(), &dtypes)
}

/// The gradient of each float output through which one flows.
pub(super) fn seeds(w: Wires<'_>) -> Vec<Option<Wire<'_>>> {
    (0..w.site.outputs.len()).map(|output| w.site.seeded[output].then(|| w.output_grad(output))).collect()
}
