//! Scatters and gathers on ndarray arrays, in one call.
//!
//! The builders are thin and generic. They erase the element type and call the kernels, with no graph. What is
//! a formula of several kernels, such as a product's gradient or a softmax, runs as a small graph.

mod call;
mod fold;
mod formula;
mod gather;
mod index;
mod indexer;
mod propagate;
mod pullback;
mod scatter;
mod softmax;

pub use fold::{EagerFold, scatter_with};
pub use gather::{EagerGather, gather};
pub use index::Index;
use ndarray::{Array1, ArrayD, ArrayRef, Dimension, s};
pub use propagate::{EagerPropagate, PropagateGradients, propagate};
pub use scatter::{EagerScatter, scatter};
pub use softmax::{EagerSoftmax, softmax};

use crate::error::{Result, ensure, fault, list};
use crate::kernel::Cpu;
use crate::machine::CACHE_LINE;
use crate::tensor::{DType, Element};

/// A new array, all of whose bytes `fill` writes.
fn new_array<T: Element>(
    cpu: &Cpu,
    shape: &[usize],
    fill: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<ArrayD<T>> {
    let len = crate::limits::element_count(shape)?;
    // Aligning so few would cost more than it saves.
    let array = if len <= 16 * CACHE_LINE {
        let _charge = cpu.memory.charge((len * size_of::<T>()) as u128)?;
        let mut words = vec![<T::Word as bytemuck::Zeroable>::zeroed(); len];
        fill(bytemuck::cast_slice_mut(&mut words))?;
        ArrayD::from_shape_vec(shape, T::from_words(words))
    } else {
        let mut buffer = cpu.memory.take(T::DTYPE, len)?;
        fill(buffer.as_mut_slice())?;
        let (words, elements) = buffer.into_vec();
        Array1::from_vec(T::from_words(words)).slice_move(s![elements]).into_shape_with_order(shape)
    };
    array.map_err(|cause| fault!(Limit, "{cause}"))
}

/// The bytes of an array, if a kernel can write straight to them.
fn writable<T: Element>(array: &mut ArrayRef<T, impl Dimension>) -> Option<&mut [u8]> {
    array.as_slice_mut().and_then(T::as_bytes_mut)
}

fn check_shape(what: &str, given: &[usize], needed: &[usize]) -> Result<()> {
    ensure!(given == needed, Shape, "{what} has shape {}, but needs {}", list(given), list(needed));
    Ok(())
}

fn check_differentiable(dtype: DType) -> Result<()> {
    ensure!(dtype.is_float(), NotDifferentiable, "only floats have gradients, not {dtype}");
    Ok(())
}
