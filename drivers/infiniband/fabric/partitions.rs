// SPDX-License-Identifier: GPL-2.0

//! The partition list, and the P_Keys that it gives to a port.

use kernel::prelude::*;
use routing::{sort_by_key, Guid};

use crate::text::Words;

/// The bit of a P_Key that makes a full member.
pub(crate) const FULL: u16 = 0x8000;
/// The partition that every port is in, so that it can reach the manager.
pub(crate) const DEFAULT: u16 = 0x7fff;

const MAX_PARTITIONS: usize = 1024;
const MAX_MEMBERS: usize = 1 << 20;

/// One partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    /// Without the membership bit.
    pub(crate) pkey: u16,
    /// Whether it has an IPoIB broadcast group. The other fields describe that group.
    pub(crate) ipoib: bool,
    pub(crate) mtu: u8,
    pub(crate) rate: u8,
    pub(crate) service_level: u8,
}

impl Partition {
    /// The default partition where the list has none: 2048 bytes at 10 Gb/s.
    const IMPLIED: Self = Self {
        pkey: DEFAULT,
        ipoib: true,
        mtu: 4,
        rate: 3,
        service_level: 0,
    };
}

/// The ports that a rule is about. A later variant overrides an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Who {
    All,
    Hosts,
    Switches,
    Manager,
    Port(Guid),
}

#[derive(Clone, Copy)]
struct Rule {
    who: Who,
    pkey: u16,
    /// Of two rules for the same ports, the later one holds.
    line: usize,
    full: bool,
    limited: bool,
}

/// An end port, as the rules see it.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub(crate) guid: Guid,
    pub(crate) is_switch: bool,
    pub(crate) is_manager: bool,
}

/// A partition list that is still being written.
#[derive(Default)]
pub(crate) struct Draft {
    partitions: KVec<Partition>,
    rules: KVVec<Rule>,
    current: Option<u16>,
}

impl Draft {
    /// Takes `PKEY IPOIB MTU RATE SL`. A partition may be named again, to add members.
    pub(crate) fn add_partition(&mut self, words: &mut Words<'_>) -> Result {
        let partition = Partition {
            pkey: words.number::<u16>(0..=0xffff)? & !FULL,
            ipoib: words.number::<u8>(0..=1)? == 1,
            mtu: words.number(1..=5)?,
            rate: words.number(2..=63)?,
            service_level: words.number(0..=15)?,
        };
        if partition.pkey == 0 {
            return Err(EINVAL);
        }
        self.declare(partition)
    }

    /// Takes `WHO MEMBERSHIP`, for the partition last named.
    pub(crate) fn add_member(&mut self, words: &mut Words<'_>) -> Result {
        let who = match words.word()? {
            "all" => Who::All,
            "hosts" => Who::Hosts,
            "switches" => Who::Switches,
            "self" => Who::Manager,
            guid => Who::Port(Guid(Words::new(guid).number(1..=u64::MAX)?)),
        };
        match words.word()? {
            "full" => self.admit(who, true, false),
            "limited" => self.admit(who, false, true),
            "both" => self.admit(who, true, true),
            _ => Err(EINVAL),
        }
    }

    /// Completes the list. Every port is at least a limited member of the default partition, and
    /// the manager a full one. If the list is empty, all ports are full members.
    pub(crate) fn finish(mut self) -> Result<Partitions> {
        let is_open = self.partitions.is_empty();
        if !self.partitions.iter().any(|known| known.pkey == DEFAULT) {
            self.declare(Partition::IMPLIED)?;
            self.admit(Who::All, is_open, !is_open)?;
        }
        sort_by_key(&mut self.rules, |rule| (rule.who, rule.line));
        Ok(Partitions {
            partitions: self.partitions,
            rules: self.rules,
            is_open,
        })
    }

    fn declare(&mut self, partition: Partition) -> Result {
        let same = |known: &Partition| known.pkey == partition.pkey;
        if !self.partitions.iter().any(same) {
            if self.partitions.len() >= MAX_PARTITIONS {
                return Err(ENOSPC);
            }
            self.partitions.push(partition, GFP_KERNEL)?;
        }
        self.current = Some(partition.pkey);
        Ok(())
    }

    fn admit(&mut self, who: Who, full: bool, limited: bool) -> Result {
        let line = self.rules.len();
        if line >= MAX_MEMBERS {
            return Err(ENOSPC);
        }
        let rule = Rule {
            who,
            pkey: self.current.ok_or(EINVAL)?,
            line,
            full,
            limited,
        };
        Ok(self.rules.push(rule, GFP_KERNEL)?)
    }
}

/// Which ports belong to which partitions.
pub(crate) struct Partitions {
    partitions: KVec<Partition>,
    /// In order of whom they are about, then of line.
    rules: KVVec<Rule>,
    is_open: bool,
}

impl Partitions {
    /// Every partition, the default one included.
    pub(crate) fn all(&self) -> &[Partition] {
        &self.partitions
    }

    /// Whether there is no list, so that switches have nothing to enforce.
    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    /// Replaces `keys` with the P_Keys of `port`, the default partition's first.
    pub(crate) fn keys_of(&self, port: Candidate, keys: &mut KVec<u16>) -> Result {
        let kind = match port.is_switch {
            true => Who::Switches,
            false => Who::Hosts,
        };
        let manager = port.is_manager.then_some(Who::Manager);
        let roles = [
            Some(Who::All),
            Some(kind),
            manager,
            Some(Who::Port(port.guid)),
        ];
        keys.clear();
        keys.push(DEFAULT, GFP_KERNEL)?;
        for rule in roles.into_iter().flatten().flat_map(|who| self.about(who)) {
            keys.retain(|key| *key & !FULL != rule.pkey);
            if rule.full {
                keys.push(rule.pkey | FULL, GFP_KERNEL)?;
            }
            if rule.limited {
                keys.push(rule.pkey, GFP_KERNEL)?;
            }
        }
        if port.is_manager && !keys.contains(&(DEFAULT | FULL)) {
            keys.retain(|key| *key != DEFAULT);
            keys.push(DEFAULT | FULL, GFP_KERNEL)?;
        }
        sort_by_key(keys, |key| {
            (key & !FULL != DEFAULT, key & !FULL, key & FULL == 0)
        });
        Ok(())
    }

    fn about(&self, who: Who) -> impl Iterator<Item = &Rule> {
        let first = self.rules.partition_point(|rule| rule.who < who);
        let rest = self.rules.iter().skip(first);
        rest.take_while(move |rule| rule.who == who)
    }
}

#[kunit_tests(fabric_partitions)]
mod tests {
    use super::*;

    /// Whether `list` gives `keys` to a host with GUID 7.
    fn gives(list: &str, is_manager: bool, keys: &[u16]) -> Result<bool> {
        let mut draft = Draft::default();
        for mut words in Words::lines(list.as_bytes())? {
            match words.word()? {
                "partition" => draft.add_partition(&mut words)?,
                _ => draft.add_member(&mut words)?,
            }
        }
        let host = Candidate {
            guid: Guid(7),
            is_switch: false,
            is_manager,
        };
        let mut found = KVec::new();
        draft.finish()?.keys_of(host, &mut found)?;
        Ok(found.as_slice() == keys)
    }

    #[test]
    fn with_no_list_all_are_full_members() -> Result {
        assert!(gives("", false, &[0xffff])?);
        Ok(())
    }

    #[test]
    fn with_a_list_all_can_still_reach_the_manager() -> Result {
        for list in ["partition 5 0 4 3 0", "partition 0x7fff 1 4 3 0"] {
            assert!(gives(list, false, &[0x7fff])?);
            assert!(gives(list, true, &[0xffff])?);
        }
        Ok(())
    }

    #[test]
    fn the_closest_rule_holds() -> Result {
        let list = "partition 5 0 4 3 0\nmember 7 limited\nmember all full\n\
                    partition 6 0 4 3 0\nmember hosts both\n\
                    partition 7 0 4 3 0\nmember switches full\nmember 8 full";
        assert!(gives(list, false, &[0x7fff, 5, 0x8006, 6])?);
        Ok(())
    }
}
