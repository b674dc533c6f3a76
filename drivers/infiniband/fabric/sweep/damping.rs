// SPDX-License-Identifier: GPL-2.0

//! Tells a link that flaps from one that is merely unplugged.

use kernel::prelude::*;

use crate::log::Millis;

/// A flapping link is left out until it has been quiet for this long.
pub(super) const QUIET: Millis = 10_000;

/// Each loss of the link is held against it for this long, one after another.
const PENALTY: Millis = 5_000;
/// It flaps when more than this many are outstanding.
const TOLERATED: u64 = 3;
const MOST_HELD: u64 = 12;

/// The recent losses of one link.
#[derive(Clone, Copy, Default)]
pub(super) struct Damper {
    forgiven_at: Millis,
}

impl Damper {
    /// Counts a loss of the link, and says whether it is flapping.
    pub(super) fn note_loss(&mut self, now: Millis) -> bool {
        self.forgiven_at = (self.forgiven_at.max(now) + PENALTY).min(now + MOST_HELD * PENALTY);
        self.forgiven_at > now + TOLERATED * PENALTY
    }
}

#[kunit_tests(fabric_damping)]
mod tests {
    use super::*;

    fn first_damped(period: Millis) -> Option<u64> {
        let mut damper = Damper::default();
        (1..1000).find(|loss| damper.note_loss(loss * period))
    }

    #[test]
    fn the_fourth_quick_loss_is_a_flap() {
        assert_eq!(first_damped(100), Some(4));
        assert_eq!(first_damped(3000), Some(7));
    }

    #[test]
    fn slow_losses_never_are() {
        assert_eq!(first_damped(PENALTY), None);
    }

    #[test]
    fn a_minute_forgives_anything() {
        let mut damper = Damper::default();
        assert_eq!((0..1000).filter(|_| damper.note_loss(0)).count(), 997);
        assert!(!damper.note_loss(60_000));
    }
}
