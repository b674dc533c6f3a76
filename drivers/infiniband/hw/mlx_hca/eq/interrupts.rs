// SPDX-License-Identifier: GPL-2.0

//! Ties event queues to interrupts.
//!
//! Vector 0 serves commands and asynchronous events, and each further one serves completions. With
//! INTx, one line serves both.
//!
//! A queue must have room for an event from every CQ that reports to it. So that this costs memory
//! only for CQs that exist, a completion vector gets up to three queues of growing size, each when
//! the one before has all the CQs that it can take.

use core::ops::Range;

use kernel::{
    cpu::nr_cpu_ids,
    prelude::*,
    str::CString,
    sync::{Arc, Mutex, SetOnce},
};
use rdma::{
    new_mutex,
    platform::{Irq, IrqHandler, Mmio, Throttle, Vectors},
};

use super::{
    event::{wanted_events, Dispatcher},
    ring::SPARE_ENTRIES,
    Eq, EqFactory, EventSink, Signal,
};
use crate::{
    command::{Command, Commands, Undo},
    firmware::FirmwareInfo,
    limits::Limits,
    port::PortNews,
    Chip,
};

/// The most queues on one completion vector.
pub const QUEUES_PER_VECTOR: u32 = TIERS as u32;
const TIERS: usize = 3;
/// Their sizes. Together they have room for 2^16 CQs.
const TIER_ENTRIES: [u32; TIERS] = [1 << 9, 1 << 13, 1 << 16];
const ASYNC_ENTRIES: u32 = 512;

const MAP_EQ: Command<u64, ()> = Command::new("MAP_EQ", 0x12);
/// In the modifier of MAP_EQ.
const UNMAP: u32 = 1 << 31;

/// A context names its vector in one byte, and Arbel's numbers start at 128.
const MAX_VECTORS: u32 = 128;

/// The completion vectors that the queues `numbers` are enough for. The first queue is for vector 0.
pub fn most_vectors(numbers: &Range<u32>) -> u32 {
    (numbers.len().saturating_sub(1) as u32 / QUEUES_PER_VECTOR).min(MAX_VECTORS - 1)
}

/// What the interrupts of a card depend on.
pub(crate) struct Wiring<'a> {
    pub(crate) firmware: &'a FirmwareInfo,
    pub(crate) limits: &'a Limits,
    pub(crate) pin: u8,
    pub(crate) sink: Arc<dyn EventSink>,
    pub(crate) news: Arc<PortNews>,
}

/// The queues that raise one signal.
#[pin_data]
struct Group<C: Chip> {
    signal: Signal,
    /// The number of the first queue. The others follow it.
    first: u32,
    entry_size: usize,
    queues: [SetOnce<Eq<C>>; TIERS],
    /// How many CQs report to each.
    #[pin]
    shares: Mutex<[u32; TIERS]>,
}

impl<C: Chip> Group<C> {
    fn new(signal: Signal, vector: u32, limits: &Limits) -> Result<Arc<Self>> {
        let before = vector
            .checked_sub(1)
            .map_or(0, |n| 1 + n * QUEUES_PER_VECTOR);
        let (first, entry_size) = (limits.eqs.start + before, limits.eqe_size);
        let queues = [const { SetOnce::new() }; TIERS];
        Arc::pin_init(
            pin_init!(Self { signal, first, entry_size, queues, shares <- new_mutex!([0; TIERS]) }),
            GFP_KERNEL,
        )
    }

    /// Returns the number of the queue at `tier`, which it creates if need be.
    fn queue(&self, tier: usize, entries: u32, factory: &EqFactory<'_, C>) -> Result<u32> {
        let number = self.first + tier as u32;
        if self.queues[tier].as_ref().is_none() {
            let queue = factory.create(number, entries, self.entry_size, self.signal)?;
            self.queues[tier].populate(queue);
        }
        Ok(number)
    }
}

/// Lowers the INTx line.
struct LineClear {
    register: Mmio,
    pin: u8,
}

impl LineClear {
    fn clear(&self) {
        // The register has 64 bits, but takes them a word at a time.
        let offset = if self.pin < 32 { 4 } else { 0 };
        self.register.write32(offset, 1 << (self.pin % 32));
    }
}

struct Handler<C: Chip> {
    groups: KVec<Arc<Group<C>>>,
    line: Option<LineClear>,
    dispatcher: Dispatcher,
}

impl<C: Chip> IrqHandler for Handler<C> {
    fn handle(&self) -> bool {
        if self.dispatcher.commands.card().is_reset() {
            return self.line.is_none();
        }
        if let Some(line) = &self.line {
            line.clear();
        }
        let mut is_ours = self.line.is_none();
        for group in &self.groups {
            for queue in group.queues.iter().map_while(SetOnce::as_ref) {
                is_ours |= queue.drain(|event| self.dispatcher.dispatch(event));
            }
        }
        is_ours
    }
}

/// Goes back to polled commands when dropped.
struct EventMode(Arc<Commands>);

impl Drop for EventMode {
    fn drop(&mut self) {
        self.0.use_polling();
    }
}

/// The working interrupts of one card.
pub(crate) struct Interrupts<C: Chip> {
    _event_mode: EventMode,
    _unmap_events: Undo,
    irqs: KVec<Irq<Handler<C>>>,
    /// The asynchronous group, then one for each completion vector.
    groups: KVec<Arc<Group<C>>>,
    is_intx: bool,
}

impl<C: Chip> Interrupts<C> {
    /// Sets up MSI-X or, if that is missing or never arrives, INTx.
    pub(crate) fn new(factory: &EqFactory<'_, C>, wiring: &Wiring<'_>) -> Result<Arc<Self>> {
        let (function, device) = (
            factory.commands.card().function(),
            factory.commands.device(),
        );
        // As with mlx4, the consumers of each port can have a vector to themselves on each CPU.
        let wanted = nr_cpu_ids() * u32::from(wiring.limits.ports);
        let most = most_vectors(&wiring.limits.eqs).min(wanted);
        let msix = match crate::module_parameters::msi_x.value() {
            true => Vectors::msix(function, 2, 1 + most).ok(),
            false => None,
        };
        if let Some(vectors) = msix {
            match Self::connect(factory, wiring, vectors) {
                Err(ETIMEDOUT) => dev_warn!(device, "no MSI-X interrupt arrives; trying INTx\n"),
                result => return result,
            }
        }
        let Ok(line) = Vectors::intx(function) else {
            refuse!(device, "the card has no usable interrupt");
        };
        match Self::connect(factory, wiring, line) {
            Err(ETIMEDOUT) => refuse!(device, "no interrupt arrives from the card"),
            result => result,
        }
    }

    fn connect(
        factory: &EqFactory<'_, C>,
        wiring: &Wiring<'_>,
        vectors: Arc<Vectors>,
    ) -> Result<Arc<Self>> {
        let (commands, is_intx) = (factory.commands, vectors.is_intx());
        let mut groups = KVec::new();
        for vector in 0..vectors.count().max(2) {
            let signal = match is_intx {
                true => Signal::Pin(wiring.pin),
                false => Signal::Vector(vector.try_into()?),
            };
            groups.push(Group::new(signal, vector, wiring.limits)?, GFP_KERNEL)?;
        }
        let number = groups[0].queue(0, ASYNC_ENTRIES, factory)?;

        let mut irqs = KVec::new();
        for (vector, served) in (0u32..).zip(groups.chunks(if is_intx { groups.len() } else { 1 }))
        {
            let irq = Self::attach(commands, wiring, &vectors, vector, served)?;
            if let Some(nth) = vector.checked_sub(1) {
                irq.spread(nth);
            }
            irqs.push(irq, GFP_KERNEL)?;
        }

        let events = wanted_events(wiring.limits.reported.has_srqs(), wiring.limits.features);
        commands.run(MAP_EQ, number, &events)?;
        let interrupts = Self {
            _event_mode: EventMode(commands.clone()),
            _unmap_events: commands.undo(MAP_EQ, UNMAP | number, events),
            irqs,
            groups,
            is_intx,
        };
        commands.use_events(1 << wiring.firmware.log_commands())?;
        Ok(Arc::new(interrupts, GFP_KERNEL)?)
    }

    fn attach(
        commands: &Arc<Commands>,
        wiring: &Wiring<'_>,
        vectors: &Arc<Vectors>,
        vector: u32,
        served: &[Arc<Group<C>>],
    ) -> Result<Irq<Handler<C>>> {
        let Wiring { firmware, pin, .. } = *wiring;
        let mut handler = Handler {
            groups: KVec::new(),
            line: None,
            dispatcher: Dispatcher {
                commands: commands.clone(),
                sink: wiring.sink.clone(),
                news: wiring.news.clone(),
                warnings: Throttle::default(),
            },
        };
        handler.groups.extend_from_slice(served, GFP_KERNEL)?;
        if vectors.is_intx() {
            let location = C::locate(firmware.clear_interrupt(), firmware.clear_interrupt_bar());
            let register = commands.card().map(location, 8, "its interrupt register")?;
            handler.line = Some(LineClear { register, pin });
        }
        let (family, slot) = (C::FAMILY.name, commands.device().name());
        let name = match vector {
            _ if vectors.is_intx() => CString::try_from_fmt(fmt!("{family}@pci:{slot}")),
            0 => CString::try_from_fmt(fmt!("{family}-async@pci:{slot}")),
            _ => CString::try_from_fmt(fmt!("{family}-comp{}@pci:{slot}", vector - 1)),
        };
        Irq::new(vectors, vector, name?, handler)
    }

    pub(crate) fn is_intx(&self) -> bool {
        self.is_intx
    }

    pub(crate) fn completion_vectors(&self) -> u32 {
        self.groups.len() as u32 - 1
    }

    pub(crate) fn share(
        self: &Arc<Self>,
        vector: u32,
        factory: &EqFactory<'_, C>,
    ) -> Result<EqShare<C>> {
        let index = vector as usize + 1;
        let group = self.groups.get(index).ok_or(EINVAL)?;
        let mut shares = group.shares.lock();
        let has_room = |&tier: &usize| shares[tier] < TIER_ENTRIES[tier] - SPARE_ENTRIES;
        let tier = (0..TIERS).find(has_room).ok_or(ENOMEM)?;
        let eqn = group.queue(tier, TIER_ENTRIES[tier], factory)?;
        shares[tier] += 1;
        Ok(EqShare {
            interrupts: self.clone(),
            group: index,
            tier,
            eqn,
        })
    }
}

/// Room for the events of one CQ in a completion queue.
pub struct EqShare<C: Chip> {
    interrupts: Arc<Interrupts<C>>,
    group: usize,
    tier: usize,
    eqn: u32,
}

impl<C: Chip> EqShare<C> {
    /// The number of the event queue.
    pub fn eqn(&self) -> u32 {
        self.eqn
    }

    /// Waits out the handlers that may be delivering a completion or an error of the CQ.
    pub fn synchronize(&self) {
        for irq in [0, self.group]
            .map(|index| self.interrupts.irqs.get(index))
            .into_iter()
            .flatten()
        {
            irq.synchronize();
        }
    }
}

impl<C: Chip> Drop for EqShare<C> {
    fn drop(&mut self) {
        self.interrupts.groups[self.group].shares.lock()[self.tier] -= 1;
    }
}
