//! Ops that act on a condition.

mod branch;
mod require;

pub(crate) use branch::If;
pub(crate) use require::Require;
