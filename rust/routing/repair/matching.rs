// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Recognises the old switches in a changed fabric.

use super::Repair;
use crate::{
    graph::{Graph, NONE},
    memory::Array,
    Fabric, Memory, Progress, Result, Routing, Tables, Update, BLOCK_LIDS,
};

pub(super) struct Matching<'a, M: Memory> {
    pub(super) old: &'a Routing<M>,
    /// For each switch, its place in the old graph.
    former: Array<M, Option<u16>>,
    /// For each channel, the old one that left the same port for the same switch, or [`NONE`].
    channels: Array<M, u32>,
    /// The old tables, rearranged for the new switches if those differ.
    moved: Option<Tables<M>>,
}

impl<'a, M: Memory> Matching<'a, M> {
    #[inline(never)]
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
        let channels = graph.channels.iter().map(|link| {
            let was = old.graph.channel(former[link.from()]?.into(), link.port)?;
            let same = Some(old.graph.channels[was].to() as u16) == former[link.to()];
            same.then_some(was as u32)
        });
        let channels = Array::collect(channels.map(|was| was.unwrap_or(NONE)))?;
        Ok(Self {
            old,
            former,
            channels,
            moved,
        })
    }

    /// The place of `switch` in the old graph.
    pub(super) fn switch(&self, switch: usize) -> Option<usize> {
        self.former[switch].map(usize::from)
    }

    /// The number of `channel` in the old graph.
    pub(super) fn channel(&self, channel: usize) -> Option<usize> {
        Some(self.channels[channel] as usize).filter(|&was| was != NONE as usize)
    }

    /// The hosts that `switch` had.
    pub(super) fn hosts(&self, switch: usize) -> u32 {
        self.switch(switch)
            .map_or(0, |was| self.old.graph.hosts[was])
    }

    /// Whether any link between switches is new, or has returned.
    pub(super) fn has_new_links(&self) -> bool {
        self.channels.contains(&NONE)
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
        let fresh = |switch| {
            self.switch(switch)
                .is_none_or(|was| self.old.graph.is_lone(was))
        };
        let fresh = Array::<M, _>::collect((0..routing.graph.len()).map(fresh))?;
        let tables = [self.tables(), routing.tables()];
        let update = Update::new((&routing.graph, &routing.plan), tables, &fresh, progress)?;
        Ok(Repair { routing, update })
    }
}
