// SPDX-License-Identifier: GPL-2.0

//! Message queues, the one kind of ring that the RDMA firmware has.
//!
//! The slots are in the consumer's memory, and one is always empty. Each side keeps its own
//! position, and copies it into the other side's memory: the card into an [`IndexWord`], the host
//! into a control block on the card. So neither side ever reads across the bus.

mod index;

pub(crate) use self::index::{IndexPool, IndexWord};

use core::ops::RangeInclusive;

use kernel::{
    prelude::*,
    sync::barrier::{dma_mb, Full, Read},
};
use rdma::platform::{DmaBlock, Layout};

use crate::card::Region;

/// The size of a queue's control block on the card.
pub(crate) const CONTROL_SIZE: usize = 64;
/// Where the host's position is in the control block.
const CONTROL_INDEX: usize = 8;

/// Big-endian memory, on either side of the bus.
pub(crate) trait Memory {
    fn read16(&self, offset: usize) -> u16;
    fn write16(&self, offset: usize, value: u16);
    fn read32(&self, offset: usize) -> u32;
    fn write32(&self, offset: usize, value: u32);

    /// Reads a structure from at most `size` bytes. The rest of it is zero.
    fn load<L: Layout>(&self, offset: usize, size: usize) -> L {
        let mut value = L::ZERO;
        for (index, word) in value.words_mut().iter_mut().take(size / 4).enumerate() {
            *word = self.read32(offset + index * 4).to_be();
        }
        value
    }
}

/// Implements [`Memory`] through an expression for a `DmaView`.
macro_rules! host_memory {
    ($type:ty, |$this:ident| $view:expr) => {
        impl $crate::queue::Memory for $type {
            fn read16(&$this, offset: usize) -> u16 {
                $view.read16(offset)
            }

            fn write16(&$this, offset: usize, value: u16) {
                $view.write16(offset, value);
            }

            fn read32(&$this, offset: usize) -> u32 {
                $view.read32(offset)
            }

            fn write32(&$this, offset: usize, value: u32) {
                $view.write32(offset, value);
            }
        }
    };
}
use host_memory;

host_memory!(DmaBlock, |self| self.view());

/// The number and size of a queue's slots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shape {
    depth: u16,
    slot: usize,
}

impl Shape {
    const DEPTHS: RangeInclusive<u16> = 2..=u16::MAX;
    const LARGEST_SLOT: usize = 4096;

    /// Checks what the card reports for a queue whose messages need up to `needed` bytes.
    pub(crate) fn new(depth: u32, slot: u32, needed: usize) -> Option<Self> {
        let (depth, slot) = (u16::try_from(depth).ok()?, slot as usize);
        let fits = slot % 4 == 0 && (needed..=Self::LARGEST_SLOT).contains(&slot);
        (fits && Self::DEPTHS.contains(&depth)).then_some(Self { depth, slot })
    }

    pub(crate) fn depth(self) -> u16 {
        self.depth
    }

    /// The size of one slot, in bytes.
    pub(crate) fn slot(self) -> usize {
        self.slot
    }

    /// The size of all slots, in bytes.
    pub(crate) fn size(self) -> usize {
        usize::from(self.depth) * self.slot
    }

    /// Where a side is once it has passed `messages` in all.
    pub(crate) fn position_after(self, messages: u64) -> u16 {
        messages.checked_rem(self.depth.into()).unwrap_or(0) as u16
    }

    fn after(self, position: u16) -> u16 {
        Some(position + 1)
            .filter(|&next| next < self.depth)
            .unwrap_or(0)
    }
}

/// The host's end of a queue.
pub(crate) struct Queue<Slots, Word = IndexWord, Control = Region> {
    shape: Shape,
    position: u16,
    slots: Slots,
    /// The card's position.
    peer: Word,
    control: Control,
}

/// A queue that the host adds to.
pub(crate) type Outbound = Queue<Region>;
/// A queue that the card adds to.
pub(crate) type Inbound = Queue<DmaBlock>;

impl<Slots: Memory, Word: Memory, Control: Memory> Queue<Slots, Word, Control> {
    pub(crate) fn new(shape: Shape, slots: Slots, peer: Word, control: Control) -> Self {
        Self {
            shape,
            position: 0,
            slots,
            peer,
            control,
        }
    }

    pub(crate) fn shape(&self) -> Shape {
        self.shape
    }

    pub(crate) fn position(&self) -> u16 {
        self.position
    }

    pub(crate) fn slots(&self) -> &Slots {
        &self.slots
    }

    pub(crate) fn peer(&self) -> &Word {
        &self.peer
    }

    pub(crate) fn control(&self) -> &Control {
        &self.control
    }

    /// The card's position, or `EPROTO` if it is outside the queue.
    fn peer_position(&self) -> Result<u16> {
        Some(self.peer.read16(0))
            .filter(|&position| position < self.shape.depth)
            .ok_or(EPROTO)
    }

    fn offset(&self) -> usize {
        usize::from(self.position) * self.shape.slot
    }

    pub(crate) fn is_empty(&self) -> Result<bool> {
        Ok(self.peer_position()? == self.position)
    }

    pub(crate) fn is_full(&self) -> Result<bool> {
        Ok(self.peer_position()? == self.shape.after(self.position))
    }

    /// Copies `parts`, each padded to whole words, into the next slot of a queue that has room.
    pub(crate) fn write(&mut self, parts: &[&[u8]]) -> Result {
        let chunks = || parts.iter().flat_map(|part| part.chunks(4));
        if chunks().count() * 4 > self.shape.slot {
            return Err(EMSGSIZE);
        }
        for (index, chunk) in chunks().enumerate() {
            let byte = |index| chunk.get(index).copied().unwrap_or(0);
            let word = u32::from_be_bytes(core::array::from_fn(byte));
            self.slots.write32(self.offset() + index * 4, word);
        }
        Ok(())
    }

    /// Reads the oldest message, if there is one, and leaves it in the queue.
    pub(crate) fn peek<L: Layout>(&self) -> Result<Option<L>> {
        if self.is_empty()? {
            return Ok(None);
        }
        // The card writes a message before its position.
        dma_mb(Read);
        Ok(Some(self.slots.load(self.offset(), self.shape.slot)))
    }

    /// Moves past the message that was written or read, which hands its slot to the card.
    pub(crate) fn advance(&mut self) {
        self.position = self.shape.after(self.position);
        dma_mb(Full);
        self.control.write16(CONTROL_INDEX, self.position);
    }

    /// Adds a message to a queue that has room.
    pub(crate) fn push(&mut self, parts: &[&[u8]]) -> Result {
        self.write(parts).map(|()| self.advance())
    }

    /// Reads back the position in the control block, which is 0 while the queue is unused.
    pub(crate) fn published(&self) -> u16 {
        self.control.read16(CONTROL_INDEX)
    }
}

#[kunit_tests(amso1100_queue)]
mod tests {
    use super::*;
    use rdma::platform::DmaView;

    host_memory!(DmaView<'_>, |self| (*self));

    type End<'a> = Queue<DmaView<'a>, DmaView<'a>, DmaView<'a>>;

    /// Both ends of a queue of three slots of 8 bytes, each publishing where the other looks.
    fn ends(memory: &mut [u64; 8]) -> Result<(End<'_>, End<'_>)> {
        let shape = Shape::new(3, 8, 8).ok_or(EINVAL)?;
        let view = DmaView::over(memory);
        let (first, second, slots) = (view, view.at(16), view.at(32));
        Ok((
            Queue::new(shape, slots, second.at(CONTROL_INDEX), first),
            Queue::new(shape, slots, first.at(CONTROL_INDEX), second),
        ))
    }

    #[test]
    fn messages_keep_their_order_around_the_ring() -> Result {
        let mut memory = [0; 8];
        let (mut producer, mut consumer) = ends(&mut memory)?;
        for round in 0..5u32 {
            for message in [round, !round] {
                assert!(!producer.is_full()?);
                producer.push(&[message.as_bytes()])?;
            }
            for message in [round, !round] {
                assert_eq!(producer.is_full()?, message == round);
                assert_eq!(consumer.peek()?, Some([message]));
                consumer.advance();
            }
            assert_eq!(consumer.peek::<[u32; 1]>()?, None);
            assert!(producer.is_empty()?);
        }
        Ok(())
    }

    #[test]
    fn a_message_stays_inside_its_slot() -> Result {
        let mut memory = [0; 8];
        let (mut producer, consumer) = ends(&mut memory)?;
        assert_eq!(producer.write(&[b"12345", b"6"]), Err(EMSGSIZE));
        producer.push(&[b"a", b"bcd"])?;
        producer.push(&[b"next"])?;
        let message: [u32; 3] = consumer.peek()?.ok_or(ENOMSG)?;
        assert!(message.as_bytes() == b"a\0\0\0bcd\0\0\0\0\0");
        assert!(memory.as_bytes()[CONTROL_INDEX..][..2] == [0, 2]);
        Ok(())
    }

    #[test]
    fn a_position_outside_the_queue_is_refused() -> Result {
        let mut memory = [0; 8];
        let (end, _) = ends(&mut memory)?;
        end.peer().write16(0, 3);
        assert_eq!(end.peek::<[u32; 1]>(), Err(EPROTO));
        assert_eq!(end.is_full(), Err(EPROTO));
        Ok(())
    }

    #[test]
    fn impossible_shapes_are_refused() {
        assert_eq!(Shape::new(0xffff, 16, 16).map(Shape::size), Some(0xffff0));
        for (depth, slot) in [(0, 16), (1, 16), (0x10002, 16), (2, 12), (2, 18), (2, 4100)] {
            assert_eq!(Shape::new(depth, slot, 16), None);
        }
    }
}
