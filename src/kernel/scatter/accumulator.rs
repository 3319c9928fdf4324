//! Where a tile folds: in its block of the output if it can, and else in scratch that ends up there.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::state::{FoldRule, Partial, State};
use crate::error::Result;
use crate::kernel::Cpu;
use crate::kernel::arithmetic::{Arithmetic, Widen};
use crate::kernel::blocks::{self, Block};
use crate::tensor::Number;
use crate::tile::Tiling;

/// A block of the outputs.
pub(super) struct Owned<'a, T> {
    pub table: Block<'a, T>,
    pub winners: Option<Block<'a, i64>>,
}

impl<'a, T> Owned<'a, T> {
    /// The blocks of a tiling, in row-major order. `winners` is empty if there are none.
    pub fn split(table: &'a mut [T], winners: &'a mut [i64], tiling: &Tiling) -> Vec<Owned<'a, T>> {
        let cuts = [&tiling.groups[..], &tiling.slots, &tiling.columns];
        let winners = if winners.is_empty() { Vec::new() } else { blocks::split(winners, cuts) };
        let mut winners = winners.into_iter();
        blocks::split(table, cuts).into_iter().map(|table| Owned { table, winners: winners.next() }).collect()
    }

    pub fn groups(&mut self, groups: Range<usize>) -> Owned<'_, T> {
        Owned {
            table: self.table.groups(groups.clone()),
            winners: self.winners.as_mut().map(|winners| winners.groups(groups)),
        }
    }
}

/// `T` is an element, and `A` what it is folded in.
pub(super) struct Accumulator<'a, T, A> {
    pub rule: &'a FoldRule<A>,
    owned: Owned<'a, T>,
    /// What the output has no room for.
    partial: Option<Partial<A>>,
    is_in_output: bool,
}

impl<'a, T: Number + Widen<A>, A: Arithmetic> Accumulator<'a, T, A> {
    /// The block holds the initial values, unless the rule has a fill.
    pub fn begin(cpu: &Cpu, rule: &'a FoldRule<A>, owned: Owned<'a, T>) -> Result<Self> {
        Accumulator::new(cpu, rule, owned, true)
    }

    /// For a walk by slot. If the rule has a fill, the values are left as they are, and the walk must start from that.
    pub fn begin_unfilled(cpu: &Cpu, rule: &'a FoldRule<A>, owned: Owned<'a, T>) -> Result<Self> {
        Accumulator::new(cpu, rule, owned, rule.start_of_all().is_none())
    }

    fn new(cpu: &Cpu, rule: &'a FoldRule<A>, owned: Owned<'a, T>, writes_start: bool) -> Result<Self> {
        let is_in_output = rule.may_use_output::<T>() && matches!(owned.table, Block::Dense(..));
        let mut partial = None;
        if !is_in_output || rule.keeps_more_than_values() {
            partial = Some(Partial::new(cpu, rule, owned.table.shape(), !is_in_output)?);
        }
        let mut this = Accumulator { rule, owned, partial, is_in_output };
        match &mut this.partial {
            _ if !writes_start => {}
            Some(partial) if !is_in_output => partial.state().begin(rule, &mut this.owned.table),
            _ => this.state().begin_with_fill(rule),
        }
        Ok(this)
    }

    pub fn state(&mut self) -> State<'_, A> {
        let mut state = match &mut self.partial {
            Some(partial) => partial.state(),
            None => State { values: &mut [], counts: &mut [], winners: &mut [] },
        };
        if let (Block::Dense(values, _), true) = (&mut self.owned.table, self.is_in_output) {
            state.values = cast_slice_mut(values);
        }
        state
    }

    pub fn finish(mut self) {
        let rule = self.rule;
        let mut winners = self.owned.winners.take();
        match &mut self.partial {
            Some(partial) if !self.is_in_output => {
                partial.state().store(rule, &mut self.owned.table, winners.as_mut())
            }
            _ => {
                let mut state = self.state();
                state.finish(rule);
                state.store_winners(winners.as_mut());
            }
        }
    }
}
