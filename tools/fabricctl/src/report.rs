// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What `route`, `check` and `what-if` say about a fabric and its tables.

mod census;
mod verdict;

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use anyhow::Result;
pub use census::Census;
use routing::{Heap, Report};
use serde::Serialize;
pub use verdict::{Loss, Verdict};

use crate::{
    names::Link,
    progress::Meter,
    subnet::{end, Subnet},
};

const HISTOGRAM_ROWS: usize = 16;

/// How long the lists in a report are.
#[derive(clap::Args)]
pub struct Detail {
    /// List up to N links, unreachable routes and parts
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub top: usize,
}

/// A report's figures.
#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub census: Census,
    /// The host-to-host routes that arrive.
    pub routes: u64,
    /// Those routes by their number of links.
    path_lengths: BTreeMap<usize, u64>,
    pub mean_path_length: f64,
    pub busiest_link: u32,
    pub lower_bound: u64,
    busiest_links: Vec<Load>,
    #[serde(flatten)]
    pub verdict: Verdict,
}

#[derive(Serialize)]
struct Load {
    #[serde(flatten)]
    link: Link,
    routes: u32,
}

impl Summary {
    pub fn new(subnet: &Subnet, report: &Report<Heap>, &Detail { top }: &Detail) -> Result<Self> {
        let lengths = report.path_lengths().iter().copied().enumerate();
        let path_lengths: BTreeMap<_, _> = lengths.filter(|&(_, routes)| routes > 0).collect();
        let routes = path_lengths.values().sum::<u64>();
        let crossings = path_lengths
            .iter()
            .map(|(&links, routes)| links as u64 * routes)
            .sum::<u64>();

        let mut loads: Vec<_> = report
            .loads()
            .filter(|&(_, load)| load > 0)
            .map(|(port, load)| (Reverse(load), port))
            .collect();
        if top < loads.len() {
            loads.select_nth_unstable(top);
            loads.truncate(top);
        }
        loads.sort_unstable();
        let load = |(Reverse(routes), port)| {
            Some(Load {
                link: Link::new(&subnet.topology, end(port))?,
                routes,
            })
        };

        Ok(Self {
            census: Census::new(subnet, report, top),
            routes,
            path_lengths,
            mean_path_length: crossings as f64 / routes.max(1) as f64,
            busiest_link: report.busiest(),
            lower_bound: routing::load_bound(&subnet.fabric, &mut Meter::new())?,
            busiest_links: loads.into_iter().filter_map(load).collect(),
            verdict: Verdict::new(subnet, report, top),
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.census)?;
        writeln!(
            f,
            "Path lengths: {} between hosts, {:.2} links on average",
            Count(self.routes, "route"),
            self.mean_path_length
        )?;
        let lengths: Vec<_> = self.path_lengths.iter().collect();
        for row in lengths.chunks(lengths.len().div_ceil(HISTOGRAM_ROWS).max(1)) {
            let routes: u64 = row.iter().map(|(_, &routes)| routes).sum();
            let links = match row {
                [(first, _), .., (last, _)] => format!("{first}-{last} links"),
                _ => Count(*row[0].0 as u64, "link").to_string(),
            };
            let share = 100.0 * routes as f64 / self.routes as f64;
            writeln!(f, "  {links:>11} {routes:>11} {share:>5.1}%")?;
        }
        writeln!(
            f,
            "Busiest link: {} (lower bound {})",
            Count(self.busiest_link.into(), "route"),
            self.lower_bound
        )?;
        for Load { link, routes } in &self.busiest_links {
            writeln!(f, "  {routes:>9}  {link}")?;
        }
        write!(f, "{}", self.verdict)
    }
}

/// A number with a noun, in the singular or the plural.
pub struct Count(pub u64, pub &'static str);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ending = match self {
            Self(1, _) => "",
            Self(_, noun) if noun.ends_with("ch") => "es",
            _ => "s",
        };
        write!(f, "{} {}{ending}", self.0, self.1)
    }
}

/// Prints the items of a list that was cut to its first few, and how many of `total` are left out.
pub fn list(f: &mut fmt::Formatter<'_>, items: &[impl fmt::Display], total: u64) -> fmt::Result {
    items.iter().try_for_each(|item| writeln!(f, "  {item}"))?;
    match total.saturating_sub(items.len() as u64) {
        0 => Ok(()),
        more => writeln!(f, "  and {more} more"),
    }
}
