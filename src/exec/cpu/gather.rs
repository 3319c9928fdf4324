//! The gather: each tile fills its own block of the output.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Cpu;
use super::blocks::{self, Block};
use super::load::copy_row;
use super::slots::{BLOCK, SlotReader, Window};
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
    let (indexing, table) = (&step.indexing, &registers[step.table]);
    let reader = SlotReader::new(&indexing.indices, &registers[indexing.indices.tensor]);
    // Blocks come with their columns innermost.
    let mut tiles = tiling.tiles();
    tiles.sort_by_key(|tile| (tile.groups.start, tile.updates.start, tile.columns.start));
    with_word!(table.dtype(), W => {
        let blocks = blocks::split(cast_slice_mut::<_, W>(out), [&tiling.groups, &tiling.updates, &tiling.columns]);
        let work = |window: &mut Window, (tile, block)| fill(indexing, window, cast_slice(table.bytes()), &tile, block);
        cpu.workers.for_each_with(tiles.into_iter().zip(blocks).collect(), || Ok(Window::new(reader)), work)
    })
}

fn fill<W: Pod>(
    indexing: &Indexing,
    window: &mut Window,
    table: &[W],
    tile: &Tile,
    mut block: Block<W>,
) -> Result<()> {
    let (Extent { slots, columns, updates, .. }, width) = (indexing.extent, tile.columns.len());
    let per_update = indexing.indices_per_update();
    let whole = tile.updates.len() == updates && (width == columns || per_update == 1);
    let useful_end = if whole { indexing.first_index(tile.groups.end - 1) + updates * per_update } else { 0 };
    let mut outcome = Ok(());
    blocks::for_each_piece(&mut block, |mut row, mut out| {
        while !out.is_empty() && outcome.is_ok() {
            let (group, update) =
                (tile.groups.start + row / tile.updates.len(), tile.updates.start + row % tile.updates.len());
            let first = indexing.first_index(group) + update * per_update;
            let table = table.get(group * slots * columns + tile.columns.start..).unwrap_or_default();
            let rows = if per_update > 1 {
                1
            } else {
                (tile.updates.end - update).min(out.len() / width).min(BLOCK)
            };
            let part;
            (part, out) = std::mem::take(&mut out).split_at_mut(rows * width);
            row += rows;
            outcome = match indexing.layout {
                IndexLayout::PerElement => {
                    (0..).step_by(BLOCK).zip(part.chunks_mut(BLOCK)).try_for_each(|(column, part)| {
                        let first = first + tile.columns.start + column;
                        for ((column, out), &slot) in (column..)
                            .zip(&mut *part)
                            .zip(window.get(first..first + width.min(column + BLOCK) - column, useful_end)?)
                        {
                            *out = if slot == SKIPPED {
                                W::zeroed()
                            } else {
                                table[slot as usize * columns + column]
                            };
                        }
                        Ok(())
                    })
                }
                _ => {
                    let useful_end = useful_end.max(first + tile.updates.end - update);
                    window
                        .get(first..first + rows, useful_end)
                        .map(|slots| copy_rows(table, columns, slots, width, part))
                }
            };
        }
    });
    outcome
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
