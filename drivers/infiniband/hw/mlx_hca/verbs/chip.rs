// SPDX-License-Identifier: GPL-2.0

//! What differs between the data paths of the chips.

use core::ops::Range;

use kernel::prelude::*;
use rdma::{
    ib::{Mtu, Port, Rate},
    platform::{DmaPages, DmaSlot, DmaView, Mmio},
    verbs::{AccessFlags, Clock, Mapped, Mapping, Route, UserData, UserLibrary},
};

use super::{
    wqe::{Batch, Written},
    Address, ArmDoorbell, Backing, CqContext, CqSetup, CqeFormat, Paths, QpContext, QpDraft,
    QpRequest, QpSetup, QpShape, ReceiveSlots, RecordKind, Records, SendSlots, Shape, SrqContext,
    SrqSetup, User, Verbs,
};
use crate::{command::Undo, region::Pd, Chip, Hca, Uar};

/// The differences that are plain facts.
pub struct Rules {
    /// Whether the family can have [`Extensions`](crate::Extensions), and change its regions.
    pub is_extended: bool,
    /// How many bytes past the current send WQE the card may read, whether posted or not.
    pub prefetch: u32,
    /// The most send WQEs that one doorbell can announce, if it counts them.
    pub max_batch: Option<u32>,
    /// The most scatter entries of an RDMA read.
    pub max_read_segments: u32,
    /// The value of a send WQE's two completion bits that asks for a CQE.
    pub signaled: u8,
    /// Whether the lowest flag of a send WQE must be set, except on QP0 and QP1.
    pub sets_lowest_flag: bool,
    /// Whether QP0 and QP1 take their packet headers inline, and not through a gather entry.
    pub inline_headers: bool,
    /// The bytes before the scatter list in a QP's receive WQE.
    pub receive_header: u32,
    /// The size of the smallest receive WQE.
    pub min_receive_stride: u32,
    /// Whether the receive queue always comes first. If not, the queue with larger WQEs does.
    pub receive_first: bool,
    /// If records are named by index, how many pages of them go with a doorbell page.
    pub record_pages: Option<u32>,
    /// The bits of a CQ's consumer index that the card takes.
    pub consumer_mask: u32,
    /// The largest path MTU.
    pub max_mtu: Mtu,
    /// The logarithm of the longest message of a UD QP.
    pub log_datagram_size: u32,
    /// The opcode modifier that resets a QP from any state, and returns no context.
    pub reset_qp_modifier: u8,
    /// The opcode modifier that resizes a CQ.
    pub resize_cq_modifier: u8,
}

/// The formats of what the kernel's queues hold. Nothing here sleeps or reads a register.
pub trait Formats: Chip {
    /// An entry of a completion queue.
    type Cqe: CqeFormat;

    /// The facts about the family.
    const RULES: Rules;

    /// Makes a send queue empty, before its QP leaves the reset state.
    fn prepare_sends(slots: &SendSlots);

    /// Fills in the headers of a new receive queue.
    fn prepare_receives(_slots: &ReceiveSlots) {}

    /// Makes `wqe`, which is at `counter`, part of the queue. All but its first two words are written.
    fn publish(slots: &SendSlots, counter: u32, wqe: DmaSlot<'_>, written: Written);

    /// Tells the card about published WQEs.
    fn announce(doorbells: &Mmio, records: &Records, qpn: u32, batch: Batch);

    /// Makes slot `next` follow `wqe` in an SRQ's list.
    fn link(wqe: DmaView<'_>, next: u32, shape: &Shape);

    /// Says in a new record what it belongs to.
    fn label(_record: DmaView<'_>, _kind: RecordKind, _number: u32) {}

    /// Copies a CQ's arming doorbell to its record.
    fn record_arming(records: &Records, doorbell: ArmDoorbell);
}

/// A chip's part in describing objects to its firmware.
pub trait DataPath: Formats + UserAbi {
    /// Whether CQs can hold their events back, and programs may ask for time stamps.
    const HAS_EXTENDED_CQS: bool = false;

    /// If the card has XRC, the numbers for its domains. They end at a power of two.
    fn xrc_domains(_hca: &Hca<Self>) -> Option<Range<u32>> {
        None
    }

    /// Asks the firmware about the clock for time stamps, if the card has one.
    fn clock(_hca: &Hca<Self>) -> Option<Clock> {
        None
    }

    /// Lets the card reach the kernel's `pages`, on behalf of a queue in `pd`.
    fn kernel_ring(
        hca: &Hca<Self>,
        pd: &Pd,
        pages: &DmaPages,
        access: AccessFlags,
    ) -> Result<Self::Ring>;

    /// If the ring is a memory region, its key.
    fn ring_key(_ring: &Self::Ring) -> Option<u32> {
        None
    }

    /// If records are named by index, makes the memory at `address` that `page` of those of `uar`.
    fn map_records(
        _hca: &Hca<Self>,
        _uar: &Uar,
        _page: u32,
        _address: u64,
    ) -> Result<Option<Undo>> {
        Ok(None)
    }

    /// Encodes a limit on the sending rate. It must not sleep.
    fn encode_rate(hca: &Hca<Self>, port: Port, rate: Rate) -> u8;

    /// The reverse of [`Self::encode_rate`].
    fn decode_rate(hca: &Hca<Self>, port: Port, code: u8) -> Rate;

    /// Completes the address of a datagram. It must not sleep.
    fn finish_address(_hca: &Hca<Self>, address: Address, _route: &Route) -> Address {
        address
    }

    /// Says where a CQ's entries are, when it is created or resized.
    fn locate_cq(context: CqContext, ring: &Self::Ring) -> CqContext;

    /// Completes the context of a new CQ.
    fn finish_cq(hca: &Hca<Self>, context: CqContext, setup: &CqSetup<'_, Self>) -> CqContext;

    /// Completes the context of a new SRQ.
    fn finish_srq(hca: &Hca<Self>, context: SrqContext, setup: &SrqSetup<'_, Self>) -> SrqContext;

    /// Puts the paths and the family's own fields into the context for a change of a QP.
    fn finish_qp(hca: &Hca<Self>, setup: &QpSetup<'_, Self>, draft: &mut QpDraft);

    /// Finds in a QP's context what [`Self::finish_qp`] put there: the paths and the RNR retries.
    fn read_qp(context: &QpContext) -> (Paths, u8);
}

/// The interface to a chip's library in rdma-core. Every request may be hostile.
pub trait UserAbi: Chip {
    /// What lets the card reach the memory of a queue.
    type Ring: Send + Sync + Unpin;

    /// The start of the names of the devices.
    const DEVICE_NAME: &'static str;
    /// The library.
    const LIBRARY: UserLibrary;
    /// The version of the interface.
    const VERSION: u32;

    /// The number in the name that sysfs gives the chip with this PCI device ID.
    fn part_number(device_id: u16) -> u16 {
        device_id
    }

    /// Answers a program that opens the device, and gets the doorbell page `uar`.
    fn greet(hca: &Hca<Self>, uar: &Uar, data: &UserData) -> Result;

    /// Answers a program's extended query of the device.
    fn describe(_hca: &Hca<Self>, data: &UserData) -> Result {
        data.read::<()>()?;
        data.write(())
    }

    /// Answers an `mmap` of anything but the first page, which is the doorbell page `uar`.
    fn map(_hca: &Hca<Self>, _uar: &Uar, _mapping: Mapping<'_>) -> Result<Mapped> {
        Err(EINVAL)
    }

    /// Reads the request for a CQ of `size` bytes.
    fn user_cq(verbs: &Verbs<Self>, user: &User<'_, Self>, size: usize) -> Result<Backing<Self>>
    where
        Self: DataPath;

    /// Reads the request to move a CQ from `old` to a ring of `size` bytes.
    fn user_cq_ring(
        verbs: &Verbs<Self>,
        user: &User<'_, Self>,
        old: &Self::Ring,
        size: usize,
    ) -> Result<Self::Ring>
    where
        Self: DataPath;

    /// Reads the request for an SRQ of `size` bytes.
    fn user_srq(verbs: &Verbs<Self>, user: &User<'_, Self>, size: usize) -> Result<Backing<Self>>
    where
        Self: DataPath;

    /// Reads the request for a QP, and works out how the library has laid it out.
    fn user_qp(
        verbs: &Verbs<Self>,
        user: &User<'_, Self>,
        request: &QpRequest,
    ) -> Result<(QpShape, Backing<Self>)>
    where
        Self: DataPath;
}
