//! Lets steps read a strided input where it lies.
//!
//! A step is lowered for dense operands. Say that it reads a `[1000, 64]` table with the strides `[64, 1]`, and the
//! caller gives the first 64 columns of a wider one, whose strides are `[256, 1]`. One step along the read's first
//! axis is then one step along the table's first, so the read gets the strides `[256, 1]`, and nothing is copied.

use std::borrow::Cow;

use super::unit::Sequence;
use crate::error::Result;
use crate::exec::Registers;
use crate::program::{Read, Reg, Step, StepKind, View};
use crate::tensor::{Memory, TensorView};

/// The steps as they must run. Each strided input that they do not read in place is made dense.
pub(super) fn adapt<'s>(
    steps: &'s [Step],
    sequence: &Sequence,
    registers: &mut Registers,
    may_read_in_place: bool,
    memory: &Memory,
) -> Result<Cow<'s, [Step]>> {
    let mut adapted = Cow::Borrowed(steps);
    let mut read_in_place = Vec::new();
    for register in steps.iter().flat_map(|step| step.kind.inputs()) {
        let Some(value) = &mut registers.values[register.0] else { continue };
        let Some(view) = value.strided.as_ref().filter(|_| !read_in_place.contains(&register)) else {
            continue;
        };
        let input = Strided::new(register, view, sequence);
        match may_read_in_place.then(|| input.read_by(&adapted)).flatten() {
            Some(moved) => {
                adapted = Cow::Owned(moved);
                read_in_place.push(register);
            }
            None => value.make_dense(memory)?,
        }
    }
    Ok(adapted)
}

struct Strided<'s> {
    register: Reg,
    /// From the outermost, with neighbours that step as one merged.
    axes: Vec<Axis>,
    offset: usize,
    len: usize,
    sequence: &'s Sequence,
}

struct Axis {
    size: usize,
    /// What the stride would be if the input were dense.
    dense_stride: usize,
    stride: isize,
}

impl<'s> Strided<'s> {
    fn new(register: Reg, view: &TensorView, sequence: &'s Sequence) -> Strided<'s> {
        let layout = View { shape: view.shape.to_vec(), strides: view.strides.to_vec(), offset: view.offset };
        let mut dense_stride = view.len();
        let mut axes = Vec::new();
        for (size, stride) in layout.merged(0..view.shape.len()) {
            dense_stride /= size;
            axes.push(Axis { size, dense_stride, stride });
        }
        Strided { register, axes, offset: view.offset, len: view.len(), sequence }
    }

    /// The steps, moved onto the input's own strides. `None` if one needs it dense, or if that would be faster.
    fn read_by(&self, steps: &[Step]) -> Option<Vec<Step>> {
        let has_dense_rows = self.axes.last()?.stride == 1;
        let mut steps = steps.to_vec();
        for step in &mut steps {
            let uses = step.kind.inputs().into_iter().filter(|&input| input == self.register).count();
            let mut moved = 0;
            let mut elements = 0;
            if let StepKind::Gather(gather) = &mut step.kind
                && gather.table.0 == self.register
            {
                gather.table.1 = self.moved(&gather.table.1, &gather.table.1.shape)?;
                moved += 1;
                elements += step.outputs[0].1.len;
            }
            for read in reads(&mut step.kind).filter(|read| read.tensor == self.register) {
                read.view = self.moved(&read.view, &self.reach(read)?)?;
                moved += 1;
                elements += read.view.len();
            }
            if moved < uses || (!has_dense_rows && elements > self.len) {
                return None;
            }
        }
        Some(steps)
    }

    /// The sizes over which a read's coordinates range. Where it picks rows, that is the number of slots.
    fn reach(&self, read: &Read) -> Option<Vec<usize>> {
        let mut shape = read.view.shape.clone();
        if let Some(picks) = read.rows {
            let check = self.sequence.steps.iter().find(|step| step.outputs[0].0 == picks.slots)?;
            shape[picks.axis] = check.kind.indices()?.bounds.iter().product();
        }
        Some(shape)
    }

    /// A view of the dense input, as one of the input itself. `None` if an axis of it crosses several of the input's.
    fn moved(&self, view: &View, reach: &[usize]) -> Option<View> {
        let first = |axis: &Axis| (view.offset / axis.dense_stride % axis.size) as isize;
        let mut reached: Vec<_> = self.axes.iter().map(|axis| first(axis)..=first(axis)).collect();
        let offset =
            self.offset.wrapping_add_signed(self.axes.iter().map(|axis| first(axis) * axis.stride).sum());
        let mut strides = Vec::new();
        for (&size, &stride) in reach.iter().zip(&view.strides) {
            if size <= 1 || stride == 0 {
                strides.push(0);
                continue;
            }
            let along =
                self.axes.iter().position(|axis| stride.unsigned_abs().is_multiple_of(axis.dense_stride))?;
            let axis = &self.axes[along];
            let step = stride / axis.dense_stride as isize;
            let distance = step * (size as isize - 1);
            reached[along] =
                reached[along].start() + distance.min(0)..=reached[along].end() + distance.max(0);
            if *reached[along].start() < 0 || *reached[along].end() >= axis.size as isize {
                return None;
            }
            strides.push(step * axis.stride);
        }
        Some(View { shape: view.shape.clone(), strides, offset })
    }
}

/// The reads whose kernels take any strides.
fn reads(kind: &mut StepKind) -> Box<dyn Iterator<Item = &mut Read> + '_> {
    match kind {
        StepKind::Map(source) => Box::new(source.reads.iter_mut()),
        StepKind::Scatter(scatter) => Box::new(scatter.updates.reads.iter_mut()),
        StepKind::TreeFold(fold) => {
            let computed = fold.inputs.iter_mut().filter(|input| input.as_view().is_none());
            Box::new(computed.flat_map(|input| &mut input.reads))
        }
        _ => Box::new(std::iter::empty()),
    }
}
