// SPDX-License-Identifier: GPL-2.0

//! Edits the hash chains while the card walks them.
//!
//! The driver keeps its own copy, so it never reads the table back. Every write leaves the table
//! whole: an entry is filled before a link leads to it, and freed after none does.

use kernel::{prelude::*, sync::Arc};

use crate::numbers::{Number, Pool};

pub(super) type Mgid = [u8; 16];

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) qpn: u32,
    pub(super) block_loopback: bool,
    /// The core counts each attachment, and frees the QP only when as many detachments succeed.
    attachments: u32,
}

impl Member {
    pub(super) fn new(qpn: u32, block_loopback: bool) -> Self {
        Self {
            qpn,
            block_loopback,
            attachments: 1,
        }
    }
}

/// The contents of one entry. A `next` of zero ends the chain.
#[derive(Default)]
pub(super) struct Entry<'a> {
    pub(super) mgid: Mgid,
    pub(super) members: &'a [Member],
    pub(super) next: u32,
}

/// The card's table.
pub(super) trait Store {
    /// The bucket of a group.
    fn hash(&mut self, mgid: &Mgid) -> Result<u32>;

    /// Writes an entry. After an error, it is as it was.
    fn write(&mut self, index: u32, entry: &Entry<'_>) -> Result;

    /// Writes an entry. One way or another, the card no longer uses what was there.
    fn overwrite(&mut self, index: u32, entry: &Entry<'_>);
}

struct Group {
    mgid: Mgid,
    members: KVec<Member>,
    /// Its entry, unless it is first in its chain and so lives in the bucket.
    link: Option<Number>,
}

type Chain = KVec<Group>;

pub(super) struct Chains<S> {
    store: S,
    buckets: KVVec<Chain>,
    links: Arc<Pool>,
    max_members: usize,
}

/// The index and the contents of the entry at `position` in the chain of `bucket`.
fn entry_at(chain: &Chain, bucket: usize, position: usize) -> (u32, Entry<'_>) {
    let link = |position: usize| Some(chain.get(position)?.link.as_ref()?.index());
    let entry = chain.get(position).map(|group| Entry {
        mgid: group.mgid,
        members: &group.members,
        next: link(position + 1).unwrap_or(0),
    });
    (
        link(position).unwrap_or(bucket as u32),
        entry.unwrap_or_default(),
    )
}

impl<S: Store> Chains<S> {
    pub(super) fn new(store: S, count: u32, links: Arc<Pool>, max_members: usize) -> Result<Self> {
        let mut buckets = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
        for _ in 0..count {
            buckets.push(Chain::new(), GFP_KERNEL)?;
        }
        Ok(Self {
            store,
            buckets,
            links,
            max_members,
        })
    }

    /// The bucket of a group and its position there.
    ///
    /// Even with the table full, searching costs about as much as asking the firmware for the hash.
    /// Unlike that, it cannot fail.
    fn find(&self, mgid: &Mgid) -> Option<(usize, usize)> {
        self.buckets.iter().enumerate().find_map(|(bucket, chain)| {
            Some((bucket, chain.iter().position(|group| group.mgid == *mgid)?))
        })
    }

    fn write(&mut self, bucket: usize, position: usize) -> Result {
        let (index, entry) = entry_at(&self.buckets[bucket], bucket, position);
        self.store.write(index, &entry)
    }

    pub(super) fn attach(&mut self, mgid: &Mgid, member: Member) -> Result {
        let Some((bucket, position)) = self.find(mgid) else {
            return self.add_group(mgid, member);
        };
        let members = &mut self.buckets[bucket][position].members;
        if let Some(same) = members.iter_mut().find(|other| other.qpn == member.qpn) {
            same.attachments = same.attachments.checked_add(1).ok_or(ENOMEM)?;
            return Ok(());
        }
        if members.len() == self.max_members {
            return Err(ENOMEM);
        }
        members.push(member, GFP_KERNEL)?;
        self.write(bucket, position).inspect_err(|_| {
            self.buckets[bucket][position].members.pop();
        })
    }

    fn add_group(&mut self, mgid: &Mgid, member: Member) -> Result {
        let bucket = self.store.hash(mgid)? as usize;
        let chain = self.buckets.get_mut(bucket).ok_or(EIO)?;
        let position = chain.len();
        let group = Group {
            mgid: *mgid,
            members: KVec::from_elem(member, 1, GFP_KERNEL)?,
            link: (position > 0).then(|| self.links.take()).transpose()?,
        };
        chain.push(group, GFP_KERNEL)?;
        let linked = self.write(bucket, position).and_then(|()| match position {
            0 => Ok(()),
            _ => self.write(bucket, position - 1),
        });
        linked.inspect_err(|_| drop(self.buckets[bucket].pop()))
    }

    pub(super) fn detach(&mut self, mgid: &Mgid, qpn: u32) -> Result {
        let (bucket, mut position) = self.find(mgid).ok_or(EINVAL)?;
        let chain = &mut self.buckets[bucket];
        let members = &mut chain[position].members;
        let member = members.iter_mut().find(|member| member.qpn == qpn);
        let member = member.ok_or(EINVAL)?;
        member.attachments -= 1;
        if member.attachments > 0 {
            return Ok(());
        }
        members.retain(|member| member.qpn != qpn);
        let mut unlinked = None;
        if members.is_empty() {
            unlinked = chain.remove(position)?.link;
            match (position, chain.first_mut()) {
                // A bucket cannot be skipped, so the second group moves into it.
                (0, Some(second)) => unlinked = second.link.take(),
                (0, None) => {}
                _ => position -= 1,
            }
        }
        let (index, entry) = entry_at(chain, bucket, position);
        self.store.overwrite(index, &entry);
        drop(unlinked);
        Ok(())
    }
}

#[kunit_tests(mlx_hca_multicast_chains)]
mod tests {
    use super::*;

    /// A table of two buckets and six links. Groups are one byte, and members a bit each.
    #[derive(Default)]
    struct Card {
        entries: [(u8, u32, u32); 8],
        failing_write: Option<usize>,
    }

    impl Card {
        /// Looks a group up as the card does.
        fn members(&self, group: u8) -> u32 {
            let mut index = usize::from(group % 2);
            for _ in 0..self.entries.len() {
                match self.entries[index] {
                    (found, members, _) if found == group => return members,
                    (_, _, 0) => return 0,
                    (_, _, next) => index = next as usize,
                }
            }
            u32::MAX
        }
    }

    impl Store for Card {
        fn hash(&mut self, mgid: &Mgid) -> Result<u32> {
            Ok(u32::from(mgid[0] % 2))
        }

        fn write(&mut self, index: u32, entry: &Entry<'_>) -> Result {
            let countdown = self.failing_write.take();
            if countdown == Some(0) {
                return Err(EIO);
            }
            self.failing_write = countdown.map(|writes| writes - 1);
            self.overwrite(index, entry);
            Ok(())
        }

        fn overwrite(&mut self, index: u32, entry: &Entry<'_>) {
            let members = entry.members.iter().map(|member| 1 << member.qpn).sum();
            self.entries[index as usize] = (entry.mgid[0], members, entry.next);
        }
    }

    fn chains() -> Result<Chains<Card>> {
        Chains::new(Card::default(), 2, Pool::new(2..8, 0, None)?, 3)
    }

    fn attach(chains: &mut Chains<Card>, group: u8, qpn: u32) -> Result {
        chains.attach(&[group; 16], Member::new(qpn, false))
    }

    #[test]
    fn any_group_can_leave_a_chain() -> Result {
        for leaver in [2, 4, 6] {
            let mut chains = chains()?;
            for group in [2, 4, 6] {
                attach(&mut chains, group, group.into())?;
            }
            chains.detach(&[leaver; 16], leaver.into())?;
            for group in [2, 4, 6] {
                assert_eq!(
                    chains.store.members(group),
                    u32::from(group != leaver) << group
                );
            }
        }
        Ok(())
    }

    #[test]
    fn a_member_leaves_as_often_as_it_joined() -> Result {
        let mut chains = chains()?;
        attach(&mut chains, 2, 1)?;
        attach(&mut chains, 2, 1)?;
        for left in [0b10, 0] {
            chains.detach(&[2; 16], 1)?;
            assert_eq!(chains.store.members(2), left);
        }
        assert_eq!(chains.detach(&[2; 16], 1), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn limits_and_strangers_are_refused() -> Result {
        let mut chains = chains()?;
        for group in 1..=7 {
            attach(&mut chains, 2 * group, 0)?;
        }
        assert_eq!(attach(&mut chains, 16, 0), Err(ENOMEM));
        for qpn in [0, 1, 2, 2] {
            attach(&mut chains, 2, qpn)?;
        }
        assert_eq!(attach(&mut chains, 2, 3), Err(ENOMEM));
        assert_eq!(chains.detach(&[2; 16], 3), Err(EINVAL));
        assert_eq!(chains.detach(&[3; 16], 0), Err(EINVAL));
        assert_eq!(chains.store.members(2), 0b111);
        Ok(())
    }

    #[test]
    fn the_card_agrees_after_random_edits_and_failures() -> Result {
        let mut chains = chains()?;
        let mut expected = [0; 8];
        let mut seed = 1u32;
        for _ in 0..2000 {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let [_, fault, qpn, group] = seed.to_le_bytes();
            let (group, qpn) = (1 + group % 7, u32::from(qpn % 2));
            let members = &mut expected[usize::from(group)];
            chains.store.failing_write = Some(usize::from(fault % 8));
            if *members & (1 << qpn) != 0 {
                chains.detach(&[group; 16], qpn)?;
                *members ^= 1 << qpn;
            } else if attach(&mut chains, group, qpn).is_ok() {
                *members ^= 1 << qpn;
            } else {
                assert!(fault % 8 < 2);
            }
            for group in 1..8 {
                assert_eq!(chains.store.members(group), expected[usize::from(group)]);
            }
        }
        Ok(())
    }
}
