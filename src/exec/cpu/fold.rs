//! Reductions and scans. Every chunk of every sequence is a lane, so a single long axis is as parallel and
//! as vectorised as many short ones. [`Fold`] fixes the grouping, and nothing here can change it.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::evaluate::Evaluator;
use super::lanes::{Lanes, fill};
use super::load::Rows;
use super::{Cpu, Workers};
use crate::error::Result;
use crate::exec::Registers;
use crate::program::{Fold, Scan};
use crate::tensor::{Buffer, DType, with_word};

const CHUNK: usize = Fold::CHUNK;
/// Few enough that the chunks of all lanes stay in the nearest cache while they are folded.
const LANES: usize = 256;

/// For each operand of the body, its elements. An output that nobody reads is empty.
type Inputs<'a> = [&'a [u8]];
type Outputs<'a> = Vec<&'a mut [u8]>;

pub(super) fn fold(cpu: &Cpu, step: &Fold, registers: &Registers, kept: Outputs) -> Result<()> {
    let mut outputs: Outputs = step.inputs.iter().map(|_| Default::default()).collect();
    step.kept.iter().zip(kept).for_each(|(&operand, output)| outputs[operand] = output);
    let folder = Folder { cpu, step, dtypes: step.inputs.iter().map(|input| input.dtype()).collect() };
    let layout = Layout { outer: step.outer, len: step.len, inner: step.inner };
    if step.len == 0 {
        step.kept.iter().for_each(|&at| fill(outputs[at], folder.dtypes[at], step.neutral[at]));
        return Ok(());
    }
    let stored = |input: &crate::program::Source| {
        let (tensor, view) = input.as_view().filter(|(_, view)| view.is_contiguous())?;
        Some(
            &registers[tensor].bytes()[view.offset * input.dtype().size()..]
                [..view.len() * input.dtype().size()],
        )
    };
    match (step.inputs.iter().map(stored).collect::<Option<Vec<_>>>(), step.scan) {
        (Some(inputs), Some(scan)) => folder.scan(layout, &inputs, scan, outputs),
        (Some(inputs), None) => folder.reduce(layout, &inputs, outputs),
        (None, _) => folder.reduce_unstored(registers, outputs.remove(0)),
    }
}

#[derive(Clone, Copy)]
struct Layout {
    outer: usize,
    len: usize,
    inner: usize,
}

impl Layout {
    fn chunks(self) -> usize {
        self.len.div_ceil(CHUNK)
    }

    /// The layout of the chunks' totals.
    fn totals(self) -> Layout {
        Layout { len: self.chunks(), ..self }
    }

    /// Where a chunk starts, counting chunks through all sequences.
    fn start(self, chunk: usize) -> usize {
        (chunk / self.chunks() * self.len + chunk % self.chunks() * CHUNK) * self.inner
    }

    /// Ranges of chunks that are worth a task each.
    fn tasks(self) -> impl Iterator<Item = Range<usize>> {
        let (count, at_once) =
            (self.outer * self.chunks(), (Workers::GRAIN / (self.len.min(CHUNK) * self.inner)).max(1));
        (0..count).step_by(at_once).map(move |first| first..count.min(first + at_once))
    }

    /// Groups the lanes of some chunks into batches whose chunks are equally long.
    fn for_each_batch(self, chunks: Range<usize>, mut visit: impl FnMut(&Batch) -> Result<()>) -> Result<()> {
        let (count, last_len) = (self.chunks(), (self.len - 1) % CHUNK + 1);
        for column in (0..self.inner).step_by(LANES) {
            let width = LANES.min(self.inner - column);
            let mut batches = [CHUNK, last_len].map(|steps| Batch {
                steps,
                width,
                starts: vec![],
                totals: vec![],
                places: vec![],
            });
            let (mut place, mut start) = (chunks.start % count, self.start(chunks.start));
            for chunk in chunks.clone() {
                let batch = &mut batches[usize::from(place + 1 == count && last_len != CHUNK)];
                batch.starts.push(start + column);
                batch.totals.push(chunk * self.inner + column);
                batch.places.push(place);
                (place, start) =
                    (if place + 1 == count { 0 } else { place + 1 }, start + batch.steps * self.inner);
                if batch.lanes() + width > LANES {
                    visit(batch)?;
                    [&mut batch.starts, &mut batch.totals, &mut batch.places]
                        .into_iter()
                        .for_each(Vec::clear);
                }
            }
            batches.iter().filter(|batch| batch.lanes() > 0).try_for_each(&mut visit)?;
        }
        Ok(())
    }
}

/// Runs of `width` neighbouring lanes.
struct Batch {
    steps: usize,
    width: usize,
    /// For each run: where its elements start, where its total goes, and which chunk of its sequence it is.
    starts: Vec<usize>,
    totals: Vec<usize>,
    places: Vec<usize>,
}

impl Batch {
    fn lanes(&self) -> usize {
        self.starts.len() * self.width
    }
}

struct Folder<'a> {
    cpu: &'a Cpu,
    step: &'a Fold,
    dtypes: Vec<DType>,
}

impl Folder<'_> {
    fn reduce(&self, layout: Layout, inputs: &Inputs, outputs: Outputs) -> Result<()> {
        if layout.chunks() == 1 {
            return self.write_totals(layout, inputs, self.step.seeded, outputs);
        }
        let totals = self.totals(layout, inputs)?;
        self.reduce(layout.totals(), &totals.iter().map(Buffer::as_slice).collect::<Vec<_>>(), outputs)
    }

    /// Computes a few rows at a time, and reduces them while they are in cache.
    fn reduce_unstored(&self, registers: &Registers, out: &mut [u8]) -> Result<()> {
        let (source, len, dtype) = (&self.step.inputs[0], self.step.len, self.dtypes[0]);
        let row_axes = (0..=source.shape.len())
            .rfind(|&axis| source.shape[axis..].iter().product::<usize>() == len)
            .unwrap_or(0);
        let rows_at_once = (Workers::GRAIN / 2 / len).clamp(1, self.step.outer);
        let tasks = (0..).step_by(rows_at_once).zip(out.chunks_mut(rows_at_once * dtype.size())).collect();
        let prepare = || {
            Ok((Evaluator::new(source, row_axes, registers)?, self.cpu.pool.take(dtype, rows_at_once * len)?))
        };
        self.cpu.workers.for_each_with(
            tasks,
            prepare,
            |(evaluator, rows), (first, out): (usize, &mut [u8])| {
                let (outer, rows) = (out.len() / dtype.size(), &mut rows.as_mut_slice()[..out.len() * len]);
                evaluator.evaluate(&Rows::Run(first..first + outer), 0..len, rows)?;
                self.reduce(Layout { outer, len, inner: 1 }, &[rows], vec![out])
            },
        )
    }

    fn scan(&self, layout: Layout, inputs: &Inputs, scan: Scan, outputs: Outputs) -> Result<()> {
        let mut carries = Vec::new();
        if layout.chunks() > 1 {
            let totals = self.totals(layout, inputs)?;
            carries = self.buffers(layout.totals())?;
            let (totals, out) =
                (totals.iter().map(Buffer::as_slice), carries.iter_mut().map(Buffer::as_mut_slice));
            self.scan(
                layout.totals(),
                &totals.collect::<Vec<_>>(),
                Scan { exclusive: true, ..scan },
                out.collect(),
            )?;
        }
        let carries: Vec<&[u8]> = carries.iter().map(Buffer::as_slice).collect();
        let first_place = if scan.reverse { layout.chunks() - 1 } else { 0 };
        self.for_each_task(
            layout,
            outputs,
            |chunk| layout.start(chunk),
            |machine, batch, outputs, base| {
                let (carry, next) =
                    if scan.reverse { (Side::Right, Side::Left) } else { (Side::Left, Side::Right) };
                match carries[..] {
                    [] => machine.set_neutral(carry, batch.lanes()),
                    _ => machine.load(carry, &carries, &batch.totals, 0, batch.width),
                }
                for turn in 0..batch.steps {
                    let offset = (if scan.reverse { batch.steps - 1 - turn } else { turn }) * layout.inner;
                    let store = |machine: &Machine, outputs: &mut Outputs| {
                        machine.store(carry, outputs, &batch.starts, offset.wrapping_sub(base), batch.width)
                    };
                    if scan.exclusive {
                        store(machine, outputs);
                    }
                    machine.load(next, inputs, &batch.starts, offset, batch.width);
                    // A sequence's first element has nothing before it, not even the neutral element.
                    let fresh = (0..batch.places.len())
                        .filter(|&run| batch.places[run] == first_place)
                        .map(|run| run * batch.width..(run + 1) * batch.width);
                    let fresh: Vec<_> =
                        if turn == 0 && !self.step.seeded { fresh.collect() } else { Vec::new() };
                    machine.combine_into(carry, batch.lanes(), &fresh)?;
                    if !scan.exclusive {
                        store(machine, outputs);
                    }
                }
                Ok(())
            },
        )
    }

    fn totals(&self, layout: Layout, inputs: &Inputs) -> Result<Vec<Buffer>> {
        let mut totals = self.buffers(layout.totals())?;
        self.write_totals(layout, inputs, false, totals.iter_mut().map(Buffer::as_mut_slice).collect())?;
        Ok(totals)
    }

    fn write_totals(&self, layout: Layout, inputs: &Inputs, seeded: bool, outputs: Outputs) -> Result<()> {
        self.for_each_task(
            layout,
            outputs,
            |chunk| chunk * layout.inner,
            |machine, batch, outputs, base| {
                match seeded {
                    true => machine.set_neutral(Side::Left, batch.lanes()),
                    false => machine.load(Side::Left, inputs, &batch.starts, 0, batch.width),
                }
                for turn in usize::from(!seeded)..batch.steps {
                    machine.load(Side::Right, inputs, &batch.starts, turn * layout.inner, batch.width);
                    machine.combine_into(Side::Left, batch.lanes(), &[])?;
                }
                machine.store(Side::Left, outputs, &batch.totals, base.wrapping_neg(), batch.width);
                Ok(())
            },
        )
    }

    /// Gives each task its part of the outputs, which starts at the element `base` of its first chunk.
    fn for_each_task(
        &self,
        layout: Layout,
        mut outputs: Outputs,
        base: impl Fn(usize) -> usize + Sync,
        work: impl Fn(&mut Machine, &Batch, &mut Outputs, usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let mut tasks = Vec::new();
        for chunks in layout.tasks() {
            let elements = base(chunks.end) - base(chunks.start);
            let parts = outputs
                .iter_mut()
                .zip(&self.dtypes)
                .map(|(rest, dtype)| rest.split_off_mut(..elements * dtype.size()).unwrap_or_default());
            tasks.push((chunks, parts.collect::<Outputs>()));
        }
        let lanes = LANES.min(layout.outer * layout.chunks() * layout.inner);
        let prepare =
            || Ok(Machine { lanes: Lanes::new(&self.step.body, lanes)?, folder: self, staged: Vec::new() });
        self.cpu.workers.for_each_with(tasks, prepare, |machine, (chunks, mut outputs)| {
            layout.for_each_batch(chunks.clone(), |batch| {
                work(machine, batch, &mut outputs, base(chunks.start))
            })
        })
    }

    fn buffers(&self, layout: Layout) -> Result<Vec<Buffer>> {
        self.dtypes
            .iter()
            .map(|&dtype| self.cpu.pool.take(dtype, layout.outer * layout.len * layout.inner))
            .collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
}

/// The body's registers. Its first terms are the left operands, then the right ones.
struct Machine<'a> {
    lanes: Lanes<'a>,
    folder: &'a Folder<'a>,
    staged: Vec<u8>,
}

impl Machine<'_> {
    fn operands(&self, side: Side) -> impl Iterator<Item = (usize, usize, DType)> + use<> {
        let first = if side == Side::Left { 0 } else { self.folder.dtypes.len() };
        self.folder.dtypes.clone().into_iter().enumerate().map(move |(at, dtype)| (at, first + at, dtype))
    }

    fn set_neutral(&mut self, side: Side, lanes: usize) {
        for (at, term, dtype) in self.operands(side) {
            fill(self.lanes.register_mut(term, lanes), dtype, self.folder.step.neutral[at]);
        }
    }

    fn load(&mut self, side: Side, inputs: &Inputs, starts: &[usize], offset: usize, width: usize) {
        for (at, term, dtype) in self.operands(side) {
            let register = self.lanes.register_mut(term, starts.len() * width);
            with_word!(dtype, W => load_runs::<W>(&cast_slice(inputs[at])[offset..], starts, width, cast_slice_mut(register)));
        }
    }

    fn store(&self, side: Side, outputs: &mut Outputs, starts: &[usize], offset: usize, width: usize) {
        for (at, term, dtype) in
            self.operands(side).filter(|(at, ..)| !outputs[*at].is_empty()).collect::<Vec<_>>()
        {
            let register = self.lanes.register(term, starts.len() * width);
            with_word!(dtype, W => store_runs::<W>(cast_slice(register), starts, offset, width, cast_slice_mut(outputs[at])));
        }
    }

    /// Runs the body, and makes its results the operands on `side`. The `fresh` lanes just take the other side.
    fn combine_into(&mut self, side: Side, lanes: usize, fresh: &[Range<usize>]) -> Result<()> {
        self.lanes.run(lanes, &[], None)?;
        let (results, count) = (&self.folder.step.body.results, self.folder.dtypes.len());
        // A result may be an operand that another result is about to overwrite.
        self.staged.clear();
        for (at, term, dtype) in self.operands(side) {
            let (start, size) = (self.staged.len(), dtype.size());
            self.staged.extend_from_slice(self.lanes.register(results[at], lanes));
            let other = self.lanes.register((term + count) % (2 * count), lanes);
            for bytes in fresh.iter().map(|lanes| lanes.start * size..lanes.end * size) {
                self.staged[start..][bytes.clone()].copy_from_slice(&other[bytes]);
            }
        }
        let mut staged = &self.staged[..];
        for (_, term, dtype) in self.operands(side) {
            self.lanes
                .register_mut(term, lanes)
                .copy_from_slice(staged.split_off(..lanes * dtype.size()).unwrap_or_default());
        }
        Ok(())
    }
}

fn load_runs<W: Pod>(input: &[W], starts: &[usize], width: usize, register: &mut [W]) {
    match width {
        1 => register.iter_mut().zip(starts).for_each(|(lane, &start)| *lane = input[start]),
        _ => register
            .chunks_exact_mut(width)
            .zip(starts)
            .for_each(|(run, &start)| run.copy_from_slice(&input[start..][..width])),
    }
}

fn store_runs<W: Pod>(register: &[W], starts: &[usize], offset: usize, width: usize, out: &mut [W]) {
    let starts = starts.iter().map(|start| start.wrapping_add(offset));
    match width {
        1 => register.iter().zip(starts).for_each(|(&lane, start)| out[start] = lane),
        _ => register
            .chunks_exact(width)
            .zip(starts)
            .for_each(|(run, start)| out[start..][..width].copy_from_slice(run)),
    }
}
