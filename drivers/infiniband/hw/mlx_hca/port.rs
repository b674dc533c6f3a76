// SPDX-License-Identifier: GPL-2.0

//! The ports, as the firmware's subnet management agent describes them.

mod agent;
mod mad;
mod news;
mod speed;

pub(crate) use self::news::PortNews;

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
    time::{Delta, Instant, Monotonic},
};
use rdma::{
    ib::{Gid, Guid, Lid, Mtu, NodeDescription, PKey, Port, PortState},
    layout, new_mutex,
    platform::{Layout, Words},
    verbs::{Link, PortAttributes, PortChange},
};

use self::{
    mad::{Attribute, NodeInfo, PortInfo, SlToVlTable},
    news::Notes,
};
use crate::{
    command::{Command, Commands, Mailbox, Undo},
    Chip, Hca,
};

/// Changes a port. Arbel's name for it is SET_IB.
pub const SET_PORT: Command<Mailbox<PortSettings>, ()> = Command::new("SET_PORT", 0xc);
const INIT_PORT: Command<(), ()> = Command::new("INIT_PORT", 0x9);
const INIT_PORT_WITH: Command<Mailbox<PortParameters>, ()> = Command::new("INIT_PORT", 0x9);
const CLOSE_PORT: Command<u64, ()> = Command::new("CLOSE_PORT", 0xa);

/// How long the attributes of an active port are reused: as long as the core reuses hardware counters.
///
/// libmlx4 asks for them for each QP. Only the counts of violations can change without notice.
const ATTRIBUTES_LIFESPAN: Delta = Delta::from_millis(10);

layout! {
    /// The input of [`SET_PORT`].
    pub struct PortSettings[0x100] {
        0x00 0:0 clears_qkey_violations: bool;
        0x04 31:0 capabilities: u32;
    }

    /// The input of INIT_PORT, where it has one: the fields that both families have.
    pub struct PortParameters[0x100] {
        0x00 11:8 widths: u8;
        0x00 7:4 vls: u8;
        0x04 15:0 gids: u16;
        0x08 15:0 pkeys: u16;
    }
}

/// Who the adapter is.
pub struct Node {
    /// Its GUID.
    pub guid: Guid,
    /// The description that its firmware has.
    pub description: NodeDescription,
    pub(crate) system_image_guid: Guid,
    pub(crate) vendor_id: u32,
    pub(crate) revision: u32,
}

/// Reads an attribute during the probe.
fn require(commands: &Commands, port: Port, id: u16, modifier: u32) -> Result<Attribute> {
    match mad::query(commands, port, id, modifier) {
        Err(EIO | EBADMSG) if !commands.is_stopped() => {
            refuse!(
                commands.device(),
                "the firmware does not give attribute {:#x}",
                id
            )
        }
        result => result,
    }
}

impl Node {
    pub(crate) fn query(commands: &Commands) -> Result<Self> {
        let info: NodeInfo = require(commands, Port::FIRST, mad::NODE_INFO, 0)?.cast();
        Ok(Self {
            guid: Guid(info.node_guid()),
            description: Words::load(&require(commands, Port::FIRST, mad::NODE_DESCRIPTION, 0)?),
            system_image_guid: Guid(info.system_image_guid()),
            vendor_id: info.vendor_id(),
            revision: info.revision(),
        })
    }
}

/// A block of the GUID or P_Key table, with its attribute and its number.
struct Block((u16, u32), Attribute);

struct Settings {
    lid: u16,
    gid_prefix: u64,
    /// The block last read. The core reads the tables in order, so one is enough.
    cached: Option<Block>,
    recent: Option<(Instant<Monotonic>, PortAttributes)>,
    open: Option<Undo>,
}

impl Settings {
    /// Drops what has been read, because the port is being changed.
    fn forget(&mut self) {
        (self.cached, self.recent) = (None, None);
    }
}

#[pin_data]
pub(crate) struct PortData {
    /// Held across every change to the port.
    #[pin]
    settings: Mutex<Settings>,
    rate: Atomic<u32>,
    notes: Arc<Notes>,
}

impl Notes {
    fn read_lanes(&self, commands: &Commands, port: Port) {
        // A port with one lane need not have the table.
        if let Ok(table) = mad::query(commands, port, mad::SL_TO_VL_TABLE, 0) {
            let table: SlToVlTable = table.cast();
            self.lanes.store(table.lanes(), Relaxed);
        }
    }
}

impl PortData {
    pub(crate) fn new<C: Chip>(
        commands: &Commands,
        chip: &C,
        port: Port,
        news: &PortNews,
    ) -> Result<Pin<KBox<Self>>> {
        let info: PortInfo = require(commands, port, mad::PORT_INFO, port.number().into())?.cast();
        chip.prepare_port(commands, port, info.capabilities())?;
        let notes = news.of(port).ok_or(EINVAL)?.clone();
        if C::FAMILY.needs_lane {
            notes.read_lanes(commands, port);
        }
        let settings = Settings {
            lid: info.lid(),
            gid_prefix: info.gid_prefix(),
            cached: None,
            recent: None,
            open: None,
        };
        let data = pin_init!(Self {
            settings <- new_mutex!(settings),
            rate: Atomic::new(0),
            notes,
        });
        KBox::pin_init(data, GFP_KERNEL).inspect(|data| data.note_rate(&info))
    }

    fn note_rate(&self, info: &PortInfo) {
        let lanes = match info.width() {
            2 => 4,
            4 => 8,
            8 => 12,
            _ => 1,
        };
        self.rate.store(lanes * u32::from(info.speed()), Relaxed);
    }
}

impl<C: Chip> Hca<C> {
    fn port_info(&self, port: Port) -> Result<PortInfo> {
        Ok(mad::query(self.commands(), port, mad::PORT_INFO, port.number().into())?.cast())
    }

    /// Returns the present state of a port.
    pub fn query_port(&self, port: Port) -> Result<PortAttributes> {
        let data = self.port_data(port)?;
        let mut settings = data.settings.lock();
        let is_stale = data.notes.attributes_are_stale.xchg(false, Relaxed);
        if let (Some((since, attributes)), false) = (&settings.recent, is_stale) {
            if since.elapsed() < ATTRIBUTES_LIFESPAN && !self.commands().is_stopped() {
                return Ok(*attributes);
            }
        }
        settings.recent = None;
        let attributes = self.read_port(port, data)?;
        // No event marks the steps of a link that is not yet active.
        if attributes
            .link
            .is_some_and(|it| it.state == PortState::Active)
        {
            settings.recent = Some((Instant::now(), attributes));
        }
        Ok(attributes)
    }

    fn read_port(&self, port: Port, data: &PortData) -> Result<PortAttributes> {
        let info = self.port_info(port)?;
        data.note_rate(&info);
        if data.notes.lanes_are_stale.xchg(false, Relaxed) {
            data.notes.read_lanes(self.commands(), port);
        }
        let extension = || {
            let (id, modifier) = (mad::EXTENDED_PORT_INFO, port.number().into());
            let query = || mad::query(self.commands(), port, id, modifier).ok();
            C::FAMILY.has_vendor_smps.then(query)?
        };
        let state = PortState::try_from(info.state()).unwrap_or(PortState::Down);
        let mtu = |code| Mtu::try_from(code).unwrap_or(Mtu::Bytes256);
        Ok(PortAttributes {
            link: Some(Link {
                state,
                physical_state: info.physical_state(),
                max_mtu: mtu(info.max_mtu()),
                active_mtu: mtu(info.active_mtu()),
            }),
            lid: Lid(info.lid()),
            lmc: info.lmc(),
            sm_lid: Lid(info.sm_lid()),
            sm_sl: info.sm_sl(),
            capabilities: info.capabilities(),
            max_message_size: self.limits().max_message_size,
            pkey_violations: info.pkey_violations(),
            qkey_violations: info.qkey_violations(),
            width: info.width(),
            speed: speed::active(&info, extension),
            vl_capability: info.vl_capability(),
            subnet_timeout: info.subnet_timeout(),
            init_type_reply: info.init_type_reply(),
        })
    }

    /// Returns entry `index` of a table whose entries have `N` bytes.
    fn table_entry<const N: usize>(
        &self,
        settings: &mut Settings,
        port: Port,
        id: u16,
        index: u16,
    ) -> Result<[u8; N]> {
        let is_stale = &self.port_data(port)?.notes.tables_are_stale;
        if is_stale.xchg(false, Relaxed) {
            settings.cached = None;
            let info = self.port_info(port);
            let info = info.inspect_err(|_| is_stale.store(true, Relaxed))?;
            settings.gid_prefix = info.gid_prefix();
        }
        let offset = usize::from(index) * N;
        let wanted = (id, (offset / Attribute::SIZE) as u32);
        let block = match &mut settings.cached {
            Some(Block(found, block)) if *found == wanted => block,
            other => {
                &other
                    .insert(Block(
                        wanted,
                        mad::query(self.commands(), port, id, wanted.1)?,
                    ))
                    .1
            }
        };
        block.bytes()[offset % Attribute::SIZE..]
            .first_chunk()
            .copied()
            .ok_or(EINVAL)
    }

    /// Returns an entry of a port's GID table.
    pub fn query_gid(&self, port: Port, index: u16) -> Result<Gid> {
        let mut settings = self.port_data(port)?.settings.lock();
        let guid = self.table_entry(&mut settings, port, mad::GUID_INFO, index)?;
        Ok(Gid::new(
            settings.gid_prefix,
            Guid(u64::from_be_bytes(guid)),
        ))
    }

    /// Returns an entry of a port's P_Key table.
    pub fn query_pkey(&self, port: Port, index: u16) -> Result<PKey> {
        let mut settings = self.port_data(port)?.settings.lock();
        let key = self.table_entry(&mut settings, port, mad::PKEY_TABLE, index)?;
        Ok(PKey(u16::from_be_bytes(key)))
    }

    /// Changes the capability mask of a port, and may clear its count of Q_Key violations.
    pub fn modify_port(&self, port: Port, change: PortChange) -> Result {
        let mut settings = self.port_data(port)?.settings.lock();
        settings.forget();
        let capabilities = self.port_info(port)?.capabilities();
        let shared = PortSettings::zeroed()
            .with_capabilities(
                (capabilities | change.set_capabilities) & !change.clear_capabilities,
            )
            .with_clears_qkey_violations(change.reset_qkey_violations);
        self.commands().run(
            SET_PORT,
            port.number().into(),
            &self.chip().finish_port_settings(shared),
        )
    }

    /// Lets the link of a port come up, unless it is already allowed to.
    pub fn open_port(&self, port: Port) -> Result {
        let mut settings = self.port_data(port)?.settings.lock();
        if settings.open.is_some() {
            return Ok(());
        }
        let (commands, number) = (self.commands(), port.number().into());
        let limits = &self.limits().port[port.index()];
        let shared = PortParameters::zeroed()
            .with_widths(limits.widths)
            .with_vls(limits.vls)
            .with_gids(limits.gids)
            .with_pkeys(limits.pkeys);
        match self.chip().finish_port_parameters(shared, limits) {
            Some(parameters) => commands.run(INIT_PORT_WITH, number, &parameters)?,
            None => commands.run(INIT_PORT, number, &())?,
        }
        settings.forget();
        settings.open = Some(commands.undo(CLOSE_PORT, number, 0));
        Ok(())
    }

    /// Takes the link of a port down, if it was open.
    pub fn close_port(&self, port: Port) {
        if let Ok(data) = self.port_data(port) {
            let mut settings = data.settings.lock();
            settings.forget();
            settings.open = None;
        }
    }

    /// The rate of a port's link when it was last seen, in units of 2.5 Gb/s. Does not sleep.
    pub fn port_rate(&self, port: Port) -> u32 {
        self.port_data(port)
            .map_or(0, |data| data.rate.load(Relaxed))
    }

    /// The virtual lane that a port uses for a service level. Does not sleep.
    pub fn lane(&self, port: Port, service_level: u8) -> u8 {
        let lanes = self
            .port_data(port)
            .map_or(0, |data| data.notes.lanes.load(Relaxed));
        (lanes << (4 * (service_level % 16)) >> 60) as u8
    }
}
