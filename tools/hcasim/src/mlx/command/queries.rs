// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the firmware says about itself and the card.

use super::register::MAX_IN_FLIGHT;
use super::Request;
use crate::device::Context;
use crate::mlx::chip::{Spec, PAGE_SHIFT};
use crate::mlx::error::Result;
use crate::mlx::faults::Garbage;
use crate::mlx::field::{bits, byte, compose, half, quad, word, Field};
use crate::mlx::memory::MTT_SIZE;
use crate::mlx::registers::{CLEAR_INTERRUPT, ERROR_BUFFER, ERROR_WORDS, INTA_PIN};
use crate::mlx::{Card, Hca};

pub const REPORT_SIZE: usize = 0x100;
type Report = [u8; REPORT_SIZE];

/// RC, UC, UD, SRQs, IPoIB checksums, the two key violation counters, path migration, atomics, the
/// check of an address vector's port, and UD multicast.
const SHARED_FEATURES: u64 = 0b111 | (0b11 << 6) | (0b11 << 8) | (0b11 << 17) | (0b11 << 20);

fn log(value: impl Into<u64>) -> u64 {
    value.into().ilog2().into()
}

/// The part of QUERY_FW that the chips share. Register addresses are offsets from `base`.
pub fn firmware_report(card: &Card, base: u64) -> Report {
    let spec = card.chip.spec();
    let [major, minor, sub_minor] = if card.faults.old_firmware {
        spec.old_firmware
    } else {
        spec.firmware
    };
    compose(&[
        (half(0x00), spec.firmware_pages),
        (half(0x02), major.into()),
        (half(0x04), sub_minor.into()),
        (half(0x06), minor.into()),
        (byte(0x0f), log(MAX_IN_FLIGHT as u64)),
        (quad(0x20), base + CLEAR_INTERRUPT),
        (quad(0x30), base + ERROR_BUFFER),
        (word(0x38), ERROR_WORDS),
    ])
}

/// The part of QUERY_DEV_LIM and QUERY_DEV_CAP that the chips share.
pub fn limits_report(spec: &Spec, features: u64, static_rates: u64) -> Report {
    const fn high_nibble(offset: usize) -> Field {
        Field::bits(offset * 8, 4)
    }
    compose(&[
        (byte(0x10), log(spec.max_wqes)),
        (byte(0x11), log(spec.max_wqes)),
        (byte(0x12), log(spec.qps.reserved)),
        (byte(0x13), log(spec.qps.max)),
        (high_nibble(0x14), log(spec.srqs.reserved)),
        (byte(0x15), log(spec.srqs.max)),
        (byte(0x19), log(spec.max_cqes)),
        (byte(0x1a), log(spec.cqs.reserved)),
        (byte(0x1b), log(spec.cqs.max)),
        (byte(0x1d), log(spec.mpts.max)),
        (byte(0x1e), log(spec.eqs.reserved)),
        (byte(0x1f), log(spec.eqs.max)),
        (high_nibble(0x20), log(spec.reserved_mtts)),
        // The largest region, the reserved MPTs and the most MTT segments.
        (byte(0x21), 30),
        (byte(0x22), log(spec.mpts.reserved)),
        (byte(0x23), 30),
        // Reads and atomics in flight: by each requester, at each responder, and in all.
        (byte(0x29), 7),
        (byte(0x2b), 7),
        (byte(0x2f), 24),
        // The delay of an acknowledgement, the MTU, widths of 1X and 4X, 8 data VLs, and the ports.
        (byte(0x35), 15),
        (bits(0x34, 15, 12), spec.mtu.into()),
        (bits(0x34, 11, 8), 0b11),
        (bits(0x34, 7, 4), 4),
        (bits(0x34, 3, 0), spec.ports.into()),
        (byte(0x3b), log(spec.gids)),
        (half(0x3c), static_rates),
        (byte(0x3f), log(spec.pkeys)),
        (word(0x44), SHARED_FEATURES | features),
        (high_nibble(0x48), spec.reserved_uars.into()),
        (byte(0x49), log(spec.uars) + u64::from(PAGE_SHIFT) - 20),
        (byte(0x4b), PAGE_SHIFT.into()),
        (byte(0x51), spec.max_sges.into()),
        (half(0x52), spec.max_send_wqe.into()),
        (byte(0x55), spec.max_sges.into()),
        (half(0x56), spec.max_receive_wqe.into()),
        // QPs in a multicast group, groups, reserved PDs and PDs.
        (byte(0x61), 8),
        (byte(0x63), 16),
        (high_nibble(0x64), spec.reserved_pds.into()),
        (byte(0x65), 23),
        (half(0x82), spec.qps.entry_size),
        (half(0x88), spec.eqs.entry_size),
        (half(0x8a), spec.cqs.entry_size),
        (half(0x8c), spec.srqs.entry_size),
        (half(0x90), MTT_SIZE),
        (half(0x92), spec.mpts.entry_size),
        (word(0x98), spec.reserved_lkey.unwrap_or(0).into()),
        (quad(0xa0), spec.max_icm),
    ])
}

impl Request {
    /// Answers a query, with garbage if a fault says so.
    pub fn answer(&self, cx: &Context, mut report: Report, garbage: Option<Garbage>) -> Result {
        garbage.inspect(|garbage| garbage.spoil(&mut report));
        self.outbox(cx, &report)
    }
}

impl Hca {
    pub(super) fn query_adapter(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        const BOARD_ID: usize = 0xf0;
        let mut report: Report = compose(&[(byte(0x10), INTA_PIN.into())]);
        report[BOARD_ID..].copy_from_slice(self.card.chip.spec().board_id);
        report[BOARD_ID..].chunks_mut(4).for_each(<[u8]>::reverse);
        request.outbox(cx, &report)
    }
}
