// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The mem-free Arbel (MT25218), and Sinai (MT25204), its sibling with one port.

mod commands;
mod send_queue;

pub use commands::COMMANDS;

use super::chip::{
    Chip, Entry, Generation, Ownership, Quota, Spec, LOG_ENTRY_SIZE, PAGE_SHIFT, PAGE_SIZE,
};
use super::command::Command;
use super::cq::{self, Completion, CqSetup, Outcome, JUNK_LENGTH};
use super::doorbell::{locate, CQ_DOORBELL};
use super::eq::EqSetup;
use super::error::{require, violation, Error, Result};
use super::field::{bit, bits, byte, compose, fill, half, number, quad, word, Field, Narrow};
use super::memory::{Access, Kind, Pages, Ring, Space, Tables};
use super::multicast::{Member, MEMBERS};
use super::qp::{self, QpLayout, Queues, ReceiveQueue};
use super::record::{Record, RecordKind};
use super::registers::INTA_PIN;
use super::srq::{self, SrqSetup};
use super::{Card, Hca};
use crate::agent::speed;
use crate::device::Context;
use send_queue::{LinkedQueue, DOORBELL_QP};

const MEM_FREE: Spec = Spec {
    name: "MT25218 InfiniHostEx Mellanox Technologies",
    board_id: b"MT_0150000001\0\0\0",
    device_id: 0x6282,
    revision: 0xa0,
    generation: Generation::InfiniHost,
    firmware: [5, 3, 0],
    old_firmware: [5, 1, 400],
    firmware_pages: 1284,
    ports: 2,
    gids: 32,
    pkeys: 64,
    mtu: 4,
    speeds: speed::SDR,
    msix_vectors: 32,
    handshakes: false,
    ownership: Ownership::HandedBack,
    index_mask: u32::MAX,
    max_icm: 1 << 39,
    qps: Quota {
        max: 1 << 24,
        reserved: 1024,
        entry_size: 256,
    },
    srqs: Quota {
        max: 1 << 10,
        reserved: 64,
        entry_size: 32,
    },
    cqs: Quota {
        max: 1 << 24,
        reserved: 128,
        entry_size: 64,
    },
    eqs: Quota {
        max: 64,
        reserved: 1,
        entry_size: 64,
    },
    mpts: Quota {
        max: 1 << 24,
        reserved: 16,
        entry_size: 64,
    },
    reserved_mtts: 16,
    reserved_pds: 4,
    reserved_uars: 1,
    uars: 2048,
    first_uar: 1,
    max_wqes: 1 << 14,
    max_cqes: 1 << 17,
    max_sges: 30,
    max_send_wqe: 1008,
    max_receive_wqe: 512,
    reserved_lkey: None,
};

pub static ARBEL: Arbel = Arbel(&MEM_FREE);
pub static SINAI: Arbel = Arbel(&ONE_PORT);

const ONE_PORT: Spec = Spec {
    name: "MT25204 InfiniHostLx Mellanox Technologies",
    board_id: b"MT_0230000001\0\0\0",
    device_id: 0x6274,
    firmware: [1, 2, 0],
    old_firmware: [1, 0, 800],
    ports: 1,
    ..MEM_FREE
};

const EXTENDED_QP_ENTRY: u64 = 32;
const RESPONDER_ENTRY: u64 = 32;
/// A WQE begins with a link to the next.
const LINK_SIZE: usize = 16;
/// The EQ context gives MSI-X vectors the numbers from here.
const FIRST_VECTOR: u8 = 128;

/// The firmware reports where these registers are.
const EQ_ARM: u64 = 0x7_2000;
const EQ_ARM_END: u64 = EQ_ARM + 8;
const EQ_INDICES: u64 = 0x7_3000;
const EQ_INDEX_STRIDE: u64 = 8;
const EQ_INDICES_END: u64 = EQ_INDICES + EQ_INDEX_STRIDE * MEM_FREE.eqs.max as u64;
const SEND_DOORBELL: u64 = 0x10;

const PORT: Field = bits(0x20, 25, 24);
const RNR_RETRIES: Field = bits(0x24, 31, 29);

static QP_LAYOUT: QpLayout = QpLayout {
    pd: number(0x64),
    path: 0x20,
    alternate_path: 0x40..0x60,
    service_level: bits(0x2c, 31, 28),
    rnr_retries: RNR_RETRIES,
    counter: None,
    to_ready_to_receive: &[],
    options: &[(11, PORT), (15, RNR_RETRIES)],
};

pub struct Arbel(&'static Spec);

/// The ring of a CQ or EQ, whose contexts describe it alike.
fn entry_ring(context: &[u8], pd: u32) -> Ring {
    Ring {
        space: Space::Keyed {
            key: word(0x1c).u32(context),
            pd,
        },
        start: quad(0x04).get(context),
        log_size: cq::LOG_SIZE.u8(context),
        log_stride: LOG_ENTRY_SIZE,
    }
}

const RING_PD: Field = number(0x18);

impl Chip for Arbel {
    fn spec(&self) -> &'static Spec {
        self.0
    }

    fn commands(&self) -> &'static [Command] {
        COMMANDS
    }

    fn tables(&self, card: &Card, mailbox: &[u8]) -> Result<Tables> {
        const FAST_KEYS: Field = bit(0x0c, 0);
        const HASH_SIZE: Field = bits(0xd4, 16, 0);
        const LOG_UAR_CONTEXT_PAGES: Field = bits(0x128, 21, 16);
        let mut spec = *self.0;
        // iPXE declares room for all the EQs besides the reserved ones, and uses one.
        spec.eqs.max <<= u8::from(card.faults.ipxe);
        let mut tables = Tables::parse(&spec, mailbox, HASH_SIZE.u32(mailbox))?;
        tables.add_companion(
            "extended QP",
            Kind::Qp,
            quad(0x60).get(mailbox),
            EXTENDED_QP_ENTRY,
        );
        let log_pages = LOG_UAR_CONTEXT_PAGES.get(mailbox);
        require!(
            log_pages <= 16,
            "each UAR's context has 2^{log_pages} pages"
        );
        let (base, per_uar) = (quad(0x138).get(mailbox), PAGE_SIZE << log_pages);
        let size = per_uar * u64::from(tables.uars);
        require!(
            base % size == 0 && base < self.0.max_icm,
            "the UAR context table at {base:#x} is not aligned to its size, {size:#x}"
        );
        tables.uar_contexts = (base, per_uar);
        if let Some(offload) = &mut tables.checksums {
            offload.sends_pseudo_header = bit(0x14, 4).is_set(mailbox);
            offload.receives_pseudo_header = bit(0x14, 5).is_set(mailbox);
        }
        tables.mirrored_keys = FAST_KEYS.is_set(mailbox);
        require!(
            !tables.mirrored_keys
                || self.0.device_id == ONE_PORT.device_id && tables.of(Kind::Mpt).count <= 1 << 23,
            "fast-key mode is for Sinai, with at most 2^23 MPTs"
        );
        Ok(tables)
    }

    fn check_new_memory(&self, cx: &Context, card: &Card, address: u64, size: u64) -> Result {
        for page in (address..address + size)
            .step_by(PAGE_SIZE as usize)
            .filter(|_| !card.faults.ipxe)
        {
            require!(
                cx.dma.read_array(page)? == [0; PAGE_SIZE as usize],
                "the page at {page:#x} is not zeroed"
            );
        }
        Ok(())
    }

    fn mtt_address(&self, _: &Tables, address: u64) -> u64 {
        address
    }

    fn region_pages(&self, _: &Tables, entry: &[u8]) -> Pages {
        Pages {
            mtt: quad(0x2c).get(entry),
            shift: bits(0x04, 4, 0).u8(entry) + PAGE_SHIFT,
        }
    }

    fn eq(&self, _: &Context, card: &Card, _: u32, context: &[u8]) -> Result<EqSetup> {
        let interrupt = byte(0x17).u8(context);
        require!(
            interrupt >= FIRST_VECTOR || interrupt == INTA_PIN || card.faults.ipxe,
            "interrupt {interrupt} is neither the INTA pin, {INTA_PIN}, nor {FIRST_VECTOR} plus an MSI-X vector"
        );
        let ring = entry_ring(context, RING_PD.u32(context));
        Ok(EqSetup {
            ring,
            vector: interrupt.saturating_sub(FIRST_VECTOR).into(),
        })
    }

    fn cq(&self, card: &Card, queue: u32, context: &[u8]) -> Result<CqSetup> {
        let uar = card.check_uar(cq::UAR.u32(context))?;
        let record = |offset, kind| Record::Slot {
            uar,
            index: word(offset).u32(context),
            kind,
            queue,
        };
        Ok(CqSetup {
            ring: entry_ring(context, RING_PD.u32(context)),
            uar,
            eq: cq::EQ.u32(context),
            index_record: record(0x34, RecordKind::CqIndex),
            arm_record: record(0x38, RecordKind::CqArm),
            stamped: false,
            moderation: Default::default(),
        })
    }

    fn resized_cq(&self, _: &Card, old: &Ring, context: &[u8]) -> Result<Ring> {
        let Space::Keyed { pd, .. } = old.space else {
            unreachable!("Arbel reaches every ring through a key");
        };
        Ok(entry_ring(context, pd))
    }

    fn cqe(&self, card: &Card, completion: &Completion) -> Entry {
        const LENGTH: Field = word(0x14);
        const WQE: Field = word(0x18);
        const OPCODE: Field = byte(0x1c);
        let mut entry: Entry = compose(&[
            (cq::ENTRY_QP, completion.qp.into()),
            (WQE, completion.slot.address.into()),
        ]);
        let failure = |syndrome, opcode| {
            vec![
                (byte(0x10), syndrome as u64),
                (LENGTH, JUNK_LENGTH),
                (OPCODE, opcode),
            ]
        };
        let fields = match completion.outcome {
            Outcome::Sent { opcode, length } => vec![
                (LENGTH, length),
                (OPCODE, opcode.into()),
                (bit(0x1c, 23), 1),
            ],
            Outcome::SendFailed(syndrome) => failure(syndrome, 0xff),
            Outcome::ReceiveFailed {
                syndrome,
                last_slot,
            } => {
                // Old firmware reports the last slot as the address before the ring.
                let erratum = last_slot
                    .filter(|_| card.faults.old_firmware)
                    .map(|base| (WQE, base.wrapping_sub(1).into()));
                failure(syndrome, 0xfe).into_iter().chain(erratum).collect()
            }
            Outcome::Received(ref arrival) => {
                let (packet, ip) = (arrival.packet, arrival.ip.unwrap_or_default());
                vec![
                    (byte(0x04), (ip.sum >> 8).into()),
                    (byte(0x08), ip.sum.into()),
                    (bit(0x0c, 24), ip.header_ok.into()),
                    (number(0x08), arrival.source_qp.into()),
                    (bits(0x0c, 31, 28), packet.lrh.sl.into()),
                    (bit(0x0c, 23), packet.grh.is_some().into()),
                    (bits(0x0c, 22, 16), arrival.path_bits.into()),
                    (half(0x0e), packet.lrh.slid.0.into()),
                    (
                        word(0x10),
                        packet
                            .immediate
                            .unwrap_or(u32::from(arrival.pkey_index) << 16)
                            .into(),
                    ),
                    (LENGTH, arrival.length),
                    (bits(0x1c, 31, 29), packet.bth.transport as u64),
                    (bits(0x1c, 28, 24), packet.bth.operation as u64),
                ]
            }
        };
        fill(&mut entry, &fields);
        entry
    }

    fn armed_sequence(&self, record: &[u8]) -> Option<u8> {
        bits(4, 2, 0)
            .is_set(record)
            .then(|| bits(4, 4, 3).u8(record))
    }

    fn srq(&self, card: &Card, queue: u32, context: &[u8]) -> Result<SrqSetup> {
        let (uar, pd) = (
            card.check_uar(number(0x0c).u32(context))?,
            card.check_pd(RING_PD.u32(context))?,
        );
        let ring = Ring {
            space: Space::Keyed {
                key: word(0x04).u32(context),
                pd,
            },
            start: quad(0x10).get(context),
            log_size: srq::LOG_SIZE.u8(context),
            log_stride: bits(0x0c, 31, 29).u8(context) + 4,
        };
        send_queue::check_stride(&ring, "SRQ")?;
        Ok(SrqSetup {
            ring,
            record: Record::Slot {
                uar,
                index: word(0x08).u32(context),
                kind: RecordKind::Srq,
                queue,
            },
            pd,
            domain: 0,
            cq: None,
        })
    }

    fn next_in_srq(&self, ring: &Ring, wqe: &[u8]) -> u32 {
        send_queue::linked_address(wqe).wrapping_sub(ring.start as u32) >> ring.log_stride
    }

    fn qp_layout(&self) -> &'static QpLayout {
        &QP_LAYOUT
    }

    fn queues(&self, cx: &Context, card: &Card, queue: u32, context: &[u8]) -> Result<Queues> {
        const HIGH_ADDRESS: Field = word(0x68);
        const SIGNALS_ALL: Field = bit(0x70, 3);
        let responder = word(0x98).get(context);
        let mapped = card
            .memory
            .icm
            .check_mapped(responder..responder + RESPONDER_ENTRY);
        mapped.map_err(|error| error.blame("its entry in the RDB table"))?;
        let space = Space::Keyed {
            key: word(0x6c).u32(context),
            pd: QP_LAYOUT.pd.u32(context),
        };
        // The low address of each ring is followed by the index of its record.
        let queue = |name, (size, stride): (Field, Field), offset: usize, kind| {
            let start = (HIGH_ADDRESS.get(context) << 32) | word(offset).get(context);
            let ring = Ring {
                space,
                start,
                log_size: size.u8(context),
                log_stride: stride.u8(context) + 4,
            };
            // A ring of one slot may stand for no ring at all.
            if ring.size() > 1 {
                ring.check(cx.dma, &card.memory, name, self.0.max_wqes, Access::Fetch)?;
                send_queue::check_links(cx, card, &ring, name).map_err(Error::by_program)?;
            }
            Result::Ok((
                ring,
                Record::Slot {
                    uar: qp::UAR.u32(context),
                    index: word(offset + 4).u32(context),
                    kind,
                    queue,
                },
            ))
        };
        let (send_ring, send_record) = queue("send queue", qp::SEND_RING, 0x80, RecordKind::Send)?;
        let mut records = vec![send_record];
        let receive = if qp::USES_SRQ.is_set(context) {
            ReceiveQueue::Shared(qp::SRQ.u32(context))
        } else {
            let (ring, record) =
                queue("receive queue", qp::RECEIVE_RING, 0xa0, RecordKind::Receive)?;
            records.push(record);
            ReceiveQueue::Own {
                ring,
                record,
                header: LINK_SIZE,
            }
        };
        let send = Box::new(LinkedQueue::new(send_ring, send_record));
        Ok(Queues {
            send,
            receive,
            records,
            signals_all: SIGNALS_ALL.is_set(context),
            privileged: false,
        })
    }

    fn qp_port(&self, context: &[u8]) -> u8 {
        PORT.u8(context)
    }

    fn check_address_vector(&self, vector: &[u8]) -> Result {
        require!(
            qp::VECTOR_IS_GLOBAL.is_set(vector) || word(0x1c).get(vector) == 2,
            "an address vector without a GRH must have 2 in the last word of its GID"
        );
        Ok(())
    }

    fn group_members(&self, entry: &[u8]) -> Result<Vec<Member>> {
        let valid = entry[MEMBERS..]
            .chunks(4)
            .take_while(|word| bit(0, 31).is_set(word));
        Ok(valid
            .map(|word| Member {
                qp: number(0).u32(word),
                blocks_loopback: false,
            })
            .collect())
    }

    fn write_control(&self, hca: &mut Hca, cx: &mut Context, offset: u64, data: &[u8]) -> Result {
        let value = word(0).u32(data);
        match offset {
            EQ_ARM..EQ_ARM_END => {
                let first = if offset == EQ_ARM { 32 } else { 0 };
                (0..32)
                    .filter(|bit| (value >> bit) & 1 != 0)
                    .try_for_each(|bit| hca.card.arm_eq(cx, first + bit))
            }
            EQ_INDICES..EQ_INDICES_END if offset % EQ_INDEX_STRIDE == 0 => {
                hca.card
                    .set_eq_index(cx, ((offset - EQ_INDICES) / EQ_INDEX_STRIDE) as u32, value)
            }
            _ => Err(violation!("no register takes this write")),
        }
    }

    fn write_uar(&self, hca: &mut Hca, cx: &mut Context, offset: u64, data: &[u8]) -> Result {
        let (uar, offset) = locate(offset);
        let Some(doorbell) = hca.doorbells.assemble(uar, offset, data)? else {
            return Ok(());
        };
        match offset - offset % 8 {
            SEND_DOORBELL => {
                hca.ring_send(cx, uar, DOORBELL_QP.u32(&doorbell), |queue, cx, card| {
                    queue.announce(cx, card, &doorbell)
                })
            }
            CQ_DOORBELL => hca.card.arm_cq(cx, uar, &doorbell),
            _ => Err(violation!("UAR {uar} has no doorbell at {offset:#x}")),
        }
    }
}
