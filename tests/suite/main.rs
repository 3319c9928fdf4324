//! The integration tests, as one program so that they link once.

mod calls;
#[cfg(feature = "cli")]
mod cli;
mod combinators;
#[cfg(feature = "cli")]
mod command;
mod conformance;
mod custom;
mod derivatives;
mod eager;
#[cfg(feature = "cli")]
mod files;
mod fuzz;
#[cfg(feature = "gpu")]
mod gpu;
mod gradients;
mod graphs;
mod ipu;
mod joins;
mod judge;
mod limits;
mod lowered;
mod memory;
#[cfg(feature = "onnx")]
mod onnx;
mod plans;
mod products;
mod rewrites;
mod routines;
mod scatters;
#[cfg(all(unix, feature = "cli"))]
mod shell;
mod sizes;
mod softmax;
mod sparse;
mod stablehlo;
mod sums;
mod support;
#[cfg(feature = "cli")]
mod weights;
