//! Scatters and gathers. The ops that users write check their own rules, then expand into the one
//! [`Scatter`] and the one [`Gather`], which differ among themselves only in their [`Access`].

mod access;
mod backward;
pub(super) mod builder;
mod core;
mod onnx;
mod popart;
mod scatter_reduce;
mod sort;
mod tensor_scatter;

pub(crate) use access::{Access, Addressing};
pub use backward::Ties;
pub(crate) use backward::{Backward, Rule};
pub(crate) use core::{Gather, Initial, Scatter};
pub(crate) use onnx::{OnnxGather, OnnxGatherGrad, OnnxScatter, OnnxScatterGrad};
pub(crate) use scatter_reduce::{ScatterReduce, ScatterReduceGrad};
pub(crate) use sort::SortIndices;
pub(crate) use tensor_scatter::TensorScatter;
#[cfg(feature = "onnx")]
pub(crate) use {access::index_axes, backward::OtherFactors, tensor_scatter::InRange};
