//! How a scatter or gather is run, by name: what is cut and why, and how the tiles find their updates.

use std::fmt;

use super::Tiling;
use crate::program::Encoding;

/// What a plan cuts first. Each displays as its name and the reason for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Strategy {
    /// Too little work for a second thread, or no second thread.
    Whole,
    Groups,
    /// Of a gather, or of a scatter whose partial results may be merged.
    Updates,
    Columns,
    Slots,
    /// Slots at uneven cuts.
    BalancedSlots,
    /// Columns and slots, since one slot has too many updates.
    HotSlot,
    /// Many parts of the slots, for the sake of the cache.
    SmallTiles,
    /// The same, where several tables share it.
    JoinedTiles,
    /// Not the host planner's choice: an IPU's search, `--tiles`, or a program file.
    Given,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        match self {
            Strategy::Whole => "whole",
            Strategy::Groups => "groups",
            Strategy::Updates => "updates",
            Strategy::Columns => "columns",
            Strategy::Slots => "slots",
            Strategy::BalancedSlots => "balanced-slots",
            Strategy::HotSlot => "hot-slot",
            Strategy::SmallTiles | Strategy::JoinedTiles => "small-tiles",
            Strategy::Given => "given",
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Strategy::Whole => "a second thread would cost more than it saves",
            Strategy::Groups => "the groups alone keep every thread busy",
            Strategy::Updates => "runs of updates are independent, or merge cheaply in the same order",
            Strategy::Columns => "each element has an index, and the rows are long",
            Strategy::Slots => "each slot's updates must stay on one thread, and the indices seem even",
            Strategy::BalancedSlots => "the indices are skewed, so the cuts follow the updates",
            Strategy::HotSlot => "one slot has more updates than a thread's share",
            Strategy::SmallTiles => {
                "the table is large and the updates few, so each tile's state stays in cache"
            }
            Strategy::JoinedTiles => "a tile's parts of all the joined tables stay in cache together",
            Strategy::Given => "the target or the caller has decided the tiles",
        }
    }
}

/// How a scatter's tiles find the updates of their own slots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Routing {
    /// Every update is theirs, or offsets say which are.
    Direct,
    /// Each reads all the indices, and keeps its own.
    Rescan,
    /// The indices are sorted by tile first.
    Buckets,
}

impl Tiling {
    /// Up to this many parts of the slots, each picking out its own indices is cheaper than bucketing them.
    const MOST_RESCANS: usize = 8;

    /// Buckets of indices that outlast the run are made only once, and so pay sooner.
    pub fn routing(&self, encoding: Encoding, indices_last: bool) -> Routing {
        let most_rescans = if indices_last { 2 } else { Self::MOST_RESCANS };
        match self.parts().slots {
            _ if encoding == Encoding::Offsets => Routing::Direct,
            ..=1 => Routing::Direct,
            parts if parts <= most_rescans => Routing::Rescan,
            _ => Routing::Buckets,
        }
    }
}

impl fmt::Display for Routing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Routing::Direct => "direct",
            Routing::Rescan => "rescan",
            Routing::Buckets => "buckets",
        })
    }
}
