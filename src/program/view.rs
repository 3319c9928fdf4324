//! Strided views: symbolic while steps are made, and numbers when they run.

use std::ops::Range;

use super::Size;
use crate::size::Dim;

/// Where the elements of a shape lie in a flat tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View<S: Size = usize> {
    pub shape: Vec<S>,
    pub strides: Vec<S::Stride>,
    pub offset: S,
}

impl View {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements lie one after another, from `offset` on.
    pub fn is_contiguous(&self) -> bool {
        matches!(self.merged(0..self.shape.len())[..], [] | [(_, 1)])
    }

    /// The sizes and strides of `axes`, with neighbours that step as one merged and singletons left out.
    pub fn merged(&self, axes: Range<usize>) -> Vec<(usize, isize)> {
        let mut merged: Vec<(usize, isize)> = Vec::new();
        for (size, stride) in axes.map(|axis| (self.shape[axis], self.strides[axis])) {
            match merged.last_mut() {
                _ if size == 1 => {}
                Some(last) if last.1 == stride * size as isize => *last = (last.0 * size, stride),
                _ => merged.push((size, stride)),
            }
        }
        merged
    }
}

impl View<Dim> {
    pub fn row_major(shape: &[Dim]) -> View<Dim> {
        let mut strides = vec![Dim::ONE; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = &strides[axis] * &shape[axis];
        }
        View { shape: shape.to_vec(), strides, offset: Dim::ZERO }
    }

    pub fn len(&self) -> Dim {
        Dim::product(&self.shape)
    }

    /// Whether the elements surely lie one after another, from `offset` on.
    pub fn is_contiguous(&self) -> bool {
        self.even_step(0..self.shape.len()).is_some_and(|step| step.is(1))
    }

    /// The distance between neighbours in row-major order over `axes`, if it is surely even.
    pub fn even_step(&self, axes: Range<usize>) -> Option<Dim> {
        let axes = axes.rev().filter(|&axis| !self.shape[axis].is(1));
        let step = axes.clone().next().map_or(Dim::ONE, |axis| self.strides[axis].clone());
        let mut expected = step.clone();
        for axis in axes {
            if !self.strides[axis].same(&expected) {
                return None;
            }
            expected = &expected * &self.shape[axis];
        }
        Some(step)
    }

    /// Only a size that is surely 1 is stretched. A guard holds any other to be equal already.
    pub fn broadcast(&self, shape: &[Dim]) -> View<Dim> {
        let mut strides = vec![Dim::ZERO; shape.len() - self.shape.len()];
        for (size, stride) in self.shape.iter().zip(&self.strides) {
            strides.push(if size.is(1) { Dim::ZERO } else { stride.clone() });
        }
        View { shape: shape.to_vec(), strides, offset: self.offset.clone() }
    }

    pub fn permute(&self, order: &[usize]) -> View<Dim> {
        View {
            shape: order.iter().map(|&axis| self.shape[axis].clone()).collect(),
            strides: order.iter().map(|&axis| self.strides[axis].clone()).collect(),
            offset: self.offset.clone(),
        }
    }

    /// Keeps `len` elements of `axis`, `step` apart from `start` on.
    pub fn slice(mut self, axis: usize, start: &Dim, len: &Dim, step: i128) -> View<Dim> {
        self.shape[axis] = len.clone();
        self.offset = &self.offset + &(start * &self.strides[axis]);
        self.strides[axis] = &self.strides[axis] * &Dim::fixed(step);
        self
    }

    pub fn reverse(self, axis: usize) -> View<Dim> {
        let len = self.shape[axis].clone();
        self.slice(axis, &(&len - &Dim::ONE), &len, -1)
    }

    /// Adds an axis of size 1.
    pub fn with_axis(mut self, axis: usize) -> View<Dim> {
        self.shape.insert(axis, Dim::ONE);
        self.strides.insert(axis, Dim::ZERO);
        self
    }

    /// The leading corner of the given shape.
    pub fn corner(&self, shape: &[Dim]) -> View<Dim> {
        View { shape: shape.to_vec(), ..self.clone() }
    }
}
