//! What a plan cuts, and why.

/// What a plan cuts first. Each displays as its name and the reason for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Strategy {
    /// Too little work for a second thread, or no second thread.
    Whole,
    Groups,
    /// Of a gather, or of a scatter whose partial results may be merged.
    Updates,
    /// Those of an accurate sum.
    Sections,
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
            Strategy::Sections => "sections",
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
            Strategy::Sections => {
                "the slots are long, so the order `accurate` sums sections of the updates apart"
            }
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
