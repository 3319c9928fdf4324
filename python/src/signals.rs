//! Lets Ctrl-C stop a program between its steps.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use pyo3::marker::Ungil;
use pyo3::prelude::*;

use crate::error::Result;

/// Asking takes the GIL, for which a busy interpreter makes the run wait.
const ASK_EVERY: Duration = Duration::from_millis(50);

thread_local! {
    static LAST_ASKED: Cell<Option<Instant>> = const { Cell::new(None) };
    /// What a signal's handler raised, until the run that it stopped has ended.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs a program without the GIL. If a signal stops it, the error is what the handler raised.
pub fn run_interruptibly<T: Send>(py: Python, run: impl FnOnce() -> strew::Result<T> + Ungil) -> Result<T> {
    LAST_ASKED.set(Some(Instant::now()));
    let outcome = py.detach(run);
    LAST_ASKED.set(None);
    match RAISED.take() {
        Some(exception) => Err(exception.into()),
        None => Ok(outcome?),
    }
}

/// What a program asks before each step.
pub fn should_stop() -> bool {
    if LAST_ASKED.get().is_none_or(|asked| asked.elapsed() < ASK_EVERY) {
        return false;
    }
    let raised = Python::attach(|py| py.check_signals()).err();
    let is_raised = raised.is_some();
    RAISED.set(raised);
    LAST_ASKED.set(Some(Instant::now()));
    is_raised
}
