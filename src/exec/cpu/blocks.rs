//! Hands each tile its own block of an output, with no `unsafe` and no lock.

use ndarray::{ArrayViewMut3, Axis};

/// Part of a tensor `[groups, rows, columns]`.
pub(super) type Block<'a, T> = ArrayViewMut3<'a, T>;

/// Cuts at the boundaries given for each axis, and returns the blocks in row-major order.
pub(super) fn split<'a, T>(elements: &'a mut [T], cuts: [&[usize]; 3]) -> Vec<Block<'a, T>> {
    let shape = cuts.map(|cuts| cuts[cuts.len() - 1]);
    let mut blocks =
        vec![Block::from_shape(shape, elements).expect("the cuts end at the sizes of the output")];
    for (axis, cuts) in cuts.into_iter().enumerate().filter(|(_, cuts)| cuts.len() > 2) {
        for mut rest in std::mem::take(&mut blocks) {
            for ends in cuts.windows(2) {
                let block;
                (block, rest) = rest.split_at(Axis(axis), ends[1] - ends[0]);
                blocks.push(block);
            }
        }
    }
    blocks
}

/// Calls `visit` with each contiguous piece of a block, and the number of rows before it.
pub(super) fn for_each_piece<T>(block: &mut Block<T>, mut visit: impl FnMut(usize, &mut [T])) {
    if let Some(whole) = block.as_slice_mut() {
        return visit(0, whole);
    }
    let rows = block.len_of(Axis(1));
    for (group, mut matrix) in block.outer_iter_mut().enumerate() {
        match matrix.as_slice_mut() {
            Some(whole) => visit(group * rows, whole),
            None => (group * rows..)
                .zip(matrix.outer_iter_mut())
                .for_each(|(at, row)| row.into_slice().into_iter().for_each(|row| visit(at, row))),
        }
    }
}
