//! How a caller hands its work to one helper thread, and knows when the helper has let go of it.

use super::sync::{AtomicPtr, AtomicU8, Ordering};

// A caller moves the state to POSTED, and back to IDLE from there or from an end.
const IDLE: u8 = 0;
const CLAIMED: u8 = 1;
const POSTED: u8 = 2;
const RUNNING: u8 = 3;
const DONE: u8 = 4;
const PANICKED: u8 = 5;

pub(super) type Work<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
pub(super) struct Mailbox {
    state: AtomicU8,
    /// Points at the caller's [`Work`], from POSTED until the caller makes the state IDLE again.
    work: AtomicPtr<()>,
}

impl Mailbox {
    /// Returns false if another caller has the helper.
    ///
    /// # Safety
    /// If it returns true, `work` must stay where it is until [`Mailbox::recall`] has given an answer.
    pub unsafe fn post(&self, work: &Work) -> bool {
        if !self.moves(IDLE, CLAIMED) {
            return false;
        }
        self.work.store(std::ptr::from_ref(work).cast_mut().cast(), Ordering::Relaxed);
        self.state.store(POSTED, Ordering::Release);
        true
    }

    /// For the caller that has posted: takes the work back, unless the helper is at it. It then tells whether the
    /// work has gone without a panic.
    pub fn recall(&self) -> Option<bool> {
        if self.state.load(Ordering::Acquire) == RUNNING {
            return None;
        }
        if self.moves(POSTED, IDLE) {
            return Some(true);
        }
        (self.state.load(Ordering::Acquire) != RUNNING)
            .then(|| self.state.swap(IDLE, Ordering::AcqRel) == DONE)
    }

    /// For the helper: does the work that is posted, and returns whether there was any.
    pub fn serve(&self) -> bool {
        if self.state.load(Ordering::Relaxed) != POSTED || !self.moves(POSTED, RUNNING) {
            return false;
        }
        // SAFETY: the caller keeps its work alive until the state has left RUNNING.
        let work = unsafe { *self.work.load(Ordering::Relaxed).cast::<Work>() };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        self.state.store(if outcome.is_ok() { DONE } else { PANICKED }, Ordering::Release);
        true
    }

    fn moves(&self, from: u8, to: u8) -> bool {
        self.state.compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }
}
