//! Compiled programs: from a graph and its inputs to steps, plans and results.

mod context;
pub(crate) mod inputs;
mod optimized;
mod options;
mod outputs;
mod plan;
mod program;
pub(crate) mod run;
pub(crate) mod runner;
pub(crate) mod schedule;
pub(crate) mod stage;
pub(crate) mod unit;

pub(crate) use context::Context;
pub use options::Options;
pub use outputs::{Outputs, Profile, StepTime};
pub use program::Program;
