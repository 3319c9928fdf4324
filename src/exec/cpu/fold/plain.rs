//! Folds whose body is one addition, multiplication, maximum or minimum, along short strides. They are compiled,
//! not interpreted, and the processor overlaps the chains of neighbouring chunks by itself.

use bytemuck::{cast_slice, cast_slice_mut};

use super::layout::Layout;
use crate::kernel::arithmetic::Arithmetic;
use crate::program::{Binary, Instruction, Scan, TreeFold};
use crate::tensor::{DType, Number};

const CHUNK: usize = TreeFold::CHUNK;
/// From here on, the rows of a sequence fill the interpreter's vectors well enough.
const WIDEST: usize = 8;

/// One task's share of a level of the tree: some chunks, and their outputs alone.
pub(super) struct Part<'a> {
    pub step: &'a TreeFold,
    pub layout: Layout,
    pub chunks: std::ops::Range<usize>,
    pub input: &'a [u8],
    pub out: &'a mut [u8],
    pub kind: Level<'a>,
}

pub(super) enum Level<'a> {
    Totals {
        is_seeded: bool,
    },
    /// `carries` has the fold of all that lies before each chunk, unless the sequences have just one.
    Scan {
        scan: Scan,
        carries: &'a [u8],
    },
}

/// The compiled loop for this fold, if there is one.
pub(super) fn find(step: &TreeFold) -> Option<fn(Part)> {
    let [(Instruction::Input(0), dtype), (Instruction::Input(1), _), (Instruction::Binary(op, 0, 1), _)] =
        step.body.instructions[..]
    else {
        return None;
    };
    if step.inner >= WIDEST || step.inputs.len() != 1 || step.body.results != [2] {
        return None;
    }
    match dtype {
        // A float's extremum is a slow link in a chain, and cheap in the interpreter's vectors.
        DType::F32 if matches!(op, Binary::Max | Binary::Min) && transposes_well(step) => None,
        DType::F32 => by_op::<f32>(op),
        DType::F64 => by_op::<f64>(op),
        DType::I64 => by_op::<i64>(op),
        _ => None,
    }
}

/// Whether the interpreter would move nearly all chunks in squares, and enough of them to repay its set-up.
fn transposes_well(step: &TreeFold) -> bool {
    const FEWEST_ELEMENTS: usize = 8192;
    let has_mostly_whole_chunks = step.len.is_multiple_of(CHUNK) || step.len >= CHUNK * CHUNK;
    step.inner == 1 && has_mostly_whole_chunks && step.outer * step.len >= FEWEST_ELEMENTS
}

fn by_op<T: Arithmetic + Number>(op: Binary) -> Option<fn(Part)> {
    match op {
        Binary::Add => Some(|part| part.run(T::add)),
        Binary::Mul => Some(|part| part.run(T::mul)),
        Binary::AbsorbingMul => Some(|part| part.run(T::absorbing_mul)),
        Binary::Max => Some(|part| part.run(T::greatest_unordered)),
        Binary::Min => Some(|part| part.run(T::least_unordered)),
        _ => None,
    }
}

impl Part<'_> {
    fn run<T: Arithmetic + Number>(self, f: impl Fn(T, T) -> T + Copy) {
        let Layout { len, inner, .. } = self.layout;
        let neutral = T::from_scalar(self.step.neutral[0]);
        let per_sequence = self.layout.chunks();
        let mut input: &[T] = &cast_slice(self.input)[self.layout.start(self.chunks.start)..];
        let mut out: &mut [T] = cast_slice_mut(self.out);
        let mut place = self.chunks.start % per_sequence;
        for number in self.chunks {
            let chunk;
            (chunk, input) = input.split_at(CHUNK.min(len - place * CHUNK) * inner);
            let own;
            match self.kind {
                Level::Totals { is_seeded } => {
                    (own, out) = out.split_at_mut(inner);
                    totals(chunk, is_seeded.then_some(neutral), own, f);
                }
                Level::Scan { scan, carries } => {
                    (own, out) = out.split_at_mut(chunk.len());
                    let is_first = place == if scan.reverse { per_sequence - 1 } else { 0 };
                    for lane in 0..inner {
                        let carry = match carries {
                            _ if is_first => self.step.seeded.then_some(neutral),
                            _ => Some(cast_slice(carries)[number * inner + lane]),
                        };
                        running(&chunk[lane..], inner, carry, neutral, scan, &mut own[lane..], f);
                    }
                }
            }
            place = if place + 1 == per_sequence { 0 } else { place + 1 };
        }
    }
}

#[inline(always)]
fn totals<T: Copy>(chunk: &[T], seed: Option<T>, out: &mut [T], f: impl Fn(T, T) -> T + Copy) {
    let start = |first: T| seed.map_or(first, |seed| f(seed, first));
    if let ([total], Ok(whole)) = (&mut *out, <&[T; CHUNK]>::try_from(chunk)) {
        *total = whole[1..].iter().copied().fold(start(whole[0]), f);
        return;
    }
    let inner = out.len();
    for (lane, out) in out.iter_mut().enumerate() {
        let mut total = start(chunk[lane]);
        let mut at = lane + inner;
        while at < chunk.len() {
            total = f(total, chunk[at]);
            at += inner;
        }
        *out = total;
    }
}

/// Scans the elements that lie `stride` apart. A sequence's first has nothing before it, not even `neutral`.
#[inline(always)]
fn running<T: Copy>(
    chunk: &[T],
    stride: usize,
    carry: Option<T>,
    neutral: T,
    scan: Scan,
    out: &mut [T],
    f: impl Fn(T, T) -> T,
) {
    let out = &mut out[..chunk.len()];
    let mut at = if scan.reverse { (chunk.len() - 1) / stride * stride } else { 0 };
    let step = if scan.reverse { stride.wrapping_neg() } else { stride };
    let mut total = match carry {
        Some(carry) => carry,
        None => {
            let first = chunk[at];
            out[at] = if scan.exclusive { neutral } else { first };
            at = at.wrapping_add(step);
            first
        }
    };
    while at < chunk.len() {
        let before = total;
        total = if scan.reverse { f(chunk[at], total) } else { f(total, chunk[at]) };
        out[at] = if scan.exclusive { before } else { total };
        at = at.wrapping_add(step);
    }
}
