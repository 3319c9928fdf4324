//! Matrix products, in blocks of rows whose size does not depend on the threads.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2, LinalgScalar, ShapeBuilder};

use crate::error::{Result, fault};
use crate::exec::Registers;
use crate::kernel::Cpu;
use crate::kernel::load::locate;
use crate::program::{MatMul, Reg, View};
use crate::tensor::DType;

/// Enough rows that packing the right matrix again for each block hardly counts.
const ROWS_AT_ONCE: usize = 256;
/// Multiplications that are worth a task of their own.
const LEAST_WORK: usize = 1 << 20;

pub(super) fn matmul(cpu: &Cpu, step: &MatMul, registers: &Registers, out: &mut [u8]) -> Result<()> {
    match registers[step.left.0].dtype() {
        DType::F32 => multiply::<f32>(cpu, step, registers, cast_slice_mut(out)),
        _ => multiply::<f64>(cpu, step, registers, cast_slice_mut(out)),
    }
}

fn multiply<T: LinalgScalar + Pod + Send + Sync>(
    cpu: &Cpu,
    step: &MatMul,
    registers: &Registers,
    out: &mut [T],
) -> Result<()> {
    let batch_axes = step.left.1.shape.len() - 2;
    let m = step.left.1.shape[batch_axes];
    let k = step.left.1.shape[batch_axes + 1];
    let n = step.right.1.shape[batch_axes + 1];
    if k == 0 {
        out.fill(T::zero());
        return Ok(());
    }
    let invalid = |cause| fault!(Limit, "the matrices cannot be addressed: {cause}");
    let matrix = |(tensor, view): &(Reg, View), batch: usize, first_row: usize, shape: (usize, usize)| {
        let strides = (view.strides[batch_axes] as usize, view.strides[batch_axes + 1] as usize);
        let start = view.offset.wrapping_add_signed(locate(batch, &view.merged(0..batch_axes)).1)
            + first_row * strides.0;
        ArrayView2::from_shape(
            shape.strides(strides),
            &cast_slice::<_, T>(registers[*tensor].bytes())[start..],
        )
        .map_err(invalid)
    };
    let mut blocks = Vec::new();
    for (batch, out) in out.chunks_mut(m * n).enumerate() {
        blocks.extend(
            (0..)
                .step_by(ROWS_AT_ONCE)
                .zip(out.chunks_mut(ROWS_AT_ONCE * n))
                .map(|(row, out)| (batch, row, out)),
        );
    }
    let tasks = blocks.chunks_mut(LEAST_WORK.div_ceil((m.min(ROWS_AT_ONCE) * n).saturating_mul(k))).collect();
    cpu.workers.for_each(tasks, |blocks| {
        blocks.iter_mut().try_for_each(|(batch, row, out)| {
            let rows = out.len() / n;
            let left = matrix(&step.left, *batch, *row, (rows, k))?;
            let right = matrix(&step.right, *batch, 0, (k, n))?;
            general_mat_mul(
                T::one(),
                &left,
                &right,
                T::zero(),
                &mut ArrayViewMut2::from_shape((rows, n), out).map_err(invalid)?,
            );
            Ok(())
        })
    })
}
