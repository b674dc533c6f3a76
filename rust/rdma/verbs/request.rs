// SPDX-License-Identifier: GPL-2.0

//! Work requests, read in place from the consumer's lists.

use super::{
    ah::Ah,
    Extra,
    Provider, //
};
use crate::macros::c_flags;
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
        use bindings::{
            ib_wr_opcode_IB_WR_ATOMIC_CMP_AND_SWP as COMPARE_SWAP,
            ib_wr_opcode_IB_WR_ATOMIC_FETCH_AND_ADD as FETCH_ADD,
            ib_wr_opcode_IB_WR_RDMA_READ as READ,
            ib_wr_opcode_IB_WR_RDMA_WRITE as WRITE,
            ib_wr_opcode_IB_WR_RDMA_WRITE_WITH_IMM as WRITE_IMMEDIATE,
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

        Ok(match self.raw().opcode {
            SEND => Operation::Send(Extra::None),
            SEND_IMMEDIATE => Operation::Send(Extra::Immediate(u32::from_be(word()))),
            SEND_INVALIDATE => Operation::Send(Extra::Invalidate(word())),
            WRITE => Operation::Write {
                remote: rdma(),
                immediate: None,
            },
            WRITE_IMMEDIATE => Operation::Write {
                remote: rdma(),
                immediate: Some(u32::from_be(word())),
            },
            READ => Operation::Read(rdma()),
            opcode @ (COMPARE_SWAP | FETCH_ADD) => {
                // SAFETY: Requests with these opcodes are `ib_atomic_wr`s.
                let wr = unsafe { &*self.raw.cast::<bindings::ib_atomic_wr>() };
                let remote = Remote {
                    address: wr.remote_addr,
                    key: wr.rkey,
                };
                if opcode == FETCH_ADD {
                    Operation::FetchAdd {
                        remote,
                        add: wr.compare_add,
                    }
                } else {
                    Operation::CompareSwap {
                        remote,
                        compare: wr.compare_add,
                        swap: wr.swap,
                    }
                }
            }
            _ => return Err(EINVAL),
        })
    }

    /// Returns where the datagram goes, or `EINVAL` unless this is a send on a datagram QP.
    #[inline]
    pub fn destination(&self) -> Result<Destination<'a, P>> {
        let sends = matches!(
            self.raw().opcode,
            bindings::ib_wr_opcode_IB_WR_SEND | bindings::ib_wr_opcode_IB_WR_SEND_WITH_IMM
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

/// A place in a consumer's list of requests.
struct Cursor<R> {
    /// The request that an error is blamed on: the last one taken, or else the first.
    blamed: *const R,
    next: *const R,
}

impl<R> Cursor<R> {
    #[inline]
    fn new(first: *const R) -> Self {
        Self {
            blamed: first,
            next: first,
        }
    }

    #[inline]
    fn advance(&mut self, link: impl FnOnce(*const R) -> *const R) -> Option<*const R> {
        if self.next.is_null() {
            return None;
        }
        self.blamed = self.next;
        self.next = link(self.next);
        Some(self.blamed)
    }

    /// # Safety
    ///
    /// `bad` is valid for writing.
    #[inline]
    unsafe fn finish(&self, result: Result, bad: *mut *const R) -> c_int {
        // Success with requests left over would lose them.
        let (error, blamed) = match result {
            Ok(()) if self.next.is_null() => return 0,
            Ok(()) => (ENOMEM, self.next),
            Err(error) => (error, self.blamed),
        };
        // SAFETY: By this function's requirements.
        unsafe { bad.write(blamed) };
        error.to_errno()
    }
}

/// The requests of one call to post. An error is blamed on the one that was taken last.
///
/// # Invariants
///
/// The cursor is in a list whose members meet the invariants of [`SendRequest`].
pub struct SendRequests<'a, P> {
    cursor: Cursor<bindings::ib_send_wr>,
    datagram: bool,
    _list: PhantomData<&'a P>,
}

impl<P> SendRequests<'_, P> {
    /// Runs `post` on a list, and returns what the consumer expects.
    ///
    /// # Safety
    ///
    /// `first` and `bad` are the arguments of a `post_send` callback for a QP of a `P`, and
    /// `datagram` says whether that is a datagram QP.
    #[inline]
    pub(super) unsafe fn post(
        first: *const bindings::ib_send_wr,
        bad: *mut *const bindings::ib_send_wr,
        datagram: bool,
        post: impl FnOnce(&mut SendRequests<'_, P>) -> Result,
    ) -> c_int {
        let mut requests = SendRequests {
            cursor: Cursor::new(first),
            datagram,
            _list: PhantomData,
        };
        let result = post(&mut requests);
        // SAFETY: The core always passes a place for the bad request.
        unsafe { requests.cursor.finish(result, bad) }
    }
}

impl<'a, P> Iterator for SendRequests<'a, P> {
    type Item = SendRequest<'a, P>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        // SAFETY: The cursor gives only members of the list.
        let raw = self.cursor.advance(|raw| unsafe { (*raw).next })?;
        // INVARIANT: That of `self`.
        Some(SendRequest {
            raw,
            datagram: self.datagram,
            _list: PhantomData,
        })
    }
}

/// The requests of one call to post. An error is blamed on the one that was taken last.
///
/// # Invariants
///
/// The cursor is in a list that a consumer is posting during `'a`.
pub struct ReceiveRequests<'a> {
    cursor: Cursor<bindings::ib_recv_wr>,
    _list: PhantomData<&'a ()>,
}

impl ReceiveRequests<'_> {
    /// Runs `post` on a list, and returns what the consumer expects.
    ///
    /// # Safety
    ///
    /// `first` and `bad` are the arguments of a `post_recv` or `post_srq_recv` callback.
    #[inline]
    pub(super) unsafe fn post(
        first: *const bindings::ib_recv_wr,
        bad: *mut *const bindings::ib_recv_wr,
        post: impl FnOnce(&mut ReceiveRequests<'_>) -> Result,
    ) -> c_int {
        let mut requests = ReceiveRequests {
            cursor: Cursor::new(first),
            _list: PhantomData,
        };
        let result = post(&mut requests);
        // SAFETY: The core always passes a place for the bad request.
        unsafe { requests.cursor.finish(result, bad) }
    }
}

impl<'a> Iterator for ReceiveRequests<'a> {
    type Item = ReceiveRequest<'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        // SAFETY: The cursor gives only members of the list, which own their arrays. Both members
        // of the union are 64 bits wide.
        unsafe {
            let raw = &*self.cursor.advance(|raw| (*raw).next)?;
            Some(ReceiveRequest {
                id: raw.__bindgen_anon_1.wr_id,
                segments: segments(raw.sg_list, raw.num_sge),
            })
        }
    }
}

#[kunit_tests(rdma_request)]
mod tests {
    use super::*;

    /// Posts a list with the identifiers 0, 1 and 2. Returns the result and the blamed identifier.
    fn post(driver: impl FnOnce(&mut ReceiveRequests<'_>) -> Result) -> (c_int, Option<u64>) {
        let mut list = [bindings::ib_recv_wr::default(); 3];
        let first = list.as_mut_ptr();
        let mut bad = core::ptr::null();
        // SAFETY: The pointers stay within `list`, which outlives them.
        unsafe {
            for id in 1..3 {
                (*first.add(id)).__bindgen_anon_1.wr_id = id as u64;
                (*first.add(id - 1)).next = first.add(id);
            }
            let result = ReceiveRequests::post(first, &mut bad, driver);
            (result, bad.as_ref().map(|wr| wr.__bindgen_anon_1.wr_id))
        }
    }

    #[test]
    fn whole_list_is_seen_in_order() {
        let in_order = |requests: &mut ReceiveRequests<'_>| {
            let ids = requests.filter(|wr| wr.segments.is_empty()).map(|wr| wr.id);
            ids.eq(0..3).then_some(()).ok_or(EINVAL)
        };
        assert_eq!(post(in_order), (0, None));
    }

    #[test]
    fn error_is_blamed_on_the_last_request_taken() {
        assert_eq!(post(|_| Err(EIO)), (EIO.to_errno(), Some(0)));
        let second_fails = post(|requests| requests.nth(1).map_or(Ok(()), |_| Err(EIO)));
        assert_eq!(second_fails, (EIO.to_errno(), Some(1)));
    }

    #[test]
    fn requests_left_over_are_not_lost() {
        let takes_two = post(|requests| requests.nth(1).map(drop).ok_or(EIO));
        assert_eq!(takes_two, (ENOMEM.to_errno(), Some(2)));
    }
}
