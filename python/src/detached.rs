//! Work without the GIL, which Ctrl-C can stop between steps and which a fork waits for.
//!
//! A child has only the thread that forked. If another were compiling at that moment, the child would wait for
//! that thread's locks for ever. So work passes a gate, which a fork closes until all work is between two steps.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::sleep;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::Result;

/// Asking for signals takes the GIL, for which a busy interpreter makes the run wait.
const ASK_EVERY: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_micros(100);

static IS_CLOSED: AtomicBool = AtomicBool::new(false);
/// How many threads are past the gate.
static WORKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static LAST_ASKED: Cell<Option<Instant>> = const { Cell::new(None) };
    /// What a signal's handler raised, until the run that it stopped has ended.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Works without the GIL. If a signal stops a run, the error is what its handler raised.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> strew::Result<T> + Send) -> Result<T> {
    let outcome = py.detach(|| {
        let _pass = Pass::new();
        LAST_ASKED.set(None);
        work()
    });
    match RAISED.take() {
        Some(exception) => Err(exception.into()),
        None => Ok(outcome?),
    }
}

/// What a program asks before each step. It must run within [`detached`].
pub fn should_stop() -> bool {
    let now = Instant::now();
    let asked = LAST_ASKED.get().unwrap_or(now);
    LAST_ASKED.set(Some(asked));
    if now - asked < ASK_EVERY {
        return false;
    }
    leave();
    // An interpreter that is shutting down has no signals to give.
    let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    enter();
    let is_raised = raised.is_some();
    RAISED.set(raised);
    LAST_ASKED.set(Some(Instant::now()));
    is_raised
}

struct Pass;

impl Pass {
    fn new() -> Pass {
        enter();
        Pass
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        leave();
    }
}

fn enter() {
    WORKING.fetch_add(1, SeqCst);
    while IS_CLOSED.load(SeqCst) {
        leave();
        sleep(PAUSE);
        WORKING.fetch_add(1, SeqCst);
    }
}

fn leave() {
    WORKING.fetch_sub(1, SeqCst);
}

#[pyfunction]
fn close_gate() {
    IS_CLOSED.store(true, SeqCst);
    while WORKING.load(SeqCst) > 0 {
        sleep(PAUSE);
    }
}

#[pyfunction]
fn open_gate() {
    IS_CLOSED.store(false, SeqCst);
}

/// A thread that was only trying the gate may still be counted.
#[pyfunction]
fn reset_gate() {
    WORKING.store(0, SeqCst);
    open_gate();
}

pub fn watch_forks(py: Python) -> PyResult<()> {
    let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? else { return Ok(()) };
    let hooks = PyDict::new(py);
    hooks.set_item("before", wrap_pyfunction!(close_gate, py)?)?;
    hooks.set_item("after_in_parent", wrap_pyfunction!(open_gate, py)?)?;
    hooks.set_item("after_in_child", wrap_pyfunction!(reset_gate, py)?)?;
    register.call((), Some(&hooks)).map(drop)
}
