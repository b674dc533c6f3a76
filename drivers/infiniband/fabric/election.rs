// SPDX-License-Identifier: GPL-2.0

//! Which manager is to be master: section 14.4 of the specification.

use core::cmp::Reverse;

use kernel::prelude::*;

use crate::{attributes::SmInfo, subnet::ManagerRecord};

/// The state of a manager, as SMInfo encodes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Inactive = 0,
    Discovering = 1,
    Standby = 2,
    Master = 3,
}

/// What one manager can tell another, as the modifier of a Set encodes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Command {
    Handover = 1,
    Acknowledge = 2,
    Disable = 3,
    Standby = 4,
    Discover = 5,
}

impl Command {
    pub(crate) fn from_modifier(modifier: u32) -> Option<Self> {
        use Command::*;
        let all = [Handover, Acknowledge, Disable, Standby, Discover];
        all.into_iter().find(|&command| command as u32 == modifier)
    }

    /// The role that a manager in `role` takes when `sender` says this, if it may.
    pub(crate) fn effect(self, role: Role, sender: Role) -> Option<Role> {
        match (self, role) {
            (Self::Acknowledge, _) => Some(role),
            _ if sender != Role::Master => None,
            (Self::Handover, Role::Discovering | Role::Standby | Role::Master) => {
                Some(Role::Master)
            }
            (Self::Disable, Role::Standby) => Some(Role::Inactive),
            (Self::Standby, Role::Inactive) | (Self::Discover, Role::Standby) => {
                Some(Role::Discovering)
            }
            _ => None,
        }
    }
}

impl SmInfo {
    pub(crate) fn role(&self) -> Role {
        match self.state() {
            1 => Role::Discovering,
            2 => Role::Standby,
            3 => Role::Master,
            _ => Role::Inactive,
        }
    }

    /// The higher priority wins, and then the lower GUID.
    fn rank(&self) -> (u8, Reverse<u64>) {
        (self.priority(), Reverse(self.guid()))
    }

    pub(crate) fn outranks(&self, other: &Self) -> bool {
        self.rank() > other.rank()
    }

    /// Whether this manager has a better claim to be master than `ours`, and shares its key.
    fn is_senior_to(&self, ours: &Self) -> bool {
        self.role() != Role::Inactive && self.key() == ours.key() && self.outranks(ours)
    }

    /// Whether `ours` must stand by for this manager. A master's key does not matter: a subnet
    /// that has one is left alone.
    pub(crate) fn keeps_waiting(&self, ours: &Self) -> bool {
        self.role() == Role::Master || self.is_senior_to(ours)
    }
}

/// What to do about the other managers.
#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    Rule,
    /// Rule, but look again soon: a senior manager is still discovering.
    RuleForNow,
    StandBy(ManagerRecord),
    HandOver(ManagerRecord),
    /// Write nothing until this junior master has handed over.
    Await(ManagerRecord),
}

/// A manager's GUID, and the role in which it has stayed for too long. It is ignored meanwhile.
pub(crate) type Stuck = Option<(u64, Role)>;

/// Decides for a manager that is discovering or master.
pub(crate) fn decide(ours: &SmInfo, managers: &[ManagerRecord], stuck: Stuck) -> Verdict {
    let best = |wanted: &dyn Fn(&SmInfo) -> bool| {
        let others = managers
            .iter()
            .copied()
            .filter(|other| stuck != Some((other.info.guid(), other.info.role())));
        others
            .filter(|other| other.info.guid() != ours.guid() && wanted(&other.info))
            .max_by_key(|other| other.info.rank())
    };
    let senior = best(&|other| other.is_senior_to(ours));
    if ours.role() != Role::Master {
        let master = best(&|other| other.role() == Role::Master);
        return master.or(senior).map_or(Verdict::Rule, Verdict::StandBy);
    }
    let rival = best(&|other| other.role() == Role::Master && other.key() == ours.key());
    match (senior, rival) {
        (Some(senior), _) if senior.info.role() != Role::Discovering => Verdict::HandOver(senior),
        (_, Some(rival)) if rival.info.outranks(ours) => Verdict::HandOver(rival),
        (_, Some(rival)) => Verdict::Await(rival),
        (Some(_), None) => Verdict::RuleForNow,
        (None, None) => Verdict::Rule,
    }
}

#[kunit_tests(fabric_election)]
mod tests {
    use routing::{Guid, NodeKind};

    use super::{Role::*, Verdict::*, *};
    use crate::memory::Fabric;

    /// What a manager with GUID 5, priority 5 and key 1 makes of one other.
    fn verdict(role: Role, other: (Role, u8, u64, u64)) -> Result<Verdict> {
        let info = |(role, priority, guid, key): (Role, u8, u64, u64)| {
            let info = SmInfo::zeroed().with_state(role as u8).with_key(key);
            info.with_priority(priority).with_guid(guid)
        };
        let node = Fabric::new().add_node(Guid(1), NodeKind::Adapter, 1);
        let port = node.map_err(|_| ENOMEM)?.port(1);
        let ours = info((role, 5, 5, 1));
        let managers = [ours, info(other)].map(|info| ManagerRecord { port, info });
        Ok(decide(&ours, &managers, None))
    }

    #[test]
    fn a_newcomer_stands_by_for_any_master_and_for_its_seniors() -> Result {
        for other in [
            (Master, 0, 9, 7),
            (Standby, 6, 9, 1),
            (Discovering, 5, 4, 1),
        ] {
            assert!(matches!(verdict(Discovering, other)?, StandBy(_)));
        }
        for other in [(Standby, 5, 6, 1), (Inactive, 9, 1, 1), (Standby, 9, 1, 7)] {
            assert!(matches!(verdict(Discovering, other)?, Rule));
        }
        Ok(())
    }

    #[test]
    fn a_master_yields_only_to_a_senior_with_its_key() -> Result {
        assert!(matches!(verdict(Master, (Standby, 6, 9, 1))?, HandOver(_)));
        assert!(matches!(verdict(Master, (Master, 6, 9, 1))?, HandOver(_)));
        assert!(matches!(
            verdict(Master, (Discovering, 6, 9, 1))?,
            RuleForNow
        ));
        assert!(matches!(verdict(Master, (Master, 4, 9, 1))?, Await(_)));
        assert!(matches!(verdict(Master, (Master, 15, 1, 7))?, Rule));
        Ok(())
    }

    #[test]
    fn only_a_master_commands() {
        assert_eq!(Command::Handover.effect(Standby, Master), Some(Master));
        assert_eq!(Command::Handover.effect(Standby, Standby), None);
        assert_eq!(Command::Disable.effect(Master, Master), None);
        assert_eq!(Command::from_modifier(6), None);
    }
}
