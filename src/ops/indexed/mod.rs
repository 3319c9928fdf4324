//! Scatters and gathers. The ops that users write check their own rules, then expand into the one
//! [`Scatter`] and the one [`Gather`], which differ among themselves only in their [`Access`].

mod access;
mod backward;
pub(super) mod builder;
mod distinct;
mod gather;
mod onnx;
mod popart;
mod rule;
mod scatter;
mod scatter_reduce;
mod sort;
mod tensor_scatter;

pub use crate::program::Ties;
#[cfg(feature = "onnx")]
pub(crate) use access::index_axes;
pub(crate) use access::{Access, Addressed, Addressing, expand_index};
pub(crate) use backward::Backward;
pub(crate) use distinct::DistinctSlots;
pub(crate) use gather::Gather;
pub(crate) use onnx::{OnnxGather, OnnxGatherGrad, OnnxScatter, OnnxScatterGrad};
pub(crate) use rule::ScatterRule;
pub(crate) use scatter::{Initial, Scatter};
pub(crate) use scatter_reduce::{Ports, ScatterReduce, ScatterReduceGrad};
pub(crate) use sort::SortIndices;
pub(crate) use tensor_scatter::TensorScatter;
