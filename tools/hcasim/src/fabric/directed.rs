// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Directed-route SMPs at switches and stand-in hosts. An adapter leaves these to its driver.

use super::{End, Fabric};
use crate::mad::directed::*;
use crate::mad::Mad;
use crate::packet::{Lid, Lrh, Packet};

impl Fabric {
    pub(super) fn follow_directions(&mut self, end: End, lrh: Lrh, mut smp: Mad) {
        let (pointer, count) = (smp.get(HOP_POINTER) as usize, smp.get(HOP_COUNT) as usize);
        let is_switch = self.agent(end.node).is_switch();
        if count > MAX_HOPS || pointer > count + 1 {
            return;
        }
        if RETURNING.is_set(&smp.0) {
            if is_switch && pointer > 0 {
                self.step_back(end, smp, false);
            }
            return;
        }
        if pointer <= count {
            if pointer > 0 {
                smp.set(RETURN_PATH.nth(pointer), end.port);
            }
            smp.set(HOP_POINTER, pointer as u64 + 1);
            let dlid = Lid(smp.get(DLID) as u16);
            if pointer < count && is_switch {
                return self.pass_on(
                    end,
                    smp.get(INITIAL_PATH.nth(pointer + 1)) as u8,
                    &smp,
                    false,
                );
            } else if dlid != Lid::PERMISSIVE && is_switch {
                return self.route_by_lid(end, dlid, &smp, false);
            } else if pointer < count || dlid != Lid::PERMISSIVE {
                return;
            }
        }
        let Some(mut answer) = self.ask_agent(end, &smp) else {
            return;
        };
        answer.set(RETURNING, true);
        if pointer > count {
            self.route_by_lid(end, lrh.slid, &answer, true);
        } else {
            self.step_back(end, answer, true);
        }
    }

    /// Sends an answer one step towards the manager.
    fn step_back(&mut self, end: End, mut smp: Mad, is_new: bool) {
        let pointer = smp.get(HOP_POINTER) - 1;
        smp.set(HOP_POINTER, pointer);
        let slid = Lid(smp.get(SLID) as u16);
        if pointer > 0 {
            self.pass_on(
                end,
                smp.get(RETURN_PATH.nth(pointer as usize)) as u8,
                &smp,
                is_new,
            );
        } else if slid != Lid::PERMISSIVE {
            self.route_by_lid(end, slid, &smp, is_new);
        }
    }

    fn pass_on(&mut self, end: End, port: u8, smp: &Mad, is_new: bool) {
        let packet = Packet::smp(Lid::PERMISSIVE, Lid::PERMISSIVE, smp);
        if is_new {
            self.tap(&packet);
        }
        self.transmit(End { port, ..end }, packet, 0);
    }

    /// Sends an SMP along the part of its way that lies before or after the directed one.
    fn route_by_lid(&mut self, end: End, dlid: Lid, smp: &Mad, is_new: bool) {
        let own = End {
            port: self.agent(end.node).end_port(end.port),
            ..end
        };
        let packet = Packet::smp(self.port(own).lid(), dlid, smp);
        if is_new {
            self.send(own.node, own.port, packet);
        } else {
            self.relay(own, packet, 0);
        }
    }
}
