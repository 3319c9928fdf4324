//! A program at given sizes as plain data, which can be written, edited, verified and run as it stands.

mod flatten;
mod listing;
mod program;
mod runnable;
mod segments;
mod trace;
mod unplanned;

pub(crate) use listing::{Action, ListedStep, Listing, Output, Unplanned};
pub use program::LoweredProgram;
#[cfg(feature = "cli")]
pub(crate) use runnable::Runnable;
pub(crate) use runnable::{Model, needs_graph};
pub use trace::Trace;
