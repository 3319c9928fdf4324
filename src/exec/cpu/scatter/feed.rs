//! Brings a batch's updates to the kernel: where they lie if it can, and else computed into scratch.

use std::ops::Range;

use bytemuck::{Pod, cast_slice};

use super::stream::Batch;
use crate::error::Result;
use crate::exec::Registers;
use crate::exec::cpu::evaluate::Evaluator;
use crate::exec::cpu::load::{Loader, Rows};
use crate::exec::cpu::pieces;
use crate::program::{Binary, IndexLayout, Instruction, Read, Record, Reduction, SKIPPED, Scatter, View};
use crate::tensor::{Buffer, DType};

/// The updates of a batch: entry `i` is the row of `data` that starts at `rows[i] * stride`.
pub(super) struct Feed<'a, T> {
    pub data: &'a [T],
    pub stride: usize,
    pub rows: Rows<'a>,
    /// If not empty, each row is cut into as many equal pieces as it has scales here, and multiplied by them.
    pub scales: &'a [T],
}

impl<'a> Feed<'a, u8> {
    pub fn cast<T: Pod>(&self) -> Feed<'a, T> {
        Feed {
            data: cast_slice(self.data),
            stride: self.stride,
            rows: self.rows.clone(),
            scales: if self.scales.is_empty() { &[] } else { cast_slice(self.scales) },
        }
    }
}

pub(super) struct Feeder<'a> {
    step: &'a Scatter,
    registers: &'a Registers<'a>,
    row_axes: usize,
    direct: Option<Direct<'a>>,
    evaluator: Option<Evaluator<'a>>,
    scratch: Buffer,
    gathered: Vec<u32>,
}

/// Updates that are rows of a tensor, perhaps gathered and perhaps scaled: message passing.
struct Direct<'a> {
    rows: Loader<'a>,
    stride: usize,
    /// With the number of scales in a row.
    scales: Option<(Loader<'a>, usize)>,
}

impl<'a> Feeder<'a> {
    /// The elements that are computed at once, if rows are no longer.
    const STAGED: usize = 4096;

    pub fn new(step: &'a Scatter, registers: &'a Registers) -> Result<Feeder<'a>> {
        let row_axes = if step.indexing.layout == IndexLayout::PerElement {
            step.updates.shape.len()
        } else {
            step.row_axes
        };
        let direct = Direct::new(step, row_axes, registers);
        let scratch = Buffer::zeroed(DType::U64, 0)?;
        Ok(Feeder { step, registers, row_axes, direct, evaluator: None, scratch, gathered: Vec::new() })
    }

    /// `base` is the entry that the batch counts from.
    pub fn for_each_feed(
        &mut self,
        base: usize,
        batch: &Batch,
        columns: Range<usize>,
        visit: &mut dyn FnMut(&Batch, &Feed<u8>),
    ) -> Result<()> {
        let size = self.step.updates.dtype().size();
        let absolute = match batch.sources {
            Rows::Run(ref rows) => Rows::Run(base + rows.start..base + rows.end),
            Rows::List { rows, .. } => Rows::List { base, rows },
        };
        let is_whole = columns.len() == self.step.indexing.extent.columns;
        if let Some(Direct { rows: loader, stride, scales }) = self
            .direct
            .as_mut()
            .filter(|direct| is_whole || direct.scales.as_ref().is_none_or(|scales| scales.1 == 1))
        {
            let mut rows = absolute.clone();
            if let Some(slots) = loader.slots {
                absolute.map_into(&mut self.gathered, |row| slots[row]);
                rows = Rows::List { base: 0, rows: &self.gathered };
            }
            if self.gathered.iter().fold(0, |greatest, &slot| greatest.max(slot)) != SKIPPED {
                let mut staged: &[u8] = &[];
                if let Some((scales, pieces)) = scales {
                    let out = room(&mut self.scratch, absolute.len() * *pieces * size)?;
                    scales.load(&absolute, &(0..*pieces), out);
                    staged = out;
                }
                visit(
                    batch,
                    &Feed {
                        data: &loader.data[(loader.offset + columns.start) * size..],
                        stride: *stride,
                        rows,
                        scales: staged,
                    },
                );
                return Ok(());
            }
        }

        let evaluator = match &mut self.evaluator {
            Some(evaluator) => evaluator,
            empty => empty.insert(Evaluator::new(&self.step.updates, self.row_axes, self.registers)?),
        };
        let at_once = (Self::STAGED / columns.len()).max(1);
        for part in pieces(0..absolute.len(), at_once) {
            let data = room(&mut self.scratch, part.len() * columns.len() * size)?;
            evaluator.evaluate(&absolute.part(part.start..absolute.len()), columns.clone(), data)?;
            visit(
                &batch.part(part.clone()),
                &Feed { data, stride: columns.len(), rows: Rows::Run(0..part.len()), scales: &[] },
            );
        }
        Ok(())
    }
}

fn room(scratch: &mut Buffer, bytes: usize) -> Result<&mut [u8]> {
    if scratch.as_slice::<u8>().len() < bytes {
        *scratch = Buffer::zeroed(DType::U64, bytes.div_ceil(4))?;
    }
    Ok(&mut scratch.as_mut_slice()[..bytes])
}

impl<'a> Direct<'a> {
    fn new(step: &Scatter, row_axes: usize, registers: &'a Registers) -> Option<Direct<'a>> {
        use Instruction::Input;
        let updates = &step.updates;
        let with_rows = |read: &Read, scales| {
            let rows = Loader::new(read, row_axes, registers);
            let stride = match rows.row_axes[..] {
                [] => 0,
                [(_, stride)] => usize::try_from(stride).ok()?,
                _ => return None,
            };
            rows.has_dense_columns().then_some(Direct { rows, stride, scales })
        };
        let sums =
            matches!(step.reduction, Reduction::Sum | Reduction::Mean) && step.record == Record::Nothing;
        match updates.expr.instructions[..] {
            [(Input(0), _)] => with_rows(&updates.reads[0], None),
            [(Input(0), _), (Input(1), _), (Instruction::Binary(Binary::Mul, 0, 1), dtype)]
                if sums && dtype.is_float() =>
            {
                [[0, 1], [1, 0]].into_iter().find_map(|[rows, scales]| {
                    let (scales, pieces) = scales_of(&updates.reads[scales], row_axes)?;
                    with_rows(&updates.reads[rows], Some((Loader::new(&scales, row_axes, registers), pieces)))
                })
            }
            _ => None,
        }
    }
}

/// The read without the trailing axes along which it repeats, if a row has few elements left.
fn scales_of(read: &Read, row_axes: usize) -> Option<(Read, usize)> {
    const LEAST_PIECE: usize = 4;
    let View { shape, strides, offset } = &read.view;
    let kept = (row_axes..shape.len())
        .rfind(|&axis| strides[axis] != 0 && shape[axis] != 1)
        .map_or(row_axes, |axis| axis + 1);
    let pieces: usize = shape[row_axes..kept].iter().product();
    let view = View { shape: shape[..kept].to_vec(), strides: strides[..kept].to_vec(), offset: *offset };
    (pieces == 1 || shape[kept..].iter().product::<usize>() >= LEAST_PIECE)
        .then(|| (Read { view, ..read.clone() }, pieces))
}
