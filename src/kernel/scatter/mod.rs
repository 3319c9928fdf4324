//! The scatter. Each tile owns a block of the output, streams the updates that fall in it, in order, and
//! folds them in. No two tiles write one element, so the bits cannot depend on the threads.

mod accumulator;
mod batch;
mod buckets;
mod feed;
mod job;
mod joined;
mod record;
mod rows;
mod state;
mod stream;
mod tiles;

pub(crate) use feed::{Computed, Updates};
pub(crate) use job::{InitialValues, ScatterJob, Side};
pub(crate) use joined::{Joined, scatter_joined};
pub(crate) use tiles::scatter;
