// SPDX-License-Identifier: GPL-2.0

//! Reporting events to the consumers of a device or an object.
//!
//! Nothing here sleeps, so an interrupt handler may report. The consumer's handler runs at once
//! and may call the verbs: report with no lock held that posting, polling or arming takes.
//!
//! A handle keeps its object allocated. After the driver's value has been dropped, or its `create`
//! has failed, destruction waits until every handle is gone.

use super::object::Handle;
use crate::{
    gate::Gate,
    ib::Port,
    macros::c_enum, //
};
use core::ptr::{
    null_mut,
    NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed,
            Release, //
        },
        Arc,
    },
};
use rdma_bindings as bindings;

c_enum! {
    /// Something that happened to a port.
    pub enum PortEvent: ib_event_type {
        /// It has become active.
        Active = IB_EVENT_PORT_ACTIVE,
        /// It is no longer active.
        Down = IB_EVENT_PORT_ERR,
        /// Its LID has changed.
        LidChanged = IB_EVENT_LID_CHANGE,
        /// Its P_Key table has changed.
        PKeysChanged = IB_EVENT_PKEY_CHANGE,
        /// Its GID table has changed.
        GidsChanged = IB_EVENT_GID_CHANGE,
        /// It has another master subnet manager.
        ManagerChanged = IB_EVENT_SM_CHANGE,
        /// The subnet manager asks clients to join their groups again.
        Reregister = IB_EVENT_CLIENT_REREGISTER,
    }
}

c_enum! {
    /// Something that happened to a queue pair.
    pub enum QpEvent: ib_event_type {
        /// It cannot go on, and no completion can say so.
        Fatal = IB_EVENT_QP_FATAL,
        /// It received an invalid request.
        InvalidRequest = IB_EVENT_QP_REQ_ERR,
        /// It received a request that its keys do not allow.
        AccessViolation = IB_EVENT_QP_ACCESS_ERR,
        /// It received its first packet while ready to receive.
        Established = IB_EVENT_COMM_EST,
        /// Its send queue has drained.
        Drained = IB_EVENT_SQ_DRAINED,
        /// It has moved to its alternate path.
        PathMigrated = IB_EVENT_PATH_MIG,
        /// It refused to move to its alternate path.
        PathMigrationFailed = IB_EVENT_PATH_MIG_ERR,
        /// It will take no more requests from its shared receive queue.
        LastRequestReached = IB_EVENT_QP_LAST_WQE_REACHED,
    }
}

c_enum! {
    /// Something that happened to a shared receive queue.
    pub enum SrqEvent: ib_event_type {
        /// It cannot go on.
        Fatal = IB_EVENT_SRQ_ERR,
        /// It holds fewer requests than its limit.
        LimitReached = IB_EVENT_SRQ_LIMIT_REACHED,
    }
}

type Element = bindings::ib_event__bindgen_ty_1;

/// Gives an event to the handler of a `$handle`'s object, if it has one.
macro_rules! report {
    ($handle:expr, $element:ident, $context:ident, $event:expr) => {{
        let raw = $handle.as_raw();
        // SAFETY: The handle keeps the object allocated. The core set these fields before the
        // driver saw it, and its consumer takes events until destruction has returned.
        unsafe {
            let mut event = bindings::ib_event {
                device: (*raw).device,
                element: Element { $element: raw },
                event: $event,
            };
            if let Some(handler) = (*raw).event_handler {
                handler(&mut event, (*raw).$context);
            }
        }
    }};
}

/// Reports the events of a completion queue.
#[derive(Clone)]
pub struct CqHandle(pub(super) Handle<bindings::ib_cq>);

impl CqHandle {
    /// Reports a completion on the armed queue. Calls for one queue must not overlap.
    #[inline]
    pub fn completion(&self) {
        let raw = self.0.as_raw();
        // SAFETY: The gate is open from the creation of the first QP or SRQ on this queue, when the
        // core has long set the handler, until the core stops the handler's work.
        self.0.header().events().pass(|| unsafe {
            if let Some(handler) = (*raw).comp_handler {
                handler(raw, (*raw).cq_context);
            }
        });
    }

    /// Reports that the queue has overrun or cannot be written.
    pub fn error(&self) {
        report!(
            self.0,
            cq,
            cq_context,
            bindings::ib_event_type_IB_EVENT_CQ_ERR
        );
    }
}

/// Reports the events of a queue pair, and names it in completions.
#[derive(Clone)]
pub struct QpHandle(pub(super) Handle<bindings::ib_qp>);

impl QpHandle {
    /// Reports an event.
    pub fn report(&self, event: QpEvent) {
        report!(self.0, qp, qp_context, event as u32);
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::ib_qp {
        self.0.as_raw()
    }
}

/// Reports the events of a shared receive queue.
#[derive(Clone)]
pub struct SrqHandle(pub(super) Handle<bindings::ib_srq>);

impl SrqHandle {
    /// Reports an event.
    pub fn report(&self, event: SrqEvent) {
        report!(self.0, srq, srq_context, event as u32);
    }
}

/// # Invariants
///
/// While anyone is inside the open `gate`, `device` is live and the core has set it up.
struct Target {
    gate: Gate,
    device: Atomic<*mut c_void>,
}

/// Reports the events of a device and its ports.
///
/// It can be made before the device and kept after it. While none is registered with it, reports
/// are dropped.
#[derive(Clone)]
pub struct DeviceEvents(Arc<Target>);

impl DeviceEvents {
    /// Makes a reporter for one device's [`Config`](super::Config).
    pub fn new() -> Result<Self> {
        let target = Target {
            gate: Gate::closed(),
            device: Atomic::new(null_mut()),
        };
        Ok(Self(Arc::new(target, GFP_KERNEL)?))
    }

    /// Reports an event of a port. The core ignores a port that the device lacks.
    pub fn port(&self, port: Port, event: PortEvent) {
        self.dispatch(port.number().into(), event as u32);
    }

    /// Reports that the device has stopped working.
    pub fn fatal(&self) {
        self.dispatch(0, bindings::ib_event_type_IB_EVENT_DEVICE_FATAL);
    }

    fn dispatch(&self, port_num: u32, event: bindings::ib_event_type) {
        self.0.gate.pass(|| {
            let device = self.0.device.load(Relaxed).cast::<bindings::ib_device>();
            let mut event = bindings::ib_event {
                device,
                event,
                ..Default::default()
            };
            event.element.port_num = port_num;
            // SAFETY: The device is live, and the work queued here is flushed before it is freed.
            unsafe {
                if port_num <= (*device).phys_port_cnt {
                    bindings::ib_dispatch_event(&event);
                }
            }
        });
    }

    /// Reserves the reporter for `device`.
    pub(super) fn bind(&self, device: NonNull<bindings::ib_device>) -> Result {
        let device = device.as_ptr().cast();
        let bound = self.0.device.cmpxchg(null_mut(), device, Full);
        bound.map(drop).map_err(|_| EBUSY)
    }

    /// Starts reporting to the bound device, which the core has set up.
    pub(super) fn open(&self) {
        self.0.gate.open();
    }

    /// Stops reporting, before the device is unregistered.
    pub(super) fn unbind(&self) {
        self.0.gate.close();
        self.0.device.store(null_mut(), Release);
    }
}
