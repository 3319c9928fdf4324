//! The mailbox on loom's atomics, under every order in which its threads can meet.

use loom::cell::UnsafeCell;
use loom::sync::{Arc, atomic as sync};
use loom::thread;

use self::mailbox::{Mailbox, Work};

#[allow(clippy::duplicate_mod, reason = "this copy takes loom's atomics")]
#[path = "mailbox.rs"]
mod mailbox;

/// loom fails the test if two accesses to it are not ordered.
struct Count(UnsafeCell<usize>);

// SAFETY: loom checks each access.
unsafe impl Sync for Count {}

/// Offers the helper one piece of work, and takes it back.
fn call(mailbox: &Mailbox) {
    let count = Count(UnsafeCell::new(0));
    let count = &count;
    // SAFETY: loom checks each access.
    let work: Work = &|| count.0.with_mut(|count| unsafe { *count += 1 });
    // SAFETY: the loop below waits for the answer.
    if unsafe { mailbox.post(&work) } {
        while mailbox.recall().is_none() {
            thread::yield_now();
        }
    }
    // SAFETY: loom checks each access.
    assert!(count.0.with_mut(|count| unsafe { *count }) <= 1);
}

#[test]
fn a_helper_never_has_work_that_its_caller_has_taken_back() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let mailbox = Arc::new(Mailbox::default());
        let [for_helper, for_rival] = [mailbox.clone(), mailbox.clone()];
        let helper = thread::spawn(move || (0..2).for_each(|_| _ = for_helper.serve()));
        let rival = thread::spawn(move || call(&for_rival));
        call(&mailbox);
        helper.join().unwrap();
        rival.join().unwrap();
    });
}
