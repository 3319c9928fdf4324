//! Steps that write each element once, in order: elementwise work, strided reads and ranges.

use bytemuck::cast_slice_mut;

use crate::error::Result;
use crate::exec::Registers;
use crate::kernel::Cpu;
use crate::kernel::arithmetic::{Arithmetic, with_arithmetic};
use crate::kernel::evaluate::Evaluator;
use crate::kernel::lanes::Lanes;
use crate::kernel::load::Rows;
use crate::kernel::loops::fill;
use crate::program::{Instruction, Source};
use crate::tensor::{DType, Number, Scalar};
use crate::workers::Workers;

pub(super) fn map(cpu: &Cpu, source: &Source, registers: &Registers, out: &mut [u8]) -> Result<()> {
    let size = source.dtype().size();
    let rank = source.shape.len();
    let batch = Lanes::best_count(&source.expr);
    if let [(Instruction::Constant(value), dtype)] = source.expr.instructions[..] {
        let parts = out.chunks_mut(4 * Workers::GRAIN * size).collect();
        return cpu.workers.for_each(parts, |part| {
            fill(part, dtype, value);
            Ok(())
        });
    }
    // Rows are as long as they can be while their columns stay cheap to find.
    let columns_from = |axis: usize| source.shape[axis..].iter().product::<usize>();
    let suits = |&axis: &usize| {
        columns_from(axis) <= batch || source.reads.iter().all(|read| read.view.merged(axis..rank).len() <= 1)
    };
    let row_axes = (source.gathered_axes()..rank).find(suits).unwrap_or(rank);
    let columns = columns_from(row_axes);

    let rows_at_once = (Workers::GRAIN / columns).max(1);
    let mut tasks = Vec::new();
    for (row, out) in (0..).step_by(rows_at_once).zip(out.chunks_mut(rows_at_once * columns * size)) {
        let rows = row..row + out.len() / size / columns;
        for (column, out) in (0..).step_by(Workers::GRAIN).zip(out.chunks_mut(Workers::GRAIN * size)) {
            tasks.push((Rows::Range(rows.clone()), column..columns.min(column + Workers::GRAIN), out));
        }
    }
    let prepare = || Evaluator::new(source, row_axes, registers);
    cpu.workers.for_each_with(tasks, prepare, |evaluator, (rows, columns, out)| {
        evaluator.evaluate(&rows, columns, out)
    })
}

pub(super) fn range(start: Scalar, delta: Scalar, dtype: DType, out: &mut [u8]) {
    with_arithmetic!(dtype, T => {
        let start = T::from_scalar(start);
        let delta = T::from_scalar(delta);
        for (at, out) in cast_slice_mut::<_, T>(out).iter_mut().enumerate() {
            *out = start.add(T::from_scalar(Scalar::Int(at as i128)).mul(delta));
        }
    });
}
