// SPDX-License-Identifier: GPL-2.0

//! What a device and its ports report about themselves.

use crate::{
    ib::{
        Guid,
        Lid,
        Mtu,
        PortState, //
    },
    macros::c_flags,
};
use rdma_bindings as bindings;

c_flags! {
    /// Optional features that programs can ask about.
    pub struct Capabilities(u64) of Capability: ib_device_cap_flags {
        /// Ports count packets with a bad P_Key.
        BadPKeyCounter = IB_DEVICE_BAD_PKEY_CNTR,
        /// Ports count packets with a bad Q_Key.
        BadQKeyCounter = IB_DEVICE_BAD_QKEY_CNTR,
        /// A QP can migrate to an alternate path by itself.
        AutomaticPathMigration = IB_DEVICE_AUTO_PATH_MIG,
        /// A drained QP can move to another port.
        ChangePhysicalPort = IB_DEVICE_CHANGE_PHY_PORT,
        /// The port of an address handle must be that of the QP.
        AddressPortCheck = IB_DEVICE_UD_AV_PORT_ENFORCE,
        /// A change to a QP may say which state it is in.
        CurrentQpState = IB_DEVICE_CURR_QP_STATE_MOD,
        /// An event reports that a port has become active.
        PortActiveEvent = IB_DEVICE_PORT_ACTIVE_EVENT,
        /// There is a system image GUID.
        SystemImageGuid = IB_DEVICE_SYS_IMAGE_GUID,
        /// An RC QP without a receive buffer answers "receiver not ready".
        RnrNak = IB_DEVICE_RC_RNR_NAK_GEN,
        /// UD QPs fill in and check the checksums of IP packets.
        IpChecksums = IB_DEVICE_UD_IP_CSUM,
        /// Work requests can register and invalidate memory, and a send can invalidate the peer's.
        FastRegistration = IB_DEVICE_MEM_MGT_EXTENSIONS,
        /// There are memory windows of type 1.
        Windows = IB_DEVICE_MEM_WINDOW,
        /// There are memory windows of type 2, which check the QP.
        WindowsType2A = IB_DEVICE_MEM_WINDOW_TYPE_2A,
        /// There are memory windows of type 2, which check the QP and its protection domain.
        WindowsType2B = IB_DEVICE_MEM_WINDOW_TYPE_2B,
        /// There are extended reliable connections.
        Xrc = IB_DEVICE_XRC,
    }
}

/// The version of an adapter's firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FirmwareVersion {
    /// The first number.
    pub major: u16,
    /// The second number.
    pub minor: u16,
    /// The third number.
    pub patch: u16,
}

impl kernel::fmt::Display for FirmwareVersion {
    fn fmt(&self, f: &mut kernel::fmt::Formatter<'_>) -> kernel::fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// The identity and limits of a device. None of them changes while it is registered.
#[derive(Clone, Copy, Default)]
pub struct DeviceAttributes {
    /// The running firmware.
    pub firmware: FirmwareVersion,
    /// The GUID that the nodes of one system share.
    pub system_image_guid: Guid,
    /// The maker's IEEE identifier.
    pub vendor_id: u32,
    /// The maker's number for the device.
    pub vendor_part_id: u32,
    /// The hardware revision.
    pub hardware_revision: u32,
    /// The optional features.
    pub capabilities: Capabilities,
    /// Whether atomic operations work, among the QPs of this device.
    pub atomics: bool,
    /// The same for masked atomic operations.
    pub masked_atomics: bool,
    /// The local key under which kernel consumers reach any DMA address, in any domain.
    pub local_dma_key: Option<u32>,
    /// The pages of one fast registration.
    pub max_fast_pages: u32,
    /// Whether a UD QP can be kept from receiving its own multicast packets.
    pub blocks_multicast_loopback: bool,
    /// The longest datagram that a kernel QP can have cut into segments, or 0 if it cannot.
    pub max_segmented_size: u32,
    /// The longest memory region, in bytes.
    pub max_mr_size: u64,
    /// The page sizes that a memory region can have, each as one bit.
    pub page_sizes: u64,
    /// The number of protection domains.
    pub max_pd: u32,
    /// The number of memory regions.
    pub max_mr: u32,
    /// The number of address handles.
    pub max_ah: u32,
    /// The number of completion queues.
    pub max_cq: u32,
    /// The entries of one completion queue.
    pub max_cqe: u32,
    /// The number of queue pairs.
    pub max_qp: u32,
    /// The requests of one send or receive queue.
    pub max_qp_wr: u32,
    /// The segments of a send request.
    pub max_send_sge: u32,
    /// The segments of a receive request.
    pub max_recv_sge: u32,
    /// The segments of an RDMA read.
    pub max_read_sge: u32,
    /// The reads and atomic operations that one QP can be answering.
    pub max_responder_resources: u32,
    /// The reads and atomic operations that one QP can be waiting for.
    pub max_initiator_depth: u32,
    /// The number of shared receive queues.
    pub max_srq: u32,
    /// The requests of one shared receive queue.
    pub max_srq_wr: u32,
    /// The segments of a request to a shared receive queue.
    pub max_srq_sge: u32,
    /// The number of multicast groups.
    pub max_multicast_groups: u32,
    /// The QPs in one multicast group.
    pub max_multicast_members: u32,
    /// The longest time to acknowledge a packet: 4.096 µs times two to this power.
    pub ack_delay: u8,
}

impl DeviceAttributes {
    pub(super) fn has_windows(&self) -> bool {
        let windows = Capability::Windows | Capability::WindowsType2A | Capability::WindowsType2B;
        self.capabilities.contains_any(windows)
    }

    pub(super) fn write(&self, raw: &mut bindings::ib_device_attr) {
        let FirmwareVersion {
            major,
            minor,
            patch,
        } = self.firmware;
        // Programs read the totals as signed.
        let total = |each: u32, count| each.saturating_mul(count).min(i32::MAX as u32);

        raw.fw_ver = u64::from(major) << 32 | u64::from(minor) << 16 | u64::from(patch);
        raw.sys_image_guid = self.system_image_guid.0.to_be();
        raw.vendor_id = self.vendor_id;
        raw.vendor_part_id = self.vendor_part_id;
        raw.hw_ver = self.hardware_revision;
        raw.device_cap_flags = self.capabilities.into();
        if self.atomics {
            raw.atomic_cap = bindings::ib_atomic_cap_IB_ATOMIC_HCA;
        }
        if self.blocks_multicast_loopback {
            raw.kernel_cap_flags =
                bindings::ib_kernel_cap_flags_IBK_BLOCK_MULTICAST_LOOPBACK.into();
        }
        if self.masked_atomics {
            raw.masked_atomic_cap = bindings::ib_atomic_cap_IB_ATOMIC_HCA;
        }
        if self.local_dma_key.is_some() {
            raw.kernel_cap_flags |= u64::from(bindings::ib_kernel_cap_flags_IBK_LOCAL_DMA_LKEY);
        }
        if self.max_segmented_size != 0 {
            raw.kernel_cap_flags |= u64::from(bindings::ib_kernel_cap_flags_IBK_UD_TSO);
        }
        raw.max_fast_reg_page_list_len = self.max_fast_pages;
        raw.max_mr_size = self.max_mr_size;
        raw.page_size_cap = self.page_sizes;
        raw.max_pd = self.max_pd;
        raw.max_mr = self.max_mr;
        raw.max_ah = self.max_ah;
        raw.max_cq = self.max_cq;
        raw.max_cqe = self.max_cqe;
        raw.max_qp = self.max_qp;
        raw.max_qp_wr = self.max_qp_wr;
        raw.max_send_sge = self.max_send_sge;
        raw.max_recv_sge = self.max_recv_sge;
        raw.max_sge_rd = self.max_read_sge;
        raw.max_qp_rd_atom = self.max_responder_resources;
        raw.max_qp_init_rd_atom = self.max_initiator_depth;
        raw.max_res_rd_atom = total(self.max_responder_resources, self.max_qp);
        raw.max_srq = self.max_srq;
        raw.max_srq_wr = self.max_srq_wr;
        raw.max_srq_sge = self.max_srq_sge;
        raw.max_mcast_grp = self.max_multicast_groups;
        raw.max_mcast_qp_attach = self.max_multicast_members;
        raw.max_total_mcast_qp_attach =
            total(self.max_multicast_members, self.max_multicast_groups);
        raw.local_ca_ack_delay = self.ack_delay;
    }
}

/// The present state of a port. Plain numbers are encoded as in PortInfo.
#[derive(Clone, Copy, Default)]
pub struct PortAttributes {
    /// The state of the link. For an iWARP port, `None` leaves it to the network interface.
    pub link: Option<Link>,
    /// The base LID.
    pub lid: Lid,
    /// The port has two to this power LIDs.
    pub lmc: u8,
    /// The master subnet manager's LID.
    pub sm_lid: Lid,
    /// The service level on which to reach the master subnet manager.
    pub sm_sl: u8,
    /// The capability mask.
    pub capabilities: u32,
    /// The longest message, in bytes.
    pub max_message_size: u32,
    /// The packets that were dropped for their P_Key.
    pub pkey_violations: u16,
    /// The packets that were dropped for their Q_Key.
    pub qkey_violations: u16,
    /// The active link width.
    pub width: u8,
    /// The active link speed.
    pub speed: u16,
    /// The virtual lanes that the port supports.
    pub vl_capability: u8,
    /// The longest time that a packet spends in the subnet.
    pub subnet_timeout: u8,
    /// The kind of initialisation that the subnet manager did.
    pub init_type_reply: u8,
}

/// The state of a port's link.
#[derive(Clone, Copy)]
pub struct Link {
    /// The logical state.
    pub state: PortState,
    /// The physical state, encoded as in PortInfo.
    pub physical_state: u8,
    /// The largest MTU that the port supports.
    pub max_mtu: Mtu,
    /// The MTU in use.
    pub active_mtu: Mtu,
}

impl PortAttributes {
    pub(crate) fn read(raw: &bindings::ib_port_attr) -> Self {
        let link = || {
            Some(Link {
                state: raw.state.try_into().ok()?,
                physical_state: raw.phys_state,
                max_mtu: raw.max_mtu.try_into().ok()?,
                active_mtu: raw.active_mtu.try_into().unwrap_or(Mtu::Bytes256),
            })
        };
        Self {
            link: link(),
            lid: Lid(raw.lid as u16),
            lmc: raw.lmc,
            sm_lid: Lid(raw.sm_lid as u16),
            sm_sl: raw.sm_sl,
            capabilities: raw.port_cap_flags,
            max_message_size: raw.max_msg_sz,
            pkey_violations: raw.bad_pkey_cntr as u16,
            qkey_violations: raw.qkey_viol_cntr as u16,
            width: raw.active_width,
            speed: raw.active_speed,
            vl_capability: raw.max_vl_num,
            subnet_timeout: raw.subnet_timeout,
            init_type_reply: raw.init_type_reply,
        }
    }

    pub(super) fn write(&self, raw: &mut bindings::ib_port_attr) {
        if let Some(link) = self.link {
            raw.state = link.state as u32;
            raw.phys_state = link.physical_state;
            raw.max_mtu = link.max_mtu as u32;
            raw.active_mtu = link.active_mtu as u32;
        }
        raw.lid = self.lid.0.into();
        raw.lmc = self.lmc;
        raw.sm_lid = self.sm_lid.0.into();
        raw.sm_sl = self.sm_sl;
        raw.port_cap_flags = self.capabilities;
        raw.max_msg_sz = self.max_message_size;
        raw.bad_pkey_cntr = self.pkey_violations.into();
        raw.qkey_viol_cntr = self.qkey_violations.into();
        raw.active_width = self.width;
        raw.active_speed = self.speed;
        raw.max_vl_num = self.vl_capability;
        raw.subnet_timeout = self.subnet_timeout;
        raw.init_type_reply = self.init_type_reply;
    }
}
