//! The positions of the best elements. Each element becomes an unsigned key that is the lower the better it is,
//! so one search and one sort serve every dtype and order.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::cast_slice_mut;

use super::radix::sort_by_bits;
use crate::error::Result;
use crate::kernel::Cpu;
use crate::machine::vectorized;
use crate::program::Select;
use crate::tensor::{Number, Scalar, Scratch, Tensor, with_number};
use crate::workers::Workers;

/// The keys that are looked at together, for whether any of them is good enough.
const BLOCK: usize = 64;
/// Fewer keys are sorted faster by comparing them.
const LEAST_FOR_DIGITS: usize = 256;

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
    // A full sort takes three words for each element, and a `Ranked` is two.
    let room = if is_few(step) { 2 * k + BLOCK } else { (3 * len).div_ceil(2) };
    cpu.workers.for_each_with(
        tasks,
        || cpu.memory.scratch::<Ranked>(room),
        |room: &mut Scratch<Ranked>, (input, out): (&[u8], &mut [i64])| {
            for (input, out) in input.chunks_exact(len * inner * size).zip(out.chunks_exact_mut(k * inner)) {
                for lane in 0..inner {
                    let sequence = |first: usize, out: &mut [u64]| {
                        keys(step, &input[(first * inner + lane) * size..], out)
                    };
                    let out = &mut out[lane..];
                    if is_few(step) {
                        let best = few_best(step, &sequence, room.as_mut_slice());
                        let out = out.iter_mut().step_by(inner);
                        out.zip(best).for_each(|(out, ranked)| *out = ranked.position as i64);
                    } else {
                        sort_all(cpu, step, &sequence, cast_slice_mut(room.as_mut_slice()), out)?;
                    }
                }
            }
            Ok(())
        },
    )
}

/// Whether keeping the best so far beats sorting everything.
fn is_few(step: &Select) -> bool {
    step.k <= step.len / 8 || step.len <= LEAST_FOR_DIGITS
}

/// Fills its output with the keys of the elements that lie `inner` apart from the first on.
type KeyMaker = fn(&Select, &[u8], &mut [u64]);
/// Fills its output with the keys of one sequence from a position on.
type Sequence<'a> = &'a (dyn Fn(usize, &mut [u64]) + Sync);

fn make_keys<T: Number>(step: &Select, input: &[u8], keys: &mut [u64]) {
    let elements: &[T] = bytemuck::cast_slice(input);
    let flip = if step.largest { u64::MAX } else { 0 };
    let of_nan = if step.nan_best { 0 } else { u64::MAX };
    let key = |element: T| match element.to_scalar() {
        Scalar::Int(value) => (value as u64).wrapping_sub(T::DTYPE.integer_range().0 as u64) ^ flip,
        Scalar::Float(value) if value.is_nan() => of_nan,
        Scalar::Float(value) => {
            // Both zeros get one key, and low bits that are 0 in all the floats stay equal in the keys.
            let bits = value.to_bits();
            (if value.is_sign_negative() { bits.wrapping_neg() } else { bits | 1 << 63 }) ^ flip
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

/// Writes the best positions, `inner` apart. Each shares a word with as many bits of its key as fit, from the lowest
/// in which the keys differ. Sorting those words is stable, so any further bits can follow in the same way.
fn sort_all(cpu: &Cpu, step: &Select, sequence: Sequence, room: &mut [u64], out: &mut [i64]) -> Result<()> {
    let Select { len, inner, .. } = *step;
    let (keys, room) = room.split_at_mut(len);
    let (mut words, room) = room.split_at_mut(len);
    let mut spare = &mut room[..len];
    let Spread { least, bits } = make_all_keys(cpu, sequence, keys)?;
    let position_bits = len.next_power_of_two().ilog2();
    let position_mask = (1 << position_bits) - 1;

    for shift in bits.clone().step_by((u64::BITS - position_bits) as usize) {
        let keys = &*keys;
        let word_of = move |position: u64, key: u64| (key - least) >> shift << position_bits | position;
        cpu.workers.for_each_grain(words, |first, words| {
            if shift == bits.start {
                let in_order = (first as u64..).zip(&keys[first..]);
                return vectorized!(for (word, (position, &key)) in words.iter_mut().zip(in_order) {
                    *word = word_of(position, key);
                });
            }
            for word in words {
                let position = *word & position_mask;
                *word = word_of(position, keys[position as usize]);
            }
        })?;
        let end = (position_bits + bits.end - shift).min(u64::BITS);
        sort_by_bits(cpu, &mut words, &mut spare, position_bits..end)?;
    }
    let parts = out.chunks_mut(Workers::GRAIN * inner).zip(words.chunks(Workers::GRAIN)).collect();
    cpu.workers.for_each(parts, |(out, words): (&mut [i64], &[u64])| {
        out.iter_mut().step_by(inner).zip(words).for_each(|(out, word)| *out = (word & position_mask) as i64);
        Ok(())
    })
}

/// How some keys differ.
struct Spread {
    least: u64,
    /// Holds every bit that is set in a key's distance from the least, and is never empty.
    bits: Range<u32>,
}

fn make_all_keys(cpu: &Cpu, sequence: Sequence, keys: &mut [u64]) -> Result<Spread> {
    sequence(0, &mut keys[..1]);
    let first_key = keys[0];
    let least = AtomicU64::new(first_key);
    let greatest = AtomicU64::new(first_key);
    let differing = AtomicU64::new(0);
    cpu.workers.for_each_grain(keys, |first, keys| {
        sequence(first, keys);
        let keys = keys.iter().copied();
        least.fetch_min(vectorized!(keys.clone().fold(first_key, u64::min)), Ordering::Relaxed);
        greatest.fetch_max(vectorized!(keys.clone().fold(first_key, u64::max)), Ordering::Relaxed);
        differing.fetch_or(
            vectorized!(keys.clone().fold(0, |bits, key| bits | (key ^ first_key))),
            Ordering::Relaxed,
        );
    })?;
    let least = least.into_inner();
    let highest = (greatest.into_inner() - least).max(1).ilog2();
    Ok(Spread { least, bits: differing.into_inner().trailing_zeros().min(highest)..highest + 1 })
}
