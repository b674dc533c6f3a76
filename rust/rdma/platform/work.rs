// SPDX-License-Identifier: GPL-2.0

//! Delayed work that is cancelled when it is dropped.

use kernel::{bindings, container_of, prelude::*, static_lock_class, time::Delta, types::Opaque};

/// The job of a [`Work`].
pub trait WorkHandler: Send + Sync + 'static {
    /// Whether the job drops other work. lockdep must know the two kinds apart.
    const DROPS_WORK: bool = false;

    /// Does the job, and may sleep. Returns the delay after which to do it again, if any.
    fn run(&self) -> Option<Delta>;
}

/// Runs a [`WorkHandler`] on a system workqueue. Dropping it waits for a run in progress.
pub struct Work<H: WorkHandler>(Pin<KBox<Item<H>>>);

/// # Invariants
///
/// `work` is initialised, and its function is [`Item::run`].
#[pin_data]
struct Item<H> {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    handler: H,
}

// SAFETY: A `struct delayed_work` is not tied to a thread, and `H` is `Send`.
unsafe impl<H: WorkHandler> Send for Item<H> {}
// SAFETY: The workqueue functions do their own locking, and `H` is `Sync`.
unsafe impl<H: WorkHandler> Sync for Item<H> {}

impl<H: WorkHandler> Item<H> {
    fn schedule(&self, delay: Delta) {
        let cpu = bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int;
        let delay = super::jiffies(delay);
        // SAFETY: The queue exists from boot. `work` is initialised, and `Work::drop` takes it off
        // the queue before it is freed.
        unsafe {
            bindings::mod_delayed_work_on(cpu, bindings::system_dfl_wq, self.work.get(), delay)
        };
    }

    /// # Safety
    ///
    /// `work` must be the work item of a live `Item<H>`.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: The caller promises that `work` is embedded in a live `Item<H>`.
        let item = unsafe {
            let delayed = container_of!(work, bindings::delayed_work, work);
            &*container_of!(Opaque::cast_from(delayed), Self, work)
        };
        if let Some(delay) = item.handler.run() {
            item.schedule(delay);
        }
    }
}

/// Does what `INIT_DELAYED_WORK` does.
///
/// Lockdep wants one address for the name of a class, so this must not be copied into other modules.
///
/// # Safety
///
/// `slot` must be valid for writing, and `run` must suit the work item in it.
#[inline(never)]
unsafe fn initialise(
    slot: *mut bindings::delayed_work,
    run: bindings::work_func_t,
    is_outer: bool,
) {
    let (name, work_class, timer_class) = match is_outer {
        false => (c"rdma_rs work", static_lock_class!(), static_lock_class!()),
        true => (c"rdma_rs outer", static_lock_class!(), static_lock_class!()),
    };
    let name = name.as_char_ptr();
    // SAFETY: The name and the classes are static, and the caller promises the rest.
    unsafe {
        let (work, timer) = (&raw mut (*slot).work, &raw mut (*slot).timer);
        bindings::init_work_with_key(work, run, false, name, work_class.as_ptr());
        bindings::timer_init_key(
            timer,
            Some(bindings::delayed_work_timer_fn),
            bindings::TIMER_IRQSAFE,
            name,
            timer_class.as_ptr(),
        );
    }
}

impl<H: WorkHandler> Work<H> {
    /// Creates work that is not yet scheduled.
    pub fn new(handler: H) -> Result<Self> {
        let work = Opaque::ffi_init(|slot| {
            // SAFETY: `slot` is valid for writing, and `run` gets the work item of an `Item<H>`.
            unsafe { initialise(slot, Some(Item::<H>::run), H::DROPS_WORK) }
        });
        // INVARIANT: `work` is initialised just above.
        KBox::pin_init(pin_init!(Item { work <- work, handler }), GFP_KERNEL).map(Self)
    }

    /// Runs the handler after `delay`, in place of any run that is pending. Does not sleep.
    pub fn schedule(&self, delay: Delta) {
        self.0.schedule(delay);
    }
}

impl<H: WorkHandler> Drop for Work<H> {
    fn drop(&mut self) {
        // SAFETY: `work` is initialised. Once disabled, it cannot schedule itself again.
        unsafe { bindings::disable_delayed_work_sync(self.0.work.get()) };
    }
}

#[kunit_tests(rdma_work)]
mod tests {
    use kernel::sync::Arc;

    use super::{super::Completion, *};

    struct Ticker(Arc<Completion>);

    impl WorkHandler for Ticker {
        fn run(&self) -> Option<Delta> {
            self.0.complete();
            Some(Delta::from_millis(1))
        }
    }

    #[test]
    fn repeats_until_dropped() -> Result {
        let ticks = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        let work = Work::new(Ticker(ticks.clone()))?;
        work.schedule(Delta::ZERO);
        assert!(ticks.wait(Delta::from_secs(30)));
        assert!(ticks.wait(Delta::from_secs(30)));
        drop(work);
        while ticks.wait(Delta::ZERO) {}
        assert!(!ticks.wait(Delta::from_millis(30)));
        Ok(())
    }
}
