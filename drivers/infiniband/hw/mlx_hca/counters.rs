// SPDX-License-Identifier: GPL-2.0

//! The firmware's counts of transport errors.

use kernel::prelude::*;
use rdma::{ib::Port, verbs::Counters};

use crate::{
    command::{Command, Mailbox},
    Chip, Hca,
};

/// This variant reads the errors of the transport and of the channel interface.
const DIAG_RPRT: Command<(), Mailbox<[u32; 128]>> = Command::new("DIAG_RPRT", 0x30).op_mod(2);

/// The name of a counter, and its offset in the firmware's report.
pub type Counter = (&'static str, usize);

/// What both families count. `rq` is the responder, and `sq` the requester.
const OF_TRAFFIC: &[Counter] = &[
    ("rq_num_lle", 0x00),
    ("sq_num_lle", 0x04),
    ("rq_num_lqpoe", 0x08),
    ("sq_num_lqpoe", 0x0c),
    ("rq_num_lpe", 0x18),
    ("sq_num_lpe", 0x1c),
    ("rq_num_wrfe", 0x20),
    ("sq_num_wrfe", 0x24),
    ("sq_num_mwbe", 0x2c),
    ("sq_num_bre", 0x34),
    ("sq_num_rire", 0x44),
    ("rq_num_rire", 0x48),
    ("sq_num_rae", 0x4c),
    ("rq_num_rae", 0x50),
    ("sq_num_roe", 0x54),
    ("sq_num_tree", 0x5c),
    ("sq_num_rree", 0x64),
    ("rq_num_oos", 0x100),
    ("sq_num_oos", 0x104),
];
/// What no card counts by port.
const OF_CARD: &[Counter] = &[("rq_num_udsdprd", 0x118), ("num_cqovf", 0x1a0)];

impl<C: Chip> Hca<C> {
    fn counters(&self, of_port: bool) -> impl Iterator<Item = &'static Counter> {
        let of_card = if of_port { &[] } else { OF_CARD };
        [OF_TRAFFIC, self.chip().counters(), of_card]
            .into_iter()
            .flatten()
    }

    /// Names the counters: none, if the firmware does not report them.
    ///
    /// `rdma statistic` shows only ports. So if the card does not count by port, each port has the
    /// card's totals, under names that say so.
    pub(crate) fn counter_names(&self) -> Result<Counters> {
        let mut names = Counters::default();
        match self.commands().run(DIAG_RPRT, 0, &()) {
            Ok(_) => {}
            // The firmware may lack the command or this variant, and say so in any way.
            Err(_) if !self.commands().is_stopped() => return Ok(names),
            Err(error) => return Err(error),
        }
        let by_port = self.limits().features.counts_by_port;
        for (name, _) in self.counters(false) {
            names.device.push(fmt!("{name}"))?;
        }
        let prefix = if by_port { "" } else { "card_" };
        for (name, _) in self.counters(by_port) {
            names.port.push(fmt!("{prefix}{name}"))?;
        }
        Ok(names)
    }

    /// Reads the counters of a port, or else of the card, in the order of their names.
    pub(crate) fn read_counters(&self, port: Option<Port>, values: &mut [u64]) -> Result {
        let port = port.filter(|_| self.limits().features.counts_by_port);
        let modifier = port.map_or(0, Port::number).into();
        let report = self.commands().run(DIAG_RPRT, modifier, &())?;
        for (value, (_, offset)) in values.iter_mut().zip(self.counters(port.is_some())) {
            *value = u32::from_be(*report.get(offset / 4).ok_or(EINVAL)?).into();
        }
        Ok(())
    }
}
