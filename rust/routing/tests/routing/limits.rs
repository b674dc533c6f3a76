// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The largest fabrics, memory that runs out, and work that is cancelled.

use std::{
    cell::Cell,
    ops::{Deref, DerefMut},
};

use routing::{generate, Error, Fabric, Lid, Memory, Result, Unwatched};

thread_local! {
    /// The allocations that may still succeed.
    static ALLOWED: Cell<usize> = const { Cell::new(usize::MAX) };
    static BYTES: Cell<usize> = const { Cell::new(0) };
    static PEAK: Cell<usize> = const { Cell::new(0) };
}

/// Memory that is measured, and can be made to run out.
struct Metered;

struct Block<T>(Vec<T>);

impl<T> Block<T> {
    fn reserve(&mut self, len: usize) -> Result {
        let before = self.0.capacity();
        if len > before {
            ALLOWED.set(ALLOWED.get().checked_sub(1).ok_or(Error::OutOfMemory)?);
            self.0.reserve(len - self.0.len());
            BYTES.set(BYTES.get() + (self.0.capacity() - before) * size_of::<T>());
            PEAK.set(PEAK.get().max(BYTES.get()));
        }
        Ok(())
    }
}

impl<T> Default for Block<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Drop for Block<T> {
    fn drop(&mut self) {
        BYTES.set(BYTES.get() - self.0.capacity() * size_of::<T>());
    }
}

impl<T> Deref for Block<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Block<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl Memory for Metered {
    type Vec<T: Send + Sync> = Block<T>;
    type Shared<T: Send + Sync> = std::sync::Arc<T>;

    fn share<T: Send + Sync>(value: T) -> Result<Self::Shared<T>> {
        Block::<T>::default().reserve(1).map(|()| value.into())
    }

    fn push<T: Send + Sync>(vec: &mut Block<T>, value: T) -> Result {
        vec.reserve(vec.len() + 1).map(|()| vec.0.push(value))
    }

    fn resize<T: Send + Sync + Clone>(vec: &mut Block<T>, len: usize, value: T) -> Result {
        vec.reserve(len).map(|()| vec.0.resize(len, value))
    }

    fn truncate<T: Send + Sync>(vec: &mut Block<T>, len: usize) {
        vec.0.truncate(len);
    }
}

fn tree(hosts: usize, levels: [(usize, usize); 2]) -> Fabric<Metered> {
    let levels = levels.map(|(children, parents)| generate::Level {
        children,
        parents,
        links: 1,
    });
    generate::fat_tree(hosts, &levels).unwrap()
}

#[test]
fn a_tree_that_nearly_uses_every_lid_needs_little_more_memory_than_its_tables() {
    // 46,656 hosts and 2,457 switches have 49,113 LIDs.
    let mut fabric = tree(54, [(27, 27), (32, 27)]);
    let switches = fabric.switches().count();
    fabric.assign_lids(0).unwrap();
    let routing = routing::route(&fabric, &mut Unwatched).unwrap();
    assert_eq!(routing.tables().block_count(), 768);
    assert_eq!(routing.report().busiest(), 2 * (46656 - 54));
    assert!(
        PEAK.get() < switches * Lid::MAX.index() * 3 / 2,
        "{}",
        PEAK.get()
    );
}

#[test]
fn more_lids_than_exist_are_refused() {
    assert_eq!(
        tree(24, [(4, 2), (4, 2)]).assign_lids(7),
        Err(Error::OutOfLids)
    );
}

/// Routes each family, loses a link and regains it.
fn work(progress: &mut dyn routing::Progress, fabrics: &[[Fabric<Metered>; 2]]) -> Result {
    for [whole, damaged] in fabrics {
        let routing = routing::route(whole, progress)?;
        let routing = routing.repair(damaged, progress)?.routing;
        routing.repair(whole, progress)?;
    }
    Ok(())
}

#[test]
fn any_allocation_may_fail_and_any_step_may_cancel() {
    let fabrics = [
        Ok(tree(2, [(2, 2), (2, 2)])),
        generate::torus(&[5], 1),
        generate::mesh(&[2, 3], 1),
    ];
    let fabrics = fabrics.map(|fabric| {
        let mut whole = fabric.unwrap();
        whole.assign_lids(0).unwrap();
        let mut damaged = whole.try_clone().unwrap();
        generate::fail_links(&mut damaged, 1, 0).unwrap();
        [whole, damaged]
    });
    let (before, mut steps) = (ALLOWED.get(), 0);
    let mut count = |_, _, _| {
        steps += 1;
        Ok(())
    };
    work(&mut count, &fabrics).unwrap();
    for mut left in (0..steps).step_by(7) {
        let mut cancel = |_, _, _| {
            left -= 1;
            (left != -1).then_some(()).ok_or(Error::Cancelled)
        };
        assert_eq!(work(&mut cancel, &fabrics), Err(Error::Cancelled));
    }
    ALLOWED.set(before);
    work(&mut Unwatched, &fabrics).unwrap();
    for allowed in 0..before - ALLOWED.get() {
        ALLOWED.set(allowed);
        assert_eq!(work(&mut Unwatched, &fabrics), Err(Error::OutOfMemory));
    }
}
