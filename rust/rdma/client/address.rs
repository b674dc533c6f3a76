// SPDX-License-Identifier: GPL-2.0

//! The other end of a MAD, and the address handles that lead there.

use super::LocalPort;
use crate::{
    ib::{
        Gid,
        Lid,
        Rate, //
    },
    verbs::{
        GlobalRoute,
        Route, //
    },
};
use core::ptr::null_mut;
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::Arc, //
};
use rdma_bindings as bindings;

/// Where a MAD goes, or where it came from: sending to its source answers it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    /// The other port.
    pub lid: Lid,
    /// The service level.
    pub service_level: u8,
    /// The low bits of the local LID.
    pub path_bits: u8,
    /// The other queue pair.
    pub qpn: u32,
    /// The partition, as an entry of the local port's P_Key table.
    pub pkey_index: u16,
    /// The global route header, if there is one.
    pub global: Option<GlobalRoute>,
}

impl Peer {
    /// Wherever the directed route in the MAD leads.
    pub const DIRECTED: Self = Self::agent(Lid::PERMISSIVE);

    /// Returns QP0 of the port that has `lid`.
    pub const fn agent(lid: Lid) -> Self {
        Self {
            lid,
            service_level: 0,
            path_bits: 0,
            qpn: 0,
            pkey_index: 0,
            global: None,
        }
    }

    /// Returns the sender of a packet. `grh` matters only if `completion` says that there is one.
    pub(super) fn source(completion: &bindings::ib_wc, grh: Option<&bindings::ib_grh>) -> Self {
        let is_global = completion.wc_flags as u32 & bindings::ib_wc_flags_IB_WC_GRH != 0;
        let global = grh.filter(|_| is_global).map(|grh| {
            let class_and_flow = u32::from_be(grh.version_tclass_flow);
            GlobalRoute {
                // SAFETY: Any bytes are a GID.
                destination: Gid(unsafe { grh.sgid.raw }),
                flow_label: class_and_flow & 0xfffff,
                traffic_class: (class_and_flow >> 20) as u8,
                hop_limit: u8::MAX,
                ..Default::default()
            }
        });
        Self {
            lid: Lid(completion.slid as u16),
            service_level: completion.sl,
            path_bits: completion.dlid_path_bits,
            qpn: completion.src_qp,
            pkey_index: completion.pkey_index,
            global,
        }
    }

    fn route(&self, port: &LocalPort) -> Route {
        Route {
            port: port.number(),
            lid: self.lid,
            service_level: self.service_level & 0xf,
            path_bits: self.path_bits & 0x7f,
            rate: Rate::UNLIMITED,
            global: self.global,
        }
    }
}

/// # Invariants
///
/// `raw` is an address handle for `route` that this value owns. Its domain outlives the value.
pub(super) struct Address {
    pub(super) raw: *mut bindings::ib_ah,
    route: Route,
}

// SAFETY: An address handle belongs to no thread.
unsafe impl Send for Address {}
// SAFETY: Sending only reads an address handle.
unsafe impl Sync for Address {}

impl Drop for Address {
    fn drop(&mut self) {
        // SAFETY: We own the handle, and each send that uses it holds a reference to us.
        unsafe { bindings::rdma_destroy_ah_user(self.raw, 0, null_mut()) };
    }
}

/// The address handles that were used last, one for each value of a LID's low bits.
pub(super) struct Addresses {
    port: LocalPort,
    domain: *mut bindings::ib_pd,
    slots: KVVec<Option<Arc<Address>>>,
}

// SAFETY: A protection domain belongs to no thread.
unsafe impl Send for Addresses {}

impl Addresses {
    const SLOTS: usize = 4096;

    /// # Safety
    ///
    /// `domain` belongs to the device of `port`, and lives while that is usable. The device stays
    /// usable until every address from here has been dropped.
    pub(super) unsafe fn new(port: &LocalPort, domain: *mut bindings::ib_pd) -> Result<Self> {
        Ok(Self {
            slots: KVVec::from_elem(None, Self::SLOTS, GFP_KERNEL)?,
            port: port.clone(),
            domain,
        })
    }

    pub(super) fn get(&mut self, peer: &Peer) -> Result<Arc<Address>> {
        let route = peer.route(&self.port);
        let slot = self.slots.get_mut(usize::from(peer.lid.0) % Self::SLOTS);
        let slot = slot.ok_or(EINVAL)?;
        if let Some(address) = slot.as_ref().filter(|address| address.route == route) {
            return Ok(address.clone());
        }
        // SAFETY: The domain is live, and the core checks the attributes.
        let raw = from_err_ptr(unsafe {
            bindings::rdma_create_ah(
                self.domain,
                &mut route.to_raw(),
                bindings::rdma_create_ah_flags_RDMA_CREATE_AH_SLEEPABLE,
            )
        })?;
        // INVARIANT: The handle is new, and the caller of `new` vouched for the domain.
        let address = Arc::new(Address { raw, route }, GFP_KERNEL)?;
        Ok(slot.insert(address).clone())
    }
}
