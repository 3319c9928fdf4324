//! What is cut, and the cut.

use std::ops::Range;

use smallvec::SmallVec;

use super::strategy::Strategy;
use super::{Order, Request, Routing};
use crate::program::{Extent, Folding, IndexLayout, Indexing, Record, Reduction, Step, StepKind};
use crate::tensor::DType;

/// All that a planner needs to know of a scatter or gather.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Work {
    pub extent: Extent,
    pub layout: IndexLayout,
    /// `None` for a gather.
    pub reduction: Option<Reduction>,
    pub element_bytes: usize,
    /// For each element of the table, the bytes of a scatter's outputs.
    pub output_bytes: usize,
    /// For each element of the table, the bytes of a separate accumulator.
    pub accumulator_bytes: usize,
    pub counts: bool,
    /// Whether the updates are worked out or gathered as they are folded.
    pub computes_updates: bool,
    /// Whether a plan may cut the updates wherever it likes.
    pub may_split_updates: bool,
    /// The parts that the order cuts them into, whatever the plan.
    pub sections: usize,
    /// The bytes of what it reads, but for the initial values, and of a trail.
    pub input_bytes: u128,
    /// The bits of an `f64`.
    pub memory_proportion: Option<u64>,
}

impl Work {
    pub fn of(request: &Request, order: Order) -> Option<Work> {
        let Request { step, registers, .. } = request;
        let dtype = step.outputs.first()?.1.dtype;
        let mut work = match &step.kind {
            StepKind::Gather(gather) => Work::gather(gather.indexing.extent, gather.indexing.layout, dtype),
            StepKind::Scatter(scatter) => {
                let Indexing { extent, layout, .. } = scatter.indexing;
                Work {
                    input_bytes: if scatter.record == Record::Trail { step.outputs[1].1.bytes() } else { 0 },
                    memory_proportion: scatter.memory_proportion.map(f64::to_bits),
                    sections: if order.sums_accurately(step) { extent.sections() } else { 1 },
                    computes_updates: scatter.updates.as_view().is_none(),
                    ..Work::scatter(extent, layout, dtype, scatter.folding(), scatter.record, order)
                }
            }
            _ => return None,
        };
        let inputs = step.kind.inputs().into_iter().filter(|&input| Some(input) != step.kind.base());
        work.input_bytes += inputs.map(|input| registers[input.0].bytes()).sum::<u128>();
        Some(work)
    }

    fn gather(extent: Extent, layout: IndexLayout, dtype: DType) -> Work {
        Work {
            extent,
            layout,
            reduction: None,
            element_bytes: dtype.size(),
            output_bytes: dtype.size(),
            accumulator_bytes: 0,
            counts: false,
            computes_updates: false,
            may_split_updates: true,
            sections: 1,
            input_bytes: 0,
            memory_proportion: None,
        }
    }

    fn scatter(
        extent: Extent,
        layout: IndexLayout,
        dtype: DType,
        folding: Folding,
        record: Record,
        order: Order,
    ) -> Work {
        let is_exact = !dtype.is_float() || folding.reduction.selects();
        Work {
            reduction: Some(folding.reduction),
            output_bytes: dtype.size() + if record == Record::Winners { size_of::<i64>() } else { 0 },
            accumulator_bytes: folding.separate_accumulator(dtype).unwrap_or(0),
            counts: folding.counts(),
            may_split_updates: folding.reduction != Reduction::None
                && record != Record::Trail
                && (is_exact || order == Order::Tiled),
            ..Work::gather(extent, layout, dtype)
        }
    }

    pub fn gathers(&self) -> bool {
        self.reduction.is_none()
    }

    /// The bytes of the outputs that a tile of this size makes.
    pub fn bytes_of_output(&self, size: Extent) -> u128 {
        let rows = if self.gathers() { size.updates } else { size.slots };
        product([size.groups, rows, size.columns, self.output_bytes])
    }

    /// The bytes that a thread of the host keeps for a tile of this size: accumulators, counts and a partial result.
    pub fn bytes_of_state(&self, size: Extent) -> u128 {
        if self.gathers() {
            return 0;
        }
        let is_partial = size.updates < self.extent.updates;
        let element_bytes = self.accumulator_bytes.max(if is_partial { self.output_bytes } else { 0 });
        let counts = if self.layout == IndexLayout::PerElement { size.columns } else { 1 };
        let count_bytes = if self.counts { size_of::<u32>() } else { 0 };
        let values = product([size.groups, size.slots, size.columns, element_bytes]);
        values.saturating_add(product([size.groups, size.slots, counts, count_bytes]))
    }

    /// Whether a scatter keeps more for a slot than its output holds: counts, accumulators or winners.
    pub fn has_state(&self) -> bool {
        self.counts || self.accumulator_bytes > 0 || self.output_bytes > self.element_bytes
    }

    /// The columns in a grain of this many bytes.
    pub fn grain(&self, bytes: usize) -> usize {
        (bytes / self.element_bytes).max(1)
    }

    /// The most parts that the host can cut each dimension into. Its threads share a gather's whole table.
    pub fn finest(&self, grain: usize) -> Extent {
        let Extent { groups, slots, columns, updates } = self.extent;
        Extent {
            groups: groups.max(1),
            slots: if self.gathers() { 1 } else { slots.max(1) },
            columns: columns.div_ceil(grain).max(1),
            updates: if self.may_split_updates { updates.max(1) } else { 1 },
        }
    }

    /// Every way to cut into at most `tiles` parts, each with as many parts of the slots as are left.
    pub fn splits(&self, grain: usize, tiles: usize) -> impl Iterator<Item = Extent> {
        let most = self.finest(grain);
        (1..=most.groups.min(tiles)).flat_map(move |groups| {
            (1..=most.columns.min(tiles / groups)).flat_map(move |columns| {
                let left = tiles / groups / columns;
                (1..=most.updates.min(left)).map(move |updates| Extent {
                    groups,
                    slots: most.slots.min(left / updates),
                    columns,
                    updates,
                })
            })
        })
    }
}

fn product(factors: [usize; 4]) -> u128 {
    factors.into_iter().fold(1, |product, factor| product.saturating_mul(factor as u128))
}

/// The boundaries of a dimension's parts, from 0 to its size.
pub(crate) type Cuts = SmallVec<[usize; 3]>;

/// A grid of tiles.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tiling {
    pub groups: Cuts,
    pub slots: Cuts,
    pub columns: Cuts,
    pub updates: Cuts,
    pub routing: Routing,
    /// In how many serial pieces each tile takes its updates.
    pub passes: usize,
    /// Whether the temporaries needed more than their proportion of memory.
    pub over_proportion: bool,
    pub strategy: Strategy,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tile {
    pub groups: Range<usize>,
    pub slots: Range<usize>,
    pub columns: Range<usize>,
    pub updates: Range<usize>,
}

impl Tile {
    pub fn whole(extent: Extent) -> Tile {
        Tile {
            groups: 0..extent.groups,
            slots: 0..extent.slots,
            columns: 0..extent.columns,
            updates: 0..extent.updates,
        }
    }

    pub fn size(&self) -> Extent {
        Extent {
            groups: self.groups.len(),
            slots: self.slots.len(),
            columns: self.columns.len(),
            updates: self.updates.len(),
        }
    }
}

impl Tiling {
    /// Parts of nearly equal size, with columns in multiples of `grain`.
    pub fn even(extent: Extent, parts: Extent, grain: usize) -> Tiling {
        Tiling {
            groups: Tiling::even_cuts(extent.groups, parts.groups, 1),
            slots: Tiling::even_cuts(extent.slots, parts.slots, 1),
            columns: Tiling::even_cuts(extent.columns, parts.columns, grain),
            updates: Tiling::even_cuts(extent.updates, parts.updates, 1),
            routing: Routing::Direct,
            passes: 1,
            over_proportion: false,
            strategy: Strategy::Given,
        }
    }

    pub fn even_cuts(size: usize, parts: usize, grain: usize) -> Cuts {
        if parts == 1 {
            return Cuts::from_slice(&[0, size]);
        }
        let grains = size.div_ceil(grain) as u128;
        let cut = |part: usize| (part as u128 * grains).div_ceil(parts as u128) as usize * grain;
        (0..=parts).map(|part| cut(part).min(size)).collect()
    }

    /// `None` if it is one tile in one pass, which kernels then run without looking at cuts.
    pub fn unless_whole(&self) -> Option<&Tiling> {
        let is_whole =
            self.passes == 1 && self.parts() == Extent { groups: 1, slots: 1, columns: 1, updates: 1 };
        (!is_whole).then_some(self)
    }

    /// Whether it cuts the slots of a gather, whose tiles then find only candidates.
    pub fn has_two_stages(&self, step: &Step) -> bool {
        matches!(step.kind, StepKind::Gather(_)) && self.parts().slots > 1
    }

    /// The number of parts of each dimension.
    pub fn parts(&self) -> Extent {
        let [groups, slots, columns, updates] =
            [&self.groups, &self.slots, &self.columns, &self.updates].map(|cuts| cuts.len() - 1);
        Extent { groups, slots, columns, updates }
    }

    /// In row-major order of groups, slots, columns and updates.
    pub fn tiles(&self) -> Vec<Tile> {
        let mut tiles = Vec::new();
        for groups in ranges(&self.groups) {
            for slots in ranges(&self.slots) {
                for columns in ranges(&self.columns) {
                    let tile = |updates| Tile {
                        groups: groups.clone(),
                        slots: slots.clone(),
                        columns: columns.clone(),
                        updates,
                    };
                    tiles.extend(ranges(&self.updates).map(tile));
                }
            }
        }
        tiles
    }

    /// Which part of `cuts` holds `position`.
    pub fn part_of(cuts: &[usize], position: usize) -> usize {
        cuts[1..].partition_point(|&end| end <= position)
    }
}

fn ranges(cuts: &[usize]) -> impl Iterator<Item = Range<usize>> {
    cuts.windows(2).map(|ends| ends[0]..ends[1])
}
