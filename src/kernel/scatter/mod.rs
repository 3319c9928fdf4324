//! The scatter. A job and a tiling go in, and the table of reduced slots comes out.
//!
//! Each tile owns a block of the table, so no two threads write one element, and the bits cannot depend on the
//! threads. Take the sum of `[1, 2, 4, 8]` by the indices `[2, 0, 2, 3]`, with one tile for slots 0 and 1 and one for
//! slots 2 and 3. In the second tile:
//!
//! 1. The *accumulator* starts the tile's *state* from the initial values: `[0, 0]`.
//! 2. The *stream* reads and checks the indices, and keeps the tile's own. That gives a *batch*: the entries 0, 2 and
//!    3, whose *targets* in the state are 0, 0 and 1.
//! 3. The *feeder* says where the updates of those entries lie. If they are an expression, it computes them first.
//! 4. The loops of `by_update` fold them into the state, in order: `[5, 8]`.
//! 5. The accumulator turns the state into results, as by dividing a mean, and stores them in the tile's block.
//!
//! Where the planner finds that it pays, the entries are *sorted* by slot first. The stream then only cuts that order
//! into batches, and the loops of `by_slot` take them. Both families meet a slot's updates in the same order.
//! Single *elements* that come by update need no batches, and take steps 2 to 4 in one loop.

mod accumulator;
mod batch;
mod buckets;
mod by_slot;
mod by_update;
mod elements;
mod feed;
mod job;
mod joined;
mod record;
mod runs;
mod softmax;
mod sorted;
mod state;
mod stream;
mod tiles;

pub(crate) use feed::{Computed, Updates};
pub(crate) use job::{InitialValues, ScatterJob, Side};
pub(crate) use joined::{Joined, scatter_joined};
pub(crate) use softmax::{SoftmaxJob, SortedSlots};
pub(crate) use tiles::scatter;
