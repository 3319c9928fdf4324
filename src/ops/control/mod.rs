//! Ops that act on a condition, or steer a gradient.

mod branch;
mod require;
mod with_gradient;

pub(crate) use branch::If;
pub(crate) use require::Require;
pub(crate) use with_gradient::WithGradient;
