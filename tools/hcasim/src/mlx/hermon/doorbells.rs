// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Hermon's UAR pages and BlueFlame pages.

use super::send_queue::{LINE, QP, UNITS};
use super::{EQS_PER_UAR, SPEC};
use crate::device::Context;
use crate::mlx::doorbell::{locate, CQ_DOORBELL};
use crate::mlx::error::{require, violation, Culprit, Result};
use crate::mlx::field::{bit, bits, number, Field, Narrow};
use crate::mlx::Hca;

const SEND_DOORBELL: u64 = 0x14;
const SEND_QP: Field = bits(0, 31, 8);
const CQ_DOORBELL_END: u64 = CQ_DOORBELL + 8;
const EQ_DOORBELLS: u64 = 0x800;
const EQ_DOORBELL_STRIDE: u64 = 8;
const EQ_DOORBELLS_END: u64 = EQ_DOORBELLS + EQ_DOORBELL_STRIDE * EQS_PER_UAR as u64;
const EQ_ARM: Field = bit(0, 31);
const EQ_INDEX: Field = number(0);

/// A BlueFlame register is two buffers.
pub const LOG_BLUEFLAME_REGISTER: u8 = 9;
const BUFFER_SIZE: u64 = 1 << (LOG_BLUEFLAME_REGISTER - 1);

/// The copy of a WQE that is arriving in one BlueFlame page.
#[derive(Default)]
pub struct BlueFlame {
    /// Which buffer of the page it goes to.
    buffer: u64,
    bytes: Vec<u8>,
    /// The buffer and the QP of the last whole copy.
    last: Option<(u64, u32)>,
}

impl BlueFlame {
    /// Takes a write, and returns the WQE once it is whole.
    fn take(&mut self, offset: u64, data: &[u8]) -> Result<Option<Vec<u8>>> {
        let (buffer, at) = (offset / BUFFER_SIZE, (offset % BUFFER_SIZE) as usize);
        let mut bytes = std::mem::take(&mut self.bytes);
        require!(
            at == bytes.len() && (at == 0 || buffer == self.buffer),
            "a BlueFlame copy stopped after {} bytes: it must fill whole 64-byte lines, in order",
            bytes.len()
        );
        bytes.extend(data);
        if bytes.len() % LINE != 0 || bytes.len() < UNITS.get(&bytes) as usize * 16 {
            (self.buffer, self.bytes) = (buffer, bytes);
            return Ok(None);
        }
        // A new owner of the page starts afresh, so only copies for one QP are compared.
        let this = Some((buffer, QP.u32(&bytes)));
        require!(
            std::mem::replace(&mut self.last, this) != this,
            "the two BlueFlame buffers must alternate"
        );
        Ok(Some(bytes))
    }
}

pub fn write(hca: &mut Hca, cx: &mut Context, offset: u64, data: &[u8]) -> Result {
    let (uar, offset) = locate(offset);
    if let Some(uar) = uar.checked_sub(SPEC.uars) {
        let Some(wqe) = hca
            .doorbells
            .blueflame
            .entry(uar)
            .or_default()
            .take(offset, data)?
        else {
            return Ok(());
        };
        cx.tally.blueflame += 1;
        return hca.ring_send(cx, uar, QP.u32(&wqe), |queue, cx, card| {
            queue.announce(cx, card, &wqe)
        });
    }
    let serves_queues = uar >= hca.card.chip.spec().first_uar;
    match (offset, serves_queues) {
        (SEND_DOORBELL, true) if data.len() == 4 => {
            hca.ring_send(cx, uar, SEND_QP.u32(data), |_, _, _| Ok(()))
        }
        (CQ_DOORBELL..CQ_DOORBELL_END, true) => match hca.doorbells.assemble(uar, offset, data)? {
            Some(doorbell) => hca.card.arm_cq(cx, uar, &doorbell),
            None => Ok(()),
        },
        (EQ_DOORBELLS..EQ_DOORBELLS_END, _)
            if uar < SPEC.first_uar && data.len() == 4 && offset % EQ_DOORBELL_STRIDE == 0 =>
        {
            let eq = uar * EQS_PER_UAR + ((offset - EQ_DOORBELLS) / EQ_DOORBELL_STRIDE) as u32;
            let moved = hca
                .card
                .set_eq_index(cx, eq, EQ_INDEX.u32(data))
                .map_err(|error| error.by(Culprit::Driver));
            if EQ_ARM.is_set(data) {
                hca.card.arm_eq(cx, eq)?;
            }
            moved
        }
        _ => Err(violation!(
            "UAR {uar} has no doorbell of {} bytes at {offset:#x}",
            data.len()
        )),
    }
}
