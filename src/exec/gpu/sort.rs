//! A stable merge sort of the indices. Each entry finds its own place by a binary search, so no atomics
//! decide the order.
//!
//! An index's *key* is the row of the output that it names or, with an index for each element, the element.
//! No buffer here has more words than the slots or the output, so whatever the device can bind can be sorted.

use wgpu::Buffer;

use super::device::Device;
use super::shader::Shader;
use crate::error::Result;
use crate::program::{IndexLayout, Indexing};

/// What turns slots into keys.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct KeySpace {
    groups: usize,
    slots: usize,
    updates: usize,
    indices_per_update: usize,
}

impl KeySpace {
    pub fn of(indexing: &Indexing) -> KeySpace {
        let extent = indexing.extent;
        KeySpace {
            groups: if indexing.layout == IndexLayout::Shared { 1 } else { extent.groups },
            slots: extent.slots,
            updates: extent.updates,
            indices_per_update: indexing.indices_per_update(),
        }
    }

    fn key_count(self) -> usize {
        self.groups * self.slots * self.indices_per_update
    }

    fn index_count(self) -> usize {
        self.groups * self.updates * self.indices_per_update
    }
}

#[derive(Clone)]
pub(super) struct Sorted {
    /// The positions of the indices, in order of their keys. Skipped ones come last.
    pub positions: Buffer,
    /// For each key, where its positions end and the next key's start.
    pub ends: Buffer,
    /// The most positions that one key has.
    pub longest: usize,
}

struct Entries {
    keys: Buffer,
    positions: Buffer,
}

impl Entries {
    fn zeroed(device: &Device, count: usize) -> Result<Entries> {
        Ok(Entries { keys: device.zeroed(count)?, positions: device.zeroed(count)? })
    }
}

pub(super) fn sort(device: &Device, slots: &Buffer, space: KeySpace) -> Result<Sorted> {
    let count = space.index_count();
    let mut entries = number(device, slots, space)?;
    let mut spare = Entries::zeroed(device, count)?;
    let mut run_len = 1;
    while run_len < count {
        merge_runs(device, &entries, &spare, count, run_len)?;
        std::mem::swap(&mut entries, &mut spare);
        run_len *= 2;
    }
    find_ends(device, entries, space)
}

fn number(device: &Device, given: &Buffer, space: KeySpace) -> Result<Entries> {
    let entries = Entries::zeroed(device, space.index_count())?;
    let mut shader = Shader::default();
    let slots = shader.size(space.slots);
    let updates = shader.size(space.updates);
    let width = shader.size(space.indices_per_update);
    let given = shader.reads(given);
    let keys = shader.writes(&entries.keys);
    let positions = shader.writes(&entries.positions);
    let body = format!(
        "let key = (i / {width} / {updates} * {slots} + {given}[i]) * {width} + i % {width};
        {keys}[i] = select(key, SKIPPED, {given}[i] == SKIPPED);
        {positions}[i] = i;"
    );
    device.dispatch(shader, space.index_count(), &body)?;
    Ok(entries)
}

/// Merges each sorted run with its neighbour. Of equal keys, those of the earlier run stay in front.
fn merge_runs(device: &Device, from: &Entries, to: &Entries, count: usize, run_len: usize) -> Result<()> {
    let mut shader = Shader::default();
    let keys = shader.reads(&from.keys);
    let positions = shader.reads(&from.positions);
    let merged_keys = shader.writes(&to.keys);
    let merged_positions = shader.writes(&to.positions);
    let run_len = shader.size(run_len);
    let end = shader.size(count);
    define_search(&mut shader, &keys);
    let body = format!(
        "let own = i / {run_len} * {run_len};
        let other = min(own ^ {run_len}, {end});
        let passed = search(other, min(other + {run_len}, {end}), {keys}[i], other < own) - other;
        let place = min(own, other) + (i - own) + passed;
        {merged_keys}[place] = {keys}[i];
        {merged_positions}[place] = {positions}[i];"
    );
    device.dispatch(shader, count, &body)
}

fn find_ends(device: &Device, entries: Entries, space: KeySpace) -> Result<Sorted> {
    let ends = device.zeroed(space.key_count())?;
    let longest = device.zeroed(1)?;
    let mut shader = Shader::default();
    let keys = shader.reads(&entries.keys);
    let count = shader.size(space.index_count());
    let out = shader.writes(&ends);
    let raised = shader.raises(&longest);
    define_search(&mut shader, &keys);
    let body = format!(
        "let start = search(0u, {count}, i, false);
        let end = search(start, {count}, i, true);
        {out}[i] = end;
        atomicMax({raised}, end - start);"
    );
    device.dispatch(shader, space.key_count(), &body)?;
    let longest = device.read(&longest, 1)?[0] as usize;
    Ok(Sorted { positions: entries.positions, ends, longest })
}

/// `search` finds the first of a range of `keys` that is not below a key or, if `above`, that is above it.
fn define_search(shader: &mut Shader, keys: &str) {
    shader.define(&format!(
        "fn search(start: u32, end: u32, key: u32, above: bool) -> u32 {{
            var low = start;
            var high = end;
            while low < high {{
                let middle = (low + high) / 2u;
                let found = {keys}[middle];
                if found < key || (above && found == key) {{ low = middle + 1u; }} else {{ high = middle; }}
            }}
            return low;
        }}"
    ));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indices_and_slots_that_fill_the_largest_binding_are_sorted() {
        const WORDS: u32 = 64;
        let device = Device::open().unwrap().binding_at_most(WORDS.into());
        let slots = Vec::from_iter((0..WORDS).rev().map(|position| position / 2));
        let buffer = device.zeroed(slots.len()).unwrap();
        device.write(&buffer, bytemuck::cast_slice(&slots));
        let space = KeySpace { groups: 1, slots: slots.len(), updates: slots.len(), indices_per_update: 1 };

        let sorted = sort(&device, &buffer, space).unwrap();
        let mut expected = Vec::from_iter(0..WORDS);
        expected.sort_by_key(|&position| slots[position as usize]);
        assert_eq!(device.read(&sorted.positions, slots.len()).unwrap(), expected);
        assert_eq!(sorted.longest, 2);
    }
}
