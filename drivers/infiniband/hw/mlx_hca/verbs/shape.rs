// SPDX-License-Identifier: GPL-2.0

//! The sizes of rings, and where their slots are.

use kernel::prelude::*;
use rdma::verbs::{QpCapacity, QpType, SrqCapacity};

use super::{
    wqe::{self, LINE, SEGMENT},
    Rules,
};
use crate::limits::Reported;

/// A context has four bits for the logarithm of a work queue's size.
const MAX_ENTRIES: u32 = 1 << 15;
/// A WQE's size is a number of segments, in six bits.
const MAX_WQE_SIZE: u32 = 63 * SEGMENT;

/// A ring of equal slots, none of which crosses a page.
///
/// A *counter* counts the slots ever used, and wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// The number of slots: a power of two, or zero.
    pub entries: u32,
    /// The logarithm of the size of a slot.
    pub log_stride: u32,
    /// Where the ring starts in its memory.
    pub offset: u32,
    /// How many slots can be in use at once.
    pub requests: u32,
    /// How many gather or scatter entries a slot takes.
    pub segments: u32,
}

impl Shape {
    /// The ring of `entry_size` bytes a slot that holds `requests` and keeps one slot spare.
    pub(super) fn with_spare(requests: u32, entry_size: u32) -> Self {
        let entries = (requests + 1).next_power_of_two();
        Self {
            entries,
            log_stride: entry_size.next_power_of_two().trailing_zeros(),
            requests: entries - 1,
            ..Self::default()
        }
    }

    /// The size of a slot in bytes.
    #[inline]
    pub fn stride(&self) -> u32 {
        1u32.wrapping_shl(self.log_stride)
    }

    /// The size of the ring in bytes.
    pub fn size(&self) -> usize {
        (self.entries as usize) << self.log_stride
    }

    /// The number of slots, as a context takes it.
    pub fn log_entries(&self) -> u32 {
        self.entries.max(1).trailing_zeros()
    }

    /// The size of a slot, as a context takes it.
    pub fn stride_code(&self) -> u32 {
        self.log_stride - SEGMENT.trailing_zeros()
    }

    /// The slot that `counter` stands at.
    #[inline]
    pub fn slot(&self, counter: u32) -> u32 {
        counter & self.entries.wrapping_sub(1)
    }

    /// Where that slot is in the memory.
    #[inline]
    pub fn offset_of(&self, counter: u32) -> u32 {
        let within = self.slot(counter).wrapping_shl(self.log_stride);
        self.offset.wrapping_add(within)
    }

    /// Whether `counter` has gone round the ring an odd number of times.
    #[inline]
    pub fn is_odd_lap(&self, counter: u32) -> bool {
        counter & self.entries != 0
    }
}

/// What a consumer wants of a QP's queues.
pub struct QpRequest {
    /// Its service.
    pub kind: QpType,
    /// Its least size.
    pub capacity: QpCapacity,
    /// Whether it has no receive queue, but receives through SRQs or not at all.
    pub has_srq: bool,
    /// Whether its send WQEs may carry the headers for segmentation.
    pub segmentation: bool,
}

/// The two rings of a QP, which share one piece of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpShape {
    /// The send queue.
    pub send: Shape,
    /// The receive queue.
    pub receive: Shape,
    /// The bytes that an inline send can have.
    pub inline_bytes: u32,
}

impl QpShape {
    /// The size of the memory in bytes.
    pub fn size(&self) -> usize {
        let end = |shape: &Shape| shape.offset as usize + shape.size();
        end(&self.send).max(end(&self.receive))
    }

    pub(super) fn capacity(&self) -> QpCapacity {
        QpCapacity {
            send_requests: self.send.requests,
            send_segments: self.send.segments,
            inline_bytes: self.inline_bytes,
            receive_requests: self.receive.requests,
            receive_segments: self.receive.segments,
        }
    }
}

/// How large the work queues of one card can be. It works out shapes within those limits.
pub struct QueueLimits {
    rules: &'static Rules,
    entries: u32,
    send_size: u32,
    pub(super) segments: u32,
    pub(super) srq: SrqCapacity,
}

impl QueueLimits {
    /// Derives the limits from the firmware's, which have been checked for sense.
    pub fn new(rules: &'static Rules, reported: &Reported) -> Self {
        let send_size = reported.send_wqe_size().min(MAX_WQE_SIZE);
        let scatter_room = |header: u32| (reported.recv_wqe_size() - header) / SEGMENT;
        let segments = (reported.send_sges().min(reported.recv_sges()))
            .min((send_size - wqe::overhead(rules, QpType::Ud)) / SEGMENT)
            .min(scatter_room(rules.receive_header));
        Self {
            rules,
            entries: reported.wqes().0.min(MAX_ENTRIES),
            send_size,
            segments,
            srq: SrqCapacity {
                requests: reported.srq_wqes().0.min(MAX_ENTRIES) - 1,
                segments: segments.min(scatter_room(wqe::SRQ_HEADER)),
            },
        }
    }

    /// The requests that any send or receive queue can hold.
    pub(super) fn requests(&self) -> u32 {
        self.entries - headroom(self.rules, LINE.trailing_zeros())
    }

    /// Describes a send queue of `entries` slots whose size has the logarithm `log_stride`.
    pub fn send_queue(&self, kind: QpType, entries: u32, log_stride: u32) -> Result<Shape> {
        let strides = LINE.trailing_zeros()..=self.send_size.next_power_of_two().trailing_zeros();
        if entries > self.entries || !strides.contains(&log_stride) {
            return Err(EINVAL);
        }
        Ok(Shape {
            entries,
            log_stride,
            offset: 0,
            requests: entries.saturating_sub(headroom(self.rules, log_stride)),
            segments: self
                .segments
                .min(self.data_room(kind, log_stride) / SEGMENT),
        })
    }

    /// The bytes of a send WQE that are left for gather entries or inline data.
    pub fn data_room(&self, kind: QpType, log_stride: u32) -> u32 {
        let size = self.send_size.min(1 << log_stride);
        size.saturating_sub(wqe::overhead(self.rules, kind))
    }

    /// The smallest send queue for `requests` with `segments` each. It has no slots for none.
    pub fn fit_sends(&self, kind: QpType, requests: u32, segments: u32) -> Result<Shape> {
        let size = segments.saturating_mul(SEGMENT);
        let size = size.saturating_add(wqe::overhead(self.rules, kind));
        if requests > self.requests() || size > self.send_size {
            return Err(EINVAL);
        }
        let log_stride = size.max(LINE).next_power_of_two().trailing_zeros();
        let entries = round_up(requests + headroom(self.rules, log_stride));
        self.send_queue(kind, entries, log_stride)
    }

    /// The smallest receive queue for `requests` with `segments` each. It has no slots for none.
    pub fn fit_receives(&self, requests: u32, segments: u32) -> Result<Shape> {
        if requests > self.requests() || segments > self.segments {
            return Err(EINVAL);
        }
        let header = self.rules.receive_header;
        let size = (header + segments * SEGMENT).max(self.rules.min_receive_stride);
        let stride = size.next_power_of_two();
        Ok(Shape {
            entries: round_up(requests),
            log_stride: stride.trailing_zeros(),
            offset: 0,
            requests: round_up(requests),
            segments: self.segments.min((stride - header) / SEGMENT),
        })
    }

    /// Puts two rings into one piece of memory, in the order that the card expects.
    pub fn arrange(&self, mut send: Shape, mut receive: Shape) -> QpShape {
        if self.rules.receive_first || receive.log_stride > send.log_stride {
            send.offset =
                (receive.size() as u32 + send.stride() - 1) & send.stride().wrapping_neg();
        } else {
            receive.offset = send.size() as u32;
        }
        QpShape {
            send,
            receive,
            inline_bytes: 0,
        }
    }

    /// The queues of a kernel QP. The card needs a slot in each, unless an SRQ stands in for it.
    pub fn fit_kernel_qp(&self, request: &QpRequest) -> Result<QpShape> {
        let wanted = &request.capacity;
        if wanted.send_segments > self.segments {
            return Err(EINVAL);
        }
        let sends = wanted.send_requests.max(1);
        let kept = u32::from(request.segmentation) * wqe::SEGMENTATION_ROOM / SEGMENT;
        let least = match request.kind {
            QpType::Rc if self.rules.is_extended => wqe::MASKED_ATOMIC_ROOM,
            _ => 0,
        };
        let mut send =
            self.fit_sends(request.kind, sends, wanted.send_segments.max(least) + kept)?;
        let room = self.data_room(request.kind, send.log_stride) / SEGMENT;
        send.segments = self.segments.min(room - kept);
        let receive = match request.has_srq {
            true => self.no_receives()?,
            false => self.fit_receives(wanted.receive_requests.max(1), wanted.receive_segments)?,
        };
        Ok(self.arrange(send, receive))
    }

    /// The receive queue of a QP that has none.
    pub fn no_receives(&self) -> Result<Shape> {
        let shape = self.fit_receives(0, 0)?;
        Ok(Shape {
            segments: 0,
            ..shape
        })
    }

    /// The ring of an SRQ that is within the limits.
    pub(super) fn fit_srq(&self, wanted: SrqCapacity) -> Shape {
        let size = wqe::SRQ_HEADER + wanted.segments.max(1) * SEGMENT;
        Shape {
            segments: wanted.segments,
            ..Shape::with_spare(wanted.requests, size.max(self.rules.min_receive_stride))
        }
    }
}

/// The send slots that stay unused, so that the card never prefetches one that is being reused.
fn headroom(rules: &Rules, log_stride: u32) -> u32 {
    match rules.prefetch {
        0 => 0,
        bytes => (bytes >> log_stride) + 1,
    }
}

fn round_up(count: u32) -> u32 {
    match count {
        0 => 0,
        _ => count.next_power_of_two(),
    }
}

#[kunit_tests(mlx_hca_shape)]
mod tests {
    use super::*;

    #[test]
    fn one_slot_stays_spare() {
        assert_eq!(Shape::with_spare(127, 32).entries, 128);
        assert_eq!(Shape::with_spare(128, 32).requests, 255);
        assert_eq!(Shape::with_spare(1, 48).stride(), 64);
    }

    #[test]
    fn counters_wrap() {
        let shape = Shape {
            offset: 0x1000,
            ..Shape::with_spare(7, 64)
        };
        assert_eq!(shape.offset_of(9), 0x1040);
        assert_eq!(shape.offset_of(u32::MAX), 0x11c0);
        assert!(!shape.is_odd_lap(7) && shape.is_odd_lap(8) && !shape.is_odd_lap(16));
    }
}
