// SPDX-License-Identifier: GPL-2.0

//! A running card.

use core::ops::Range;

use kernel::{page::PAGE_SIZE, prelude::*, str::CString, sync::Arc, time::Delta};
use rdma::{
    ib::Port,
    platform::{pci::Function, Mmio, Work},
    verbs::{AccessFlags, DeviceEvents, FirmwareVersion},
};

use crate::{
    card::{Card, UAR_BAR},
    command::{Command, Commands, Mailbox, Undo},
    eq::{EqFactory, EqShare, EventSink, Interrupts, Wiring},
    firmware::{AdapterInfo, FirmwareInfo},
    icm::{Area, InitHca, Plan, Region, Table},
    limits::{Limits, MAX_PORTS},
    multicast::Multicast,
    numbers::{Number, Pool},
    port::{Node, PortData, PortNews},
    region::{Extent, Mr, Pd, Regions},
    watchdog::Watchdog,
    Chip,
};

const INIT_HCA: Command<Mailbox<InitHca>, ()> = Command::new("INIT_HCA", 0x7);
const CLOSE_HCA: Command<u64, ()> = Command::new("CLOSE_HCA", 0x8);
const CONF_SPECIAL_QP: Command<u64, ()> = Command::new("CONF_SPECIAL_QP", 0x23);

/// How many objects' contexts are mapped at a time.
const OBJECTS_PER_CHUNK: usize = 256;
/// The top bit of a QP number stays clear: it marks XRC, and all ones means multicast.
const QPN_MASK: u32 = 0x7f_ffff;

/// The management QPs of a port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SpecialQp {
    /// QP0.
    Subnet = 0,
    /// QP1.
    General = 1,
}

/// A page of doorbells in [`UAR_BAR`].
pub struct Uar(Number);

impl Uar {
    /// The number by which contexts refer to it.
    #[inline]
    pub fn index(&self) -> u32 {
        self.0.index()
    }

    /// Its offset in the BAR.
    pub fn offset(&self) -> u64 {
        u64::from(self.index()) * PAGE_SIZE as u64
    }
}

/// The tables in the ICM. They are mapped from before INIT_HCA until after CLOSE_HCA.
struct Contexts {
    multicast: Multicast,
    qps: Arc<Pool>,
    srqs: Arc<Pool>,
    cqs: Arc<Pool>,
    _eqs: Arc<Table>,
    regions: Regions,
    _translation: Area,
}

impl Contexts {
    fn new<C: Chip>(commands: &Arc<Commands>, plan: &Plan, limits: &Limits) -> Result<Self> {
        let translation = Area::for_translation(commands, plan.size)?;
        let pool = |regions: &[Region], usable: &Range<u32>, number_mask| {
            let table = Table::new(commands, regions, usable.clone(), OBJECTS_PER_CHUNK)?;
            Pool::new(usable.clone(), number_mask, Some(table))
        };
        let all_eqs = limits.eq_contexts..limits.eq_contexts.next_power_of_two();
        Ok(Self {
            regions: Regions::new(commands, plan, limits)?,
            _eqs: Table::new(commands, &plan.eq, all_eqs, OBJECTS_PER_CHUNK)?,
            cqs: pool(&plan.cq, &limits.cqs, 0)?,
            srqs: pool(&plan.srq, &limits.srqs, 0)?,
            qps: pool(&plan.qp, &limits.qps, QPN_MASK)?,
            multicast: Multicast::new(commands, plan.multicast, C::FAMILY.membership)?,
            _translation: translation,
        })
    }

    fn eq_factory<'a, C>(&'a self, chip: &'a C, commands: &'a Arc<Commands>) -> EqFactory<'a, C> {
        EqFactory {
            chip,
            commands,
            regions: &self.regions,
        }
    }
}

/// A card whose firmware runs. Dropping it stops the card.
pub struct Hca<C: Chip> {
    watchdog: Work<Watchdog>,
    ports: KVec<Pin<KBox<PortData>>>,
    _special_qps: KVec<Undo>,
    interrupts: Arc<Interrupts<C>>,
    doorbells: Mmio,
    kernel_uar: Uar,
    uars: Arc<Pool>,
    _close: Undo,
    contexts: Contexts,
    _firmware: Area,
    chip: C,
    commands: Arc<Commands>,
    limits: KBox<Limits>,
    version: FirmwareVersion,
    board_id: CString,
    node: Node,
}

impl<C: Chip> Hca<C> {
    /// Resets and starts a card. If that fails, the log says why and nothing is left allocated.
    ///
    /// Events of the ports and of the whole card go to `events`, and the others to what `new_sink`
    /// returns.
    pub fn start<S: EventSink>(
        function: Arc<Function>,
        variant: C::Variant,
        events: DeviceEvents,
        new_sink: impl FnOnce(&Limits) -> Result<Arc<S>>,
    ) -> Result<(Arc<Self>, Arc<S>)> {
        C::admit(&function)?;
        let commands = Commands::new(Card::claim(function, &C::FAMILY)?, &C::FAMILY, events)?;
        let firmware = KBox::new(FirmwareInfo::query(&commands)?, GFP_KERNEL)?;
        let mut chip = C::new(variant, &commands, &firmware)?;
        let firmware_area = firmware.start(&commands)?;
        chip.configure(&commands);
        let mut limits = Limits::query(&commands, &mut chip)?;
        let (contexts, close) = Self::initialise(&commands, &mut chip, &mut limits)?;
        chip.finish_start(&commands, &mut limits)?;
        let (pin, board_id) = AdapterInfo::query(&commands)?;

        let uars = Pool::new(limits.uars.clone(), 0, None)?;
        let kernel_uar = Uar(uars.take()?);
        let function = commands.card().function();
        let doorbells = Mmio::new(function, UAR_BAR, kernel_uar.offset(), PAGE_SIZE)?;

        let sink = new_sink(&limits)?;
        let news = PortNews::new(limits.features)?;
        let wiring = Wiring {
            firmware: &firmware,
            limits: &limits,
            pin,
            sink: sink.clone(),
            news: news.clone(),
        };
        let interrupts = Interrupts::new(&contexts.eq_factory(&chip, &commands), &wiring)?;
        drop(wiring);
        let special_qps = Self::place_special_qps(&commands, limits.special_qps)?;
        let node = Node::query(&commands)?;
        let mut ports = KVec::new();
        for port in Port::all(limits.ports) {
            ports.push(PortData::new(&commands, &chip, port, &news)?, GFP_KERNEL)?;
        }
        let watchdog = Watchdog::start::<C>(&commands, &firmware, sink.clone())?;

        commands.end_probe();
        dev_info!(
            commands.device(),
            "firmware {}, {} port(s), {}\n",
            firmware.version(),
            limits.ports,
            if interrupts.is_intx() {
                "INTx"
            } else {
                "MSI-X"
            }
        );
        let hca = Self {
            watchdog,
            ports,
            _special_qps: special_qps,
            interrupts,
            doorbells,
            kernel_uar,
            uars,
            _close: close,
            contexts,
            _firmware: firmware_area,
            chip,
            commands,
            limits,
            version: firmware.version(),
            board_id,
            node,
        };
        Ok((Arc::new(hca, GFP_KERNEL)?, sink))
    }

    // Not inlined, so that the plan is off the stack for the rest of the probe.
    #[inline(never)]
    fn initialise(
        commands: &Arc<Commands>,
        chip: &mut C,
        limits: &mut Limits,
    ) -> Result<(Contexts, Undo)> {
        let plan = Plan::new(commands, chip, limits)?;
        let contexts = Contexts::new::<C>(commands, &plan, limits)?;
        commands.run(INIT_HCA, 0, &plan.init)?;
        Ok((contexts, commands.undo(CLOSE_HCA, 0, 0)))
    }

    fn place_special_qps(commands: &Arc<Commands>, first: u32) -> Result<KVec<Undo>> {
        let count = C::FAMILY.special_qp_commands;
        let mut placed = KVec::with_capacity(count.into(), GFP_KERNEL)?;
        for kind in 0..count {
            let command = CONF_SPECIAL_QP.op_mod(kind);
            commands.run(command, first + u32::from(kind) * MAX_PORTS as u32, &0)?;
            placed.push(commands.undo(command, 0, 0), GFP_KERNEL)?;
        }
        Ok(placed)
    }

    pub(crate) fn fail(&self, cause: &str) {
        self.commands.stop(fmt!("{}", cause));
        self.watchdog.schedule(Delta::ZERO);
    }

    /// What is particular to the chip.
    #[inline]
    pub fn chip(&self) -> &C {
        &self.chip
    }

    /// The command interface.
    #[inline]
    pub fn commands(&self) -> &Arc<Commands> {
        &self.commands
    }

    /// The PCI function.
    pub fn function(&self) -> &Arc<Function> {
        self.commands.card().function()
    }

    /// The limits.
    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The version of the firmware.
    pub fn firmware(&self) -> FirmwareVersion {
        self.version
    }

    /// The name of the board.
    pub fn board_id(&self) -> &CStr {
        &self.board_id
    }

    /// Who the adapter is.
    pub fn node(&self) -> &Node {
        &self.node
    }

    pub(crate) fn port_data(&self, port: Port) -> Result<&PortData> {
        self.ports
            .get(port.index())
            .map(|data| &**data)
            .ok_or(EINVAL)
    }

    /// The multicast groups.
    pub fn multicast(&self) -> &Multicast {
        &self.contexts.multicast
    }

    /// The protection domains and translations.
    pub fn regions(&self) -> &Regions {
        &self.contexts.regions
    }

    /// Registers a memory region.
    pub fn register(&self, pd: &Pd, access: AccessFlags, extent: Extent) -> Result<Mr> {
        self.regions()
            .register(&self.chip, pd.number(), access, extent)
    }

    /// The doorbell page of the kernel's own queues.
    pub fn kernel_uar(&self) -> &Uar {
        &self.kernel_uar
    }

    /// The registers of that page, unless the card has failed and must be left alone.
    #[inline]
    pub fn doorbells(&self) -> Option<&Mmio> {
        (!self.commands.is_stopped()).then_some(&self.doorbells)
    }

    /// Allocates a doorbell page for a program.
    pub fn alloc_uar(&self) -> Result<Uar> {
        self.uars.take().map(Uar)
    }

    /// Allocates the number of a QP.
    pub fn alloc_qp(&self) -> Result<Number> {
        self.contexts.qps.take()
    }

    /// Takes the number of a port's QP0 or QP1, or fails with `EBUSY`.
    pub fn special_qp(&self, which: SpecialQp, port: Port) -> Result<Number> {
        self.port_data(port)?;
        let within = which as usize * MAX_PORTS + port.index();
        self.contexts
            .qps
            .take_exactly(self.limits.special_qps + within as u32)
    }

    /// Allocates the number of an SRQ.
    pub fn alloc_srq(&self) -> Result<Number> {
        self.contexts.srqs.take()
    }

    /// Allocates the number of a CQ.
    pub fn alloc_cq(&self) -> Result<Number> {
        self.contexts.cqs.take()
    }

    /// The number of completion vectors.
    pub fn completion_vectors(&self) -> u32 {
        self.interrupts.completion_vectors()
    }

    /// Finds room for the events of one more CQ on a completion vector.
    pub fn bind_completion_eq(&self, vector: u32) -> Result<EqShare<C>> {
        self.interrupts.share(
            vector,
            &self.contexts.eq_factory(&self.chip, &self.commands),
        )
    }
}
