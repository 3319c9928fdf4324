//! The constraints of StableHLO's specification on a scatter and a gather, under their numbers there.
//!
//! One wrong number often breaks several constraints, and all of those are reported.

use std::collections::HashSet;

use super::{DimensionNumbers, has};
use crate::error::{Code, Error, Result, list};
use crate::ir::{Checks, Site};
use crate::size::Dim;

/// What one of the two ops calls its attributes and operands, and how it numbers the constraints that both have.
pub(super) struct Terms {
    pub window: &'static str,
    pub collapsed: &'static str,
    pub operand_batching: &'static str,
    pub index_batching: &'static str,
    pub start_map: &'static str,
    operand: &'static str,
    indices: &'static str,
    windows: &'static str,
    number: fn(Rule) -> u8,
}

#[derive(Clone, Copy)]
enum Rule {
    RankAddsUp,
    WindowRises,
    WindowInRange,
    CollapsedApart,
    CollapsedSorted,
    CollapsedInRange,
    BatchingSorted,
    BatchingInRange,
    IndexBatchingUnique,
    IndexBatchingInRange,
    VectorIsNoBatch,
    BatchingPaired,
    BatchSizesAgree,
    MapFitsVector,
    MapApart,
    MapInRange,
    VectorInRange,
}

pub(super) const SCATTER: Terms = Terms {
    window: "update_window_dims",
    collapsed: "inserted_window_dims",
    operand_batching: "input_batching_dims",
    index_batching: "scatter_indices_batching_dims",
    start_map: "scatter_dims_to_operand_dims",
    operand: "`input`",
    indices: "`scatter_indices`",
    windows: "`updates`",
    number: |rule| match rule {
        Rule::RankAddsUp => 2,
        Rule::WindowRises => 7,
        Rule::WindowInRange => 8,
        Rule::CollapsedApart => 9,
        Rule::CollapsedSorted => 10,
        Rule::CollapsedInRange => 11,
        Rule::BatchingSorted => 12,
        Rule::BatchingInRange => 13,
        Rule::IndexBatchingUnique => 14,
        Rule::IndexBatchingInRange => 15,
        Rule::VectorIsNoBatch => 16,
        Rule::BatchingPaired => 17,
        Rule::BatchSizesAgree => 18,
        Rule::MapFitsVector => 19,
        Rule::MapApart => 20,
        Rule::MapInRange => 21,
        Rule::VectorInRange => 22,
    },
};

pub(super) const GATHER: Terms = Terms {
    window: "offset_dims",
    collapsed: "collapsed_slice_dims",
    operand_batching: "operand_batching_dims",
    index_batching: "start_indices_batching_dims",
    start_map: "start_index_map",
    operand: "`operand`",
    indices: "`start_indices`",
    windows: "the result",
    number: |rule| match rule {
        Rule::RankAddsUp => 1,
        Rule::VectorInRange => 2,
        Rule::MapFitsVector => 3,
        Rule::WindowRises => 4,
        Rule::WindowInRange => 5,
        Rule::CollapsedApart => 6,
        Rule::CollapsedSorted => 7,
        Rule::CollapsedInRange => 8,
        Rule::BatchingSorted => 10,
        Rule::BatchingInRange => 11,
        Rule::IndexBatchingUnique => 13,
        Rule::IndexBatchingInRange => 14,
        Rule::VectorIsNoBatch => 15,
        Rule::BatchingPaired => 16,
        Rule::BatchSizesAgree => 17,
        Rule::MapApart => 18,
        Rule::MapInRange => 19,
    },
};

pub(super) struct Constraints<'a> {
    numbers: &'a DimensionNumbers,
    terms: &'a Terms,
    site: &'a Site<'a>,
    checks: &'a mut Checks,
    faults: Vec<Error>,
}

impl<'a> Constraints<'a> {
    pub fn new(
        numbers: &'a DimensionNumbers,
        terms: &'a Terms,
        site: &'a Site,
        checks: &'a mut Checks,
    ) -> Constraints<'a> {
        Constraints { numbers, terms, site, checks, faults: Vec::new() }
    }

    pub fn of_scatter(mut self) -> Result<()> {
        let site = self.site;
        self.check_shared(site.rank(2));
        if self.faults.is_empty() {
            self.check_updates();
        }
        if site.dtype(2) != site.dtype(0) {
            self.report(
                6,
                Code::Dtype,
                format!("`updates` is {}, but `input` is {}", site.dtype(2), site.dtype(0)),
            );
        }
        Error::gather(self.faults)
    }

    /// Gives the shape of the result.
    pub fn of_gather(mut self, slice_sizes: &[Dim]) -> Result<Vec<Dim>> {
        let numbers = self.numbers;
        let (operand, indices) = (self.site.shape(0), self.site.shape(1));
        let rank = numbers.counting(indices.len()).count() + numbers.window.len();
        self.check_shared(rank);
        self.check_slice_sizes(slice_sizes);
        Error::gather(self.faults)?;

        let mut counts = numbers.counting(indices.len()).map(|axis| &indices[axis]);
        let mut sizes = numbers.windowed(operand.len()).map(|axis| &slice_sizes[axis]);
        let size = |axis: usize| if has(&numbers.window, axis) { sizes.next() } else { counts.next() };
        Ok((0..rank).filter_map(size).cloned().collect())
    }

    /// `windows_rank` is that of the updates or of the result.
    fn check_shared(&mut self, windows_rank: usize) {
        let DimensionNumbers { window, collapsed, operand_batching, index_batching, start_map, .. } =
            self.numbers;
        let terms = self.terms;
        let (rank, index_rank) = (self.site.rank(0), self.site.rank(1));
        let listed = window.len() + collapsed.len() + operand_batching.len();
        if listed != rank {
            let names = format!("`{}`, `{}` and `{}`", terms.window, terms.collapsed, terms.operand_batching);
            let text = format!("{names} list {listed} axes, but {} has the rank {rank}", terms.operand);
            self.report((terms.number)(Rule::RankAddsUp), Code::Shape, text);
        }
        self.require(
            Rule::WindowRises,
            window.is_sorted() && is_unique(window),
            terms.window,
            window,
            "rise",
        );
        self.require_axes_of(Rule::WindowInRange, terms.window, window, terms.windows, windows_rank);
        self.require_apart_from_batching(Rule::CollapsedApart, terms.collapsed, collapsed);
        self.require(Rule::CollapsedSorted, collapsed.is_sorted(), terms.collapsed, collapsed, "be sorted");
        self.require_axes_of(Rule::CollapsedInRange, terms.collapsed, collapsed, terms.operand, rank);
        self.require(
            Rule::BatchingSorted,
            operand_batching.is_sorted(),
            terms.operand_batching,
            operand_batching,
            "be sorted",
        );
        self.require_axes_of(
            Rule::BatchingInRange,
            terms.operand_batching,
            operand_batching,
            terms.operand,
            rank,
        );
        self.require(
            Rule::IndexBatchingUnique,
            is_unique(index_batching),
            terms.index_batching,
            index_batching,
            "not repeat an axis",
        );
        self.require_axes_of(
            Rule::IndexBatchingInRange,
            terms.index_batching,
            index_batching,
            terms.indices,
            index_rank,
        );
        self.check_batches();
        self.require_apart_from_batching(Rule::MapApart, terms.start_map, start_map);
        self.require_axes_of(Rule::MapInRange, terms.start_map, start_map, terms.operand, rank);
        self.check_index_vector();
    }

    fn check_batches(&mut self) {
        let DimensionNumbers { operand_batching, index_batching, index_vector, .. } = self.numbers;
        let terms = self.terms;
        let demand = format!("not have the `index_vector_dim`, {index_vector}");
        self.require(
            Rule::VectorIsNoBatch,
            !index_batching.contains(index_vector),
            terms.index_batching,
            index_batching,
            &demand,
        );
        let demand = format!("be as long as `{}`, {}", terms.operand_batching, list(operand_batching));
        self.require(
            Rule::BatchingPaired,
            index_batching.len() == operand_batching.len(),
            terms.index_batching,
            index_batching,
            &demand,
        );
        for (&own, &other) in operand_batching.iter().zip(index_batching) {
            if let Some((size, index_size)) =
                size_at(self.site.shape(0), own).zip(size_at(self.site.shape(1), other))
                && self.checks.unify(size, index_size).is_none()
            {
                let text = format!(
                    "{} has the size {size} on its batching axis {own}, but {} has {index_size} on axis {other}",
                    terms.operand, terms.indices
                );
                self.report((terms.number)(Rule::BatchSizesAgree), Code::Shape, text);
            }
        }
    }

    fn check_index_vector(&mut self) {
        let DimensionNumbers { start_map, index_vector, .. } = self.numbers;
        let Terms { indices: name, start_map: map_name, number, .. } = self.terms;
        let indices = self.site.shape(1);
        if !(0..=indices.len() as i64).contains(index_vector) {
            let text = format!(
                "`index_vector_dim` is {index_vector}, but must be from 0 to {}, the rank of {name}",
                indices.len()
            );
            return self.report(number(Rule::VectorInRange), Code::Attribute, text);
        }
        let len = size_at(indices, *index_vector).cloned().unwrap_or(Dim::ONE);
        if self.checks.unify(&len, &start_map.len().into()).is_none() {
            let text = format!(
                "`{map_name}` is {}, but the index vectors of {name} have the length {len}",
                list(start_map)
            );
            self.report(number(Rule::MapFitsVector), Code::Shape, text);
        }
    }

    fn check_updates(&mut self) {
        let numbers = self.numbers;
        let [input, indices, updates] = [0, 1, 2].map(|position| self.site.shape(position));
        let counts: Vec<Dim> = numbers.counting(indices.len()).map(|axis| indices[axis].clone()).collect();
        let limits: Vec<Dim> = numbers.windowed(input.len()).map(|axis| input[axis].clone()).collect();
        let sizes = |in_window: bool| -> Vec<Dim> {
            let axes = (0..updates.len()).filter(|&axis| has(&numbers.window, axis) == in_window);
            axes.map(|axis| updates[axis].clone()).collect()
        };
        let has_counts = self.checks.unify_shapes(&sizes(false), &counts).is_some();
        let fits = sizes(true).iter().zip(&limits).all(|(size, limit)| self.checks.at_most(size, limit));
        if !has_counts || !fits {
            let text = format!(
                "`updates` has the shape {}, but needs at most {} on the axes {}, and {} on the others",
                list(updates),
                list(&limits),
                list(&numbers.window),
                list(&counts)
            );
            self.report(4, Code::Shape, text);
        }
    }

    fn check_slice_sizes(&mut self, sizes: &[Dim]) {
        let operand = self.site.shape(0);
        let given = format!("`slice_sizes` is {}", list(sizes));
        for (number, axes) in [(9, &self.numbers.collapsed), (12, &self.numbers.operand_batching)] {
            let mut on_axes = axes.iter().filter_map(|&axis| size_at(sizes, axis));
            if !on_axes.all(|size| self.checks.at_most(size, &Dim::ONE)) {
                self.report(
                    number,
                    Code::Attribute,
                    format!("{given}, but must be at most 1 on the axes {}", list(axes)),
                );
            }
        }
        if sizes.len() != operand.len() {
            return self.report(
                20,
                Code::Shape,
                format!("{given}, but `operand` has the rank {}", operand.len()),
            );
        }
        let mut pairs = sizes.iter().zip(operand);
        if !pairs
            .all(|(size, limit)| self.checks.at_most(&Dim::ZERO, size) && self.checks.at_most(size, limit))
        {
            self.report(
                21,
                Code::Shape,
                format!("{given}, but must lie between 0 and the shape of `operand`, {}", list(operand)),
            );
        }
    }

    fn require_axes_of(&mut self, rule: Rule, name: &str, axes: &[i64], tensor: &str, rank: usize) {
        let holds = axes.iter().all(|axis| (0..rank as i64).contains(axis));
        self.require(rule, holds, name, axes, &format!("list axes of {tensor}, which has the rank {rank}"));
    }

    fn require_apart_from_batching(&mut self, rule: Rule, name: &str, axes: &[i64]) {
        let batching = &self.numbers.operand_batching;
        let demand = format!(
            "have, together with `{}` {}, no axis twice",
            self.terms.operand_batching,
            list(batching)
        );
        self.require(rule, is_unique(&[axes, batching].concat()), name, axes, &demand);
    }

    fn require(&mut self, rule: Rule, holds: bool, name: &str, axes: &[i64], demand: &str) {
        if !holds {
            self.report(
                (self.terms.number)(rule),
                Code::Attribute,
                format!("`{name}` is {}, but must {demand}", list(axes)),
            );
        }
    }

    fn report(&mut self, number: u8, code: Code, text: String) {
        self.faults.push(Error::new(code, format!("{text} (C{number})")));
    }
}

fn is_unique(axes: &[i64]) -> bool {
    let mut seen = HashSet::new();
    axes.iter().all(|axis| seen.insert(axis))
}

fn size_at(shape: &[Dim], axis: i64) -> Option<&Dim> {
    shape.get(usize::try_from(axis).ok()?)
}
