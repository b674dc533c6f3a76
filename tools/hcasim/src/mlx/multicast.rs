// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The multicast table: hash chains that the driver edits and the card walks.

use super::chip::Chip;
use super::command::Request;
use super::error::{require, violation, Result};
use super::field::{bits, Field, Narrow};
use super::memory::Kind;
use super::{Card, Hca};
use crate::device::Context;
use crate::packet::Gid;
use std::collections::BTreeMap;
use std::ops::Range;

const NEXT: Field = bits(0, 31, 6);
const GID: Range<usize> = 0x10..0x20;
/// Where the words that name QPs begin.
pub const MEMBERS: usize = 0x20;

pub struct Member {
    pub qp: u32,
    /// The QP does not get what it sends itself.
    pub blocks_loopback: bool,
}

#[derive(Default)]
pub struct Groups {
    /// The entries that have been written, by index.
    entries: BTreeMap<u32, Vec<u8>>,
    /// Chains begin below this index.
    hash_size: u32,
}

/// A poor hash, the sum of the bytes, so that ordinary groups collide and exercise the chains.
fn hash(card: &Card, gid: &[u8]) -> u32 {
    gid.iter().map(|&byte| u32::from(byte)).sum::<u32>() % card.memory.tables.hash_size
}

fn has_members(chip: &dyn Chip, entry: &[u8]) -> bool {
    chip.group_members(entry)
        .is_ok_and(|members| !members.is_empty())
}

impl Groups {
    /// The entries of the chain that begins at `head`, with their indices.
    fn chain(&self, head: u32) -> impl Iterator<Item = (u32, &[u8])> {
        let entry = |index| {
            self.entries
                .get(&index)
                .map(|entry| (index, entry.as_slice()))
        };
        let next = move |(_, current): &(u32, &[u8])| {
            Some(NEXT.u32(current))
                .filter(|&next| next != 0)
                .and_then(entry)
        };
        std::iter::successors(entry(head), next)
    }

    /// The indices of the groups that the card can reach. A driver need not clear an entry that
    /// it has unlinked.
    fn live<'a>(&'a self, chip: &'a dyn Chip) -> impl Iterator<Item = u32> + 'a {
        (self.entries.range(..self.hash_size))
            .flat_map(|(&head, _)| self.chain(head))
            .filter(move |(_, entry)| has_members(chip, entry))
            .map(|(index, _)| index)
    }

    pub fn count(&self, chip: &dyn Chip) -> usize {
        self.live(chip).count()
    }

    pub fn first_in(&self, chip: &dyn Chip, indices: Range<u32>) -> Option<u32> {
        self.entries.range(indices.clone()).next()?;
        self.live(chip).find(|index| indices.contains(index))
    }
}

impl Card {
    pub(super) fn members(&self, gid: &Gid) -> Vec<Member> {
        if self.groups.entries.is_empty() {
            return Vec::new();
        }
        let group = self
            .groups
            .chain(hash(self, gid))
            .find(|(_, entry)| entry[GID] == *gid);
        group
            .and_then(|(_, entry)| self.chip.group_members(entry).ok())
            .unwrap_or_default()
    }
}

impl Hca {
    pub(super) fn mgid_hash(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        request.output = hash(&self.card, &request.inbox::<16>(cx)?).into();
        Ok(())
    }

    pub(super) fn read_mgm(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let memory = &self.card.memory;
        memory.admit(Kind::Group, request.modifier)?;
        let empty = vec![0; memory.tables.of(Kind::Group).entry_size as usize];
        request.outbox(
            cx,
            self.card
                .groups
                .entries
                .get(&request.modifier)
                .unwrap_or(&empty),
        )
    }

    pub(super) fn write_mgm(&mut self, cx: &mut Context, request: &mut Request) -> Result {
        let (index, card) = (request.modifier, &mut self.card);
        card.memory.admit(Kind::Group, index)?;
        let (table, hash_size) = (
            card.memory.tables.of(Kind::Group),
            card.memory.tables.hash_size,
        );
        let entry = request.inbox_list(cx, table.entry_size as usize, 0)?;
        let (next, bucket) = (NEXT.u32(&entry), hash(card, &entry[GID]));
        require!(
            next == 0
                || (hash_size..table.count).contains(&next)
                    && card.groups.entries.contains_key(&next),
            "the entry links to {next:#x}, which is not a written entry beyond the hash"
        );
        require!(
            card.chip.group_members(&entry)?.is_empty() || index >= hash_size || index == bucket,
            "the entry's GID hashes to {bucket:#x}"
        );
        if next != 0 && card.groups.chain(next).any(|(linked, _)| linked == index) {
            return Err(violation!("the link to {next:#x} closes a loop"));
        }
        card.memory.store(cx.dma, Kind::Group, index, &entry)?;
        card.groups.entries.insert(index, entry);
        card.groups.hash_size = hash_size;
        Ok(())
    }
}
