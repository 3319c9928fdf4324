//! The functions: scatter, gather, segment reduction, softmax, message passing and dot products of gathered rows.
//!
//! Rust's eager calls and the Python package both come here. A function's settings, with the dtypes and ranks of
//! its operands, choose a small graph whose sizes all have names. That is compiled once, as a [`Routine`].

mod graph;
mod signature;

use std::sync::{Arc, LazyLock};

use smallvec::SmallVec;

use self::signature::Signature;
use crate::cache::Cache;
use crate::error::{Error, Result, ensure, fault, list};
use crate::machine::vectorized;
use crate::program::{Reduction, Ties};
use crate::routine::Routine;
use crate::runtime::Options;
use crate::tensor::{DType, PerAxis, Scalar, Tensor, TensorView, TensorViewMut, with_integer};

/// One of the functions with its settings, for operands whose dtypes only the run knows. With ndarray's arrays,
/// [`scatter`](crate::scatter()) and its kin are plainer.
///
/// | function | operands |
/// |---|---|
/// | scatter | `data`, `indices`, and perhaps `initial` |
/// | gather, softmax | `data`, `indices` |
/// | segment reduction | `data`, `offsets` |
/// | message passing | `x`, `source`, `target`, and perhaps `weight` |
/// | dot products | `a`, `b`, `a_indices`, `b_indices` |
///
/// `indices` is a vector along the axis, or has the rank of `data` and is broadcast where a size is 1.
///
/// ```
/// use strew::{Function, Options, Reduction, Tensor};
///
/// let (data, indices) = (Tensor::from(vec![1u8, 2, 4]), Tensor::from(vec![2i32, 2, 0]));
/// let outputs = Function::scatter(Reduction::Sum).run(&[(&data).into(), (&indices).into()], None, &Options::default())?;
/// assert_eq!(outputs[0].as_slice::<u8>()?, [4, 0, 3]);
/// # Ok::<(), strew::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub(crate) kind: Kind,
    pub(crate) indexed: Indexed,
    pub(crate) axis: i64,
    pub(crate) reduction: Reduction,
    pub(crate) ties: Ties,
    pub(crate) include_initial: bool,
    pub(crate) skips: bool,
    pub(crate) has_winners: bool,
    /// What every slot starts from, where no operand says that.
    pub(crate) initial: Option<Scalar>,
    /// The dtype that a scatter works in, if that is wider than the data's.
    pub(crate) widened: Option<DType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Scatter,
    Gather,
    Softmax,
    LogSoftmax,
    LogSumExp,
    Propagate,
    Dot,
}

/// What the indices name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Indexed {
    /// Slices if they are a vector, and else elements.
    ByRank,
    /// Their axes stand in the place of the table's axis.
    Slices,
    Elements,
    /// Their last axis holds coordinates for the table's first axes.
    Tuples,
    /// They are offsets.
    Segments,
}

/// The dtype and the shape of an operand.
#[derive(Clone, Copy, Debug)]
pub struct Outline<'a> {
    /// That of its elements.
    pub dtype: DType,
    /// Only its rank, its sizes of 1 and the sizes that it shares with other operands choose a routine.
    pub shape: &'a [usize],
}

/// Memory of the caller's that a function's result goes to.
#[derive(Debug)]
pub enum Out<'a> {
    /// The result overwrites it.
    Write(TensorViewMut<'a>),
    /// It is a scatter's `initial` too, which the operands then leave out.
    Update(TensorViewMut<'a>),
}

/// Where every function has its indices. Message passing has its sources there, and dot products have them later.
pub(crate) const INDICES: usize = 1;
/// Where message passing has its targets.
const TARGETS: usize = 2;

impl Function {
    /// Reduces the data into the slots that the indices name.
    pub fn scatter(reduction: Reduction) -> Function {
        Function {
            kind: Kind::Scatter,
            indexed: Indexed::ByRank,
            axis: 0,
            reduction,
            ties: Ties::Split,
            include_initial: true,
            skips: false,
            has_winners: false,
            initial: None,
            widened: None,
        }
    }

    /// Takes from the data what the indices name.
    pub fn gather() -> Function {
        Function { kind: Kind::Gather, ..Function::scatter(Reduction::Sum) }
    }

    /// Reduces the run from `offsets[s]` up to `offsets[s + 1]` into slot `s`.
    pub fn segment_reduce(reduction: Reduction) -> Function {
        Function { indexed: Indexed::Segments, ..Function::scatter(reduction) }
    }

    /// The softmax over the updates that share a slot.
    pub fn softmax() -> Function {
        Function { kind: Kind::Softmax, ..Function::scatter(Reduction::Sum) }
    }

    /// `scatter(weight * x[source], target)`, with no message stored.
    pub fn propagate(reduction: Reduction) -> Function {
        Function { kind: Kind::Propagate, ..Function::scatter(reduction) }
    }

    /// `sum(a[a_indices] * b[b_indices])` along the last axis, with no row stored.
    pub fn gather_dot() -> Function {
        Function { kind: Kind::Dot, indexed: Indexed::Slices, ..Function::scatter(Reduction::Sum) }
    }

    /// Message passing whose targets are offsets, as those of a segment reduction.
    pub fn offsets(self) -> Function {
        Function { indexed: Indexed::Segments, ..self }
    }

    /// The axis of the data to work along. A negative one counts from the end, and the default is 0.
    pub fn axis(self, axis: i64) -> Function {
        Function { axis, ..self }
    }

    /// The gradient's rule for ties. The default is [`Ties::Split`].
    pub fn ties(self, ties: Ties) -> Function {
        Function { ties, ..self }
    }

    /// Whether a slot that has an update still uses its initial value, as it does by default.
    pub fn include_initial(self, include_initial: bool) -> Function {
        Function { include_initial, ..self }
    }

    /// Whether an index that is out of range drops its update. By default it is an error.
    pub fn skip_out_of_range(self, skips: bool) -> Function {
        Function { skips, ..self }
    }

    /// Whether a scatter has a second output: the position of the update that each slot holds, or -1.
    pub fn winners(self, has_winners: bool) -> Function {
        Function { has_winners, ..self }
    }

    /// The routine for such operands. Its number of slots is the size `slots`.
    pub fn routine(&self, operands: &[Outline]) -> Result<Arc<Routine>> {
        static ROUTINES: LazyLock<Cache<Signature, Arc<Routine>, 512>> = LazyLock::new(Cache::default);
        let make = |signature: &Signature| Routine::new(graph::build(signature)?).map(Arc::new);
        ROUTINES.get_or(Signature::new(*self, operands)?, make).map_err(Error::without_node)
    }

    /// Computes the outputs.
    ///
    /// `size` is the number of slots. By default it is what an operand tells, or else the largest index plus 1. In
    /// message passing the default is the number of rows of `x`.
    pub fn run(
        &self,
        operands: &[TensorView],
        size: Option<usize>,
        options: &Options,
    ) -> Result<Vec<Tensor<'static>>> {
        self.bind(operands, None, size.as_ref().map(std::slice::from_ref))?.run(None, options)
    }

    /// As [`Function::run`], where the first output goes to `out`, whose shape tells the default size. It gives the
    /// other outputs. An error leaves `out` unchanged.
    pub fn run_into(
        &self,
        operands: &[TensorView],
        size: Option<usize>,
        out: Out,
        options: &Options,
    ) -> Result<Vec<Tensor<'static>>> {
        self.bind(operands, Some(&out), size.as_ref().map(std::slice::from_ref))?.run(Some(out), options)
    }

    /// `slots` has a size for each coordinate of an index.
    pub(crate) fn bind<'a>(
        &self,
        operands: &[TensorView<'a>],
        out: Option<&Out>,
        slots: Option<&[usize]>,
    ) -> Result<BoundFunction<'a>> {
        let mut operands = Operands::from(operands);
        if let [data, indices, ..] = &mut operands[..]
            && indices.shape.len() > 1
        {
            *indices = self.without_repeats(indices, data);
        }
        let table = match out {
            Some(Out::Update(view)) => Some(view.view()),
            _ => None,
        };
        let all = || operands.iter().map(|view| view as &TensorView).chain(table);
        let outlines: SmallVec<[Outline; 4]> =
            all().map(|view| Outline { dtype: view.dtype, shape: &view.shape }).collect();
        let routine = self.routine(&outlines)?;

        let members = if self.indexed == Indexed::Tuples {
            outlines[INDICES].shape.last().copied().unwrap_or(0)
        } else {
            1
        };
        if let Some(slots) = slots {
            ensure!(
                slots.len() == members,
                Shape,
                "the sizes are {}, but the indices have {members} coordinates",
                list(slots)
            );
        }
        let mut defaults = None;
        let mut sizes = SmallVec::new();
        for size in routine.sizes() {
            let told = size.source.map(|source| {
                let shape = outlines[source.input].shape;
                shape[shape.len() - source.axis_from_end]
            });
            let member = graph::member_of(&size.name);
            sizes.push(match (member, slots, told) {
                (Some(member), Some(slots), _) => slots[member],
                (_, _, Some(told)) => told,
                _ => defaults.get_or_insert_with(|| self.default_slots(&operands, out, members))
                    [member.unwrap_or(0)],
            });
        }
        drop(outlines);
        Ok(BoundFunction { routine, operands, sizes })
    }

    /// Indices that a stride of 0 repeats are broadcast, so that one index moves a whole row.
    fn without_repeats<'a>(&self, indices: &TensorView<'a>, data: &TensorView) -> TensorView<'a> {
        let is_per_element = matches!(self.indexed, Indexed::ByRank | Indexed::Elements);
        let axis = self.axis.rem_euclid(data.shape.len().max(1) as i64) as usize;
        indices
            .without_repeats(|at| is_per_element && at != axis && data.shape.get(at) == indices.shape.get(at))
    }

    fn default_slots(&self, operands: &[TensorView], out: Option<&Out>, members: usize) -> PerAxis<usize> {
        let axis = self.axis.rem_euclid(operands[0].shape.len().max(1) as i64) as usize;
        let of_out = match out {
            Some(Out::Write(view)) if self.kind == Kind::Scatter => {
                view.view().shape.get(axis..axis + members)
            }
            _ => None,
        };
        match (self.kind, self.indexed, of_out) {
            (Kind::Propagate, Indexed::Segments, _) => {
                PerAxis::from_slice(&[operands[TARGETS].len().saturating_sub(1)])
            }
            (Kind::Propagate, ..) => PerAxis::from_slice(&operands[0].shape[..1]),
            (_, Indexed::Segments, _) => PerAxis::from_slice(&[operands[INDICES].len().saturating_sub(1)]),
            (.., Some(sizes)) => PerAxis::from_slice(sizes),
            _ => least_sizes(&operands[INDICES], members),
        }
    }
}

pub(crate) type Operands<'a> = SmallVec<[TensorView<'a>; 4]>;

/// A function's routine, with the operands and sizes of one call.
pub(crate) struct BoundFunction<'a> {
    pub routine: Arc<Routine>,
    pub operands: Operands<'a>,
    pub sizes: SmallVec<[usize; 8]>,
}

impl BoundFunction<'_> {
    pub fn run(&self, out: Option<Out>, options: &Options) -> Result<Vec<Tensor<'static>>> {
        let call = self.routine.call(&self.operands, &self.sizes, options)?;
        let out_type = out
            .as_ref()
            .map(|(Out::Write(view) | Out::Update(view))| (view.view().dtype, view.view().shape.clone()));
        let call = match out {
            None => call,
            Some(Out::Write(view)) => call.write(0, view),
            Some(Out::Update(view)) => call.update(0, view),
        };
        self.routine.run_call(call).map_err(|error| self.misfit(out_type).unwrap_or(error.without_node()))
    }

    /// What is wrong with an operand or with `out`, in the words of a caller who has seen no graph.
    fn misfit(&self, out: Option<(DType, PerAxis<usize>)>) -> Option<Error> {
        let graph = self.routine.graph();
        let named = self.routine.named(&self.sizes);
        let given = self.operands.iter().map(|view| (view.dtype, view.shape.clone()));
        let result = graph.outputs().next().map(|(_, ty)| ("out", ty)).zip(out);
        graph.inputs().zip(given).chain(result).find_map(|((name, ty), (dtype, shape))| {
            let needed: Vec<usize> = ty.shape.iter().map(|dim| dim.at(&named)).collect::<Option<_>>()?;
            if dtype != ty.dtype {
                return Some(fault!(Dtype, "`{name}` is {dtype}, but the result is {}", ty.dtype));
            }
            let (given, needed) = (list(&shape), list(&needed));
            (given != needed).then(|| {
                fault!(
                    Shape,
                    "`{name}` has shape {given}, but the other operands and the size ask for {needed}"
                )
            })
        })
    }

    /// The number of slots for each coordinate of an index.
    pub fn slots(&self) -> PerAxis<usize> {
        let named = self.routine.sizes().iter().zip(&self.sizes);
        let mut slots: Vec<_> =
            named.filter_map(|(size, &number)| Some((graph::member_of(&size.name)?, number))).collect();
        slots.sort_unstable();
        slots.into_iter().map(|(_, number)| number).collect()
    }
}

/// For each member of a tuple, its largest index plus 1.
fn least_sizes(indices: &TensorView, members: usize) -> PerAxis<usize> {
    const STAGED: usize = 64;
    let mut sizes: PerAxis<usize> = smallvec::smallvec![0; members];
    let last_axis = indices.shape.len().saturating_sub(1);
    let indices = indices.without_repeats(|axis| members == 1 || axis < last_axis);
    let size_for = |index: i128| (index + 1).clamp(0, isize::MAX as i128) as usize;
    with_integer!(indices.dtype, I => {
        if let (Some(bytes @ [_, ..]), 1) = (indices.dense_bytes(), members) {
            let all: &[I] = bytemuck::cast_slice(bytes);
            sizes[0] = size_for(vectorized!(all.iter().fold(I::MIN, |most, &index| most.max(index))).into());
            return sizes;
        }
        let mut staged: [I; STAGED] = [0; STAGED];
        for block in crate::kernel::pieces(0..indices.len(), STAGED) {
            let staged = &mut staged[..block.len()];
            indices.copy_out(block.start, bytemuck::cast_slice_mut(staged));
            for (position, &index) in block.zip(&*staged) {
                let size = &mut sizes[position % members];
                *size = size_for(index.into()).max(*size);
            }
        }
    });
    sizes
}
