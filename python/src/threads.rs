//! The threads that calls run on: strew's own, or PyTorch's.

#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::{c_uint, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use strew::ThreadPool;

/// `GOMP_parallel(task, data, threads, flags)`, which the OpenMP runtimes of GNU, LLVM and Intel all have.
type Parallel = unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

/// One thread for each core that the process may use.
#[pyfunction]
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// PyTorch's OpenMP runtime. Its threads spin after each op, so any other thread would fight them for a core.
#[derive(Clone, Copy)]
pub struct OpenMp {
    parallel: Parallel,
    process: u32,
}

impl OpenMp {
    pub fn at(address: usize) -> OpenMp {
        // SAFETY: The one caller in Python has found `GOMP_parallel` here, and PyTorch is never unloaded.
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
