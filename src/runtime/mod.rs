//! Compiled programs. A graph and a call go in, and the graph's outputs come out.
//!
//! Take `y = scatter(x[source], target)`, with 5 edges and 3 nodes of 64 features:
//!
//! 1. The *schedule* is made once, for all sizes. The passes fuse the gather into the scatter, and that *unit* is
//!    lowered to two steps on named sizes: check `source`, and scatter the rows that it picks.
//! 2. A *call* brings the inputs. Their shapes say that `edges` is 5 and `nodes` is 3, which turns each unit into
//!    a *sequence* of steps on numbers. The program keeps that *sizing*, so the next call of these shapes skips this.
//! 3. A *run* takes the *stages* of the schedule in order, and hands each sequence to the *runner*. It has the one
//!    loop over steps: cut the step into tiles, give it to the back end, and free what nothing reads any more.
//!
//! A plan, a profile and a trace are the same run with an *observer*. A program file is a single sequence, whose
//! tiles are given.

pub(crate) mod blocks;
mod call;
mod context;
mod destination;
mod grouping;
mod inputs;
pub(crate) mod observer;
mod optimized;
mod options;
mod outputs;
pub(crate) mod plan;
pub(crate) mod profile;
mod program;
mod run;
pub(crate) mod runner;
pub(crate) mod schedule;
mod softmax;
pub(crate) mod stage;
mod strided;
pub(crate) mod unit;

pub use call::{Call, CallItem, Given};
pub(crate) use context::Context;
pub(crate) use inputs::Purpose;
pub use options::Options;
pub use outputs::Outputs;
pub use profile::{Profile, StepTime};
pub use program::Program;
