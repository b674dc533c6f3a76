// SPDX-License-Identifier: GPL-2.0

//! What an InfiniBand adapter provides beyond the common verbs.

use super::{
    qp::qp_from_raw,
    registration::below,
    AddressHandle,
    Capability,
    Config,
    Device,
    MemoryWindow,
    Provider,
    Registration,
    SharedReceiveQueue,
    Source, //
};
use crate::{
    ib::{
        Gid,
        Lid,
        Mad,
        NodeDescription,
        PKey,
        Port, //
    },
    platform::pci::Function,
};
use kernel::{
    error::from_result,
    prelude::*,
    sync::Arc, //
};
use rdma_bindings as bindings;

/// A change to a port.
#[derive(Clone, Copy)]
pub struct PortChange {
    /// The bits to set in the capability mask.
    pub set_capabilities: u32,
    /// The bits to clear in it.
    pub clear_capabilities: u32,
    /// Whether to reset the count of Q_Key violations.
    pub reset_qkey_violations: bool,
}

/// A MAD for one of the adapter's own management agents, or one that they sent.
pub struct MadRequest<'a> {
    /// The port that it is for.
    pub port: Port,
    /// The datagram.
    pub mad: &'a Mad,
    /// Whether to skip the check of the management key.
    pub ignore_mkey: bool,
    /// Whether to skip the check of the baseboard key.
    pub ignore_bkey: bool,
    /// How it arrived, unless the kernel itself asks.
    pub arrival: Option<Arrival<'a>>,
}

/// How a MAD arrived.
pub struct Arrival<'a> {
    /// The local QP: 0 or 1.
    pub qpn: u32,
    /// The sender.
    pub source: Source,
    /// The global route header, if it had one.
    pub grh: Option<&'a [u8; 40]>,
}

/// What became of a MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MadOutcome {
    /// It is not for the adapter, so the core offers it to its clients.
    Declined,
    /// It was handled, and the reply is to be sent.
    Replied,
    /// It was handled, and has no reply.
    Consumed,
}

/// A provider whose ports are InfiniBand ports.
pub trait InfiniBand: Provider<Srq: SharedReceiveQueue<Self>, Ah: AddressHandle<Self>> {
    /// A memory window. None is asked for unless the device's capabilities have windows.
    type Mw: MemoryWindow<Self>;

    /// Returns an entry of a port's P_Key table. `index` is below [`Config::pkey_table_len`].
    fn query_pkey(device: &Device<Self>, port: Port, index: u16) -> Result<PKey>;

    /// Changes a port. Calls may overlap.
    fn modify_port(device: &Device<Self>, port: Port, change: PortChange) -> Result;

    /// Learns that [`Device::node_description`] has changed to `description`.
    fn node_description_changed(_device: &Device<Self>, _description: &NodeDescription) {}

    /// Reads the [`Config::counters`] of a port, or else of the device, in their order.
    fn read_counters(device: &Device<Self>, port: Option<Port>, values: &mut [u64]) -> Result;

    /// Offers a MAD to the adapter's agents. `reply` starts as zeros.
    fn process_mad(
        device: &Device<Self>,
        request: &MadRequest<'_>,
        reply: &mut Mad,
    ) -> Result<MadOutcome>;

    /// Makes a UD QP receive the packets of a multicast group.
    fn attach_multicast(device: &Device<Self>, qp: &Self::Qp, group: Gid, lid: Lid) -> Result;

    /// Undoes [`InfiniBand::attach_multicast`]. After an error, the core never destroys the QP.
    fn detach_multicast(device: &Device<Self>, qp: &Self::Qp, group: Gid, lid: Lid) -> Result;
}

impl<P: InfiniBand> Registration<P> {
    /// Registers an InfiniBand adapter. The core uses it before this returns.
    pub fn infiniband(parent: Arc<Function>, config: Config, provider: P) -> Result<Self> {
        let has_srqs = config.attributes.max_srq != 0;
        let has_xrc = config.attributes.capabilities.contains(Capability::Xrc);
        let has_windows = config.attributes.has_windows();
        let install_counters = super::counters::installer::<P>(&config);
        Self::new(parent, config, provider, |raw| {
            raw.node_type = bindings::RDMA_NODE_IB_CA as u8;
            let ops = &mut raw.ops;
            ops.get_port_immutable = Some(port_immutable::<P>);
            ops.query_pkey = Some(query_pkey::<P>);
            ops.modify_port = Some(modify_port::<P>);
            ops.modify_device = Some(modify_device::<P>);
            ops.process_mad = Some(process_mad::<P>);
            ops.attach_mcast = Some(multicast::<P, true>);
            ops.detach_mcast = Some(multicast::<P, false>);
            install_counters(ops);
            super::ah::install::<P>(ops);
            if has_windows {
                super::mw::install::<P>(ops);
            }
            if has_srqs {
                super::srq::install::<P>(ops);
            }
            if has_xrc {
                super::xrcd::install::<P>(ops);
            }
            Ok(())
        })
    }
}

/// # Safety
///
/// Only for the core to call, as `get_port_immutable`.
unsafe extern "C" fn port_immutable<P: Provider>(
    raw: *mut bindings::ib_device,
    _port: u32,
    immutable: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: This is a callback of the device, and the core passes room for the answer.
    unsafe {
        let config = Device::<P>::from_raw(raw).config();
        immutable.write(bindings::ib_port_immutable {
            pkey_tbl_len: config.pkey_table_len.into(),
            gid_tbl_len: config.gid_table_len.into(),
            core_cap_flags: bindings::RDMA_CORE_PORT_IBA_IB,
            max_mad_size: Mad::SIZE as u32,
        });
    }
    0
}

/// # Safety
///
/// Only for the core to call, as `query_pkey`.
unsafe extern "C" fn query_pkey<P: InfiniBand>(
    raw: *mut bindings::ib_device,
    port: u32,
    index: u16,
    key: *mut u16,
) -> c_int {
    // SAFETY: This is a callback of the device.
    let device = unsafe { Device::<P>::from_raw(raw) };
    let config = device.config();
    from_result(|| {
        let index = below(index, config.pkey_table_len)?;
        let found = P::query_pkey(device, config.port(port)?, index)?;
        // SAFETY: The core passes room for a key.
        unsafe { key.write(found.0) };
        Ok(0)
    })
}

/// # Safety
///
/// Only for the core to call, as `modify_port`.
unsafe extern "C" fn modify_port<P: InfiniBand>(
    raw: *mut bindings::ib_device,
    port: u32,
    mask: c_int,
    change: *mut bindings::ib_port_modify,
) -> c_int {
    // SAFETY: This is a callback of the device, and the core lends it the change.
    let (device, change) = unsafe { (Device::<P>::from_raw(raw), &*change) };
    let reset = mask as u32 & bindings::ib_port_modify_flags_IB_PORT_RESET_QKEY_CNTR;
    let change = PortChange {
        set_capabilities: change.set_port_cap_mask,
        clear_capabilities: change.clr_port_cap_mask,
        reset_qkey_violations: reset != 0,
    };
    from_result(|| P::modify_port(device, device.config().port(port)?, change).map(|()| 0))
}

/// # Safety
///
/// Only for the core to call, as `modify_device`.
unsafe extern "C" fn modify_device<P: InfiniBand>(
    raw: *mut bindings::ib_device,
    mask: c_int,
    change: *mut bindings::ib_device_modify,
) -> c_int {
    if mask as u32 != bindings::ib_device_modify_flags_IB_DEVICE_MODIFY_NODE_DESC {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: This is a callback of the device, and the core lends it the change.
    let (device, description) = unsafe { (Device::<P>::from_raw(raw), (*change).node_desc) };
    {
        let mut current = device.common().node_description.lock();
        *current = description;
        // SAFETY: The lock orders writers. The core's readers accept a mixture of old and new.
        unsafe { (&raw mut (*raw).node_desc).write_volatile(description) };
    }
    P::node_description_changed(device, &description);
    0
}

/// # Safety
///
/// Only for the core to call, as `process_mad`.
unsafe extern "C" fn process_mad<P: InfiniBand>(
    raw: *mut bindings::ib_device,
    flags: c_int,
    port: u32,
    completion: *const bindings::ib_wc,
    grh: *const bindings::ib_grh,
    mad: *const bindings::ib_mad,
    reply: *mut bindings::ib_mad,
    _reply_size: *mut usize,
    _reply_pkey_index: *mut u16,
) -> c_int {
    const SUCCESS: u32 = bindings::ib_mad_result_IB_MAD_RESULT_SUCCESS;

    // SAFETY: This is a callback of the device. The core lends it a MAD and separate room for
    // another, and perhaps the completion of a live QP with the buffer's header.
    let (device, mad, reply, arrival) = unsafe {
        let arrival = completion.as_ref().map(|completion| {
            let source = Source::from_raw(completion);
            Arrival {
                qpn: (*completion.qp).qp_num,
                source,
                grh: source
                    .global
                    .then(|| grh.cast::<[u8; 40]>().as_ref())
                    .flatten(),
            }
        });
        reply.write_bytes(0, 1);
        let (mad, reply) = (&*mad.cast::<Mad>(), &mut *reply.cast::<Mad>());
        (Device::<P>::from_raw(raw), mad, reply, arrival)
    };
    let outcome = device.config().port(port).and_then(|port| {
        let request = MadRequest {
            port,
            mad,
            ignore_mkey: flags as u32 & bindings::ib_process_mad_flags_IB_MAD_IGNORE_MKEY != 0,
            ignore_bkey: flags as u32 & bindings::ib_process_mad_flags_IB_MAD_IGNORE_BKEY != 0,
            arrival,
        };
        P::process_mad(device, &request, reply)
    });
    (match outcome {
        Ok(MadOutcome::Declined) => SUCCESS,
        Ok(MadOutcome::Replied) => SUCCESS | bindings::ib_mad_result_IB_MAD_RESULT_REPLY,
        Ok(MadOutcome::Consumed) => SUCCESS | bindings::ib_mad_result_IB_MAD_RESULT_CONSUMED,
        Err(_) => bindings::ib_mad_result_IB_MAD_RESULT_FAILURE,
    }) as c_int
}

/// # Safety
///
/// Only for the core to call, as `attach_mcast` or `detach_mcast`.
unsafe extern "C" fn multicast<P: InfiniBand, const ATTACH: bool>(
    raw: *mut bindings::ib_qp,
    group: *mut bindings::ib_gid,
    lid: u16,
) -> c_int {
    // SAFETY: The QP is live during its callback. The core lends a GID, perhaps unaligned.
    let ((device, qp), group) = unsafe { (qp_from_raw::<P>(raw), Gid(*group.cast())) };
    let change = if ATTACH {
        P::attach_multicast
    } else {
        P::detach_multicast
    };
    from_result(|| change(device, qp, group, Lid(lid)).map(|()| 0))
}
