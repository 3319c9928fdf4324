//! Futhark's combinators: reductions and scans with an operator that the user may write.

mod adjoint;
mod body;
mod by_index;
mod combiner;
mod cumulative;
mod lifted;
mod reduce;
mod scalarize;
mod scan;
mod segments;
mod shift;

pub(crate) use by_index::ReduceByIndex;
#[cfg(feature = "onnx")]
pub(crate) use combiner::Combine;
pub(crate) use combiner::{body_of, scan_op};
pub(crate) use cumulative::Cumulative;
pub(crate) use lifted::Lifted;
pub(crate) use reduce::Reduce;
pub(crate) use scan::AssociativeScan;
pub(crate) use segments::Segments;
