//! A program at given sizes as plain data, which can be written, edited, verified and run as it stands.

mod blocks;
mod cover;
mod cut;
mod flatten;
mod listing;
mod machine;
mod operands;
mod program;
mod runnable;
mod segments;
mod trace;
mod values;
mod verify;

pub use cut::TileRanges;
pub(crate) use cut::{Cut, verify_alone as verify_tiles_alone};
pub(crate) use listing::{Action, Entry, Listing, Output, Unplanned};
pub use program::LoweredProgram;
#[cfg(feature = "cli")]
pub(crate) use runnable::Runnable;
pub(crate) use runnable::{Model, needs_graph};
pub use trace::Trace;
pub(crate) use values::Values;
pub(crate) use verify::{verify_passage, verify_step};
