//! Short names for the ops that gradients and expansions add most often.

use std::ops::Range;

use super::{Fragment, Op, Operand};
use crate::tensor::{DType, Scalar, Tensor};

impl Fragment {
    pub(crate) fn constant(&self, tensor: Tensor<'static>) -> Operand {
        self.add(Op::new("Constant").with("value", tensor), [])
    }

    pub(crate) fn scalar(&self, value: Scalar, dtype: DType) -> Operand {
        self.constant(Tensor::from_scalar(dtype, value))
    }

    pub(crate) fn integer(&self, value: i64) -> Operand {
        self.constant(Tensor::scalar(value))
    }

    pub(crate) fn integers(&self, values: impl IntoIterator<Item = i64>) -> Operand {
        self.constant(Vec::from_iter(values).into())
    }

    pub(crate) fn axes(&self, axes: impl IntoIterator<Item = usize>) -> Operand {
        self.integers(axes.into_iter().map(|axis| axis as i64))
    }

    pub(crate) fn shape(&self, value: Operand) -> Operand {
        self.add("Shape", [value])
    }

    /// Part of the shape of `value`.
    pub(crate) fn dims(&self, value: Operand, axes: Range<usize>) -> Operand {
        self.add(Op::new("Shape").with("start", axes.start).with("end", axes.end), [value])
    }

    /// The size of one axis, as a scalar.
    pub(crate) fn size(&self, value: Operand, axis: usize) -> Operand {
        self.add("Squeeze", [self.dims(value, axis..axis + 1), self.axes([0])])
    }

    pub(crate) fn concat(&self, axis: usize, pieces: impl IntoIterator<Item = Operand>) -> Operand {
        self.add(Op::new("Concat").with("axis", axis), pieces)
    }

    /// The shape of `value`, of the given rank, with the one-element vector `size` on `axis`.
    pub(crate) fn shape_with(&self, value: Operand, rank: usize, axis: usize, size: Operand) -> Operand {
        self.concat(0, [self.dims(value, 0..axis), size, self.dims(value, axis + 1..rank)])
    }

    pub(crate) fn reshape(&self, value: Operand, shape: Operand) -> Operand {
        self.add(Op::new("Reshape").with("allowzero", true), [value, shape])
    }

    pub(crate) fn unsqueeze(&self, value: Operand, axes: impl IntoIterator<Item = usize>) -> Operand {
        let axes = Vec::from_iter(axes);
        if axes.is_empty() { value } else { self.add("Unsqueeze", [value, self.axes(axes)]) }
    }

    /// Lays a vector along `axis` of `rank` axes.
    pub(crate) fn along(&self, vector: Operand, axis: usize, rank: usize) -> Operand {
        self.unsqueeze(vector, (0..rank).filter(|&other| other != axis))
    }

    pub(crate) fn slice(&self, value: Operand, axis: usize, start: i64, end: i64) -> Operand {
        self.add("Slice", [value, self.integers([start]), self.integers([end]), self.axes([axis])])
    }

    pub(crate) fn transpose(&self, value: Operand, order: Vec<usize>) -> Operand {
        self.add(Op::new("Transpose").with("perm", order), [value])
    }

    /// `0, 1, ..., count - 1`
    pub(crate) fn iota(&self, count: Operand) -> Operand {
        self.add("Range", [self.integer(0), count, self.integer(1)])
    }

    pub(crate) fn cast(&self, value: Operand, dtype: DType) -> Operand {
        self.add(Op::new("Cast").with("to", dtype), [value])
    }

    /// A cast that is left out where it would change nothing.
    pub(crate) fn convert(&self, value: Operand, from: DType, to: DType) -> Operand {
        if from == to { value } else { self.cast(value, to) }
    }

    pub(crate) fn expand_like(&self, value: Operand, like: Operand) -> Operand {
        self.add("Expand", [value, self.shape(like)])
    }

    pub(crate) fn zeros_like(&self, like: Operand, dtype: DType) -> Operand {
        self.expand_like(self.number(0.0, dtype), like)
    }

    /// `value` where `condition` holds, else 0. Unlike a product with a mask, it stops a NaN.
    pub(crate) fn keep(&self, condition: Operand, value: Operand, dtype: DType) -> Operand {
        self.add("Where", [condition, value, self.number(0.0, dtype)])
    }

    pub(crate) fn is_nan(&self, value: Operand) -> Operand {
        self.add("Not", [self.add("Equal", [value, value])])
    }

    /// Whether `candidate` is the maximum or minimum `best`, which any NaN among the candidates is.
    pub(crate) fn attains(&self, candidate: Operand, best: Operand) -> Operand {
        self.add("Or", [self.add("Equal", [candidate, best]), self.is_nan(candidate)])
    }
}
