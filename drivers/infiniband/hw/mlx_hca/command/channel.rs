// SPDX-License-Identifier: GPL-2.0

//! Runs commands, by polling or by event, and stops a card that no longer obeys them.
//!
//! When a command times out, or the firmware will not let go of an object, the card is reset
//! before the caller returns. Whatever the caller frees next, the card can no longer reach it.

use kernel::{
    device::{Bound, Device},
    fmt,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        rcu::synchronize_rcu,
        Arc, Mutex, MutexGuard,
    },
    time::Delta,
};
use rdma::{
    new_irq_lock, new_mutex,
    platform::{
        inline::{dma_rmb, Access},
        Completion, DmaBlock, IrqLock,
    },
    verbs::DeviceEvents,
};

use super::{
    register::{Control, Parameters, Register},
    Command, Input, Opcode, Output, Status, MAILBOX_SIZE,
};
use crate::{Card, Family};

/// The most commands in flight, if the firmware allows so many.
const SLOTS: usize = 8;

/// How long the register may stay busy with a command that ends by event.
const REGISTER_TIMEOUT: Delta = Delta::from_secs(10);
const INTERRUPT_TEST_TIMEOUT: Delta = Delta::from_secs(3);

const NOP: Command<(), ()> = Command::new("NOP", 0x31);
/// The modifier that asks NOP to end at once.
const NO_DELAY: u32 = 0x1f;

#[derive(Clone, Copy)]
struct Request {
    opcode: Opcode,
    modifier: u32,
    /// `None` stands for the input mailbox.
    immediate: Option<u64>,
    has_output_mailbox: bool,
}

#[derive(Clone, Copy)]
struct Reply {
    status: Status,
    immediate: u64,
}

#[derive(Clone, Copy)]
enum Exchange {
    Closed,
    /// Waits for the event with this token.
    Open(u16),
    Answered(Reply),
}

/// What one command in flight needs. It is allocated up front, so that teardown never allocates.
#[pin_data]
struct Slot {
    input: DmaBlock,
    output: DmaBlock,
    /// Held for the length of a command. It differs from one to the next, so that a late event is
    /// not taken for a reply. Its remainder by `SLOTS` is the slot's index.
    #[pin]
    token: Mutex<u16>,
    #[pin]
    exchange: IrqLock<Exchange>,
    #[pin]
    replied: Completion,
}

/// The use of a slot.
struct Turn<'a> {
    slot: &'a Slot,
    token: MutexGuard<'a, u16>,
}

/// The command interface of one card.
#[pin_data]
pub struct Commands {
    /// Also held while the card is stopped.
    #[pin]
    register: Mutex<Register>,
    slots: Pin<KBox<[Slot]>>,
    /// Counts the commands that found every slot taken, to spread them over the slots.
    queued: Atomic<u32>,
    /// How many commands may wait for an event. Zero means that commands are polled.
    event_slots: Atomic<u32>,
    is_probing: Atomic<bool>,
    is_stopped: Atomic<bool>,
    is_quiet: Atomic<bool>,
    timeout: Delta,
    events: DeviceEvents,
    card: Card,
}

impl Commands {
    pub(crate) fn new(card: Card, family: &Family, events: DeviceEvents) -> Result<Arc<Self>> {
        let function = card.function();
        let new_slot = |index| {
            try_pin_init!(Slot {
                input: DmaBlock::new(function, MAILBOX_SIZE)?,
                output: DmaBlock::new(function, MAILBOX_SIZE)?,
                token <- new_mutex!(index as u16),
                exchange <- new_irq_lock!(Exchange::Closed),
                replied <- Completion::new(),
            })
        };
        let slots = KBox::pin_slice(new_slot, SLOTS, GFP_KERNEL)?;
        let seconds = crate::module_parameters::command_timeout.value().max(1);
        Arc::pin_init(
            pin_init!(Self {
                register <- new_mutex!(Register::new(family.has_toggle)),
                slots,
                queued: Atomic::new(0),
                event_slots: Atomic::new(0),
                is_probing: Atomic::new(true),
                is_stopped: Atomic::new(false),
                is_quiet: Atomic::new(false),
                timeout: Delta::from_secs(seconds.into()),
                events,
                card,
            }),
            GFP_KERNEL,
        )
    }

    /// The card.
    #[inline]
    pub fn card(&self) -> &Card {
        &self.card
    }

    /// The device, for logging.
    pub fn device(&self) -> &Device<Bound> {
        self.card.function().device()
    }

    pub(crate) fn events(&self) -> &DeviceEvents {
        &self.events
    }

    /// Runs a command, with `modifier` as its input modifier. Sleeps.
    pub fn run<In: Input, Out: Output>(
        &self,
        command: Command<In, Out>,
        modifier: u32,
        input: &In::Value<'_>,
    ) -> Result<Out::Value> {
        let mut turn = self.take_turn();
        let request = Self::request(command, modifier, In::store(input, turn.slot.input.view()));
        Out::clear(turn.slot.output.view());
        let reply = self.execute(&mut turn, &request)?;
        self.check(&request.opcode, reply.status)?;
        Ok(Out::load(reply.immediate, turn.slot.output.view()))
    }

    /// Runs a command that takes something away from the card. If it fails, stops the card.
    pub fn teardown<In: Input, Out: Output>(
        &self,
        command: Command<In, Out>,
        modifier: u32,
        input: &In::Value<'_>,
    ) {
        let mut turn = self.take_turn();
        let immediate = In::store(input, turn.slot.input.view());
        self.insist(&mut turn, &Self::request(command, modifier, immediate));
    }

    /// Returns a value that runs `command`, as [`Self::teardown`] does, when it is dropped.
    pub fn undo<Out: Output>(
        self: &Arc<Self>,
        command: Command<u64, Out>,
        modifier: u32,
        input: u64,
    ) -> Undo {
        Undo {
            commands: self.clone(),
            request: Self::request(command, modifier, Some(input)),
        }
    }

    fn request<In, Out: Output>(
        command: Command<In, Out>,
        modifier: u32,
        immediate: Option<u64>,
    ) -> Request {
        Request {
            opcode: command.opcode,
            modifier,
            immediate,
            has_output_mailbox: Out::IN_MAILBOX,
        }
    }

    fn take_turn(&self) -> Turn<'_> {
        let usable = self.event_slots.read_once().max(1) as usize;
        for slot in self.slots.iter().take(usable) {
            if let Some(token) = slot.token.try_lock() {
                return Turn { slot, token };
            }
        }
        let slot = &self.slots[self.queued.fetch_add(1, Relaxed) as usize % usable];
        let token = slot.token.lock();
        Turn { slot, token }
    }

    #[inline]
    fn check(&self, opcode: &Opcode, status: Status) -> Result {
        match status == Status::OK {
            true => Ok(()),
            false => self.complain(opcode, status),
        }
    }

    #[cold]
    fn complain(&self, opcode: &Opcode, status: Status) -> Result {
        // Once programs can cause failures, those must not fill the log.
        if self.is_probing.load(Relaxed) && opcode.tolerated != Some(status) {
            dev_err!(self.device(), "{} failed: {}\n", opcode.name, status);
        } else {
            dev_dbg!(self.device(), "{} failed: {}\n", opcode.name, status);
        }
        Err(status.error())
    }

    fn insist(&self, turn: &mut Turn<'_>, request: &Request) {
        // After an error from `execute`, the card is already stopped.
        if let Ok(Reply { status, .. }) = self.execute(turn, request) {
            if status != Status::OK {
                self.stop(fmt!("{} failed: {}", request.opcode.name, status));
            }
        }
    }

    /// Gets the firmware's reply, or else stops the card.
    fn execute(&self, turn: &mut Turn<'_>, request: &Request) -> Result<Reply> {
        let reply = match self.event_slots.read_once() {
            0 => self.poll(turn, request),
            _ => self.await_event(turn, request, self.timeout),
        };
        // Orders the read of the status, from the register or from an event, before the reads of
        // the output mailbox.
        dma_rmb();
        reply.map_err(|_| {
            self.stop(fmt!("the card does not answer {}", request.opcode.name));
            EIO
        })
    }

    #[inline(always)]
    fn post(
        &self,
        register: &mut Register,
        slot: &Slot,
        request: &Request,
        token: Option<u16>,
    ) -> Result {
        if self.is_stopped() {
            return Err(EIO);
        }
        let bar = self.card.registers();
        register.wait(bar, REGISTER_TIMEOUT.min(self.timeout))?;
        let output = request.has_output_mailbox.then(|| slot.output.address());
        let parameters = Parameters::zeroed()
            .with_input(request.immediate.unwrap_or(slot.input.address()))
            .with_modifier(request.modifier)
            .with_output(output.unwrap_or(0))
            .with_token(token.unwrap_or(u16::MAX));
        let control = Control::zeroed()
            .with_opcode(request.opcode.code)
            .with_op_mod(request.opcode.op_mod)
            .with_by_event(token.is_some());
        register.post(bar, &parameters, control);
        Ok(())
    }

    fn poll(&self, turn: &Turn<'_>, request: &Request) -> Result<Reply> {
        let bar = self.card.registers();
        let mut register = self.register.lock();
        self.post(&mut register, turn.slot, request, None)?;
        Ok(Reply {
            status: register.wait(bar, self.timeout)?,
            immediate: register.output(bar),
        })
    }

    fn await_event(&self, turn: &mut Turn<'_>, request: &Request, timeout: Delta) -> Result<Reply> {
        let (slot, token) = (turn.slot, turn.token.wrapping_add(SLOTS as u16));
        *turn.token = token;
        let swap = |new| slot.exchange.with(|old| core::mem::replace(old, new));
        swap(Exchange::Open(token));
        let posted = self.post(&mut self.register.lock(), slot, request, Some(token));
        let signalled = posted.is_ok() && slot.replied.wait(timeout);
        let Exchange::Answered(reply) = swap(Exchange::Closed) else {
            return posted.and(Err(ETIMEDOUT));
        };
        if !signalled {
            // The reply came just too late to end the wait. Its signal must not end the next one.
            let _ = slot.replied.wait(Delta::ZERO);
        }
        posted.and(Ok(reply))
    }

    /// Passes on the event that ends a command. One that nobody waits for is dropped.
    pub(crate) fn complete(&self, token: u16, status: Status, immediate: u64) {
        let slot = &self.slots[usize::from(token) % SLOTS];
        slot.exchange.with(|exchange| {
            if matches!(*exchange, Exchange::Open(awaited) if awaited == token) {
                *exchange = Exchange::Answered(Reply { status, immediate });
                slot.replied.complete();
            }
        });
    }

    /// Lets up to `in_flight` commands end by event, or fails with `ETIMEDOUT` if none arrives.
    pub(crate) fn use_events(&self, in_flight: usize) -> Result {
        let mut turn = self.take_turn();
        let request = Self::request(NOP, NO_DELAY, Some(0));
        let reply = self.await_event(&mut turn, &request, INTERRUPT_TEST_TIMEOUT)?;
        self.check(&request.opcode, reply.status)?;
        self.event_slots.store(in_flight.min(SLOTS) as u32, Relaxed);
        Ok(())
    }

    /// Goes back to polling. No command may be in flight.
    pub(crate) fn use_polling(&self) {
        self.event_slots.store(0, Relaxed);
    }

    pub(crate) fn end_probe(&self) {
        self.is_probing.store(false, Relaxed);
    }

    /// Whether the card has failed. It then does no more work, and all commands fail.
    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.read_once()
    }

    /// Whether the card has failed and no longer reaches memory, so that its work can be flushed.
    #[inline]
    pub fn is_quiet(&self) -> bool {
        self.is_quiet.read_once()
    }

    /// Resets the card, fails the commands in flight, tells the clients and asks for a restart.
    ///
    /// On return the card does no DMA, even if another thread was the one to stop it.
    pub(crate) fn stop(&self, cause: fmt::Arguments<'_>) {
        let register = self.register.lock();
        if self.is_stopped.xchg(true, Relaxed) {
            return;
        }
        // Nobody may ring a doorbell during the reset. The kernel rings them under a spin lock.
        self.card.function().revoke_mappings();
        synchronize_rcu();
        match self.card.reset() {
            Ok(()) => dev_err!(self.device(), "{}; the card is stopped\n", cause),
            Err(why) => dev_err!(self.device(), "{}; DMA is off, no reset: {}\n", cause, why),
        }
        self.is_quiet.store(true, Relaxed);
        drop(register);
        for slot in self.slots.iter() {
            slot.replied.complete();
        }
        self.events.fatal();
        self.card.function().report_failure();
    }
}

/// Something that the card holds. Dropping this runs the command that takes it back.
///
/// Declare it before the memory that it covers, so that it is dropped first.
#[must_use]
pub struct Undo {
    commands: Arc<Commands>,
    request: Request,
}

impl Drop for Undo {
    fn drop(&mut self) {
        let mut turn = self.commands.take_turn();
        self.commands.insist(&mut turn, &self.request);
    }
}
