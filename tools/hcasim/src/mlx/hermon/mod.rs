// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Hermon (ConnectX, MT25408), and ConnectX-2 and ConnectX-3, which extend it.

mod capabilities;
mod cards;
pub mod clock;
mod commands;
mod doorbells;
mod ports;
mod send_queue;

pub use cards::{CONNECTX2, CONNECTX3, CONNECTX3_PRO, HERMON};
pub use commands::COMMANDS;
pub use doorbells::BlueFlame;

use super::checksum::Protocol;
use super::chip::{Chip, Entry, Spec, LOG_ENTRY_SIZE, PAGE_SHIFT};
use super::command::Command;
use super::cq::{self, Completion, CqSetup, Outcome, JUNK_LENGTH};
use super::eq::EqSetup;
use super::error::{require, violation, Error, Result};
use super::field::{bit, bits, byte, compose, fill, half, number, quad, word, Field, Narrow};
use super::memory::{Access, Kind, Pages, Ring, Space, Tables};
use super::moderation::Moderation;
use super::multicast::{Member, MEMBERS};
use super::qp::{self, QpLayout, Queues, ReceiveQueue};
use super::record::Record;
use super::srq::{self, SrqSetup};
use super::{Card, Hca};
use crate::device::Context;
use crate::packet::Operation;
use cards::SPEC;
use send_queue::{NoQueue, OwnedQueue};

/// The entries of the tables that go with the contexts.
const RESPONDER_ENTRY: u64 = 32;
const AUXILIARY_ENTRY: u64 = 128;
const ALTERNATE_ENTRY: u64 = 64;
const CMPT_ENTRY: u64 = 64;
const CMPTS_PER_KIND: u64 = 1 << 24;
const EQS_PER_UAR: u32 = 4;
/// The XRC domain of the QPs and SRQs that are in none.
const NO_DOMAIN: u32 = 0;

const SCHEDULE_QUEUE: Field = byte(0x38);
const COUNTER: Field = byte(0x1c);
const RNR_RETRIES: Field = bits(0x70, 15, 13);

static QP_LAYOUT: QpLayout = QpLayout {
    pd: number(0x04),
    path: 0x18,
    alternate_path: 0x44..0x70,
    service_level: bits(0x38, 29, 26),
    rnr_retries: RNR_RETRIES,
    counter: Some(COUNTER),
    to_ready_to_receive: &[SCHEDULE_QUEUE],
    options: &[(13, RNR_RETRIES), (16, SCHEDULE_QUEUE), (20, COUNTER)],
};

pub struct Hermon(&'static Spec);

impl Hermon {
    /// The pages of a ring, from the 8 bytes at `offset` in its context.
    fn space(&self, card: &Card, context: &[u8], offset: usize) -> Result<Space> {
        let tables = &card.memory.tables;
        let mtt = self.mtt_address(tables, Field::bytes(offset + 3, 5).get(context));
        let shift = bits(offset, 29, 24).u8(context) + PAGE_SHIFT;
        tables.check_pages(Pages { mtt, shift }).map(Space::Paged)
    }

    /// The ring of a CQ or EQ, whose contexts describe it alike.
    fn entry_ring(&self, card: &Card, context: &[u8], wide: bool) -> Result<Ring> {
        const FIRST_ENTRY: Field = bits(0x08, 11, 5);
        Ok(Ring {
            space: self.space(card, context, 0x18)?,
            start: FIRST_ENTRY.get(context) << LOG_ENTRY_SIZE,
            log_size: cq::LOG_SIZE.u8(context),
            log_stride: LOG_ENTRY_SIZE + u8::from(wide),
        })
    }
}

impl Chip for Hermon {
    fn spec(&self) -> &'static Spec {
        self.0
    }

    fn commands(&self) -> &'static [Command] {
        COMMANDS
    }

    fn tables(&self, card: &Card, mailbox: &[u8]) -> Result<Tables> {
        const VERSION: Field = byte(0);
        const LOG_HASH_SIZE: Field = bits(0xd4, 4, 0);
        const LOG_RESPONDER_ENTRIES: Field = bits(0x94, 2, 0);
        require!(
            VERSION.get(mailbox) == 2,
            "the version in the first byte is not 2"
        );
        let mailbox = &capabilities::with_eq_count(card, mailbox)?;
        let mut tables = Tables::parse(self.0, mailbox, 1 << LOG_HASH_SIZE.u32(mailbox))?;
        capabilities::enable(card, mailbox, &mut tables)?;
        tables.add_companion(
            "alternate path",
            Kind::Qp,
            quad(0x60).get(mailbox),
            ALTERNATE_ENTRY,
        );
        tables.add_companion(
            "auxiliary QP",
            Kind::Qp,
            quad(0x70).get(mailbox),
            AUXILIARY_ENTRY,
        );
        if !card.faults.ipxe {
            let base = quad(0x90).get(mailbox) & !LOG_RESPONDER_ENTRIES.max();
            tables.add_companion(
                "RDMARC",
                Kind::Qp,
                base,
                RESPONDER_ENTRY << LOG_RESPONDER_ENTRIES.get(mailbox),
            );
        }
        let kinds = [
            ("QP cMPT", Kind::Qp),
            ("SRQ cMPT", Kind::Srq),
            ("CQ cMPT", Kind::Cq),
            ("EQ cMPT", Kind::Eq),
        ];
        for (position, (name, kind)) in (0..).zip(kinds) {
            let base = quad(0x108)
                .get(mailbox)
                .saturating_add(position * CMPTS_PER_KIND * CMPT_ENTRY);
            tables.add_companion(name, kind, base, CMPT_ENTRY);
        }
        Ok(tables)
    }

    fn mtt_address(&self, tables: &Tables, address: u64) -> u64 {
        tables.mtt_base.wrapping_add(address)
    }

    fn region_pages(&self, tables: &Tables, entry: &[u8]) -> Pages {
        Pages {
            mtt: self.mtt_address(tables, quad(0x2c).get(entry)),
            shift: byte(0x3b).u8(entry),
        }
    }

    fn eq(&self, _: &Context, card: &Card, number: u32, context: &[u8]) -> Result<EqSetup> {
        const VECTOR: Field = bits(0x14, 9, 0);
        let uar = number / EQS_PER_UAR;
        require!(
            uar >= SPEC.reserved_uars,
            BadResource,
            "the doorbell of this EQ is in UAR {uar}, which is reserved"
        );
        Ok(EqSetup {
            ring: self.entry_ring(card, context, card.memory.tables.wide_eqes)?,
            vector: VECTOR.u16(context),
        })
    }

    fn cq(&self, card: &Card, _: u32, context: &[u8]) -> Result<CqSetup> {
        let (records, stamped) = (quad(0x38).get(context), bit(0, 19).is_set(context));
        require!(
            !stamped || clock::exists(card),
            "this firmware has no time stamps"
        );
        Ok(CqSetup {
            ring: self.entry_ring(card, context, card.memory.tables.wide_cqes)?,
            uar: card.check_uar(cq::UAR.u32(context))?,
            eq: cq::EQ.u32(context),
            index_record: Record::word(records, 8)?,
            arm_record: Record::Word(records + 4),
            stamped,
            moderation: Moderation::parse(context),
        })
    }

    fn resized_cq(&self, card: &Card, _: &Ring, context: &[u8]) -> Result<Ring> {
        self.entry_ring(card, context, card.memory.tables.wide_cqes)
    }

    fn cqe(&self, _: &Card, completion: &Completion) -> Entry {
        const LENGTH: Field = word(0x14);
        const SYNDROME: Field = byte(0x1b);
        const IS_SEND: Field = bit(0x1c, 6);
        const OPCODE: Field = bits(0x1c, 4, 0);
        let mut entry: Entry = compose(&[
            (cq::ENTRY_QP, completion.qp.into()),
            (half(0x18), completion.slot.counter.into()),
        ]);
        let failure = |syndrome, sent: bool| {
            vec![
                (LENGTH, JUNK_LENGTH),
                (SYNDROME, syndrome as u64),
                (IS_SEND, sent.into()),
                (OPCODE, 0x1e),
            ]
        };
        let fields = match completion.outcome {
            Outcome::Sent { opcode, length } => {
                vec![(LENGTH, length), (IS_SEND, 1), (OPCODE, opcode.into())]
            }
            Outcome::SendFailed(syndrome) => failure(syndrome, true),
            Outcome::ReceiveFailed { syndrome, .. } => failure(syndrome, false),
            Outcome::Received(ref arrival) => {
                let (packet, ip) = (arrival.packet, arrival.ip.unwrap_or_default());
                let opcode = match packet.bth.operation {
                    Operation::WriteLastImmediate | Operation::WriteOnlyImmediate => 0,
                    _ if packet.immediate.is_some() => 2,
                    _ if packet.invalidate.is_some() => 3,
                    _ => 1,
                };
                vec![
                    (
                        word(0x04),
                        packet
                            .immediate
                            .or(packet.invalidate)
                            .unwrap_or(arrival.pkey_index.into())
                            .into(),
                    ),
                    (bit(0x08, 31), packet.grh.is_some().into()),
                    (bits(0x08, 30, 24), arrival.path_bits.into()),
                    (number(0x08), arrival.source_qp.into()),
                    (bits(0x0c, 31, 28), packet.lrh.sl.into()),
                    (half(0x0e), packet.lrh.slid.0.into()),
                    (bit(0x10, 22), arrival.ip.is_some().into()),
                    (bit(0x10, 26), (ip.protocol == Some(Protocol::Tcp)).into()),
                    (bit(0x10, 27), (ip.protocol == Some(Protocol::Udp)).into()),
                    (bit(0x10, 28), ip.header_ok.into()),
                    (LENGTH, arrival.length),
                    (half(0x1a), ip.sum.into()),
                    (OPCODE, opcode),
                ]
            }
        };
        fill(&mut entry, &fields);
        if let Some(srq) = completion.xrc_srq {
            number(0x08).set(&mut entry, srq);
        }
        entry
    }

    fn armed_sequence(&self, record: &[u8]) -> Option<u8> {
        bits(0, 26, 24)
            .is_set(record)
            .then(|| bits(0, 29, 28).u8(record))
    }

    fn srq(&self, card: &Card, _: u32, context: &[u8]) -> Result<SrqSetup> {
        let log_stride = bits(0x04, 26, 24).u8(context) + 4;
        require!(
            log_stride > 4,
            "the SRQ's WQEs have no room for a scatter entry"
        );
        let ring = Ring {
            space: self.space(card, context, 0x10)?,
            start: 0,
            log_size: srq::LOG_SIZE.u8(context),
            log_stride,
        };
        let (domain, cq) = (
            half(0x06).u32(context),
            Some(number(0x08).u32(context)).filter(|&cq| cq != 0),
        );
        if let Some(cq) = cq {
            card.cq(cq)?;
            require!(
                domain != NO_DOMAIN,
                BadResource,
                "an SRQ has a CQ, but no XRC domain"
            );
        }
        Ok(SrqSetup {
            domain,
            cq,
            ring,
            record: Record::word(quad(0x28).get(context), 4)?,
            pd: card.check_pd(number(0x18).u32(context))?,
        })
    }

    fn next_in_srq(&self, _: &Ring, wqe: &[u8]) -> u32 {
        half(2).u32(wqe)
    }

    fn qp_layout(&self) -> &'static QpLayout {
        &QP_LAYOUT
    }

    fn queues(&self, cx: &Context, card: &Card, _: u32, context: &[u8]) -> Result<Queues> {
        const NO_PREFETCH: Field = bit(0x08, 15);
        const USES_RESERVED_KEY: Field = bit(0x08, 4);
        const FIRST_LINE: Field = bits(0x90, 11, 6);
        let (space, start) = (
            self.space(card, context, 0xc8)?,
            FIRST_LINE.get(context) * 64,
        );
        let ring = |(size, stride): (Field, Field)| Ring {
            space,
            start,
            log_size: size.u8(context),
            log_stride: stride.u8(context) + 4,
        };
        let mut send = ring(qp::SEND_RING);
        let domain = Some(half(0x9a).u32(context))
            .filter(|&domain| domain != NO_DOMAIN && qp::is_xrc(context));
        let receive = if qp::is_xrc(context) {
            ReceiveQueue::Domain(domain)
        } else if qp::USES_SRQ.is_set(context) {
            ReceiveQueue::Shared(qp::SRQ.u32(context))
        } else {
            // The ring with the larger stride comes first.
            let mut ring = ring(qp::RECEIVE_RING);
            if ring.stride() > send.stride() {
                send.start += ring.bytes();
            } else {
                ring.start += send.bytes();
            }
            let record = Record::word(quad(0xa0).get(context), 4);
            let record =
                record.map_err(|error| error.blame("a QP without an SRQ needs a receive queue"))?;
            require!(
                ring.stride() <= SPEC.max_receive_wqe.into(),
                "receive WQEs of {} bytes are too large",
                ring.stride()
            );
            ring.check(
                cx.dma,
                &card.memory,
                "receive queue",
                SPEC.max_wqes,
                Access::Fetch,
            )?;
            ReceiveQueue::Own {
                ring,
                record,
                header: 0,
            }
        };
        Ok(Queues {
            send: match domain {
                Some(_) => Box::new(NoQueue),
                None => Box::new(
                    OwnedQueue::new(cx, card, send, !NO_PREFETCH.is_set(context))
                        .map_err(Error::by_program)?,
                ),
            },
            receive,
            records: Vec::new(),
            signals_all: false,
            privileged: USES_RESERVED_KEY.is_set(context),
        })
    }

    fn qp_port(&self, context: &[u8]) -> u8 {
        bit(0x38, 30).u8(context) + 1
    }

    fn group_members(&self, entry: &[u8]) -> Result<Vec<Member>> {
        let (count, words) = (number(4).get(entry) as usize, entry[MEMBERS..].chunks(4));
        require!(
            count <= words.len(),
            "the entry counts {count} members, but has room for {}",
            words.len()
        );
        let member = |word: &[u8]| Member {
            qp: number(0).u32(word),
            blocks_loopback: bit(0, 30).is_set(word),
        };
        Ok(words.take(count).map(member).collect())
    }

    fn write_control(&self, _: &mut Hca, _: &mut Context, _: u64, _: &[u8]) -> Result {
        Err(violation!("no register takes this write"))
    }

    fn write_uar(&self, hca: &mut Hca, cx: &mut Context, offset: u64, data: &[u8]) -> Result {
        doorbells::write(hca, cx, offset, data)
    }
}
