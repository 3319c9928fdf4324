//! ReduceByIndex. With a named operator it is a scatter. With a body it sorts the updates by slot and scans them.

use super::Segments;
use super::body::CheckedBody;
use super::combiner::{Combine, Combiner, GradientRule, common_shape, dtypes, seeds};
use crate::error::{Result, ensure, fault, list};
use crate::ir::{Body, Checks, Fact, Fragment, Op, Operator, Site};
use crate::ops::Ties;
use crate::ops::indexed::{Ports, ScatterReduce, ScatterRule};
use crate::opset::{Attributes, BuiltIn, Wire, Wires};
use crate::program::{Reduction, Scan};
use crate::size::Dim;
use crate::tensor::Scalar;

/// Inputs: the indices, the tensors of updates, and perhaps as many initial tensors.
#[derive(Debug, PartialEq)]
pub(crate) struct ReduceByIndex {
    pub combiner: Combiner,
    axis_size: Option<Dim>,
    skips: bool,
    ties: Ties,
}

impl ReduceByIndex {
    pub fn new(attributes: &Attributes) -> Result<ReduceByIndex> {
        Ok(ReduceByIndex {
            combiner: Combiner::new(attributes)?,
            axis_size: attributes.optional("axis_size"),
            skips: attributes.is("out_of_range", "skip"),
            ties: attributes.parsed("ties")?,
        })
    }

    /// The number of tensors that are reduced.
    fn count(&self, site: &Site) -> usize {
        match &self.combiner.operator {
            Combine::Body(body) => body.left.len().max(1),
            Combine::Named(_) => site.wanted.len(),
        }
    }

    fn rule(&self, reduction: Reduction) -> ScatterRule {
        let ties = if self.combiner.is_named() { self.ties } else { Ties::First };
        ScatterRule { reduction, include_initial: true, skips: self.skips, ties }
    }

    /// The ScatterReduce that reduces tensor `at`.
    fn as_scatter(&self, site: &Site, reduction: Reduction, at: usize) -> Result<Op> {
        let count = self.count(site);
        let mut op = BuiltIn::ScatterReduce.with("axis", self.combiner.axis).with("reduction", reduction);
        if let Some(size) = self.axis_size.clone().filter(|_| !site.has(1 + count)) {
            let neutral = self.combiner.neutral(&dtypes(site, 1..1 + count))?;
            op = op.with("axis_size", size).with("init", neutral[at]);
        }
        let op = op.with("out_of_range", if self.skips { "skip" } else { "error" });
        Ok(op.with("ties", self.rule(reduction).ties.name()))
    }

    fn check_initial(
        &self,
        site: &Site,
        checks: &mut Checks,
        mut shape: Vec<Dim>,
        axis: usize,
    ) -> Result<Vec<Dim>> {
        let count = self.count(site);
        let tensors = 1 + count..1 + 2 * count;
        let found = dtypes(site, tensors.clone());
        let expected = dtypes(site, 1..1 + count);
        ensure!(
            found == expected,
            Dtype,
            "the initial tensors are {}, but must be {}",
            list(&found),
            list(&expected)
        );
        let initial = common_shape(site, checks, tensors)?;
        let mismatch = fault!(
            Shape,
            "the initial tensors have shape {}, which differs from {} off axis {axis}",
            list(&initial),
            list(&shape)
        );
        shape[axis] = initial.get(axis).cloned().unwrap_or(Dim::UNKNOWN);
        checks.unify_shapes(&initial, &shape).ok_or(mismatch)
    }
}

impl Operator for ReduceByIndex {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.reads_data = true;
        let count = self.count(site);
        let given = site.inputs.len() - 1;
        let fits = given == count || given == 2 * count;
        ensure!(
            fits,
            Arity,
            "{count} results need {count} or {} tensors after the indices, not {given}",
            2 * count
        );
        let mut shape = self.combiner.check(site, checks, 1..1 + count)?;
        let axis = site.axis(self.combiner.axis, 1)?;
        let index = site.shape(0);
        let is_vector = checks.unify_shapes(index, &shape[axis..=axis]).is_some();
        ensure!(is_vector, Shape, "the indices have shape {}, but need [{}]", list(index), shape[axis]);
        match &self.axis_size {
            _ if given > count => shape = self.check_initial(site, checks, shape, axis)?,
            Some(size) => {
                shape[axis] = checks.size(site, size).map_err(|error| error.in_attribute("axis_size"))?
            }
            None => return Err(fault!(Attribute, "`axis_size` is required without initial tensors")),
        }
        Ok((1..=count).map(|input| Fact::new(site.dtype(input), shape.clone())).collect())
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let count = self.count(site);
        let reduction = match self.combiner.gradient_rule() {
            GradientRule::General(body) => return Sorted::new(self, w, body)?.give_gradients(),
            GradientRule::Special(reduction) => reduction,
        };
        for at in (0..count).filter(|&at| site.seeded[at]) {
            let ports = Ports { data: 1 + at, indices: 0, initial: 1 + count + at, output: at };
            ScatterReduce::add_gradient(
                w,
                &self.as_scatter(site, reduction, at)?,
                self.rule(reduction),
                &ports,
            );
        }
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let count = self.count(site);
        match &self.combiner.operator {
            Combine::Body(body) => Sorted::new(self, w, body)?.give_results(),
            Combine::Named(reduction) => {
                for at in 0..count {
                    let others = [w.input(0)].into_iter().chain(w.optional(1 + count + at));
                    w.give(at, w.input(1 + at).apply(self.as_scatter(site, *reduction, at)?, others));
                }
            }
        }
        Ok(())
    }
}

/// A node with a body, its updates sorted by slot.
struct Sorted<'a> {
    w: Wires<'a>,
    body: &'a Body,
    checked: CheckedBody,
    neutral: Vec<Scalar>,
    segments: Segments<'a>,
    updates: Vec<Wire<'a>>,
    initial: Vec<Wire<'a>>,
}

impl<'a> Sorted<'a> {
    fn new(op: &ReduceByIndex, w: Wires<'a>, body: &'a Body) -> Result<Sorted<'a>> {
        let site = w.site;
        let count = op.count(site);
        let axis = site.axis(op.combiner.axis, 1)?;
        let dtypes = dtypes(site, 1..1 + count);
        let neutral = op.combiner.neutral(&dtypes)?;
        let initial: Vec<Wire> = match op.axis_size.as_ref().filter(|_| !site.has(1 + count)) {
            None => (1 + count..1 + 2 * count).map(|input| w.input(input)).collect(),
            Some(size) => {
                let shape = w.input(1).shape_with(site.rank(1), axis, w.sizes(std::slice::from_ref(size)));
                (0..count).map(|at| w.scalar(neutral[at], dtypes[at]).expand(shape)).collect()
            }
        };
        let segments =
            Segments::sort(w, w.input(0), initial[0].dims(axis..axis + 1), op.skips, axis, site.rank(1));
        let updates = (1..=count).map(|input| segments.sorted(w.input(input))).collect();
        Ok(Sorted { w, body, checked: CheckedBody::new(body, &dtypes)?, neutral, segments, updates, initial })
    }

    fn give_results(&self) {
        let combined = self.checked.apply(&self.initial, &self.totals()).results();
        self.w.give_all(choose(self.segments.is_reached(self.initial[0]), &combined, &self.initial));
    }

    /// As for Reduce, through `before . update . after`, where `before` starts from the slot's initial value.
    fn give_gradients(&self) -> Result<()> {
        let Sorted { w, segments, .. } = self;
        let seeds = seeds(*w);
        let initial: Vec<Wire> = self.initial.iter().map(|&table| segments.spread(table)).collect();
        let earlier =
            segments.scan(self.body, &self.neutral, &self.updates, Scan { exclusive: true, reverse: false });
        let before =
            choose(segments.enters(false), &initial, &self.checked.apply(&initial, &earlier).results());
        let after = segments.exclusive_scan(self.body, &self.neutral, &self.updates, true);
        let spread: Vec<_> = seeds.iter().map(|seed| seed.map(|g| segments.spread(g))).collect();
        let to_updates = self.checked.pull_back_middle(&before, &self.updates, &after, &spread)?;
        for (at, gradient) in to_updates.into_iter().enumerate() {
            if let Some(gradient) = gradient {
                w.give(1 + at, segments.unsorted(gradient.expand_like(w.input(1))));
            }
        }
        let count = self.updates.len();
        if !w.site.has(1 + count) {
            return Ok(());
        }
        let to_initial = self.checked.apply(&self.initial, &self.totals()).pull_back(&seeds)?.left;
        for at in (0..count).filter(|&at| to_initial[at].or(seeds[at]).is_some()) {
            let table = self.initial[at];
            let or_zero = |gradient: Option<Wire<'a>>| gradient.unwrap_or_else(|| table.like(0.0));
            let gradient = segments.is_reached(table).choose(or_zero(to_initial[at]), or_zero(seeds[at]));
            w.give(1 + count + at, gradient.expand_like(table));
        }
        Ok(())
    }

    /// The fold of each slot's updates alone. A slot without any keeps its initial value.
    fn totals(&self) -> Vec<Wire<'a>> {
        let scanned = self.segments.scan(
            self.body,
            &self.neutral,
            &self.updates,
            Scan { exclusive: false, reverse: false },
        );
        scanned
            .into_iter()
            .zip(&self.initial)
            .map(|(rows, &table)| self.segments.write_last(rows, table))
            .collect()
    }
}

fn choose<'a>(condition: Wire<'a>, then: &[Wire<'a>], otherwise: &[Wire<'a>]) -> Vec<Wire<'a>> {
    then.iter().zip(otherwise).map(|(&then, &otherwise)| condition.choose(then, otherwise)).collect()
}
