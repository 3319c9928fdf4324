//! The process's helper threads. Each stays awake for a moment after its work, since waking a sleeping thread
//! takes longer than many a kernel.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::placement::Placement;
use crate::limits;

type Work<'a> = &'a (dyn Fn() + Sync);

/// How long an idle helper looks for more work before it sleeps.
const STAYS_AWAKE: Duration = Duration::from_micros(200);
/// How often a waiting thread looks before it offers its core to others.
const SPINS: usize = 64;

// The states of a helper. A caller moves it to POSTED, and back to IDLE from there or from an end.
const IDLE: u8 = 0;
const CLAIMED: u8 = 1;
const POSTED: u8 = 2;
const RUNNING: u8 = 3;
const DONE: u8 = 4;
const PANICKED: u8 = 5;

#[derive(Default)]
#[repr(align(128))]
struct Helper {
    state: AtomicU8,
    /// Points at the caller's [`Work`], from POSTED until the caller makes the helper IDLE again.
    work: AtomicPtr<()>,
    /// Started on first need. `None` if the system has refused that.
    thread: OnceLock<Option<JoinHandle<()>>>,
    placement: Placement,
}

struct Crew {
    process: u32,
    helpers: Box<[OnceLock<&'static Helper>]>,
}

/// Calls `work` on this thread, and on up to `threads - 1` helpers that are free and get to it in time.
pub(crate) fn share(threads: usize, work: Work) {
    let mut posted = Posted(SmallVec::new());
    for helper in crew().helpers.iter().take(threads - 1) {
        let helper = *helper.get_or_init(|| Box::leak(Box::default()));
        if helper.post(&work) {
            posted.0.push(helper);
        }
    }
    work();
    assert!(posted.collect(), "a helper thread has panicked");
}

/// A forked child has none of its parent's threads, so it gets a crew of its own.
fn crew() -> &'static Crew {
    static CREW: AtomicPtr<Crew> = AtomicPtr::new(std::ptr::null_mut());
    let process = std::process::id();
    // SAFETY: it is null, or was leaked below.
    let latest = unsafe { CREW.load(Ordering::Acquire).as_ref() };
    if let Some(crew) = latest.filter(|crew| crew.process == process) {
        return crew;
    }
    let helpers = (1..limits::THREADS).map(|_| OnceLock::new()).collect();
    let crew: &Crew = Box::leak(Box::new(Crew { process, helpers }));
    CREW.store(std::ptr::from_ref(crew).cast_mut(), Ordering::Release);
    crew
}

/// The helpers that may be using the caller's work. Dropping this waits for them, in a panic too.
struct Posted(SmallVec<[&'static Helper; 16]>);

impl Posted {
    /// Returns false if one has panicked.
    fn collect(&mut self) -> bool {
        self.0.drain(..).fold(true, |all_well, helper| helper.recall() & all_well)
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        self.collect();
    }
}

impl Helper {
    fn post(&'static self, work: &Work) -> bool {
        if !self.moves(IDLE, CLAIMED) {
            return false;
        }
        self.work.store(std::ptr::from_ref(work).cast_mut().cast(), Ordering::Relaxed);
        self.state.store(POSTED, Ordering::Release);
        let start = || thread::Builder::new().name("strew".into()).spawn(|| self.serve());
        if let Some(handle) = self.thread.get_or_init(|| start().ok()) {
            self.placement.keep_apart(handle);
            handle.thread().unpark();
        }
        true
    }

    /// Takes the work back if the helper has not begun it, and else waits. Returns false if it has panicked.
    fn recall(&self) -> bool {
        if self.moves(POSTED, IDLE) {
            return true;
        }
        while !self.soon(|state| state != RUNNING) {
            thread::yield_now();
        }
        self.state.swap(IDLE, Ordering::AcqRel) == DONE
    }

    fn serve(&self) {
        let mut last_work = Instant::now();
        loop {
            if self.soon(|state| state == POSTED) && self.moves(POSTED, RUNNING) {
                // SAFETY: the caller keeps its work alive until the state has left RUNNING.
                let work = unsafe { *self.work.load(Ordering::Relaxed).cast::<Work>() };
                let outcome = catch_unwind(AssertUnwindSafe(work));
                self.state.store(if outcome.is_ok() { DONE } else { PANICKED }, Ordering::Release);
                last_work = Instant::now();
            } else if last_work.elapsed() < STAYS_AWAKE {
                thread::yield_now();
            } else {
                thread::park();
                last_work = Instant::now();
            }
        }
    }

    fn moves(&self, from: u8, to: u8) -> bool {
        self.state.compare_exchange(from, to, Ordering::AcqRel, Ordering::Relaxed).is_ok()
    }

    /// Whether the state passes `test` within a few spins.
    fn soon(&self, test: impl Fn(u8) -> bool) -> bool {
        (0..SPINS).any(|_| {
            std::hint::spin_loop();
            test(self.state.load(Ordering::Acquire))
        })
    }
}
