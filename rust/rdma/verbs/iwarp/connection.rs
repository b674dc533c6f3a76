// SPDX-License-Identifier: GPL-2.0

//! The stages of a connection, each a value that the next one consumes.
//!
//! The connection manager stops the kernel on an event that its state does not allow, and waits
//! for ever for one that does not come. These types allow only the right order, and dropping one
//! sends the event that is still owed. Nothing here sleeps.

use super::address;
use core::{
    cell::Cell,
    net::SocketAddrV4,
    ops::Deref,
    ptr::NonNull, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};
use rdma_bindings::{
    self as bindings,
    iw_cm_event as Event,
    iw_cm_event_type_IW_CM_EVENT_CLOSE as CLOSE,
    iw_cm_event_type_IW_CM_EVENT_CONNECT_REPLY as CONNECT_REPLY,
    iw_cm_event_type_IW_CM_EVENT_CONNECT_REQUEST as CONNECT_REQUEST,
    iw_cm_event_type_IW_CM_EVENT_ESTABLISHED as ESTABLISHED, //
};

/// How many RDMA reads can be under way on a connection, as this end sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadDepths {
    /// Those that it can be waiting for: its ORD.
    pub outbound: u8,
    /// Those that it can be answering: its IRD.
    pub inbound: u8,
}

/// What a peer's request or reply has shown.
#[derive(Clone, Copy)]
pub struct Handshake<'a> {
    /// The peer's private data: at most 255 bytes.
    pub data: &'a [u8],
    /// What the connection allows.
    pub depths: ReadDepths,
}

impl Handshake<'_> {
    fn event(&self, event: bindings::iw_cm_event_type) -> Result<Event> {
        Ok(Event {
            event,
            private_data: self.data.as_ptr().cast_mut().cast(),
            private_data_len: self.data.len().try_into()?,
            ord: self.depths.outbound,
            ird: self.depths.inbound,
            ..Default::default()
        })
    }
}

/// The adapter's name for a peer's request to connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHandle(pub u32);

impl RequestHandle {
    /// # Safety
    ///
    /// `id` is live.
    pub(super) unsafe fn of(id: *mut bindings::iw_cm_id) -> Self {
        // SAFETY: By this function's requirements. The core copied the field from our event.
        Self(unsafe { (*id).provider_data }.addr() as u32)
    }
}

/// # Safety
///
/// `data` is null, or is `length` bytes that do not change during `'a`.
pub(super) unsafe fn private_data<'a>(data: *const c_void, length: usize) -> &'a [u8] {
    if data.is_null() {
        return &[];
    }
    // SAFETY: By this function's requirements.
    unsafe { core::slice::from_raw_parts(data.cast(), length) }
}

/// # Invariants
///
/// This owns a reference to the identifier.
struct Id(NonNull<bindings::iw_cm_id>);

// SAFETY: The reference count is atomic, and the core locks an identifier to queue an event.
unsafe impl Send for Id {}
// SAFETY: As for `Send`.
unsafe impl Sync for Id {}

impl Id {
    /// # Safety
    ///
    /// `raw` is live.
    unsafe fn new(raw: *mut bindings::iw_cm_id) -> Self {
        // SAFETY: The identifier is live, and the core has set its functions.
        unsafe {
            if let Some(add_ref) = (*raw).add_ref {
                add_ref(raw);
            }
            // INVARIANT: The reference was taken just above.
            Self(NonNull::new_unchecked(raw))
        }
    }

    /// Queues an event. Only a request, or one with private data, can fail.
    ///
    /// # Safety
    ///
    /// The event may follow those that were sent before, and its private data is valid.
    unsafe fn send(&self, mut event: Event) -> Result {
        let raw = self.0.as_ptr();
        // SAFETY: The identifier is live by the invariant, and the core copies what it keeps.
        to_result(unsafe { (*raw).event_handler.ok_or(EINVAL)?(raw, &mut event) })
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        let raw = self.0.as_ptr();
        // SAFETY: This gives up the reference of the invariant.
        unsafe {
            if let Some(rem_ref) = (*raw).rem_ref {
                rem_ref(raw);
            }
        }
    }
}

/// Where a listener reports its peers' requests.
pub struct ConnectionRequests(Id);

impl ConnectionRequests {
    /// # Safety
    ///
    /// `id` is the argument of an `iw_create_listen` callback.
    pub(super) unsafe fn new(id: *mut bindings::iw_cm_id) -> Self {
        // SAFETY: The identifier is live during its callback.
        Self(unsafe { Id::new(id) })
    }

    /// Reports a request. After an error, such as a full backlog, the driver must reject it.
    pub fn report(
        &self,
        request: RequestHandle,
        local: SocketAddrV4,
        remote: SocketAddrV4,
        handshake: &Handshake<'_>,
    ) -> Result {
        let event = Event {
            local_addr: address::store(local),
            remote_addr: address::store(remote),
            provider_data: core::ptr::without_provenance_mut(request.0 as usize),
            ..handshake.event(CONNECT_REQUEST)?
        };
        // SAFETY: A request may come at any time, and `handshake` lends its data.
        unsafe { self.0.send(event) }
    }
}

/// What a consumer asks of a connection that it starts or accepts.
///
/// # Invariants
///
/// `id` is the argument of a connect or accept callback that lasts for `'a`, and that succeeds if
/// and only if `committed` gets set.
pub struct Call<'a> {
    id: *mut bindings::iw_cm_id,
    parameters: &'a bindings::iw_cm_conn_param,
    committed: &'a Cell<bool>,
}

impl<'a> Call<'a> {
    /// # Safety
    ///
    /// The arguments meet the invariants, and `parameters` is of the same callback.
    pub(super) unsafe fn new(
        id: *mut bindings::iw_cm_id,
        parameters: &'a bindings::iw_cm_conn_param,
        committed: &'a Cell<bool>,
    ) -> Self {
        Self {
            id,
            parameters,
            committed,
        }
    }

    /// Returns the private data for the peer.
    pub fn data(&self) -> &'a [u8] {
        let length = self.parameters.private_data_len.into();
        // SAFETY: The consumer lends the data for the callback.
        unsafe { private_data(self.parameters.private_data, length) }
    }

    /// Returns the depths that the consumer wants.
    pub fn depths(&self) -> Result<ReadDepths> {
        Ok(ReadDepths {
            outbound: self.parameters.ord.try_into()?,
            inbound: self.parameters.ird.try_into()?,
        })
    }

    fn commit(self) -> Id {
        self.committed.set(true);
        // SAFETY: The identifier is live during its callback.
        unsafe { Id::new(self.id) }
    }
}

/// A consumer's wish to connect to a peer. It dereferences to its [`Call`].
pub struct Outgoing<'a> {
    call: Call<'a>,
    remote: SocketAddrV4,
}

impl<'a> Outgoing<'a> {
    /// # Safety
    ///
    /// `call` is of a connect callback.
    pub(super) unsafe fn new(call: Call<'a>) -> Result<Self> {
        // SAFETY: The identifier is live, and its addresses do not change before an event.
        let remote = address::load(unsafe { &(*call.id).m_remote_addr })?;
        Ok(Self { call, remote })
    }

    /// Returns the peer's address.
    pub fn remote(&self) -> SocketAddrV4 {
        self.remote
    }

    /// Notes that the adapter has begun to connect.
    pub fn start(self) -> Attempt {
        // INVARIANT: The callback will now succeed, and no event has been sent.
        Attempt {
            id: Some(self.call.commit()),
            error: ECONNABORTED,
        }
    }
}

impl<'a> Deref for Outgoing<'a> {
    type Target = Call<'a>;

    fn deref(&self) -> &Call<'a> {
        &self.call
    }
}

/// A consumer's wish to accept a peer's request. It dereferences to its [`Call`].
pub struct Incoming<'a>(Call<'a>);

impl<'a> Incoming<'a> {
    /// # Safety
    ///
    /// `call` is of an accept callback.
    pub(super) unsafe fn new(call: Call<'a>) -> Self {
        Self(call)
    }

    /// Returns the request, as it was reported.
    pub fn request(&self) -> RequestHandle {
        // SAFETY: The identifier is live during its callback.
        unsafe { RequestHandle::of(self.0.id) }
    }

    /// Reports that the adapter has accepted the request.
    pub fn establish(self, depths: ReadDepths) -> Connection {
        let event = Event {
            event: ESTABLISHED,
            ord: depths.outbound,
            ird: depths.inbound,
            ..Default::default()
        };
        let id = self.0.commit();
        // SAFETY: This is the first event of an accept that will succeed. It cannot fail.
        let _ = unsafe { id.send(event) };
        // INVARIANT: The event was sent just above.
        Connection { id, status: 0 }
    }
}

impl<'a> Deref for Incoming<'a> {
    type Target = Call<'a>;

    fn deref(&self) -> &Call<'a> {
        &self.0
    }
}

/// A connection that the peer has yet to answer. Dropping it fails it with `ECONNABORTED`.
///
/// # Invariants
///
/// `id`, if it is there, waits for its one `CONNECT_REPLY`.
pub struct Attempt {
    id: Option<Id>,
    error: Error,
}

impl Attempt {
    /// Reports that the peer has accepted. If that fails, so has the attempt.
    pub fn succeed(mut self, handshake: &Handshake<'_>) -> Result<Connection> {
        let id = self.id.as_ref().ok_or(EINVAL)?;
        let raw = id.0.as_ptr();
        // SAFETY: The identifier waits for this event, and until then its addresses do not change.
        // `handshake` lends its data.
        unsafe {
            // The core stores these, and later removes the port mapper's entry by them.
            id.send(Event {
                local_addr: (*raw).m_local_addr,
                remote_addr: (*raw).m_remote_addr,
                ..handshake.event(CONNECT_REPLY)?
            })
        }?;
        let id = self.id.take().ok_or(EINVAL)?;
        // INVARIANT: The event was sent just above.
        Ok(Connection { id, status: 0 })
    }

    /// Reports that no connection came about.
    ///
    /// Consumers take `ECONNREFUSED` and `ECONNRESET` as rejected, and `ETIMEDOUT` as unreachable.
    pub fn fail(mut self, error: Error) {
        self.error = error;
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let Some(id) = &self.id else { return };
        let raw = id.0.as_ptr();
        // SAFETY: The identifier waits for this event, which cannot fail, and until then its
        // addresses do not change.
        let _ = unsafe {
            id.send(Event {
                event: CONNECT_REPLY,
                status: self.error.to_errno(),
                local_addr: (*raw).local_addr,
                remote_addr: (*raw).remote_addr,
                ..Default::default()
            })
        };
    }
}

/// An established connection. Dropping it reports that it has closed.
///
/// # Invariants
///
/// `id` has been sent the event that establishes it, and no `CLOSE`.
pub struct Connection {
    id: Id,
    status: c_int,
}

impl Connection {
    /// Reports that the connection has closed, in good order or with an error.
    pub fn close(mut self, result: Result) {
        self.status = result.map_or_else(Error::to_errno, |()| 0);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let event = Event {
            event: CLOSE,
            status: self.status,
            ..Default::default()
        };
        // SAFETY: By the invariant, this event may follow. It cannot fail.
        let _ = unsafe { self.id.send(event) };
    }
}
