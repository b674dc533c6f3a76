// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One port: its PortInfo, its tables and its counters.

use super::performance::{Counter, Counters};
use super::port_info::*;
use super::speed::Speeds;
use super::NodeSpec;
use crate::bits::Field;
use crate::mad::{self, method, Block, Mad, Refusal};
use crate::packet::{Gid, Lid, DEFAULT_PKEY};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortState {
    Down = 1,
    Init = 2,
    Armed = 3,
    Active = 4,
}

const POLLING: u64 = 2;
const DISABLED: u64 = 3;
const LINK_UP: u64 = 5;

const WIDTH_1X: u8 = 1;
const WIDTH_4X: u8 = 2;
const MTU_256: u8 = 1;
const MTU_4096: u8 = 5;
const ONE_VL: u8 = 1;
const EIGHT_VLS: u8 = 4;
const DEFAULT_GID_PREFIX: u64 = 0xfe80 << 48;
const FULL_MEMBER: u16 = 0x8000;
/// Means "all that are supported", in a Set of the enabled widths or speeds.
const ALL_WIDTHS: u64 = 0xff;
const ALL_SPEEDS: u64 = 0xf;

pub struct Port {
    info: Block,
    /// Whether the node lets the link train.
    pub(crate) open: bool,
    /// False on a switch's external port.
    has_lid: bool,
    /// Both tables are stored only as far as they have been written.
    pub(super) guids: Vec<u64>,
    pub(super) pkeys: Vec<u16>,
    /// By input port. A missing table maps every SL to VL 0.
    pub(super) sl_to_vl: BTreeMap<u8, u64>,
    pub(super) vl_arbitration: BTreeMap<u16, Block>,
    /// When M_Key protection lapses, unless the manager shows the key first.
    lease_ends: Option<Duration>,
    pub(super) counters: Counters,
    pub speeds: Speeds,
}

impl Port {
    pub(super) fn new(spec: &NodeSpec, guid: u64) -> Self {
        let mut info = [0; 64];
        GID_PREFIX.set(&mut info, DEFAULT_GID_PREFIX);
        CAPABILITY_MASK.set(&mut info, spec.capability_mask);
        let initial = [
            (WIDTH_ENABLED, WIDTH_1X | WIDTH_4X),
            (WIDTH_SUPPORTED, WIDTH_1X | WIDTH_4X),
            (WIDTH_ACTIVE, WIDTH_4X),
            (STATE, PortState::Down as u8),
            (PHYSICAL_STATE, POLLING as u8),
            (LINK_DOWN_DEFAULT, POLLING as u8),
            (NEIGHBOR_MTU, MTU_256),
            (MTU_CAP, MTU_4096),
            (VL_CAP, EIGHT_VLS),
            (OPERATIONAL_VLS, ONE_VL),
            (VL_ARBITRATION_HIGH_CAP, 8),
            (VL_ARBITRATION_LOW_CAP, 8),
            (GUID_CAP, spec.guids),
            (RESPONSE_TIME, 16),
        ];
        initial
            .into_iter()
            .for_each(|(field, value)| field.set(&mut info, value));
        let mut port = Self {
            info,
            open: false,
            has_lid: true,
            guids: vec![guid],
            pkeys: vec![DEFAULT_PKEY],
            sl_to_vl: BTreeMap::new(),
            vl_arbitration: BTreeMap::new(),
            lease_ends: None,
            counters: Counters::default(),
            speeds: Speeds::new(spec.speeds),
        };
        port.describe_speeds();
        port
    }

    /// A switch's port 0 has no link, and is always up.
    pub(super) fn become_management_port(&mut self) {
        self.set_link(Some(self.enabled_speeds()));
        self.put(STATE, PortState::Active as u8);
        self.put(NEIGHBOR_MTU, MTU_4096);
    }

    pub(super) fn become_external_port(&mut self) {
        self.has_lid = false;
        [GID_PREFIX, CAPABILITY_MASK, GUID_CAP]
            .into_iter()
            .for_each(|field| self.put(field, 0u8));
    }

    /// Any field of PortInfo.
    pub fn get(&self, field: Field) -> u64 {
        field.get(&self.info)
    }

    pub(crate) fn put(&mut self, field: Field, value: impl Into<u64>) {
        field.set(&mut self.info, value);
    }

    pub(super) fn info(&self) -> Block {
        self.info
    }

    pub fn state(&self) -> PortState {
        match self.get(STATE) {
            2 => PortState::Init,
            3 => PortState::Armed,
            4 => PortState::Active,
            _ => PortState::Down,
        }
    }

    pub fn lid(&self) -> Lid {
        Lid(self.get(LID) as u16)
    }

    pub fn lmc(&self) -> u8 {
        self.get(LMC) as u8
    }

    pub fn has_lid(&self, lid: Lid) -> bool {
        self.lid() != Lid(0) && lid.0 >> self.lmc() == self.lid().0 >> self.lmc()
    }

    pub fn sm_lid(&self) -> Lid {
        Lid(self.get(SM_LID) as u16)
    }

    pub fn capability_mask(&self) -> u32 {
        self.get(CAPABILITY_MASK) as u32
    }

    /// The largest payload that the link carries, in bytes.
    pub fn mtu(&self) -> usize {
        128 << self.get(NEIGHBOR_MTU)
    }

    /// Sets MTUCap and VLCap, both as PortInfo encodes them.
    pub fn set_limits(&mut self, mtu_cap: u8, vl_cap: u8) {
        self.put(MTU_CAP, mtu_cap);
        self.put(VL_CAP, vl_cap);
        self.put(NEIGHBOR_MTU, self.get(NEIGHBOR_MTU).min(mtu_cap.into()));
        self.put(
            OPERATIONAL_VLS,
            self.get(OPERATIONAL_VLS).min(vl_cap.into()),
        );
    }

    pub fn guid(&self) -> u64 {
        self.guids[0]
    }

    pub fn set_guid(&mut self, guid: u64) {
        self.guids[0] = guid;
    }

    pub fn gid(&self, index: usize) -> Gid {
        let guid = self.guids.get(index).copied().unwrap_or(0);
        ((u128::from(self.get(GID_PREFIX)) << 64) | u128::from(guid)).to_be_bytes()
    }

    pub fn has_gid(&self, gid: &Gid) -> bool {
        let gid = u128::from_be_bytes(*gid);
        let (prefix, guid) = ((gid >> 64) as u64, gid as u64);
        [self.get(GID_PREFIX), DEFAULT_GID_PREFIX].contains(&prefix)
            && guid != 0
            && self.guids.contains(&guid)
    }

    pub fn pkey(&self, index: usize) -> u16 {
        self.pkeys.get(index).copied().unwrap_or(0)
    }

    /// The index of an entry that admits a packet with `pkey`: one in the same partition, where
    /// at least one of the two is a full member.
    pub fn find_pkey(&self, pkey: u16) -> Option<usize> {
        let admits =
            |&own: &u16| own | FULL_MEMBER == pkey | FULL_MEMBER && (own | pkey) & FULL_MEMBER != 0;
        self.pkeys
            .iter()
            .position(admits)
            .filter(|_| pkey & !FULL_MEMBER != 0)
    }

    /// Whether a switch port that enforces partitions in the given direction stops `pkey`. A
    /// limited member may send, but not as a full one, and may not hear from its like.
    pub(crate) fn filters(&self, pkey: u16, inbound: bool) -> bool {
        let passes = if inbound {
            self.pkeys
                .iter()
                .any(|&own| own == pkey || own == pkey | FULL_MEMBER)
        } else {
            self.find_pkey(pkey).is_some()
        };
        !passes
            && self.get(if inbound {
                ENFORCE_INBOUND
            } else {
                ENFORCE_OUTBOUND
            }) != 0
    }

    /// The lane for a packet from `input` (0 on a host), if that lane is in use.
    pub fn lane(&self, input: u8, sl: u8) -> Option<u8> {
        let table = self
            .sl_to_vl
            .get(&input)
            .copied()
            .unwrap_or(0)
            .to_be_bytes();
        let lane = Field::bits(0, 4).nth(usize::from(sl % 16)).get(&table);
        let lanes = (1 << self.get(OPERATIONAL_VLS) >> 1).min(15);
        (lane < lanes).then_some(lane as u8)
    }

    fn bump(&mut self, field: Field) {
        self.put(field, (self.get(field) + 1).min(field.max()));
    }

    pub fn count_bad_pkey(&mut self) {
        self.bump(P_KEY_VIOLATIONS);
    }

    pub fn count_bad_qkey(&mut self) {
        self.bump(Q_KEY_VIOLATIONS);
    }

    pub fn reset_qkey_violations(&mut self) {
        self.put(Q_KEY_VIOLATIONS, 0u8);
    }

    pub(crate) fn count(&mut self, counter: Counter, amount: u64) {
        self.counters[counter as usize] += amount;
    }

    /// The speeds at which the port would train now.
    pub(crate) fn offered_speeds(&self) -> u8 {
        if self.open && self.get(PHYSICAL_STATE) != DISABLED {
            self.enabled_speeds()
        } else {
            0
        }
    }

    /// Brings the link up at the best of some speeds, or takes it down.
    pub(crate) fn set_link(&mut self, speeds: Option<u8>) {
        if let Some(speeds) = speeds {
            self.run_at(speeds);
            self.put(STATE, PortState::Init as u8);
            self.put(PHYSICAL_STATE, LINK_UP);
            return;
        }
        self.count(Counter::LinkDowned, 1);
        self.put(STATE, PortState::Down as u8);
        if self.get(PHYSICAL_STATE) != DISABLED {
            self.put(PHYSICAL_STATE, POLLING);
        }
    }

    /// `None` if the request must be dropped; otherwise whether it may see the M_Key.
    pub(super) fn check_m_key(&mut self, request: &Mad, now: Duration) -> Option<bool> {
        if self.lease_ends.take_if(|ends| *ends <= now).is_some() {
            self.put(M_KEY_PROTECTION, 0u8);
        }
        if self.get(M_KEY) == 0 || self.get(M_KEY) == request.get(mad::M_KEY) {
            self.lease_ends = None;
            return Some(true);
        }
        let protection = self.get(M_KEY_PROTECTION);
        if request.method() == method::GET && protection < 2 {
            return Some(protection == 0);
        }
        self.bump(M_KEY_VIOLATIONS);
        let lease = self.get(M_KEY_LEASE);
        if lease != 0 {
            self.lease_ends
                .get_or_insert(now + Duration::from_secs(lease));
        }
        None
    }

    fn accepts(&self, new: &Block) -> bool {
        let within = |field: Field, all, supported| {
            field.get(new) == all || field.get(new) & !self.get(supported) == 0
        };
        let state_follows = match STATE.get(new) {
            0 | 1 => true,
            3 | 4 => STATE.get(new) == self.get(STATE) + 1,
            _ => false,
        };
        let unicast =
            |field: Field| !self.has_lid || Lid(field.get(new) as u16) < Lid::FIRST_MULTICAST;
        state_follows
            && unicast(LID)
            && unicast(SM_LID)
            && PHYSICAL_STATE.get(new) <= DISABLED
            && LINK_DOWN_DEFAULT.get(new) <= POLLING
            && within(WIDTH_ENABLED, ALL_WIDTHS, WIDTH_SUPPORTED)
            && within(SPEED_ENABLED, ALL_SPEEDS, SPEED_SUPPORTED)
            && NEIGHBOR_MTU.get(new) <= self.get(MTU_CAP)
            && OPERATIONAL_VLS.get(new) <= self.get(VL_CAP)
    }

    /// Applies a Set to a switch's port 0, which ignores all that concerns a link.
    pub(super) fn set_management_info(&mut self, new: &Block) -> Result<(), Refusal> {
        if Lid(LID.get(new) as u16) >= Lid::FIRST_MULTICAST {
            return Err(Refusal::BadValue);
        }
        END_SETTINGS
            .iter()
            .for_each(|field| field.copy(new, &mut self.info));
        Ok(())
    }

    /// Applies a Set, and says whether the link must train again.
    pub(super) fn set_info(&mut self, new: &Block) -> Result<bool, Refusal> {
        if !self.accepts(new) {
            return Err(Refusal::BadValue);
        }
        let settings = if self.has_lid {
            END_SETTINGS
        } else {
            EXTERNAL_SETTINGS
        };
        settings
            .iter()
            .chain(LINK_SETTINGS)
            .for_each(|field| field.copy(new, &mut self.info));
        // In the remaining fields, zero means no change.
        let given = |field: &Field| field.is_set(new);
        for field in [LINK_DOWN_DEFAULT, NEIGHBOR_MTU, OPERATIONAL_VLS]
            .into_iter()
            .filter(given)
        {
            field.copy(new, &mut self.info);
        }
        for (enabled, supported) in [
            (WIDTH_ENABLED, WIDTH_SUPPORTED),
            (SPEED_ENABLED, SPEED_SUPPORTED),
        ] {
            if given(&enabled) {
                self.put(enabled, enabled.get(new) & self.get(supported));
            }
        }
        if STATE.get(new) > PortState::Init as u64 {
            STATE.copy(new, &mut self.info);
        }
        if given(&PHYSICAL_STATE) {
            self.put(PHYSICAL_STATE, PHYSICAL_STATE.get(new).max(POLLING));
        }
        Ok(given(&PHYSICAL_STATE) || STATE.get(new) == PortState::Down as u64)
    }
}
