//! What a tile accumulates, and how that begins, merges and ends.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::batch::Targets;
use super::job::{InitialValues, ScatterJob};
use super::runs::Compensated;
use crate::error::Result;
use crate::kernel::arithmetic::{Arithmetic, Widen};
use crate::kernel::blocks::Block;
use crate::kernel::{Cpu, in_pieces, piece_mut, pieces};
use crate::machine::{inlined, vectorized};
use crate::program::{IndexLayout, Reduction};
use crate::tensor::{Number, Scalar, Scratch};
use crate::tile::Tile;

/// The winner of a slot that holds no update, and that any update beats.
pub(super) const VACANT: u32 = u32::MAX;
/// The winner of a slot that holds an initial value which takes part.
const INITIAL: u32 = u32::MAX - 1;

/// How one tile folds.
pub(super) struct FoldRule<A> {
    pub reduction: Reduction,
    /// The elements that one index stands for.
    pub width: usize,
    initial_takes_part: bool,
    reset: Option<(Reduction, A)>,
    /// The initial value of every slot, unless the output holds them.
    fill: Option<A>,
    counts: bool,
    /// Whether the counts must be exact. Otherwise they tell only whether a slot is reached.
    averages: bool,
    /// Whether all groups have the same counts, which are then kept once.
    shares_counts: bool,
    has_winners: bool,
    /// What no update is worse than, if a maximum or minimum starts from that and counts only to find its empty slots.
    pub worst: Option<A>,
}

impl<A: Arithmetic> FoldRule<A> {
    pub fn first_part<T: Number + Widen<A>>(job: &ScatterJob, tile: &Tile, has_winners: bool) -> FoldRule<A> {
        let mut folding = job.folding;
        if has_winners {
            // The first update of a slot wins whatever the slot holds, so nothing need be reset or counted.
            folding.reset = None;
        }
        let widen = |value: Scalar| widened::<T, A>(job, value);
        let selects = matches!(folding.reduction, Reduction::Max | Reduction::Min);
        let forgetting = folding.reset.filter(|reset| selects && reset.forgets(folding.reduction, job.dtype));
        FoldRule {
            reduction: folding.reduction,
            width: if job.slots.layout == IndexLayout::PerElement { 1 } else { tile.columns.len() },
            initial_takes_part: folding.initial_takes_part,
            reset: folding.reset.map(|reset| (reset.by, widen(reset.value))),
            fill: if let InitialValues::Fill(value) = job.initial { Some(widen(value)) } else { None },
            counts: folding.counts(),
            averages: folding.reduction.averages(),
            shares_counts: job.slots.layout == IndexLayout::Shared,
            has_winners,
            worst: forgetting.map(|reset| widen(reset.value)),
        }
    }

    pub fn later_part<T: Number + Widen<A>>(job: &ScatterJob, tile: &Tile, has_winners: bool) -> FoldRule<A> {
        let (reduction, identity) = job.folding.reduction.later_part(job.dtype);
        FoldRule {
            reduction: if reduction.averages() { Reduction::Sum } else { reduction },
            initial_takes_part: false,
            reset: None,
            fill: Some(widened::<T, A>(job, identity)),
            ..FoldRule::first_part::<T>(job, tile, has_winners)
        }
    }

    /// A later section of an accurate sum. Its total is added even in a difference.
    pub fn later_section<T: Number + Widen<A>>(job: &ScatterJob, tile: &Tile) -> FoldRule<A> {
        let rule = FoldRule::later_part::<T>(job, tile, false);
        let reduction = if job.folding.reduction == Reduction::Sub { Reduction::Sub } else { rule.reduction };
        FoldRule { reduction, fill: Some(A::nothing()), ..rule }
    }

    /// Whether an output of `T` can be the accumulator: no initial value in it is needed after the fold.
    pub fn may_use_output<T: Widen<A>>(&self) -> bool {
        T::IS_OWN_ACCUMULATOR && (self.fill.is_some() || !self.replaces_initial())
    }

    /// What every slot starts from, unless the output holds their initial values.
    pub fn start_of_all(&self) -> Option<A> {
        self.fill.map(|fill| self.start(fill))
    }

    pub fn keeps_more_than_values(&self) -> bool {
        self.counts || self.has_winners
    }

    /// Whether an update takes the place of a slot's value and its winner.
    #[inline(always)]
    pub fn wins(reduction: Reduction, update: A, value: A, winner: u32) -> bool {
        // Without branches, which random updates would mispredict.
        let is_better = match reduction {
            Reduction::Max => update.above(value),
            Reduction::Min => update.below(value),
            _ => true,
        };
        is_better | (winner == VACANT)
    }

    /// Whether a slot starts from something else than its initial value, which it gets back if no update comes.
    fn replaces_initial(&self) -> bool {
        self.reset.is_some() || self.reduction == Reduction::AddMean
    }

    #[inline(always)]
    fn start(&self, initial: A) -> A {
        match self.reset {
            _ if self.reduction == Reduction::AddMean => A::zeroed(),
            Some((by, value)) => combine(by, initial, value),
            None => initial,
        }
    }

    /// The result of a slot from its initial value, its fold, and the number of its updates.
    #[inline(always)]
    fn result(&self, initial: A, folded: A, count: u32) -> A {
        let reached = match self.reduction {
            Reduction::Mean => folded.mean((count + u32::from(self.initial_takes_part)).max(1)),
            Reduction::AddMean => initial.add(folded.mean(count.max(1))),
            _ => folded,
        };
        if count == 0 { initial } else { reached }
    }
}

/// A value of the job's dtype, by way of its bits: `T` may be just a word of the same size.
fn widened<T: Number + Widen<A>, A: bytemuck::Pod>(job: &ScatterJob, value: Scalar) -> A {
    let mut element = [T::zeroed()];
    crate::kernel::loops::fill(bytemuck::cast_slice_mut(&mut element), job.dtype, value);
    element[0].widen()
}

#[inline(always)]
fn combine<A: Arithmetic>(reduction: Reduction, value: A, update: A) -> A {
    match reduction {
        Reduction::Sum | Reduction::Mean | Reduction::AddMean => value.add(update),
        Reduction::Sub => value.sub(update),
        Reduction::Mul => value.mul(update),
        Reduction::Div => value.div(update),
        Reduction::Max => value.greatest(update),
        Reduction::Min => value.least(update),
        Reduction::None => update,
    }
}

/// Dense, in the order of the tile's block. `counts` and `winners` are empty where they are not needed.
pub(super) struct State<'a, A> {
    pub values: &'a mut [A],
    /// One for each `width` values, or for those of the first group if all share them.
    pub counts: &'a mut [u32],
    pub winners: &'a mut [u32],
}

impl<A: Arithmetic> State<'_, A> {
    /// The state of some of its `total` groups. Shared counts are the first group's to keep.
    pub fn groups(&mut self, groups: Range<usize>, total: usize, rule: &FoldRule<A>) -> State<'_, A> {
        let part = |len: usize| groups.start * (len / total)..groups.end * (len / total);
        let counts = match (rule.shares_counts, groups.start) {
            (true, 0) => 0..self.counts.len(),
            (true, _) => 0..0,
            (false, _) => part(self.counts.len()),
        };
        let values = part(self.values.len());
        let winners = part(self.winners.len());
        State {
            values: &mut self.values[values],
            counts: &mut self.counts[counts],
            winners: &mut self.winners[winners],
        }
    }

    /// Starts every slot from the rule's fill, if it has one.
    pub fn begin_with_fill(&mut self, rule: &FoldRule<A>) {
        if let Some(start) = rule.start_of_all() {
            vectorized!(self.values.fill(start));
        }
    }

    /// Starts from that, or else from the initial values in `table`.
    pub fn begin<T: Widen<A>>(&mut self, rule: &FoldRule<A>, table: &mut Block<T>) {
        if rule.fill.is_some() {
            return self.begin_with_fill(rule);
        }
        let columns = table.shape()[2];
        table.for_each_piece(&mut |row, piece| {
            T::widen_all(piece, &mut self.values[row * columns..][..piece.len()])
        });
        if rule.replaces_initial() {
            self.values.iter_mut().for_each(|value| *value = rule.start(*value));
        }
    }

    pub fn count(&mut self, rule: &FoldRule<A>, targets: &Targets) {
        match targets {
            _ if self.counts.is_empty() => {}
            Targets::BySlot(slots) => {
                let counts = self.counts[slots.first_target..].iter_mut();
                counts.zip(slots.lengths()).for_each(|(count, length)| *count += length);
            }
            Targets::Each(targets) if rule.averages => update_counts(self.counts, targets, |count| count + 1),
            // So no update waits for the one before.
            Targets::Each(targets) => update_counts(self.counts, targets, |_| 1),
        }
    }

    /// Adds the later sections of an accurate sum.
    pub fn add_sections(&mut self, sections: &[State<A>]) {
        const AT_ONCE: usize = 256;
        for later in sections {
            self.counts.iter_mut().zip(&*later.counts).for_each(|(count, more)| *count += more);
        }
        let mut sums = Vec::with_capacity(AT_ONCE);
        for part in pieces(0..self.values.len(), AT_ONCE) {
            sums.extend(self.values[part.clone()].iter().map(|&first| Compensated::new(first)));
            for later in sections {
                sums.iter_mut().zip(&later.values[part.clone()]).for_each(|(sum, &total)| sum.add(total));
            }
            self.values[part].iter_mut().zip(sums.drain(..)).for_each(|(value, sum)| *value = sum.total);
        }
    }

    pub fn merge(&mut self, later: &State<A>, rule: &FoldRule<A>) {
        self.counts.iter_mut().zip(&*later.counts).for_each(|(count, more)| *count += more);
        if self.winners.is_empty() {
            return vectorized!(for (value, &partial) in self.values.iter_mut().zip(&*later.values) {
                *value = combine(rule.reduction, *value, partial);
            });
        }
        let challengers = later.values.iter().zip(&*later.winners);
        vectorized!(for ((value, winner), (&partial, &challenger)) in
            self.values.iter_mut().zip(&mut *self.winners).zip(challengers)
        {
            let wins = (challenger != VACANT) & FoldRule::wins(rule.reduction, partial, *value, *winner);
            *value = select_unpredictable(wins, partial, *value);
            *winner = select_unpredictable(wins, challenger, *winner);
        });
    }

    /// Turns the folds into results, where those need no initial value but the fill.
    pub fn finish(&mut self, rule: &FoldRule<A>) {
        if self.counts.is_empty() {
            return;
        }
        let takes_part = u32::from(rule.initial_takes_part);
        match (rule.reduction, rule.fill) {
            (Reduction::Mean, _) => {
                self.finish_with(rule, move |folded, count| folded.mean((count + takes_part).max(1)))
            }
            (Reduction::AddMean, Some(fill)) => {
                self.finish_with(rule, move |folded, count| fill.add(folded.mean(count.max(1))))
            }
            _ => self.finish_with(rule, |folded, _| folded),
        }
    }

    /// `reached` gives the result of a slot that has updates.
    #[inline(always)]
    fn finish_with(&mut self, rule: &FoldRule<A>, reached: impl Fn(A, u32) -> A + Copy) {
        let FoldRule { width, fill, averages, .. } = *rule;
        let counts = &*self.counts;
        let has_fill = fill.is_some();
        let fill = fill.unwrap_or(A::zeroed());
        vectorized!({
            // It has no branch and copies what it reads, so that the loops fill vectors.
            let result = inlined(
                #[inline(always)]
                move |folded: A, count: u32| {
                    let unreached = select_unpredictable(has_fill, fill, folded);
                    select_unpredictable(count == 0, unreached, reached(folded, count))
                },
            );
            for group in self.values.chunks_exact_mut(counts.len() * width) {
                if width == 1 {
                    group.iter_mut().zip(counts).for_each(|(value, &count)| *value = result(*value, count));
                    continue;
                }
                for (row, &count) in group.chunks_exact_mut(width).zip(counts) {
                    // A choice for each element would become a masked store, which some processors are slow at.
                    if count == 0 && has_fill {
                        in_pieces!(width, |at, N| *piece_mut(row, at) = [fill; N]);
                    } else if count > 0 && averages {
                        in_pieces!(width, |at, N| {
                            let values = piece_mut::<_, N>(row, at);
                            let mut results = *values;
                            (0..N).for_each(|lane| results[lane] = reached(results[lane], count));
                            *values = results;
                        });
                    }
                }
            }
        });
    }

    /// Finishes into `table`, which still holds the initial values unless the rule has a fill.
    pub fn store<T: Widen<A>>(
        &mut self,
        rule: &FoldRule<A>,
        table: &mut Block<T>,
        winners: Option<&mut Block<i64>>,
    ) {
        self.store_winners(winners);
        let columns = table.shape()[2];
        if rule.fill.is_some() || !rule.replaces_initial() {
            self.finish(rule);
            return table.for_each_piece(&mut |row, piece| {
                T::narrow_all(&self.values[row * columns..][..piece.len()], piece)
            });
        }
        table.for_each_piece(&mut |row, piece| {
            let first = row * columns;
            let counts = self.counts.iter().cycle().skip(first / rule.width % self.counts.len().max(1));
            let folds = self.values[first..].chunks_exact(rule.width);
            for ((out, folds), &count) in piece.chunks_exact_mut(rule.width).zip(folds).zip(counts) {
                for (out, &folded) in out.iter_mut().zip(folds) {
                    *out = T::narrow(rule.result(out.widen(), folded, count));
                }
            }
        });
    }

    pub fn store_winners(&self, winners: Option<&mut Block<i64>>) {
        if let Some(winners) = winners {
            store_winners(self.winners, winners);
        }
    }
}

#[inline(never)]
fn update_counts(counts: &mut [u32], targets: &[u32], next: impl Fn(u32) -> u32) {
    let mut update = |&target: &u32| counts[target as usize] = next(counts[target as usize]);
    let (rounds, rest) = targets.as_chunks::<4>();
    for round in rounds {
        round.iter().for_each(&mut update);
    }
    rest.iter().for_each(update);
}

fn store_winners(winners: &[u32], block: &mut Block<i64>) {
    let columns = block.shape()[2];
    block.for_each_piece(&mut |row, piece| {
        vectorized!(for (out, &winner) in piece.iter_mut().zip(&winners[row * columns..]) {
            *out = if winner >= INITIAL { -1 } else { winner.into() };
        });
    });
}

/// The memory of a [`State`].
pub(super) struct Partial<A> {
    values: Scratch<A>,
    counts: Scratch<u32>,
    winners: Scratch<u32>,
}

impl<A: Arithmetic> Partial<A> {
    /// For a block of this shape. Its values are not set yet, and it has none unless it `holds_values`.
    pub fn new(
        cpu: &Cpu,
        rule: &FoldRule<A>,
        [groups, slots, columns]: [usize; 3],
        holds_values: bool,
    ) -> Result<Partial<A>> {
        let len = groups * slots * columns;
        let counts = match (rule.counts && len > 0, rule.shares_counts) {
            (false, _) => 0,
            (true, true) => slots,
            (true, false) => len / rule.width,
        };
        let mut partial = Partial {
            values: cpu.memory.scratch(if holds_values { len } else { 0 })?,
            counts: cpu.memory.scratch(counts)?,
            winners: cpu.memory.scratch(if rule.has_winners { len } else { 0 })?,
        };
        partial.counts.as_mut_slice().fill(0);
        partial.winners.as_mut_slice().fill(if rule.initial_takes_part { INITIAL } else { VACANT });
        Ok(partial)
    }

    pub fn state(&mut self) -> State<'_, A> {
        State {
            values: self.values.as_mut_slice(),
            counts: self.counts.as_mut_slice(),
            winners: self.winners.as_mut_slice(),
        }
    }
}
