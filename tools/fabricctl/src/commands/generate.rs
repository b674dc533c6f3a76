// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `fabricctl generate`

use std::{fmt, path::PathBuf, process::ExitCode};

use anyhow::{bail, ensure, Result};
use fabric_files::{write, Node, NodeKind, Topology};
use routing::{
    generate::{self, Level},
    Fabric, Heap,
};
use serde::Serialize;

use crate::{output, report::Count, subnet::end};

#[derive(clap::Args)]
#[command(subcommand_value_name = "FAMILY", subcommand_help_heading = "Families")]
pub struct Generate {
    #[command(subcommand)]
    family: Family,

    /// Hosts on each leaf or switch [default: half the radix in a tree, and otherwise 4]
    #[arg(long, value_name = "N", global = true)]
    hosts: Option<usize>,

    /// Cable each switch in a random order of ports, and list the nodes in a random order
    #[arg(long, global = true)]
    shuffle: bool,

    /// Leave out N links between switches, chosen at random
    #[arg(long, value_name = "N", default_value_t = 0, global = true)]
    fail: usize,

    /// The seed of every random choice
    #[arg(long, value_name = "N", default_value_t = 1, global = true)]
    seed: u64,

    /// Write the fabric to this file, and a report to standard output [default: the fabric there]
    #[arg(short, long, value_name = "FILE", global = true)]
    out: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Family {
    /// A fat tree
    Tree {
        /// The ports of each switch in a full tree
        #[arg(long, value_name = "N", default_value_t = 36, value_parser = clap::value_parser!(u8).range(2..255))]
        radix: u8,

        /// The levels of switches in a full tree
        #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
        levels: u8,

        /// Instead of a full tree, each level above the leaves, lowest first: the switches below
        /// each of its own, its switches above each lower one, and the links between each such pair
        #[arg(long, value_name = "CHILDREN:PARENTS[:LINKS]", value_parser = level, conflicts_with_all = ["radix", "levels"], requires = "hosts")]
        level: Vec<Level>,
    },
    /// A torus
    Torus(Grid),
    /// A torus without the links that close its rings
    Mesh(Grid),
    /// Groups of fully connected switches, with one link between each two groups
    Dragonfly {
        /// The number of groups
        #[arg(long, value_name = "N")]
        groups: usize,

        /// The switches in each group
        #[arg(long, value_name = "N")]
        switches: usize,
    },
    /// Switches cabled at random
    Irregular {
        /// The number of switches
        #[arg(long, value_name = "N")]
        switches: usize,

        /// The number of links between them
        #[arg(long, value_name = "N")]
        links: usize,
    },
}

#[derive(clap::Args)]
struct Grid {
    /// The switches along each dimension, such as 6x6x6
    #[arg(required = true, value_delimiter = 'x')]
    sizes: Vec<usize>,
}

fn level(text: &str) -> Result<Level> {
    match text
        .split(':')
        .map(str::parse)
        .collect::<Result<Vec<_>, _>>()?[..]
    {
        [children, parents] => Ok(Level {
            children,
            parents,
            links: 1,
        }),
        [children, parents, links] => Ok(Level {
            children,
            parents,
            links,
        }),
        _ => bail!("expected two or three numbers, such as 36:18"),
    }
}

#[derive(Serialize)]
struct Written {
    switches: u64,
    hosts: u64,
    links: u64,
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Wrote {}, {}, {}",
            Count(self.switches, "switch"),
            Count(self.hosts, "host"),
            Count(self.links, "link")
        )
    }
}

impl Generate {
    pub fn run(self, json: bool) -> Result<ExitCode> {
        ensure!(
            !json || self.out.is_some(),
            "--json needs --out, since the fabric takes standard output"
        );
        let mut fabric = self.build()?;
        generate::fail_links(&mut fabric, self.fail, self.seed)?;
        if self.shuffle {
            fabric = generate::shuffle(&fabric, self.seed)?;
        }
        let topology = describe(&fabric);
        output::emit(self.out.as_deref(), |out| write::topology(out, &topology))?;
        if self.out.is_some() {
            let switches = fabric.switches().count() as u64;
            let written = Written {
                switches,
                hosts: fabric.node_count() as u64 - switches,
                links: fabric.links().count() as u64,
            };
            output::print(&written, json)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn build(&self) -> Result<Fabric<Heap>> {
        let hosts = self.hosts.unwrap_or(4);
        Ok(match self.family {
            Family::Tree { ref level, .. } if !level.is_empty() => generate::fat_tree(hosts, level),
            Family::Tree { radix, levels, .. } => {
                ensure!(
                    radix % 2 == 0,
                    "a full tree needs an even radix: use --level for other shapes"
                );
                let half = usize::from(radix / 2);
                // The top level has no links upward, so it has twice the ports for those below.
                let ports_down = |level| if level == levels { 2 * half } else { half };
                let upper: Vec<_> = (2..=levels)
                    .map(|level| Level {
                        children: ports_down(level),
                        parents: half,
                        links: 1,
                    })
                    .collect();
                generate::fat_tree(self.hosts.unwrap_or(ports_down(1)), &upper)
            }
            Family::Torus(ref grid) => generate::torus(&grid.sizes, hosts),
            Family::Mesh(ref grid) => generate::mesh(&grid.sizes, hosts),
            Family::Dragonfly { groups, switches } => generate::dragonfly(groups, switches, hosts),
            Family::Irregular { switches, links } => {
                generate::irregular(switches, links, hosts, self.seed)
            }
        }?)
    }
}

fn describe(fabric: &Fabric<Heap>) -> Topology {
    let nodes = fabric.nodes().map(|(id, node)| {
        let kind = if node.is_switch() {
            NodeKind::Switch
        } else {
            NodeKind::Adapter
        };
        let mut described = Node::new(kind, node.guid().0, node.port_count());
        for (id, port) in fabric.ports(id) {
            described.ports[usize::from(id.number)].peer = port.peer.map(end);
        }
        described
    });
    Topology {
        nodes: nodes.collect(),
    }
}
