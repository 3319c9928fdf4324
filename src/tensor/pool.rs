//! Free buffers, which the whole process shares. Reusing one spares the page faults of a fresh one, which can cost
//! more than a kernel. One that has gone unused for a second goes back to the system.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::buffer::Words;
use crate::machine;

/// Gives the memory that strew keeps for later calls back to the system now. It goes by itself after a second.
pub fn release_memory() {
    Pool::with(|pool| pool.shrink_to(0));
    machine::trim_heap();
}

pub(super) struct Pool {
    /// The latest comes last.
    free: VecDeque<Free>,
    free_bytes: usize,
    /// The process in which a thread is waiting to free old buffers. A forked child has no such thread.
    swept_in: Option<u32>,
}

struct Free {
    words: Words,
    since: Instant,
}

static LENT_BYTES: AtomicUsize = AtomicUsize::new(0);
static MOST_LENT_BYTES: AtomicUsize = AtomicUsize::new(0);

impl Pool {
    const MOST_BUFFERS: usize = 64;
    const MOST_BYTES: usize = 4 << 30;
    /// The allocator recycles anything smaller just as well.
    pub const LEAST_BYTES: usize = 32 << 10;
    const LONGEST_UNUSED: Duration = Duration::from_secs(1);
    /// Less than this is not worth a thread.
    const LEAST_SWEPT_BYTES: usize = 8 << 20;

    /// It never waits for the lock, which in a forked child a thread that is gone may hold.
    pub fn with<T>(work: impl FnOnce(&mut Pool) -> T) -> Option<T> {
        const TRIES: usize = 64;
        static POOL: Mutex<Pool> = Mutex::new(Pool { free: VecDeque::new(), free_bytes: 0, swept_in: None });
        let mut pool = (0..TRIES).find_map(|_| POOL.try_lock().ok())?;
        Some(work(&mut pool))
    }

    pub fn note_lent(bytes: usize) {
        let lent = LENT_BYTES.fetch_add(bytes, Ordering::Relaxed) + bytes;
        MOST_LENT_BYTES.fetch_max(lent, Ordering::Relaxed);
    }

    /// Takes note that `bytes` are no longer lent, and keeps their memory if it comes back.
    pub fn note_returned(bytes: usize, words: Option<Words>) {
        LENT_BYTES.fetch_sub(bytes, Ordering::Relaxed);
        let Some(words) = words else { return };
        Pool::with(|pool| {
            pool.free_bytes += words.bytes().len();
            pool.free.push_back(Free { words, since: Instant::now() });
            pool.shrink_to(Self::MOST_BYTES.min(machine::memory() / 4));
            if pool.free_bytes >= Self::LEAST_SWEPT_BYTES && pool.swept_in != Some(std::process::id()) {
                let sweeper = std::thread::Builder::new().name("strew-memory".into()).spawn(Pool::sweep);
                pool.swept_in = sweeper.ok().map(|_| std::process::id());
            }
        });
    }

    /// Where no buffer suits, it frees some: the process then holds at most half as much again as it has ever
    /// needed at once, and the free buffers fit the `room` that the run's limit leaves.
    pub fn lend(&mut self, width: usize, bytes: usize, room: usize) -> Option<Words> {
        let suits = |Free { words, .. }: &Free| {
            words.width() == width && (bytes..=bytes + bytes / 4).contains(&words.room())
        };
        // The latest is the likeliest to be in cache.
        if let Some(free) = self.free.iter().rposition(suits).and_then(|position| self.free.remove(position))
        {
            self.free_bytes -= free.words.bytes().len();
            return Some(free.words);
        }
        let lent = LENT_BYTES.load(Ordering::Relaxed) + bytes;
        let most = MOST_LENT_BYTES.load(Ordering::Relaxed).max(lent);
        self.shrink_to((most + most / 2 - lent).min(room));
        None
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        while self.free_bytes > bytes || self.free.len() > Self::MOST_BUFFERS {
            let Some(oldest) = self.free.pop_front() else { return };
            self.free_bytes -= oldest.words.bytes().len();
        }
    }

    /// Frees buffers as they grow old, until there are none.
    fn sweep() {
        let mut is_empty = false;
        while !is_empty {
            std::thread::sleep(Self::LONGEST_UNUSED / 4);
            // Freeing them takes a while, so they are dropped after the lock.
            let _old = Pool::with(|pool| {
                let count = pool.free.partition_point(|free| free.since.elapsed() >= Self::LONGEST_UNUSED);
                let old: Vec<Free> = pool.free.drain(..count).collect();
                pool.free_bytes -= old.iter().map(|free| free.words.bytes().len()).sum::<usize>();
                is_empty = pool.free.is_empty();
                if is_empty {
                    pool.swept_in = None;
                }
                old
            });
        }
    }
}
