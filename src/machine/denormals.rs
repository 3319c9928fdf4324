//! Whether a thread takes the smallest floats for zero. A program may switch that on for one thread, as
//! `torch.set_flush_denormal` does, and the threads that help it must then round as it does.

/// The bits of the processor's control register that say so.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct DenormalMode(u64);

/// Gives the thread its own mode back when it is dropped.
pub(crate) struct Adopted(DenormalMode);

impl DenormalMode {
    pub fn of_this_thread() -> DenormalMode {
        DenormalMode(register::read() & register::MASK)
    }

    pub fn adopt(self) -> Option<Adopted> {
        let own = DenormalMode::of_this_thread();
        (own != self).then(|| {
            self.set();
            Adopted(own)
        })
    }

    fn set(self) {
        register::write(register::read() & !register::MASK | self.0);
    }
}

impl Drop for Adopted {
    fn drop(&mut self) {
        self.0.set();
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    /// "Flush to zero" and "denormals are zero" in MXCSR.
    pub const MASK: u64 = 1 << 15 | 1 << 6;

    pub fn read() -> u64 {
        let mut bits = 0u32;
        // SAFETY: it writes the four bytes of `bits`.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits.into()
    }

    pub fn write(bits: u64) {
        let bits = bits as u32;
        // SAFETY: only the bits of the mask differ from what the register held, and they make no instruction trap.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    /// "Flush to zero" in FPCR.
    pub const MASK: u64 = 1 << 24;

    pub fn read() -> u64 {
        let bits: u64;
        // SAFETY: it only reads a register.
        unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    pub fn write(bits: u64) {
        // SAFETY: only the bit of the mask differs from what the register held, and it makes no instruction trap.
        unsafe { std::arch::asm!("msr fpcr, {}", in(reg) bits, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub const MASK: u64 = 0;

    pub fn read() -> u64 {
        0
    }

    pub fn write(_: u64) {}
}
