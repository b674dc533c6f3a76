// SPDX-License-Identifier: GPL-2.0

//! Work queue entries, apart from the first two words, which each chip uses in its own way.
//!
//! A function that fails has written nothing past the first line, so it leaves no stamp undone.

mod connected;
mod datagram;

pub(super) use self::datagram::{immediate_of, SEGMENTATION_ROOM};
pub use self::datagram::{Addressee, Packet};

use kernel::prelude::*;
use rdma::{
    layout,
    platform::{
        inline::{dma_wmb, rarely},
        DmaSlot, Layout,
    },
    verbs::{QpType, Segment, SendFlag, SendFlags},
};

use self::datagram::{DESTINATION_SIZE, HEADER_ROOM};
use super::{Formats, Rules, Slots};

/// The unit of a WQE, and the size of a gather or scatter entry.
pub const SEGMENT: u32 = 16;
/// The unit in which the card fetches a send queue, and the size of its smallest WQE.
pub const LINE: u32 = 64;
/// The bytes before the scatter list in an SRQ's WQE.
pub(super) const SRQ_HEADER: u32 = SEGMENT;
/// The gather entries whose room a masked compare-and-swap takes, its own included.
pub(super) const MASKED_ATOMIC_ROOM: u32 = 3;

const UNIT: usize = SEGMENT as usize;
/// Where the second half of a segment is.
const HALF: usize = UNIT / 2;
/// The key that ends a scatter list early.
const TERMINATOR: Segment = Segment {
    address: 0,
    length: 0,
    key: 0x100,
};

/// The operations of send WQEs, which their CQEs repeat.
pub(super) mod opcode {
    pub(crate) const SEND_INVALIDATE: u8 = 0x01;
    pub(crate) const WRITE: u8 = 0x08;
    pub(crate) const WRITE_IMMEDIATE: u8 = 0x09;
    pub(crate) const SEND: u8 = 0x0a;
    pub(crate) const SEND_IMMEDIATE: u8 = 0x0b;
    pub(crate) const SEND_SEGMENTED: u8 = 0x0e;
    pub(crate) const READ: u8 = 0x10;
    pub(crate) const COMPARE_SWAP: u8 = 0x11;
    pub(crate) const FETCH_ADD: u8 = 0x12;
    pub(crate) const MASKED_COMPARE_SWAP: u8 = 0x14;
    pub(crate) const MASKED_FETCH_ADD: u8 = 0x15;
    pub(crate) const REGISTER: u8 = 0x19;
    pub(crate) const INVALIDATE: u8 = 0x1b;
}

layout! {
    /// The third word of a send WQE.
    struct Flags[4] {
        /// On QP0 and QP1, as are the next two fields.
        0x00 17:17 on_lane_15: bool;
        0x00 16:16 keeps_source_lid: bool;
        0x00 11:8 service_level: u8;
        0x00 7:7 strong_order: bool;
        0x00 5:5 transport_checksum: bool;
        0x00 4:4 ip_checksum: bool;
        0x00 3:2 completion: u8;
        0x00 1:1 solicited: bool;
        0x00 0:0 lowest_flag: bool;
    }

    /// The first word of an inline piece.
    struct Count[4] {
        0x00 31:31 is_inline: bool;
        0x00 30:0 bytes: u32;
    }

    /// A gather or scatter entry. It starts with a [`Count`].
    struct Entry[0x10] {
        /// The length above the key.
        0x00 63:0 length_and_key: u64;
        0x00 31:31 is_inline: bool;
        0x08 63:0 address: u64;
    }
}

impl Flags {
    /// Writes the flags and the `word` after them: immediate data, a key or a LID.
    #[inline(always)]
    fn write(self, wqe: DmaSlot<'_>, word: u32) {
        wqe.write(HALF, &self);
        wqe.write32(HALF + Self::SIZE, word);
    }
}

/// The bytes of a send WQE that are not for the consumer's gather list.
pub(super) fn overhead(rules: &Rules, kind: QpType) -> u32 {
    SEGMENT
        + match kind {
            // The remote address. An atomic operation has a single gather entry, so it fits the
            // smallest WQE.
            QpType::Rc | QpType::Uc | QpType::XrcInitiator => SEGMENT,
            QpType::XrcTarget => 0,
            QpType::Ud => DESTINATION_SIZE,
            QpType::Smi | QpType::Gsi if rules.inline_headers => HEADER_ROOM + SEGMENT,
            QpType::Smi | QpType::Gsi => SEGMENT + HEADER_ROOM + SEGMENT,
        }
}

/// What a chip needs to know of a send WQE to publish it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// Its operation.
    pub opcode: u8,
    /// Its size in units of [`SEGMENT`].
    pub size: u32,
    /// Whether it waits for earlier reads and atomic operations.
    pub fence: bool,
}

/// The send WQEs that one doorbell announces.
#[derive(Clone, Copy, Default)]
pub struct Batch {
    /// The counter of the first.
    pub start: u32,
    /// How many there are.
    pub count: u32,
    /// The first.
    pub first: Written,
}

/// What one QP's WQEs say for each set of [`SendFlags`], worked out once.
pub(super) struct Options([Flags; SendFlags::all_bits() as usize + 1]);

impl Options {
    pub(super) fn new<C: Formats>(signal_all: bool) -> Self {
        Self(core::array::from_fn(|bits| {
            let flags = SendFlags::from_bits_truncate(bits as u32);
            let signaled = signal_all || flags.contains(SendFlag::Signaled);
            Flags::zeroed()
                .with_completion(C::RULES.signaled * u8::from(signaled))
                .with_solicited(flags.contains(SendFlag::Solicited))
                .with_ip_checksum(flags.contains(SendFlag::IpChecksums))
                .with_transport_checksum(flags.contains(SendFlag::IpChecksums))
                .with_lowest_flag(C::RULES.sets_lowest_flag)
        }))
    }

    /// A request whose WQE goes to `publish` once it is written.
    #[inline(always)]
    pub(super) fn message<'a, R, F: FnOnce(Written) -> R>(
        &self,
        flags: SendFlags,
        segments: &'a [Segment],
        publish: F,
    ) -> Message<'a, F> {
        Message {
            segments,
            flags: self.0[u32::from(flags) as usize % self.0.len()],
            fence: flags.contains(SendFlag::Fence),
            publish,
        }
    }
}

/// What all send requests have.
///
/// Each kind of WQE calls `publish` for itself, so that the constants that it passes stay so.
pub struct Message<'a, F> {
    segments: &'a [Segment],
    flags: Flags,
    fence: bool,
    publish: F,
}

impl<R, F: FnOnce(Written) -> R> Message<'_, F> {
    /// Writes the gather list at the offset `list`, the flags and the `word` that goes with them.
    #[inline(always)]
    fn finish(self, wqe: DmaSlot<'_>, opcode: u8, word: u32, list: usize) -> Result<R> {
        self.flags.write(wqe, word);
        // The usual case gets code of its own, with no loop.
        if let [only] = self.segments {
            let end = gather(wqe, list, core::slice::from_ref(only))?;
            return Ok(self.publish(opcode, end));
        }
        let end = gather(wqe, list, self.segments)?;
        Ok(self.publish(opcode, end))
    }

    #[inline(always)]
    fn publish(self, opcode: u8, bytes: usize) -> R {
        (self.publish)(Written {
            opcode,
            size: (bytes / UNIT) as u32,
            fence: self.fence,
        })
    }
}

impl Entry {
    #[inline(always)]
    fn of(segment: &Segment) -> Self {
        let entry = Self::zeroed().with_length_and_key(segment.length_and_key());
        entry.with_address(segment.address)
    }
}

/// Writes a gather list at the offset `list`, and returns where it ends.
///
/// The first word of a line may replace a stamp, and from then on a line that the card has
/// prefetched counts as valid. So the list is written from its last word to its first.
#[inline(always)]
fn gather(wqe: DmaSlot<'_>, list: usize, segments: &[Segment]) -> Result<usize> {
    wqe.fill_pieces::<UNIT, _>(
        list,
        segments,
        #[inline(always)]
        |piece, segment| {
            let [count, key, high, low] = Entry::of(segment).with_is_inline(false).cast();
            piece.store(HALF, &[high, low]);
            dma_wmb();
            piece.store(0, &[count, key]);
        },
    )?;
    Ok(list.wrapping_add(size_of_val(segments)))
}

#[inline(always)]
fn write_entries(wqe: DmaSlot<'_>, offset: usize, list: &[Segment]) -> Result {
    wqe.fill_pieces::<UNIT, _>(
        offset,
        list,
        #[inline(always)]
        |piece, segment| {
            piece.store(0, &Entry::of(segment));
        },
    )
}

/// Writes a scatter list after the `header` bytes of a receive WQE with `room` entries.
#[inline(always)]
pub(super) fn scatter(wqe: DmaSlot<'_>, header: u32, room: u32, list: &[Segment]) -> Result {
    #[inline(always)]
    fn write(wqe: DmaSlot<'_>, header: usize, room: usize, list: &[Segment]) -> Result {
        if list.len() != room {
            if list.len() > room {
                rarely();
                return Err(EINVAL);
            }
            write_entries(wqe, header.wrapping_add(size_of_val(list)), &[TERMINATOR])?;
        }
        write_entries(wqe, header, list)
    }

    let (header, room) = (header as usize, room as usize);
    match list {
        // As in `Message::finish`.
        [only] => write(wqe, header, room, core::slice::from_ref(only)),
        _ => write(wqe, header, room, list),
    }
}

/// The bytes that a receive WQE has room for. It stops counting once it has `enough`.
#[inline(always)]
pub(super) fn room(wqe: DmaSlot<'_>, header: u32, enough: u32) -> u32 {
    let entry = |offset| wqe.read::<Entry>(offset).length_and_key();
    let first = (entry(header as usize) >> u32::BITS) as u32;
    if first >= enough {
        return first;
    }
    rarely();
    let list = (header as usize..wqe.size()).step_by(UNIT).map(entry);
    list.take_while(|&entry| entry != TERMINATOR.length_and_key())
        .fold(0, |sum, entry| {
            sum.saturating_add((entry >> u32::BITS) as u32)
        })
}

/// Whether a send WQE asks for a completion.
#[inline(always)]
pub(super) fn is_signaled(wqe: DmaSlot<'_>) -> bool {
    wqe.read::<Flags>(HALF).completion() != 0
}

/// Makes every scatter entry of a new ring a terminator, for the sake of those never written.
pub(super) fn terminate_all<T, const MIN: usize>(slots: &Slots<T, MIN>, header: u32) {
    for (_, wqe) in slots.iter() {
        for offset in (header as usize..wqe.size()).step_by(UNIT) {
            wqe.store(offset, &Entry::of(&TERMINATOR));
        }
    }
}

#[kunit_tests(mlx_hca_wqe)]
mod tests {
    use super::*;
    use crate::verbs::{
        fixtures::{holds, ENTRY},
        ReceiveSlots, Shape,
    };

    #[test]
    fn only_a_short_scatter_list_is_terminated() -> Result {
        let slots = ReceiveSlots::empty(None, Shape::with_spare(1, 64))?;
        let wqe = slots.at(0);
        wqe.fill(0, 64, u8::MAX);
        scatter(wqe, 0, 2, &[ENTRY])?;
        assert!(holds(
            *wqe,
            &[0x66, 0x77, 0x11, 0x2233_4455, 0, 0x100, 0, 0]
        ));
        scatter(wqe, 0, 2, &[ENTRY; 2])?;
        assert!(holds(
            wqe.at(16),
            &[0x66, 0x77, 0x11, 0x2233_4455, u32::MAX]
        ));
        assert_eq!(scatter(wqe, 0, 2, &[ENTRY; 3]), Err(EINVAL));
        Ok(())
    }
}
