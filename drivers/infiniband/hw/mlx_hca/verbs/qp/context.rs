// SPDX-License-Identifier: GPL-2.0

//! The context of a QP, as far as both families agree on it.

use rdma::{
    ib::{Mtu, Port},
    layout,
    platform::{DmaView, Layout},
    verbs::{Access, AccessFlags, AlternatePath, Migration, QpAttributes, QpState, QpType, Route},
};

use super::{QpFacts, QpSetup};
use crate::{
    limits::PowerOfTwo,
    verbs::{Address, DataPath},
    Hca,
};

/// Where the context is in a [`QpMailbox`].
const CONTEXT: usize = 8;
const PADDING: [u8; QpMailbox::SIZE - CONTEXT - QpContext::SIZE] = [0; 0xf8];

/// The states, in the order of their codes.
const STATES: [QpState; 7] = [
    QpState::Reset,
    QpState::Init,
    QpState::ReadyToReceive,
    QpState::ReadyToSend,
    QpState::SendError,
    QpState::SendDrained,
    QpState::Error,
];
/// The code of [`QpState::SendDrained`] while requests are still in flight.
const DRAINING: usize = 7;
const MIGRATIONS: [(Migration, u8); 3] = [
    (Migration::Armed, 0),
    (Migration::Rearm, 1),
    (Migration::Migrated, 3),
];
/// The logarithm of the longest message of QP0 and QP1.
const LOG_SPECIAL_MESSAGE_SIZE: u32 = 11;

layout! {
    /// Which of the optional attributes a transition sets: those that both families have.
    pub struct Changes[4] {
        0x00 16:16 schedule: bool;
        0x00 14:14 timeout: bool;
        0x00 12:12 retries: bool;
        0x00 10:10 migration: bool;
        0x00 9:9 responder_resources: bool;
        0x00 8:8 initiator_depth: bool;
        0x00 7:7 primary_path: bool;
        0x00 6:6 rnr_timer: bool;
        0x00 5:5 qkey: bool;
        0x00 4:4 pkey_index: bool;
        0x00 3:3 remote_write: bool;
        0x00 2:2 remote_atomic: bool;
        0x00 1:1 remote_read: bool;
        0x00 0:0 alternate_path: bool;
    }

    /// The context of a QP: the fields that both families have.
    pub struct QpContext[0x100] {
        0x00 31:28 state: usize;
        0x00 18:16 service: u8;
        0x00 12:11 migration: u8;
        0x08 31:29 mtu: u32;
        0x08 28:24 log_message_size: u32;
        0x08 22:19 log_receive_entries: u32;
        0x08 18:16 receive_stride: u32;
        0x08 14:11 log_send_entries: u32;
        0x08 10:8 send_stride: u32;
        0x0c 23:0 uar: u32;
        0x10 23:0 qpn: u32;
        0x14 23:0 remote_qpn: u32;
        /// The logarithm of the most packets between two that ask to be acknowledged.
        0x70 31:28 log_ack_interval: u8;
        0x70 23:21 initiator_depth: PowerOfTwo;
        0x70 18:16 retries: u8;
        0x78 23:0 send_psn: u32;
        0x7c 23:0 send_cqn: u32;
        0x90 23:21 responder_resources: PowerOfTwo;
        0x90 15:15 remote_read: bool;
        0x90 14:14 remote_write: bool;
        0x90 13:13 remote_atomic: bool;
        /// The QP tells its peer that it does not count receive credits.
        0x90 4:4 has_no_credits: bool;
        0x94 28:24 rnr_timer: u8;
        0x94 23:0 receive_psn: u32;
        0x9c 23:0 receive_cqn: u32;
        0xa8 31:0 qkey: u32;
        0xac 24:24 has_srq: bool;
        0xac 23:0 srqn: u32;
    }

    /// The reply to a query. The input of a transition is the same, with [`Changes`] at its start.
    pub(super) struct QpMailbox[0x200] {
        0x08 context: QpContext;
    }
}

/// The two paths of a QP. Each family keeps them in a different place.
pub struct Paths {
    /// The path in use.
    pub primary: Address,
    /// The path to migrate to.
    pub alternate: Address,
}

/// The input of a transition, before the chip has completed it.
pub struct QpDraft {
    /// The optional attributes that are given.
    pub changes: Changes,
    /// The context, without its paths.
    pub context: QpContext,
    /// The paths. Only the alternate one has its port.
    pub paths: Paths,
}

impl QpDraft {
    /// A draft is large, so it starts as this and is filled in place.
    pub(super) const EMPTY: Self = Self {
        changes: Changes::zeroed(),
        context: QpContext::zeroed(),
        paths: Paths {
            primary: Address::zeroed(),
            alternate: Address::zeroed(),
        },
    };

    /// `granted` is what the peer may do after the change.
    pub(super) fn fill<C: DataPath>(
        &mut self,
        hca: &Hca<C>,
        setup: &QpSetup<'_, C>,
        granted: AccessFlags,
    ) {
        let QpSetup { facts, change, .. } = setup;
        let (mtu, log_message_size) = match facts.kind {
            QpType::Smi | QpType::Gsi => (Some(C::RULES.max_mtu), LOG_SPECIAL_MESSAGE_SIZE),
            QpType::Ud => {
                let longest = facts.max_segmented_size.and_then(u32::checked_ilog2);
                let longest = longest.unwrap_or(C::RULES.log_datagram_size);
                (Some(C::RULES.max_mtu), longest)
            }
            _ => (change.mtu, hca.limits().max_message_size.trailing_zeros()),
        };
        let Self { context, paths, .. } = self;
        context.set_facts(facts, setup.transition.to);
        context.set_attributes(change, granted);
        if let Some(mtu) = mtu {
            context.set_mtu(mtu as u32);
            context.set_log_message_size(log_message_size);
        }

        let address =
            |route: Route| Address::of(&route, C::encode_rate(hca, route.port, route.rate));
        if let Some(route) = change.route {
            paths.primary = address(route);
        }
        paths.primary.set_pkey_index(change.pkey_index.unwrap_or(0));
        paths.primary.set_timeout(change.timeout.unwrap_or(0));
        if let Some(path) = change.alternate {
            paths.alternate = address(path.route)
                .with_port(path.route.port.number())
                .with_pkey_index(path.pkey_index)
                .with_timeout(path.timeout);
        }
        self.changes = Changes::of(change);
    }

    pub(super) fn write(&self, mailbox: DmaView<'_>) {
        mailbox.write64(0, u64::from(self.changes.value()) << 32);
        mailbox.write_bytes(CONTEXT, self.context.bytes());
        mailbox.write_bytes(CONTEXT + QpContext::SIZE, &PADDING);
    }
}

impl Changes {
    fn of(change: &QpAttributes) -> Self {
        let access = change.access.is_some() || change.responder_resources.is_some();
        Self::zeroed()
            .with_timeout(change.timeout.is_some())
            .with_retries(change.retries.is_some())
            .with_migration(change.migration.is_some())
            .with_responder_resources(change.responder_resources.is_some())
            .with_initiator_depth(change.initiator_depth.is_some())
            .with_primary_path(change.route.is_some())
            .with_rnr_timer(change.rnr_timer.is_some())
            .with_qkey(change.qkey.is_some())
            .with_pkey_index(change.pkey_index.is_some())
            .with_remote_write(access)
            .with_remote_atomic(access)
            .with_remote_read(access)
            .with_alternate_path(change.alternate.is_some())
    }
}

impl QpContext {
    /// Sets the fields that no attribute changes.
    fn set_facts(&mut self, facts: &QpFacts, state: QpState) {
        let service = match facts.kind {
            QpType::Rc => 0,
            QpType::Uc => 1,
            QpType::Ud => 3,
            QpType::XrcInitiator | QpType::XrcTarget => 6,
            QpType::Smi | QpType::Gsi => 7,
        };
        self.set_state(STATES.iter().position(|&known| known == state).unwrap_or(0));
        self.set_service(service);
        self.set_log_receive_entries(facts.shape.receive.log_entries());
        self.set_receive_stride(facts.shape.receive.stride_code());
        self.set_log_send_entries(facts.shape.send.log_entries());
        self.set_send_stride(facts.shape.send.stride_code());
        self.set_uar(facts.uar);
        self.set_qpn(facts.qpn());
        self.set_send_cqn(facts.send_cqn);
        self.set_receive_cqn(facts.receive_cqn);
        self.set_has_srq(facts.srqn.is_some());
        self.set_has_no_credits(facts.srqn.is_some());
        self.set_srqn(facts.srqn.unwrap_or(0));
    }

    fn set_attributes(&mut self, change: &QpAttributes, granted: AccessFlags) {
        let depth =
            |depth: Option<u8>| PowerOfTwo(u32::from(depth.unwrap_or(0)).next_power_of_two());
        let migration = change.migration.unwrap_or(Migration::Migrated);
        if let Some(&(_, code)) = MIGRATIONS.iter().find(|known| known.0 == migration) {
            self.set_migration(code);
        }
        self.set_remote_qpn(change.remote_qpn.unwrap_or(0));
        self.set_initiator_depth(depth(change.initiator_depth));
        self.set_responder_resources(depth(change.responder_resources));
        self.set_retries(change.retries.unwrap_or(0));
        self.set_rnr_timer(change.rnr_timer.unwrap_or(0));
        self.set_send_psn(change.send_psn.unwrap_or(0));
        self.set_receive_psn(change.receive_psn.unwrap_or(0));
        self.set_qkey(change.qkey.unwrap_or(0));
        self.set_remote_read(granted.contains(Access::RemoteRead));
        self.set_remote_write(granted.contains(Access::RemoteWrite));
        self.set_remote_atomic(granted.contains(Access::RemoteAtomic));
    }

    /// Decodes the reply to a query. An attribute that makes no sense is left out.
    pub(super) fn attributes<C: DataPath>(&self, hca: &Hca<C>, facts: &QpFacts) -> QpAttributes {
        let (Paths { primary, alternate }, rnr_retries) = C::read_qp(self);
        let port =
            |path: &Address| Port::new(path.port()).filter(|_| path.port() <= hca.limits().ports);
        let route = |path: &Address| {
            let port = port(path).filter(|_| facts.is_connected())?;
            Some(path.route(port, C::decode_rate(hca, port, path.rate())))
        };
        let draining = self.state() == DRAINING;
        let migration = MIGRATIONS.iter().find(|known| known.1 == self.migration());
        let access = AccessFlags::empty()
            .with(Access::RemoteRead, self.remote_read())
            .with(Access::RemoteWrite, self.remote_write())
            .with(Access::RemoteAtomic, self.remote_atomic());
        QpAttributes {
            state: (STATES.get(self.state()).copied()).or(draining.then_some(QpState::SendDrained)),
            draining,
            access: Some(access),
            port: port(&primary),
            pkey_index: Some(primary.pkey_index()),
            qkey: Some(self.qkey()),
            route: route(&primary),
            alternate: route(&alternate).map(|route| AlternatePath {
                route,
                pkey_index: alternate.pkey_index(),
                timeout: alternate.timeout(),
            }),
            migration: migration.map(|known| known.0),
            mtu: Mtu::try_from(self.mtu()).ok(),
            remote_qpn: Some(self.remote_qpn()),
            send_psn: Some(self.send_psn()),
            receive_psn: Some(self.receive_psn()),
            timeout: Some(primary.timeout()),
            retries: Some(self.retries()),
            rnr_retries: Some(rnr_retries),
            rnr_timer: Some(self.rnr_timer()),
            initiator_depth: self.initiator_depth().0.try_into().ok(),
            responder_resources: self.responder_resources().0.try_into().ok(),
        }
    }
}
