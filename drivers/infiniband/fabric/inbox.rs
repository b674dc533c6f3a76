// SPDX-License-Identifier: GPL-2.0

//! Everything that other threads have to tell the manager's thread.

use core::mem;

use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, CondVar, Mutex,
    },
    time::msecs_to_jiffies,
};

use crate::{
    attributes::{Data, Notice, SmInfo},
    election::Role,
    failure::{Failure, Outcome},
    log::Millis,
    partitions::Partitions,
};

/// The most traps that wait. One more is not repressed, so its sender repeats it.
const MAX_TRAPS: usize = 1024;

/// The most SMPs in flight, which is the length of the core's send queue.
pub(crate) const MAX_WINDOW: usize = 128;

/// Why a request brought no data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Miss {
    Refused,
    Silent,
}

pub(crate) type Answer = Result<Data, Miss>;

/// Answers, each with the token of its request.
pub(crate) type Answers = KVec<(usize, Answer)>;

/// What has happened since the thread last looked.
#[derive(Default)]
pub(crate) struct Mail {
    /// Each with the LID that it came from.
    pub(crate) traps: KVVec<(u16, Notice)>,
    pub(crate) light_sweep: bool,
    pub(crate) full_sweep: bool,
    pub(crate) reroute: bool,
    pub(crate) link_changed: bool,
    pub(crate) groups_changed: bool,
    pub(crate) priority_changed: bool,
    pub(crate) partitions: Option<Arc<Partitions>>,
    /// The role that another manager has given to this one, and that manager's GUID.
    pub(crate) order: Option<(Role, u64)>,
}

/// What has been counted since the manager started.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    pub(crate) smps: u64,
    pub(crate) smp_failures: u64,
    pub(crate) traps: u64,
    pub(crate) sm_info_requests: u64,
    pub(crate) dropped_mads: u64,
}

struct Contents {
    mail: Option<Mail>,
    /// It has room for a whole window.
    answers: Answers,
    /// The thread sleeps until there are this many answers.
    awaited: Option<usize>,
    counters: Counters,
    info: SmInfo,
}

/// Where callbacks and administrators leave word for the manager's thread.
#[pin_data]
pub(crate) struct Inbox {
    #[pin]
    contents: Mutex<Contents>,
    #[pin]
    arrival: CondVar,
    stopping: Atomic<u32>,
}

impl Inbox {
    pub(crate) fn new(info: SmInfo) -> Result<Arc<Self>> {
        let contents = Contents {
            mail: None,
            answers: KVec::with_capacity(MAX_WINDOW, GFP_KERNEL)?,
            awaited: None,
            counters: Counters::default(),
            info,
        };
        let inbox = pin_init!(Self {
            contents <- new_mutex!(contents),
            arrival <- new_condvar!(),
            stopping: Atomic::new(0),
        });
        Arc::pin_init(inbox, GFP_KERNEL)
    }

    /// Adds to the mail. It is read between sweeps.
    pub(crate) fn post<T>(&self, write: impl FnOnce(&mut Mail) -> T) -> T {
        let mut contents = self.contents.lock();
        if contents.awaited.is_none() {
            self.arrival.notify_one();
        }
        write(contents.mail.get_or_insert_with(Mail::default))
    }

    /// Asks for the multicast groups that have changed to be programmed.
    pub(crate) fn groups_changed(&self) {
        self.post(|mail| mail.groups_changed = true);
    }

    /// Queues a trap, if there is room. If not, a light sweep finds what it was about.
    pub(crate) fn post_trap(&self, from: u16, notice: Notice) -> bool {
        self.post(|mail| {
            let fits = mail.traps.len() < MAX_TRAPS;
            let queued = fits && mail.traps.push((from, notice), GFP_KERNEL).is_ok();
            mail.light_sweep |= !queued;
            queued
        })
    }

    pub(crate) fn has_mail(&self) -> bool {
        self.contents.lock().mail.is_some()
    }

    /// Takes the mail, after waiting up to `patience` for some.
    pub(crate) fn take_mail(&self, patience: Millis) -> Outcome<Mail> {
        let mut contents = self.contents.lock();
        if contents.mail.is_none() && patience > 0 {
            self.check()?;
            let jiffies = msecs_to_jiffies(patience.try_into().unwrap_or(u32::MAX));
            let _ = self
                .arrival
                .wait_interruptible_timeout(&mut contents, jiffies);
        }
        self.check()?;
        Ok(contents.mail.take().unwrap_or_default())
    }

    pub(crate) fn post_answer(&self, token: usize, answer: Answer) {
        let mut contents = self.contents.lock();
        contents.counters.smps += 1;
        contents.counters.smp_failures += u64::from(answer.is_err());
        // This cannot fail: no more than a window of requests is outstanding.
        let _ = contents.answers.push_within_capacity((token, answer));
        let is_enough = contents.awaited == Some(contents.answers.len());
        drop(contents);
        if is_enough {
            self.arrival.notify_one();
        }
    }

    /// Sleeps until there are `count` answers, then swaps all that there are for `spare`, which
    /// must have room for a window. Waking the thread once for many saves much of an SMP's cost.
    pub(crate) fn take_answers(&self, count: usize, spare: &mut Answers) -> Outcome {
        spare.clear();
        let mut contents = self.contents.lock();
        contents.awaited = Some(count);
        while self.check().is_ok() && contents.answers.len() < count {
            let _ = self.arrival.wait_interruptible(&mut contents);
        }
        contents.awaited = None;
        mem::swap(&mut contents.answers, spare);
        self.check()
    }

    /// Makes every wait fail, from now on.
    pub(crate) fn stop(&self) {
        let _contents = self.contents.lock();
        self.stopping.store(1, Relaxed);
        self.arrival.notify_all();
    }

    /// Fails once the manager has been told to stop.
    pub(crate) fn check(&self) -> Outcome {
        match self.stopping.load(Relaxed) {
            0 => Ok(()),
            _ => Err(Failure::Stopped),
        }
    }

    pub(crate) fn count(&self, change: impl FnOnce(&mut Counters)) {
        change(&mut self.contents.lock().counters);
    }

    pub(crate) fn counters(&self) -> Counters {
        self.contents.lock().counters
    }

    /// What this manager says of itself, with its key. Its activity is the SMPs that it has sent,
    /// and the times that it has been asked.
    pub(crate) fn sm_info(&self) -> SmInfo {
        let mut contents = self.contents.lock();
        let asked = contents.info.activity().wrapping_add(1);
        contents.info.set_activity(asked);
        let activity = asked.wrapping_add(contents.counters.smps as u32);
        contents.info.with_activity(activity)
    }

    pub(crate) fn change_sm_info<T>(&self, change: impl FnOnce(&mut SmInfo) -> T) -> T {
        change(&mut self.contents.lock().info)
    }
}
