//! Dtypes and dense tensors.

mod array;
mod buffer;
mod dtype;
mod index;
mod memo;
mod memory;
mod number;
mod pool;
#[cfg(any(feature = "npy", feature = "onnx", feature = "safetensors"))]
mod raw;
mod scalar;
mod view;
mod view_mut;

use std::fmt;
use std::sync::Arc;

pub(crate) use buffer::Buffer;
pub use dtype::DType;
pub use index::Index;
pub(crate) use memo::Memo;
pub(crate) use memory::{Memory, Scratch};
pub use number::Element;
pub(crate) use number::{Number, with_integer, with_number, with_word};
pub use pool::release_memory;
pub(crate) use scalar::Scalar;
pub(crate) use view::PerAxis;
pub use view::TensorView;
pub use view_mut::TensorViewMut;

use crate::error::{Result, ensure, fault, list};
use crate::limits;

/// A dense row-major tensor that owns its elements or borrows them for `'a`.
///
/// It converts from ndarray's arrays and views with `into()`, and back with [`Tensor::view`] and
/// [`Tensor::into_array`]. None of these copies unless the array is strided, and neither does `clone`.
/// Two tensors are equal if their dtypes, shapes and bits are.
#[derive(Clone)]
pub struct Tensor<'a> {
    dtype: DType,
    shape: PerAxis<usize>,
    storage: Storage<'a>,
}

#[derive(Clone)]
enum Storage<'a> {
    Borrowed(&'a [u8]),
    Owned(Arc<Buffer>),
}

impl Tensor<'static> {
    /// A tensor that takes over `elements`, which are in row-major order.
    pub fn new<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Self> {
        let wanted = limits::element_count(shape)?;
        let given = elements.len();
        ensure!(wanted == given, Shape, "shape {} has {wanted} elements, but {given} are given", list(shape));
        Ok(Tensor::from(elements).reshaped(shape))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Tensor::from(vec![value]).reshaped(&[])
    }

    pub(crate) fn from_buffer(dtype: DType, shape: &[usize], buffer: Buffer) -> Self {
        Tensor { dtype, shape: shape.into(), storage: Storage::Owned(Arc::new(buffer)) }
    }

    /// Casts `values` to `dtype`. Should they be too few, zeros follow.
    pub(crate) fn from_scalars(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = Scalar>,
    ) -> Result<Self> {
        let mut buffer = Buffer::zeroed(dtype, limits::element_count(shape)?)?;
        let values = &mut values.into_iter() as &mut dyn Iterator<Item = Scalar>;
        with_number!(dtype, T => for (element, value) in buffer.as_mut_slice::<T>().iter_mut().zip(values) {
            *element = T::from_scalar(if dtype == DType::Bool { value.cast(dtype) } else { value });
        });
        Ok(Tensor::from_buffer(dtype, shape, buffer))
    }

    pub(crate) fn from_scalar(dtype: DType, value: Scalar) -> Self {
        let tensor = with_number!(dtype, T => Tensor::scalar(T::from_scalar(value.cast(dtype))));
        Tensor { dtype, ..tensor }
    }
}

impl<'a> Tensor<'a> {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some dimension is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements in row-major order. It is a `dtype` error if they are not of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(self.dtype == T::DTYPE, Dtype, "the tensor holds {}, not {}", self.dtype, T::DTYPE);
        bytemuck::checked::try_cast_slice(self.bytes()).map_err(|cause| fault!(Dtype, "{cause}"))
    }

    /// The bytes of the elements, to write to. They are copied first if they are borrowed or have a clone.
    pub fn as_bytes_mut(&mut self) -> Result<&mut [u8]> {
        let is_sole_owner =
            matches!(&mut self.storage, Storage::Owned(buffer) if Arc::strong_count(buffer) == 1);
        if !is_sole_owner {
            self.storage = self.borrowed().into_owned()?.storage;
        }
        let buffer = if let Storage::Owned(buffer) = &mut self.storage { Arc::get_mut(buffer) } else { None };
        Ok(buffer.map(Buffer::as_mut_slice).unwrap_or_default())
    }

    /// The same tensor, borrowed. A program never writes to a borrowed input.
    pub fn borrowed(&self) -> Tensor<'_> {
        Tensor { dtype: self.dtype, shape: self.shape.clone(), storage: Storage::Borrowed(self.bytes()) }
    }

    /// The same tensor with no lifetime, copied if it was borrowed.
    pub fn into_owned(self) -> Result<Tensor<'static>> {
        let Tensor { dtype, shape, storage } = self;
        let buffer = match storage {
            Storage::Owned(buffer) => buffer,
            Storage::Borrowed(bytes) => {
                let mut buffer = Buffer::zeroed(dtype, bytes.len() / dtype.size())?;
                buffer.as_mut_slice().copy_from_slice(bytes);
                Arc::new(buffer)
            }
        };
        Ok(Tensor { dtype, shape, storage: Storage::Owned(buffer) })
    }

    pub(crate) fn from_bytes(dtype: DType, shape: &[usize], bytes: &'a [u8]) -> Self {
        // An empty slice of bytes need not be aligned for anything.
        let bytes = if bytes.is_empty() { bytemuck::cast_slice::<u64, u8>(&[]) } else { bytes };
        Tensor { dtype, shape: shape.into(), storage: Storage::Borrowed(bytes) }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Borrowed(bytes) => bytes,
            Storage::Owned(buffer) => buffer.as_slice(),
        }
    }

    /// The elements as any number of their size.
    pub(crate) fn numbers<T: Number>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    pub(crate) fn get(&self, position: usize) -> Scalar {
        with_number!(self.dtype, T => self.numbers::<T>()[position].to_scalar())
    }

    pub(crate) fn scalars(&self) -> impl Iterator<Item = Scalar> {
        (0..self.len()).map(|position| self.get(position))
    }

    /// A scalar repeated to fill `shape`. Any other tensor stays as it is.
    pub(crate) fn filled_to(&self, shape: &[usize]) -> Result<Self> {
        if self.shape.is_empty() {
            Tensor::from_scalars(self.dtype, shape, std::iter::repeat(self.get(0)))
        } else {
            Ok(self.clone())
        }
    }

    pub(crate) fn reshaped(mut self, shape: &[usize]) -> Self {
        debug_assert_eq!(self.len(), shape.iter().product::<usize>());
        self.shape = PerAxis::from_slice(shape);
        self
    }

    /// What tells its elements from all others, unless they are borrowed.
    pub(crate) fn identity(&self) -> Option<std::sync::Weak<Buffer>> {
        match &self.storage {
            Storage::Borrowed(_) => None,
            Storage::Owned(buffer) => Some(Arc::downgrade(buffer)),
        }
    }

    /// The buffer, if nothing else can see it.
    pub(crate) fn into_buffer(self) -> Result<Buffer, Self> {
        let Storage::Owned(buffer) = self.storage else { return Err(self) };
        Arc::try_unwrap(buffer).map_err(|shared| Tensor { storage: Storage::Owned(shared), ..self })
    }
}

impl<T: Element> From<Vec<T>> for Tensor<'static> {
    fn from(elements: Vec<T>) -> Self {
        let len = elements.len();
        Tensor::from_buffer(T::DTYPE, &[len], Buffer::from_vec(T::into_words(elements), 0..len))
    }
}

impl<'a, T: Element> From<&'a [T]> for Tensor<'a> {
    fn from(elements: &'a [T]) -> Self {
        let storage = Storage::Borrowed(bytemuck::cast_slice(elements));
        Tensor { dtype: T::DTYPE, shape: smallvec::smallvec![elements.len()], storage }
    }
}

impl PartialEq for Tensor<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && self.bytes() == other.bytes()
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 64;
        let more = if self.len() > SHOWN { " ..." } else { "" };
        write!(f, "{}{} {}{more}", self.dtype, list(&self.shape), list(self.scalars().take(SHOWN)))
    }
}

/// The coordinates of the element at a row-major `position`.
pub(crate) fn coordinates(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut coordinates = vec![0; shape.len()];
    for (coordinate, &size) in coordinates.iter_mut().zip(shape).rev() {
        (*coordinate, position) = (position % size.max(1), position / size.max(1));
    }
    coordinates
}
