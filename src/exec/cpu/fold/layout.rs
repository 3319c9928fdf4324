//! Cuts sequences into chunks, and groups the chunks into tasks and bundles.

use std::ops::Range;

use crate::error::Result;
use crate::kernel::pieces;
use crate::machine::vectorized;
use crate::program::TreeFold;
use crate::workers::Workers;

const CHUNK: usize = TreeFold::CHUNK;

/// A tensor `[outer, len, inner]`, whose sequences lie along the middle axis.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

/// Places in a tensor: from each start, `steps` pieces of `width` neighbours, `stride` apart.
#[derive(Default)]
pub(super) struct Strips {
    pub starts: Vec<usize>,
    pub steps: usize,
    pub width: usize,
    pub stride: usize,
}

/// Chunks of equal length that are folded side by side. Each is a strip of `width` lanes.
#[derive(Default)]
pub(super) struct Bundle {
    pub elements: Strips,
    pub totals: Strips,
    /// The strips that are the `marked` chunk of their sequence.
    pub marked: Vec<usize>,
}

impl Strips {
    pub fn lanes(&self) -> usize {
        self.starts.len() * self.width
    }

    /// The elements, if they are a single step with no gaps.
    pub fn as_one_piece(&self) -> Option<Range<usize>> {
        let piece = *self.starts.first()?..self.starts.last()? + self.width;
        (self.steps == 1 && piece.len() == self.lanes()).then_some(piece)
    }

    fn extend(&mut self, first: usize, spacing: usize, count: usize) {
        vectorized!(self.starts.extend((0..count).map(|at| first + at * spacing)));
    }
}

impl Bundle {
    fn clear(&mut self) {
        self.elements.starts.clear();
        self.totals.starts.clear();
        self.marked.clear();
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
        pieces(0..count, at_once)
    }

    /// Groups some chunks into bundles of at most `lanes` lanes.
    pub fn for_each_bundle(
        self,
        chunks: Range<usize>,
        lanes: usize,
        marked: Option<usize>,
        mut visit: impl FnMut(&Bundle) -> Result<()>,
    ) -> Result<()> {
        let count = self.chunks();
        let last_len = (self.len - 1) % CHUNK + 1;
        let mut bundles = [Bundle::default(), Bundle::default()];
        for column in (0..self.inner).step_by(lanes) {
            let width = lanes.min(self.inner - column);
            let most_strips = lanes / width;
            for (bundle, steps) in bundles.iter_mut().zip([CHUNK, last_len]) {
                bundle.clear();
                for (strips, steps) in [(&mut bundle.elements, steps), (&mut bundle.totals, 1)] {
                    (strips.steps, strips.width, strips.stride) = (steps, width, self.inner);
                }
            }
            let mut chunk = chunks.start;
            let mut place = chunks.start % count;
            let mut start = self.start(chunks.start);
            while chunk < chunks.end {
                let is_short = place + 1 == count && last_len != CHUNK;
                let bundle = &mut bundles[usize::from(is_short)];
                // The chunks from here on that are equally long, and so evenly spaced.
                let alike =
                    if count == 1 || last_len == CHUNK { usize::MAX } else { (count - 1 - place).max(1) };
                let strips = bundle.elements.starts.len();
                let spacing = bundle.elements.steps * self.inner;
                let taken = alike.min(chunks.end - chunk).min(most_strips - strips);
                bundle.elements.extend(start + column, spacing, taken);
                bundle.totals.extend(chunk * self.inner + column, self.inner, taken);
                if let Some(marked) = marked {
                    bundle
                        .marked
                        .extend((strips + (marked + count - place) % count..strips + taken).step_by(count));
                }
                (chunk, place, start) = (chunk + taken, (place + taken) % count, start + taken * spacing);
                if strips + taken == most_strips {
                    visit(bundle)?;
                    bundle.clear();
                }
            }
            bundles.iter().filter(|bundle| bundle.elements.lanes() > 0).try_for_each(&mut visit)?;
        }
        Ok(())
    }
}
