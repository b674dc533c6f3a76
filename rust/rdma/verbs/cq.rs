// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{
    object::{
        Header,
        Object, //
    },
    registration::below,
    Completions,
    CqHandle,
    Device,
    Provider,
    QpAliases,
    User, //
};
use kernel::{
    error::from_result,
    prelude::*,
    sync::atomic::{
        atomic_store,
        Relaxed, //
    },
};
use rdma_bindings::{
    self as bindings,
    ib_cq_notify_flags as Notify, //
};

const TIME_STAMPS: u32 =
    bindings::ib_uverbs_ex_create_cq_flags_IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION;

/// What a completion queue is created from.
pub struct CqInit {
    /// The completions that it must hold: from 1 to the device's `max_cqe`.
    pub entries: u32,
    /// Its interrupt, below the device's `completion_vectors`.
    pub vector: u16,
    /// Whether its entries are to say when they were written. Only a program asks for that.
    pub time_stamps: bool,
    /// Reports its events.
    pub handle: CqHandle,
}

/// How long the event of an armed queue is held back: until either figure is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moderation {
    /// The completions to collect.
    pub count: u16,
    /// The microseconds after the first of them.
    pub period: u16,
}

/// The counter that time stamps are taken from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    /// Its frequency.
    pub kilohertz: u32,
    /// The bits of it that a stamp has.
    pub mask: u64,
}

/// Which completion is to cause the next event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    /// Any.
    Next,
    /// One that failed, or whose sender asked for an event.
    Solicited,
}

/// A completion queue.
pub trait CompletionQueue<P: Provider>: Sized + Send + Sync {
    /// Whether [`CompletionQueue::resize`] is implemented.
    const RESIZABLE: bool = false;
    /// Whether [`CompletionQueue::moderate`] is implemented.
    const MODERATED: bool = false;
    /// Whether [`CqInit::time_stamps`] may be set.
    const STAMPED: bool = false;

    /// Creates a queue, for `user` or for the kernel.
    fn create(device: &Device<P>, init: CqInit, user: Option<&User<'_, P>>) -> Result<Self>;

    /// Returns how many completions the queue holds now.
    fn capacity(&self) -> u32;

    /// Moves completions to `out` until it is full or the queue is empty. It must not sleep.
    ///
    /// An error reaches the consumer only if `out` is still empty.
    fn poll(&self, device: &Device<P>, out: &mut Completions<'_>) -> Result;

    /// Asks for one [`CqHandle::completion`]. It must not sleep.
    fn arm(&self, device: &Device<P>, arm: Arm) -> Result;

    /// Returns whether the armed queue may hold completions that will cause no event. It must not
    /// sleep. The default suits an adapter that sends an event for those too.
    #[inline]
    fn may_have_missed_events(&self) -> bool {
        false
    }

    /// Makes a program's queue hold at least `entries`, from 1 to the device's `max_cqe`.
    fn resize(&self, _device: &Device<P>, _entries: u32, _user: &User<'_, P>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Sets how long completion events are held back.
    fn moderate(&self, _device: &Device<P>, _moderation: Moderation) -> Result {
        Err(EOPNOTSUPP)
    }
}

pub(super) type Cq<P> = Object<bindings::ib_cq, <P as Provider>::Cq>;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_cq = Cq::<P>::SIZE;
    ops.create_cq = Some(create::<P>);
    ops.pre_destroy_cq = Some(silence);
    ops.destroy_cq = Some(destroy::<P>);
    ops.poll_cq = Some(poll::<P>);
    ops.req_notify_cq = Some(arm::<P>);
    if P::Cq::RESIZABLE {
        ops.resize_user_cq = Some(resize::<P>);
    }
    if P::Cq::MODERATED {
        ops.modify_cq = Some(moderate::<P>);
    }
}

/// Adds what only a program's extended query of the device shows.
pub(super) fn describe<P: Provider>(device: &Device<P>, raw: &mut bindings::ib_device_attr) {
    if P::Cq::MODERATED {
        raw.cq_caps.max_cq_moderation_count = u16::MAX;
        raw.cq_caps.max_cq_moderation_period = u16::MAX;
    }
    if let Some(clock) = P::clock(device) {
        raw.hca_core_clock = clock.kilohertz.into();
        raw.timestamp_mask = clock.mask;
    }
}

fn check_entries<P: Provider>(device: &Device<P>, entries: u32) -> Result<u32> {
    let allowed = 1..=device.config().attributes.max_cqe;
    allowed.contains(&entries).then_some(entries).ok_or(EINVAL)
}

/// # Safety
///
/// `raw` is a live queue of a `P`.
unsafe fn publish_capacity<P: Provider>(raw: *mut bindings::ib_cq) {
    // SAFETY: The queue is live. The store is atomic because two threads may resize at once.
    unsafe {
        let capacity = Cq::<P>::get(raw).capacity();
        atomic_store(&raw mut (*raw).cqe, capacity as c_int, Relaxed);
    }
}

/// # Safety
///
/// Only for the core to call, as `create_cq`.
unsafe extern "C" fn create<P: Provider>(
    raw: *mut bindings::ib_cq,
    attributes: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The core has set the device, and lends the attributes.
    let (device, attributes) = unsafe { (Device::<P>::from_raw((*raw).device), &*attributes) };
    // SAFETY: A bundle, if there is one, holds the data of this system call.
    let user = unsafe { User::from_raw(device, bindings::rdma_rs_bundle_udata(bundle)) };
    let create = |handle| {
        let time_stamps = match attributes.flags {
            0 => false,
            TIME_STAMPS if P::Cq::STAMPED && user.is_some() => true,
            _ => return Err(EOPNOTSUPP),
        };
        let vectors = device.config().completion_vectors;
        let init = CqInit {
            entries: check_entries(device, attributes.cqe)?,
            vector: below(attributes.comp_vector.try_into()?, vectors)?,
            time_stamps,
            handle: CqHandle(handle),
        };
        P::Cq::create(device, init, user.as_ref())
    };
    // SAFETY: The core allocated the size that `install` gave, and will call `destroy`.
    from_result(|| unsafe {
        Cq::<P>::create(raw, create)?;
        publish_capacity::<P>(raw);
        Ok(0)
    })
}

/// Returns a queue that is about to get a source of completions, and lets its events through.
///
/// Only now can it have any, and its handler is ready by now.
///
/// # Safety
///
/// `raw` is null, or a queue of a `P` that stays live for `'a`.
pub(super) unsafe fn put_to_use<'a, P: Provider>(raw: *mut bindings::ib_cq) -> Result<&'a P::Cq> {
    if raw.is_null() {
        return Err(EINVAL);
    }
    // SAFETY: The queue is live.
    unsafe {
        Header::of(raw).events().open();
        Ok(Cq::<P>::get(raw))
    }
}

/// Stops completion events, before the core cancels the work that they would queue again.
///
/// # Safety
///
/// Only for the core to call, as `pre_destroy_cq`.
unsafe extern "C" fn silence(raw: *mut bindings::ib_cq) -> c_int {
    // SAFETY: The queue is live during its callback.
    unsafe { Header::of(raw) }.events().close();
    0
}

/// # Safety
///
/// Only for the core to call, as `destroy_cq`.
unsafe extern "C" fn destroy<P: Provider>(
    raw: *mut bindings::ib_cq,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the core's last use of a live queue. Its handler may poll, so it is
    // silenced before the value is dropped.
    unsafe {
        silence(raw);
        Cq::<P>::destroy(raw);
    }
    0
}

/// # Safety
///
/// Only for the core to call, as `poll_cq`.
unsafe extern "C" fn poll<P: Provider>(
    raw: *mut bindings::ib_cq,
    entries: c_int,
    array: *mut bindings::ib_wc,
) -> c_int {
    // SAFETY: The requirements are the same.
    unsafe { poll_with::<P>(raw, entries, array, None) }
}

/// # Safety
///
/// The first three arguments are those of a `poll_cq` callback of a `P`.
#[inline(always)]
pub(super) unsafe fn poll_with<P: Provider>(
    raw: *mut bindings::ib_cq,
    entries: c_int,
    array: *mut bindings::ib_wc,
    aliases: Option<&QpAliases>,
) -> c_int {
    if entries <= 0 {
        return 0;
    }
    // SAFETY: The queue is live during its callback.
    let (device, cq) = unsafe { (Device::from_raw((*raw).device), Cq::<P>::get(raw)) };
    // SAFETY: The consumer lends an array of this length.
    let array = unsafe { core::slice::from_raw_parts_mut(array.cast(), entries as usize) };
    let mut out = Completions::new(array, aliases);
    let result = cq.poll(device, &mut out);
    match (entries.wrapping_sub(out.room() as c_int), result) {
        (0, Err(error)) => error.to_errno(),
        (filled, _) => filled,
    }
}

/// # Safety
///
/// Only for the core to call, as `req_notify_cq`.
unsafe extern "C" fn arm<P: Provider>(raw: *mut bindings::ib_cq, flags: Notify) -> c_int {
    // SAFETY: The queue is live during its callback.
    let (device, cq) = unsafe { (Device::from_raw((*raw).device), Cq::<P>::get(raw)) };
    let arm = match Notify(flags.0 & Notify::IB_CQ_SOLICITED_MASK.0) {
        Notify::IB_CQ_SOLICITED => Arm::Solicited,
        _ => Arm::Next,
    };
    let report = flags.0 & Notify::IB_CQ_REPORT_MISSED_EVENTS.0 != 0;
    from_result(|| {
        cq.arm(device, arm)?;
        Ok((report && cq.may_have_missed_events()).into())
    })
}

/// # Safety
///
/// Only for the core to call, as `modify_cq`.
unsafe extern "C" fn moderate<P: Provider>(
    raw: *mut bindings::ib_cq,
    count: u16,
    period: u16,
) -> c_int {
    // SAFETY: The queue is live during its callback.
    let (device, cq) = unsafe { (Device::from_raw((*raw).device), Cq::<P>::get(raw)) };
    let moderation = Moderation { count, period };
    from_result(|| cq.moderate(device, moderation).map(|()| 0))
}

/// # Safety
///
/// Only for the core to call, as `resize_user_cq`.
unsafe extern "C" fn resize<P: Provider>(
    raw: *mut bindings::ib_cq,
    entries: c_uint,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The queue is live during its callback.
    let (device, cq) = unsafe { (Device::from_raw((*raw).device), Cq::<P>::get(raw)) };
    // SAFETY: `udata` is the core's argument.
    let user = unsafe { User::from_raw(device, udata) };
    from_result(|| {
        cq.resize(
            device,
            check_entries(device, entries)?,
            &user.ok_or(EINVAL)?,
        )?;
        // SAFETY: The queue is live.
        unsafe { publish_capacity::<P>(raw) };
        Ok(0)
    })
}
