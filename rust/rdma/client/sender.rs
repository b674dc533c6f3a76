// SPDX-License-Identifier: GPL-2.0

//! Sending MADs.

use super::{
    address::{
        Address,
        Addresses, //
    },
    LocalPort,
    Peer, //
};
use crate::{
    gate::Gate,
    ib::Mad, //
};
use core::{
    mem::ManuallyDrop,
    ops::Range,
    ptr::null_mut, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, Mutex,
    },
    types::ForeignOwnable,
};
use rdma_bindings as bindings;

const COMMON_HEADER: usize = bindings::IB_MGMT_MAD_HDR as usize;
const RMPP_HEADER: Range<usize> = COMMON_HEADER..bindings::IB_MGMT_RMPP_HDR as usize;
const TRANSACTION_ID: Range<usize> = 8..16;
/// How often a window of a table is sent again. The core waits two seconds each time.
const TABLE_RETRIES: c_int = 3;

/// How long a request waits for its response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// The wait after each try, in milliseconds.
    pub timeout_ms: u32,
    /// The tries after the first.
    pub retries: u8,
}

/// # Invariants
///
/// While anyone is inside the open `gate`, `agent` is a registered agent, and its send handler
/// passes each buffer to [`Buffer::from_raw`].
#[pin_data]
struct Shared {
    gate: Gate,
    agent: Atomic<*mut c_void>,
    transactions: Atomic<u32>,
    backlog: Atomic<usize>,
    #[pin]
    addresses: Mutex<Option<Addresses>>,
}

/// Sends through an [`Agent`](super::Agent). Once that is gone, sending fails with `ENODEV`.
#[derive(Clone)]
pub struct Sender(Arc<Shared>);

impl Sender {
    pub(super) fn closed() -> Result<Self> {
        let shared = pin_init!(Shared {
            gate: Gate::closed(),
            agent: Atomic::new(null_mut()),
            transactions: Atomic::new(0),
            backlog: Atomic::new(0),
            addresses <- new_mutex!(None),
        });
        Arc::pin_init(shared, GFP_KERNEL).map(Self)
    }

    /// # Safety
    ///
    /// `agent` is registered on `port` with the send handler that `Shared` requires, and stays so
    /// until [`Sender::close`] has returned. The port is kept until the agent is unregistered.
    pub(super) unsafe fn open(
        &self,
        port: &LocalPort,
        agent: *mut bindings::ib_mad_agent,
    ) -> Result {
        // SAFETY: The MAD layer keeps the domain of its QPs until later clients have let go of the
        // device. Closing and unregistering drop every address.
        let addresses = unsafe { Addresses::new(port, (*(*agent).qp).pd) }?;
        *self.0.addresses.lock() = Some(addresses);
        self.0.agent.store(agent.cast(), Relaxed);
        self.0.gate.open();
        Ok(())
    }

    pub(super) fn close(&self) {
        self.0.gate.close();
        *self.0.addresses.lock() = None;
    }

    /// Runs `f` unless the sender is closed. Closing waits for it.
    #[inline]
    pub(super) fn while_open(&self, f: impl FnOnce()) {
        self.0.gate.pass(f);
    }

    /// Returns the number of MADs, with each segment of a table, that the core still holds.
    pub fn backlog(&self) -> usize {
        self.0.backlog.load(Relaxed)
    }

    /// Sends a MAD that gets no response, such as a response.
    pub fn send(&self, to: &Peer, mad: &Mad) -> Result {
        self.post(to, |agent| agent.single(to, mad))
    }

    /// Sends a request under a new transaction ID. Unless this fails, its outcome goes to
    /// [`Handler::complete`](super::Handler::complete) with `token`, which is not `usize::MAX`.
    pub fn request(&self, to: &Peer, mad: &Mad, retry: Retry, token: usize) -> Result {
        self.post(to, |agent| {
            let mut buffer = agent.single(to, mad)?;
            let number = self.0.transactions.fetch_add(1, Relaxed);
            let id = u64::from(agent.id()) << 32 | u64::from(number);
            buffer.head()[TRANSACTION_ID].copy_from_slice(&id.to_be_bytes());
            let raw = buffer.fields();
            raw.timeout_ms = retry.timeout_ms.max(1).try_into()?;
            raw.retries = retry.retries.into();
            raw.context[Buffer::TOKEN] = token.checked_add(1).ok_or(EINVAL)? as *mut c_void;
            Ok(buffer)
        })
    }

    /// Sends a response of any length by RMPP: `data`, under the common and class headers that
    /// `headers` starts with.
    pub fn send_table(&self, to: &Peer, headers: &Mad, data: &[u8]) -> Result {
        self.post(to, |agent| agent.table(to, headers, data))
    }

    fn post(&self, to: &Peer, build: impl FnOnce(Open<'_>) -> Result<Buffer<'_>>) -> Result {
        let post = || {
            let address = match &mut *self.0.addresses.lock() {
                Some(addresses) => addresses.get(to)?,
                None => return Err(ENODEV),
            };
            // INVARIANT: We are inside the gate.
            let mut buffer = build(Open(self))?;
            let raw = buffer.fields();
            raw.ah = address.raw;
            raw.context[Buffer::ADDRESS] = address.into_foreign();
            // SAFETY: The buffer is complete, and its agent is registered.
            to_result(unsafe { bindings::ib_post_send_mad(buffer.raw, null_mut()) })?;
            // The send handler owns it now.
            let _ = ManuallyDrop::new(buffer);
            Ok(())
        };
        self.0.gate.pass(post).unwrap_or(Err(ENODEV))
    }
}

/// # Invariants
///
/// The holder is inside the sender's open gate.
struct Open<'a>(&'a Sender);

impl<'a> Open<'a> {
    fn agent(&self) -> *mut bindings::ib_mad_agent {
        self.0 .0.agent.load(Relaxed).cast()
    }

    fn id(&self) -> u32 {
        // SAFETY: The agent is registered, and its number does not change.
        unsafe { (*self.agent()).hi_tid }
    }

    fn create(&self, to: &Peer, rmpp: bool, header: usize, data: usize) -> Result<Buffer<'a>> {
        // The core adds the headers and the padding to this, as an `int`.
        if data > c_int::MAX as usize / 2 {
            return Err(EMSGSIZE);
        }
        // SAFETY: The agent is registered, and the core checks the lengths against each other.
        let raw = from_err_ptr(unsafe {
            bindings::ib_create_send_mad(
                self.agent(),
                to.qpn & 0xff_ffff,
                to.pkey_index,
                rmpp.into(),
                header.try_into()?,
                data.try_into()?,
                kernel::bindings::GFP_KERNEL,
                bindings::IB_MGMT_BASE_VERSION as u8,
            )
        })?;
        // SAFETY: The buffer is new, and its context is zero.
        let buffer = unsafe { Buffer::from_raw(self.0, raw) };
        self.0 .0.backlog.fetch_add(buffer.packets(), Relaxed);
        Ok(buffer)
    }

    fn single(&self, to: &Peer, mad: &Mad) -> Result<Buffer<'a>> {
        // SAFETY: The agent is registered, and its version does not change.
        let has_rmpp = unsafe { (*self.agent()).rmpp_version } != 0;
        let mut buffer = self.create(to, false, COMMON_HEADER, Mad::SIZE - COMMON_HEADER)?;
        buffer.head().copy_from_slice(&mad.0);
        if has_rmpp {
            // The core would believe this header, and look for segments that do not exist.
            buffer.head()[RMPP_HEADER].fill(0);
        }
        Ok(buffer)
    }

    fn table(&self, to: &Peer, headers: &Mad, data: &[u8]) -> Result<Buffer<'a>> {
        // SAFETY: This is a pure function of any value.
        let length = usize::try_from(unsafe { bindings::ib_get_mad_data_offset(headers.class()) })?;
        let class_header = headers.0.get(RMPP_HEADER.end..length).ok_or(EINVAL)?;
        let mut buffer = self.create(to, true, length, data.len())?;
        buffer.head()[..COMMON_HEADER].copy_from_slice(&headers.0[..COMMON_HEADER]);
        buffer.head()[RMPP_HEADER.end..].copy_from_slice(class_header);
        buffer.fields().retries = TABLE_RETRIES;
        for (number, chunk) in (1..).zip(data.chunks(Mad::SIZE - length)) {
            // SAFETY: The buffer is ours, and the core made a segment of this size for each chunk.
            unsafe {
                let segment = bindings::ib_get_rmpp_segment(buffer.raw, number).cast::<u8>();
                segment.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
            }
        }
        Ok(buffer)
    }
}

/// A send buffer while the core does not have it.
///
/// # Invariants
///
/// This value owns `raw`, and the [`Address`] in its context unless that is null.
pub(super) struct Buffer<'a> {
    sender: &'a Sender,
    raw: *mut bindings::ib_mad_send_buf,
}

impl<'a> Buffer<'a> {
    const ADDRESS: usize = 0;
    /// One more than the token of a request, until its outcome has been reported.
    const TOKEN: usize = 1;

    /// # Safety
    ///
    /// `sender` made `raw`, and the caller owns it.
    pub(super) unsafe fn from_raw(sender: &'a Sender, raw: *mut bindings::ib_mad_send_buf) -> Self {
        Self { sender, raw }
    }

    /// Returns the token of a request, the first time that it is asked for.
    ///
    /// # Safety
    ///
    /// A [`Sender`] made `raw`, and the core lends it to the calling handler.
    #[inline]
    pub(super) unsafe fn take_token(raw: *mut bindings::ib_mad_send_buf) -> Option<usize> {
        // SAFETY: The context is ours, and the handlers of one buffer run one after the other.
        let token = unsafe { (&raw mut (*raw).context[Self::TOKEN]).replace(null_mut()) };
        (token as usize).checked_sub(1)
    }

    fn fields(&mut self) -> &mut bindings::ib_mad_send_buf {
        // SAFETY: We own the buffer.
        unsafe { &mut *self.raw }
    }

    /// Returns the whole MAD, or the headers if there are segments.
    fn head(&mut self) -> &mut [u8] {
        let raw = self.fields();
        let length = match raw.seg_count {
            0 => Mad::SIZE,
            _ => raw.hdr_len as usize,
        };
        // SAFETY: The core allocated and cleared this much for us.
        unsafe { core::slice::from_raw_parts_mut(raw.mad.cast(), length) }
    }

    fn packets(&self) -> usize {
        // SAFETY: We own the buffer.
        unsafe { (*self.raw).seg_count }.max(1) as usize
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        self.sender.0.backlog.fetch_sub(self.packets(), Relaxed);
        // SAFETY: We own both. The address goes first, while the buffer still holds the agent.
        unsafe {
            drop(Arc::<Address>::try_from_foreign(
                (*self.raw).context[Self::ADDRESS],
            ));
            bindings::ib_free_send_mad(self.raw);
        }
    }
}
