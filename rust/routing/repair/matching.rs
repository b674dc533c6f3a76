// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Recognises the old switches in a changed fabric.

use super::Repair;
use crate::{
    graph::Graph, memory::Array, Fabric, Memory, Progress, Result, Routing, Tables, Update,
    BLOCK_LIDS,
};

pub(super) struct Matching<'a, M: Memory> {
    old: &'a Routing<M>,
    /// For each switch, its place in the old graph.
    former: Array<M, Option<u16>>,
    /// The old tables, rearranged for the new switches if those differ.
    moved: Option<Tables<M>>,
}

impl<'a, M: Memory> Matching<'a, M> {
    pub(super) fn new(old: &'a Routing<M>, fabric: &Fabric<M>, graph: &Graph<M>) -> Result<Self> {
        let mut former = Array::<M, _>::filled(graph.len(), None)?;
        for (place, &guid) in (0u16..).zip(old.graph.guids.iter()) {
            if let Some(switch) = fabric.find_node(guid).and_then(|node| graph.place(node)) {
                former[switch] = Some(place);
            }
        }
        let mut moved = None;
        if (&*graph.guids, &*graph.nodes) != (&*old.graph.guids, &*old.graph.nodes) {
            let tables = moved.insert(Tables::new(fabric)?);
            for lid in 0..old.tables().block_count() * BLOCK_LIDS {
                let column = old.tables().column(lid);
                for (entry, place) in tables.column_mut(lid)?.iter_mut().zip(former.iter()) {
                    *entry = place.map_or(*entry, |place| column[usize::from(place)]);
                }
            }
        }
        Ok(Self { old, former, moved })
    }

    /// What the switches of the new fabric hold now.
    pub(super) fn tables(&self) -> &Tables<M> {
        self.moved.as_ref().unwrap_or(self.old.tables())
    }

    /// Works out the writes that lead to `routing`.
    pub(super) fn lead_to(
        &self,
        routing: Routing<M>,
        progress: &mut dyn Progress,
    ) -> Result<Repair<M>> {
        let fresh = Array::<M, _>::collect(self.former.iter().map(Option::is_none))?;
        let tables = [self.tables(), routing.tables()];
        let update = Update::new((&routing.graph, &routing.plan), tables, &fresh, progress)?;
        Ok(Repair { routing, update })
    }
}
