// SPDX-License-Identifier: GPL-2.0

//! Passing the traps of an adapter's agents on to the subnet manager.

use super::{
    Device,
    InfiniBand,
    QpType,
    Route, //
};
use crate::ib::{
    Mad,
    Port,
    Rate, //
};
use core::ptr::null_mut;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    new_mutex,
    prelude::*,
    sync::Mutex,
    types::ScopeGuard,
};
use rdma_bindings as bindings;

/// A MAD agent that only sends.
///
/// # Invariants
///
/// The pointer is a registered agent that this value owns.
struct Agent(*mut bindings::ib_mad_agent);

impl Agent {
    /// # Safety
    ///
    /// `device` is registered, and stays so until the agent is dropped.
    unsafe fn new(device: *mut bindings::ib_device, port: Port, qp: QpType) -> Result<Self> {
        // SAFETY: The device is registered. An agent without a receive handler needs no request.
        from_err_ptr(unsafe {
            bindings::ib_register_mad_agent(
                device,
                port.number().into(),
                qp as u32,
                null_mut(),
                0,
                Some(sent),
                None,
                null_mut(),
                0,
            )
        })
        .map(Self)
    }

    fn send(&self, route: Route, qpn: u32, mad: &Mad) -> Result {
        // SAFETY: The agent is registered. The sizes add up to those of a MAD.
        let buffer = from_err_ptr(unsafe {
            bindings::ib_create_send_mad(
                self.0,
                qpn,
                0,
                0,
                bindings::IB_MGMT_MAD_HDR as c_int,
                bindings::IB_MGMT_MAD_DATA as c_int,
                kernel::bindings::GFP_KERNEL,
                bindings::IB_MGMT_BASE_VERSION as u8,
            )
        })?;
        // SAFETY: Runs only if the buffer was not posted, when it is still ours.
        let unposted = ScopeGuard::new(move || unsafe { release(buffer) });
        // SAFETY: The buffer is ours and has room for a MAD. The agent's QP has a domain.
        unsafe {
            (*buffer).mad.cast::<Mad>().copy_from_nonoverlapping(mad, 1);
            (*buffer).ah = from_err_ptr(bindings::rdma_create_ah(
                (*(*self.0).qp).pd,
                &mut route.to_raw(),
                bindings::rdma_create_ah_flags_RDMA_CREATE_AH_SLEEPABLE,
            ))?;
            to_result(bindings::ib_post_send_mad(buffer, null_mut()))?;
        }
        unposted.dismiss();
        Ok(())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // SAFETY: We own the agent. This waits for its sends to be released.
        unsafe { bindings::ib_unregister_mad_agent(self.0) };
    }
}

// SAFETY: An agent belongs to no thread.
unsafe impl Send for Agent {}

/// # Safety
///
/// The caller owns `buffer`, and its address handle if it has one.
unsafe fn release(buffer: *mut bindings::ib_mad_send_buf) {
    // SAFETY: Both are ours to free.
    unsafe {
        if !(*buffer).ah.is_null() {
            bindings::rdma_destroy_ah_user((*buffer).ah, 0, null_mut());
        }
        bindings::ib_free_send_mad(buffer);
    }
}

/// # Safety
///
/// Only for the core to call, as `send_handler`.
unsafe extern "C" fn sent(_: *mut bindings::ib_mad_agent, done: *mut bindings::ib_mad_send_wc) {
    // SAFETY: The core gives back a buffer that `Agent::send` posted.
    unsafe { release((*done).send_buf) };
}

/// The agents on QP0 and QP1 of each port, while the device is registered.
#[pin_data]
pub(super) struct TrapAgents {
    #[pin]
    ports: Mutex<KVec<[Agent; 2]>>,
}

impl TrapAgents {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { ports <- new_mutex!(KVec::new()) })
    }

    pub(super) fn stop(&self) {
        // Unregistering waits for `process_mad`, which may be waiting for the lock.
        let agents = core::mem::take(&mut *self.ports.lock());
        drop(agents);
    }
}

impl<P: InfiniBand> Device<P> {
    pub(super) fn start_trap_agents(&self) -> Result {
        let mut agents = KVec::new();
        for port in Port::all(self.config().ports) {
            // SAFETY: The registration stops the agents before it unregisters the device.
            let agent = |qp| unsafe { Agent::new(self.as_raw(), port, qp) };
            agents.push([agent(QpType::Smi)?, agent(QpType::Gsi)?], GFP_KERNEL)?;
        }
        *self.common().trap_agents.ports.lock() = agents;
        Ok(())
    }

    /// Sends a trap that the adapter raised to the port's master subnet manager.
    ///
    /// It calls [`query_port`](super::Provider::query_port) to learn where that is.
    pub fn forward_trap(&self, port: Port, trap: &Mad) -> Result {
        let qpn: u8 = match trap.class() {
            Mad::CLASS_LID_ROUTED => 0,
            // No trap has this class, and the core would offer it to `process_mad` again.
            Mad::CLASS_DIRECTED_ROUTE => return Err(EINVAL),
            _ => 1,
        };
        let attributes = P::query_port(self, self.config().port(port.number().into())?)?;
        if attributes.sm_lid.0 == 0 {
            return Err(ENETUNREACH);
        }
        let route = Route {
            port,
            lid: attributes.sm_lid,
            service_level: attributes.sm_sl,
            path_bits: 0,
            rate: Rate::UNLIMITED,
            global: None,
        };
        let ports = self.common().trap_agents.ports.lock();
        let agents = ports.get(port.index()).ok_or(ENODEV)?;
        agents[usize::from(qpn)].send(route, qpn.into(), trap)
    }
}
