// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether tables are safe, and if not, why.

use std::fmt;

use fabric_files::{End, Topology};
use routing::{Cause, Fault, Heap, Report};
use serde::Serialize;

use super::{list, Count};
use crate::{
    names::{Link, Name},
    subnet::{end, Subnet},
};

#[derive(Serialize)]
pub struct Verdict {
    pub safe: bool,
    unreachable: u64,
    first_unreachable: Vec<Unreachable>,
    without_lid: u64,
    first_without_lid: Vec<Name>,
    credit_loop: Vec<Link>,
}

#[derive(Serialize)]
struct Unreachable {
    from: Name,
    to: Option<Name>,
    lid: u16,
    #[serde(flatten)]
    loss: Loss,
}

/// Where and why a packet goes astray.
#[derive(Serialize)]
pub struct Loss {
    at: Name,
    cause: String,
}

impl Loss {
    pub fn new(topology: &Topology, fault: Fault) -> Self {
        let cause = match fault.cause {
            Cause::Misdelivered(port) => format!("delivered to {}", Name::new(topology, end(port))),
            cause => cause.to_string(),
        };
        Self {
            at: Name::of_node(topology, fault.at.index()),
            cause,
        }
    }
}

impl Verdict {
    pub fn new(subnet: &Subnet, report: &Report<Heap>, top: usize) -> Self {
        let topology = &subnet.topology;
        let name = |port| Name::new(topology, end(port));
        let bare =
            |&end: &End| topology.port(end).lids.is_none() && topology.nodes[end.node].is_cabled();
        let bare: Vec<_> = topology.end_ports().filter(bare).collect();
        let unreachable = |&fault: &Fault| Unreachable {
            from: name(fault.source),
            to: subnet.fabric.owner(fault.lid).map(name),
            lid: fault.lid.get(),
            loss: Loss::new(topology, fault),
        };
        Self {
            safe: report.is_safe() && bare.is_empty(),
            unreachable: report.unreachable(),
            first_unreachable: report.faults().iter().take(top).map(unreachable).collect(),
            without_lid: bare.len() as u64,
            first_without_lid: bare
                .iter()
                .take(top)
                .map(|&end| Name::new(topology, end))
                .collect(),
            credit_loop: report
                .credit_loop()
                .iter()
                .filter_map(|&port| Link::new(topology, end(port)))
                .collect(),
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lost at {}: {}", self.at, self.cause)
    }
}

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to ", self.from)?;
        self.to.iter().try_for_each(|to| write!(f, "{to}, "))?;
        write!(f, "LID {}: {}", self.lid, self.loss)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.safe {
            return writeln!(
                f,
                "Verdict: safe; every route arrives, and there is no credit loop"
            );
        }
        if self.unreachable > 0 {
            writeln!(f, "Unreachable: {}", Count(self.unreachable, "route"))?;
            list(f, &self.first_unreachable, self.unreachable)?;
        }
        if self.without_lid > 0 {
            writeln!(
                f,
                "Unreachable for lack of a LID: {}",
                Count(self.without_lid, "port")
            )?;
            list(f, &self.first_without_lid, self.without_lid)?;
        }
        if !self.credit_loop.is_empty() {
            writeln!(f, "Credit loop on one virtual lane: each of these links waits for the next, and the last for the first")?;
            list(f, &self.credit_loop, 0)?;
        }
        writeln!(f, "Verdict: NOT SAFE")
    }
}
