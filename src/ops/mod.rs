//! The ops: for each family its attributes, inference, gradient and lowering, side by side.

pub(crate) mod indexed;

pub(crate) mod combinator;
pub(crate) mod control;
mod einsum;
pub(crate) mod elementwise;
pub(crate) mod generate;
pub(crate) mod layout;
pub(crate) mod matmul;
pub(crate) mod product;
pub(crate) mod reduce;
pub(crate) mod select;
mod stablehlo;
mod table;
mod unique;

pub use indexed::{Ties, builder::ScatterReduce};
pub(crate) use table::primitive;
