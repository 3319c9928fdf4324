//! Runs an [`Expr`] on many lanes at once: each instruction is one vectorised loop.

use smallvec::{SmallVec, smallvec};

use super::loops::{compute, curve, fill};
use super::turns::{Turn, Work, turns_of};
use crate::error::Result;
use crate::machine::{CACHE_LINE, inlined};
use crate::program::{Expr, Instruction, Term};
use crate::tensor::{Buffer, DType};

/// An expression with its registers. A register is used again once its term is dead, so all stay in the nearest cache.
pub(crate) struct Lanes<'a> {
    expr: &'a Expr,
    memory: Buffer,
    /// For each term.
    places: Vec<Place>,
    turns: Vec<Turn>,
}

#[derive(Clone, Copy)]
struct Place {
    /// Where its register starts.
    start: usize,
    /// The bytes of one lane.
    size: usize,
    /// The result that it can write straight to the output, since nothing reads it.
    result: Option<usize>,
}

/// Where a run gets its inputs.
pub(crate) trait Supply<'i> {
    /// The input where it lies, or `None` once it has been written to `register`.
    fn input(&mut self, position: usize, register: &mut [u8]) -> Option<&'i [u8]>;

    /// Called before each of `all` turns, so that later inputs can load while this one computes.
    fn meanwhile(&mut self, _turn: usize, _all: usize) {}
}

impl<'i, F: Fn(usize) -> &'i [u8]> Supply<'i> for F {
    fn input(&mut self, position: usize, _: &mut [u8]) -> Option<&'i [u8]> {
        Some(self(position))
    }
}

impl<'a> Lanes<'a> {
    /// As many lanes as keep the registers of `expr` in the nearest cache, within reason.
    pub fn best_count(expr: &Expr) -> usize {
        const BYTES: usize = 24 << 10;
        const USUALLY_ALIVE: usize = 12;
        let sizes = || expr.instructions.iter().map(|(_, dtype)| dtype.size());
        let bytes = sizes().sum::<usize>().min(USUALLY_ALIVE * sizes().max().unwrap_or(1));
        1 << (BYTES / bytes).clamp(64, 2048).ilog2()
    }

    pub fn new(expr: &'a Expr, lanes: usize) -> Result<Lanes<'a>> {
        let turns = turns_of(expr);
        let (places, bytes) = allocate(expr, &turns, lanes);
        let mut memory = Buffer::zeroed(DType::U64, bytes / 8)?;
        for (&(instruction, dtype), place) in expr.instructions.iter().zip(&places) {
            if let Instruction::Constant(value) = instruction {
                fill(&mut memory.as_mut_slice()[place.start..][..lanes * place.size], dtype, value);
            }
        }
        Ok(Lanes { expr, memory, places, turns })
    }

    /// Whether it is a single loop, which reads and writes so evenly that the processor fetches ahead by itself.
    pub fn is_one_loop(&self) -> bool {
        self.turns.iter().filter(|turn| turn.operands[0].is_some()).count() <= 1
    }

    /// Computes `count` lanes, and writes each result to `output` from its place in `output_starts` on.
    pub fn run<'i>(
        &mut self,
        count: usize,
        mut supply: impl Supply<'i>,
        output: &mut [u8],
        output_starts: &[usize],
    ) -> Result<()> {
        let Lanes { expr, memory, places, turns } = self;
        let memory = memory.as_mut_slice::<u8>();
        let mut lent: SmallVec<[Option<&[u8]>; 32]> = smallvec![None; places.len()];
        for (number, &Turn { term, work, operands }) in turns.iter().enumerate() {
            supply.meanwhile(number, turns.len());
            let place = places[term];
            let bytes = count * place.size;
            let (before, rest) = memory.split_at_mut(place.start);
            let (own, after) = rest.split_at_mut(bytes);
            let [Some(first), second, third] = operands else {
                if let Work::Plain(Instruction::Input(position)) = work {
                    lent[term] = supply.input(position, own);
                }
                continue;
            };
            let operand = inlined(
                #[inline(always)]
                |term: Term| {
                    let Place { start, size, .. } = places[term];
                    let from_there = match lent[term] {
                        Some(lent) => lent,
                        None if start < place.start => &before[start..],
                        None => &after[start - place.start - bytes..],
                    };
                    &from_there[..count * size]
                },
            );
            let operands = [operand(first), second.map_or(&[][..], operand), third.map_or(&[][..], operand)];
            let out = place.result.map_or(own, |result| &mut output[output_starts[result]..][..bytes]);
            match work {
                Work::Plain(instruction) => {
                    compute(instruction, expr.dtype(first), expr.dtype(term), operands, out)?
                }
                Work::Curve(own) => curve(own, operands[0], second.map(|_| operands[1]), out),
            }
        }
        for (&term, &start) in
            expr.results.iter().zip(output_starts).filter(|(term, _)| places[**term].result.is_none())
        {
            let bytes = count * places[term].size;
            output[start..][..bytes]
                .copy_from_slice(&lent[term].unwrap_or(&memory[places[term].start..])[..bytes]);
        }
        Ok(())
    }
}

/// The place of each term, and the bytes of all registers.
fn allocate(expr: &Expr, turns: &[Turn], lanes: usize) -> (Vec<Place>, usize) {
    let mut places = Vec::from_iter(expr.instructions.iter().map(|(_, dtype)| Place {
        start: 0,
        size: dtype.size(),
        result: None,
    }));
    let mut readers: SmallVec<[usize; 32]> = smallvec![0; places.len()];
    let operands = turns.iter().flat_map(|turn| turn.operands).flatten();
    operands.chain(expr.results.iter().copied()).for_each(|term| readers[term] += 1);
    for (result, &term) in expr.results.iter().enumerate() {
        let is_computed = expr.instructions[term].0.operands().next().is_some();
        places[term].result = (is_computed && readers[term] == 1).then_some(result);
    }

    let mut bytes = 0;
    let mut fresh = |size: usize| {
        let start = bytes;
        bytes += register_bytes(size, lanes);
        start
    };
    let is_constant = |term: &Term| matches!(expr.instructions[*term].0, Instruction::Constant(_));
    for term in (0..places.len()).filter(is_constant) {
        places[term].start = fresh(places[term].size);
    }
    let mut free: SmallVec<[Place; 8]> = SmallVec::new();
    for &Turn { term, operands, .. } in turns {
        let size = places[term].size;
        let latest = free.iter().rposition(|place| place.size == size);
        places[term].start = latest.map_or_else(|| fresh(size), |latest| free.remove(latest).start);
        for operand in operands.into_iter().flatten().filter(|operand| !is_constant(operand)) {
            readers[operand] -= 1;
            free.extend((readers[operand] == 0).then_some(places[operand]));
        }
    }
    (places, bytes)
}

/// Where registers of `lanes` elements start, and where the last one ends, in bytes.
pub(crate) fn register_starts(dtypes: impl Iterator<Item = DType>, lanes: usize) -> Vec<usize> {
    let mut starts = vec![0];
    for dtype in dtypes {
        starts.push(starts[starts.len() - 1] + register_bytes(dtype.size(), lanes));
    }
    starts
}

/// An odd number of lines, so that registers do not compete for cache sets.
fn register_bytes(size: usize, lanes: usize) -> usize {
    ((lanes * size).div_ceil(CACHE_LINE) | 1) * CACHE_LINE
}
