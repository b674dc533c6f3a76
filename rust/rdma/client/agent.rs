// SPDX-License-Identifier: GPL-2.0

//! Registering with the MAD layer, and what it delivers.

use super::{
    sender::Buffer,
    LinkLayer,
    LocalPort,
    Peer,
    Sender, //
};
use crate::{
    ib::Mad,
    verbs::QpType, //
};
use core::ops::Deref;
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::Arc, //
};
use rdma_bindings as bindings;

/// What an [`Agent`] receives.
#[derive(Clone, Copy)]
pub struct Class<'a> {
    /// The management class. Those of subnet management use QP0, and the others QP1.
    pub class: u8,
    /// The version of the class.
    pub version: u8,
    /// The methods of the requests to receive. A port gives each to one agent.
    pub methods: &'a [u8],
    /// Whether the core does RMPP for the agent, as [`Sender::send_table`] requires.
    pub rmpp: bool,
}

impl Class<'_> {
    fn qp(&self) -> QpType {
        match self.class {
            Mad::CLASS_LID_ROUTED | Mad::CLASS_DIRECTED_ROUTE => QpType::Smi,
            _ => QpType::Gsi,
        }
    }

    fn to_raw(self) -> Result<bindings::ib_mad_reg_req> {
        const BITS: usize = c_ulong::BITS as usize;

        let mut raw = bindings::ib_mad_reg_req {
            mgmt_class: self.class,
            mgmt_class_version: self.version,
            ..Default::default()
        };
        for method in self.methods.iter().copied().map(usize::from) {
            *raw.method_mask.get_mut(method / BITS).ok_or(EINVAL)? |= 1 << (method % BITS);
        }
        Ok(raw)
    }
}

/// Takes what an [`Agent`] receives.
///
/// Calls come from workqueues and may overlap. Every other agent of the port waits for them, so
/// they must not wait for a MAD.
pub trait Handler: Send + Sync + 'static {
    /// Takes a request. Of one that came by RMPP, `mad` is the first segment.
    fn receive(&self, sender: &Sender, from: &Peer, mad: &Mad);

    /// Takes the outcome of [`Sender::request`], once: the response, `ETIMEDOUT` if none came, or
    /// `EIO` if the request could not be sent.
    fn complete(&self, sender: &Sender, token: usize, response: Result<&Mad>);
}

impl<H: Handler> Handler for Arc<H> {
    #[inline]
    fn receive(&self, sender: &Sender, from: &Peer, mad: &Mad) {
        H::receive(self, sender, from, mad);
    }

    #[inline]
    fn complete(&self, sender: &Sender, token: usize, response: Result<&Mad>) {
        H::complete(self, sender, token, response);
    }
}

struct Context<H> {
    sender: Sender,
    handler: H,
}

/// A user of a port's QP0 or QP1, which dereferences to its [`Sender`].
///
/// Dropping it waits for the handler's calls in progress, so the handler must not do that. No call
/// follows: requests that are still unanswered are cancelled in silence.
///
/// # Invariants
///
/// `raw` is a registered agent of `_port`, and its context is `context`.
pub struct Agent<H: Handler> {
    raw: *mut bindings::ib_mad_agent,
    context: Arc<Context<H>>,
    _port: LocalPort,
}

// SAFETY: An agent belongs to no thread, and `H` is `Send`.
unsafe impl<H: Handler> Send for Agent<H> {}
// SAFETY: A shared agent gives access to its context alone, which is `Sync`.
unsafe impl<H: Handler> Sync for Agent<H> {}

impl<H: Handler> Agent<H> {
    /// Registers an agent. Fails with `EPROTONOSUPPORT` unless the port is InfiniBand, and with
    /// `EBUSY` if the core refuses the class, as it does when another agent has one of the methods.
    pub fn new(port: &LocalPort, class: Class<'_>, handler: H) -> Result<Self> {
        if port.link_layer() != LinkLayer::InfiniBand {
            return Err(EPROTONOSUPPORT);
        }
        let sender = Sender::closed()?;
        let context = Arc::new(Context { sender, handler }, GFP_KERNEL)?;
        let (device, number) = port.as_raw();
        // SAFETY: The device is usable, and the core copies the request. `drop` unregisters the
        // agent before it lets go of the port and the context.
        let raw = from_err_ptr(unsafe {
            bindings::ib_register_mad_agent(
                device,
                number,
                class.qp() as u32,
                &mut class.to_raw()?,
                u8::from(class.rmpp) * bindings::IB_MGMT_RMPP_VERSION as u8,
                Some(sent::<H>),
                Some(received::<H>),
                Arc::as_ptr(&context).cast_mut().cast(),
                0,
            )
        })
        .map_err(|error| if error == EINVAL { EBUSY } else { error })?;
        // INVARIANT: It was registered just above.
        let agent = Self {
            raw,
            context,
            _port: port.clone(),
        };
        // SAFETY: `sent` takes the buffers back, and `drop` closes the sender first.
        unsafe { agent.context.sender.open(port, raw) }?;
        Ok(agent)
    }

    /// Returns the handler.
    pub fn handler(&self) -> &H {
        &self.context.handler
    }
}

impl<H: Handler> Deref for Agent<H> {
    type Target = Sender;

    fn deref(&self) -> &Sender {
        &self.context.sender
    }
}

impl<H: Handler> Drop for Agent<H> {
    fn drop(&mut self) {
        self.context.sender.close();
        // SAFETY: The agent is registered, and nothing sends any more. This cancels the sends and
        // waits until each has been through `sent`.
        unsafe { bindings::ib_unregister_mad_agent(self.raw) };
    }
}

/// # Safety
///
/// Only for the core to call, as `recv_handler` of an `Agent<H>`.
unsafe extern "C" fn received<H: Handler>(
    agent: *mut bindings::ib_mad_agent,
    cause: *mut bindings::ib_mad_send_buf,
    arrival: *mut bindings::ib_mad_recv_wc,
) {
    // SAFETY: The context outlives the agent. The arrival is ours until we free it, and has a
    // whole MAD. Its global header is null or readable.
    let (Context { sender, handler }, completion, grh, mad) = unsafe {
        let buffer = &(*arrival).recv_buf;
        (
            &*(*agent).context.cast::<Context<H>>(),
            &*(*arrival).wc,
            buffer.grh.as_ref(),
            &*buffer.__bindgen_anon_1.mad.cast::<Mad>(),
        )
    };
    sender.while_open(|| {
        // SAFETY: A MAD starts with its header.
        if unsafe { bindings::ib_response_mad(mad.0.as_ptr().cast()) } == 0 {
            return handler.receive(sender, &Peer::source(completion, grh), mad);
        }
        // An SMP that never left the port comes with the buffer of whichever agent sent it.
        // SAFETY: The core lends `cause` if it is not null.
        let is_ours = !cause.is_null() && unsafe { (*cause).mad_agent } == agent;
        // SAFETY: Only the sender makes buffers for this agent that wait for a response.
        if let Some(Some(token)) = is_ours.then(|| unsafe { Buffer::take_token(cause) }) {
            handler.complete(sender, token, Ok(mad));
        }
    });
    // SAFETY: The arrival is ours, and is no longer borrowed.
    unsafe { bindings::ib_free_recv_mad(arrival) };
}

/// # Safety
///
/// Only for the core to call, as `send_handler` of an `Agent<H>`.
unsafe extern "C" fn sent<H: Handler>(
    agent: *mut bindings::ib_mad_agent,
    done: *mut bindings::ib_mad_send_wc,
) {
    // SAFETY: The context outlives the agent, and the core lends the completion.
    let (Context { sender, handler }, done) =
        unsafe { (&*(*agent).context.cast::<Context<H>>(), &*done) };
    // SAFETY: The core gives back a buffer that the sender posted.
    let (token, _buffer) = unsafe {
        (
            Buffer::take_token(done.send_buf),
            Buffer::from_raw(sender, done.send_buf),
        )
    };
    if let Some(token) = token {
        let error = match done.status {
            // An SMP that the local port discards is a success without a response.
            bindings::ib_wc_status_IB_WC_SUCCESS
            | bindings::ib_wc_status_IB_WC_RESP_TIMEOUT_ERR => ETIMEDOUT,
            _ => EIO,
        };
        sender.while_open(|| handler.complete(sender, token, Err(error)));
    }
}
