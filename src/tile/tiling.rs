//! What is cut, and the cut.

use std::ops::Range;

use super::{Order, Request};
use crate::program::{Extent, IndexLayout, Record, Reduction, StepKind};

/// All that a planner needs to know of a scatter or gather.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Work {
    pub extent: Extent,
    pub layout: IndexLayout,
    /// A gather's tiles own ranges of updates, and each sees all slots.
    pub gathers: bool,
    pub element_bytes: usize,
    /// For each element of the table, the bytes of a scatter's outputs.
    pub output_bytes: usize,
    /// For each element of the table, the bytes of a separate accumulator.
    pub accumulator_bytes: usize,
    pub counts: bool,
    pub may_split_updates: bool,
    /// The bytes of the tensors that are not cut along with the output.
    pub spread_bytes: u128,
    /// The bits of an `f64`.
    pub memory_proportion: Option<u64>,
}

impl Work {
    pub fn of(request: &Request, order: Order) -> Option<Work> {
        let Request { step, registers, .. } = request;
        let (indexing, scatter) = match &step.kind {
            StepKind::Scatter(scatter) => (&scatter.indexing, Some(scatter)),
            StepKind::Gather(gather) => (&gather.indexing, None),
            _ => return None,
        };
        let dtype = step.outputs[0].1.dtype;
        let may_split_updates = scatter.is_none_or(|scatter| {
            let exact = !dtype.is_float() || scatter.reduction.selects();
            scatter.reduction != Reduction::None
                && scatter.record != Record::Trail
                && (exact || order == Order::Tiled)
        });
        let record = scatter.map_or(Record::Nothing, |scatter| scatter.record);
        let inputs = step.kind.inputs().into_iter().filter(|&input| Some(input) != step.kind.base());
        let trail = if record == Record::Trail { step.outputs[1].1.bytes() } else { 0 };
        Some(Work {
            extent: indexing.extent,
            layout: indexing.layout,
            gathers: scatter.is_none(),
            element_bytes: dtype.size(),
            output_bytes: dtype.size() + if record == Record::Winners { size_of::<i64>() } else { 0 },
            accumulator_bytes: scatter.and_then(|scatter| scatter.separate_accumulator()).unwrap_or(0),
            counts: scatter.is_some_and(|scatter| scatter.counts()),
            may_split_updates,
            spread_bytes: inputs.map(|input| registers[input.0].bytes()).sum::<u128>() + trail,
            memory_proportion: scatter.and_then(|scatter| scatter.memory_proportion).map(f64::to_bits),
        })
    }

    /// The columns in a grain of this many bytes.
    pub fn grain(&self, bytes: usize) -> usize {
        (bytes / self.element_bytes).max(1)
    }

    /// The most parts that each dimension can be cut into.
    pub fn finest(&self, grain: usize) -> Extent {
        let Extent { groups, slots, columns, updates } = self.extent;
        Extent {
            groups: groups.max(1),
            slots: if self.gathers { 1 } else { slots.max(1) },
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

/// A grid of tiles. Each list has the boundaries of a dimension's parts, from 0 to its size.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tiling {
    pub groups: Vec<usize>,
    pub slots: Vec<usize>,
    pub columns: Vec<usize>,
    pub updates: Vec<usize>,
    /// In how many serial pieces each tile takes its updates.
    pub passes: usize,
    /// Whether the temporaries needed more than their proportion of memory.
    pub over_proportion: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tile {
    pub groups: Range<usize>,
    pub slots: Range<usize>,
    pub columns: Range<usize>,
    pub updates: Range<usize>,
}

impl Tile {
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
        let cut = |size: usize, parts: usize, grain: usize| {
            let grains = size.div_ceil(grain) as u128;
            (0..=parts)
                .map(|part| ((part as u128 * grains).div_ceil(parts as u128) as usize * grain).min(size))
                .collect()
        };
        Tiling {
            groups: cut(extent.groups, parts.groups, 1),
            slots: cut(extent.slots, parts.slots, 1),
            columns: cut(extent.columns, parts.columns, grain),
            updates: cut(extent.updates, parts.updates, 1),
            passes: 1,
            over_proportion: false,
        }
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
