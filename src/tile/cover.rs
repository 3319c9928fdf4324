//! Finds where tiles overlap or leave a gap.
//!
//! The extent is halved at the tiles' own edges until a part lies within one tile or meets none. For any
//! likely cover that takes n log n steps, where comparing every pair would take n squared.

use std::ops::Range;

use indexmap::IndexSet;

/// A range of groups, of slots, of columns and of updates.
pub(crate) type Block = [Range<usize>; 4];

/// Tiles go by their position in the list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Flaw {
    Overlap { first: usize, second: usize },
    Gap(Block),
}

/// More would only repeat the first.
const MOST_FLAWS: usize = 16;

/// Empty if every point of `whole` lies in exactly one of the `tiles`.
pub(crate) fn flaws(whole: &Block, tiles: &[Block]) -> Vec<Flaw> {
    let mut search = Search { tiles, overlaps: IndexSet::new(), gaps: Vec::new() };
    if !is_empty(whole) {
        search.visit(Part::new(whole.clone(), 0..tiles.len(), tiles));
    }
    search.overlaps.into_iter().chain(search.gaps).collect()
}

pub(crate) fn is_empty(block: &Block) -> bool {
    block.iter().any(Range::is_empty)
}

pub(crate) fn intersection(one: &Block, other: &Block) -> Block {
    std::array::from_fn(|axis| one[axis].start.max(other[axis].start)..one[axis].end.min(other[axis].end))
}

/// Whether they share part of a face.
pub(crate) fn touch(one: &Block, other: &Block) -> bool {
    let shared = intersection(one, other);
    let mut lacking = shared.iter().filter(|range| range.is_empty());
    matches!((lacking.next(), lacking.next()), (Some(range), None) if range.start == range.end)
}

/// Where the blocks begin or end along an axis, in order.
pub(crate) fn edges<'a>(blocks: impl IntoIterator<Item = &'a Block>, axis: usize) -> Vec<usize> {
    let mut edges: Vec<usize> =
        blocks.into_iter().flat_map(|block| [block[axis].start, block[axis].end]).collect();
    edges.sort_unstable();
    edges.dedup();
    edges
}

/// A block, and the positions of the tiles that meet it.
pub(crate) struct Part {
    pub block: Block,
    pub tiles: Vec<usize>,
}

impl Part {
    pub fn new(block: Block, candidates: impl IntoIterator<Item = usize>, all: &[Block]) -> Part {
        let tiles =
            candidates.into_iter().filter(|&tile| !is_empty(&intersection(&all[tile], &block))).collect();
        Part { block, tiles }
    }

    /// Cut along whichever of the `axes` shares out its tiles best. `None` if no tile has an edge inside it there.
    pub fn halves(&self, axes: Range<usize>, all: &[Block]) -> Option<[Part; 2]> {
        let cuts = axes.filter_map(|axis| self.halves_along(axis, all));
        cuts.min_by_key(|[lower, upper]| lower.tiles.len().max(upper.tiles.len()))
    }

    fn halves_along(&self, axis: usize, all: &[Block]) -> Option<[Part; 2]> {
        let Range { start, end } = self.block[axis];
        let mut inner_edges = edges(self.tiles.iter().map(|&tile| &all[tile]), axis);
        inner_edges.retain(|&edge| start < edge && edge < end);
        let middle = *inner_edges.get(inner_edges.len() / 2)?;
        Some([start..middle, middle..end].map(|range| {
            let mut half = self.block.clone();
            half[axis] = range;
            Part::new(half, self.tiles.iter().copied(), all)
        }))
    }
}

struct Search<'a> {
    tiles: &'a [Block],
    overlaps: IndexSet<Flaw>,
    gaps: Vec<Flaw>,
}

impl Search<'_> {
    fn visit(&mut self, part: Part) {
        if self.overlaps.len() >= MOST_FLAWS || self.gaps.len() >= MOST_FLAWS {
            return;
        }
        let holds_part = |tile: usize| intersection(&self.tiles[tile], &part.block) == part.block;
        if let Some(owner) = part.tiles.iter().copied().find(|&tile| holds_part(tile)) {
            for other in part.tiles.into_iter().filter(|&other| other != owner).take(MOST_FLAWS) {
                self.overlaps.insert(Flaw::Overlap { first: owner.min(other), second: owner.max(other) });
            }
            return;
        }
        match part.halves(0..part.block.len(), self.tiles) {
            Some([lower, upper]) => {
                self.visit(lower);
                self.visit(upper);
            }
            None => self.gaps.push(Flaw::Gap(part.block)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn points(block: &Block) -> Vec<[usize; 4]> {
        let mut points = Vec::new();
        for group in block[0].clone() {
            for slot in block[1].clone() {
                for column in block[2].clone() {
                    points.extend(block[3].clone().map(|update| [group, slot, column, update]));
                }
            }
        }
        points
    }

    /// Cuts tiles in two at random, and then perhaps moves an edge or two.
    fn nearly_a_cover(whole: &Block, random: &mut fastrand::Rng) -> Vec<Block> {
        let mut tiles = vec![whole.clone()];
        for _ in 0..random.usize(..12) {
            let mut upper = tiles.swap_remove(random.usize(..tiles.len()));
            let axis = random.usize(..4);
            let mut lower = upper.clone();
            lower[axis].end = random.usize(upper[axis].start..=upper[axis].end);
            upper[axis].start = lower[axis].end;
            tiles.extend([lower, upper]);
        }
        for _ in 0..random.usize(..3) {
            let tile = random.usize(..tiles.len());
            let axis = random.usize(..4);
            tiles[tile][axis].end = random.usize(tiles[tile][axis].start..=whole[axis].end);
        }
        tiles
    }

    #[test]
    fn the_flaws_are_those_that_counting_every_point_finds() {
        let mut random = fastrand::Rng::with_seed(0);
        let mut flawed = 0;
        for _ in 0..600 {
            let whole: Block = std::array::from_fn(|_| 0..random.usize(1..5));
            let tiles = nearly_a_cover(&whole, &mut random);
            let covered: Vec<[usize; 4]> = tiles.iter().flat_map(points).collect();
            let owners = |point: &[usize; 4]| covered.iter().filter(|other| *other == point).count();
            let mut has_gap = false;
            let mut has_overlap = false;
            for flaw in flaws(&whole, &tiles) {
                match flaw {
                    Flaw::Gap(gap) => {
                        assert!(!is_empty(&gap) && points(&gap).iter().all(|point| owners(point) == 0));
                        has_gap = true;
                    }
                    Flaw::Overlap { first, second } => {
                        assert!(first != second && !is_empty(&intersection(&tiles[first], &tiles[second])));
                        has_overlap = true;
                    }
                }
            }
            assert_eq!(has_gap, points(&whole).iter().any(|point| owners(point) == 0), "{tiles:?}");
            assert_eq!(has_overlap, points(&whole).iter().any(|point| owners(point) > 1), "{tiles:?}");
            flawed += usize::from(has_gap || has_overlap);
        }
        assert!((50..550).contains(&flawed), "{flawed}");
    }
}
