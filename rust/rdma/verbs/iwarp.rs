// SPDX-License-Identifier: GPL-2.0

//! Devices that carry RDMA over TCP and IPv4, and make their own connections.
//!
//! C header: `include/rdma/iw_cm.h`

mod address;
mod alias;
mod connection;

pub use self::{
    alias::QpAliases,
    connection::*, //
};

use super::{
    object::Header,
    qp::qp_from_raw,
    Config,
    Device,
    Provider,
    QpHandle,
    Registration, //
};
use crate::net::NetDevice;
use crate::platform::pci::Function;
use core::{
    cell::Cell,
    net::SocketAddrV4,
    ptr::null_mut, //
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::Arc, //
};
use rdma_bindings as bindings;

/// A provider with one iWARP port. Programs post, poll and arm through system calls.
///
/// The core cannot destroy an identifier while its [`Attempt`] exists, and so cannot remove the
/// device either: a driver ends every attempt in a bounded time.
pub trait IWarp: Provider {
    /// A socket that waits for connections until it is dropped.
    type Listener: Send;

    /// Returns the device's table, which has room for the number of any of its QPs.
    fn aliases(device: &Device<Self>) -> &QpAliases;

    /// Returns the QP with this number, from its creation until it is dropped. It must not sleep.
    fn find_qp(device: &Device<Self>, number: u32) -> Option<QpHandle>;

    /// Starts to listen. The address is unspecified for all those of the port.
    fn listen(
        device: &Device<Self>,
        address: SocketAddrV4,
        backlog: u32,
        requests: ConnectionRequests,
    ) -> Result<Self::Listener>;

    /// Starts to connect `qp`. An error counts only until [`Outgoing::start`] has been called.
    fn connect(device: &Device<Self>, qp: &Self::Qp, call: Outgoing<'_>) -> Result;

    /// Answers a request with `qp`. An error counts only until [`Incoming::establish`] has been
    /// called. Either way, this is the last use of the request.
    fn accept(device: &Device<Self>, qp: &Self::Qp, call: Incoming<'_>) -> Result;

    /// Turns down a request, with private data if the adapter can send any.
    fn reject(device: &Device<Self>, request: RequestHandle, data: &[u8]) -> Result;

    /// Drops the [`Attempt`] or [`Connection`] of a QP that is about to be destroyed, and makes
    /// sure that it gets no other. Destruction then waits for the core to let go of the QP.
    fn retire_qp(device: &Device<Self>, qp: &Self::Qp);
}

impl<P: IWarp> Registration<P> {
    /// Registers an iWARP adapter. The core uses it before this returns.
    ///
    /// `netdev` has the port's addresses, and its state is the port's. It cannot finish
    /// unregistering before the result is dropped.
    pub fn iwarp(
        parent: Arc<Function>,
        config: Config,
        provider: P,
        netdev: &NetDevice,
    ) -> Result<Self> {
        // The core takes the first GID's interface without checking that there is one.
        if (config.ports, config.gid_table_len, config.pkey_table_len) != (1, 1, 0) {
            return Err(EINVAL);
        }
        Self::new(parent, config, provider, |raw| {
            raw.node_type = bindings::RDMA_NODE_RNIC as u8;
            // The adapter's addresses are its own, so its ports cannot clash with the host's.
            raw.iw_driver_flags = bindings::iw_flags_IW_F_NO_PORT_MAP;
            raw.uverbs_cmd_mask |= DATA_PATH_COMMANDS;
            install::<P>(&mut raw.ops);
            // A `Connection` calls into iw_cm, so make the driver's module depend on that one.
            // SAFETY: This only looks up a string.
            core::hint::black_box(unsafe { bindings::iwcm_reject_msg(0) });
            // SAFETY: Both devices are live, and the core takes its own reference to `netdev`.
            to_result(unsafe { bindings::rdma_rs_set_iwarp_netdev(raw, netdev.as_raw()) })
        })
    }
}

const DATA_PATH_COMMANDS: u64 = 1 << bindings::ib_uverbs_write_cmds_IB_USER_VERBS_CMD_POST_SEND
    | 1 << bindings::ib_uverbs_write_cmds_IB_USER_VERBS_CMD_POST_RECV
    | 1 << bindings::ib_uverbs_write_cmds_IB_USER_VERBS_CMD_POLL_CQ
    | 1 << bindings::ib_uverbs_write_cmds_IB_USER_VERBS_CMD_REQ_NOTIFY_CQ;

fn install<P: IWarp>(ops: &mut bindings::ib_device_ops) {
    ops.get_port_immutable = Some(port_immutable);
    ops.create_qp = Some(create_qp::<P>);
    ops.destroy_qp = Some(destroy_qp::<P>);
    ops.modify_qp = Some(modify_qp::<P>);
    ops.poll_cq = Some(poll_cq::<P>);
    ops.iw_get_qp = Some(get_qp::<P>);
    ops.iw_add_ref = Some(keep_qp);
    ops.iw_rem_ref = Some(put_qp);
    ops.iw_connect = Some(connect::<P>);
    ops.iw_accept = Some(accept::<P>);
    ops.iw_reject = Some(reject::<P>);
    ops.iw_create_listen = Some(listen::<P>);
    ops.iw_destroy_listen = Some(stop_listening::<P>);
}

/// # Safety
///
/// Only for the core to call, as `get_port_immutable`.
unsafe extern "C" fn port_immutable(
    _raw: *mut bindings::ib_device,
    _port: u32,
    immutable: *mut bindings::ib_port_immutable,
) -> c_int {
    let answer = bindings::ib_port_immutable {
        gid_tbl_len: 1,
        core_cap_flags: bindings::RDMA_CORE_PORT_IWARP,
        ..Default::default()
    };
    // SAFETY: The core passes room for the answer.
    unsafe { immutable.write(answer) };
    0
}

/// # Safety
///
/// Only for the core to call, as `create_qp`.
unsafe extern "C" fn create_qp<P: IWarp>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The requirements are the same.
    let status = unsafe { super::qp::create::<P>(raw, attributes, udata) };
    if status != 0 {
        return status;
    }
    // SAFETY: The QP is now live. After an error, the core frees it without destroying it.
    unsafe {
        if let Err(error) = P::aliases(qp_from_raw::<P>(raw).0).add((*raw).qp_num) {
            destroy_qp::<P>(raw, udata);
            return error.to_errno();
        }
        Header::of(raw).events().open();
    }
    0
}

/// `iw_cm_disconnect` calls this without a reference, which its peer's close may have dropped.
///
/// # Safety
///
/// Only for the core to call, as `modify_qp`.
unsafe extern "C" fn modify_qp<P: IWarp>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes an allocated QP, which stays live for anyone inside its gate.
    unsafe {
        let modify = || super::qp::modify::<P>(raw, attributes, mask, udata);
        Header::of(raw)
            .events()
            .pass(modify)
            .unwrap_or(EINVAL.to_errno())
    }
}

/// # Safety
///
/// Only for the core to call, as `poll_cq`.
unsafe extern "C" fn poll_cq<P: IWarp>(
    raw: *mut bindings::ib_cq,
    entries: c_int,
    array: *mut bindings::ib_wc,
) -> c_int {
    // SAFETY: This is that callback, so the queue is live and its device is registered.
    unsafe {
        let aliases = P::aliases(Device::from_raw((*raw).device));
        let is_user = !(*raw).uobject.is_null();
        super::cq::poll_with::<P>(raw, entries, array, is_user.then_some(aliases))
    }
}

/// # Safety
///
/// Only for the core to call, as `destroy_qp`.
unsafe extern "C" fn destroy_qp<P: IWarp>(
    raw: *mut bindings::ib_qp,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The QP is live. The connection manager may modify it until it has left the gate, so
    // only then is this its last use.
    unsafe {
        let (device, qp) = qp_from_raw::<P>(raw);
        P::retire_qp(device, qp);
        Header::of(raw).events().close();
        super::qp::destroy::<P>(raw, udata)
    }
}

/// Finds a QP of `device`, and enters its gate. It stays live until [`put_qp`].
///
/// The number comes unchecked from a program, so the QP must be of the calling task's user.
fn hold_qp<P: IWarp>(device: &Device<P>, number: u32) -> Option<*mut bindings::ib_qp> {
    let handle = P::find_qp(device, number)?;
    // SAFETY: The handle keeps the QP allocated, and the core set this field first.
    if unsafe { (*handle.as_raw()).device } != device.as_raw() {
        return None;
    }
    let gate = handle.0.header().events();
    // SAFETY: Inside the open gate, the QP is live.
    if !(gate.enter() && unsafe { bindings::rdma_rs_qp_is_callers(handle.as_raw()) }) {
        gate.leave();
        return None;
    }
    Some(handle.as_raw())
}

/// The core always follows this with `iw_add_ref`, but the QP could be destroyed in between. So
/// the reference is taken here.
///
/// # Safety
///
/// Only for the core to call, as `iw_get_qp`.
unsafe extern "C" fn get_qp<P: IWarp>(
    raw: *mut bindings::ib_device,
    number: c_int,
) -> *mut bindings::ib_qp {
    // SAFETY: This is a callback of the device.
    hold_qp(unsafe { Device::<P>::from_raw(raw) }, number as u32).unwrap_or(null_mut())
}

/// See [`get_qp`].
extern "C" fn keep_qp(_raw: *mut bindings::ib_qp) {}

/// # Safety
///
/// `raw` came from [`hold_qp`], and is not used again.
unsafe extern "C" fn put_qp(raw: *mut bindings::ib_qp) {
    // SAFETY: The QP is allocated while anyone is inside its gate.
    unsafe { Header::of(raw) }.events().leave();
}

/// Runs the driver's part of a connect or accept, and returns what the core must be told.
///
/// After an error the core allows no event, and after a success it waits for one. So the result
/// is a success exactly if the driver has committed itself to an event.
///
/// # Safety
///
/// `id` and `parameters` are the arguments of one of those two callbacks of a `P`.
unsafe fn run_call<P: IWarp>(
    id: *mut bindings::iw_cm_id,
    parameters: *mut bindings::iw_cm_conn_param,
    run: impl FnOnce(&Device<P>, Result<&P::Qp>, Call<'_>) -> Result,
) -> c_int {
    // SAFETY: The identifier's device is registered, and the core lends the parameters.
    let (device, parameters) = unsafe { (Device::<P>::from_raw((*id).device), &*parameters) };
    let committed = Cell::new(false);
    // SAFETY: The requirements are the same.
    let call = unsafe { Call::new(id, parameters, &committed) };
    let held = hold_qp(device, parameters.qpn);
    // SAFETY: A QP that is held is live, and is of this device.
    let qp = held.map(|raw| unsafe { qp_from_raw::<P>(raw) }.1);
    let result = run(device, qp.ok_or(EINVAL), call);
    if let Some(raw) = held {
        // SAFETY: It came from `hold_qp`, and `run` cannot have kept the reference.
        unsafe { put_qp(raw) };
    }
    match committed.get() {
        true => 0,
        false => result.err().unwrap_or(EIO).to_errno(),
    }
}

/// # Safety
///
/// Only for the core to call, as `iw_connect`.
unsafe extern "C" fn connect<P: IWarp>(
    id: *mut bindings::iw_cm_id,
    parameters: *mut bindings::iw_cm_conn_param,
) -> c_int {
    // SAFETY: This is that callback.
    unsafe {
        run_call::<P>(id, parameters, |device, qp, call| {
            P::connect(device, qp?, Outgoing::new(call)?)
        })
    }
}

/// # Safety
///
/// Only for the core to call, as `iw_accept`.
unsafe extern "C" fn accept<P: IWarp>(
    id: *mut bindings::iw_cm_id,
    parameters: *mut bindings::iw_cm_conn_param,
) -> c_int {
    // SAFETY: This is that callback. `provider_data` is the provider's, and consumers do not
    // overlap their calls for one identifier. The core's reference to a QP is one from `hold_qp`.
    unsafe {
        let earlier = accepted_qp(id);
        let held = P::find_qp(Device::from_raw((*id).device), (*parameters).qpn);
        let status = match earlier {
            // Until it has handled the first accept's event, the core lets a second one through.
            // It has overwritten its reference to the first QP, and could not survive an error.
            Some(earlier) => {
                put_qp(earlier);
                0
            }
            None => run_call::<P>(id, parameters, |device, qp, call| {
                let call = Incoming::new(call);
                match qp {
                    Ok(qp) => P::accept(device, qp, call),
                    Err(error) => P::reject(device, call.request(), &[]).and(Err(error)),
                }
            }),
        };
        if let (0, Some(qp)) = (status, held) {
            (*id).provider_data = qp.as_raw().cast();
        }
        status
    }
}

/// The QP that a request has been accepted with. Until then, its 32-bit handle is in that place.
///
/// # Safety
///
/// `id` is live, and was made for a request.
unsafe fn accepted_qp(id: *mut bindings::iw_cm_id) -> Option<*mut bindings::ib_qp> {
    // SAFETY: By this function's requirements.
    let data = unsafe { (*id).provider_data };
    u32::try_from(data.addr()).is_err().then_some(data.cast())
}

/// # Safety
///
/// Only for the core to call, as `iw_reject`.
unsafe extern "C" fn reject<P: IWarp>(
    id: *mut bindings::iw_cm_id,
    data: *const c_void,
    length: u8,
) -> c_int {
    // SAFETY: The identifier is live during its callback, and only one for a request gets here.
    if unsafe { accepted_qp(id) }.is_some() {
        return EINVAL.to_errno();
    }
    // SAFETY: The identifier is live, its device is registered, and the core lends the data.
    let (device, request, data) = unsafe {
        (
            Device::<P>::from_raw((*id).device),
            RequestHandle::of(id),
            private_data(data, length.into()),
        )
    };
    from_result(|| P::reject(device, request, data).map(|()| 0))
}

/// # Safety
///
/// Only for the core to call, as `iw_create_listen`.
unsafe extern "C" fn listen<P: IWarp>(id: *mut bindings::iw_cm_id, backlog: c_int) -> c_int {
    // SAFETY: The identifier is live, its device is registered, and its address is set.
    let (device, local, ipv6_only) = unsafe {
        (
            Device::<P>::from_raw((*id).device),
            (*id).m_local_addr,
            bindings::rdma_rs_iw_cm_afonly(id),
        )
    };
    from_result(|| {
        let mut listener = null_mut();
        // A wildcard goes to every device, and an error from one would fail it for all.
        if let Some(address) = address::to_listen_on(&local, ipv6_only)? {
            // SAFETY: The identifier is listening, and gets no other kind of event.
            let requests = unsafe { ConnectionRequests::new(id) };
            let made = P::listen(device, address, backlog.try_into()?, requests)?;
            listener = KBox::into_raw(KBox::new(made, GFP_KERNEL)?);
        }
        // SAFETY: This field is the provider's.
        unsafe { (*id).provider_data = listener.cast() };
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `iw_destroy_listen`.
unsafe extern "C" fn stop_listening<P: IWarp>(id: *mut bindings::iw_cm_id) -> c_int {
    // SAFETY: The core calls this once, after `listen` has stored null or a box here.
    unsafe {
        let listener = (*id).provider_data.cast::<P::Listener>();
        if !listener.is_null() {
            drop(KBox::from_raw(listener));
        }
    }
    0
}
