// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Hermon's commands for its ports. A port that is Ethernet carries nothing.

use super::capabilities::{interface_revision, NEW_PORT_COMMANDS};
use super::SPEC;
use crate::device::Context;
use crate::mlx::chip::Generation;
use crate::mlx::command::{Request, REPORT_SIZE};
use crate::mlx::error::{refusal, require, Result};
use crate::mlx::faults::Link;
use crate::mlx::field::{bit, bits, byte, compose, half, quad, word, Field, Narrow};
use crate::mlx::{Card, Hca};

const INFINIBAND: u64 = 1;
const ETHERNET: u64 = 2;

/// The link types that a port supports. With both, it senses which its cable carries.
fn link_types(card: &Card, port: u8) -> u64 {
    match card.faults.link(port) {
        Link::Ethernet => ETHERNET,
        Link::InfiniBand if !card.is_at_least(Generation::ConnectX2) => INFINIBAND,
        Link::InfiniBand | Link::EthernetCable => INFINIBAND | ETHERNET,
    }
}

pub(super) fn knows_ethernet(card: &Card) -> bool {
    (1..=SPEC.ports).any(|port| link_types(card, port) & ETHERNET != 0)
}

pub fn sense_port(hca: &mut Hca, _: &mut Context, request: &mut Request) -> Result {
    require!(
        knows_ethernet(&hca.card),
        BadOpcode,
        "the ports are InfiniBand only"
    );
    request.output = match hca.card.faults.link(hca.port(request)?) {
        Link::InfiniBand => INFINIBAND,
        Link::Ethernet | Link::EthernetCable => ETHERNET,
    };
    Ok(())
}

pub fn query_port(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    require!(
        interface_revision(hca) >= NEW_PORT_COMMANDS,
        BadOpcode,
        "interface revision 2 lacks this command"
    );
    let port = hca.port(request)?;
    let (types, guid) = (link_types(&hca.card, port), cx.agent().port(port).guid());
    let report: [u8; REPORT_SIZE] = compose(&[
        (bits(0, 25, 24), types),
        // The port senses its type by default.
        (bit(0, 28), (types == INFINIBAND | ETHERNET).into()),
        // Ethernet's MTU, and a MAC address from the two ends of the GUID.
        (half(0x02), 9600),
        (quad(0x10), (guid >> 40 << 24) | (guid & 0xff_ffff)),
        // InfiniBand's MTU, widths, GIDs, P_Keys, VLANs, MACs and VLs.
        (byte(0x01), SPEC.mtu.into()),
        (byte(0x06), 0b11),
        (bits(0x04, 7, 4), SPEC.gids.ilog2().into()),
        (bits(0x04, 3, 0), SPEC.pkeys.ilog2().into()),
        (byte(0x0a), 0x77),
        (byte(0x0b), 8),
    ]);
    request.outbox(cx, &report)
}

pub fn init_port(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    if interface_revision(hca) < NEW_PORT_COMMANDS {
        let mailbox = request
            .inbox::<8>(cx)
            .map_err(|error| error.blame("interface revision 2 needs a mailbox"))?;
        let mtu = half(4).u16(&mailbox);
        require!(
            mtu.is_power_of_two() && (256..=4096).contains(&mtu),
            "an MTU of {mtu} bytes"
        );
    }
    hca.open_port(cx, request)
}

pub fn set_port(hca: &mut Hca, cx: &mut Context, request: &mut Request) -> Result {
    const CHANGES_MTU: Field = bit(0, 22);
    const CHANGES_LANES: Field = bit(0, 21);
    const MTU: Field = bits(0, 15, 12);
    const LANES: Field = bits(0, 7, 4);
    /// The port's buffers hold this many lanes at the largest MTU.
    const LANES_AT_LARGEST_MTU: u8 = 4;
    let (port, mailbox) = (hca.port(request)?, request.inbox::<12>(cx)?);
    if request.variant != 0 {
        require!(
            hca.card.faults.link(port) != Link::InfiniBand,
            BadOpcode,
            "the port is InfiniBand"
        );
        return Ok(());
    }
    if interface_revision(hca) < NEW_PORT_COMMANDS {
        hca.set_port(cx, port, bit(0, 30).is_set(&mailbox), word(8).u32(&mailbox));
        return Ok(());
    }
    if CHANGES_MTU.is_set(&mailbox) && CHANGES_LANES.is_set(&mailbox) {
        let (mtu, lanes) = (MTU.u8(&mailbox), LANES.u8(&mailbox));
        require!(
            (1..=SPEC.mtu).contains(&mtu) && lanes.is_power_of_two(),
            "MTU code {mtu} with {lanes} VLs"
        );
        if mtu == SPEC.mtu && lanes > LANES_AT_LARGEST_MTU {
            return Err(refusal!(ExceedsLimit, "{lanes} VLs do not fit at this MTU"));
        }
        cx.agent_mut()
            .port_mut(port)
            .set_limits(mtu, lanes.ilog2() as u8 + 1);
    }
    hca.set_port(cx, port, bit(0, 0).is_set(&mailbox), word(4).u32(&mailbox));
    Ok(())
}
