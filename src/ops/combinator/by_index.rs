//! ReduceByIndex. With a named operator it is a scatter. With a body it sorts the updates by slot and
//! scans them, restarting at each slot, so that one hot slot is as parallel as many.

use super::{CheckedBody, Combine, Combiner, common_shape, dtypes, scan_op, seeds, shift};
use crate::error::{Result, ensure, fault, list};
use crate::ir::Operand::{Absent, Input};
use crate::ir::{Body, Dim, Fact, Fragment, Op, Operand, Operator, Site};
use crate::ops::Ties;
use crate::ops::generate::NamedSize;
use crate::ops::indexed::{Rule, ScatterReduce};
use crate::opset::Attributes;
use crate::program::{Reduction, Scan};
use crate::tensor::{DType, Scalar};

#[derive(Debug, PartialEq)]
pub(crate) struct ReduceByIndex {
    pub combiner: Combiner,
    axis_size: Option<Dim>,
    skips: bool,
    ties: Ties,
}

impl ReduceByIndex {
    pub fn new(attributes: &Attributes) -> ReduceByIndex {
        let axis_size = attributes.size("axis_size");
        let skips = attributes.text("out_of_range") == "skip";
        ReduceByIndex {
            combiner: Combiner::new(attributes),
            axis_size,
            skips,
            ties: attributes.parsed("ties"),
        }
    }

    /// The number of tensors that are reduced.
    fn count(&self, site: &Site) -> usize {
        if let Combine::Body(body) = &self.combiner.operator {
            body.left.len().max(1)
        } else {
            site.wanted.len()
        }
    }

    fn out_of_range(&self) -> &'static str {
        if self.skips { "skip" } else { "error" }
    }

    /// The ScatterReduce that reduces tensor `at`.
    fn as_scatter(&self, site: &Site, reduction: Reduction, at: usize) -> Result<(Op, Rule)> {
        let count = self.count(site);
        let ties = if matches!(self.combiner.operator, Combine::Named(_)) { self.ties } else { Ties::First };
        let mut op = Op::new("ScatterReduce").with("axis", self.combiner.axis).with("reduction", reduction);
        if let Some(size) = self.axis_size.clone().filter(|_| !site.has(1 + count)) {
            op = op
                .with("axis_size", size)
                .with("init", self.combiner.neutral(&dtypes(site, 1..1 + count))?[at]);
        }
        let rule = Rule { reduction, include_initial: true, skips: self.skips, ties };
        Ok((op.with("out_of_range", self.out_of_range()).with("ties", ties.name()), rule))
    }
}

impl Operator for ReduceByIndex {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        site.defer();
        let count = self.count(site);
        let given = site.inputs.len() - 1;
        ensure!(
            given == count || given == 2 * count,
            Arity,
            "{count} results need {count} or {} tensors after the indices, not {given}",
            2 * count
        );
        let mut shape = self.combiner.check(site, 1..1 + count)?;
        let axis = site.axis(self.combiner.axis, 1)?;
        let index = site.shape(0);
        let is_vector = site.unify_shapes(index, &shape[axis..=axis]).is_some();
        ensure!(is_vector, Shape, "the indices have shape {}, but need [{}]", list(index), shape[axis]);
        if given == count {
            let size = self
                .axis_size
                .as_ref()
                .ok_or_else(|| fault!(Attribute, "`axis_size` is required without initial tensors"))?;
            shape[axis] = NamedSize::resolve(site, size).map_err(|error| error.in_attribute("axis_size"))?;
        } else {
            let initial = dtypes(site, 1 + count..1 + given);
            let expected = dtypes(site, 1..1 + count);
            ensure!(
                initial == expected,
                Dtype,
                "the initial tensors are {}, but must be {}",
                list(&initial),
                list(&expected)
            );
            let initial = common_shape(site, 1 + count..1 + given)?;
            let mismatch = fault!(
                Shape,
                "the initial tensors have shape {}, which differs from {} off axis {axis}",
                list(&initial),
                list(&shape)
            );
            shape[axis] = initial.get(axis).cloned().unwrap_or(Dim::UNKNOWN);
            shape = site.unify_shapes(&initial, &shape).ok_or(mismatch)?;
        }
        Ok((1..=count).map(|input| Fact::new(site.dtype(input), shape.clone())).collect())
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let count = self.count(site);
        match (self.combiner.special(), &self.combiner.operator) {
            (None, Combine::Body(body)) => Segments::new(self, site, f, body)?.add_gradients(),
            (special, _) => {
                for (at, reduction) in
                    (0..count).filter(|&at| site.seeded[at]).filter_map(|at| Some((at, special?)))
                {
                    let (op, rule) = self.as_scatter(site, reduction, at)?;
                    ScatterReduce::add_gradient(site, f, &op, rule, [1 + at, 0, 1 + count + at], at);
                }
            }
        }
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let count = self.count(site);
        match &self.combiner.operator {
            Combine::Body(body) => Segments::new(self, site, f, body)?.add_results(),
            Combine::Named(reduction) => {
                for at in 0..count {
                    let initial = if site.has(1 + count) { Input(1 + count + at) } else { Absent };
                    f.result(
                        at,
                        f.add(self.as_scatter(site, *reduction, at)?.0, [Input(1 + at), Input(0), initial]),
                    );
                }
            }
        }
        Ok(())
    }
}

/// The updates sorted by slot. Those of one slot are a segment.
struct Segments<'a> {
    site: &'a Site<'a>,
    f: &'a Fragment,
    body: &'a Body,
    checked: CheckedBody,
    axis: usize,
    dtypes: Vec<DType>,
    neutral: Vec<Scalar>,
    initial: Vec<Operand>,
    order: Operand,
    /// -1 for the skipped updates, which come last.
    slots: Operand,
    sorted: Vec<Operand>,
}

impl<'a> Segments<'a> {
    fn new(op: &ReduceByIndex, site: &'a Site, f: &'a Fragment, body: &'a Body) -> Result<Segments<'a>> {
        let count = op.count(site);
        let axis = site.axis(op.combiner.axis, 1)?;
        let dtypes = dtypes(site, 1..1 + count);
        let neutral = op.combiner.neutral(&dtypes)?;
        let initial: Vec<Operand> = match op.axis_size.as_ref().filter(|_| !site.has(1 + count)) {
            None => (1 + count..1 + 2 * count).map(Input).collect(),
            Some(size) => {
                // A gradient graph is saved, so it takes the size from the output instead of by name.
                let shape = if site.seeded.is_empty() {
                    f.shape_with(Input(1), site.rank(1), axis, NamedSize::operand(f, size))
                } else {
                    f.shape(Operand::Output(0))
                };
                (0..count).map(|at| f.add("Expand", [f.scalar(neutral[at], dtypes[at]), shape])).collect()
            }
        };
        let sort = Op::new("SortIndices").with("out_of_range", op.out_of_range());
        let sort = f.add_with_outputs(sort, [Input(0), f.dims(initial[0], axis..axis + 1)], 2);
        let sorted = (1..=count)
            .map(|input| f.add(Op::new("Gather").with("axis", axis), [Input(input), sort[0]]))
            .collect();
        let checked = CheckedBody::new(body, &dtypes)?;
        Ok(Segments {
            site,
            f,
            body,
            checked,
            axis,
            dtypes,
            neutral,
            initial,
            order: sort[0],
            slots: sort[1],
            sorted,
        })
    }

    fn add_results(&self) {
        let combined = self.checked.apply(self.f, &self.initial, &self.totals()).results();
        for (at, result) in self.choose(self.is_reached(), &combined, &self.initial).into_iter().enumerate() {
            self.f.result(at, result);
        }
    }

    /// As for Reduce, through `l . a . r`, where `l` starts from the slot's initial value.
    fn add_gradients(&self) {
        let f = self.f;
        let count = self.dtypes.len();
        let seeds = seeds(self.site);
        let initial: Vec<Operand> = (0..count).map(|at| self.spread(self.initial[at], at)).collect();
        let before =
            self.checked.apply(f, &initial, &self.scan(Scan { exclusive: true, reverse: false })).results();
        let l = self.choose(self.along(self.is_edge(false)), &initial, &before);
        let neutral: Vec<Operand> =
            (0..count).map(|at| f.scalar(self.neutral[at], self.dtypes[at])).collect();
        let r = self.choose(
            self.along(self.is_edge(true)),
            &neutral,
            &self.scan(Scan { exclusive: true, reverse: true }),
        );
        let spread: Vec<_> = (0..count).map(|at| seeds[at].map(|g| self.spread(g, at))).collect();
        let in_range = self.along(f.add("GreaterOrEqual", [self.slots, f.number(0.0, DType::I32)]));
        for (at, gradient) in
            self.checked.pull_back_middle(f, [&l, &self.sorted, &r], &spread).into_iter().enumerate()
        {
            let Some(gradient) = gradient else { continue };
            let gradient = f.expand_like(f.keep(in_range, gradient, self.dtypes[at]), Input(1));
            f.result(1 + at, self.write(gradient, self.order, f.zeros_like(Input(1), self.dtypes[at])));
        }
        if !self.site.has(1 + count) {
            return;
        }
        let [to_initial, _] = self.checked.apply(f, &self.initial, &self.totals()).pull_back(&seeds);
        for at in (0..count).filter(|&at| to_initial[at].or(seeds[at]).is_some()) {
            let [reached, unreached] =
                [to_initial[at], seeds[at]].map(|g| g.unwrap_or_else(|| f.number(0.0, self.dtypes[at])));
            f.result(
                1 + count + at,
                f.expand_like(f.add("Where", [self.is_reached(), reached, unreached]), self.initial[at]),
            );
        }
    }

    /// The fold of each slot's updates alone. A slot without any keeps its initial value.
    fn totals(&self) -> Vec<Operand> {
        let scanned = self.scan(Scan { exclusive: false, reverse: false });
        scanned
            .into_iter()
            .zip(&self.initial)
            .map(|(scanned, &initial)| self.write(scanned, self.last_slots(), initial))
            .collect()
    }

    fn is_reached(&self) -> Operand {
        let f = self.f;
        let none =
            f.add("Expand", [f.number(0.0, DType::Bool), f.dims(self.initial[0], self.axis..self.axis + 1)]);
        let mark = Op::new("ScatterReduce").with("reduction", "max").with("out_of_range", "skip");
        self.along(f.add(mark, [f.expand_like(f.number(1.0, DType::Bool), self.slots), self.slots, none]))
    }

    /// The slot of each segment's last update, and -1 for the others.
    fn last_slots(&self) -> Operand {
        self.f.add("Where", [self.is_edge(true), self.slots, self.f.number(-1.0, DType::I32)])
    }

    /// Whether each update is the first of its segment, or the `last`.
    fn is_edge(&self, last: bool) -> Operand {
        let f = self.f;
        f.add(
            "Not",
            [f.add("Equal", [self.slots, shift(f, self.slots, f.number(-2.0, DType::I32), (0, 1), !last)])],
        )
    }

    /// Scans each segment. An exclusive result means nothing at the edge where the scan enters.
    fn scan(&self, scan: Scan) -> Vec<Operand> {
        let f = self.f;
        let count = self.dtypes.len();
        let edges = f.expand_like(self.along(self.is_edge(scan.reverse)), Input(1));
        let neutral = [&self.neutral[..], &[Scalar::Int(0)]].concat();
        let op = scan_op(self.axis, &restarting(self.body, scan.reverse), &neutral, scan);
        f.add_with_outputs(op, self.sorted.iter().copied().chain([edges]), count + 1)[..count].to_vec()
    }

    /// Each sorted update's row of `table`. The -1 of a skipped one finds a row of zeros added at the end.
    fn spread(&self, table: Operand, at: usize) -> Operand {
        let f = self.f;
        let axis = self.axis;
        let spare = f.add(
            "Expand",
            [f.number(0.0, self.dtypes[at]), f.shape_with(table, self.site.rank(1), axis, f.axes([1]))],
        );
        f.add(Op::new("Gather").with("axis", axis), [f.concat(axis, [table, spare]), self.slots])
    }

    fn write(&self, rows: Operand, indices: Operand, table: Operand) -> Operand {
        let op = Op::new("ScatterReduce")
            .with("axis", self.axis)
            .with("reduction", "none")
            .with("out_of_range", "skip");
        self.f.add(op, [rows, indices, table])
    }

    fn along(&self, vector: Operand) -> Operand {
        self.f.along(vector, self.axis, self.site.rank(1))
    }

    fn choose(&self, condition: Operand, then: &[Operand], otherwise: &[Operand]) -> Vec<Operand> {
        then.iter()
            .zip(otherwise)
            .map(|(&then, &otherwise)| self.f.add("Where", [condition, then, otherwise]))
            .collect()
    }
}

/// `body` with one more operand: a flag that makes the scan forget all that came before its element.
fn restarting(body: &Body, reverse: bool) -> Body {
    let [left, right, either] = ["left", "right", "either"].map(|side| format!("restart ({side})"));
    let (flag, fresh) = if reverse { (&left, &body.left) } else { (&right, &body.right) };
    let mut lifted = body.clone().node("Or", &[&left, &right], &either);
    for (at, (fresh, combined)) in fresh.iter().zip(&body.outputs).enumerate() {
        let result = format!("restarted ({at})");
        lifted = lifted.node("Where", &[flag, fresh, combined], &result);
        lifted.outputs[at] = result;
    }
    lifted.left.push(left);
    lifted.right.push(right);
    lifted.outputs.push(either);
    lifted
}
