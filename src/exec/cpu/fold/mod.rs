//! Reductions and scans. Tensors of `[outer, len, inner]` go in, and the folds along their middle axis come out.
//!
//! Each sequence along that axis is cut into *chunks* of [`TreeFold::CHUNK`] elements. Say that a chunk had 2, and
//! take the sum of `[1, 2, 3, 4, 5]`. The chunks' *totals* are `[3, 7, 5]`. Those are a shorter sequence, which is
//! reduced in the same way: `[10, 5]`, and then `15`. A scan first scans the totals, which gives each chunk its
//! *carry*, the fold of all before it: `[0, 3, 10]`. Then each chunk runs on from its carry.
//!
//! So the grouping depends on the length alone, and all chunks of a level are independent. Each becomes a *lane* of
//! the body's interpreter, which makes one long axis as parallel and as vectorised as many short ones. `layout`
//! bundles the chunks, `plane` transposes a bundle, and `plain` has compiled loops for the commonest bodies.

mod layout;
mod plain;
mod plane;
mod unstored;

use self::layout::{Bundle, Layout};
use self::plain::{Level, Part};
use self::plane::{FIRST_ELEMENT, Plane};
use crate::error::Result;
use crate::exec::Registers;
use crate::kernel::Cpu;
use crate::kernel::loops::fill;
use crate::program::{Scan, Source, TreeFold};
use crate::tensor::{Buffer, DType};

/// Enough that each instruction of the body is worth its dispatch, and few enough to stay in cache.
const LANES: usize = 1024;

/// For each operand of the body, its elements. An output that nobody reads is empty.
type Inputs<'a> = [&'a [u8]];
type Outputs<'a> = Vec<&'a mut [u8]>;

pub(super) fn fold(cpu: &Cpu, step: &TreeFold, registers: &Registers, kept: Outputs) -> Result<()> {
    let mut outputs: Outputs = step.inputs.iter().map(|_| Default::default()).collect();
    step.kept.iter().zip(kept).for_each(|(&operand, output)| outputs[operand] = output);
    let folder = Folder { cpu, step, dtypes: step.inputs.iter().map(|input| input.dtype()).collect() };
    let layout = Layout { outer: step.outer, len: step.len, inner: step.inner };
    if step.len == 0 {
        step.kept.iter().for_each(|&at| fill(outputs[at], folder.dtypes[at], step.neutral[at]));
        return Ok(());
    }
    let stored = |input: &Source| {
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

struct Folder<'a> {
    cpu: &'a Cpu,
    step: &'a TreeFold,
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

    fn scan(&self, layout: Layout, inputs: &Inputs, scan: Scan, outputs: Outputs) -> Result<()> {
        let mut carries = Vec::new();
        if layout.chunks() > 1 {
            let totals = self.totals(layout, inputs)?;
            carries = self.buffers(layout.totals())?;
            let totals = totals.iter().map(Buffer::as_slice);
            let out = carries.iter_mut().map(Buffer::as_mut_slice);
            self.scan(
                layout.totals(),
                &totals.collect::<Vec<_>>(),
                Scan { exclusive: true, ..scan },
                out.collect(),
            )?;
        }
        let carries: Vec<&[u8]> = carries.iter().map(Buffer::as_slice).collect();
        if let Some(compiled) = plain::find(self.step) {
            let kind = || Level::Scan { scan, carries: carries.first().copied().unwrap_or_default() };
            return self.for_each_part(
                compiled,
                layout,
                inputs[0],
                outputs,
                |chunk| layout.start(chunk),
                kind,
            );
        }
        let first_chunk = (!self.step.seeded).then(|| if scan.reverse { layout.chunks() - 1 } else { 0 });
        let work = |plane: &mut Plane, bundle: &Bundle, outputs: &mut Outputs, base: usize| {
            let steps = bundle.elements.steps;
            let width = bundle.elements.width;
            let lanes = bundle.elements.lanes();
            // For each element, the rows of itself, of the total with it, and of the total before it.
            let rows = |at: usize| {
                [0, 1, 2].map(|back| {
                    if scan.reverse { FIRST_ELEMENT + at + back } else { FIRST_ELEMENT + at - back }
                })
            };
            let order = (0..steps).map(|turn| rows(if scan.reverse { steps - 1 - turn } else { turn }));
            plane.load(FIRST_ELEMENT, inputs, &bundle.elements);
            for (turn, [element, total, carry]) in order.enumerate() {
                match (turn, &carries[..]) {
                    (0, []) => plane.set_neutral(carry, lanes),
                    (0, _) => plane.load(carry, &carries, &bundle.totals),
                    _ => {}
                }
                let (left, right) = if scan.reverse { (element, carry) } else { (carry, element) };
                plane.combine(left, right, lanes)?;
                // A sequence's first element has nothing before it, not even the neutral element.
                for &strip in if turn == 0 { &bundle.marked[..] } else { &[] } {
                    plane.copy(element, total, strip * width..(strip + 1) * width);
                }
            }
            plane.store(rows(0)[1 + usize::from(scan.exclusive)], outputs, &bundle.elements, base);
            Ok(())
        };
        self.for_each_task(layout, first_chunk, outputs, |chunk| layout.start(chunk), work)
    }

    fn totals(&self, layout: Layout, inputs: &Inputs) -> Result<Vec<Buffer>> {
        let mut totals = self.buffers(layout.totals())?;
        self.write_totals(layout, inputs, false, totals.iter_mut().map(Buffer::as_mut_slice).collect())?;
        Ok(totals)
    }

    fn write_totals(&self, layout: Layout, inputs: &Inputs, seeded: bool, outputs: Outputs) -> Result<()> {
        if let Some(compiled) = plain::find(self.step) {
            let kind = || Level::Totals { is_seeded: seeded };
            return self.for_each_part(
                compiled,
                layout,
                inputs[0],
                outputs,
                |chunk| chunk * layout.inner,
                kind,
            );
        }
        let work = |plane: &mut Plane, bundle: &Bundle, outputs: &mut Outputs, base: usize| {
            let steps = bundle.elements.steps;
            let lanes = bundle.elements.lanes();
            plane.load(FIRST_ELEMENT, inputs, &bundle.elements);
            match seeded {
                true => plane.set_neutral(0, lanes),
                false => plane.copy(FIRST_ELEMENT, 1, 0..lanes),
            }
            for turn in usize::from(!seeded)..steps {
                plane.combine(turn, FIRST_ELEMENT + turn, lanes)?;
            }
            plane.store(steps, outputs, &bundle.totals, base);
            Ok(())
        };
        self.for_each_task(layout, None, outputs, |chunk| chunk * layout.inner, work)
    }

    /// Gives each task its part of the outputs, which starts at the element `base` of its first chunk.
    fn for_each_task(
        &self,
        layout: Layout,
        marked: Option<usize>,
        mut outputs: Outputs,
        base: impl Fn(usize) -> usize + Sync,
        work: impl Fn(&mut Plane, &Bundle, &mut Outputs, usize) -> Result<()> + Sync,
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
        let lanes = LANES.min(layout.totals().element_count());
        let prepare = || Plane::new(self.step, &self.dtypes, lanes);
        self.cpu.workers.for_each_with(tasks, prepare, |plane, (chunks, mut outputs)| {
            let base = base(chunks.start);
            layout.for_each_bundle(chunks, lanes, marked, |bundle| work(plane, bundle, &mut outputs, base))
        })
    }

    /// The same for a compiled loop, which has one operand.
    fn for_each_part<'p>(
        &'p self,
        compiled: fn(Part),
        layout: Layout,
        input: &'p [u8],
        mut outputs: Outputs<'p>,
        base: impl Fn(usize) -> usize,
        kind: impl Fn() -> Level<'p>,
    ) -> Result<()> {
        let mut rest = outputs.pop().unwrap_or_default();
        let mut parts = Vec::new();
        for chunks in layout.tasks() {
            let bytes = (base(chunks.end) - base(chunks.start)) * self.dtypes[0].size();
            let out = rest.split_off_mut(..bytes).unwrap_or_default();
            parts.push(Part { step: self.step, layout, chunks, input, out, kind: kind() });
        }
        self.cpu.workers.for_each(parts, |part| {
            compiled(part);
            Ok(())
        })
    }

    fn buffers(&self, layout: Layout) -> Result<Vec<Buffer>> {
        self.dtypes.iter().map(|&dtype| self.cpu.memory.take(dtype, layout.element_count())).collect()
    }
}
