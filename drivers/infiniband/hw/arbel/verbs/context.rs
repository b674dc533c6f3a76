// SPDX-License-Identifier: GPL-2.0

//! Arbel's own fields in addresses, and in the contexts of CQs, SRQs and QPs.

use kernel::{prelude::*, sync::Arc};
use mlx_hca::{
    command::Undo,
    region::{Extent, Mr, Pd},
    verbs::{
        Address, CqContext, CqSetup, DataPath, Paths, QpContext, QpDraft, QpSetup, SrqContext,
        SrqSetup,
    },
    Hca, Uar,
};
use rdma::{
    ib::{Port, Rate},
    layout,
    platform::{DmaPages, Layout},
    verbs::{AccessFlags, QpState, QpType, Route},
};

use super::rate;
use crate::chip::Arbel;

const LOG_ACK_INTERVAL: u8 = 10;
const LOG_FLIGHT_LIMIT: u8 = 9;
/// The kernel's reliable connections are scheduled apart from those of programs.
const KERNEL_SCHEDULE: u8 = 1;
const USER_SCHEDULE: u8 = 2;
/// The code for datagrams of up to 2 KiB.
const DATAGRAM_SIZE: u8 = 3;
/// The only value that the event field of an SRQ is known to work with.
const SRQ_EVENTS: u8 = 1;

layout! {
    struct Datagram[0x20] {
        0x08 13:12 size: u8;
        0x1c 31:0 last_gid_word: u32;
    }

    struct Cq[0x40] {
        0x00 18:18 is_translated: bool;
        /// Tavor sends a CQ's errors here. Arbel is not known to look.
        0x10 7:0 error_eqn: u32;
        0x18 23:0 pd: u32;
        0x1c 31:0 key: u32;
        0x30 23:0 cqn: u32;
        0x34 31:0 consumer_record: u32;
        0x38 31:0 arming_record: u32;
    }

    struct Srq[0x40] {
        0x04 31:0 key: u32;
        0x08 31:0 record: u32;
        0x0c 31:29 stride: u32;
        0x0c 23:0 uar: u32;
        0x18 31:24 events: u8;
    }

    struct Qp[0x100] {
        0x00 8:8 allows_events: bool;
        0x08 3:0 schedule: u8;
        0x20 primary: Address;
        0x24 31:29 rnr_retries: u8;
        0x40 alternate: Address;
        0x44 31:29 alternate_rnr_retries: u8;
        0x64 23:0 pd: u32;
        0x6c 31:0 key: u32;
        0x70 27:24 log_flight_limit: u8;
        0x70 15:15 sends_reads: bool;
        0x70 14:14 sends_writes: bool;
        0x70 13:13 sends_atomics: bool;
        0x70 3:3 signals_sends: bool;
        0x80 31:0 send_queue: u32;
        0x84 31:0 send_record: u32;
        0x90 3:3 signals_receives: bool;
        /// The low half of the address of the QP's reads and atomics that are yet to be answered.
        0x98 31:0 responder_table: u64;
        0xa4 31:0 receive_record: u32;
    }

    struct Changes[4] {
        0x00 15:15 rnr_retries: bool;
        0x00 13:13 alternate_rnr_retries: bool;
        0x00 11:11 port: bool;
    }
}

/// The card reaches a ring through a memory region that starts at address 0.
pub(crate) struct Ring {
    pub(super) key: u32,
    pub(super) owner: Owner,
}

/// Whose region a ring is.
pub(super) enum Owner {
    /// The driver's, in the domain with this number.
    Kernel { pd: u32, _region: Mr },
    /// A program's, in the domain of its QP or SRQ.
    Queue,
    /// A program's, for a CQ. That has no domain of its own, so the library names one.
    Cq(Arc<Pd>),
}

fn finish_datagram(address: Address, route: &Route, gids_per_port: u16) -> Address {
    let datagram = address.cast::<Datagram>().with_size(DATAGRAM_SIZE);
    match route.global {
        // The index counts through the tables of all the ports.
        Some(global) => {
            let first = route.port.index() * usize::from(gids_per_port);
            let index = global.source_index.wrapping_add(first as u8);
            datagram.cast::<Address>().with_gid_index(index)
        }
        // An erratum: the card looks at this word even though it sends no global route header.
        None => datagram.with_last_gid_word(2).cast(),
    }
}

impl DataPath for Arbel {
    fn kernel_ring(
        hca: &Hca<Self>,
        pd: &Pd,
        pages: &DmaPages,
        access: AccessFlags,
    ) -> Result<Ring> {
        let extent = Extent::Translated {
            start: 0,
            length: pages.size() as u64,
            mtt: hca.regions().translate_pages(pages)?,
        };
        let region = hca.register(pd, access, extent)?;
        Ok(Ring {
            key: region.key(),
            owner: Owner::Kernel {
                pd: pd.number(),
                _region: region,
            },
        })
    }

    #[inline]
    fn ring_key(ring: &Ring) -> Option<u32> {
        Some(ring.key)
    }

    fn map_records(hca: &Hca<Self>, uar: &Uar, page: u32, address: u64) -> Result<Option<Undo>> {
        let bases = hca.chip().bases();
        bases
            .map_uar_context(hca.commands(), uar, page as usize, address)
            .map(Some)
    }

    fn encode_rate(hca: &Hca<Self>, port: Port, limit: Rate) -> u8 {
        rate::encode(limit, hca.port_rate(port), hca.limits().static_rates)
    }

    fn decode_rate(hca: &Hca<Self>, port: Port, code: u8) -> Rate {
        rate::decode(code, hca.port_rate(port), hca.limits().static_rates)
    }

    fn finish_address(hca: &Hca<Self>, address: Address, route: &Route) -> Address {
        finish_datagram(address, route, hca.limits().port[0].gids)
    }

    fn locate_cq(context: CqContext, ring: &Ring) -> CqContext {
        context.cast::<Cq>().with_key(ring.key).cast()
    }

    fn finish_cq(hca: &Hca<Self>, context: CqContext, setup: &CqSetup<'_, Self>) -> CqContext {
        let backing = setup.backing;
        let mut cq = context
            .cast::<Cq>()
            .with_is_translated(true)
            // The queue of asynchronous events is the first.
            .with_error_eqn(hca.limits().eqs.start)
            .with_cqn(setup.number);
        match &backing.ring.owner {
            Owner::Kernel { pd, .. } => cq.set_pd(*pd),
            Owner::Cq(pd) => cq.set_pd(pd.number()),
            Owner::Queue => {}
        }
        cq.set_consumer_record(backing.places.counter.index);
        cq.set_arming_record(backing.places.backup.index);
        cq.cast()
    }

    fn finish_srq(_hca: &Hca<Self>, context: SrqContext, setup: &SrqSetup<'_, Self>) -> SrqContext {
        let (shape, uar, backing) = (setup.shape, setup.uar, setup.backing);
        let own = Srq::with_events(context.cast(), SRQ_EVENTS).with_uar(uar.index());
        let own = own
            .with_key(backing.ring.key)
            .with_stride(shape.stride_code());
        own.with_record(backing.places.counter.index).cast()
    }

    fn finish_qp(hca: &Hca<Self>, setup: &QpSetup<'_, Self>, draft: &mut QpDraft) {
        let (facts, change, places) = (setup.facts, setup.change, setup.backing.places);
        let names_port = facts.is_special() || change.port.is_some();
        let port = if names_port { setup.port.number() } else { 0 };
        let rnr_retries = change.rnr_retries.unwrap_or(0);
        let reads = change.initiator_depth.is_some_and(|depth| depth > 0);
        let limits = hca.limits();
        let table_size =
            u64::from(limits.max_responder_rd_atomic) * limits.responder_entry_size as u64;
        let table = hca.chip().bases().responder + u64::from(facts.number.index()) * table_size;
        let is_scheduled =
            (facts.kind, setup.transition.to) == (QpType::Rc, QpState::ReadyToReceive);
        let schedule = match (is_scheduled, facts.is_user) {
            (false, _) => 0,
            (true, false) => KERNEL_SCHEDULE,
            (true, true) => USER_SCHEDULE,
        };

        draft.context.set_log_ack_interval(LOG_ACK_INTERVAL);
        let qp: &mut Qp = draft.context.cast_mut();
        qp.set_allows_events(true);
        qp.set_schedule(schedule);
        qp.set_primary(draft.paths.primary.with_port(port));
        qp.set_alternate(draft.paths.alternate);
        qp.set_rnr_retries(rnr_retries);
        qp.set_alternate_rnr_retries(rnr_retries);
        qp.set_pd(facts.pd);
        qp.set_key(setup.backing.ring.key);
        qp.set_log_flight_limit(LOG_FLIGHT_LIMIT);
        qp.set_sends_writes(true);
        qp.set_sends_reads(reads);
        qp.set_sends_atomics(reads);
        qp.set_signals_sends(facts.signal_all);
        qp.set_signals_receives(true);
        qp.set_send_queue(facts.shape.send.offset);
        qp.set_send_record(places.backup.index);
        qp.set_receive_record(places.counter.index);
        qp.set_responder_table(table);
        draft.changes = (draft.changes.with_schedule(is_scheduled).cast::<Changes>())
            .with_port(change.port.is_some())
            .with_rnr_retries(change.rnr_retries.is_some())
            .with_alternate_rnr_retries(change.rnr_retries.is_some())
            .cast();
    }

    fn read_qp(context: &QpContext) -> (Paths, u8) {
        let qp: Qp = context.cast();
        let (primary, alternate) = (qp.primary(), qp.alternate());
        (Paths { primary, alternate }, qp.rnr_retries())
    }
}

#[kunit_tests(arbel_address)]
mod tests {
    use super::*;
    use rdma::{ib::Lid, verbs::GlobalRoute};

    #[test]
    fn a_datagram_has_a_gid_with_or_without_a_global_route() -> Result {
        let mut route = Route {
            port: Port::new(2).ok_or(EINVAL)?,
            lid: Lid(1),
            service_level: 0,
            path_bits: 0,
            rate: Rate::UNLIMITED,
            global: None,
        };
        let local = finish_datagram(Address::zeroed(), &route, 32);
        assert_eq!((local.bytes()[10], local.gid()[15]), (0x30, 2));
        route.global = Some(GlobalRoute {
            source_index: 3,
            ..GlobalRoute::default()
        });
        let global = finish_datagram(Address::zeroed(), &route, 32);
        assert_eq!((global.gid_index(), global.gid()[15]), (35, 0));
        Ok(())
    }
}
