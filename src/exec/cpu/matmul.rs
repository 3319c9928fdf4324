//! Matrix products, in blocks whose size does not depend on the threads.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ndarray::{ArrayView2, LinalgScalar, ShapeBuilder};

use crate::error::{Result, fault};
use crate::exec::Registers;
use crate::kernel::load::locate;
use crate::kernel::{Cpu, pieces};
use crate::program::{MatMul, Reg, View};
use crate::tensor::DType;

/// Enough rows that packing the right matrix again for each block hardly counts.
const ROWS_AT_ONCE: usize = 256;
/// Multiplications that are worth a task of their own.
const LEAST_WORK: usize = 1 << 20;
/// With fewer blocks than this, as in the gradient of a weight, the inner dimension is cut into runs too.
const ENOUGH_BLOCKS: usize = 32;
/// Long enough that adding up the runs' products hardly counts.
const LEAST_RUN: usize = 2048;

/// Some rows of one product, over a run of the inner dimension.
struct Product<'a, T> {
    batch: usize,
    first_row: usize,
    inner: Range<usize>,
    out: &'a mut [T],
}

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
    let matrix = |(tensor, view): &(Reg, View), batch: usize, rows: Range<usize>, columns: Range<usize>| {
        let strides = (view.strides[batch_axes] as usize, view.strides[batch_axes + 1] as usize);
        let corner = view.offset.wrapping_add_signed(locate(batch, &view.merged(0..batch_axes)).1);
        let start = corner + rows.start * strides.0 + columns.start * strides.1;
        let elements = &cast_slice::<_, T>(registers[*tensor].bytes())[start..];
        ArrayView2::from_shape((rows.len(), columns.len()).strides(strides), elements).map_err(invalid)
    };

    let len = out.len();
    let blocks_per_run = len / (m * n) * m.div_ceil(ROWS_AT_ONCE);
    let wanted_runs = (k / LEAST_RUN).min(ENOUGH_BLOCKS / blocks_per_run).max(1);
    let run_len = k.div_ceil(wanted_runs);
    let mut later_runs = cpu.memory.scratch::<T>((k.div_ceil(run_len) - 1) * len)?;
    let products = std::iter::once(&mut *out).chain(later_runs.as_mut_slice().chunks_mut(len));
    let mut blocks = Vec::new();
    for (inner, product) in pieces(0..k, run_len).zip(products) {
        for (batch, rows) in product.chunks_mut(m * n).enumerate() {
            for (part, out) in rows.chunks_mut(ROWS_AT_ONCE * n).enumerate() {
                blocks.push(Product { batch, first_row: part * ROWS_AT_ONCE, inner: inner.clone(), out });
            }
        }
    }

    let block_work = (m.min(ROWS_AT_ONCE) * n).saturating_mul(run_len);
    let tasks = blocks.chunks_mut(LEAST_WORK.div_ceil(block_work)).collect();
    cpu.workers.for_each(tasks, |blocks| {
        for block in blocks {
            let rows = block.first_row..block.first_row + block.out.len() / n;
            let left = matrix(&step.left, block.batch, rows, block.inner.clone())?;
            let right = matrix(&step.right, block.batch, block.inner.clone(), 0..n)?;
            write_product(left, right, block.out);
        }
        Ok(())
    })?;
    for product in later_runs.as_mut_slice().chunks(len) {
        for (sum, &term) in out.iter_mut().zip(product) {
            *sum = *sum + term;
        }
    }
    Ok(())
}

/// `T` is `f32` or `f64`, and `out` is row-major.
fn write_product<T: LinalgScalar>(left: ArrayView2<T>, right: ArrayView2<T>, out: &mut [T]) {
    let ((m, k), n) = (left.dim(), right.ncols());
    assert!(right.nrows() == k && out.len() == m * n);
    let [left_row, left_column] = [left.strides()[0], left.strides()[1]];
    let [right_row, right_column] = [right.strides()[0], right.strides()[1]];
    #[rustfmt::skip]
    // SAFETY: each matrix is given with its own sizes and strides, and `out` is borrowed alone.
    unsafe {
        gemm::gemm(
            m, n, k,
            out.as_mut_ptr(), 1, n as isize, false,
            left.as_ptr(), left_column, left_row,
            right.as_ptr(), right_column, right_row,
            T::zero(), T::one(), false, false, false, gemm::Parallelism::None,
        );
    };
}
