// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The router.
//!
//! It first makes a [`Plan`] of the turns that packets may take, which rules out credit loops. The
//! plan comes from the [`levels`] of a tree, the dimensions of a [`grid`], or else by trial
//! ([`choose`]). A tree's paths are then [`mod@spread`] by arithmetic, and others found by a
//! [`sweep`] for each LID. Unless they are exact, they are then evened out ([`balance`]).

mod balance;
mod choose;
mod grid;
mod heap;
mod improve;
mod levels;
mod loads;
mod mend;
mod paths;
mod plan;
mod spread;
mod sweep;

pub(crate) use balance::host_targets;
pub(crate) use grid::plan as grid_plan;
pub(crate) use levels::Levels;
pub(crate) use loads::{Loads, HOP};
pub(crate) use mend::Mender;
pub(crate) use paths::Paths;
pub(crate) use plan::{Forest, Plan, Shape};

use crate::{
    graph::Graph, memory::Array, Error, Fabric, Memory, Progress, Report, Result, Tables, Verified,
};
use spread::spread;

pub(crate) type SharedPlan<M> = <M as Memory>::Shared<Plan<M>>;

/// A place in some order for each switch.
pub(crate) type Places<M> = Array<M, u32>;

/// Verified tables for one fabric, with what is needed to repair them.
pub struct Routing<M: Memory> {
    pub(crate) graph: M::Shared<Graph<M>>,
    pub(crate) plan: SharedPlan<M>,
    pub(crate) verified: Verified<M>,
    pub(crate) origin: Origin<M>,
}

/// What repairs remember so that the tables do not drift from what a full routing gave.
pub(crate) struct Origin<M: Memory> {
    /// The place that each switch would have in the plan's order if nothing had failed.
    pub(crate) places: Places<M>,
    /// The busiest load and its bound before the fabric began to grow. `None` if the last change
    /// was not growth.
    pub(crate) baseline: Option<[u64; 2]>,
}

impl<M: Memory> Routing<M> {
    pub(crate) fn new(
        graph: M::Shared<Graph<M>>,
        plan: SharedPlan<M>,
        verified: Verified<M>,
    ) -> Result<Self> {
        let origin = Origin {
            places: Array::copy_of(&plan.forest.places)?,
            baseline: None,
        };
        Ok(Self {
            graph,
            plan,
            verified,
            origin,
        })
    }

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
#[inline(never)]
pub fn route<M: Memory>(fabric: &Fabric<M>, progress: &mut dyn Progress) -> Result<Routing<M>> {
    let graph = Graph::new(fabric)?;
    let (plan, verified) = match Levels::<M>::find(&graph)? {
        Some(levels) => route_tree(fabric, &levels, progress)?,
        None => route_any(fabric, &graph, progress)?,
    };
    Routing::new(graph, plan, verified)
}

// Not inlined, to keep the kernel's stack small.
#[inline(never)]
fn route_tree<M: Memory>(
    fabric: &Fabric<M>,
    levels: &Levels<'_, M>,
    progress: &mut dyn Progress,
) -> Result<(SharedPlan<M>, Verified<M>)> {
    let root = levels.root(None)?;
    let plan = levels.plan(root)?;
    if let Some(verified) = whole_tree(fabric, levels, &plan, root, progress)? {
        return Ok((plan, verified));
    }
    let mut tables = Tables::new(fabric)?;
    spread(levels, root, &mut tables, progress)?;
    Paths::idle(levels.graph, &plan)?.correct(&mut tables, progress)?;
    Ok((plan, Verified::new(fabric, tables, progress)?))
}

#[inline(never)]
fn route_any<M: Memory>(
    fabric: &Fabric<M>,
    graph: &Graph<M>,
    progress: &mut dyn Progress,
) -> Result<(SharedPlan<M>, Verified<M>)> {
    let plan = match grid_plan(graph, progress)? {
        Some(plan) => plan,
        None => choose::choose(graph, progress)?,
    };
    let mut tables = Tables::new(fabric)?;
    Paths::idle(graph, &plan)?.fill(&mut tables, progress)?;
    Ok((plan, Verified::new(fabric, tables, progress)?))
}

/// Arithmetic tables, if they obey `plan` and leave nothing to balance.
#[inline(never)]
pub(crate) fn whole_tree<M: Memory>(
    fabric: &Fabric<M>,
    levels: &Levels<'_, M>,
    plan: &Plan<M>,
    root: usize,
    progress: &mut dyn Progress,
) -> Result<Option<Verified<M>>> {
    let mut tables = Tables::new(fabric)?;
    spread(levels, root, &mut tables, progress)?;
    let verified = match Verified::new(fabric, tables, progress) {
        Err(Error::Unsafe) => return Ok(None),
        other => other?,
    };
    let (graph, report) = (levels.graph, verified.report());
    // No tables do better than to load all links between two levels alike.
    let loads = graph.channels.iter().zip(graph.loads(report));
    let layers = loads.map(|(c, load)| (load, levels.height(c.from()), levels.height(c.to())));
    let even = layers.clone().max().is_none_or(|(most, from, to)| {
        let mut alike = layers.filter(|layer| (layer.1, layer.2) == (from, to));
        alike.all(|(load, ..)| load == most)
    });
    Ok((even && plan.covers(graph, report)).then_some(verified))
}
