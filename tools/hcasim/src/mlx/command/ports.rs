// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ports, and the way to their management agents.

use super::Request;
use crate::agent::{speed, Origin, PortState};
use crate::device::Context;
use crate::mad::Mad;
use crate::mlx::error::{refusal, require, Error, Result};
use crate::mlx::faults::Link;
use crate::mlx::field::{byte, half, Field};
use crate::mlx::Hca;

const IGNORE_M_KEY: u8 = 1;
const MAD_CLASS: Field = byte(1);
const SUBNET_CLASS: u64 = 0x01;
const MAD_ATTRIBUTE: Field = half(16);
const PORT_INFO: u64 = 0x15;
const PORT_INFO_SPEED: Field = Field::bits((64 + 35) * 8, 4);
const DOUBLE_RATE: u8 = 2;

impl Hca {
    /// The port that a command's input modifier names.
    pub(in crate::mlx) fn port(&self, request: &Request) -> Result<u8> {
        self.check_port(request.modifier as u8)
    }

    pub(in crate::mlx) fn check_port(&self, port: u8) -> Result<u8> {
        require!(
            (1..=self.card.chip.spec().ports).contains(&port),
            "there is no port {port}"
        );
        Ok(port)
    }

    pub(in crate::mlx) fn open_port(&mut self, cx: &mut Context, request: &Request) -> Result {
        let port = self.port(request)?;
        self.firmware.open_ports.insert(port);
        let faults = &self.card.faults;
        cx.agent_mut().port_mut(port).speeds.possible = faults.speed.map_or(u8::MAX, speed::up_to);
        cx.set_port_open(port, faults.link(port) == Link::InfiniBand);
        Ok(())
    }

    pub(super) fn close_port(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let port = self.port(request)?;
        self.firmware.open_ports.remove(&port);
        cx.set_port_open(port, false);
        Ok(())
    }

    /// The part of SET_PORT and SET_IB that the chips share.
    pub(in crate::mlx) fn set_port(
        &self,
        cx: &mut Context,
        port: u8,
        reset_qkey_violations: bool,
        capabilities: u32,
    ) {
        if reset_qkey_violations {
            cx.agent_mut().port_mut(port).reset_qkey_violations();
        }
        // A driver can add to the firmware's own capabilities, but cannot remove them.
        cx.set_capability_mask(
            port,
            capabilities | self.card.chip.spec().node().capability_mask,
        );
    }

    pub(super) fn mad_ifc(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        // iPXE asks a Sinai about a second port, and copes with the refusal.
        let port = self.port(request).map_err(|error| Error {
            violation: !self.card.faults.ipxe,
            ..error
        })?;
        let origin = Origin {
            check_m_key: request.variant & IGNORE_M_KEY == 0,
        };
        let mad = Mad(request.inbox(cx)?);
        let answer = self.card.manage(cx, port, &mad, origin);
        let Mad(mut answer) =
            answer.ok_or_else(|| refusal!(BadPacket, "the agent drops this MAD"))?;
        // Hermon reports a speed that means nothing for a link that is down.
        if self.card.chip.spec().handshakes
            && (MAD_CLASS.get(&answer), MAD_ATTRIBUTE.get(&answer)) == (SUBNET_CLASS, PORT_INFO)
            && cx.agent().port(port).state() == PortState::Down
        {
            PORT_INFO_SPEED.set(&mut answer, DOUBLE_RATE);
        }
        request.outbox(cx, &answer)
    }
}
