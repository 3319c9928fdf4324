//! Hands each tile its own block of an output, with no `unsafe` and no lock.

use std::ops::Range;

use ndarray::{ArrayViewMut3, Axis};

/// Part of a tensor `[groups, rows, columns]`.
pub(super) enum Block<'a, T> {
    /// One after another, with the size of each axis.
    Dense(&'a mut [T], [usize; 3]),
    Strided(ArrayViewMut3<'a, T>),
}

/// Cuts at the boundaries given for each axis, and returns the blocks in row-major order.
pub(super) fn split<'a, T>(elements: &'a mut [T], cuts: [&[usize]; 3]) -> Vec<Block<'a, T>> {
    let shape = cuts.map(|cuts| cuts[cuts.len() - 1]);
    let whole = ArrayViewMut3::from_shape(shape, elements).expect("the cuts end at the sizes of the output");
    let mut views = vec![whole];
    for (axis, cuts) in cuts.into_iter().enumerate().filter(|(_, cuts)| cuts.len() > 2) {
        for mut rest in std::mem::take(&mut views) {
            for ends in cuts.windows(2) {
                let view;
                (view, rest) = rest.split_at(Axis(axis), ends[1] - ends[0]);
                views.push(view);
            }
        }
    }
    views.into_iter().map(Block::new).collect()
}

impl<'a, T> Block<'a, T> {
    fn new(view: ArrayViewMut3<'a, T>) -> Block<'a, T> {
        if !view.is_standard_layout() {
            return Block::Strided(view);
        }
        let shape = view.dim().into();
        Block::Dense(view.into_slice().unwrap_or_default(), shape)
    }

    pub fn shape(&self) -> [usize; 3] {
        match self {
            Block::Dense(_, shape) => *shape,
            Block::Strided(view) => view.dim().into(),
        }
    }

    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    pub fn groups(&mut self, groups: Range<usize>) -> Block<'_, T> {
        match self {
            Block::Dense(elements, [_, rows, columns]) => {
                let per_group = *rows * *columns;
                Block::Dense(
                    &mut elements[groups.start * per_group..groups.end * per_group],
                    [groups.len(), *rows, *columns],
                )
            }
            Block::Strided(view) => Block::new(view.slice_axis_mut(Axis(0), groups.into())),
        }
    }

    /// Calls `visit` with each contiguous piece, and the number of rows before it.
    pub fn for_each_piece(&mut self, visit: &mut dyn FnMut(usize, &mut [T])) {
        let view = match self {
            Block::Dense(elements, _) => return visit(0, elements),
            Block::Strided(view) => view,
        };
        let rows = view.len_of(Axis(1));
        for (group, mut matrix) in view.outer_iter_mut().enumerate() {
            if let Some(whole) = matrix.as_slice_mut() {
                visit(group * rows, whole);
                continue;
            }
            for (at, row) in (group * rows..).zip(matrix.outer_iter_mut()) {
                visit(at, row.into_slice().unwrap_or_default());
            }
        }
    }
}
