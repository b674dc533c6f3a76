// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Synthetic fabrics, and ways to disturb them. The same arguments always give the same fabric.
//!
//! The fabrics have GUIDs but no descriptions, and no LIDs until [`Fabric::assign_lids`].
//!
//! [`Fabric::assign_lids`]: crate::Fabric::assign_lids

mod disturb;
mod families;
mod sketch;

pub use disturb::{fail_links, shuffle};
pub use families::{dragonfly, fat_tree, irregular, mesh, torus, Level};
