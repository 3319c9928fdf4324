//! Graphs that are called again and again, and differentiated as they run.
//!
//! A framework with an autograd of its own needs three things of a graph. It calls it by position, perhaps on a
//! whole batch. It asks for a [`Split`], whose forward pass also gives what the backward pass reads. And it later
//! calls that backward pass, which is a routine too, so that derivatives of any order need nothing more.

mod batch;
mod extract;
mod split;

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
pub use split::{Derivative, Split};

use crate::cache::Cache;
use crate::error::{Code, Error, Result, ensure, fault};
use crate::ir::Graph;
use crate::passes::{self, Situation, Specialized, Variant, Variants};
use crate::program::effort;
use crate::runtime::{Call, Options, Program, Purpose};
use crate::tensor::{Buffer, Tensor, TensorView};

/// A flag for each input or output.
type Flags = SmallVec<[bool; 16]>;

/// A graph with all that has been compiled from it: its program, its batched forms and its derivatives.
///
/// ```
/// use ndarray::array;
/// use strew::{Graph, Options, Routine};
///
/// let routine = Routine::new(Graph::load("examples/neighbours/graph.json")?)?;
/// let (messages, targets) = (array![[1f32, 10.0]], array![3i64]);
/// let (sizes, options) = ([1], Options::default());
///
/// // The gradient of the messages is wanted. It needs the targets, and nothing else.
/// let split = routine.split(&[true, false], Some(&sizes))?;
/// let outputs = split.forward().run(&[(&messages).into(), (&targets).into()], &sizes, &options)?;
/// assert_eq!((outputs.len(), split.saved()), (1, &[1][..]));
///
/// let backward = split.backward(&[true], &[true, false])?;
/// let seed = array![[0f32, 0.0], [0.0, 0.0], [0.0, 0.0], [0.5, 2.0]];
/// let gradients = backward.routine.run(&[(&targets).into(), (&seed).into()], &sizes, &options)?;
/// assert_eq!(gradients[0].as_slice::<f32>()?, [0.5, 2.0]);
/// # Ok::<(), strew::Error>(())
/// ```
pub struct Routine {
    program: Program,
    sizes: Vec<NamedSize>,
    /// By the inputs that differ from member to member. `None` if an op has no rule for batches.
    batched: Cache<Flags, Option<Arc<Routine>>, 16>,
    splits: split::Splits,
    /// `None` if no product moves.
    moved: Variants<Option<Arc<Routine>>>,
    /// By the outputs that are sparse.
    sparse: Cache<Flags, Arc<Routine>, 16>,
}

/// A named size of a [`Routine`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedSize {
    /// As the graph's types spell it.
    pub name: String,
    /// Where a call's inputs tell it, if they do.
    pub source: Option<SizeSource>,
}

/// An axis of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SizeSource {
    /// The position of the input.
    pub input: usize,
    /// Counted from the end, so that it holds for a batch too. The last axis is 1.
    pub axis_from_end: usize,
}

impl Routine {
    /// The graph is compiled when it first runs.
    pub fn new(graph: Graph) -> Result<Routine> {
        let mut names: Vec<&str> = graph.sizes.values().filter_map(|size| size.name()).collect();
        names.sort_unstable();
        let source_of = |name: &str| {
            graph.inputs().enumerate().find_map(|(input, (_, ty))| {
                let axis = ty.shape.iter().position(|dim| dim.name() == Some(name))?;
                Some(SizeSource { input, axis_from_end: ty.shape.len() - axis })
            })
        };
        let sizes = names
            .into_iter()
            .map(|name| NamedSize { name: name.to_owned(), source: source_of(name) })
            .collect();
        let program = Program::new(Arc::new(graph), &Options::default())?;
        let (batched, splits, moved, sparse) = Default::default();
        Ok(Routine { program, sizes, batched, splits, moved, sparse })
    }

    /// Its graph.
    pub fn graph(&self) -> &Graph {
        self.program.graph()
    }

    /// Its named sizes, in the order in which calls give them. Its derivatives have the same.
    pub fn sizes(&self) -> &[NamedSize] {
        &self.sizes
    }

    /// Runs on inputs by position, with a number for each of its [sizes](Routine::sizes).
    ///
    /// If all inputs have the same further axes in front, they are a batch, and the outputs get those axes too.
    /// Give an input that all members share a stride of 0 there. The members of a scatter become its groups.
    pub fn run(
        &self,
        inputs: &[TensorView],
        sizes: &[usize],
        options: &Options,
    ) -> Result<Vec<Tensor<'static>>> {
        let ranks = inputs
            .iter()
            .zip(self.graph().inputs())
            .map(|(view, (_, ty))| (view.shape.len(), ty.shape.len()));
        let depth = ranks.map(|(given, declared)| given.saturating_sub(declared)).min().unwrap_or(0);
        if depth == 0 {
            return self.run_call(self.call(inputs, sizes, options)?);
        }
        let batch = &inputs[0].shape[..depth];
        ensure!(
            inputs.iter().all(|view| view.shape[..depth] == *batch),
            Shape,
            "the inputs are batches of different sizes"
        );

        let axis = depth - 1;
        let mut differs: Flags = inputs.iter().map(|view| !view.repeats_along(axis)).collect();
        differs[0] |= !differs.contains(&true);
        let Some(batched) = self.batched.get_or(differs.clone(), |differs| self.make_batched(differs))?
        else {
            return self.run_each_member(inputs, batch, sizes, options);
        };
        let shared_once = inputs
            .iter()
            .zip(differs)
            .map(|(view, differs)| if differs { view.clone() } else { view.at(axis, 0) });
        batched.run(&Vec::from_iter(shared_once), sizes, options)
    }

    /// A routine of the same function, in which each matrix product stands where it has the fewest rows at these sizes:
    /// before a gather, or after a sum. A run does that by itself, but only a split of this routine also saves the
    /// work in its backward pass. `None` if no product moves.
    pub fn with_products_moved(&self, sizes: &[usize]) -> Result<Option<Arc<Routine>>> {
        let sizes = self.graph().named_sizes(&self.named(sizes))?;
        self.moved.get_or(Situation { sizes: Some(&sizes), may_round: true }, || {
            let Specialized { graph, choices, .. } = passes::move_products(self.graph(), &sizes)?;
            let has_moved = choices.iter().any(|choice| choice.is_taken);
            Ok(Variant {
                compiled: has_moved.then(|| self.with_graph(graph).map(Arc::new)).transpose()?,
                choices,
            })
        })
    }

    /// For a backward pass: the routine in which the gradients that are flagged stay [sparse](crate::Wrt::sparse). Each
    /// such output then holds only the rows that were gathered. The numbers of those rows follow as further outputs.
    pub fn with_sparse_outputs(&self, is_sparse: &[bool]) -> Result<Arc<Routine>> {
        self.sparse.get_or(is_sparse.into(), |_| {
            let mut graph = self.graph().clone();
            split::check_flags(is_sparse, graph.outputs.len(), "outputs")?;
            for position in (0..is_sparse.len()).filter(|&position| is_sparse[position]) {
                let dense = graph.outputs[position];
                let sparse = graph.add_sparse(dense, self.graph().name(dense))?;
                graph.outputs[position] = sparse.sums;
                graph.add_output(sparse.rows);
            }
            self.with_graph(graph).map(Arc::new)
        })
    }

    /// About how long a run at these sizes takes on one core. It follows from the steps and the sizes alone, and is
    /// meant for choosing between two ways to compute the same.
    pub fn estimate(&self, sizes: &[usize]) -> Result<Duration> {
        let sizes = self.graph().named_sizes(&self.named(sizes))?;
        let effort = self.program.schedule(&sizes, &self.program.context)?.effort(&sizes);
        Ok(Duration::from_nanos((effort * effort::NANOSECONDS) as u64))
    }

    pub(crate) fn call<'a>(
        &'a self,
        inputs: &[TensorView<'a>],
        sizes: &[usize],
        options: &'a Options,
    ) -> Result<Call<'a>> {
        let count = self.sizes.len();
        ensure!(sizes.len() == count, Input, "{} sizes are given, but the graph has {count}", sizes.len());
        Ok(Call::of_views(inputs).sizes(&self.named(sizes)).options(options))
    }

    pub(crate) fn named(&self, sizes: &[usize]) -> SmallVec<[(&str, usize); 8]> {
        self.sizes.iter().map(|size| &*size.name).zip(sizes.iter().copied()).collect()
    }

    pub(crate) fn run_call(&self, call: Call) -> Result<Vec<Tensor<'static>>> {
        Ok(self.program.run(call).map_err(as_fault_of_shapes)?.into_tensors().collect())
    }

    /// Checks the shapes of the inputs, and runs nothing.
    pub(crate) fn check(&self, inputs: &[TensorView], sizes: &[usize]) -> Result<()> {
        let call = self.call(inputs, sizes, &self.program.context.options)?;
        self.program.with_bound(call, Purpose::Run, |_, _, _| Ok(())).map_err(as_fault_of_shapes)
    }

    fn make_batched(&self, differs: &[bool]) -> Result<Option<Arc<Routine>>> {
        let Some(graph) = batch::batched(self.graph(), differs) else { return Ok(None) };
        self.with_graph(graph).map(Arc::new).map(Some)
    }

    /// A routine that takes the same sizes. Its inputs must tell any further one, such as that of a batch.
    fn with_graph(&self, graph: Graph) -> Result<Routine> {
        let mut routine = Routine::new(graph)?;
        routine.sizes.retain(|size| self.sizes.iter().any(|own| own.name == size.name));
        Ok(routine)
    }

    fn run_each_member(
        &self,
        inputs: &[TensorView],
        batch: &[usize],
        sizes: &[usize],
        options: &Options,
    ) -> Result<Vec<Tensor<'static>>> {
        let named = self.named(sizes);
        let mut outputs = Vec::new();
        for (name, ty) in self.graph().outputs() {
            let own: Option<Vec<usize>> = ty.shape.iter().map(|dim| dim.at(&named)).collect();
            let own = own.ok_or_else(|| {
                fault!(Unsupported, "data decides the shape of `{name}`, so it has no batch")
            })?;
            let shape = [batch, &own].concat();
            let buffer = Buffer::zeroed(ty.dtype, crate::limits::element_count(&shape)?)?;
            outputs.push(Tensor::from_buffer(ty.dtype, &shape, buffer));
        }
        for member in 0..batch[0] {
            let own: Vec<TensorView> = inputs.iter().map(|view| view.at(0, member)).collect();
            for (output, result) in outputs.iter_mut().zip(self.run(&own, sizes, options)?) {
                let bytes = result.bytes();
                output.as_bytes_mut()?[member * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        Ok(outputs)
    }
}

/// Inputs that come by position cannot be misnamed, so one that does not fit has the wrong shape.
fn as_fault_of_shapes(error: Error) -> Error {
    if error.code() == Code::Input { Error::new(Code::Shape, error.message()) } else { error }
}

impl std::fmt::Debug for Routine {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Routine").field(self.graph()).finish()
    }
}
