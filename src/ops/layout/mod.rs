//! Ops that move elements and compute nothing.

mod concat;
mod pad;
mod reshape;
mod slice;
mod view;

pub(crate) use concat::{Concat, Split};
pub(crate) use pad::Pad;
pub(crate) use reshape::Reshape;
pub(crate) use slice::{Slice, SliceAssign, SliceGrad};
pub(crate) use view::{Expand, Tile, Transpose};
