//! Judges a scatter, one element of its table at a time.

use std::collections::HashMap;

use super::bounds::{Allowed, Rounding};
use super::probe::{Expansion, Probe, Reaching, numbered};
use super::verdict::show;
use super::{Judged, LegalOrder, Update, Verdict, same_bits, same_value};
use crate::error::{Result, ensure, fault, list};
use crate::ir::Node;
use crate::ops::indexed::{Access, Addressing, Initial, Scatter, expand_index};
use crate::program::Reduction;
use crate::size::Dim;
use crate::tensor::{DType, Scalar, Tensor, coordinates};

pub(super) fn judge(
    probe: &Probe,
    outputs: &[Judged],
    order: LegalOrder,
    verdict: &mut Verdict,
) -> Result<()> {
    let expansion = Expansion::of(&probe.graph)?;
    let (node, scatter) =
        expansion.scatter().ok_or_else(|| fault!(Unsupported, "its sizes must not depend on data"))?;
    let table = Table::new(probe, &expansion, node, scatter)?;
    let mut values = None;
    let mut winners = None;
    for output in outputs {
        let position = probe.graph.outputs().position(|(own, _)| own == output.name).unwrap_or_default();
        let (source, moves) = expansion.moves_to(expansion.0.outputs[position]);
        let role = match node.outputs.iter().position(|&own| own == source) {
            Some(0) => &mut values,
            Some(_) => &mut winners,
            None => {
                output.compare_bits(verdict);
                continue;
            }
        };
        *role = Some(Placed::new(
            *output,
            probe.moved(&expansion.0, &moves, numbered(DType::I64, table.exact.shape())?)?,
        ));
    }
    let court = Court { table: &table, values, winners };
    match order {
        LegalOrder::Exact => court.compare_bits(verdict),
        LegalOrder::Any => {
            let dtype = table.exact.dtype();
            let is_plain = scatter.reset.is_none_or(|reset| reset.forgets(scatter.reduction, dtype));
            ensure!(is_plain, Unsupported, "the order `any` takes no `reset` but to the identity");
            court.allow_any_order(verdict);
        }
    }
    Ok(())
}

/// The one scatter of an expansion, with its operands.
struct Table {
    reduction: Reduction,
    rounding: Rounding,
    updates: Tensor<'static>,
    /// A single element stands for all. It is `None` if the initial values take no part.
    initial: Option<Tensor<'static>>,
    exact: Tensor<'static>,
    targets: Tensor<'static>,
    reaching: Reaching,
    /// For each update, 1 more than its position in the tensor that the user gave.
    origins: Tensor<'static>,
    origin_shape: Vec<usize>,
    /// How many neighbouring updates share one index.
    row_len: usize,
    /// The updates between two that are neighbours along the axis, and how many lie along it.
    axis_step: usize,
    axis_len: usize,
}

impl Table {
    fn new(probe: &Probe, expansion: &Expansion, node: &Node, scatter: &Scatter) -> Result<Table> {
        let graph = &expansion.0;
        let operands = probe.values(graph, node.present_inputs().chain([node.outputs[0]]))?;
        let [updates, indices, initial, exact] =
            <[Tensor; 4]>::try_from(operands).expect("a scatter has three inputs");
        let dtype = exact.dtype();
        let initial = match scatter.initial {
            Initial::Tensor => Some(initial),
            Initial::Fill(value) => Some(Tensor::from_scalar(dtype, value.cast(dtype))),
            Initial::Absent => None,
        };
        let (origin, moves) = expansion.moves_to(node.present_inputs().next().unwrap_or(node.outputs[0]));
        let origin_shape = graph.ty(origin).sizes().unwrap_or_default();
        let targets = probe.targets(scatter.access, exact.shape(), &indices, updates.shape())?;
        let shape = updates.shape();
        let axes = scatter.access.update_axes(indices.shape().len());
        Ok(Table {
            reduction: scatter.reduction.on(dtype),
            rounding: probe.rounding(dtype),
            initial: initial.filter(|_| scatter.reset.is_none()),
            reaching: Reaching::new(&targets, exact.len()),
            targets,
            origins: probe.moved(graph, &moves, numbered(DType::I64, &origin_shape)?)?,
            origin_shape,
            row_len: row_len(scatter.access, indices.shape(), shape),
            axis_step: shape[axes.end..].iter().product(),
            axis_len: shape[axes].iter().product(),
            updates,
            exact,
        })
    }

    fn initial(&self, element: usize) -> Option<Scalar> {
        self.initial.as_ref().map(|initial| initial.get(element % initial.len()))
    }

    /// For a float that has updates, and a reduction that rounds.
    fn allowed(&self, element: usize) -> Allowed {
        let rounding = self.rounding;
        let initial = self.initial(element).map(Scalar::to_f64);
        let updates: Vec<f64> =
            self.reaching.of(element).iter().map(|&update| self.updates.get(update).to_f64()).collect();
        let with_initial = |updates: &[f64]| [initial.as_slice(), updates].concat();
        let allowed = match (self.reduction, initial) {
            (Reduction::Sub, _) => {
                rounding.sum(&with_initial(&Vec::from_iter(updates.iter().map(|update| -update))))
            }
            (Reduction::AddMean, Some(initial)) => rounding.mean_onto(initial, &updates),
            (Reduction::Mean | Reduction::AddMean, _) => rounding.mean(&with_initial(&updates)),
            (Reduction::Mul, _) => rounding.product(&with_initial(&updates), &[], 0),
            // A kernel may multiply by reciprocals, which are rounded too.
            (Reduction::Div, _) => rounding.product(&[initial.unwrap_or(1.0)], &updates, updates.len()),
            _ => rounding.sum(&with_initial(&updates)),
        };
        allowed.rounded_to(self.exact.dtype())
    }

    /// Its place along the axis, as a winner gives it.
    fn number(&self, update: usize) -> i128 {
        (update / self.axis_step % self.axis_len) as i128
    }

    /// What may be the winner of a maximum or minimum.
    fn tied(&self, element: usize) -> Vec<i128> {
        let best = self.exact.get(element);
        let updates = self.reaching.of(element);
        let mut tied: Vec<i128> = updates
            .iter()
            .filter(|&&update| same_value(self.updates.get(update), best))
            .map(|&update| self.number(update))
            .collect();
        if updates.is_empty() || self.initial(element).is_some_and(|initial| same_value(initial, best)) {
            tied.insert(0, -1);
        }
        tied
    }

    fn describe_updates(&self, element: usize) -> Vec<Update> {
        let describe = |&update: &usize| Update {
            position: coordinates(self.origins.get(update).to_f64() as usize - 1, &self.origin_shape),
            value: show(self.updates.get(update), self.updates.dtype()),
        };
        self.reaching.of(element).iter().map(describe).collect()
    }

    /// The element of the table that an update reaches. It must not be skipped.
    fn target(&self, update: usize) -> usize {
        self.targets.numbers::<i64>()[update] as usize - 1
    }
}

/// The elements of the last axes, along which the indices do not vary.
pub(super) fn row_len(access: Access, indices: &[usize], updates: &[usize]) -> usize {
    let columns = &updates[access.update_axes(indices.len()).end..];
    match access.addressing {
        Addressing::Elements { .. } => 1,
        Addressing::Broadcast { axis, grouped } => {
            let indices: Vec<Dim> = indices.iter().map(|&size| size.into()).collect();
            let expanded = expand_index(&indices, updates.len(), axis, grouped);
            let pairs = columns.iter().rev().zip(expanded.iter().rev());
            pairs.take_while(|(_, index_size)| index_size.is(1)).map(|(size, _)| size).product()
        }
        Addressing::Take { .. } | Addressing::Tuples { .. } | Addressing::Segments { .. } => {
            columns.iter().product()
        }
    }
}

/// An output, and where it has each element of the table.
struct Placed<'a> {
    output: Judged<'a>,
    positions: Vec<usize>,
}

impl<'a> Placed<'a> {
    /// `numbers` has, for each element of the output, 1 more than its position in the table.
    fn new(output: Judged<'a>, numbers: Tensor) -> Placed<'a> {
        let mut positions = vec![0; numbers.len()];
        for (position, &number) in numbers.numbers::<i64>().iter().enumerate() {
            positions[number as usize - 1] = position;
        }
        Placed { output, positions }
    }

    fn found(&self, element: usize) -> Scalar {
        self.output.found.get(self.positions[element])
    }

    fn exact(&self, element: usize) -> Scalar {
        self.output.exact.get(self.positions[element])
    }
}

struct Court<'a> {
    table: &'a Table,
    values: Option<Placed<'a>>,
    winners: Option<Placed<'a>>,
}

impl Court<'_> {
    fn compare_bits(&self, verdict: &mut Verdict) {
        for placed in self.values.iter().chain(&self.winners) {
            for element in 0..self.table.exact.len() {
                if !placed.output.has_exact_bits(placed.positions[element]) {
                    self.refuse(verdict, placed, element, || placed.output.show(placed.exact(element)));
                }
            }
        }
    }

    fn allow_any_order(&self, verdict: &mut Verdict) {
        let table = self.table;
        let mut writers = HashMap::new();
        for element in 0..table.exact.len() {
            if table.reduction == Reduction::None && !table.reaching.of(element).is_empty() {
                self.judge_overwrite(element, &mut writers, verdict);
                continue;
            }
            if let Some(values) = &self.values {
                self.judge_value(values, element, verdict);
            }
            if let Some(winners) = &self.winners {
                let tied = table.tied(element);
                if !winners.found(element).to_integer().is_some_and(|winner| tied.contains(&winner)) {
                    self.refuse(verdict, winners, element, || {
                        format!("one of the tied, {}", list(tied.iter().take(16)))
                    });
                }
            }
        }
    }

    fn judge_value(&self, values: &Placed, element: usize, verdict: &mut Verdict) {
        let table = self.table;
        let dtype = table.exact.dtype();
        let found = values.found(element);
        if same_value(found, values.exact(element)) {
            return;
        }
        if !dtype.is_float() || table.reduction.selects() || table.reaching.of(element).is_empty() {
            return self.refuse(verdict, values, element, || show(values.exact(element), dtype));
        }
        let allowed = table.allowed(element);
        if !allowed.contains(found.to_f64()) {
            self.refuse(verdict, values, element, || allowed.describe(dtype));
        }
    }

    /// `writers` keeps, for the first update of a row's first writer, the start of the writer that the row is
    /// most like.
    fn judge_overwrite(&self, element: usize, writers: &mut HashMap<usize, usize>, verdict: &mut Verdict) {
        let table = self.table;
        let updates = table.reaching.of(element);
        let column = updates[0] % table.row_len;
        let start = *writers.entry(updates[0] - column).or_insert_with(|| {
            let starts = updates.iter().map(|update| update - column);
            starts.max_by_key(|&start| self.likeness(start)).unwrap_or_default()
        });
        let whole_row = if table.row_len > 1 { ", with the whole row from the same one" } else { "" };
        let update = start + column;
        if let Some(values) =
            self.values.as_ref().filter(|values| !same_bits(values.found(element), table.updates.get(update)))
        {
            let beside_winner = if self.winners.is_some() { ", and its winner" } else { "" };
            self.refuse(verdict, values, element, || format!("one of its updates{beside_winner}{whole_row}"));
        }
        if let Some(winners) = self
            .winners
            .as_ref()
            .filter(|winners| winners.found(element) != Scalar::Int(table.number(update)))
        {
            self.refuse(verdict, winners, element, || {
                format!("the number of the update that it holds{whole_row}")
            });
        }
    }

    /// In how many values and winners the outputs agree with the row of updates from `start` on.
    fn likeness(&self, start: usize) -> (usize, usize) {
        let table = self.table;
        let count = |placed: &Option<Placed>, expected: &dyn Fn(usize) -> Scalar| {
            let agrees = |update: &usize| {
                placed
                    .as_ref()
                    .is_some_and(|placed| same_bits(placed.found(table.target(*update)), expected(*update)))
            };
            (start..start + table.row_len).filter(agrees).count()
        };
        (
            count(&self.values, &|update| table.updates.get(update)),
            count(&self.winners, &|update| Scalar::Int(table.number(update))),
        )
    }

    fn refuse(
        &self,
        verdict: &mut Verdict,
        placed: &Placed,
        element: usize,
        allowed: impl FnOnce() -> String,
    ) {
        verdict.refuse(&placed.output, placed.positions[element], || {
            (allowed(), self.table.describe_updates(element))
        });
    }
}
