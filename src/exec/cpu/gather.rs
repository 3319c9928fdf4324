//! The gather: each tile fills its own block of the output.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ndarray::s;

use super::Cpu;
use super::blocks::{self, Block};
use super::load::copy_row;
use super::slots::SlotReader;
use super::walk::{Run, Walker};
use crate::error::Result;
use crate::exec::Registers;
use crate::machine::{prefetch_row, rows_ahead, vectorized};
use crate::program::{Extent, Gather, IndexLayout, Indexing, SKIPPED};
use crate::tensor::with_word;
use crate::tile::{Tile, Tiling};

pub(super) fn gather(
    cpu: &Cpu,
    step: &Gather,
    tiling: &Tiling,
    registers: &Registers,
    out: &mut [u8],
) -> Result<()> {
    let indexing = &step.indexing;
    let table = &super::map::dense_copy(cpu, &step.table, registers)?;
    let reader = SlotReader::new(&indexing.indices, &registers[indexing.indices.tensor]);
    // Blocks come with their columns innermost.
    let mut tiles = tiling.tiles();
    tiles.sort_by_key(|tile| (tile.groups.start, tile.updates.start, tile.columns.start));
    with_word!(table.dtype(), W => {
        let blocks = blocks::split(cast_slice_mut::<_, W>(out), [&tiling.groups, &tiling.updates, &tiling.columns]);
        let work = |walker: &mut Walker, (tile, block)| fill(indexing, walker, cast_slice(table.bytes()), &tile, block);
        cpu.workers.for_each_with(tiles.into_iter().zip(blocks).collect(), || Ok(Walker::new(indexing, reader)), work)
    })
}

fn fill<W: Pod>(
    indexing: &Indexing,
    walker: &mut Walker,
    table: &[W],
    tile: &Tile,
    mut block: Block<W>,
) -> Result<()> {
    if block.is_empty() {
        return Ok(());
    }
    let Extent { slots, columns, .. } = indexing.extent;
    let width = tile.columns.len();
    let per_element = indexing.layout == IndexLayout::PerElement;
    let mut shifted = Vec::new();
    walker.for_each_run(tile, slots * indexing.indices_per_update(), &mut |run| {
        let start = (tile.groups.start + run.groups.start) * slots * columns + tile.columns.start;
        // The table is empty if it has no slot, and then every index is skipped.
        let table = table.get(start + run.columns.start..).unwrap_or_default();
        let own = if per_element { run.columns.clone() } else { 0..width };
        let mut part = block.slice_mut(s![run.groups.clone(), run.updates.clone(), own]);
        if per_element {
            blocks::for_each_piece(&mut part, |_, out| copy_elements(table, columns, &run, out));
            return Ok(());
        }
        let mut rows = run.slots;
        if run.groups.len() > 1 {
            shifted.clear();
            // A skipped slot stays one.
            shifted
                .extend(run.slots.iter().zip(run.offsets).map(|(slot, &offset)| slot.saturating_add(offset)));
            rows = &shifted;
        }
        blocks::for_each_piece(&mut part, |row, out| copy_rows(table, columns, &rows[row..], width, out));
        Ok(())
    })
}

fn copy_elements<W: Pod>(table: &[W], stride: usize, run: &Run, out: &mut [W]) {
    for ((out, &slot), &offset) in out.iter_mut().zip(run.slots).zip(run.offsets) {
        *out = if slot == SKIPPED { W::zeroed() } else { table[slot as usize * stride + offset as usize] };
    }
}

fn copy_rows<W: Pod>(table: &[W], stride: usize, slots: &[u32], width: usize, out: &mut [W]) {
    match width {
        1 => copy_rows_of::<W, 1>(table, stride, slots, width, out),
        2 => copy_rows_of::<W, 2>(table, stride, slots, width, out),
        3 => copy_rows_of::<W, 3>(table, stride, slots, width, out),
        4 => copy_rows_of::<W, 4>(table, stride, slots, width, out),
        16 => copy_rows_of::<W, 16>(table, stride, slots, width, out),
        _ => copy_rows_of::<W, 0>(table, stride, slots, width, out),
    }
}

/// `WIDTH` is `width` if that is short and common, or else 0.
#[inline(never)]
fn copy_rows_of<W: Pod, const WIDTH: usize>(
    table: &[W],
    stride: usize,
    slots: &[u32],
    width: usize,
    out: &mut [W],
) {
    vectorized!({
        // Within the block, which would not see that a captured width is a constant.
        let width = if WIDTH == 0 { width } else { WIDTH };
        let ahead = rows_ahead(width * size_of::<W>());
        for (at, (&slot, out)) in slots.iter().zip(out.chunks_exact_mut(width)).enumerate() {
            if let (0 | 16, Some(&later)) = (WIDTH, slots.get(at + ahead)) {
                prefetch_row(table, (later as usize).wrapping_mul(stride), width);
            }
            match slot {
                SKIPPED => out.fill(W::zeroed()),
                _ => copy_row(&table[slot as usize * stride..][..width], out),
            }
        }
    });
}
