// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `fabricctl trace`

use std::{fmt, process::ExitCode};

use anyhow::{Context, Result};
use routing::{HopCounts, Lid};
use serde::Serialize;

use crate::{
    names::{self, Choice, Link, Name},
    output,
    progress::Meter,
    report::{Count, Loss},
    subnet::{end, Routed},
};

#[derive(clap::Args)]
#[command(after_help = names::HELP)]
pub struct Trace {
    #[command(flatten)]
    routed: Routed,

    /// The host or switch that sends
    from: String,

    /// The one that receives; name it by a LID to choose among its paths
    to: String,
}

#[derive(Serialize)]
struct Path {
    from: Name,
    to: Name,
    lid: u16,
    hops: Vec<Hop>,
    /// The links on a shortest path, if there is any path.
    least_hops: Option<u8>,
    arrives: bool,
    lost: Option<Loss>,
}

#[derive(Serialize)]
struct Hop {
    #[serde(flatten)]
    link: Link,
    /// The fewest links to the destination that start with this one.
    least_hops: Option<u8>,
}

impl Trace {
    pub fn run(self, json: bool) -> Result<ExitCode> {
        let (subnet, tables) = self.routed.load()?;
        let topology = &subnet.topology;
        let from = Choice::find(topology, &self.from)?.end_port(topology)?;
        let target = Choice::find(topology, &self.to)?;
        let to = target.end_port(topology)?;
        let lid = target
            .lid
            .or(topology.port(to).lids.map(|lids| lids.base()))
            .and_then(Lid::new);
        let lid = lid.with_context(|| format!("{} has no LID", topology.describe(to)))?;

        let source = subnet.port(from);
        let trace = routing::trace(&subnet.fabric, &tables, source, lid)?;
        let counts = HopCounts::new(&subnet.fabric, &mut Meter::new())?;
        let hop = |&port| {
            Some(Hop {
                link: Link::new(topology, end(port))?,
                least_hops: counts.by_port(port, lid),
            })
        };
        let path = Path {
            from: Name::new(topology, from),
            to: Name::new(topology, to),
            lid: lid.get(),
            hops: trace.exits().iter().filter_map(hop).collect(),
            least_hops: match from.port {
                _ if from == to => Some(0),
                0 => counts.least(source.node, lid),
                _ => counts.by_port(source, lid),
            },
            arrives: trace.fault().is_none(),
            lost: trace.fault().map(|fault| Loss::new(topology, fault)),
        };
        output::print(&path, json)?;
        Ok(super::status(path.arrives))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "From {} to {}, LID {}\nHop  Least hops  Link",
            self.from, self.to, self.lid
        )?;
        for (number, hop) in (1..).zip(&self.hops) {
            let least = hop.least_hops.map_or("-".into(), |hops| hops.to_string());
            writeln!(f, "{number:>3}  {least:>10}  {}", hop.link)?;
        }
        match &self.lost {
            Some(loss) => write!(f, "The packet is {loss}")?,
            None => write!(
                f,
                "The packet arrives after {}",
                Count(self.hops.len() as u64, "hop")
            )?,
        }
        match self.least_hops {
            Some(hops) => writeln!(f, "; the shortest path has {hops}"),
            None => writeln!(f, "; no path exists"),
        }
    }
}
