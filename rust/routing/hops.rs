// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shortest distances, whatever the tables say.

use crate::{
    graph::Graph, memory::Array, Error, Fabric, Lid, Memory, NodeId, PortId, Progress, Result,
    Stage,
};

const UNREACHED: u8 = u8::MAX;

/// The fewest links from each switch, by each port, to each LID.
///
/// It stores one byte for each pair of switches, and derives the rest from the fabric.
pub struct HopCounts<'a, M: Memory> {
    fabric: &'a Fabric<M>,
    graph: M::Shared<Graph<M>>,
    rows: Array<M, Array<M, u8>>,
}

impl<'a, M: Memory> HopCounts<'a, M> {
    /// Measures `fabric`.
    pub fn new(fabric: &'a Fabric<M>, progress: &mut dyn Progress) -> Result<Self> {
        let graph = Graph::new(fabric)?;
        let mut rows = Array::<M, Array<M, u8>>::new();
        for _ in 0..graph.len() {
            rows.push(Array::filled(graph.len(), UNREACHED)?)?;
        }
        let all = Array::<M, _>::collect(0..graph.len())?;
        distances(&graph, &all, progress, |from, to, hops| {
            let hops = u8::try_from(hops).ok().filter(|&hops| hops < UNREACHED - 1);
            rows[to][from] = hops.ok_or(Error::TooManyHops)?;
            Ok(())
        })?;
        Ok(Self {
            fabric,
            graph,
            rows,
        })
    }

    /// The fewest links between two switches.
    pub fn between(&self, a: NodeId, b: NodeId) -> Option<u8> {
        let hops = self.rows[self.graph.place(a)?][self.graph.place(b)?];
        (hops != UNREACHED).then_some(hops)
    }

    /// The fewest links from `switch` to `lid`: 0 for its own, 1 for a host cabled to it.
    pub fn least(&self, switch: NodeId, lid: Lid) -> Option<u8> {
        let last = self.fabric.attachment(self.fabric.owner(lid)?)?;
        Some(self.between(switch, last.node)? + u8::from(last.number != 0))
    }

    /// The fewest links to `lid` for a packet that leaves by `port`, of a switch or of a host.
    pub fn by_port(&self, port: PortId, lid: Lid) -> Option<u8> {
        let owner = self.fabric.owner(lid)?;
        if port.number == 0 {
            return (owner == port).then_some(0);
        }
        match self.fabric.peer(port)? {
            peer if peer == owner => Some(1),
            peer => Some(self.least(peer.node, lid)? + 1),
        }
    }

    /// The ports by which a packet leaves each node on one shortest path from `from` to `lid`:
    /// a directed route. It is empty if there is no path.
    pub fn directed_route(&self, from: NodeId, lid: Lid) -> impl Iterator<Item = PortId> + '_ {
        let exit = move |node: NodeId| {
            let ports = self.fabric.ports(node);
            let best = ports.filter_map(|(id, _)| Some((self.by_port(id, lid)?, id)));
            best.min().filter(|&(hops, _)| hops > 0).map(|(_, id)| id)
        };
        core::iter::successors(exit(from), move |&port| {
            let next = self.fabric.peer(port)?.node;
            exit(next).filter(|_| self.fabric.is_switch(next))
        })
    }
}

/// A load that the busiest link between switches must reach under any tables, counted as in
/// [`Report::load`](crate::Report::load). It is not always attainable.
///
/// It is the larger of the mean load under shortest paths, and the mean load on the links into
/// any one switch from the routes that end there.
pub fn load_bound<M: Memory>(fabric: &Fabric<M>, progress: &mut dyn Progress) -> Result<u64> {
    least_load(&*Graph::new(fabric)?, progress)
}

pub(crate) fn least_load<M: Memory>(graph: &Graph<M>, progress: &mut dyn Progress) -> Result<u64> {
    let leaves = Array::<M, _>::collect((0..graph.len()).filter(|&s| graph.hosts[s] > 0))?;
    let lids = |s| graph.targets_at(s).iter().filter(|t| t.is_host()).count() as u64;
    let lids = Array::<M, _>::collect((0..graph.len()).map(lids))?;
    let mut arriving = Array::<M, u64>::filled(graph.len(), 0)?;
    let mut total = 0;
    distances(graph, &leaves, progress, |from, to, hops| {
        let routes = u64::from(graph.hosts[from]) * lids[to];
        total += routes * hops as u64;
        arriving[to] += routes * u64::from(hops > 0);
        Ok(())
    })?;
    let mean = |routes: u64, channels: usize| routes.div_ceil(channels.max(1) as u64);
    let cuts = (0..graph.len()).map(|s| mean(arriving[s], graph.exits(s).len()));
    Ok(cuts.fold(mean(total, graph.channels.len()), u64::max))
}

/// Calls `found(source, switch, hops)` for each switch that each of `sources` can reach.
///
/// It searches from 64 sources at once, with one bit for each.
fn distances<M: Memory>(
    graph: &Graph<M>,
    sources: &[usize],
    progress: &mut dyn Progress,
    mut found: impl FnMut(usize, usize, usize) -> Result,
) -> Result {
    let mut seen = Array::<M, u64>::filled(graph.len(), 0)?;
    let mut arriving = Array::<M, u64>::filled(graph.len(), 0)?;
    let mut front = Array::<M, (usize, u64)>::new();
    let mut next = Array::<M, usize>::new();
    for (index, batch) in sources.chunks(64).enumerate() {
        seen.fill(0);
        for (bit, &source) in batch.iter().enumerate() {
            arriving[source] = 1 << bit;
            next.push(source)?;
        }
        let mut hops = 0;
        while !next.is_empty() {
            progress.step(Stage::Measuring, index * 64, sources.len())?;
            front.clear();
            for &switch in next.iter() {
                let fresh = core::mem::take(&mut arriving[switch]);
                seen[switch] |= fresh;
                front.push((switch, fresh))?;
            }
            next.clear();
            for &(switch, mut fresh) in front.iter() {
                for to in graph.neighbours(switch) {
                    if arriving[to] == 0 && fresh & !seen[to] != 0 {
                        next.push(to)?;
                    }
                    arriving[to] |= fresh & !seen[to];
                }
                while fresh != 0 {
                    found(batch[fresh.trailing_zeros() as usize], switch, hops)?;
                    fresh &= fresh - 1;
                }
            }
            hops += 1;
        }
    }
    Ok(())
}
