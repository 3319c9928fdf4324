//! Tensors of any dtype and any strides, borrowed.
#![allow(unsafe_code)]

use std::fmt;

use ndarray::{ArrayRef, Dimension};
use smallvec::SmallVec;

use super::{Buffer, DType, Element, Memo, Memory, Tensor, with_word};
use crate::error::{Result, ensure, fault, list};
use crate::limits;
use crate::machine::Span;

/// A size, or a stride, for each axis. Few tensors have so many that it allocates.
pub(crate) type PerAxis<T> = SmallVec<[T; 4]>;

/// Borrowed elements of any dtype, with any strides: 0 and negative ones too. Making one copies nothing.
///
/// It converts from a reference to an ndarray array or view, or to a [`Tensor`], with `into()`.
pub struct TensorView<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: PerAxis<usize>,
    /// In elements.
    pub(crate) strides: PerAxis<isize>,
    /// Where in the span the first element lies.
    pub(crate) offset: usize,
    pub(crate) span: Span<'a, u8>,
    /// What has been derived from the elements, if they are those of an [`Index`](super::Index).
    pub(crate) memo: Option<&'a std::sync::Arc<Memo>>,
}

impl<'a> TensorView<'a> {
    /// A view of foreign memory. `strides` count elements. A byte of a `bool` other than 0 or 1 may spoil a
    /// result, and nothing else.
    ///
    /// It is an `input` error if `first` is not aligned for the dtype.
    ///
    /// # Safety
    /// Every element that `first`, `shape` and `strides` address must be initialised, and lie in one
    /// allocation that outlives `'a`. None may be written during that time.
    pub unsafe fn from_raw_parts(
        first: *const u8,
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self> {
        let count = limits::element_count(shape)?;
        ensure!(
            strides.len() == shape.len(),
            Input,
            "the strides {} do not fit shape {}",
            list(strides),
            list(shape)
        );
        ensure!(
            count == 0 || first.addr().is_multiple_of(dtype.size()),
            Input,
            "the elements are not aligned for {dtype}"
        );
        let reach = |(&size, stride): (&usize, &isize)| {
            size.saturating_sub(1) as u128 * stride.unsigned_abs() as u128
        };
        let bytes = shape.iter().zip(strides).map(reach).sum::<u128>() * dtype.size() as u128;
        if count > 0 && bytes >= isize::MAX as u128 {
            return Err(fault!(Input, "the strides {} reach beyond any allocation", list(strides)));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { TensorView::over(first, dtype, shape, strides) })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// A dense tensor: borrowed if the elements lie in row-major order already, and else a copy.
    pub fn to_tensor(&self) -> Result<Tensor<'a>> {
        self.to_tensor_in(&Memory::unlimited())
    }

    pub(crate) fn to_tensor_in(&self, memory: &Memory) -> Result<Tensor<'a>> {
        if let Some(bytes) = self.dense_bytes() {
            return Ok(Tensor::from_bytes(self.dtype, &self.shape, bytes));
        }
        self.to_owned_in(memory)
    }

    pub(crate) fn to_owned_in(&self, memory: &Memory) -> Result<Tensor<'static>> {
        let mut buffer: Buffer = memory.take(self.dtype, self.len())?;
        self.copy_out(0, buffer.as_mut_slice());
        Ok(Tensor::from_buffer(self.dtype, &self.shape, buffer))
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements, if they lie one after another in row-major order.
    pub(crate) fn dense_bytes(&self) -> Option<&'a [u8]> {
        let size = self.dtype.size();
        match self.len() {
            // SAFETY: it claims nothing.
            0 => Some(unsafe { self.span.row(0, 0) }),
            len => (self.even_step(0..self.shape.len())? == 1)
                // SAFETY: with a step of 1 there are no gaps.
                .then(|| unsafe { self.span.row(self.offset * size, len * size) }),
        }
    }

    /// The distance between neighbours in row-major order over `axes`, if it is even. One element steps by 1.
    pub(crate) fn even_step(&self, axes: std::ops::Range<usize>) -> Option<isize> {
        let mut moving = axes.rev().filter(|&axis| self.shape[axis] != 1);
        let Some(last) = moving.next() else { return Some(1) };
        let mut expected = self.strides[last].wrapping_mul(self.shape[last] as isize);
        for axis in moving {
            if self.strides[axis] != expected {
                return None;
            }
            expected = expected.wrapping_mul(self.shape[axis] as isize);
        }
        Some(self.strides[last])
    }

    /// Fills `out` with the elements from the row-major position `first` on.
    pub(crate) fn copy_out(&self, first: usize, out: &mut [u8]) {
        with_word!(self.dtype, W => self.copy_words::<W>(first, bytemuck::cast_slice_mut(out)));
    }

    fn copy_words<W: bytemuck::Pod>(&self, mut position: usize, mut out: &mut [W]) {
        let words = self.span.cast::<W>();
        let row_len = self.shape.last().copied().unwrap_or(1);
        let step = self.strides.last().copied().unwrap_or(0);
        while !out.is_empty() {
            let start = self.locate(position);
            let len = out.len().min(row_len - position % row_len);
            let piece;
            (piece, out) = out.split_at_mut(len);
            match step {
                0 => piece.fill(words.get(start)),
                // SAFETY: with a step of 1 there are no gaps.
                1 => piece.copy_from_slice(unsafe { words.row(start, len) }),
                _ => (0..)
                    .zip(piece)
                    .for_each(|(at, word)| *word = words.get(start.wrapping_add_signed(at * step))),
            }
            position += len;
        }
    }

    /// The same view with one element on each axis that it `drops`.
    pub(crate) fn without_repeats(&self, drops: impl Fn(usize) -> bool) -> Self {
        let mut view = self.clone();
        for axis in (0..self.shape.len()).filter(|&axis| self.repeats_along(axis) && drops(axis)) {
            view.shape[axis] = 1;
            view.memo = None;
        }
        view
    }

    /// Whether it has several positions on an axis, all with the same elements.
    pub(crate) fn repeats_along(&self, axis: usize) -> bool {
        self.strides[axis] == 0 && self.shape[axis] > 1
    }

    /// The elements at one position on an axis, without that axis.
    pub(crate) fn at(&self, axis: usize, position: usize) -> Self {
        let mut view = TensorView { memo: None, ..self.clone() };
        view.shape.remove(axis);
        let stride = view.strides.remove(axis);
        if self.len() > 0 {
            view.offset = view.offset.wrapping_add_signed(position as isize * stride);
        }
        view
    }

    /// Where in the span the element at a row-major position lies.
    pub(super) fn locate(&self, mut position: usize) -> usize {
        let mut offset = self.offset;
        for (&size, &stride) in self.shape.iter().zip(&self.strides).rev() {
            offset = offset.wrapping_add_signed((position % size) as isize * stride);
            position /= size;
        }
        offset
    }

    /// Zeros in any shape, to stand for a tensor of which only the shape counts.
    pub(crate) fn zeros(shape: &[usize]) -> Result<Self> {
        limits::element_count(shape)?;
        Ok(TensorView {
            strides: smallvec::smallvec![0; shape.len()],
            ..TensorView::dense(DType::U8, shape, &[0])
        })
    }

    /// The view with its sizes of 1 stretched to those of `shape`, which has its rank.
    pub(crate) fn broadcast(&self, shape: &[usize]) -> Self {
        let strides =
            self.shape.iter().zip(&self.strides).map(|(&size, &stride)| if size == 1 { 0 } else { stride });
        TensorView { shape: shape.into(), strides: strides.collect(), memo: None, ..self.clone() }
    }

    /// A dense view of `bytes`.
    pub(crate) fn dense(dtype: DType, shape: &[usize], bytes: &'a [u8]) -> Self {
        let mut strides: PerAxis<isize> = smallvec::smallvec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis] as isize;
        }
        TensorView {
            dtype,
            shape: PerAxis::from_slice(shape),
            strides,
            offset: 0,
            span: bytes.into(),
            memo: None,
        }
    }

    /// # Safety
    /// As for [`TensorView::from_raw_parts`], whose checks must hold.
    pub(super) unsafe fn over(first: *const u8, dtype: DType, shape: &[usize], strides: &[isize]) -> Self {
        if shape.contains(&0) {
            return TensorView::dense(dtype, shape, bytemuck::cast_slice::<u64, u8>(&[]));
        }
        let mut before = 0;
        let mut after = 0;
        for (&size, &stride) in shape.iter().zip(strides) {
            let side = if stride < 0 { &mut before } else { &mut after };
            *side += (size - 1) * stride.unsigned_abs();
        }
        // SAFETY: the span reaches from the lowest element to the highest.
        let span =
            unsafe { Span::from_raw(first.sub(before * dtype.size()), (before + 1 + after) * dtype.size()) };
        TensorView {
            dtype,
            shape: PerAxis::from_slice(shape),
            strides: PerAxis::from_slice(strides),
            offset: before,
            span,
            memo: None,
        }
    }
}

impl<'a, T: Element, D: Dimension> From<&'a ArrayRef<T, D>> for TensorView<'a> {
    fn from(array: &'a ArrayRef<T, D>) -> Self {
        // SAFETY: an array's elements are aligned and initialised, and the borrow keeps them as they are.
        unsafe { TensorView::over(array.as_ptr().cast(), T::DTYPE, array.shape(), array.strides()) }
    }
}

impl<'a, S: ndarray::Data<Elem: Element>, D: Dimension> From<&'a ndarray::ArrayBase<S, D>>
    for TensorView<'a>
{
    fn from(array: &'a ndarray::ArrayBase<S, D>) -> Self {
        TensorView::from(&**array)
    }
}

impl<'a> From<&'a Tensor<'_>> for TensorView<'a> {
    fn from(tensor: &'a Tensor<'_>) -> Self {
        TensorView::dense(tensor.dtype, &tensor.shape, tensor.bytes())
    }
}

/// The derived one would copy the sizes one by one, which shows in a small call.
impl Clone for TensorView<'_> {
    fn clone(&self) -> Self {
        TensorView {
            shape: PerAxis::from_slice(&self.shape),
            strides: PerAxis::from_slice(&self.strides),
            ..*self
        }
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{} by {}", self.dtype, list(&self.shape), list(&self.strides))
    }
}
