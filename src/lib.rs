//! A graph compiler for scatter, gather and reduce ops: fast on a CPU, the same bits on any number of
//! threads, and with true gradients.
//!
//! ```
//! use ndarray::array;
//! use strew::{Graph, Options};
//!
//! let graph = Graph::load("examples/neighbours/graph.json")?;
//! assert_eq!(graph.type_of("nodes")?.to_string(), "f32[4, 2]");
//!
//! let (messages, targets) = (array![[1f32, 2.0], [3.0, 4.0]], array![3i64, 3]);
//! let program = graph.compile(&Options::default())?;
//! let outputs = program.run([("messages", messages.view().into()), ("targets", targets.view().into())])?;
//! assert_eq!(outputs.get("nodes")?.view::<f32>()?[[3, 1]], 6.0);
//! # Ok::<(), strew::Error>(())
//! ```
//!
//! | To | Start from |
//! |---|---|
//! | scatter or gather arrays in one call | [`scatter`], [`gather`] |
//! | build or load a graph | [`GraphBuilder`], [`Graph::load`] |
//! | check one op's shapes inside a compiler | [`Op::infer`] |
//! | differentiate | [`Graph::grad`], [`NodeRef::grad_ops`] |
//! | run, or see the tiles | [`Graph::compile`], [`Program::run`], [`Program::plan`] |
//! | give a run strided inputs, sizes, or memory to write to | [`Call`] |
//! | put a graph under an autograd of your own | [`Routine`] |
//! | read, edit or trace the lowered steps | [`Program::lower`], [`LoweredProgram`] |
//! | add an op | [`CustomOp`] |
//! | test | [`check_cases`], [`Graph::check_gradients`] |

// Each module imports only from those above it.
mod error;

mod limits;

mod cache;

mod machine;

mod workers;

mod tensor;

mod size;

mod program;

mod ir;

mod verify;

mod opset;

mod ops;

mod autodiff;

mod weights;

mod passes;

mod canvas;

mod tile;

mod kernel;

mod exec;

mod runtime;

mod lowered;

mod judge;

mod routine;

mod function;

mod eager;

mod describe;

mod format;

mod testing;

#[cfg(feature = "cli")]
mod cli;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/compilers.md")]
struct Compilers;

pub use autodiff::Wrt;
#[cfg(feature = "cli")]
pub use cli::command_line;
pub use eager::{
    EagerFold, EagerGather, EagerGatherDot, EagerPropagate, EagerScatter, EagerSoftmax, GatherDotGradients,
    PropagateGradients, gather, gather_dot, propagate, scatter, scatter_with, softmax,
};
pub use error::{Code, Error, Result};
pub use exec::{Accumulation, Backend};
#[cfg(feature = "onnx")]
pub use format::onnx::{OnnxDialect, OnnxModel};
pub use format::{load_tensors, save_tensors};
pub use function::{Function, Out, Outline};
pub use ir::{
    Assumption, Attribute, Body, Fragment, Graph, IndexForm, MappedOp, NodeRef, Op, Operand, ScatterSetup,
    Site, Type,
};
pub use judge::{Finding, LegalOrder, Update, Verdict};
pub use lowered::{LoweredProgram, Trace};
pub use ops::{ScatterReduce, Ties};
pub use opset::{
    Argument, Arguments, CustomOp, GraphBuilder, Inference, OpDefinition, Registry, ValueHandle, register_op,
};
pub use program::Reduction;
pub use routine::{Derivative, NamedSize, Routine, SizeSource, Split};
pub use runtime::{Call, CallItem, Given, Options, Outputs, Profile, Program, StepTime};
pub use size::{Dim, Factor, Term};
pub use tensor::{DType, Element, Index, Tensor, TensorView, TensorViewMut, release_memory};
pub use testing::{Case, Failure, check_cases};
pub use tile::{
    Cycles, Order, Plan, PlannedExtent, PlannedStep, PlannedTarget, PlannedTile, Rewrite, Target, TileRanges,
};
pub use workers::ThreadPool;
pub use {half, ndarray};
