// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The router.

mod heap;
mod plan;

pub(crate) use plan::Plan;

use crate::{
    graph::Graph, memory::Array, Fabric, Memory, Progress, Report, Result, Stage, Tables, Verified,
    NO_PORT,
};

/// Verified tables for one fabric, with what is needed to repair them.
pub struct Routing<M: Memory> {
    pub(crate) graph: Graph<M>,
    pub(crate) plan: Plan<M>,
    pub(crate) verified: Verified<M>,
}

impl<M: Memory> Routing<M> {
    /// The verifier's proof that the tables are safe.
    pub fn verified(&self) -> &Verified<M> {
        &self.verified
    }

    /// The tables.
    pub fn tables(&self) -> &Tables<M> {
        self.verified.tables()
    }

    /// Their loads and path lengths.
    pub fn report(&self) -> &Report<M> {
        self.verified.report()
    }
}

/// Computes and verifies tables for `fabric`, in which each of the [`Fabric::end_ports`] must
/// have a LID. A split fabric is routed part by part.
pub fn route<M: Memory>(fabric: &Fabric<M>, progress: &mut dyn Progress) -> Result<Routing<M>> {
    let graph = Graph::new(fabric)?;
    let plan = Plan::up_down(&graph, |switch| u64::from(graph.hosts[switch] > 0))?;
    let mut tables = Tables::new(fabric)?;
    let mut limits = Array::<M, u32>::filled(graph.len(), 0)?;
    let mut queue = Array::<M, usize>::new();
    for (done, target) in graph.targets.iter().enumerate() {
        progress.step(Stage::Routing, done, graph.targets.len())?;
        let column = tables.column_mut(target.lid())?;
        (column[target.home()], limits[target.home()]) = (target.port, u32::MAX);
        queue.clear();
        queue.push(target.home())?;
        let mut next = 0;
        while let Some(&switch) = queue.get(next) {
            next += 1;
            for (_, link) in graph.links(switch) {
                if column[link.to()] == NO_PORT && plan.ranks[link.back()] < limits[switch] {
                    column[link.to()] = graph.channels[link.back()].port;
                    limits[link.to()] = plan.ranks[link.back()];
                    queue.push(link.to())?;
                }
            }
        }
    }
    let verified = Verified::new(fabric, tables, progress)?;
    Ok(Routing {
        graph,
        plan,
        verified,
    })
}
