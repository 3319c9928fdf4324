//! The threads that calls run on: strew's own, or PyTorch's.

#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::{c_uint, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use pyo3::prelude::*;
use strew::{Code, ThreadPool};

use crate::error::{Error, Result};

const MOST_THREADS: usize = 1024;

static THREADS: LazyLock<AtomicUsize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS).into());

/// `GOMP_parallel(task, data, threads, flags)`, which the OpenMP runtimes of GNU, LLVM and Intel all have.
type Parallel = unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

/// The number of threads that a call may use. The default is one for each core.
#[pyfunction]
pub fn get_num_threads() -> usize {
    THREADS.load(Ordering::Relaxed)
}

/// Sets the number of threads for calls, and for programs that are compiled later. It changes no result, unless the order is `tiled`.
#[pyfunction]
pub fn set_num_threads(n: i128) -> Result<()> {
    if !(1..=MOST_THREADS as i128).contains(&n) {
        let message = format!("{n} threads are asked for, but they must be from 1 to {MOST_THREADS}");
        return Err(Error::new(Code::Limit, message));
    }
    THREADS.store(n as usize, Ordering::Relaxed);
    Ok(())
}

/// PyTorch's OpenMP runtime. Its threads spin after each op, so any other thread would fight them for a core.
#[derive(Clone, Copy)]
pub struct OpenMp {
    parallel: Parallel,
    process: u32,
}

impl OpenMp {
    /// # Safety
    /// `GOMP_parallel` must lie at the address for as long as the process runs.
    pub unsafe fn at(address: usize) -> OpenMp {
        // SAFETY: The caller's promise.
        let parallel = unsafe { std::mem::transmute::<usize, Parallel>(address) };
        OpenMp { parallel, process: std::process::id() }
    }

    pub fn team(self, threads: usize) -> Arc<dyn ThreadPool> {
        Arc::new(Team { runtime: self, threads })
    }
}

struct Team {
    runtime: OpenMp,
    threads: usize,
}

impl ThreadPool for Team {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, _threads: usize, work: &(dyn Fn() + Sync)) {
        // In a forked child, GNU's runtime would wait for threads that only the parent has.
        if std::process::id() != self.runtime.process {
            return work();
        }
        let region = Region { work, panic: Mutex::new(None) };
        let data = std::ptr::from_ref(&region).cast_mut().cast();
        // The team is always whole, since GNU's runtime ends the threads that a smaller one leaves out.
        // SAFETY: The call returns when every thread has left `take_part`, so the region outlives them.
        unsafe { (self.runtime.parallel)(take_part, data, self.threads as c_uint, 0) };
        if let Some(payload) = region.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(payload);
        }
    }
}

struct Region<'a> {
    work: &'a (dyn Fn() + Sync),
    /// A panic must not unwind into the runtime.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

unsafe extern "C" fn take_part(data: *mut c_void) {
    // SAFETY: `run` passes its region.
    let region = unsafe { &*data.cast::<Region>() };
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(region.work)) {
        *region.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
    }
}
