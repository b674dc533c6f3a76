// SPDX-License-Identifier: GPL-2.0

//! A spin lock for data paths.

use kernel::{
    bindings,
    prelude::*,
    sync::{
        lock::{spinlock::SpinLockBackend, Backend, Lock},
        LockClassKey,
    },
};

/// Keeps the state of interrupts in the guard, as `spin_lock_irqsave` does.
struct Saving;

// SAFETY: A `spinlock_t` gives mutual exclusion.
unsafe impl Backend for Saving {
    type State = bindings::spinlock_t;
    type GuardState = c_ulong;

    unsafe fn init(
        lock: *mut Self::State,
        name: *const c_char,
        key: *mut bindings::lock_class_key,
    ) {
        // SAFETY: The requirements are the same.
        unsafe { SpinLockBackend::init(lock, name, key) }
    }

    #[inline(always)]
    unsafe fn lock(lock: *mut Self::State) -> c_ulong {
        // SAFETY: The lock is initialised.
        unsafe { rdma_bindings::rdma_rs_lock_irqsave(lock.cast()) }
    }

    #[inline(always)]
    unsafe fn unlock(lock: *mut Self::State, flags: &c_ulong) {
        // SAFETY: The caller holds the lock. `IrqLock` releases its locks in reverse order.
        unsafe { rdma_bindings::rdma_rs_unlock_irqrestore(lock.cast(), *flags) }
    }

    /// Trying may always fail, and `IrqLock` does not offer it.
    unsafe fn try_lock(_lock: *mut Self::State) -> Option<c_ulong> {
        None
    }

    /// A guard asks this when it is made, and `IrqLock` makes one only by locking.
    #[inline(always)]
    unsafe fn assert_is_held(_lock: *mut Self::State) {}
}

/// A spin lock that disables interrupts. [`new_irq_lock!`](crate::new_irq_lock) makes one.
///
/// The kernel's `SpinLockIrq` counts how often interrupts are disabled, so that its guards can be
/// dropped in any order. This one is held for the length of a closure, and saves that work.
#[pin_data]
pub struct IrqLock<T> {
    #[pin]
    lock: Lock<T, Saving>,
}

impl<T: Unpin> IrqLock<T> {
    #[doc(hidden)]
    pub fn new(
        value: T,
        name: &'static CStr,
        key: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self { lock <- Lock::new(value, name, key) })
    }

    /// Runs `access` with the lock held. It must drop any guard that it takes, and no other.
    #[inline(always)]
    pub fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        access(&mut self.lock.lock())
    }
}

/// Makes an [`IrqLock`] with a class of its own.
#[macro_export]
macro_rules! new_irq_lock {
    ($value:expr) => {
        $crate::platform::IrqLock::new($value, $crate::lock_name!(), ::kernel::static_lock_class!())
    };
}
