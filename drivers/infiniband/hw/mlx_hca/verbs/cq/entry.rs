// SPDX-License-Identifier: GPL-2.0

//! Completion queue entries. Any of their bits may be wrong.

use rdma::{
    ib::Lid,
    layout,
    platform::{inline::rarely, Layout},
    verbs::{Completion, Extra, Opcode, Source, Status},
};

use crate::verbs::{wqe::opcode, Shape};

/// The bytes that an atomic operation returns. Its entry does not say.
const ATOMIC_SIZE: u32 = 8;

/// What a send WQE has done, by the low five bits of its opcode.
const SENT: [Option<Opcode>; 32] = {
    let known = [
        (opcode::SEND, Opcode::Send),
        (opcode::SEND_IMMEDIATE, Opcode::Send),
        (opcode::SEND_INVALIDATE, Opcode::Send),
        (opcode::SEND_SEGMENTED, Opcode::SendSegmented),
        (opcode::WRITE, Opcode::Write),
        (opcode::WRITE_IMMEDIATE, Opcode::Write),
        (opcode::READ, Opcode::Read),
        (opcode::COMPARE_SWAP, Opcode::CompareSwap),
        (opcode::FETCH_ADD, Opcode::FetchAdd),
        (opcode::MASKED_COMPARE_SWAP, Opcode::MaskedCompareSwap),
        (opcode::MASKED_FETCH_ADD, Opcode::MaskedFetchAdd),
        (opcode::REGISTER, Opcode::Register),
        (opcode::INVALIDATE, Opcode::Invalidate),
    ];
    let (mut table, mut index) = ([None; 32], 0);
    while index < known.len() {
        table[known[index].0 as usize] = Some(known[index].1);
        index += 1;
    }
    table
};

layout! {
    /// An entry: the fields that both families have.
    pub struct Cqe[0x20] {
        0x00 23:0 qpn: u32;
        0x08 23:0 source_qpn: u32;
        0x0c 31:28 service_level: u8;
        0x0c 15:0 source_lid: u16;
        0x14 31:0 length: u32;
        0x1c 7:7 owner: bool;
    }
}

/// Why a request failed.
#[derive(Clone, Copy)]
pub struct Failure {
    syndrome: u8,
    vendor: u8,
}

impl Failure {
    /// Both families use the same code for the `syndrome`. `vendor` is the firmware's own detail.
    #[inline]
    pub fn new(syndrome: u8, vendor: u8) -> Self {
        Self { syndrome, vendor }
    }

    fn status(self) -> Status {
        match self.syndrome {
            0x01 => Status::LocalLength,
            0x02 => Status::LocalQpOperation,
            0x04 => Status::LocalProtection,
            0x05 => Status::Flushed,
            0x06 => Status::WindowBind,
            0x10 => Status::BadResponse,
            0x11 => Status::LocalAccess,
            0x12 => Status::RemoteInvalidRequest,
            0x13 => Status::RemoteAccess,
            0x14 => Status::RemoteOperation,
            0x15 => Status::RetriesExceeded,
            0x16 => Status::RnrRetriesExceeded,
            0x22 => Status::RemoteAborted,
            _ => Status::General,
        }
    }
}

/// How a datagram was addressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addressing(Source);

impl Addressing {
    /// The arguments are as the fields of [`Source`].
    #[inline]
    pub fn new(global: bool, path_bits: u8, pkey_index: u16) -> Self {
        Self(Source {
            global,
            path_bits,
            pkey_index,
            ..Source::default()
        })
    }
}

/// The rest of a [`Cqe`], as one family lays it out.
pub trait CqeFormat: Layout {
    /// Whether the entries of a QP's own receive queue say which WQE they are for.
    const NAMES_RECEIVES: bool;

    /// Whether it completes a send request, and not a receive request.
    fn completes_send(&self) -> bool;

    /// The WQE that it completes, as a counter of a queue like `shape`.
    fn counter(&self, shape: &Shape) -> u32;

    /// Why the request failed, if it did. The methods below then mean nothing.
    fn failure(&self) -> Option<Failure>;

    /// The opcode of the send WQE, or one that no WQE has if the request failed.
    fn send_opcode(&self) -> u8;

    /// Whether it is of a receive request that succeeded, and has no [`Extra`].
    fn is_plain_receive(&self) -> bool;

    /// What was received.
    fn received(&self) -> (Opcode, Extra);

    /// How what was received was addressed.
    fn addressing(&self) -> Addressing;

    /// Whether what was received is an IP packet with good checksums.
    fn has_good_checksums(&self) -> bool;

    /// What a send request did and how many bytes it got, unless it failed. `length` reads the
    /// field of that name.
    #[inline(always)]
    fn sent(&self, length: impl FnOnce() -> u32) -> Option<(Opcode, u32)> {
        let opcode = SENT[usize::from(self.send_opcode()) % SENT.len()];
        if let Some(usual @ (Opcode::Send | Opcode::Write)) = opcode {
            return Some((usual, 0));
        }
        rarely();
        let length = match opcode? {
            Opcode::Read => length(),
            Opcode::CompareSwap
            | Opcode::FetchAdd
            | Opcode::MaskedCompareSwap
            | Opcode::MaskedFetchAdd => ATOMIC_SIZE,
            _ => 0,
        };
        Some((opcode?, length))
    }

    /// The outcome of the receive request `id`, given what it has [`received`](Self::received).
    #[inline(always)]
    fn arrival(&self, id: u64, (opcode, extra): (Opcode, Extra)) -> Completion {
        let shared: Cqe = self.cast();
        let source = Source {
            qpn: shared.source_qpn(),
            lid: Lid(shared.source_lid()),
            service_level: shared.service_level(),
            ..self.addressing().0
        };
        Completion {
            extra,
            source,
            good_checksums: self.has_good_checksums(),
            ..Completion::success(id, opcode, shared.length())
        }
    }

    /// The outcome of the request `id`, which has not succeeded.
    #[cold]
    fn mishap(self, id: u64) -> Completion {
        match self.failure() {
            Some(failure) => Completion::failure(id, failure.status(), failure.vendor.into()),
            None => Completion::failure(id, Status::General, 0),
        }
    }
}
