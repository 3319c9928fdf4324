//! Puts numbers in the place of a step's sizes. That is all that a run at new sizes has to do to it.

use super::{
    Assemble, Extent, Gather, IndexLayout, Indexing, Indices, MatMul, Opaque, OpaqueInput, Read, Reg,
    Scatter, Select, Source, Step, StepKind, Storage, TreeFold, View,
};
use crate::limits;
use crate::size::{Dim, Sizes};

/// Every method gives `None` if a name has no number, or a size is out of bounds.
#[derive(Clone, Copy)]
pub(crate) struct Numbers<'a>(pub &'a Sizes);

impl Numbers<'_> {
    pub fn step(self, step: &Step<Dim>) -> Option<Step> {
        let output = |(register, storage): &(Reg, Storage<Dim>)| Some((*register, self.storage(storage)?));
        let outputs = step.outputs.iter().map(output).collect::<Option<_>>()?;
        Some(Step { node: step.node.clone(), kind: self.kind(&step.kind)?, outputs })
    }

    pub fn storage(self, storage: &Storage<Dim>) -> Option<Storage> {
        Some(Storage { dtype: storage.dtype, len: self.size(&storage.len)? })
    }

    pub fn shape(self, shape: &[Dim]) -> Option<Vec<usize>> {
        let shape: Vec<usize> = shape.iter().map(|size| self.size(size)).collect::<Option<_>>()?;
        let bound = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)))?;
        (bound <= limits::ELEMENTS).then_some(shape)
    }

    pub fn size(self, size: &Dim) -> Option<usize> {
        usize::try_from(self.stride(size)?).ok()
    }

    fn stride(self, stride: &Dim) -> Option<isize> {
        isize::try_from(stride.evaluate(self.0)?).ok()
    }

    fn kind(self, kind: &StepKind<Dim>) -> Option<StepKind> {
        Some(match kind {
            StepKind::Map(source) => StepKind::Map(self.source(source)?),
            StepKind::Assemble(step) => {
                let pieces = step.pieces.iter().map(|piece| self.placed(piece)).collect::<Option<_>>()?;
                StepKind::Assemble(Assemble { base: step.base, pieces })
            }
            StepKind::Slots(indices) => StepKind::Slots(self.indices(indices)?),
            StepKind::Scatter(step) => StepKind::Scatter(Box::new(self.scatter(step)?)),
            StepKind::Gather(step) => StepKind::Gather(Gather {
                indexing: self.indexing(&step.indexing)?,
                table: self.placed(&step.table)?,
            }),
            StepKind::TreeFold(step) => StepKind::TreeFold(self.fold(step)?),
            StepKind::MatMul(step) => {
                StepKind::MatMul(MatMul { left: self.placed(&step.left)?, right: self.placed(&step.right)? })
            }
            StepKind::Select(step) => StepKind::Select(self.select(step)?),
            StepKind::Sort(indices) => StepKind::Sort(self.indices(indices)?),
            StepKind::NonZero { input, shape } => {
                StepKind::NonZero { input: *input, shape: self.shape(shape)? }
            }
            StepKind::Range { start, delta } => StepKind::Range { start: *start, delta: *delta },
            StepKind::Sizes(sizes) => {
                StepKind::Sizes(sizes.iter().map(|size| self.stride(size)).collect::<Option<_>>()?)
            }
            StepKind::Opaque(step) => {
                let input = |OpaqueInput { register, shape }: &OpaqueInput<Dim>| {
                    Some(OpaqueInput { register: *register, shape: Some(self.shape(shape.as_ref()?)?) })
                };
                let inputs = step.inputs.iter().map(input).collect::<Option<_>>()?;
                StepKind::Opaque(Opaque { procedure: step.procedure.clone(), inputs })
            }
        })
    }

    /// An empty view lies nowhere, and an axis of one element steps nowhere: their formulas may say anything.
    fn view(self, view: &View<Dim>) -> Option<View> {
        let shape = self.shape(&view.shape)?;
        let is_empty = shape.contains(&0);
        let stride = |(stride, &size): (&Dim, &usize)| match self.stride(stride) {
            None if is_empty || size == 1 => Some(0),
            stride => stride,
        };
        let strides = view.strides.iter().zip(&shape).map(stride).collect::<Option<_>>()?;
        let offset = if is_empty { 0 } else { self.size(&view.offset)? };
        Some(View { shape, strides, offset })
    }

    fn placed(self, (register, view): &(Reg, View<Dim>)) -> Option<(Reg, View)> {
        Some((*register, self.view(view)?))
    }

    fn source(self, source: &Source<Dim>) -> Option<Source> {
        let read = |read: &Read<Dim>| {
            Some(Read {
                tensor: read.tensor,
                dtype: read.dtype,
                view: self.view(&read.view)?,
                rows: read.rows,
            })
        };
        let reads = source.reads.iter().map(read).collect::<Option<_>>()?;
        Some(Source { shape: self.shape(&source.shape)?, reads, expr: source.expr.clone() })
    }

    fn indices(self, indices: &Indices<Dim>) -> Option<Indices> {
        let indices = Indices {
            tensor: indices.tensor,
            shape: self.shape(&indices.shape)?,
            count: self.size(&indices.count)?,
            bounds: self.shape(&indices.bounds)?,
            range: indices.range,
            encoding: indices.encoding,
        };
        (indices.bounds.iter().product::<usize>() <= limits::SLOTS).then_some(indices)
    }

    fn indexing(self, indexing: &Indexing<Dim>) -> Option<Indexing> {
        let Extent { groups, slots, columns, updates } = &indexing.extent;
        let extent = Extent {
            groups: self.size(groups)?,
            slots: self.size(slots)?,
            columns: self.size(columns)?,
            updates: self.size(updates)?,
        };
        let layout = match indexing.layout {
            IndexLayout::PerElement if extent.columns == 1 => IndexLayout::PerRow,
            layout => layout,
        };
        let indexing = Indexing { indices: self.indices(&indexing.indices)?, extent, layout };
        indexing.check_limits().ok().map(|()| indexing)
    }

    fn scatter(self, step: &Scatter<Dim>) -> Option<Scatter> {
        let indexing = self.indexing(&step.indexing)?;
        Some(Scatter {
            is_joined: step.is_joined && indexing.gains_by_joining(step.updates.dtype()),
            indexing,
            updates: self.source(&step.updates)?,
            row_axes: step.row_axes,
            reduction: step.reduction,
            initial: step.initial,
            reset: step.reset,
            initial_takes_part: step.initial_takes_part,
            record: step.record,
            memory_proportion: step.memory_proportion,
        })
    }

    fn fold(self, step: &TreeFold<Dim>) -> Option<TreeFold> {
        Some(TreeFold {
            inputs: step.inputs.iter().map(|input| self.source(input)).collect::<Option<_>>()?,
            outer: self.size(&step.outer)?,
            len: self.size(&step.len)?,
            inner: self.size(&step.inner)?,
            body: step.body.clone(),
            neutral: step.neutral.clone(),
            seeded: step.seeded,
            scan: step.scan,
            kept: step.kept.clone(),
        })
    }

    fn select(self, step: &Select<Dim>) -> Option<Select> {
        Some(Select {
            input: step.input,
            outer: self.size(&step.outer)?,
            len: self.size(&step.len)?,
            inner: self.size(&step.inner)?,
            k: self.size(&step.k)?,
            largest: step.largest,
            nan_best: step.nan_best,
        })
    }
}
