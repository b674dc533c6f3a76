// SPDX-License-Identifier: GPL-2.0

//! Counting the users of an object, so that its destruction can wait for them.

use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Full,
        Relaxed, //
    },
};
use rdma_bindings as bindings;

/// A count of users, and whether new ones may come in.
///
/// Zeroed memory is a closed gate that nobody is inside. Only [`Gate::close`] sleeps.
#[repr(transparent)]
pub(crate) struct Gate(Atomic<u64>);

impl Gate {
    const OPEN: u64 = 1;
    const USER: u64 = 2;

    pub(crate) const fn closed() -> Self {
        Self(Atomic::new(0))
    }

    fn update(&self, change: impl Fn(u64) -> u64) {
        let mut state = self.0.load(Relaxed);
        while let Err(current) = self.0.cmpxchg(state, change(state), Full) {
            state = current;
        }
    }

    /// Lets users in. They see whatever was written before.
    pub(crate) fn open(&self) {
        self.update(|state| state | Self::OPEN);
    }

    /// Turns new users away, and waits until the others have left.
    pub(crate) fn close(&self) {
        self.update(|state| state & !Self::OPEN);
        // SAFETY: The pointer is to a live 64-bit atomic.
        unsafe { bindings::rdma_rs_wait_for_zero(self.0.as_ptr().cast()) };
    }

    /// Counts one more user, whatever the state. Returns whether the gate is open.
    #[inline]
    pub(crate) fn enter(&self) -> bool {
        self.0.fetch_add(Self::USER, Full) & Self::OPEN != 0
    }

    /// Undoes [`Gate::enter`]. The gate may be freed before this returns.
    #[inline]
    pub(crate) fn leave(&self) {
        let address = self.0.as_ptr();
        if self.0.fetch_sub(Self::USER, Full) == Self::USER {
            // SAFETY: The address only selects a wait queue and is not dereferenced. The
            // subtraction is the full barrier that must come first.
            unsafe { bindings::wake_up_var(address.cast()) };
        }
    }

    /// Runs `f` if the gate is open. [`Gate::close`] waits for it.
    #[inline]
    pub(crate) fn pass<R>(&self, f: impl FnOnce() -> R) -> Option<R> {
        let result = self.enter().then(f);
        self.leave();
        result
    }
}

#[kunit_tests(rdma_gate)]
mod tests {
    use super::*;

    #[test]
    fn passes_only_while_open() {
        let gate = Gate::closed();
        assert_eq!(gate.pass(|| 1), None);
        gate.open();
        gate.open();
        assert_eq!(gate.pass(|| gate.pass(|| 2)), Some(Some(2)));
        gate.close();
        assert_eq!(gate.pass(|| 3), None);
        assert_eq!(gate.0.load(Relaxed), 0);
    }
}
