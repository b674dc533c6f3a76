// SPDX-License-Identifier: GPL-2.0

//! Hermon's own fields in the contexts of CQs, SRQs and QPs.

use core::ops::Range;

use kernel::prelude::*;
use mlx_hca::{
    icm::ICM_PAGE_SHIFT,
    region::Pd,
    verbs::{
        Address, CqContext, CqSetup, DataPath, Paths, QpContext, QpDraft, QpSetup, SrqContext,
        SrqSetup,
    },
    Hca, Mtt,
};
use rdma::{
    ib::{Port, Rate},
    layout,
    platform::{DmaPages, Layout},
    verbs::{AccessFlags, Clock, QpState, QpType, Umem},
};

use crate::{chip::Hermon, clock};

const LOG_ACK_INTERVAL: u8 = 8;
/// The code of a rate is this much above its value in a path record.
const RATE_BIAS: u8 = 5;
/// The code of 2.5 Gb/s, which every card can keep to.
const SLOWEST_RATE: u8 = 7;
/// The schedule queues of QP0 and of all others, before a port and service level are added.
const SUBNET_SCHEDULE: u8 = 0x3f;
const ORDINARY_SCHEDULE: u8 = 0x83;
const NO_COUNTER: u8 = 0xff;
/// The context of an SRQ has 16 bits for its domain.
const MAX_XRC_DOMAINS: u32 = 1 << 16;

layout! {
    /// Where the translation entries of a ring are.
    struct Pages[8] {
        /// In units of 4 KiB.
        0x00 29:24 log_size: u32;
        0x00 39:0 mtt_address: u64;
    }

    struct Cq[0x40] {
        /// The stamp takes the place of the sender's LID and service level in each entry.
        0x00 19:19 has_time_stamps: bool;
        0x18 pages: Pages;
        0x38 63:0 record: u64;
    }

    struct Srq[0x40] {
        0x04 26:24 stride: u32;
        0x04 15:0 xrc_domain: u32;
        0x08 23:0 xrc_cq: u32;
        0x10 pages: Pages;
        0x28 63:0 record: u64;
    }

    struct Path[0x2c] {
        0x00 address: Address;
        0x04 31:24 counter: u8;
        /// The next two fields are part of this one.
        0x20 31:24 schedule: u8;
        0x20 30:30 port_index: u8;
        0x20 29:26 service_level: u8;
    }

    struct Qp[0x100] {
        0x04 23:0 pd: u32;
        0x08 4:4 allows_reserved_key: bool;
        0x18 primary: Path;
        0x44 alternate: Path;
        0x70 15:13 rnr_retries: u8;
        0x70 11:11 allows_fast_registration: bool;
        0x98 15:0 xrc_domain: u32;
        0xa0 63:0 record: u64;
        0xc8 pages: Pages;
    }

    struct Changes[4] {
        0x00 13:13 rnr_retries: bool;
    }
}

/// The card reaches a ring through translation entries of its own.
pub(crate) struct Ring {
    pub(super) mtt: Mtt,
    pub(super) _pinned: Option<Umem>,
}

impl Ring {
    fn pages(&self) -> Pages {
        Pages::zeroed()
            .with_log_size(self.mtt.page_shift() - ICM_PAGE_SHIFT)
            .with_mtt_address(self.mtt.address())
    }
}

impl Path {
    /// A path has its port and service level in its schedule queue, and not in its address.
    fn scheduled(address: Address, port: Port) -> Self {
        Self::zeroed()
            .with_address(address.with_port(0).with_service_level(0))
            .with_schedule(ORDINARY_SCHEDULE)
            .with_port_index(port.index() as u8)
            .with_service_level(address.service_level())
    }

    fn whole_address(&self) -> Address {
        let address = self.address().with_port(self.port_index() + 1);
        address.with_service_level(self.service_level())
    }
}

/// The primary path, and whether the change sets its schedule queue.
fn primary_path(setup: &QpSetup<'_, Hermon>, address: Address) -> (Path, bool) {
    let plain = Path::zeroed().with_address(address);
    let port_index = setup.port.index() as u8;
    match (setup.transition.from, setup.transition.to) {
        (QpState::Init, QpState::ReadyToReceive) => {
            let path = match setup.facts.kind {
                QpType::Smi => plain
                    .with_schedule(SUBNET_SCHEDULE)
                    .with_port_index(port_index),
                _ => Path::scheduled(address, setup.port),
            };
            (path.with_counter(NO_COUNTER), setup.facts.is_connected())
        }
        _ if setup.change.route.is_some() => (Path::scheduled(address, setup.port), true),
        (QpState::SendDrained, QpState::SendDrained) if setup.change.port.is_some() => {
            (plain.with_port_index(port_index), true)
        }
        _ => (plain, false),
    }
}

/// The code of `rate` or, if that is not among the `supported`, of the nearest one below that is.
fn rate_code(rate: Rate, supported: u16) -> u8 {
    if rate == Rate::UNLIMITED {
        return 0;
    }
    let highest = rate.0.saturating_add(RATE_BIAS).min(u16::BITS as u8 - 1);
    let mut codes = (SLOWEST_RATE..=highest).rev();
    codes
        .find(|code| supported & (1 << code) != 0)
        .unwrap_or(SLOWEST_RATE)
}

impl DataPath for Hermon {
    const HAS_EXTENDED_CQS: bool = true;

    fn xrc_domains(hca: &Hca<Self>) -> Option<Range<u32>> {
        let own = hca.chip().capabilities();
        // The first that the firmware has not reserved is for the SRQs that do not serve XRC.
        let usable = own.reserved_xrc_domains() + 1..own.xrc_domains().0.min(MAX_XRC_DOMAINS);
        (own.has_xrc() && !usable.is_empty()).then_some(usable)
    }

    fn clock(hca: &Hca<Self>) -> Option<Clock> {
        clock::query(hca)
    }

    fn kernel_ring(hca: &Hca<Self>, _: &Pd, pages: &DmaPages, _: AccessFlags) -> Result<Ring> {
        let mtt = hca.regions().translate_pages(pages)?;
        Ok(Ring { mtt, _pinned: None })
    }

    fn encode_rate(hca: &Hca<Self>, _port: Port, rate: Rate) -> u8 {
        rate_code(rate, hca.limits().static_rates)
    }

    fn decode_rate(_hca: &Hca<Self>, _port: Port, code: u8) -> Rate {
        Rate(code.saturating_sub(RATE_BIAS))
    }

    fn locate_cq(context: CqContext, ring: &Ring) -> CqContext {
        context.cast::<Cq>().with_pages(ring.pages()).cast()
    }

    fn finish_cq(hca: &Hca<Self>, context: CqContext, setup: &CqSetup<'_, Self>) -> CqContext {
        context
            .cast::<Cq>()
            .with_has_time_stamps(setup.time_stamps && clock::has_time_stamps(hca))
            .with_record(setup.backing.places.counter.address)
            .cast()
    }

    fn finish_srq(hca: &Hca<Self>, context: SrqContext, setup: &SrqSetup<'_, Self>) -> SrqContext {
        let no_domain = hca.chip().capabilities().reserved_xrc_domains();
        context
            .cast::<Srq>()
            .with_stride(setup.shape.stride_code())
            .with_xrc_domain(setup.xrc.map_or(no_domain, |xrc| xrc.domain))
            .with_xrc_cq(setup.xrc.map_or(0, |xrc| xrc.cq))
            .with_pages(setup.backing.ring.pages())
            .with_record(setup.backing.places.counter.address)
            .cast()
    }

    fn finish_qp(_hca: &Hca<Self>, setup: &QpSetup<'_, Self>, draft: &mut QpDraft) {
        let (facts, change) = (setup.facts, setup.change);
        let (primary, is_scheduled) = primary_path(setup, draft.paths.primary);
        draft.context.set_log_ack_interval(LOG_ACK_INTERVAL);
        let qp: &mut Qp = draft.context.cast_mut();
        qp.set_pd(facts.pd);
        qp.set_primary(primary);
        qp.set_rnr_retries(change.rnr_retries.unwrap_or(0));
        qp.set_allows_fast_registration(!facts.is_user);
        if let Some(path) = change.alternate {
            qp.set_alternate(Path::scheduled(draft.paths.alternate, path.route.port));
        }
        if setup.transition.from == QpState::Reset {
            qp.set_allows_reserved_key(!facts.is_user);
            qp.set_xrc_domain(facts.xrc_domain.unwrap_or(0));
            qp.set_pages(setup.backing.ring.pages());
            qp.set_record(setup.backing.places.counter.address);
        }
        let changes = draft.changes.with_schedule(is_scheduled).cast::<Changes>();
        draft.changes = changes
            .with_rnr_retries(change.rnr_retries.is_some())
            .cast();
    }

    fn read_qp(context: &QpContext) -> (Paths, u8) {
        let qp: Qp = context.cast();
        let [primary, alternate] = [qp.primary(), qp.alternate()].map(|path| path.whole_address());
        (Paths { primary, alternate }, qp.rnr_retries())
    }
}

#[kunit_tests(hermon_context)]
mod tests {
    use super::*;

    #[test]
    fn port_and_service_level_move_to_the_schedule_queue() -> Result {
        let address = Address::zeroed()
            .with_port(2)
            .with_service_level(9)
            .with_lid(7);
        let path = Path::scheduled(address, Port::new(2).ok_or(EINVAL)?);
        assert_eq!(
            (path.bytes()[0], path.bytes()[0xc], path.bytes()[0x20]),
            (0, 0, 0xe7)
        );
        assert!(path.whole_address() == address);
        Ok(())
    }

    #[test]
    fn an_unsupported_rate_steps_down() {
        let supported = 0b101_1000_0001;
        let codes = [0, 1, 2, 3, 4, 5, 255].map(|rate| rate_code(Rate(rate), supported));
        assert_eq!(codes, [0, 7, 7, 8, 8, 10, 10]);
    }
}
