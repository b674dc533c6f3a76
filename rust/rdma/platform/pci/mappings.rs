// SPDX-License-Identifier: GPL-2.0

//! Taking a card's registers away from programs, from any context that can sleep.
//!
//! The RDMA core's own way waits for the verbs in progress, and it may be a verb that finds the
//! card dead. Clearing the page tables takes none of the core's locks. Its fault handler then
//! gives the programs ordinary memory.

use kernel::{
    bindings,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
};

use super::Function;

/// The address space of a device file.
#[derive(Clone, Copy, PartialEq)]
struct Space(*mut bindings::address_space);

// SAFETY: An address space has its own locks.
unsafe impl Send for Space {}

/// # Invariants
///
/// Every space is live.
pub(super) struct Mappings {
    by_user: RBTree<usize, Space>,
    is_revoked: bool,
}

impl Mappings {
    pub(super) fn new() -> Self {
        Self {
            by_user: RBTree::new(),
            is_revoked: false,
        }
    }
}

impl Function {
    /// Notes that `user` maps registers through `space`. Fails once they are revoked.
    ///
    /// # Safety
    ///
    /// `space` must stay live until [`Self::forget_mappings`] is called for `user`.
    pub(crate) unsafe fn note_mapping(
        &self,
        user: usize,
        space: *mut bindings::address_space,
    ) -> Result {
        let node = RBTreeNode::new(user, Space(space), GFP_KERNEL)?;
        let mut mappings = self.mappings.lock();
        if mappings.is_revoked {
            return Err(EIO);
        }
        // INVARIANT: The caller promises it.
        mappings.by_user.insert(node);
        Ok(())
    }

    pub(crate) fn forget_mappings(&self, user: usize) {
        self.mappings.lock().by_user.remove(&user);
    }

    /// Keeps programs away from the BARs until the card restarts.
    ///
    /// An `mmap` that is under way can escape, until the device is unregistered.
    pub fn revoke_mappings(&self) {
        let mut mappings = self.mappings.lock();
        mappings.is_revoked = true;
        let mut last = None;
        for &space in mappings.by_user.values() {
            // As a rule, all programs have opened the same file.
            if last.replace(space) != Some(space) {
                // SAFETY: By the invariant, the space is live.
                unsafe { bindings::unmap_mapping_range(space.0, 0, 0, 1) };
            }
        }
    }
}
