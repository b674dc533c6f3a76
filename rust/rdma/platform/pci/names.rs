// SPDX-License-Identifier: GPL-2.0

//! The names that a card's devices had, so that they can have them again after a restart.

use kernel::{prelude::*, sync::Mutex};

use super::Function;
use crate::new_mutex;

const INTERFACES: usize = 2;

/// One of the devices of a card.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Rdma,
    Interface { port: u16 },
}

impl Role {
    fn index(self) -> usize {
        match self {
            Self::Rdma => 0,
            Self::Interface { port } => 1 + usize::from(port),
        }
    }
}

/// A name that is not empty and holds no `%`, so that no core takes it for a pattern.
#[derive(Clone, Copy)]
pub(crate) struct Name([u8; 64]);

impl Name {
    fn new(name: &CStr) -> Option<Self> {
        let (name, mut padded) = (name.to_bytes_with_nul(), [0; 64]);
        padded.get_mut(..name.len())?.copy_from_slice(name);
        (name.len() > 1 && !name.contains(&b'%')).then_some(Self(padded))
    }

    pub(crate) fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

#[pin_data]
pub(super) struct Names {
    #[pin]
    by_role: Mutex<[Option<Name>; 1 + INTERFACES]>,
}

impl Names {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { by_role <- new_mutex!([None; 1 + INTERFACES]) })
    }
}

impl Function {
    /// The name that a device had when the card last stopped.
    pub(crate) fn former_name(&self, role: Role) -> Option<Name> {
        *self.supervisor.names.by_role.lock().get(role.index())?
    }

    /// Keeps the name of a device that has been unregistered.
    pub(crate) fn remember_name(&self, role: Role, name: &CStr) {
        let mut names = self.supervisor.names.by_role.lock();
        if let (Some(slot), Some(name)) = (names.get_mut(role.index()), Name::new(name)) {
            *slot = Some(name);
        }
    }
}

#[kunit_tests(rdma_names)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_names_are_kept() {
        assert!(Name::new(c"ibp3s0").is_some_and(|name| name.as_c_str() == c"ibp3s0"));
        assert!(Name::new(c"").is_none());
        assert!(Name::new(c"mlx4_%s").is_none());
    }
}
