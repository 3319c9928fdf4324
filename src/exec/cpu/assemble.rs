//! Writes dense pieces to strided places of an output.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::error::Result;
use crate::exec::Registers;
use crate::kernel::Cpu;
use crate::kernel::load::{copy_row, locate};
use crate::program::{Assemble, View};
use crate::tensor::{DType, with_word};
use crate::workers::Workers;

/// The bytes that are worth a task of their own in a plain copy.
const GRAIN: usize = 8 * Workers::GRAIN;

pub(super) fn assemble(
    cpu: &Cpu,
    step: &Assemble,
    dtype: DType,
    registers: &Registers,
    out: &mut [u8],
    in_place: bool,
) -> Result<()> {
    let mut base = step.base.filter(|_| !in_place).map(|base| registers[base].bytes());
    for (piece, place) in step.pieces.iter().filter(|(_, place)| place.len() > 0) {
        let piece = registers[*piece].bytes();
        // The first piece brings the base with it.
        let base = base.take();
        with_word!(dtype, W => write::<W>(cpu, base.map(cast_slice), cast_slice(piece), place, cast_slice_mut(out))?);
    }
    base.map_or(Ok(()), |base| copy(cpu, base, out))
}

/// Copies `base` first, if there is one: where it can, a part at a time, which then is in cache for the piece.
fn write<W: Pod + Send + Sync>(
    cpu: &Cpu,
    base: Option<&[W]>,
    piece: &[W],
    place: &View,
    out: &mut [W],
) -> Result<()> {
    let axes = place.merged(0..place.shape.len());
    let Some(stride) = outer_stride(&axes) else {
        base.map_or(Ok(()), |base| copy(cpu, base, out))?;
        write_rows(piece, place.offset, &axes, out);
        return Ok(());
    };
    let count = axes[0].0;
    let at_once = (GRAIN / size_of::<W>() / stride).max(1);
    let reached = place.offset..out.len().min(place.offset + count * stride);
    if let Some(base) = base {
        copy(cpu, &base[..reached.start], &mut out[..reached.start])?;
        copy(cpu, &base[reached.end..], &mut out[reached.end..])?;
    }
    let parts = out[reached.clone()].chunks_mut(at_once * stride);
    let tasks = parts.zip(piece.chunks(at_once * (piece.len() / count))).enumerate().collect();
    cpu.workers.for_each(tasks, |(part, (out, piece)): (usize, (&mut [W], &[W]))| {
        if let Some(base) = base {
            out.copy_from_slice(&base[reached.start + part * at_once * stride..][..out.len()]);
        }
        write_rows(piece, 0, &axes, out);
        Ok(())
    })
}

/// The stride of the first axis, if all that one step along it writes lies before the next.
fn outer_stride(axes: &[(usize, isize)]) -> Option<usize> {
    let (&(_, outer), inner) = axes.split_first()?;
    let rises = inner.iter().all(|&(_, stride)| stride > 0);
    let last: isize = inner.iter().map(|&(size, stride)| (size as isize - 1) * stride).sum();
    (rises && last < outer).then_some(outer as usize)
}

/// The piece may end early on the first axis.
fn write_rows<W: Pod>(piece: &[W], offset: usize, axes: &[(usize, isize)], out: &mut [W]) {
    let (&(len, stride), outer) = axes.split_last().unwrap_or((&(1, 1), &[]));
    let (&(rows, row_stride), planes) = outer.split_last().unwrap_or((&(1, 0), &[]));
    for (plane, piece) in piece.chunks(rows * len).enumerate() {
        let mut start = offset.wrapping_add_signed(locate(plane, planes).1);
        for row in piece.chunks(len) {
            match stride {
                1 => copy_row(row, &mut out[start..][..row.len()]),
                _ => {
                    (0..).zip(row).for_each(|(at, &word)| out[start.wrapping_add_signed(at * stride)] = word)
                }
            }
            start = start.wrapping_add_signed(row_stride);
        }
    }
}

fn copy<W: Pod + Send + Sync>(cpu: &Cpu, from: &[W], to: &mut [W]) -> Result<()> {
    let len = GRAIN / size_of::<W>();
    cpu.workers.for_each(from.chunks(len).zip(to.chunks_mut(len)).collect(), |(from, to)| {
        to.copy_from_slice(from);
        Ok(())
    })
}
