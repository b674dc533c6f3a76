// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{
    cq::put_to_use,
    object::Object,
    pd::Pd,
    xrcd::Xrcd,
    Device,
    Provider,
    ReceiveRequests,
    SrqHandle,
    User, //
};
use kernel::{
    error::from_result,
    prelude::*, //
};
use rdma_bindings::{
    self as bindings,
    ib_srq_attr_mask as Mask, //
};

/// The size of a shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SrqCapacity {
    /// The requests that it holds.
    pub requests: u32,
    /// The segments of each.
    pub segments: u32,
}

/// What a shared receive queue is created from.
pub struct SrqInit<'a, P: Provider> {
    /// Its protection domain.
    pub pd: &'a P::Pd,
    /// Its least size, which is within the device's limits.
    pub capacity: SrqCapacity,
    /// What it needs to serve XRC, if it does. Only a program asks for that.
    pub xrc: Option<XrcSrq<'a, P>>,
    /// Reports its events.
    pub handle: SrqHandle,
}

/// What a queue has that remote QPs choose by its number.
pub struct XrcSrq<'a, P: Provider> {
    /// The domain of the QPs that deliver to it.
    pub domain: &'a P::Xrcd,
    /// Where its requests complete.
    pub cq: &'a P::Cq,
}

/// A receive queue that several QPs take requests from.
pub trait SharedReceiveQueue<P: Provider>: Sized {
    /// Creates a queue, for `user` or for the kernel.
    fn create(device: &Device<P>, init: SrqInit<'_, P>, user: Option<&User<'_, P>>)
        -> Result<Self>;

    /// Returns the number by which XRC requests name the queue.
    fn number(&self) -> u32;

    /// Returns the size that the queue got.
    fn capacity(&self) -> SrqCapacity;

    /// Asks for one event when fewer than `limit` requests are left. It is within the capacity.
    fn set_limit(&self, device: &Device<P>, limit: u32) -> Result;

    /// Returns the limit, which is 0 once its event has happened.
    fn limit(&self, device: &Device<P>) -> Result<u32>;

    /// Posts requests, until one fails. It must not sleep.
    fn post(&self, device: &Device<P>, requests: &mut ReceiveRequests<'_>) -> Result;
}

pub(super) type Srq<P> = Object<bindings::ib_srq, <P as Provider>::Srq>;

pub(super) fn install<P: Provider<Srq: SharedReceiveQueue<P>>>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_srq = Srq::<P>::SIZE;
    ops.create_srq = Some(create::<P>);
    ops.destroy_srq = Some(destroy::<P>);
    ops.modify_srq = Some(modify::<P>);
    ops.query_srq = Some(query::<P>);
    ops.post_srq_recv = Some(post::<P>);
}

impl SrqCapacity {
    fn write(self, raw: &mut bindings::ib_srq_attr) {
        raw.max_wr = self.requests;
        raw.max_sge = self.segments;
    }
}

/// # Safety
///
/// Only for the core to call, as `create_srq`.
unsafe extern "C" fn create<P: Provider<Srq: SharedReceiveQueue<P>>>(
    raw: *mut bindings::ib_srq,
    init: *mut bindings::ib_srq_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the device and a live domain.
    let (device, pd) = unsafe { (Device::from_raw((*raw).device), Pd::<P>::get((*raw).pd)) };
    // SAFETY: The core lends the attributes, and `udata` is its argument.
    let (init, user) = unsafe { (&mut *init, User::<P>::from_raw(device, udata)) };
    from_result(|| {
        let xrc = match init.srq_type {
            bindings::ib_srq_type_IB_SRQT_BASIC => None,
            // SAFETY: The core has set the live domain and CQ that a program's queue of this type
            // must name, and holds them until the queue is destroyed.
            bindings::ib_srq_type_IB_SRQT_XRC if user.is_some() => Some(unsafe {
                XrcSrq {
                    domain: Xrcd::<P>::get((*raw).ext.__bindgen_anon_1.xrc.xrcd),
                    cq: put_to_use::<P>((*raw).ext.cq)?,
                }
            }),
            _ => return Err(EOPNOTSUPP),
        };
        let limits = &device.config().attributes;
        let capacity = SrqCapacity {
            requests: init.attr.max_wr,
            segments: init.attr.max_sge,
        };
        if capacity.requests > limits.max_srq_wr || capacity.segments > limits.max_srq_sge {
            return Err(EINVAL);
        }
        let create = |handle| {
            let init = SrqInit {
                pd,
                capacity,
                xrc,
                handle: SrqHandle(handle),
            };
            P::Srq::create(device, init, user.as_ref())
        };
        // SAFETY: The core allocated the size that `install` gave, and will call `destroy`.
        let srq = unsafe { Srq::<P>::create(raw, create) }?;
        // SAFETY: The core expects the driver to set this field now.
        unsafe { (*raw).ext.__bindgen_anon_1.xrc.srq_num = srq.number() };
        srq.capacity().write(&mut init.attr);
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `destroy_srq`.
unsafe extern "C" fn destroy<P: Provider>(
    raw: *mut bindings::ib_srq,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the core's last use of a live queue.
    unsafe { Srq::<P>::destroy(raw) };
    0
}

/// # Safety
///
/// Only for the core to call, as `modify_srq`.
unsafe extern "C" fn modify<P: Provider<Srq: SharedReceiveQueue<P>>>(
    raw: *mut bindings::ib_srq,
    attributes: *mut bindings::ib_srq_attr,
    mask: Mask,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The queue is live during its callback.
    let (device, srq) = unsafe { (Device::from_raw((*raw).device), Srq::<P>::get(raw)) };
    // SAFETY: The core lends the attributes.
    let limit = unsafe { (*attributes).srq_limit };
    let known = Mask::IB_SRQ_LIMIT.0 | Mask::IB_SRQ_MAX_WR.0;
    from_result(|| match Mask(mask.0 & known) {
        Mask(0) => Ok(0),
        Mask::IB_SRQ_LIMIT if limit <= srq.capacity().requests => {
            srq.set_limit(device, limit).map(|()| 0)
        }
        _ => Err(EINVAL),
    })
}

/// # Safety
///
/// Only for the core to call, as `query_srq`.
unsafe extern "C" fn query<P: Provider<Srq: SharedReceiveQueue<P>>>(
    raw: *mut bindings::ib_srq,
    attributes: *mut bindings::ib_srq_attr,
) -> c_int {
    // SAFETY: The queue is live during its callback.
    let (device, srq) = unsafe { (Device::from_raw((*raw).device), Srq::<P>::get(raw)) };
    from_result(|| {
        let mut answer = bindings::ib_srq_attr {
            srq_limit: srq.limit(device)?,
            ..Default::default()
        };
        srq.capacity().write(&mut answer);
        // SAFETY: The core passes room for the answer.
        unsafe { attributes.write(answer) };
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `post_srq_recv`.
unsafe extern "C" fn post<P: Provider<Srq: SharedReceiveQueue<P>>>(
    raw: *mut bindings::ib_srq,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The queue is live during its callback, whose arguments these are.
    unsafe {
        let (device, srq) = (Device::from_raw((*raw).device), Srq::<P>::get(raw));
        ReceiveRequests::post(
            first,
            bad,
            #[inline(always)]
            |requests| srq.post(device, requests),
        )
    }
}
