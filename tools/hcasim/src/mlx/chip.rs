// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What sets one chip apart from another.

use super::command::Command;
use super::cq::{Completion, CqSetup};
use super::eq::EqSetup;
use super::error::{require, Result};
use super::memory::{Pages, Ring, Tables};
use super::multicast::Member;
use super::qp::{QpLayout, Queues};
use super::srq::SrqSetup;
use super::{Card, Hca};
use crate::agent::NodeSpec;
use crate::device::Context;
use crate::pci::{Bar, Capability, Description};

pub const PAGE_SHIFT: u8 = 12;
pub const PAGE_SIZE: u64 = 1 << PAGE_SHIFT;
pub const CONTROL_BAR: u8 = 0;
pub const CONTROL_BAR_SIZE: u64 = 1 << 20;
pub const UAR_BAR: u8 = 2;
const UAR_BAR_SIZE: u64 = 8 << 20;

/// The size of a CQE and of an EQE. In a slot of twice this size, it is the second half.
pub const LOG_ENTRY_SIZE: u8 = 5;
pub type Entry = [u8; 1 << LOG_ENTRY_SIZE];

/// The objects of one kind. Counts are powers of two.
#[derive(Clone, Copy)]
pub struct Quota {
    pub max: u32,
    /// The firmware keeps the lowest numbers for itself.
    pub reserved: u32,
    /// The bytes of context memory that each takes.
    pub entry_size: u64,
}

/// How the owner bit of a CQE or EQE works.
#[derive(Clone, Copy, PartialEq)]
pub enum Ownership {
    /// The card writes the parity of the lap, and prepares new rings itself.
    Laps,
    /// The card clears the bit, and the driver sets it to give the entry back.
    HandedBack,
}

/// The families of chips, each with all the features of those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Generation {
    InfiniHost,
    ConnectX,
    ConnectX2,
    ConnectX3,
}

impl Card {
    /// Whether the features that came with `generation` are there. Old firmware on a later ConnectX
    /// has only those of the generation before.
    pub(super) fn is_at_least(&self, generation: Generation) -> bool {
        let own = self.chip.spec().generation;
        own > generation
            || own == generation && (own <= Generation::ConnectX || !self.faults.old_firmware)
    }

    /// Refuses a command that came with a later generation.
    pub(super) fn check_generation(&self, generation: Generation) -> Result {
        require!(
            self.is_at_least(generation),
            BadOpcode,
            "this firmware lacks the command"
        );
        Ok(())
    }
}

/// Major, minor and sub-minor.
pub type Version = [u16; 3];

/// A chip's identity and limits.
#[derive(Clone, Copy)]
pub struct Spec {
    pub name: &'static str,
    pub board_id: &'static [u8; 16],
    pub device_id: u16,
    pub revision: u8,
    pub generation: Generation,
    pub firmware: Version,
    pub old_firmware: Version,
    pub firmware_pages: u64,
    pub ports: u8,
    pub gids: u16,
    pub pkeys: u16,
    /// As PortInfo encodes it.
    pub mtu: u8,
    /// A mask of [`crate::agent::speed`]s.
    pub speeds: u8,
    pub msix_vectors: u16,
    /// Hermon's toggle, ownership register and flash semaphore.
    pub handshakes: bool,
    pub ownership: Ownership,
    /// The bits of a consumer index that a driver reports.
    pub index_mask: u32,
    pub max_icm: u64,
    pub qps: Quota,
    pub srqs: Quota,
    pub cqs: Quota,
    pub eqs: Quota,
    pub mpts: Quota,
    pub reserved_mtts: u64,
    pub reserved_pds: u32,
    pub reserved_uars: u32,
    pub uars: u32,
    /// The lowest UAR that a CQ, QP or SRQ may use.
    pub first_uar: u32,
    pub max_wqes: u32,
    pub max_cqes: u32,
    pub max_sges: u8,
    pub max_send_wqe: u16,
    pub max_receive_wqe: u16,
    /// The L_Key that stands for bus addresses, in QPs that may use it.
    pub reserved_lkey: Option<u32>,
}

impl Spec {
    pub fn pci(&self) -> Description {
        let bar = |index, size, prefetchable| Bar {
            index,
            size,
            is_64_bit: true,
            prefetchable,
        };
        let vectors = self.msix_vectors;
        Description {
            vendor: 0x15b3,
            device: self.device_id,
            revision: self.revision,
            // A network controller, or an InfiniBand one.
            class: if self.generation == Generation::ConnectX3 {
                0x02_8000
            } else {
                0x0c_0600
            },
            bars: vec![
                bar(CONTROL_BAR, CONTROL_BAR_SIZE, false),
                bar(UAR_BAR, UAR_BAR_SIZE, true),
            ],
            capabilities: vec![
                (0x40, Capability::PowerManagement),
                (0x48, Capability::Vpd(self.product_data())),
                (
                    0x9c,
                    Capability::MsiX {
                        vectors,
                        bar: CONTROL_BAR,
                        table: 0x7c000,
                        pending: 0x7d000,
                    },
                ),
                (0x60, Capability::Express),
            ],
        }
    }

    /// An identifier string, then the end tag.
    fn product_data(&self) -> Vec<u8> {
        [
            &[0x82, self.name.len() as u8, 0],
            self.name.as_bytes(),
            &[0x78],
        ]
        .concat()
    }

    pub fn node(&self) -> NodeSpec {
        NodeSpec {
            ports: self.ports,
            device_id: self.device_id,
            revision: self.revision.into(),
            pkeys: self.pkeys,
            guids: self.gids as u8,
            speeds: self.speeds,
            // Traps, SL mapping, a system image GUID, capability notices and client reregistration.
            capability_mask: 0x0240_0848,
            description: self.name.into(),
        }
    }
}

/// Layouts and doorbells. Methods that take a context from a mailbox also check it.
pub trait Chip: Send + Sync {
    fn spec(&self) -> &'static Spec;

    /// The commands that this chip alone has, or has in a form of its own.
    fn commands(&self) -> &'static [Command];

    /// Reads the mailbox of INIT_HCA.
    fn tables(&self, card: &Card, mailbox: &[u8]) -> Result<Tables>;

    /// Checks memory that the driver maps as context memory or gives to the firmware.
    fn check_new_memory(&self, _cx: &Context, _card: &Card, _address: u64, _size: u64) -> Result {
        Ok(())
    }

    /// The ICM address of the MTT that a context or command names as `address`.
    fn mtt_address(&self, tables: &Tables, address: u64) -> u64;

    /// The pages behind an MPT entry.
    fn region_pages(&self, tables: &Tables, entry: &[u8]) -> Pages;

    fn eq(&self, cx: &Context, card: &Card, number: u32, context: &[u8]) -> Result<EqSetup>;

    fn cq(&self, card: &Card, number: u32, context: &[u8]) -> Result<CqSetup>;

    /// The ring that a CQ moves to when it is resized.
    fn resized_cq(&self, card: &Card, old: &Ring, context: &[u8]) -> Result<Ring>;

    /// A CQE, but for its owner bit.
    fn cqe(&self, card: &Card, completion: &Completion) -> Entry;

    /// Whether an arm record asks for an event, and with which sequence number.
    fn armed_sequence(&self, record: &[u8]) -> Option<u8>;

    fn srq(&self, card: &Card, number: u32, context: &[u8]) -> Result<SrqSetup>;

    /// The index of the SRQ WQE that follows `wqe`.
    fn next_in_srq(&self, ring: &Ring, wqe: &[u8]) -> u32;

    fn qp_layout(&self) -> &'static QpLayout;

    /// The queues of a QP that leaves RESET.
    fn queues(&self, cx: &Context, card: &Card, number: u32, context: &[u8]) -> Result<Queues>;

    /// The port of a QP's primary path.
    fn qp_port(&self, context: &[u8]) -> u8;

    /// Checks the address vector in a UD WQE.
    fn check_address_vector(&self, _vector: &[u8]) -> Result {
        Ok(())
    }

    fn group_members(&self, entry: &[u8]) -> Result<Vec<Member>>;

    /// A write to BAR0 outside the registers that the chips share.
    fn write_control(&self, hca: &mut Hca, cx: &mut Context, offset: u64, data: &[u8]) -> Result;

    fn write_uar(&self, hca: &mut Hca, cx: &mut Context, offset: u64, data: &[u8]) -> Result;
}
