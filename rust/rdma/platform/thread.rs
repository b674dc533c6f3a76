// SPDX-License-Identifier: GPL-2.0

//! A kernel thread that is joined when it is dropped.

use kernel::{bindings, error::from_err_ptr, prelude::*};

/// Runs a closure in a thread of its own. Dropping it waits until the closure has returned, or
/// has been dropped without running. It is for the owner to tell the closure to return.
///
/// # Invariants
///
/// This holds a reference to `task`, a kernel thread that has not been stopped. `job` is from
/// [`KBox::into_raw`], and only that thread uses it.
pub struct Thread {
    task: *mut bindings::task_struct,
    job: *mut dyn Send,
}

// SAFETY: Any thread may stop a kernel thread, and the job is `Send`.
unsafe impl Send for Thread {}
// SAFETY: A shared `Thread` can do nothing.
unsafe impl Sync for Thread {}

/// # Safety
///
/// `job` must point to an `Option<F>` that nothing else uses until this returns.
unsafe extern "C" fn run<F: FnOnce()>(job: *mut c_void) -> c_int {
    // SAFETY: The caller promises that this is the only reference.
    if let Some(job) = unsafe { &mut *job.cast::<Option<F>>() }.take() {
        job();
    }
    0
}

impl Thread {
    /// Starts a thread, which `ps` shows as `name`.
    pub fn spawn<F: FnOnce() + Send + 'static>(name: &CStr, job: F) -> Result<Self> {
        let job = KBox::into_raw(KBox::new(Some(job), GFP_KERNEL)?);
        // SAFETY: The format takes one string. The thread does not run until it is woken below,
        // and from then until it is stopped, only it uses the job.
        let task = from_err_ptr(unsafe {
            bindings::kthread_create_on_node(
                Some(run::<F>),
                job.cast(),
                bindings::NUMA_NO_NODE,
                c"%s".as_char_ptr(),
                name.as_char_ptr(),
            )
        })
        // SAFETY: `job` is from `into_raw`, and there is no thread to use it.
        .inspect_err(|_| drop(unsafe { KBox::from_raw(job) }))?;
        // SAFETY: The thread cannot exit before it has been woken.
        unsafe {
            bindings::get_task_struct(task);
            bindings::wake_up_process(task);
        }
        // INVARIANT: The reference was taken, and the box given up, just above.
        Ok(Self { task, job })
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: The reference keeps `task` valid even if the thread has exited. When this
        // returns it has, so the job has no other user.
        unsafe {
            bindings::kthread_stop_put(self.task);
            drop(KBox::from_raw(self.job));
        }
    }
}

#[kunit_tests(rdma_thread)]
mod tests {
    use kernel::{sync::Arc, time::Delta};

    use super::{super::Completion, *};

    #[test]
    fn runs_its_job() -> Result {
        let done = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        let signal = done.clone();
        let _thread = Thread::spawn(c"rdma_rs test", move || signal.complete())?;
        assert!(done.wait(Delta::from_secs(30)));
        Ok(())
    }
}
