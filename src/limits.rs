//! The limits past which strew refuses at once. `docs/limits.md` states them for users.

use crate::error::{Result, ensure, fault, list};

pub(crate) const RANK: usize = 32;
pub(crate) const JSON_NESTING: usize = 128;
pub(crate) const ELEMENTS: usize = isize::MAX as usize;
/// Slots, and indices, of one group of a scatter or gather: kernels count them in 32 bits.
pub(crate) const SLOTS: usize = i32::MAX as usize;
/// The gradient of a scan takes up to the cube of this in nodes.
pub(crate) const SCAN_OPERANDS: usize = 36;
/// The elements of one array of a combinator's body, and the scalars that the whole body computes.
pub(crate) const BODY_ARRAY: usize = 512;
pub(crate) const BODY_NODES: usize = 1 << 13;
pub(crate) const TILES: usize = 1 << 16;
pub(crate) const THREADS: usize = 1 << 10;

/// Far more than built-in ops nest. It stops a custom op that lowers to itself.
const EXPANSION_DEPTH: usize = 64;

pub(crate) fn check_expansion_depth(op: &str, depth: usize) -> Result<()> {
    ensure!(depth < EXPANSION_DEPTH, Limit, "{op} lowers through more than {EXPANSION_DEPTH} levels of ops");
    Ok(())
}

pub(crate) fn check_output_count(count: usize) -> Result<()> {
    const MOST: usize = 1 << 20;
    ensure!(count <= MOST, Limit, "{count} outputs are above the limit of {MOST}");
    Ok(())
}

pub(crate) fn check_rank(rank: usize) -> Result<()> {
    ensure!(rank <= RANK, Limit, "rank {rank} is above the limit of {RANK}");
    Ok(())
}

/// The number of elements of a shape. Empty dimensions count as 1 towards the limit, so that no product
/// of any of the dimensions can overflow.
pub(crate) fn element_count(shape: &[usize]) -> Result<usize> {
    check_rank(shape.len())?;
    let mut is_empty = false;
    let bound = shape.iter().try_fold(1usize, |count, &size| {
        is_empty |= size == 0;
        count.checked_mul(size.max(1))
    });
    match bound {
        Some(count @ ..=ELEMENTS) => Ok(if is_empty { 0 } else { count }),
        _ => Err(fault!(
            Limit,
            "shape {} has more than 2^63 - 1 elements, with a size of 0 counted as 1",
            list(shape)
        )),
    }
}

/// Refuses a need for more memory than is `allowed`.
pub(crate) fn check_memory(needed: u128, allowed: usize) -> Result<()> {
    ensure!(
        needed <= allowed as u128,
        Limit,
        "{needed} bytes of memory are needed, and the limit is {allowed}"
    );
    Ok(())
}
