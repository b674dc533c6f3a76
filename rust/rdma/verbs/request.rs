// SPDX-License-Identifier: GPL-2.0

//! Work requests, read in place from the consumer's lists.

mod list;

pub use self::list::*;

use super::{
    ah::Ah,
    AccessFlags,
    Extra,
    Provider, //
};
use crate::{
    macros::c_flags,
    platform::inline::rarely, //
};
use core::marker::PhantomData;
use kernel::prelude::*;
use rdma_bindings as bindings;

/// A piece of a message, in registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Segment {
    /// Its address in the memory region.
    pub address: u64,
    /// Its length in bytes.
    pub length: u32,
    /// The key of the memory region.
    pub key: u32,
}

impl Segment {
    /// Returns the length above the key, with one load.
    #[inline(always)]
    pub fn length_and_key(&self) -> u64 {
        // SAFETY: The two fields are the second half of the structure, which has no padding.
        let both = unsafe {
            core::ptr::from_ref(self)
                .cast::<u64>()
                .add(1)
                .read_unaligned()
        };
        match cfg!(target_endian = "little") {
            true => both.rotate_left(u32::BITS),
            false => both,
        }
    }
}

static_assert!(size_of::<Segment>() == size_of::<bindings::ib_sge>());
static_assert!(
    core::mem::offset_of!(Segment, key) == core::mem::offset_of!(bindings::ib_sge, lkey)
);

/// # Safety
///
/// If `count` is positive, `list` is an array of that length that does not change during `'a`.
#[inline]
unsafe fn segments<'a>(list: *const bindings::ib_sge, count: c_int) -> &'a [Segment] {
    if count <= 0 {
        rarely();
        return &[];
    }
    // SAFETY: The array is valid, and a `Segment` is laid out like an `ib_sge`.
    unsafe { core::slice::from_raw_parts(list.cast(), count as usize) }
}

c_flags! {
    /// The options of a send request.
    pub struct SendFlags(u32) of SendFlag: ib_send_flags {
        /// It waits for earlier reads and atomic operations.
        Fence = IB_SEND_FENCE,
        /// It has a completion even if it succeeds.
        Signaled = IB_SEND_SIGNALED,
        /// It asks for a completion event at the receiver.
        Solicited = IB_SEND_SOLICITED,
        /// Its segments are to be copied before posting returns.
        Inline = IB_SEND_INLINE,
        /// The adapter is to fill in the checksums of the IP packet that it holds.
        IpChecksums = IB_SEND_IP_CSUM,
    }
}

/// A place in the peer's registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The address in the memory region.
    pub address: u64,
    /// The key of the memory region.
    pub key: u32,
}

/// What a work request makes of a region for fast registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FastRegistration {
    /// The region's key, of which the consumer chooses the lowest byte.
    pub key: u32,
    /// What may be done to it.
    pub access: AccessFlags,
    /// The address that work requests give for its first byte.
    pub iova: u64,
    /// Its length in bytes.
    pub length: u64,
    /// The logarithm of the size of its pages.
    pub page_shift: u32,
    /// Its [`page_list`](super::MemoryRegion::page_list).
    pub page_list: u64,
}

/// A value of which only some bits count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Masked {
    /// The value.
    pub value: u64,
    /// The bits.
    pub mask: u64,
}

/// What a send request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Sends a message, with a word that may travel with it.
    Send(Extra),
    /// Writes to the peer's memory.
    Write {
        /// Where to.
        remote: Remote,
        /// Immediate data, as in [`Extra::Immediate`].
        immediate: Option<u32>,
    },
    /// Reads the peer's memory.
    Read(Remote),
    /// Replaces a word of the peer's memory, if it has a certain value.
    CompareSwap {
        /// The word.
        remote: Remote,
        /// The value that it must have.
        compare: u64,
        /// The new value.
        swap: u64,
    },
    /// Adds to a word of the peer's memory.
    FetchAdd {
        /// The word.
        remote: Remote,
        /// The amount.
        add: u64,
    },
    /// Replaces some bits of a word of the peer's memory, if some bits have a certain value.
    MaskedCompareSwap {
        /// The word.
        remote: Remote,
        /// The bits that it must have.
        compare: Masked,
        /// The new bits.
        swap: Masked,
    },
    /// Adds to each field of a word of the peer's memory.
    MaskedFetchAdd {
        /// The word.
        remote: Remote,
        /// The amounts.
        add: u64,
        /// The top bit of each field, from which nothing is carried.
        boundaries: u64,
    },
    /// Fills a free region with the pages that were last listed for it.
    Register(FastRegistration),
    /// Frees the local region or window that has this key.
    Invalidate(u32),
}

/// How a TCP packet is to be cut into datagrams. The request's segments are its payload.
#[derive(Clone, Copy)]
pub struct Segmentation<'a> {
    /// The headers, of which each datagram gets an adjusted copy.
    pub headers: &'a [u8],
    /// The most bytes of payload in each.
    pub segment_size: u16,
}

/// Where a datagram goes.
pub struct Destination<'a, P: Provider> {
    /// The route to the receiver's port.
    pub ah: &'a P::Ah,
    /// The receiver's QP.
    pub qpn: u32,
    /// The receiver's Q_Key. With the top bit set, it stands for the sending QP's own.
    pub qkey: u32,
    /// The entry of the P_Key table, for QP1 only.
    pub pkey_index: u16,
}

/// A request to a send queue.
///
/// # Invariants
///
/// `raw` is a request that a consumer is posting, during `'a`, to a QP of a `P`. `datagram` says
/// whether that is a datagram QP. The two decide which structure the request is the start of.
pub struct SendRequest<'a, P> {
    raw: *const bindings::ib_send_wr,
    datagram: bool,
    _list: PhantomData<&'a P>,
}

impl<'a, P: Provider> SendRequest<'a, P> {
    #[inline]
    fn raw(&self) -> &'a bindings::ib_send_wr {
        // SAFETY: The consumer leaves the request alone while posting it.
        unsafe { &*self.raw }
    }

    /// Returns the identifier for its [`Completion`](super::Completion).
    #[inline]
    pub fn id(&self) -> u64 {
        // SAFETY: Both members of the union are 64 bits wide.
        unsafe { self.raw().__bindgen_anon_1.wr_id }
    }

    /// Returns the options.
    #[inline]
    pub fn flags(&self) -> SendFlags {
        SendFlags::from_bits_truncate(self.raw().send_flags as u32)
    }

    /// Returns the local memory.
    #[inline]
    pub fn segments(&self) -> &'a [Segment] {
        // SAFETY: The array is part of the request.
        unsafe { segments(self.raw().sg_list, self.raw().num_sge) }
    }

    /// Returns what the request does, or `EINVAL` if that is not an [`Operation`].
    #[inline(always)]
    pub fn operation(&self) -> Result<Operation> {
        self.with_operation(Ok)
    }

    /// Passes [`Self::operation`] to `then`, from a different place for each kind. If that is
    /// inlined, its own `match` costs nothing.
    #[inline(always)]
    pub fn with_operation<R>(&self, then: impl FnOnce(Operation) -> Result<R>) -> Result<R> {
        use bindings::{
            ib_wr_opcode_IB_WR_ATOMIC_CMP_AND_SWP as COMPARE_SWAP,
            ib_wr_opcode_IB_WR_ATOMIC_FETCH_AND_ADD as FETCH_ADD,
            ib_wr_opcode_IB_WR_LOCAL_INV as INVALIDATE,
            ib_wr_opcode_IB_WR_MASKED_ATOMIC_CMP_AND_SWP as MASKED_COMPARE_SWAP,
            ib_wr_opcode_IB_WR_MASKED_ATOMIC_FETCH_AND_ADD as MASKED_FETCH_ADD,
            ib_wr_opcode_IB_WR_RDMA_READ as READ,
            ib_wr_opcode_IB_WR_RDMA_WRITE as WRITE,
            ib_wr_opcode_IB_WR_RDMA_WRITE_WITH_IMM as WRITE_IMMEDIATE,
            ib_wr_opcode_IB_WR_REG_MR as REGISTER,
            ib_wr_opcode_IB_WR_SEND as SEND,
            ib_wr_opcode_IB_WR_SEND_WITH_IMM as SEND_IMMEDIATE,
            ib_wr_opcode_IB_WR_SEND_WITH_INV as SEND_INVALIDATE, //
        };

        // SAFETY: Called only for the opcodes that have this word.
        let word = || unsafe { self.raw().ex.imm_data };
        let rdma = || {
            // SAFETY: Called only for reads and writes, which are `ib_rdma_wr`s.
            let wr = unsafe { &*self.raw.cast::<bindings::ib_rdma_wr>() };
            Remote {
                address: wr.remote_addr,
                key: wr.rkey,
            }
        };

        let atomic = || {
            rarely();
            // SAFETY: Called only for atomic operations, which are `ib_atomic_wr`s.
            let wr = unsafe { &*self.raw.cast::<bindings::ib_atomic_wr>() };
            let remote = Remote {
                address: wr.remote_addr,
                key: wr.rkey,
            };
            (remote, wr)
        };
        let write = |immediate| Operation::Write {
            remote: rdma(),
            immediate,
        };

        match self.raw().opcode {
            SEND => then(Operation::Send(Extra::None)),
            SEND_IMMEDIATE => then(Operation::Send(Extra::Immediate(u32::from_be(word())))),
            SEND_INVALIDATE => then(Operation::Send(Extra::Invalidate(word()))),
            WRITE => then(write(None)),
            WRITE_IMMEDIATE => then(write(Some(u32::from_be(word())))),
            READ => then(Operation::Read(rdma())),
            COMPARE_SWAP => {
                let (remote, wr) = atomic();
                then(Operation::CompareSwap {
                    remote,
                    compare: wr.compare_add,
                    swap: wr.swap,
                })
            }
            FETCH_ADD => {
                let (remote, wr) = atomic();
                let add = wr.compare_add;
                then(Operation::FetchAdd { remote, add })
            }
            MASKED_COMPARE_SWAP => {
                let (remote, wr) = atomic();
                let masked = |value, mask| Masked { value, mask };
                then(Operation::MaskedCompareSwap {
                    remote,
                    compare: masked(wr.compare_add, wr.compare_add_mask),
                    swap: masked(wr.swap, wr.swap_mask),
                })
            }
            MASKED_FETCH_ADD => {
                let (remote, wr) = atomic();
                then(Operation::MaskedFetchAdd {
                    remote,
                    add: wr.compare_add,
                    boundaries: wr.compare_add_mask,
                })
            }
            // SAFETY: A request with this opcode is an `ib_reg_wr`. It names a live region of the
            // same device, which the consumer does not map again meanwhile.
            REGISTER => then(Operation::Register(unsafe {
                let wr = &*self.raw.cast::<bindings::ib_reg_wr>();
                FastRegistration {
                    key: wr.key,
                    access: AccessFlags::from_bits_truncate(wr.access as u32),
                    iova: (*wr.mr).iova,
                    length: (*wr.mr).length,
                    page_shift: (*wr.mr).page_size.trailing_zeros(),
                    page_list: super::mr::page_list::<P>(wr.mr).ok_or(EINVAL)?,
                }
            })),
            INVALIDATE => then(Operation::Invalidate(word())),
            _ => Err(EINVAL),
        }
    }

    /// Returns how the packet is to be cut up, if this is such a request. It then has no
    /// [`operation`](Self::operation).
    #[inline(always)]
    pub fn segmentation(&self) -> Option<Segmentation<'a>> {
        if !(self.datagram && self.raw().opcode == bindings::ib_wr_opcode_IB_WR_LSO) {
            return None;
        }
        // SAFETY: A send on a datagram QP is an `ib_ud_wr`.
        let wr = unsafe { &*self.raw.cast::<bindings::ib_ud_wr>() };
        let length = usize::try_from(wr.hlen).ok().filter(|&length| length > 0)?;
        Some(Segmentation {
            // SAFETY: The headers are part of a request with this opcode.
            headers: unsafe { core::slice::from_raw_parts(wr.header.cast(), length) },
            segment_size: wr.mss.try_into().ok()?,
        })
    }

    /// Returns where the datagram goes, or `EINVAL` unless this is a send on a datagram QP.
    #[inline(always)]
    pub fn destination(&self) -> Result<Destination<'a, P>> {
        let sends = matches!(
            self.raw().opcode,
            bindings::ib_wr_opcode_IB_WR_SEND
                | bindings::ib_wr_opcode_IB_WR_SEND_WITH_IMM
                | bindings::ib_wr_opcode_IB_WR_LSO
        );
        if !(self.datagram && sends) {
            return Err(EINVAL);
        }
        // SAFETY: A send on a datagram QP is an `ib_ud_wr`.
        let wr = unsafe { &*self.raw.cast::<bindings::ib_ud_wr>() };
        Ok(Destination {
            // SAFETY: The consumer gives a live address handle of the same device.
            ah: unsafe { &Ah::<P>::get(wr.ah).ah },
            qpn: wr.remote_qpn,
            qkey: wr.remote_qkey,
            pkey_index: wr.pkey_index,
        })
    }
}

/// A request to a receive queue.
pub struct ReceiveRequest<'a> {
    /// The identifier for its [`Completion`](super::Completion).
    pub id: u64,
    /// Where the message is to go.
    pub segments: &'a [Segment],
}
