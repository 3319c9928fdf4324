//! Runs a scatter or gather one block at a time, each as a step of its own.
//!
//! The back ends take tiles that form a grid, and gathers that see all their slots. This runs any other cover on
//! them, and gives each tile's part for a trace.
//!
//! A gather whose slots are split takes two stages. First each tile finds its *candidates*: the rows whose slots
//! it has, and zeros for the others. Then each row of the output is picked from the tile that has its slot.

use std::ops::Range;

use indexmap::IndexMap;

use super::runner::Runner;
use crate::error::Result;
use crate::exec::{Held, Registers};
use crate::program::{
    Encoding, Extent, Gather, IndexLayout, IndexRange, Indexing, Indices, Initial, Record, Reduction, Reg,
    Scatter, Source, Step, StepKind, Storage, View,
};
use crate::tensor::{Buffer, DType, Scalar, Tensor};
use crate::tile::cover::{self, Block, Part};
use crate::tile::{Cuts, GivenTile, Tiling, block_of, whole};

const INDICES: Reg = Reg(0);
const DATA: Reg = Reg(1);
const INITIAL: Reg = Reg(2);
/// The axes of a [`Block`] that the output of a scatter has.
const TABLE_AXES: Range<usize> = 0..3;
const UPDATES_AXIS: usize = 3;

/// A scatter or gather, with its operands in memory.
pub(crate) struct Blockwise<'a> {
    step: &'a Step,
    indexing: &'a Indexing,
    /// The checked indices.
    slots: Tensor<'a>,
    /// A scatter's updates, dense, or a gather's table.
    data: Tensor<'a>,
    initial: Option<Tensor<'a>>,
    passes: usize,
}

/// A block of a scatter's output, and where the tiles that own it cut the updates.
struct Owned {
    block: Block,
    runs: Vec<usize>,
}

impl<'a> Blockwise<'a> {
    pub fn new(
        step: &'a Step,
        passes: usize,
        runner: &mut Runner,
        registers: &Registers<'a>,
    ) -> Result<Blockwise<'a>> {
        let indexing = step.kind.indexing().expect("only scatters and gathers have tiles");
        let check = StepKind::Slots(indexing.indices.clone());
        let slots = Storage { dtype: DType::U32, len: indexing.indices.count };
        let slots = run_apart(step, check, slots, runner, registers)?;
        let initial = step.kind.base().map(|initial| fetch(initial, runner, registers)).transpose()?;
        let data = match &step.kind {
            StepKind::Gather(gather) => fetch(gather.table.0, runner, registers)?,
            StepKind::Scatter(scatter) => {
                let updates = Storage { dtype: scatter.updates.dtype(), len: scatter.updates.len() };
                run_apart(step, StepKind::Map(scatter.updates.clone()), updates, runner, registers)?
            }
            _ => unreachable!("only scatters and gathers have tiles"),
        };
        Ok(Blockwise { step, indexing, slots, data, initial, passes })
    }

    /// The updates are cut into the `sections` if there are any, and else where the tiles cut them.
    pub fn run(
        &self,
        tiles: &[GivenTile],
        sections: Option<Cuts>,
        runner: &mut Runner,
    ) -> Result<Vec<Tensor<'static>>> {
        let mut outputs = Vec::new();
        for (_, storage) in &self.step.outputs {
            outputs.push(zeros(runner, storage.dtype, storage.len)?);
        }
        let mut blocks: Vec<Block> = tiles.iter().map(|given| block_of(&given.tile)).collect();
        blocks.retain(|block| !cover::is_empty(block));
        match &self.step.kind {
            StepKind::Scatter(scatter) => {
                for Owned { block, runs } in owned_blocks(&blocks, self.indexing.extent) {
                    let results =
                        self.scatter(scatter, &block, sections.clone().unwrap_or(runs.into()), runner)?;
                    self.table_window(&block).put(&results[0], &mut outputs[0]);
                    match scatter.record {
                        Record::Nothing => {}
                        Record::Winners => self.table_window(&block).put(&results[1], &mut outputs[1]),
                        Record::Trail => self.rows_window(&block).put(&results[1], &mut outputs[1]),
                    }
                }
            }
            StepKind::Gather(gather) => {
                for block in blocks {
                    let candidates = self.gather(gather, &block, runner)?;
                    self.rows_window(&block).put(&candidates, &mut outputs[0]);
                }
            }
            _ => unreachable!("only scatters and gathers have tiles"),
        }
        let storages = self.step.outputs.iter().map(|(_, storage)| storage);
        Ok(storages
            .zip(outputs)
            .map(|(storage, buffer)| Tensor::from_buffer(storage.dtype, &[storage.len], buffer))
            .collect())
    }

    /// What one tile holds before it meets the others: of a scatter its block of the table before any merge, and of
    /// a gather its candidates.
    pub fn part(&self, given: &GivenTile, runner: &mut Runner) -> Result<Tensor<'static>> {
        match &self.step.kind {
            StepKind::Scatter(scatter) => self.partial_result(scatter, given, runner),
            StepKind::Gather(gather) => {
                let Extent { groups, columns, updates, .. } = given.tile.size();
                Ok(self.gather(gather, &block_of(&given.tile), runner)?.reshaped(&[groups, updates, columns]))
            }
            _ => unreachable!("only scatters and gathers have tiles"),
        }
    }

    fn partial_result(
        &self,
        scatter: &Scatter,
        given: &GivenTile,
        runner: &mut Runner,
    ) -> Result<Tensor<'static>> {
        let block = block_of(&given.tile);
        let updates = &given.tile.updates;
        let mut alone = scatter.clone();
        if updates.start > 0 {
            let (reduction, identity) = scatter.reduction.later_part(self.data.dtype());
            alone.reduction = reduction;
            alone.initial = Initial::Fill(identity);
            alone.reset = None;
        }
        if updates.len() < self.indexing.extent.updates && scatter.reduction.averages() {
            // The division comes after the merge, and so does the initial value of an `add_mean`.
            alone.reduction = Reduction::Sum;
            if scatter.reduction == Reduction::AddMean {
                alone.initial = Initial::Fill(Scalar::zero(self.data.dtype()));
            }
        }
        let size = given.tile.size();
        let part = self.scatter(&alone, &block, Cuts::from_slice(&[0, size.updates]), runner)?.remove(0);
        Ok(part.reshaped(&[size.groups, size.slots, size.columns]))
    }

    fn scatter(
        &self,
        whole: &Scatter,
        block: &Block,
        runs: Cuts,
        runner: &mut Runner,
    ) -> Result<Vec<Tensor<'static>>> {
        let (indexing, slots) = self.indexing_of(block, runner)?;
        let extent = indexing.extent;
        let dtype = self.data.dtype();
        let mut operands = vec![slots, self.data.clone()];
        let initial = match (whole.initial, &self.initial) {
            (Initial::Tensor(_), Some(initial)) => {
                operands.push(self.table_window(block).take(initial, runner)?);
                Initial::Tensor(INITIAL)
            }
            (fill, _) => fill,
        };
        let table = Storage { dtype, len: self.table_window(block).len() };
        let outputs = match whole.record {
            Record::Nothing => vec![table],
            Record::Winners => vec![table, Storage { dtype: DType::I64, ..table }],
            Record::Trail => vec![table, Storage { dtype, len: self.rows_window(block).len() }],
        };
        let updates = Source::viewing(DATA, dtype, self.rows_window(block).view());
        let scatter = Scatter { indexing, updates, row_axes: 2, initial, ..whole.clone() };
        let tiling = Tiling { updates: runs, ..self.one_tile(extent) };
        run_alone(runner, self.step, StepKind::Scatter(Box::new(scatter)), Some(&tiling), operands, &outputs)
    }

    fn gather(&self, whole: &Gather, block: &Block, runner: &mut Runner) -> Result<Tensor<'static>> {
        let (indexing, slots) = self.indexing_of(block, runner)?;
        let tiling = self.one_tile(indexing.extent);
        let (_, table) = &whole.table;
        let table = (DATA, narrowed(table, &block[TABLE_AXES]));
        let output = Storage { dtype: self.data.dtype(), len: self.rows_window(block).len() };
        let operands = vec![slots, self.data.clone()];
        let kind = StepKind::Gather(Gather { indexing, table });
        Ok(run_alone(runner, self.step, kind, Some(&tiling), operands, &[output])?.remove(0))
    }

    /// The block's own indices, counted from its first slot. Those of other slots fall outside, and are skipped.
    fn indexing_of(&self, block: &Block, runner: &Runner) -> Result<(Indexing, Tensor<'static>)> {
        let [groups, slots, columns, updates] = block.clone();
        let extent = Extent {
            groups: groups.len(),
            slots: slots.len(),
            columns: columns.len(),
            updates: updates.len(),
        };
        let all = self.indexing.extent;
        let window = match self.indexing.layout {
            IndexLayout::Shared => Window { shape: [1, all.updates, 1], ranges: [0..1, updates, 0..1] },
            IndexLayout::PerRow => {
                Window { shape: [all.groups, all.updates, 1], ranges: [groups, updates, 0..1] }
            }
            IndexLayout::PerElement => self.rows_window(block),
        };
        let count = window.len();
        let mut own = runner.memory().take(DType::U32, count)?;
        let picked = window.runs().flat_map(|run| &self.slots.numbers::<u32>()[run]);
        for (own, slot) in own.as_mut_slice::<u32>().iter_mut().zip(picked) {
            *own = slot.wrapping_sub(slots.start as u32);
        }
        let layout = match self.indexing.layout {
            IndexLayout::PerElement if extent.columns == 1 => IndexLayout::PerRow,
            layout => layout,
        };
        let range = IndexRange { wraps: false, skips: true };
        let indices = Indices {
            tensor: INDICES,
            shape: vec![count],
            count,
            bounds: vec![extent.slots],
            range,
            encoding: Encoding::Tuples,
        };
        Ok((Indexing { indices, extent, layout }, Tensor::from_buffer(DType::U32, &[count], own)))
    }

    fn one_tile(&self, extent: Extent) -> Tiling {
        let parts = Extent { groups: 1, slots: 1, columns: 1, updates: 1 };
        Tiling { passes: self.passes, ..Tiling::even(extent, parts, 1) }
    }

    fn table_window(&self, block: &Block) -> Window {
        let [groups, slots, columns, _] = block.clone();
        let all = self.indexing.extent;
        Window { shape: [all.groups, all.slots, all.columns], ranges: [groups, slots, columns] }
    }

    fn rows_window(&self, block: &Block) -> Window {
        let [groups, _, columns, updates] = block.clone();
        let all = self.indexing.extent;
        Window { shape: [all.groups, all.updates, all.columns], ranges: [groups, updates, columns] }
    }
}

/// A register's elements in host memory, as a vector.
pub(crate) fn fetch<'a>(register: Reg, runner: &mut Runner, registers: &Registers<'a>) -> Result<Tensor<'a>> {
    let value = registers.value(register).clone();
    // The storage of a `NonZero` has only an upper bound.
    let len = value.host.as_ref().map_or(registers.storage[register.0].len, Tensor::len);
    runner.export(value, &[len])
}

/// Runs a step that `owner` needs, whose output has no register.
pub(super) fn run_apart(
    owner: &Step,
    mut kind: StepKind,
    output: Storage,
    runner: &mut Runner,
    registers: &Registers,
) -> Result<Tensor<'static>> {
    let mut operands = Vec::new();
    for operand in kind.inputs_mut() {
        operands.push(fetch(*operand, runner, registers)?);
        *operand = Reg(operands.len() - 1);
    }
    Ok(run_alone(runner, owner, kind, None, operands, &[output])?.remove(0))
}

/// Runs a step on behalf of its `owner`. Its registers are the positions of its `operands`.
fn run_alone(
    runner: &mut Runner,
    owner: &Step,
    kind: StepKind,
    tiling: Option<&Tiling>,
    operands: Vec<Tensor>,
    outputs: &[Storage],
) -> Result<Vec<Tensor<'static>>> {
    let step = Step {
        node: owner.node.clone(),
        kind,
        outputs: (operands.len()..).map(Reg).zip(outputs.iter().copied()).collect(),
    };
    let given = operands.iter().map(|operand| Storage { dtype: operand.dtype(), len: operand.len() });
    let storage: Vec<Storage> = given.chain(outputs.iter().copied()).collect();
    let values = operands.into_iter().map(|operand| Some(Held::new(operand))).collect();
    let mut registers = Registers::new(storage.into(), values);
    let mut results = Vec::new();
    for (result, storage) in runner.run_step(&step, tiling, &mut registers, None)?.into_iter().zip(outputs) {
        results.push(runner.export(result, &[storage.len])?);
    }
    Ok(results)
}

fn zeros(runner: &Runner, dtype: DType, len: usize) -> Result<Buffer> {
    let mut buffer = runner.memory().take(dtype, len)?;
    buffer.as_mut_slice::<u8>().fill(0);
    Ok(buffer)
}

/// Tiles that own the same block run together. Where tiles that split the updates own different blocks, their
/// common parts do.
fn owned_blocks(tiles: &[Block], extent: Extent) -> Vec<Owned> {
    let mut by_table: IndexMap<&[Range<usize>], Vec<usize>> = IndexMap::new();
    for (position, tile) in tiles.iter().enumerate() {
        by_table.entry(&tile[TABLE_AXES]).or_default().push(position);
    }
    let mut waiting = Vec::new();
    let mut unmatched = Vec::new();
    for owners in by_table.into_values() {
        let updates: usize = owners.iter().map(|&tile| tiles[tile][UPDATES_AXIS].len()).sum();
        if updates == extent.updates {
            let mut block = tiles[owners[0]].clone();
            block[UPDATES_AXIS] = 0..extent.updates;
            waiting.push(Part { block, tiles: owners });
        } else {
            unmatched.extend(owners);
        }
    }
    waiting.push(Part::new(whole(extent), unmatched, tiles));
    let mut owned = Vec::new();
    while let Some(part) = waiting.pop() {
        if let Some(halves) = part.halves(TABLE_AXES, tiles) {
            waiting.extend(halves);
        } else if !part.tiles.is_empty() {
            let runs = cover::edges(part.tiles.iter().map(|&tile| &tiles[tile]), UPDATES_AXIS);
            owned.push(Owned { block: part.block, runs });
        }
    }
    owned
}

fn narrowed(view: &View, ranges: &[Range<usize>]) -> View {
    let mut narrowed = View { shape: ranges.iter().map(Range::len).collect(), ..view.clone() };
    if narrowed.len() > 0 {
        for (range, stride) in ranges.iter().zip(&view.strides) {
            narrowed.offset = narrowed.offset.wrapping_add_signed(range.start as isize * stride);
        }
    }
    narrowed
}

/// A box of a dense tensor.
struct Window {
    shape: [usize; 3],
    ranges: [Range<usize>; 3],
}

impl Window {
    fn len(&self) -> usize {
        self.ranges.iter().map(Range::len).product()
    }

    fn view(&self) -> View {
        let [_, rows, columns] = self.shape;
        let strides = vec![(rows * columns) as isize, columns as isize, 1];
        narrowed(&View { shape: self.shape.to_vec(), strides, offset: 0 }, &self.ranges)
    }

    /// Where its rows lie in the tensor.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let [_, row_count, column_count] = self.shape;
        let [groups, rows, columns] = self.ranges.clone();
        // An empty window may have endless rows.
        let groups = if self.len() == 0 { 0..0 } else { groups };
        let starts = groups
            .flat_map(move |group| rows.clone().map(move |row| (group * row_count + row) * column_count));
        starts.map(move |start| start + columns.start..start + columns.end)
    }

    fn take(&self, tensor: &Tensor, runner: &Runner) -> Result<Tensor<'static>> {
        let dtype = tensor.dtype();
        let mut taken = runner.memory().take(dtype, self.len())?;
        let bytes =
            self.runs().flat_map(|run| &tensor.bytes()[run.start * dtype.size()..run.end * dtype.size()]);
        for (to, from) in taken.as_mut_slice::<u8>().iter_mut().zip(bytes) {
            *to = *from;
        }
        Ok(Tensor::from_buffer(dtype, &[self.len()], taken))
    }

    /// Sets the bits of `part` in a tensor that began as zeros. Blocks of different slots share the places of a
    /// gather's output and of a trail. At most one of them has more than zeros there, so this picks that one.
    fn put(&self, part: &Tensor, tensor: &mut Buffer) {
        let size = part.dtype().size();
        let mut rest = part.bytes();
        for run in self.runs() {
            let (row, later) = rest.split_at(run.len() * size);
            rest = later;
            for (to, from) in tensor.as_mut_slice::<u8>()[run.start * size..].iter_mut().zip(row) {
                *to |= from;
            }
        }
    }
}
