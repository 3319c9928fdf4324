//! The positions of the best elements. Each element becomes an unsigned key that is the lower the better it is,
//! so one search and one sort serve every dtype and order.

use std::ops::Range;

use bytemuck::cast_slice_mut;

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
                    let out = out[lane..].iter_mut().step_by(inner);
                    if is_few(step) {
                        let best = few_best(step, &sequence, room.as_mut_slice());
                        out.zip(best).for_each(|(out, ranked)| *out = ranked.position as i64);
                    } else {
                        let sorted = all_sorted(len, &sequence, cast_slice_mut(room.as_mut_slice()));
                        out.zip(sorted).for_each(|(out, position)| *out = position as i64);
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
type Sequence<'a> = &'a dyn Fn(usize, &mut [u64]);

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

/// The positions in order. Each shares a word with as many bits of its key as fit, from the lowest in which the
/// keys differ. Sorting those words is stable, so any further bits can follow in the same way.
fn all_sorted<'a>(
    len: usize,
    sequence: Sequence,
    room: &'a mut [u64],
) -> impl Iterator<Item = u64> + use<'a> {
    let (keys, room) = room.split_at_mut(len);
    let (mut words, room) = room.split_at_mut(len);
    let mut spare = &mut room[..len];
    sequence(0, keys);
    let least = vectorized!(keys.iter().fold(u64::MAX, |least, &key| least.min(key)));
    let differing = vectorized!(keys.iter().fold(0, |bits, &key| bits | (key - least)));
    let end = u64::BITS - differing.leading_zeros();
    let position_bits = len.next_power_of_two().ilog2();
    let position_mask = (1 << position_bits) - 1;

    words.iter_mut().zip(0..).for_each(|(word, position)| *word = position);
    for shift in (differing.trailing_zeros()..end).step_by((u64::BITS - position_bits) as usize) {
        for word in &mut *words {
            let position = *word & position_mask;
            *word = (keys[position as usize] - least) >> shift << position_bits | position;
        }
        sort_by_bits(&mut words, &mut spare, position_bits..(position_bits + end - shift).min(u64::BITS));
    }
    words.iter().map(move |word| word & position_mask)
}

/// A radix sort from the lowest digit. The result is in `words`, which may have changed places with `spare`.
fn sort_by_bits<'a>(words: &mut &'a mut [u64], spare: &mut &'a mut [u64], bits: Range<u32>) {
    const DIGIT_BITS: u32 = 8;
    for shift in bits.step_by(DIGIT_BITS as usize) {
        let digit = |word: u64| (word >> shift) as usize % (1 << DIGIT_BITS);
        let mut next = [0; 1 << DIGIT_BITS];
        words.iter().for_each(|&word| next[digit(word)] += 1);
        let mut start = 0;
        for count in &mut next {
            start += std::mem::replace(count, start);
        }
        for &word in &**words {
            spare[next[digit(word)]] = word;
            next[digit(word)] += 1;
        }
        std::mem::swap(words, spare);
    }
}
