//! The positions of the best elements. Each element becomes an unsigned key that is the lower the better it is,
//! so one search and one sort serve every dtype and order.

use bytemuck::cast_slice_mut;

use crate::error::Result;
use crate::kernel::Cpu;
use crate::machine::vectorized;
use crate::program::Select;
use crate::tensor::{Number, Scalar, Scratch, Tensor, with_number};
use crate::workers::Workers;

/// The keys that are looked at together, for whether any of them is good enough.
const BLOCK: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Ranked {
    key: u64,
    position: u64,
}

pub(super) fn select(cpu: &Cpu, step: &Select, input: &Tensor, out: &mut [u8]) -> Result<()> {
    let Select { len, inner, k, .. } = *step;
    let size = input.dtype().size();
    let at_once = (Workers::GRAIN / (len * inner)).max(1);
    let inputs = input.bytes().chunks(at_once * len * inner * size);
    let tasks = inputs.zip(cast_slice_mut::<_, i64>(out).chunks_mut(at_once * k * inner)).collect();
    let keys: KeyMaker = with_number!(input.dtype(), T => make_keys::<T>);
    let room = if is_few(step) { 2 * k + BLOCK } else { 2 * len };
    cpu.workers.for_each_with(
        tasks,
        || cpu.memory.scratch::<Ranked>(room),
        |room: &mut Scratch<Ranked>, (input, out): (&[u8], &mut [i64])| {
            for (input, out) in input.chunks_exact(len * inner * size).zip(out.chunks_exact_mut(k * inner)) {
                for lane in 0..inner {
                    let sequence = |first: usize, out: &mut [u64]| {
                        keys(step, &input[(first * inner + lane) * size..], out)
                    };
                    let best = if is_few(step) {
                        few_best(step, &sequence, room.as_mut_slice())
                    } else {
                        all_sorted(len, &sequence, room.as_mut_slice())
                    };
                    for (out, ranked) in out[lane..].iter_mut().step_by(inner).zip(best) {
                        *out = ranked.position as i64;
                    }
                }
            }
            Ok(())
        },
    )
}

/// Whether keeping the best so far beats sorting everything.
fn is_few(step: &Select) -> bool {
    step.k <= step.len / 8 || step.len <= BLOCK
}

/// Fills its output with the keys of the elements that lie `inner` apart from the first on.
type KeyMaker = fn(&Select, &[u8], &mut [u64]);
/// Fills its output with the keys of one sequence from a position on.
type Sequence<'a> = &'a dyn Fn(usize, &mut [u64]);

fn make_keys<T: Number>(step: &Select, input: &[u8], keys: &mut [u64]) {
    let elements: &[T] = bytemuck::cast_slice(input);
    let flip = if step.largest { u64::MAX } else { 0 };
    let of_nan = if step.nan_best { 0 } else { u64::MAX };
    let key = |element: T| match element.to_scalar() {
        Scalar::Int(value) => (value as u64).wrapping_sub(T::DTYPE.integer_range().0 as u64) ^ flip,
        Scalar::Float(value) if value.is_nan() => of_nan,
        Scalar::Float(value) => {
            // Adding 0 makes both zeros one. Negative numbers are ordered the other way round.
            let bits = (value + 0.0).to_bits();
            bits ^ ((bits as i64 >> 63) as u64 | 1 << 63) ^ flip
        }
    };
    match step.inner {
        1 => vectorized!(keys.iter_mut().zip(elements).for_each(|(out, &element)| *out = key(element))),
        inner => keys
            .iter_mut()
            .zip(elements.iter().step_by(inner))
            .for_each(|(out, &element)| *out = key(element)),
    }
}

/// Most blocks hold nothing better than the `k`th best so far, which a vectorised loop can tell.
fn few_best<'a>(step: &Select, sequence: Sequence, room: &'a mut [Ranked]) -> &'a [Ranked] {
    let k = step.k;
    let mut keys = [0; BLOCK];
    let mut kept = 0;
    let mut bar = None;
    for first in (0..step.len).step_by(BLOCK) {
        let keys = &mut keys[..BLOCK.min(step.len - first)];
        sequence(first, keys);
        if bar.is_some_and(|bar| vectorized!(keys.iter().fold(u64::MAX, |least, &key| least.min(key))) >= bar)
        {
            continue;
        }
        for (position, &key) in (first as u64..).zip(&*keys) {
            room[kept] = Ranked { key, position };
            kept += usize::from(bar.is_none_or(|bar| key < bar));
        }
        if kept >= 2 * k && first + BLOCK < step.len {
            bar = Some(room[..kept].select_nth_unstable(k - 1).1.key);
            kept = k;
        }
    }
    room[..kept].select_nth_unstable(k - 1);
    room[..k].sort_unstable();
    &room[..k]
}

/// A radix sort from the lowest digit, which is stable, over the bits in which the keys differ.
fn all_sorted<'a>(len: usize, sequence: Sequence, room: &'a mut [Ranked]) -> &'a [Ranked] {
    const LEAST_FOR_DIGITS: usize = 1 << 10;
    const DIGIT_BITS: u32 = 8;
    let (mut from, mut to) = room.split_at_mut(len);
    let mut keys = [0; BLOCK];
    for (first, block) in (0..).step_by(BLOCK).zip(from.chunks_mut(BLOCK)) {
        sequence(first, &mut keys[..block.len()]);
        for ((position, ranked), &key) in (first as u64..).zip(block).zip(&keys) {
            *ranked = Ranked { key, position };
        }
    }
    if len < LEAST_FOR_DIGITS {
        from.sort_unstable();
        return from;
    }
    let least = from.iter().map(|ranked| ranked.key).min().unwrap_or(0);
    let differing = from.iter().fold(0, |bits, ranked| bits | (ranked.key - least));
    for shift in
        (differing.trailing_zeros()..u64::BITS - differing.leading_zeros()).step_by(DIGIT_BITS as usize)
    {
        let digit = |ranked: &Ranked| ((ranked.key - least) >> shift) as usize % (1 << DIGIT_BITS);
        let mut next = [0; 1 << DIGIT_BITS];
        from.iter().for_each(|ranked| next[digit(ranked)] += 1);
        let mut start = 0;
        for count in &mut next {
            start += std::mem::replace(count, start);
        }
        for ranked in &*from {
            to[next[digit(ranked)]] = *ranked;
            next[digit(ranked)] += 1;
        }
        std::mem::swap(&mut from, &mut to);
    }
    from
}
