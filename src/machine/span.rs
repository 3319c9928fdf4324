//! Read-only memory with gaps.

use std::marker::PhantomData;

use bytemuck::Pod;

/// The memory from a strided tensor's lowest element to its highest.
///
/// What lies between the elements may be another's to write, so unlike a slice it claims only the parts that
/// are asked for. Every access is checked against its ends.
pub(crate) struct Span<'a, T> {
    start: *const T,
    len: usize,
    memory: PhantomData<&'a [T]>,
}

impl<T> Clone for Span<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Span<'_, T> {}

// SAFETY: it only reads, as a shared slice does.
unsafe impl<T: Sync> Send for Span<'_, T> {}
// SAFETY: the same.
unsafe impl<T: Sync> Sync for Span<'_, T> {}

impl<'a, T> From<&'a [T]> for Span<'a, T> {
    fn from(elements: &'a [T]) -> Self {
        Span { start: elements.as_ptr(), len: elements.len(), memory: PhantomData }
    }
}

impl<'a> Span<'a, u8> {
    /// # Safety
    /// The bytes must lie in one allocation that outlives `'a`, and those of the tensor's elements must be
    /// initialised and not be written meanwhile.
    pub unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        Span { start, len, memory: PhantomData }
    }

    /// The bytes must be aligned for `T`, as those of its own dtype are.
    #[inline(always)]
    pub fn cast<T: Pod>(self) -> Span<'a, T> {
        let len = self.len / size_of::<T>();
        let start = if len == 0 { std::ptr::dangling() } else { self.start.cast::<T>() };
        assert!(start.is_aligned());
        Span { start, len, memory: PhantomData }
    }
}

impl<'a, T: Copy> Span<'a, T> {
    pub const EMPTY: Self = Span { start: std::ptr::dangling(), len: 0, memory: PhantomData };

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn get(self, position: usize) -> T {
        assert!(position < self.len);
        // SAFETY: it is within the span.
        unsafe { self.start.add(position).read() }
    }

    /// Neighbouring elements of the tensor.
    ///
    /// # Safety
    /// All must be elements: the slice may not cover a gap between two.
    #[inline(always)]
    pub unsafe fn row(self, first: usize, len: usize) -> &'a [T] {
        assert!(len <= self.len && first <= self.len - len);
        // SAFETY: they are within the span, and elements are not written.
        unsafe { std::slice::from_raw_parts(self.start.add(first), len) }
    }

    /// From `first` on, or nothing if that is beyond the end.
    #[inline(always)]
    pub fn skip(self, first: usize) -> Self {
        let first = first.min(self.len);
        Span { start: self.start.wrapping_add(first), len: self.len - first, memory: PhantomData }
    }

    /// An empty span at a position that need not exist. It is good only for prefetching.
    #[inline(always)]
    pub fn address_of(self, position: usize) -> Span<'static, T> {
        Span { start: self.start.wrapping_add(position), len: 0, memory: PhantomData }
    }

    /// Starts loading the cache line of an element, which need not exist, into the second-level cache. That
    /// one can wait for several times as many lines at once as the first.
    #[inline(always)]
    pub fn prefetch(self, position: usize) {
        let address = self.start.wrapping_add(position);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch accesses nothing and never faults, whatever the address.
        unsafe {
            std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = address;
    }

    /// The same into the nearest cache, for a loop that does little else than wait for such lines.
    #[inline(always)]
    pub fn prefetch_nearest(self, position: usize) {
        let address = self.start.wrapping_add(position);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as for any prefetch.
        unsafe {
            std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = address;
    }

    /// Starts loading `len` elements, or as many as set the processor's own prefetcher going.
    #[inline(always)]
    pub fn prefetch_row(self, first: usize, len: usize) {
        Self::for_each_line(first, len, |position| self.prefetch(position));
    }

    /// The same into the nearest cache.
    #[inline(always)]
    pub fn prefetch_row_nearest(self, first: usize, len: usize) {
        Self::for_each_line(first, len, |position| self.prefetch_nearest(position));
    }

    #[inline(always)]
    fn for_each_line(first: usize, len: usize, fetch: impl Fn(usize)) {
        const MOST_LINES: usize = 8;
        let line = (super::CACHE_LINE / size_of::<T>()).max(1);
        // A loop of fixed length is unrolled, and a short row leaves it at the first test.
        for at in 0..MOST_LINES {
            if at * line >= len {
                // A row that starts within a line may reach into one more.
                return fetch(first.wrapping_add(len).wrapping_sub(1));
            }
            fetch(first.wrapping_add(at * line));
        }
    }
}
