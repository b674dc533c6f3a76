// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use super::{
    cq::put_to_use,
    object::Object,
    pd::Pd,
    srq::Srq,
    xrcd::Xrcd,
    Capability,
    Device,
    Provider,
    QpAttributes,
    QpChange,
    QpHandle,
    ReceiveRequests,
    SendRequests,
    User,
    XrcDomain, //
};
use crate::{
    ib::Port,
    macros::c_enum, //
};
use kernel::{
    error::from_result,
    prelude::*, //
};
use rdma_bindings as bindings;

c_enum! {
    /// The service that a queue pair gives.
    pub enum QpType: ib_qp_type {
        /// QP0 of a port, for subnet management.
        Smi = IB_QPT_SMI,
        /// QP1 of a port, for all other management.
        Gsi = IB_QPT_GSI,
        /// A reliable connection.
        Rc = IB_QPT_RC,
        /// An unreliable connection.
        Uc = IB_QPT_UC,
        /// Unreliable datagrams.
        Ud = IB_QPT_UD,
        /// The end of an extended reliable connection that sends requests. It is a program's.
        XrcInitiator = IB_QPT_XRC_INI,
        /// The end that answers them. It is created without a [`User`], as it belongs to its
        /// domain, but programs control it.
        XrcTarget = IB_QPT_XRC_TGT,
    }
}

/// The size of a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpCapacity {
    /// The requests that the send queue holds.
    pub send_requests: u32,
    /// The segments of a send request.
    pub send_segments: u32,
    /// The bytes that an inline send can have.
    pub inline_bytes: u32,
    /// The requests that the receive queue holds.
    pub receive_requests: u32,
    /// The segments of a receive request.
    pub receive_segments: u32,
}

impl QpCapacity {
    fn from_raw(raw: &bindings::ib_qp_cap) -> Self {
        Self {
            send_requests: raw.max_send_wr,
            send_segments: raw.max_send_sge,
            inline_bytes: raw.max_inline_data,
            receive_requests: raw.max_recv_wr,
            receive_segments: raw.max_recv_sge,
        }
    }

    fn write(self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.send_requests;
        raw.max_send_sge = self.send_segments;
        raw.max_inline_data = self.inline_bytes;
        raw.max_recv_wr = self.receive_requests;
        raw.max_recv_sge = self.receive_segments;
    }
}

/// What a queue pair is created from.
pub struct QpInit<'a, P: Provider> {
    /// Its service.
    pub kind: QpType,
    /// The port of QP0 or QP1, which only the kernel creates. Others get theirs later.
    pub port: Option<Port>,
    /// Its protection domain.
    pub pd: &'a P::Pd,
    /// Where its send requests complete.
    pub send_cq: &'a P::Cq,
    /// Where its receive requests complete. An XRC QP has none, and gets `send_cq` here.
    pub receive_cq: &'a P::Cq,
    /// The queue that it uses in place of its own receive queue.
    pub srq: Option<&'a P::Srq>,
    /// The domain of an XRC target, whose stand-ins are the PD and the CQs above.
    pub xrc_domain: Option<&'a P::Xrcd>,
    /// Its least size. The driver checks it, since libraries round it up past the limits.
    pub capacity: QpCapacity,
    /// Whether every send request has a completion.
    pub signal_all: bool,
    /// Whether it is not to receive its own multicast packets. Set only if the device offers it.
    pub block_multicast_loopback: bool,
    /// Whether it cuts long datagrams into segments. Set only if the device offers it.
    pub segmentation: bool,
    /// Reports its events, and names it in completions.
    pub handle: QpHandle,
}

/// A queue pair. Its `Drop` removes its completions from its CQs.
pub trait QueuePair<P: Provider>: Sized + Send + Sync {
    /// Creates a QP in the reset state, for `user` or for the kernel.
    fn create(device: &Device<P>, init: QpInit<'_, P>, user: Option<&User<'_, P>>) -> Result<Self>;

    /// Returns the QP's number. Consumers see QP0 and QP1 as 0 and 1 whatever this is.
    fn number(&self) -> u32;

    /// Returns the size that the QP got.
    fn capacity(&self) -> QpCapacity;

    /// Changes the state or attributes. Calls may overlap.
    fn modify(&self, device: &Device<P>, change: &QpChange) -> Result;

    /// Returns the state, and the attributes that the QP has in it.
    fn query(&self, device: &Device<P>) -> Result<QpAttributes>;

    /// Posts send requests, until one fails. It must not sleep.
    fn post_send(&self, device: &Device<P>, requests: &mut SendRequests<'_, P>) -> Result;

    /// Posts receive requests, until one fails. It must not sleep.
    fn post_receive(&self, device: &Device<P>, requests: &mut ReceiveRequests<'_>) -> Result;
}

/// The driver's QP, with what only a query needs.
struct Stored<Q> {
    qp: Q,
    signalling: bindings::ib_sig_type,
    flags: u32,
}

type Qp<P> = Object<bindings::ib_qp, Stored<<P as Provider>::Qp>>;

/// # Safety
///
/// `raw` is a QP of a `P` that stays live for `'a`, as during any of its callbacks.
#[inline]
pub(crate) unsafe fn qp_from_raw<'a, P: Provider>(
    raw: *mut bindings::ib_qp,
) -> (&'a Device<P>, &'a P::Qp) {
    // SAFETY: The QP is live, so its device is registered.
    unsafe { (Device::from_raw((*raw).device), &Qp::<P>::get(raw).qp) }
}

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_qp = Qp::<P>::SIZE;
    ops.create_qp = Some(create::<P>);
    ops.destroy_qp = Some(destroy::<P>);
    ops.modify_qp = Some(modify::<P>);
    ops.query_qp = Some(query::<P>);
    ops.post_send = Some(post_send::<P>);
    ops.post_recv = Some(post_receive::<P>);
}

impl<'a, P: Provider> QpInit<'a, P> {
    /// # Safety
    ///
    /// `raw` and `handle` are of a `create_qp` callback of `device` that lasts for `'a`.
    unsafe fn from_raw(
        device: &'a Device<P>,
        raw: &bindings::ib_qp_init_attr,
        handle: QpHandle,
    ) -> Result<Self> {
        const NO_LOOPBACK: u32 =
            bindings::ib_qp_create_flags_IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK as u32;
        const SEGMENTATION: u32 = bindings::ib_qp_create_flags_IB_QP_CREATE_IPOIB_UD_LSO as u32;

        let config = device.config();
        let offers = &config.attributes;
        let kind = QpType::try_from(raw.qp_type).map_err(|_| EOPNOTSUPP)?;
        let is_xrc = matches!(kind, QpType::XrcInitiator | QpType::XrcTarget);
        let block_multicast_loopback = raw.create_flags & NO_LOOPBACK != 0;
        let segmentation = raw.create_flags & SEGMENTATION != 0;
        if raw.create_flags & !(NO_LOOPBACK | SEGMENTATION) != 0
            || (block_multicast_loopback && !offers.blocks_multicast_loopback)
            || (segmentation && offers.max_segmented_size == 0)
            || (is_xrc && !offers.capabilities.contains(Capability::Xrc))
        {
            return Err(EOPNOTSUPP);
        }
        if segmentation && kind != QpType::Ud {
            return Err(EINVAL);
        }
        let special = matches!(kind, QpType::Smi | QpType::Gsi);

        // SAFETY: The handle keeps the QP allocated. The consumer holds the objects that a QP of
        // this type names, which are of the same device. Each pointer is checked for null.
        unsafe {
            let pd = (*handle.as_raw()).pd;
            let xrc_domain = (kind == QpType::XrcTarget && !raw.xrcd.is_null())
                .then(|| Xrcd::<P>::get(raw.xrcd));
            let (pd, send_cq) = match xrc_domain {
                Some(domain) => domain.stand_ins(),
                None if kind == QpType::XrcTarget || pd.is_null() => return Err(EINVAL),
                None => (Pd::<P>::get(pd), put_to_use::<P>(raw.send_cq)?),
            };
            Ok(Self {
                kind,
                port: special.then(|| config.port(raw.port_num)).transpose()?,
                pd,
                send_cq,
                receive_cq: match is_xrc {
                    true => send_cq,
                    false => put_to_use::<P>(raw.recv_cq)?,
                },
                srq: (!is_xrc && !raw.srq.is_null()).then(|| Srq::<P>::get(raw.srq)),
                xrc_domain,
                capacity: QpCapacity::from_raw(&raw.cap),
                signal_all: raw.sq_sig_type == bindings::ib_sig_type_IB_SIGNAL_ALL_WR,
                block_multicast_loopback,
                segmentation,
                handle,
            })
        }
    }
}

/// # Safety
///
/// Only for the core to call, as `create_qp`.
pub(super) unsafe extern "C" fn create<P: Provider>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the device, and lends the attributes.
    let (device, attributes) = unsafe { (Device::<P>::from_raw((*raw).device), &mut *attributes) };
    // SAFETY: `udata` is the core's argument.
    let user = unsafe { User::from_raw(device, udata) };
    from_result(|| {
        let create = |handle| {
            // SAFETY: This is that callback.
            let init = unsafe { QpInit::from_raw(device, attributes, QpHandle(handle)) }?;
            if init.kind == QpType::XrcInitiator && user.is_none() {
                return Err(EOPNOTSUPP);
            }
            Ok(Stored {
                qp: P::Qp::create(device, init, user.as_ref())?,
                signalling: attributes.sq_sig_type,
                flags: attributes.create_flags,
            })
        };
        // SAFETY: The core allocated the size that `install` gave, and will call `destroy`.
        let qp = &unsafe { Qp::<P>::create(raw, create) }?.qp;
        let number = match attributes.qp_type {
            bindings::ib_qp_type_IB_QPT_SMI => 0,
            bindings::ib_qp_type_IB_QPT_GSI => 1,
            _ => qp.number(),
        };
        // SAFETY: The core expects the driver to set this field now.
        unsafe { (*raw).qp_num = number };
        qp.capacity().write(&mut attributes.cap);
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `destroy_qp`.
pub(super) unsafe extern "C" fn destroy<P: Provider>(
    raw: *mut bindings::ib_qp,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the core's last use of a live QP.
    unsafe { Qp::<P>::destroy(raw) };
    0
}

/// # Safety
///
/// Only for the core to call, as `modify_qp`.
pub(super) unsafe extern "C" fn modify<P: Provider>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_attr,
    mask: c_int,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The QP is live during its callback.
    let ((device, qp), kind) = unsafe { (qp_from_raw::<P>(raw), (*raw).qp_type) };
    from_result(|| {
        let kind = kind.try_into()?;
        // SAFETY: The core lends the attributes, and holds the source GIDs that they name.
        let change = unsafe { QpChange::from_raw(attributes, mask as u32, kind, device.config()) }?;
        qp.modify(device, &change).map(|()| 0)
    })
}

/// # Safety
///
/// Only for the core to call, as `query_qp`.
unsafe extern "C" fn query<P: Provider>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_attr,
    _mask: c_int,
    init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    // SAFETY: The QP is live during its callback.
    let (device, qp) = unsafe { qp_from_raw::<P>(raw) };
    from_result(|| {
        let mut answer = qp.query(device)?.to_raw();
        qp.capacity().write(&mut answer.cap);
        // SAFETY: The QP is live, and the core passes room for both answers.
        unsafe {
            init.write(bindings::ib_qp_init_attr {
                qp_context: (*raw).qp_context,
                send_cq: (*raw).send_cq,
                recv_cq: (*raw).recv_cq,
                srq: (*raw).srq,
                cap: answer.cap,
                sq_sig_type: Qp::<P>::get(raw).signalling,
                create_flags: Qp::<P>::get(raw).flags,
                qp_type: (*raw).qp_type,
                port_num: answer.port_num,
                ..Default::default()
            });
            attributes.write(answer);
        }
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `post_send`.
unsafe extern "C" fn post_send<P: Provider>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    bad: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: The QP is live during its callback, whose arguments these are.
    unsafe {
        let (device, qp) = qp_from_raw::<P>(raw);
        let datagram = !matches!(
            (*raw).qp_type,
            bindings::ib_qp_type_IB_QPT_RC | bindings::ib_qp_type_IB_QPT_UC
        );
        SendRequests::post(
            first,
            bad,
            datagram,
            #[inline(always)]
            |requests| qp.post_send(device, requests),
        )
    }
}

/// # Safety
///
/// Only for the core to call, as `post_recv`.
unsafe extern "C" fn post_receive<P: Provider>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The QP is live during its callback, whose arguments these are.
    unsafe {
        let (device, qp) = qp_from_raw::<P>(raw);
        ReceiveRequests::post(
            first,
            bad,
            #[inline(always)]
            |requests| qp.post_receive(device, requests),
        )
    }
}
