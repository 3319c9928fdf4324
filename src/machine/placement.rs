//! Keeps a helper off its caller's core. Linux often starts or wakes a thread on the core that asked for it, and
//! takes milliseconds to move it, in which the two only take turns.

use std::sync::atomic::{AtomicI32, Ordering};
use std::thread::JoinHandle;

pub(super) struct Placement {
    /// The core that the helper was last kept off.
    avoided: AtomicI32,
}

impl Default for Placement {
    fn default() -> Placement {
        Placement { avoided: AtomicI32::new(-1) }
    }
}

impl Placement {
    /// Gives the helper all of this thread's cores but the present one. The system refuses that if it leaves
    /// none, and the helper then stays where it was.
    #[cfg(target_os = "linux")]
    pub fn keep_apart(&self, helper: &JoinHandle<()>) {
        use std::os::unix::thread::JoinHandleExt;

        // SAFETY: it has no arguments.
        let core = unsafe { libc::sched_getcpu() };
        if !(0..libc::CPU_SETSIZE).contains(&core) || self.avoided.swap(core, Ordering::Relaxed) == core {
            return;
        }
        let size = size_of::<libc::cpu_set_t>();
        // SAFETY: zeros are the empty set, the core lies within it, and the handle keeps its thread's id valid.
        unsafe {
            let mut cores: libc::cpu_set_t = std::mem::zeroed();
            if libc::sched_getaffinity(0, size, &mut cores) == 0 {
                libc::CPU_CLR(core as usize, &mut cores);
                libc::pthread_setaffinity_np(helper.as_pthread_t() as libc::pthread_t, size, &cores);
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn keep_apart(&self, _: &JoinHandle<()>) {
        self.avoided.store(-1, Ordering::Relaxed);
    }
}
