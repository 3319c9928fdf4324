//! A stable sort of words by some of their bits, on all threads.

use std::ops::Range;
use std::slice::IterMut;

use crate::error::Result;
use crate::kernel::Cpu;
use crate::workers::Workers;

const DIGIT_BITS: u32 = 8;
const DIGITS: usize = 1 << DIGIT_BITS;

/// Sorts from the lowest digit. The result is in `words`, which may have changed places with `spare`.
pub(super) fn sort_by_bits<'a>(
    cpu: &Cpu,
    words: &mut &'a mut [u64],
    spare: &mut &'a mut [u64],
    bits: Range<u32>,
) -> Result<()> {
    let part_len = words.len().div_ceil(cpu.workers.threads()).max(Workers::GRAIN);
    for shift in bits.step_by(DIGIT_BITS as usize) {
        sort_by_digit(cpu, words, spare, part_len, shift)?;
        std::mem::swap(words, spare);
    }
    Ok(())
}

/// How often a sort by these bits moves the words.
pub(super) fn passes(bits: &Range<u32>) -> usize {
    bits.len().div_ceil(DIGIT_BITS as usize)
}

fn sort_by_digit(cpu: &Cpu, words: &[u64], out: &mut [u64], part_len: usize, shift: u32) -> Result<()> {
    let digit = move |word: u64| (word >> shift) as usize % DIGITS;
    let mut counts = vec![[0usize; DIGITS]; words.len().div_ceil(part_len)];
    cpu.workers.for_each(words.chunks(part_len).zip(&mut counts).collect(), |(part, counts)| {
        part.iter().for_each(|&word| counts[digit(word)] += 1);
        Ok(())
    })?;

    // Within a digit, each part's words follow those of the parts before it.
    let mut places: Vec<[IterMut<u64>; DIGITS]> =
        counts.iter().map(|_| std::array::from_fn(|_| IterMut::default())).collect();
    let mut rest = out;
    for digit in 0..DIGITS {
        for (places, counts) in places.iter_mut().zip(&counts) {
            places[digit] = rest.split_off_mut(..counts[digit]).unwrap_or_default().iter_mut();
        }
    }
    cpu.workers.for_each(words.chunks(part_len).zip(&mut places).collect(), |(part, places)| {
        for &word in part {
            if let Some(place) = places[digit(word)].next() {
                *place = word;
            }
        }
        Ok(())
    })
}
