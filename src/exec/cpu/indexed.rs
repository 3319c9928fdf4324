//! Hands the steps that read indices to their kernels.

use crate::error::Result;
use crate::exec::Registers;
use crate::kernel::{
    self, Computed, Cpu, InitialValues, Joined, Operands, ScatterJob, Side, SlotReader, Slots, SoftmaxJob,
    SortedSlots, Table, Updates,
};
use crate::program::{Extent, Gather, Indexing, Indices, Initial, Record, Reduction, Scatter, Softmax, Step};
use crate::tensor::{Tensor, TensorView};
use crate::tile::{Order, Tiling};

/// All the slots, as `u32`.
pub(super) fn slots(cpu: &Cpu, indices: &Indices, registers: &Registers) -> Result<Tensor<'static>> {
    reader(indices, &view(indices, registers)).all(cpu)
}

/// Fails at the first index that is out of range.
pub(in crate::exec) fn check(indices: &Indices, registers: &Registers) -> Result<()> {
    reader(indices, &view(indices, registers)).check()
}

/// Whether more than `count` of the indices are in range.
pub(crate) fn reaches_more_than(indices: &Indices, registers: &Registers, count: usize) -> bool {
    reader(indices, &view(indices, registers)).reaches_more_than(count)
}

/// `outputs[0]` already holds the initial values if `in_place`.
pub(super) fn scatter(
    cpu: &Cpu,
    step: &Scatter,
    tiling: &Tiling,
    registers: &Registers,
    outputs: Vec<&mut [u8]>,
    in_place: bool,
) -> Result<()> {
    let indices = view(&step.indexing.indices, registers);
    let job = job(cpu, step, &indices, registers, in_place);
    let mut outputs = outputs.into_iter();
    let table = outputs.next().unwrap_or_default();
    let side = match (step.record, outputs.next()) {
        (Record::Winners, Some(winners)) => Side::Winners(bytemuck::cast_slice_mut(winners)),
        (Record::Trail, Some(trail)) => Side::Trail(trail),
        _ => Side::Nothing,
    };
    kernel::scatter(cpu, &job, tiling, table, side)
}

/// `outputs` has those of all the steps, in order.
pub(super) fn scatter_joined(
    cpu: &Cpu,
    steps: &[Step],
    tiling: &Tiling,
    registers: &Registers,
    outputs: Vec<&mut [u8]>,
) -> Result<()> {
    let scatters: Vec<&Scatter> = steps.iter().filter_map(|step| step.kind.as_scatter()).collect();
    let indices = view(&scatters[0].indexing.indices, registers);
    let mut outputs = outputs.into_iter();
    let mut joined = Vec::new();
    for scatter in scatters {
        let table = outputs.next().unwrap_or_default();
        let winners = if scatter.record == Record::Winners { outputs.next() } else { None };
        joined.push(Joined {
            job: job(cpu, scatter, &indices, registers, false),
            table,
            winners: winners.map(bytemuck::cast_slice_mut).unwrap_or_default(),
        });
    }
    kernel::scatter_joined(cpu, &mut joined, tiling)
}

fn job<'a>(
    cpu: &Cpu,
    step: &'a Scatter,
    indices: &'a TensorView,
    registers: &'a Registers,
    in_place: bool,
) -> ScatterJob<'a> {
    let is_plain_sum =
        matches!(step.reduction, Reduction::Sum | Reduction::Mean) && step.record == Record::Nothing;
    let computed = Computed { source: &step.updates, row_axes: step.row_axes, operands: registers };
    indices.memo.iter().for_each(|memo| memo.count_scatter());
    ScatterJob {
        is_accurate: cpu.order == Order::Accurate && step.sums_floats(),
        slots: lowered_slots(&step.indexing, indices),
        updates: Updates::of(computed, step.indexing.layout, is_plain_sum),
        dtype: step.updates.dtype(),
        folding: step.folding(),
        initial: match step.initial {
            _ if in_place => InitialValues::InPlace,
            Initial::Fill(value) => InitialValues::Fill(value),
            Initial::Tensor(initial) => InitialValues::Table(registers[initial].bytes()),
        },
    }
}

/// `None` unless the scatter's indices are sorted as they come.
pub(crate) fn sorted_slots<'t>(
    cpu: &Cpu,
    step: &Scatter,
    tiling: &'t Tiling,
    registers: &Registers,
) -> Result<Option<SortedSlots<'t>>> {
    let indices = &step.indexing.indices;
    SortedSlots::find(cpu, reader(indices, &view(indices, registers)), tiling)
}

/// The result of the steps that begin with the scatter `first`.
pub(crate) fn softmax(
    cpu: &Cpu,
    softmax: Softmax,
    first: &Scatter,
    sorted_slots: &SortedSlots,
    registers: &Registers,
) -> Result<Tensor<'static>> {
    let Extent { columns, updates, .. } = first.indexing.extent;
    let dtype = first.updates.dtype();
    let operands = softmax.map(|operand| registers[operand].bytes());
    let mut out = cpu.memory.take(dtype, updates * columns)?;
    sorted_slots.softmax(cpu, &SoftmaxJob { operands, dtype, width: columns }, out.as_mut_slice())?;
    Ok(Tensor::from_buffer(dtype, &[updates * columns], out))
}

pub(super) fn gather(
    cpu: &Cpu,
    step: &Gather,
    tiling: &Tiling,
    registers: &Registers,
    out: &mut [u8],
) -> Result<()> {
    let indices = view(&step.indexing.indices, registers);
    let (register, place) = &step.table;
    let strides = [place.strides[0], place.strides[1], place.strides[2]];
    let dtype = registers.storage[register.0].dtype;
    let table = Table { dtype, bytes: registers.bytes(*register), offset: place.offset, strides };
    kernel::gather(cpu, lowered_slots(&step.indexing, &indices), table, tiling.unless_whole(), out)
}

fn view<'a>(indices: &Indices, registers: &'a Registers) -> TensorView<'a> {
    let value = registers.value(indices.tensor);
    let tensor = value.tensor();
    TensorView {
        memo: Some(&value.memo),
        ..TensorView::dense(tensor.dtype(), &indices.shape, tensor.bytes())
    }
}

fn reader<'a>(indices: &'a Indices, view: &'a TensorView) -> SlotReader<'a> {
    let Indices { count, ref bounds, range, encoding, .. } = *indices;
    SlotReader { indices: view, count, bounds, range, encoding }
}

fn lowered_slots<'a>(indexing: &'a Indexing, view: &'a TensorView) -> Slots<'a> {
    Slots { reader: reader(&indexing.indices, view), extent: indexing.extent, layout: indexing.layout }
}
