//! Judges the grad op of a scatter.
//!
//! Most such gradients only copy the seed, or divide it by a count. Those of a product round once for each factor.
//! Under an overwrite, or the rule `first` for ties, another order gives a slot's seed to another of its candidates.

use super::bounds::Rounding;
use super::probe::{Expansion, Probe, Reaching, numbered};
use super::{Judged, Subject, Verdict, same_value};
use crate::error::Result;
use crate::ir::{Node, Op};
use crate::ops::indexed::ScatterRule;
use crate::opset::{Attributes, OpDefinition};
use crate::program::{Reduction, Ties};
use crate::tensor::{DType, Scalar, Tensor};

/// The slots of a grad op, after the seed and the indices.
const UPDATES: usize = 2;
const OUTPUT: usize = 3;
const INITIAL: usize = 4;

pub(super) fn judge(probe: &Probe, outputs: &[Judged], verdict: &mut Verdict) -> Result<()> {
    let graph = &probe.graph;
    let (_, node) = Subject::of(graph)?;
    let definition = OpDefinition::find(node.op.name())?;
    let mut present = probe.values(graph, node.present_inputs())?.into_iter();
    let operands: Vec<Option<Tensor>> =
        node.inputs.iter().map(|input| input.and_then(|_| present.next())).collect();
    let Some(Some(seed)) = operands.first().cloned() else { return Ok(()) };
    let output_at = |position: usize| {
        let name = graph.name(*node.outputs.get(position)?);
        outputs.iter().find(|output| output.name == name).copied()
    };
    let gradient = Gradient {
        rule: ScatterRule::new(&Attributes::check(&node.op, definition)?)?,
        rounding: probe.rounding(seed.dtype()),
        to_updates: output_at(0),
        to_initial: output_at(1),
        seed,
        operands,
    };
    for other in
        outputs.iter().filter(|output| node.outputs.iter().all(|&own| graph.name(own) != output.name))
    {
        other.compare_bits(verdict);
    }
    gradient.judge(probe, node, verdict)
}

struct Gradient<'a> {
    rule: ScatterRule,
    rounding: Rounding,
    seed: Tensor<'static>,
    operands: Vec<Option<Tensor<'static>>>,
    to_updates: Option<Judged<'a>>,
    to_initial: Option<Judged<'a>>,
}

/// An element of one of the two outputs.
#[derive(Clone, Copy)]
struct Place<'a> {
    output: &'a Judged<'a>,
    position: usize,
}

impl Gradient<'_> {
    fn judge(&self, probe: &Probe, node: &Node, verdict: &mut Verdict) -> Result<()> {
        let targets =
            self.spread_numbers(probe, &node.op.clone().with("reduction", Reduction::Sum), 1)?.remove(0);
        let reaching = Reaching::new(&targets, self.seed.len());
        let takes_first =
            matches!(self.rule.reduction, Reduction::Max | Reduction::Min) && self.rule.ties == Ties::First;
        let tied = match takes_first {
            true => self.spread_numbers(
                probe,
                &node.op.clone().with("ties", Ties::All.name()),
                node.outputs.len(),
            )?,
            false => Vec::new(),
        };
        if let Some(output) = &self.to_updates {
            let skipped = (0..targets.len()).filter(|&position| targets.get(position).to_f64() == 0.0);
            skipped.for_each(|position| self.judge_rounded(Place { output, position }, 0, verdict));
        }
        let row_len = match self.rule.reduction {
            Reduction::None => Expansion::of(&probe.graph)?.gathered_row_len().unwrap_or(1),
            _ => 1,
        };
        let mut writer = None;
        for element in 0..self.seed.len() {
            let updates = reaching.of(element);
            if row_len > 1 && element % row_len == 0 {
                writer = self.likeliest_writer(&reaching, element..element + row_len);
            }
            let is_candidate = |output: usize, position: usize| match self.rule.reduction {
                Reduction::None => output == 0,
                _ => tied.get(output).is_some_and(|tied| tied.get(position).to_f64() != 0.0),
            };
            let mut candidates = Vec::new();
            let places = updates.iter().map(|&position| (0, position)).chain([(1, element)]);
            let roundings = self.roundings(element, updates);
            for (output, position) in places {
                let judged = if output == 0 { &self.to_updates } else { &self.to_initial };
                let place = judged.as_ref().map(|output| Place { output, position });
                match (place, roundings) {
                    _ if is_candidate(output, position) => candidates.push(place),
                    (Some(place), Some(roundings)) => self.judge_rounded(place, roundings, verdict),
                    (Some(_), None) => verdict.unjudged += 1,
                    (None, _) => {}
                }
            }
            self.judge_choice(&candidates, writer, self.seed.get(element), verdict);
        }
        Ok(())
    }

    /// The number of the writer that has the most of a row's seeds.
    fn likeliest_writer(&self, reaching: &Reaching, row: std::ops::Range<usize>) -> Option<usize> {
        let found = self.to_updates?.found;
        let has_seed = |writer: usize, element: usize| {
            reaching
                .of(element)
                .get(writer)
                .is_some_and(|&update| same_value(found.get(update), self.seed.get(element)))
        };
        (0..reaching.of(row.start).len())
            .max_by_key(|&writer| row.clone().filter(|&element| has_seed(writer, element)).count())
    }

    /// The outputs of `op` for a seed whose elements are their own numbers.
    fn spread_numbers(&self, probe: &Probe, op: &Op, count: usize) -> Result<Vec<Tensor<'static>>> {
        let in_f64 = |tensor: &Tensor<'static>| match tensor.dtype().is_float() {
            true => Tensor::from_scalars(DType::F64, tensor.shape(), tensor.scalars()),
            false => Ok(tensor.clone()),
        };
        let mut operands = vec![Some(numbered(DType::F64, self.seed.shape())?)];
        for operand in &self.operands[1..] {
            operands.push(operand.as_ref().map(in_f64).transpose()?);
        }
        probe.apply(op, operands, count)
    }

    /// By how many roundings a right kernel and strew can differ in one slot. `None` if a partial product may
    /// overflow or underflow, where the order can change anything.
    fn roundings(&self, element: usize, updates: &[usize]) -> Option<usize> {
        match self.rule.reduction {
            Reduction::Sum | Reduction::Sub | Reduction::None => Some(0),
            Reduction::Max | Reduction::Min if self.rule.ties != Ties::Split => Some(0),
            Reduction::Max | Reduction::Min | Reduction::Mean | Reduction::AddMean => Some(3),
            Reduction::Mul | Reduction::Div => self.roundings_of_product(element, updates),
        }
    }

    fn roundings_of_product(&self, element: usize, updates: &[usize]) -> Option<usize> {
        let at =
            |slot: usize, position: usize| Some(self.operands.get(slot)?.as_ref()?.get(position).to_f64());
        let updates: Vec<f64> = updates.iter().filter_map(|&update| at(UPDATES, update)).collect();
        let mut factors = Vec::from_iter(at(0, element).into_iter().chain(at(INITIAL, element)));
        let roundings = 2 * (factors.len() + updates.len() + 1);
        let mut divisors = Vec::new();
        if self.rule.reduction == Reduction::Mul { &mut factors } else { &mut divisors }.extend(&updates);
        // A kernel may divide the output by the update, and under `div` must divide by it a second time.
        let sizes = || updates.iter().map(|update| update.abs()).filter(|size| size.is_normal());
        let stays_normal = |again: Option<f64>| match self.rule.reduction {
            Reduction::Mul => {
                self.rounding.keeps_products_normal(&factors, &[])
                    && self.rounding.keeps_products_normal(&factors[..1], again.as_slice())
            }
            _ => self.rounding.keeps_products_normal(&factors, &[&divisors, again.as_slice()].concat()),
        };
        // That output was stored, perhaps in a narrower dtype.
        let stored = Rounding::of(self.seed.dtype());
        let is_stored_well = match at(OUTPUT, element) {
            Some(output) if output == 0.0 || output.is_infinite() => {
                stored.keeps_products_normal(&factors[1..], &divisors)
            }
            output => stored.keeps_products_normal(output.as_slice(), &[]),
        };
        let is_judged = is_stored_well
            && [sizes().reduce(f64::min), sizes().reduce(f64::max)].into_iter().all(stays_normal);
        is_judged.then_some(roundings)
    }

    fn judge_rounded(&self, Place { output, position }: Place, roundings: usize, verdict: &mut Verdict) {
        let dtype = output.exact.dtype();
        let exact = output.exact.get(position).to_f64();
        // Both results were rounded once more when they were stored.
        let allowed = match roundings > 0 && dtype != dtype.accumulator() {
            true => self.rounding.near(exact, roundings).loosened(Rounding::of(dtype)),
            false => self.rounding.near(exact, roundings),
        };
        let allowed = allowed.rounded_to(dtype);
        if !allowed.contains(output.found.get(position).to_f64()) {
            verdict.refuse(output, position, || (allowed.describe(dtype), Vec::new()));
        }
    }

    /// One of the candidates has the seed, and the others 0. A candidate is `None` if its output is not judged.
    /// `writer` is the one that it must be, if the rest of the row tells.
    fn judge_choice(
        &self,
        candidates: &[Option<Place>],
        writer: Option<usize>,
        seed: Scalar,
        verdict: &mut Verdict,
    ) {
        let found = |place: &Place| place.output.found.get(place.position);
        let places = || candidates.iter().flatten();
        let may_have_it = |number: usize| writer.is_none_or(|writer| writer == number);
        let chosen = (0..)
            .zip(places())
            .position(|(number, place)| may_have_it(number) && same_value(found(place), seed));
        let whole_row = if writer.is_some() { ", with the whole row for the same one" } else { "" };
        let is_lost = chosen.is_none() && candidates.iter().all(Option::is_some);
        for (number, place) in places().enumerate().filter(|&(number, _)| Some(number) != chosen) {
            if found(place).to_f64() != 0.0 || (is_lost && number == writer.unwrap_or(0)) {
                let seed = place.output.show(seed);
                let allowed = || {
                    (
                        format!(
                            "{seed} for one of its slot's {} candidates, and 0 for the others{whole_row}",
                            candidates.len()
                        ),
                        Vec::new(),
                    )
                };
                verdict.refuse(place.output, place.position, allowed);
            }
        }
    }
}
