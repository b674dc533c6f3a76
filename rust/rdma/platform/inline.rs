// SPDX-License-Identifier: GPL-2.0

//! Barriers and single accesses for data paths.
//!
//! The `kernel` crate reaches each of these through a call into C, unless the kernel was built
//! with inline helpers. On x86-64 they are at most one instruction, which is written out here.
//! Other architectures make the call.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        barrier::{self, Read, Write},
    },
};

/// Whether the processor keeps loads in order, and stores too.
const IS_ORDERED: bool = cfg!(CONFIG_X86_64);

#[inline(always)]
fn compiler_barrier() {
    // SAFETY: There is no instruction. The compiler assumes that it accesses memory.
    unsafe { core::arch::asm!("", options(nostack, preserves_flags)) };
}

/// Orders loads from coherent memory.
#[inline(always)]
pub fn dma_rmb() {
    match IS_ORDERED {
        true => compiler_barrier(),
        false => barrier::dma_mb(Read),
    }
}

/// Orders stores to coherent memory.
#[inline(always)]
pub fn dma_wmb() {
    match IS_ORDERED {
        true => compiler_barrier(),
        false => barrier::dma_mb(Write),
    }
}

/// Orders all stores, those to registers included.
#[inline(always)]
pub fn wmb() {
    #[cfg(CONFIG_X86_64)]
    // SAFETY: Every x86-64 processor has this instruction, which changes no state.
    unsafe {
        core::arch::asm!("sfence", options(nostack, preserves_flags));
    }
    #[cfg(not(CONFIG_X86_64))]
    barrier::mb(Write);
}

/// Orders all loads and stores, those of registers included.
#[inline(always)]
pub fn mb() {
    #[cfg(CONFIG_X86_64)]
    // SAFETY: Every x86-64 processor has this instruction, which changes no state.
    unsafe {
        core::arch::asm!("mfence", options(nostack, preserves_flags));
    }
    #[cfg(not(CONFIG_X86_64))]
    barrier::mb(barrier::Full);
}

macro_rules! register_write {
    ($name:ident, $type:ty, $instruction:literal) => {
        /// # Safety
        ///
        /// `address` is an aligned register of this size, in a mapping from `ioremap`.
        #[inline(always)]
        pub(super) unsafe fn $name(value: $type, address: *mut c_void) {
            #[cfg(CONFIG_X86_64)]
            // SAFETY: The register is mapped. This is the instruction that C uses.
            unsafe {
                core::arch::asm!(
                    $instruction,
                    in(reg) value,
                    in(reg) address,
                    options(att_syntax, nostack, preserves_flags),
                );
            }
            #[cfg(not(CONFIG_X86_64))]
            // SAFETY: The register is mapped.
            unsafe {
                kernel::bindings::$name(value, address);
            }
        }
    };
}
register_write!(writel, u32, "movl {0:e}, ({1})");
register_write!(writeq, u64, "movq {0}, ({1})");

/// The loads and stores of an [`Atomic`].
pub trait Access<T> {
    /// A relaxed load.
    fn read_once(&self) -> T;

    /// A load that later accesses do not overtake.
    fn read_acquire(&self) -> T;

    /// A relaxed store.
    fn write_once(&self, value: T);

    /// A store that does not overtake earlier accesses.
    fn write_release(&self, value: T);
}

macro_rules! accesses {
    ($($type:ty),*) => {$(
        impl Access<$type> for Atomic<$type> {
            #[inline(always)]
            fn read_once(&self) -> $type {
                if !IS_ORDERED {
                    return self.load(Relaxed);
                }
                // SAFETY: The pointer is valid and aligned. In the kernel's memory model, a
                // volatile access to at most a word is atomic.
                unsafe { self.as_ptr().read_volatile() }
            }

            #[inline(always)]
            fn read_acquire(&self) -> $type {
                if !IS_ORDERED {
                    return self.load(Acquire);
                }
                let value = self.read_once();
                compiler_barrier();
                value
            }

            #[inline(always)]
            fn write_once(&self, value: $type) {
                if !IS_ORDERED {
                    return self.store(value, Relaxed);
                }
                // SAFETY: As in `read_once`.
                unsafe { self.as_ptr().write_volatile(value) }
            }

            #[inline(always)]
            fn write_release(&self, value: $type) {
                if !IS_ORDERED {
                    return self.store(value, Release);
                }
                compiler_barrier();
                self.write_once(value);
            }
        }
    )*};
}
accesses!(bool, u32, u64);

/// Tells the compiler that the path through here is rare.
#[cold]
#[inline(always)]
pub fn rarely() {}
