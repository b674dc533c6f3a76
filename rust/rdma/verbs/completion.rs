// SPDX-License-Identifier: GPL-2.0

//! Work completions.

use super::{
    QpAliases,
    QpHandle, //
};
use crate::{
    ib::Lid,
    macros::c_enum, //
};
use core::mem::MaybeUninit;
use rdma_bindings as bindings;

c_enum! {
    /// How a work request ended.
    pub enum Status: ib_wc_status {
        /// It succeeded.
        Success = IB_WC_SUCCESS,
        /// The message did not fit the buffers, or is too long.
        LocalLength = IB_WC_LOC_LEN_ERR,
        /// The request does not suit the QP.
        LocalQpOperation = IB_WC_LOC_QP_OP_ERR,
        /// A local key does not allow the access.
        LocalProtection = IB_WC_LOC_PROT_ERR,
        /// The QP is in the error state.
        Flushed = IB_WC_WR_FLUSH_ERR,
        /// A memory window could not be bound.
        WindowBind = IB_WC_MW_BIND_ERR,
        /// The peer's answer made no sense.
        BadResponse = IB_WC_BAD_RESP_ERR,
        /// The peer's write with immediate data was not allowed.
        LocalAccess = IB_WC_LOC_ACCESS_ERR,
        /// The peer found the request invalid.
        RemoteInvalidRequest = IB_WC_REM_INV_REQ_ERR,
        /// The remote key does not allow the access.
        RemoteAccess = IB_WC_REM_ACCESS_ERR,
        /// The peer could not carry the request out.
        RemoteOperation = IB_WC_REM_OP_ERR,
        /// The peer did not answer.
        RetriesExceeded = IB_WC_RETRY_EXC_ERR,
        /// The peer had no receive buffer.
        RnrRetriesExceeded = IB_WC_RNR_RETRY_EXC_ERR,
        /// The peer gave the operation up.
        RemoteAborted = IB_WC_REM_ABORT_ERR,
        /// The adapter has failed.
        Fatal = IB_WC_FATAL_ERR,
        /// Anything else.
        General = IB_WC_GENERAL_ERR,
    }
}

c_enum! {
    /// What a completed work request did.
    pub enum Opcode: ib_wc_opcode {
        /// It sent a message.
        Send = IB_WC_SEND,
        /// It wrote to the peer's memory.
        Write = IB_WC_RDMA_WRITE,
        /// It read the peer's memory.
        Read = IB_WC_RDMA_READ,
        /// It compared and swapped a word of the peer's memory.
        CompareSwap = IB_WC_COMP_SWAP,
        /// It added to a word of the peer's memory.
        FetchAdd = IB_WC_FETCH_ADD,
        /// It compared and swapped some bits of a word of the peer's memory.
        MaskedCompareSwap = IB_WC_MASKED_COMP_SWAP,
        /// It added to the fields of a word of the peer's memory.
        MaskedFetchAdd = IB_WC_MASKED_FETCH_ADD,
        /// It sent a TCP packet in segments.
        SendSegmented = IB_WC_LSO,
        /// It filled a region.
        Register = IB_WC_REG_MR,
        /// It freed a region or window.
        Invalidate = IB_WC_LOCAL_INV,
        /// It received a message.
        Receive = IB_WC_RECV,
        /// It received the immediate data of a write.
        ReceiveWrite = IB_WC_RECV_RDMA_WITH_IMM,
    }
}

/// The word that can travel with a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extra {
    /// There is none.
    #[default]
    None,
    /// Immediate data, whose most significant byte is first on the wire.
    Immediate(u32),
    /// The receiver's key that the message invalidates.
    Invalidate(u32),
}

/// Where a received datagram came from, and how it was addressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// The sender's QP.
    pub qpn: u32,
    /// The sender's LID.
    pub lid: Lid,
    /// The service level.
    pub service_level: u8,
    /// The low bits of the destination LID.
    pub path_bits: u8,
    /// The entry of the P_Key table that matched.
    pub pkey_index: u16,
    /// Whether the buffer starts with a global route header.
    pub global: bool,
}

impl Source {
    #[inline(always)]
    fn write(&self, raw: &mut MaybeUninit<bindings::ib_wc>) {
        let raw = raw.as_mut_ptr();
        // SAFETY: The structure is valid for writing, and these fields need no dropping.
        unsafe {
            (*raw).src_qp = self.qpn;
            (*raw).slid = self.lid.0.into();
            (*raw).pkey_index = self.pkey_index;
            (*raw).sl = self.service_level;
            (*raw).dlid_path_bits = self.path_bits;
        }
    }

    pub(super) fn from_raw(raw: &bindings::ib_wc) -> Self {
        Self {
            qpn: raw.src_qp,
            lid: Lid(raw.slid as u16),
            service_level: raw.sl,
            path_bits: raw.dlid_path_bits,
            pkey_index: raw.pkey_index,
            global: raw.wc_flags as u32 & bindings::ib_wc_flags_IB_WC_GRH != 0,
        }
    }
}

/// The outcome of a work request.
#[derive(Clone, Copy)]
pub struct Completion {
    /// The identifier that the request was posted with. Kernel consumers use it as a pointer.
    pub id: u64,
    /// How it ended.
    pub status: Status,
    /// The adapter's own code for an error.
    pub vendor_error: u32,
    /// What it did.
    pub opcode: Opcode,
    /// The bytes that were received or read.
    pub length: u32,
    /// The word that came with the message.
    pub extra: Extra,
    /// Where the message came from.
    pub source: Source,
    /// Whether the message is an IP packet whose checksums the adapter has found good.
    pub good_checksums: bool,
}

impl Completion {
    /// Returns the completion of a request that succeeded.
    #[inline]
    pub fn success(id: u64, opcode: Opcode, length: u32) -> Self {
        Self {
            id,
            status: Status::Success,
            vendor_error: 0,
            opcode,
            length,
            extra: Extra::None,
            source: Source::default(),
            good_checksums: false,
        }
    }

    /// Returns the completion of a request that failed.
    #[inline]
    pub fn failure(id: u64, status: Status, vendor_error: u32) -> Self {
        Self {
            status,
            vendor_error,
            ..Self::success(id, Opcode::Send, 0)
        }
    }

    /// Writes all but the source. The fields for Ethernet and for switches are left alone.
    #[inline(always)]
    fn write(&self, raw: &mut MaybeUninit<bindings::ib_wc>, qp: *mut bindings::ib_qp) {
        let (mut flags, word) = match self.extra {
            Extra::None => (0, 0),
            Extra::Immediate(data) => (bindings::ib_wc_flags_IB_WC_WITH_IMM, data.to_be()),
            Extra::Invalidate(key) => (bindings::ib_wc_flags_IB_WC_WITH_INVALIDATE, key),
        };
        if self.source.global {
            flags |= bindings::ib_wc_flags_IB_WC_GRH;
        }
        if self.good_checksums {
            flags |= bindings::ib_wc_flags_IB_WC_IP_CSUM_OK;
        }
        let raw = raw.as_mut_ptr();
        // SAFETY: The structure is valid for writing, and these fields need no dropping.
        unsafe {
            (*raw).__bindgen_anon_1.wr_id = self.id;
            (*raw).status = self.status as u32;
            (*raw).opcode = self.opcode as u32;
            (*raw).vendor_err = self.vendor_error;
            (*raw).byte_len = self.length;
            (*raw).qp = qp;
            (*raw).ex.imm_data = word;
            (*raw).wc_flags = flags as i32;
        }
    }
}

/// The consumer's array of completions, which polling fills from the start.
pub struct Completions<'a> {
    free: &'a mut [MaybeUninit<bindings::ib_wc>],
    aliases: Option<&'a QpAliases>,
}

impl<'a> Completions<'a> {
    #[inline]
    pub(super) fn new(
        array: &'a mut [MaybeUninit<bindings::ib_wc>],
        aliases: Option<&'a QpAliases>,
    ) -> Self {
        Self {
            free: array,
            aliases,
        }
    }

    /// Returns how many more completions the consumer takes.
    #[inline]
    pub fn room(&self) -> usize {
        self.free.len()
    }

    /// Returns whether the consumer takes no more.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.room() == 0
    }

    /// Adds a completion of `qp`. If the array [is full](Self::is_full), it is lost.
    #[inline(always)]
    pub fn push(&mut self, qp: &QpHandle, completion: Completion) {
        if let Some(slot) = self.free.first_mut() {
            completion.source.write(slot);
        }
        self.push_without_source(qp, completion);
    }

    /// Like [`Self::push`], for a completion whose source has no meaning.
    #[inline(always)]
    pub fn push_without_source(&mut self, qp: &QpHandle, completion: Completion) {
        let alias = self.aliases.and_then(|aliases| aliases.of(qp));
        if let [slot, rest @ ..] = core::mem::take(&mut self.free) {
            completion.write(slot, alias.unwrap_or(qp.as_raw()));
            self.free = rest;
        }
    }
}

#[kernel::macros::kunit_tests(rdma_completion)]
mod tests {
    use super::*;

    #[test]
    fn datagram_keeps_its_source_and_immediate_data() {
        let source = Source {
            qpn: 0x123456,
            lid: Lid(7),
            service_level: 3,
            path_bits: 1,
            pkey_index: 2,
            global: true,
        };
        let completion = Completion {
            extra: Extra::Immediate(0x0102_0304),
            source,
            ..Completion::success(9, Opcode::Receive, 40)
        };
        let mut raw = MaybeUninit::zeroed();
        source.write(&mut raw);
        completion.write(&mut raw, core::ptr::null_mut());
        // SAFETY: Zeros are a valid value of every field.
        let raw = unsafe { raw.assume_init() };
        assert_eq!(Source::from_raw(&raw), source);
        assert!(raw.wc_flags as u32 & bindings::ib_wc_flags_IB_WC_WITH_IMM != 0);
        // SAFETY: Both members of the union are 32-bit integers.
        let immediate = unsafe { raw.ex.imm_data };
        assert_eq!(immediate.to_ne_bytes(), [1, 2, 3, 4]);
    }
}
