// SPDX-License-Identifier: GPL-2.0

//! A completion that can time out and be used again.

use kernel::{bindings, prelude::*, time::Delta, types::Opaque};

/// Counts signals, which any context can give. Each wait consumes one.
#[pin_data]
pub struct Completion {
    #[pin]
    inner: Opaque<bindings::completion>,
}

// SAFETY: A `struct completion` is not tied to a thread.
unsafe impl Send for Completion {}
// SAFETY: A `struct completion` has its own lock.
unsafe impl Sync for Completion {}

impl Completion {
    /// Creates a completion with no signal pending.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writing.
            inner <- Opaque::ffi_init(|slot| unsafe { bindings::init_completion(slot) }),
        })
    }

    /// Gives one signal.
    #[inline]
    pub fn complete(&self) {
        // SAFETY: `inner` is initialised.
        unsafe { bindings::complete(self.inner.get()) };
    }

    /// Sleeps until there is a signal, and returns false if `timeout` passes first.
    #[must_use]
    pub fn wait(&self, timeout: Delta) -> bool {
        let jiffies = super::jiffies(timeout);
        // SAFETY: `inner` is initialised.
        unsafe { bindings::wait_for_completion_timeout(self.inner.get(), jiffies) != 0 }
    }
}

#[kunit_tests(rdma_timed_completion)]
mod tests {
    use super::*;

    #[test]
    fn each_signal_ends_one_wait() -> Result {
        let completion = KBox::pin_init(Completion::new(), GFP_KERNEL)?;
        completion.complete();
        assert!(completion.wait(Delta::ZERO));
        assert!(!completion.wait(Delta::from_millis(1)));
        Ok(())
    }
}
