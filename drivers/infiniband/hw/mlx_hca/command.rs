// SPDX-License-Identifier: GPL-2.0

//! Firmware commands as typed constants.
//!
//! A [`Command`] names its opcode, what it takes and what it returns. [`Commands`] runs it.

mod channel;
mod register;
mod status;

pub use self::{
    channel::{Commands, Undo},
    status::Status,
};

use core::marker::PhantomData;

use rdma::platform::{DmaView, Layout};

/// Size and alignment of a mailbox.
pub(crate) const MAILBOX_SIZE: usize = 4096;

/// A firmware command that takes an [`Input`] and returns an [`Output`].
pub struct Command<In, Out> {
    opcode: Opcode,
    _types: PhantomData<fn(In) -> Out>,
}

#[derive(Clone, Copy)]
struct Opcode {
    name: &'static str,
    code: u16,
    op_mod: u8,
    tolerated: Option<Status>,
}

impl<In, Out> Command<In, Out> {
    /// Declares a command. `name` is for the log.
    pub const fn new(name: &'static str, code: u16) -> Self {
        Self {
            opcode: Opcode {
                name,
                code,
                op_mod: 0,
                tolerated: None,
            },
            _types: PhantomData,
        }
    }

    /// Selects a variant of the command by its opcode modifier.
    pub const fn op_mod(mut self, op_mod: u8) -> Self {
        self.opcode.op_mod = op_mod;
        self
    }

    /// Keeps a status that the caller expects out of the log. It is still an error.
    pub const fn tolerating(mut self, status: Status) -> Self {
        self.opcode.tolerated = Some(status);
        self
    }
}

impl<In, Out> Clone for Command<In, Out> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<In, Out> Copy for Command<In, Out> {}

/// The layout `L`, passed through memory.
pub struct Mailbox<L>(PhantomData<L>);

/// An input mailbox of varying size, which a closure fills.
pub struct Filled;

/// What a command takes: `()`, an immediate `u64`, a [`Mailbox`] or [`Filled`].
pub trait Input {
    /// What the caller passes.
    type Value<'a>: ?Sized;

    /// Returns the immediate parameter, or `None` after writing `value` to `mailbox`.
    fn store(value: &Self::Value<'_>, mailbox: DmaView<'_>) -> Option<u64>;
}

impl Input for () {
    type Value<'a> = ();

    fn store((): &(), _: DmaView<'_>) -> Option<u64> {
        Some(0)
    }
}

impl Input for u64 {
    type Value<'a> = u64;

    fn store(value: &u64, _: DmaView<'_>) -> Option<u64> {
        Some(*value)
    }
}

impl<L: Layout> Input for Mailbox<L> {
    type Value<'a> = L;

    fn store(value: &L, mailbox: DmaView<'_>) -> Option<u64> {
        mailbox.write_bytes(0, value.bytes());
        None
    }
}

impl Input for Filled {
    type Value<'a> = dyn Fn(DmaView<'_>) + 'a;

    fn store(fill: &Self::Value<'_>, mailbox: DmaView<'_>) -> Option<u64> {
        fill(mailbox);
        None
    }
}

/// What a command returns: `()`, an immediate `u64` or a [`Mailbox`].
pub trait Output {
    /// What the caller gets.
    type Value;

    /// Whether the firmware writes to a mailbox.
    const IN_MAILBOX: bool = false;

    /// Makes whatever the firmware leaves unwritten read as zero, not as an earlier reply.
    fn clear(_mailbox: DmaView<'_>) {}

    /// Picks the result from what the firmware returned.
    fn load(immediate: u64, mailbox: DmaView<'_>) -> Self::Value;
}

impl Output for () {
    type Value = ();

    fn load(_: u64, _: DmaView<'_>) {}
}

impl Output for u64 {
    type Value = u64;

    fn load(immediate: u64, _: DmaView<'_>) -> u64 {
        immediate
    }
}

impl<L: Layout> Output for Mailbox<L> {
    type Value = L;

    const IN_MAILBOX: bool = true;

    fn clear(mailbox: DmaView<'_>) {
        mailbox.fill(0, L::SIZE, 0);
    }

    fn load(_: u64, mailbox: DmaView<'_>) -> L {
        let mut value = L::ZERO;
        mailbox.read_bytes(0, value.bytes_mut());
        value
    }
}
