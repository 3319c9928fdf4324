//! What strew asks of the processor and the operating system.
#![allow(unsafe_code)]

mod cgroup;
mod denormals;
mod helpers;
mod mailbox;
#[cfg(test)]
mod model;
mod placement;
mod span;

use std::sync::LazyLock;
use std::sync::atomic::{self as sync, AtomicU32};

pub(crate) use denormals::DenormalMode;
pub(crate) use helpers::share;
pub(crate) use span::Span;

pub(crate) const CACHE_LINE: usize = 64;

/// Runs a block compiled for the widest SIMD that this processor has. Whatever it calls must be
/// `#[inline(always)]` to be compiled so too.
macro_rules! vectorized {
    ($simd:ident => $work:expr) => {{
        // A copy for SSE 4.2 would take as long to compile as any other, for the few processors without AVX2.
        #[cfg(target_arch = "x86_64")]
        let result = match $crate::machine::simd_level() {
            fearless_simd::Level::Avx512($simd) => fearless_simd::Simd::vectorize($simd, #[inline(always)] || $work),
            fearless_simd::Level::Avx2($simd) => fearless_simd::Simd::vectorize($simd, #[inline(always)] || $work),
            level => {
                let $simd = level.as_sse2().expect("x86-64 has SSE2");
                fearless_simd::Simd::vectorize($simd, #[inline(always)] || $work)
            }
        };
        #[cfg(not(target_arch = "x86_64"))]
        let result = fearless_simd::dispatch!($crate::machine::simd_level(), $simd => $work);
        result
    }};
    ($work:expr) => {
        $crate::machine::vectorized!(_simd => $work)
    };
}
pub(crate) use vectorized;

/// For a closure with `#[inline(always)]`, which it can have only as an argument.
pub(crate) fn inlined<F>(closure: F) -> F {
    closure
}

/// Tells the compiler that the branch which calls it is rarely taken.
#[cold]
#[inline(always)]
pub(crate) fn mark_cold() {}

/// The widest that the processor has. For benchmarks, `STREW_SIMD=avx2` or `sse2` caps it. It changes no result.
pub(crate) fn simd_level() -> fearless_simd::Level {
    use fearless_simd::Level;
    static LEVEL: LazyLock<Level> = LazyLock::new(|| {
        let widest = Level::new();
        let capped = match std::env::var("STREW_SIMD").as_deref() {
            #[cfg(target_arch = "x86_64")]
            Ok("avx2") => widest.as_avx2().map(Level::Avx2),
            #[cfg(target_arch = "x86_64")]
            Ok("sse2") => widest.as_sse2().map(Level::Sse2),
            _ => None,
        };
        capped.unwrap_or(widest)
    });
    *LEVEL
}

/// Converts with one instruction, if the processor has it.
#[inline(always)]
pub(crate) fn widen_halves<S: fearless_simd::Simd>(simd: S, halves: [half::f16; 8]) -> Option<[f32; 8]> {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        // SAFETY: that level proves that the processor has F16C.
        return Some(bytemuck::cast(unsafe { std::arch::x86_64::_mm256_cvtph_ps(bytemuck::cast(halves)) }));
    }
    let _ = (simd, halves);
    None
}

/// Whether random accesses to this many bytes will miss a core's cache, which they share with what streams past.
#[inline(always)]
pub(crate) fn is_far(bytes: usize) -> bool {
    bytes > core_cache() / 2
}

/// How many rows of this many bytes to prefetch before they are needed.
#[inline(always)]
pub(crate) fn rows_ahead(row_bytes: usize) -> usize {
    const BYTES_AHEAD: usize = 12 << 10;
    (BYTES_AHEAD / row_bytes.max(1)).clamp(8, 64)
}

/// How many rows ahead to fetch into the nearest cache, which can wait for only a few lines at once.
pub(crate) const ROWS_AHEAD_NEAREST: usize = 16;

/// Asks for huge pages, which spare random accesses most of their TLB misses.
pub(crate) fn advise_huge_pages(bytes: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = bytes.as_ptr().align_offset(HUGE_PAGE).min(bytes.len());
    let pages = bytes[start..].as_chunks_mut::<HUGE_PAGE>().0.as_flattened_mut();
    if !pages.is_empty() {
        #[cfg(target_os = "linux")]
        // SAFETY: the range is ours and page-aligned, and this advice leaves its contents alone.
        unsafe {
            libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_HUGEPAGE);
        }
    }
}

/// Asks the allocator to give what has been freed back to the system, where it would otherwise keep that.
pub(crate) fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Lets threads write to interleaved places of one slice, which no split into subslices can express.
pub(crate) fn as_atomics(words: &mut [u32]) -> &[AtomicU32] {
    const { assert!(align_of::<AtomicU32>() == align_of::<u32>()) };
    // SAFETY: both types have the same layout, and the exclusive borrow rules out any other access.
    unsafe { std::slice::from_raw_parts(words.as_mut_ptr().cast(), words.len()) }
}

/// The machine's memory in bytes, or the container's if that is less.
pub(crate) fn memory() -> usize {
    static BYTES: LazyLock<usize> =
        LazyLock::new(|| physical_memory().min(cgroup::memory_limit().unwrap_or(usize::MAX)));
    *BYTES
}

fn physical_memory() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    // A system that does not tell has 0.
    usize::try_from(system.total_memory()).ok().filter(|&bytes| bytes > 0).unwrap_or(isize::MAX as usize)
}

/// The bytes of one core's own cache, which is the second level.
#[inline(always)]
pub(crate) fn core_cache() -> usize {
    const LEAST: usize = 128 << 10;
    gemm_common::cache::CACHE_INFO[1].cache_bytes.max(LEAST)
}

/// The bytes of the last level that fall to one core, or of its own cache if that is more.
pub(crate) fn share_of_last_cache() -> usize {
    gemm_common::cache::CACHE_INFO[2].cache_bytes.max(core_cache())
}
