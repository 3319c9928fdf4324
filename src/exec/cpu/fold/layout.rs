//! Cuts sequences into chunks, and groups the chunks into tasks and batches.

use std::ops::Range;

use crate::error::Result;
use crate::exec::cpu::Workers;
use crate::program::Fold;

const CHUNK: usize = Fold::CHUNK;

/// A tensor `[outer, len, inner]`, whose sequences lie along the middle axis.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

/// Places in a tensor: from each start, `steps` pieces of `width` neighbours, `stride` apart.
#[derive(Default)]
pub(super) struct Runs {
    pub starts: Vec<usize>,
    pub steps: usize,
    pub width: usize,
    pub stride: usize,
}

/// Chunks of equal length that are folded side by side. Each is a run of `width` lanes.
#[derive(Default)]
pub(super) struct Batch {
    pub elements: Runs,
    pub totals: Runs,
    /// Which chunk of its sequence each run is.
    pub places: Vec<usize>,
}

impl Runs {
    pub fn lanes(&self) -> usize {
        self.starts.len() * self.width
    }
}

impl Batch {
    fn clear(&mut self) {
        self.elements.starts.clear();
        self.totals.starts.clear();
        self.places.clear();
    }
}

impl Layout {
    pub fn chunks(self) -> usize {
        self.len.div_ceil(CHUNK)
    }

    /// The layout of the chunks' totals.
    pub fn totals(self) -> Layout {
        Layout { len: self.chunks(), ..self }
    }

    pub fn element_count(self) -> usize {
        self.outer * self.len * self.inner
    }

    /// Where a chunk starts, counting chunks through all sequences.
    pub fn start(self, chunk: usize) -> usize {
        (chunk / self.chunks() * self.len + chunk % self.chunks() * CHUNK) * self.inner
    }

    /// Ranges of chunks that are worth a task each.
    pub fn tasks(self) -> impl Iterator<Item = Range<usize>> {
        let count = self.outer * self.chunks();
        let at_once = (Workers::GRAIN / (self.len.min(CHUNK) * self.inner)).max(1);
        (0..count).step_by(at_once).map(move |first| first..count.min(first + at_once))
    }

    /// Groups some chunks into batches of at most `lanes` lanes.
    pub fn for_each_batch(
        self,
        chunks: Range<usize>,
        lanes: usize,
        mut visit: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<()> {
        let (count, last_len) = (self.chunks(), (self.len - 1) % CHUNK + 1);
        let mut batches = [Batch::default(), Batch::default()];
        for column in (0..self.inner).step_by(lanes) {
            let width = lanes.min(self.inner - column);
            for (batch, steps) in batches.iter_mut().zip([CHUNK, last_len]) {
                batch.clear();
                for (runs, steps) in [(&mut batch.elements, steps), (&mut batch.totals, 1)] {
                    (runs.steps, runs.width, runs.stride) = (steps, width, self.inner);
                }
            }
            let (mut place, mut start) = (chunks.start % count, self.start(chunks.start));
            for chunk in chunks.clone() {
                let batch = &mut batches[usize::from(place + 1 == count && last_len != CHUNK)];
                batch.elements.starts.push(start + column);
                batch.totals.starts.push(chunk * self.inner + column);
                batch.places.push(place);
                place = if place + 1 == count { 0 } else { place + 1 };
                start += batch.elements.steps * self.inner;
                if batch.elements.lanes() + width > lanes {
                    visit(batch)?;
                    batch.clear();
                }
            }
            batches.iter().filter(|batch| !batch.places.is_empty()).try_for_each(&mut visit)?;
        }
        Ok(())
    }
}
