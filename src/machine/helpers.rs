//! The process's helper threads. Each stays awake for a moment after its work, since waking a sleeping thread
//! takes longer than many a kernel.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::mailbox::{Mailbox, Work};
use super::placement::Placement;
use crate::limits;

/// How long an idle helper looks for more work before it sleeps.
const STAYS_AWAKE: Duration = Duration::from_micros(200);
/// How often a waiting thread looks before it offers its core to others.
const SPINS: usize = 64;

#[derive(Default)]
#[repr(align(128))]
struct Helper {
    mailbox: Mailbox,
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
        // SAFETY: `posted` recalls the work before this function returns or unwinds.
        if unsafe { helper.mailbox.post(&work) } {
            posted.0.push(helper);
            helper.wake();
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
    fn wake(&'static self) {
        let start = || thread::Builder::new().name("strew".into()).spawn(|| self.serve());
        if let Some(handle) = self.thread.get_or_init(|| start().ok()) {
            self.placement.keep_apart(handle);
            handle.thread().unpark();
        }
    }

    /// Takes the work back if the helper has not begun it, and else waits. Returns false if it has panicked.
    fn recall(&self) -> bool {
        loop {
            if let Some(went_well) = soon(|| self.mailbox.recall()) {
                return went_well;
            }
            thread::yield_now();
        }
    }

    fn serve(&self) {
        let mut last_work = Instant::now();
        loop {
            if soon(|| self.mailbox.serve().then_some(())).is_some() {
                last_work = Instant::now();
            } else if last_work.elapsed() < STAYS_AWAKE {
                thread::yield_now();
            } else {
                thread::park();
                last_work = Instant::now();
            }
        }
    }
}

/// What `attempt` gives within a few spins.
fn soon<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    (0..SPINS).find_map(|_| {
        std::hint::spin_loop();
        attempt()
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::{panic, thread};

    use super::share;

    #[test]
    fn a_helpers_panic_reaches_the_caller_and_the_helper_goes_on() {
        let caller = thread::current().id();
        // Other tests may have the helper, so this asks until it gets one.
        let with_helper = |work: &(dyn Fn() + Sync)| {
            let has_helped = AtomicBool::new(false);
            while !has_helped.load(Ordering::SeqCst) {
                share(2, &|| match thread::current().id() == caller {
                    true => thread::yield_now(),
                    false => {
                        has_helped.store(true, Ordering::SeqCst);
                        work();
                    }
                });
            }
        };
        assert!(panic::catch_unwind(|| with_helper(&|| panic!("in a helper"))).is_err());
        with_helper(&|| ());
    }
}
