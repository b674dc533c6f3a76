// SPDX-License-Identifier: GPL-2.0

//! The states and attributes of a queue pair, and changes to them.

use super::{
    registration::below,
    AccessFlags,
    Config,
    QpType,
    Route, //
};
use crate::{
    ib::{
        Mtu,
        Port, //
    },
    macros::c_enum,
};
use kernel::prelude::*;
use rdma_bindings as bindings;

c_enum! {
    /// The state of a queue pair.
    pub enum QpState: ib_qp_state {
        /// It does nothing.
        Reset = IB_QPS_RESET,
        /// It takes receive requests.
        Init = IB_QPS_INIT,
        /// It receives.
        ReadyToReceive = IB_QPS_RTR,
        /// It sends and receives.
        ReadyToSend = IB_QPS_RTS,
        /// It starts no more send requests.
        SendDrained = IB_QPS_SQD,
        /// It flushes send requests, but still receives.
        SendError = IB_QPS_SQE,
        /// It flushes all requests.
        Error = IB_QPS_ERR,
    }
}

c_enum! {
    /// The state of automatic path migration.
    pub enum Migration: ib_mig_state {
        /// There is no alternate path to move to.
        Migrated = IB_MIG_MIGRATED,
        /// An alternate path is loaded, and the peer has yet to confirm its own.
        Rearm = IB_MIG_REARM,
        /// Both ends can move.
        Armed = IB_MIG_ARMED,
    }
}

/// The path that a connection can migrate to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AlternatePath {
    /// The route, with its port.
    pub route: Route,
    /// The entry of that port's P_Key table.
    pub pkey_index: u16,
    /// As [`QpAttributes::timeout`].
    pub timeout: u8,
}

/// Some attributes of a queue pair: those to change, or those that it has.
///
/// In a change, each is within its field's width and the device's limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpAttributes {
    /// The state.
    pub state: Option<QpState>,
    /// In a change to `SendDrained`: send an event when the queue has drained.
    /// In the answer to a query: the queue has not drained yet.
    pub draining: bool,
    /// What the peer may do.
    pub access: Option<AccessFlags>,
    /// The local port.
    pub port: Option<Port>,
    /// The entry of the port's P_Key table.
    pub pkey_index: Option<u16>,
    /// The key that datagrams must carry.
    pub qkey: Option<u32>,
    /// The route to the peer.
    pub route: Option<Route>,
    /// The path to migrate to.
    pub alternate: Option<AlternatePath>,
    /// The state of path migration.
    pub migration: Option<Migration>,
    /// The MTU of the path.
    pub mtu: Option<Mtu>,
    /// The peer's QP.
    pub remote_qpn: Option<u32>,
    /// The next packet sequence number to send.
    pub send_psn: Option<u32>,
    /// The next packet sequence number to expect.
    pub receive_psn: Option<u32>,
    /// The wait for an acknowledgement: 4.096 µs times two to this power, or for ever if 0.
    pub timeout: Option<u8>,
    /// The retries after a time-out.
    pub retries: Option<u8>,
    /// The retries after "receiver not ready", or for ever if 7.
    pub rnr_retries: Option<u8>,
    /// The code for how long the peer must wait after "receiver not ready".
    pub rnr_timer: Option<u8>,
    /// The reads and atomic operations that the QP may be waiting for.
    pub initiator_depth: Option<u8>,
    /// The reads and atomic operations that the QP can be answering.
    pub responder_resources: Option<u8>,
}

impl QpAttributes {
    pub(super) fn to_raw(self) -> bindings::ib_qp_attr {
        let state = self.state.unwrap_or(QpState::Reset) as u32;
        let mut raw = bindings::ib_qp_attr {
            qp_state: state,
            cur_qp_state: state,
            sq_draining: self.draining.into(),
            qp_access_flags: u32::from(self.access.unwrap_or_default()) as c_int,
            port_num: self.port.map_or(0, Port::number).into(),
            pkey_index: self.pkey_index.unwrap_or(0),
            qkey: self.qkey.unwrap_or(0),
            ah_attr: self.route.map(Route::to_raw).unwrap_or_default(),
            path_mig_state: self.migration.unwrap_or(Migration::Migrated) as u32,
            path_mtu: self.mtu.map_or(0, |mtu| mtu as u32),
            dest_qp_num: self.remote_qpn.unwrap_or(0),
            sq_psn: self.send_psn.unwrap_or(0),
            rq_psn: self.receive_psn.unwrap_or(0),
            timeout: self.timeout.unwrap_or(0),
            retry_cnt: self.retries.unwrap_or(0),
            rnr_retry: self.rnr_retries.unwrap_or(0),
            min_rnr_timer: self.rnr_timer.unwrap_or(0),
            max_rd_atomic: self.initiator_depth.unwrap_or(0),
            max_dest_rd_atomic: self.responder_resources.unwrap_or(0),
            ..Default::default()
        };
        if let Some(path) = self.alternate {
            raw.alt_ah_attr = path.route.to_raw();
            raw.alt_port_num = path.route.port.number().into();
            raw.alt_pkey_index = path.pkey_index;
            raw.alt_timeout = path.timeout;
        }
        raw
    }
}

/// A consumer's request to change a queue pair. It dereferences to the new attributes.
pub struct QpChange {
    attributes: QpAttributes,
    assumed_state: Option<QpState>,
    kind: QpType,
    mask: u32,
}

/// A move between two states, which may be the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transition {
    /// The state before.
    pub from: QpState,
    /// The state after.
    pub to: QpState,
}

impl QpChange {
    /// # Safety
    ///
    /// The fields of `raw` that `mask` names are valid, with the source GIDs of their routes.
    pub(super) unsafe fn from_raw(
        raw: *const bindings::ib_qp_attr,
        mask: u32,
        kind: QpType,
        config: &Config,
    ) -> Result<Self> {
        /// Converts a field if the mask names it. Kernel consumers leave the others uninitialised.
        macro_rules! given {
            ($bit:ident, $($field:ident),+ => $convert:expr) => {
                if mask & kernel::macros::paste!(bindings::[<ib_qp_attr_mask_IB_QP_ $bit>]) != 0 {
                    // SAFETY: The mask names the field.
                    $(let $field = unsafe { (*raw).$field };)+
                    Some($convert)
                } else {
                    None
                }
            };
        }

        if mask & !bindings::ib_qp_attr_mask_IB_QP_ATTR_STANDARD_BITS != 0 {
            return Err(EOPNOTSUPP);
        }
        let limits = &config.attributes;
        let depth = |depth: u8, limit| (u32::from(depth) <= limit).then_some(depth).ok_or(EINVAL);
        // SAFETY: Called only for routes that the mask names.
        let route = |route| unsafe { Route::from_raw(&route, config) };
        let pkeys = config.pkey_table_len;

        // A number that is too wide for its field is cut, since programs get away with that on
        // the other drivers.
        let attributes = QpAttributes {
            state: given!(STATE, qp_state => qp_state.try_into()?),
            draining: given!(EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify => en_sqd_async_notify != 0)
                .unwrap_or(false),
            access: given!(ACCESS_FLAGS, qp_access_flags =>
                AccessFlags::from_bits_truncate(qp_access_flags as u32)),
            port: given!(PORT, port_num => config.port(port_num)?),
            pkey_index: given!(PKEY_INDEX, pkey_index => below(pkey_index, pkeys.max(1))?),
            qkey: given!(QKEY, qkey => qkey),
            route: given!(AV, ah_attr => route(ah_attr)?),
            alternate: given!(ALT_PATH, alt_ah_attr, alt_pkey_index, alt_timeout => AlternatePath {
                route: route(alt_ah_attr)?,
                pkey_index: below(alt_pkey_index, pkeys)?,
                timeout: alt_timeout % 32,
            }),
            migration: given!(PATH_MIG_STATE, path_mig_state => path_mig_state.try_into()?),
            mtu: given!(PATH_MTU, path_mtu => path_mtu.try_into()?),
            remote_qpn: given!(DEST_QPN, dest_qp_num => dest_qp_num % (1 << 24)),
            send_psn: given!(SQ_PSN, sq_psn => sq_psn % (1 << 24)),
            receive_psn: given!(RQ_PSN, rq_psn => rq_psn % (1 << 24)),
            timeout: given!(TIMEOUT, timeout => timeout % 32),
            retries: given!(RETRY_CNT, retry_cnt => retry_cnt % 8),
            rnr_retries: given!(RNR_RETRY, rnr_retry => rnr_retry % 8),
            rnr_timer: given!(MIN_RNR_TIMER, min_rnr_timer => min_rnr_timer % 32),
            initiator_depth: given!(MAX_QP_RD_ATOMIC, max_rd_atomic =>
                depth(max_rd_atomic, limits.max_initiator_depth)?),
            responder_resources: given!(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic =>
                depth(max_dest_rd_atomic, limits.max_responder_resources)?),
        };
        Ok(Self {
            attributes,
            assumed_state: given!(CUR_STATE, cur_qp_state => cur_qp_state.try_into()?),
            kind,
            mask,
        })
    }

    /// Returns the move that the change makes of a QP last known to be in `current`.
    ///
    /// Fails unless InfiniBand allows that move with exactly these attributes.
    pub fn transition(&self, current: QpState) -> Result<Transition> {
        let from = self.assumed_state.unwrap_or(current);
        let to = self.state.unwrap_or(from);
        // SAFETY: The states and the type are in range, so they index the core's table.
        let allowed = unsafe {
            bindings::ib_modify_qp_is_ok(from as u32, to as u32, self.kind as u32, self.mask)
        };
        allowed.then_some(Transition { from, to }).ok_or(EINVAL)
    }
}

impl core::ops::Deref for QpChange {
    type Target = QpAttributes;

    fn deref(&self) -> &QpAttributes {
        &self.attributes
    }
}

#[kunit_tests(rdma_qp_state)]
mod tests {
    use super::*;
    use crate::{
        ib::{
            Lid,
            Rate, //
        },
        verbs::{
            Access,
            DeviceEvents,
            UserLibrary, //
        },
    };

    const TO_RTR: u32 = bindings::ib_qp_attr_mask_IB_QP_STATE
        | bindings::ib_qp_attr_mask_IB_QP_AV
        | bindings::ib_qp_attr_mask_IB_QP_PATH_MTU
        | bindings::ib_qp_attr_mask_IB_QP_DEST_QPN
        | bindings::ib_qp_attr_mask_IB_QP_RQ_PSN;

    fn to_rtr() -> QpAttributes {
        QpAttributes {
            state: Some(QpState::ReadyToReceive),
            route: Some(Route {
                port: Port::FIRST,
                lid: Lid(5),
                service_level: 15,
                path_bits: 1,
                rate: Rate::UNLIMITED,
                global: None,
            }),
            mtu: Some(Mtu::Bytes2048),
            remote_qpn: Some(0xff_ffff),
            receive_psn: Some(7),
            ..Default::default()
        }
    }

    fn parse(raw: &bindings::ib_qp_attr, mask: u32, kind: QpType) -> Result<QpChange> {
        let config = Config {
            module: kernel::module::this_module::<crate::LocalModule>(),
            name: "test",
            library: UserLibrary::Other,
            abi_version: 1,
            node_guid: Default::default(),
            node_description: [0; 64],
            hca_type: c"".try_into()?,
            board_id: c"".try_into()?,
            ports: 2,
            gid_table_len: 1,
            pkey_table_len: 1,
            completion_vectors: 1,
            attributes: Default::default(),
            counters: Default::default(),
            events: DeviceEvents::new()?,
        };
        // SAFETY: Every field is initialised, and no route has a source GID.
        unsafe { QpChange::from_raw(raw, mask, kind, &config) }
    }

    #[test]
    fn only_masked_attributes_are_taken() -> Result {
        let mut raw = to_rtr().to_raw();
        raw.qp_access_flags = Access::RemoteWrite as c_int;
        raw.retry_cnt = 200;
        assert_eq!(*parse(&raw, TO_RTR, QpType::Uc)?, to_rtr());
        Ok(())
    }

    #[test]
    fn values_out_of_range_are_refused() {
        let spoilers: [fn(&mut bindings::ib_qp_attr); 3] = [
            |raw| raw.qp_state = 7,
            |raw| raw.path_mtu = 6,
            |raw| raw.ah_attr.port_num = 3,
        ];
        for spoil in spoilers {
            let mut raw = to_rtr().to_raw();
            spoil(&mut raw);
            assert_eq!(parse(&raw, TO_RTR, QpType::Uc).err(), Some(EINVAL));
        }
    }

    #[test]
    fn numbers_are_cut_to_their_fields() -> Result {
        let mut raw = to_rtr().to_raw();
        raw.dest_qp_num |= 1 << 24;
        raw.ah_attr.sl |= 16;
        assert_eq!(*parse(&raw, TO_RTR, QpType::Uc)?, to_rtr());
        Ok(())
    }

    #[test]
    fn transition_needs_the_right_state_and_attributes() -> Result {
        let raw = to_rtr().to_raw();
        let change = parse(&raw, TO_RTR, QpType::Uc)?;
        assert_eq!(
            change.transition(QpState::Init)?.to,
            QpState::ReadyToReceive
        );
        assert!(change.transition(QpState::Reset).is_err());
        let reliable = parse(&raw, TO_RTR, QpType::Rc)?;
        assert!(reliable.transition(QpState::Init).is_err());
        Ok(())
    }
}
