//! Tells whether another kernel's outputs are a legal result.
//!
//! No tolerance can test a scatter that adds in an order of its own: a slot of many updates may be far off and right,
//! while a small one that is a little off has lost an update. The judge knows each slot's updates, and so can tell.

mod bounds;
mod gradient;
mod probe;
mod scatter;
mod verdict;

use self::probe::Probe;
pub use self::verdict::{Finding, Update, Verdict};
use crate::error::{Result, ensure, fault};
use crate::ir::{Graph, Node, Type};
use crate::opset::BuiltIn;
use crate::runtime::{Call, Outputs, Program};
use crate::tensor::{Scalar, Tensor};

#[cfg(feature = "cli")]
pub(crate) use self::probe::Expansion;

/// Which results of a scatter are legal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LegalOrder {
    /// What some order and grouping of each slot's updates could give.
    #[default]
    Any,
    /// The bits of the left fold, the sign of zero included. Any NaN may stand for another.
    Exact,
}

/// The ops that [`LegalOrder::Any`] knows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Subject {
    /// It expands into one scatter, between ops that only move elements.
    Scatter,
    Gather,
    ScatterGradient,
}

impl Subject {
    pub fn of(graph: &Graph) -> Result<(Subject, &Node)> {
        use BuiltIn::*;
        const SCATTERS: &[BuiltIn] = &[
            ScatterReduce,
            Scatter,
            ScatterElements,
            ScatterND,
            TensorScatter,
            SegmentReduce,
            StableHloScatter,
            IndexedScatter,
            GatherGrad,
            GatherNDGrad,
        ];
        const GATHERS: &[BuiltIn] = &[Gather, GatherElements, GatherND, StableHloGather, IndexedGather];
        const GRADIENTS: &[BuiltIn] = &[ScatterReduceGrad, ScatterElementsGrad, ScatterNDGrad];
        let refusal = |what: String| {
            let error = fault!(
                Unsupported,
                "the order `any` takes a graph of one scatter, gather or grad op, but {what}"
            );
            error.with_help("judge each such node in a graph of its own, or ask for the order `exact`, which takes any graph")
        };
        let nodes: Vec<&Node> = graph.nodes.iter().filter(|node| node.op.name() != Constant.name()).collect();
        let [node] = nodes[..] else { return Err(refusal(format!("this has {} nodes", nodes.len()))) };
        let subjects =
            [(SCATTERS, Subject::Scatter), (GATHERS, Subject::Gather), (GRADIENTS, Subject::ScatterGradient)];
        let found = subjects.into_iter().find(|(ops, _)| ops.iter().any(|op| op.name() == node.op.name()));
        found
            .map(|(_, subject)| (subject, node))
            .ok_or_else(|| refusal(format!("its node is a {}", node.op.name())))
    }
}

/// One output of the graph, as the other kernel has it and as the left fold does.
#[derive(Clone, Copy)]
struct Judged<'a> {
    name: &'a str,
    found: &'a Tensor<'a>,
    exact: &'a Tensor<'static>,
}

impl Program {
    /// Judges the `outputs` that another kernel has made of the call's inputs.
    ///
    /// The program's [accumulation](crate::Options::accumulate) says in what f16 and bf16 may be rounded. Its order and
    /// its target play no part. An error means that nothing could be judged, as when an index is out of range.
    ///
    /// ```
    /// use strew::{Graph, LegalOrder, Options, Tensor, ndarray::array};
    ///
    /// let program = Graph::load("examples/neighbours/graph.json")?.compile(&Options::default())?;
    /// let inputs = [("messages", array![[1f32, 2.0], [3.0, 4.0]].into()), ("targets", Tensor::from(vec![1i64, 1]))];
    /// let lost_one: Tensor = array![[0f32, 0.0], [3.0, 4.0], [0.0, 0.0], [0.0, 0.0]].into();
    /// let verdict = program.judge(inputs, [("nodes", &lost_one)], LegalOrder::Any)?;
    /// assert_eq!((verdict.is_legal(), &verdict.findings[0].position[..]), (false, &[1, 0][..]));
    /// # Ok::<(), strew::Error>(())
    /// ```
    pub fn judge<'a, 'b, 't: 'b>(
        &self,
        call: impl Into<Call<'a>>,
        outputs: impl IntoIterator<Item = (&'b str, &'b Tensor<'t>)>,
        order: LegalOrder,
    ) -> Result<Verdict> {
        let subject = Subject::of(self.graph());
        let subject = if order == LegalOrder::Any {
            Some(subject?.0)
        } else {
            subject.ok().map(|(subject, _)| subject)
        };
        let probe = Probe::new(self, call.into())?;
        let exact = probe.run()?;
        let mut verdict = Verdict::default();
        let given: Vec<(&str, &Tensor)> = outputs.into_iter().collect();
        let judged = pair(&given, &exact, &mut verdict)?;
        if !verdict.is_legal() {
            return Ok(verdict);
        }
        match (subject, order) {
            (Some(Subject::Scatter), _) => scatter::judge(&probe, &judged, order, &mut verdict)?,
            (Some(Subject::ScatterGradient), LegalOrder::Any) => {
                gradient::judge(&probe, &judged, &mut verdict)?
            }
            _ => judged.iter().for_each(|output| output.compare_bits(&mut verdict)),
        }
        Ok(verdict)
    }
}

/// An output that is missing, or of another type, is a finding.
fn pair<'a>(
    given: &'a [(&str, &Tensor)],
    exact: &'a Outputs,
    verdict: &mut Verdict,
) -> Result<Vec<Judged<'a>>> {
    ensure!(exact.iter().next().is_some(), Graph, "the graph has no output to judge");
    let mut judged = Vec::new();
    for (name, exact) in exact.iter() {
        match given.iter().find(|(given, _)| *given == name) {
            Some(&(_, found)) if Type::of(found) == Type::of(exact) => {
                verdict.elements += exact.len();
                judged.push(Judged { name, found, exact });
            }
            Some((_, found)) => {
                verdict.refuse_whole(name, Type::of(found).to_string(), Type::of(exact).to_string())
            }
            None => {
                let names: Vec<String> = given.iter().map(|(name, _)| format!("`{name}`")).collect();
                let found = if names.is_empty() {
                    "missing".to_owned()
                } else {
                    format!("missing among {}", names.join(", "))
                };
                verdict.refuse_whole(name, found, Type::of(exact).to_string());
            }
        }
    }
    Ok(judged)
}

impl Judged<'_> {
    fn compare_bits(&self, verdict: &mut Verdict) {
        for position in (0..self.exact.len()).filter(|&position| !self.has_exact_bits(position)) {
            verdict.refuse(self, position, || (self.show(self.exact.get(position)), Vec::new()));
        }
    }

    fn has_exact_bits(&self, position: usize) -> bool {
        same_bits(self.found.get(position), self.exact.get(position))
    }

    fn show(&self, value: Scalar) -> String {
        verdict::show(value, self.exact.dtype())
    }
}

/// Any NaN may stand for another.
fn same_bits(one: Scalar, other: Scalar) -> bool {
    match (one, other) {
        (Scalar::Float(one), Scalar::Float(other)) => {
            one.to_bits() == other.to_bits() || (one.is_nan() && other.is_nan())
        }
        _ => one == other,
    }
}

/// Either zero may stand for the other, too.
fn same_value(one: Scalar, other: Scalar) -> bool {
    same_bits(one, other) || (one.to_f64() == 0.0 && other.to_f64() == 0.0)
}
