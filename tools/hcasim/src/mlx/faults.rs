// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Faults that `simctl fault` injects. They outlast a reset, so they can be set before a probe.

use super::lying::{FLOODS, LIES};
use crate::agent::speed;
use crate::lies::Lies;
use anyhow::{anyhow, bail, Result};
use std::str::FromStr;
use std::time::Duration;

const NAMES: &str = "back, busy-firmware, careless, clear, client, cq-error, cq-overrun, dead, \
    early-fetch, ethernet, ethernet-cable, event, fail-command, fatal-error, flash-busy, flood, \
    garbage-firmware, garbage-limits, gone, interface-revision, late-events, late-reset, \
    left-running, lie, new-firmware, no-interrupts, no-msix, old-firmware, owned, pcie-error, \
    slow-commands, speed, strict-shutdown, stuck-reset, swallow, trace";

/// What replaces the answer to a query.
#[derive(Clone, Copy)]
pub enum Garbage {
    Fill(u8),
    Seeded(u64),
}

impl Garbage {
    fn parse(argument: Option<&str>) -> Result<Self> {
        Ok(match argument {
            None | Some("ones") => Self::Fill(0xff),
            Some("zeros") => Self::Fill(0),
            seed => Self::Seeded(number(seed, "ones, zeros or a seed")?),
        })
    }

    pub fn spoil(self, answer: &mut [u8]) {
        match self {
            Self::Fill(byte) => answer.fill(byte),
            Self::Seeded(mut state) => answer.fill_with(|| {
                state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
                (state >> 40) as u8
            }),
        }
    }
}

/// Picks one command: the `nth` from now, among those called `name` if there is a name.
pub struct Trigger {
    name: Option<String>,
    nth: u64,
}

impl Trigger {
    fn parse(arguments: &[&str]) -> Result<Self> {
        let (name, count) = match arguments {
            [name, rest @ ..] if name.parse::<u64>().is_err() => (Some(name.to_uppercase()), rest),
            _ => (None, arguments),
        };
        if let Some(name) = name.as_ref().filter(|name| !super::command::exists(name)) {
            bail!("there is no command called {name}");
        }
        match number(count.first().copied().or(Some("1")), "a count")? {
            0 => bail!("commands are counted from 1"),
            nth => Ok(Self { name, nth }),
        }
    }

    /// Counts a command, and removes the trigger if this is the one.
    pub fn fires(trigger: &mut Option<Self>, command: &str) -> bool {
        let fired = trigger.take_if(|trigger| {
            trigger.nth -= u64::from(trigger.name.as_ref().is_none_or(|name| name == command));
            trigger.nth == 0
        });
        fired.is_some()
    }
}

/// What a port of a ConnectX is.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Link {
    #[default]
    InfiniBand,
    Ethernet,
    /// It could be either, and senses Ethernet.
    EthernetCable,
}

#[derive(Default)]
pub struct Faults {
    links: [Link; 2],
    /// The best speed that the cables carry.
    pub speed: Option<u8>,
    /// Waives the checks that iPXE's drivers do not meet.
    pub ipxe: bool,
    /// Excuses the mistakes that a program can make with a correct driver.
    pub careless: bool,
    pub trace: bool,
    /// The command register never finishes a command.
    pub dead: bool,
    pub dies_at: Option<Trigger>,
    pub fails_at: Option<Trigger>,
    pub swallows_at: Option<Trigger>,
    pub command_delay: Option<Duration>,
    /// The firmware has crashed, and says so in its error buffer until a reset.
    pub fatal_error: bool,
    /// The card has left the bus.
    pub gone: bool,
    /// A PCIe error has cut the card off, until the bus is reset.
    pub frozen: bool,
    /// The firmware reads its own memory all the time.
    pub busy_firmware: bool,
    /// The firmware must have been stopped when the power goes.
    pub strict_shutdown: bool,
    pub lies: Lies,
    pub garbage_firmware: Option<Garbage>,
    pub garbage_limits: Option<Garbage>,
    pub old_firmware: bool,
    /// Hermon's firmware lets the host prepare a CQ.
    pub new_firmware: bool,
    /// Send queues are read with no doorbell.
    pub early_fetch: bool,
    /// CQs and SRQs raise events as they come and go.
    pub late_events: bool,
    pub interface_revision: Option<u16>,
    pub no_msix: bool,
    pub no_intx: bool,
    /// Another function holds the ownership register.
    pub owned: bool,
    /// The reads of the flash semaphore that will still find it taken.
    pub flash_busy: u64,
    pub late_reset: bool,
    pub stuck_reset: bool,
}

fn number<T: FromStr>(argument: Option<&str>, what: &str) -> Result<T> {
    argument
        .and_then(|text| text.parse().ok())
        .ok_or_else(|| anyhow!("this fault needs {what}"))
}

impl Faults {
    /// Whether the card neither answers nor works.
    pub fn is_absent(&self) -> bool {
        self.gone || self.frozen
    }

    pub fn is_armed(&self) -> bool {
        [&self.dies_at, &self.fails_at, &self.swallows_at]
            .iter()
            .any(|trigger| trigger.is_some())
    }

    pub fn link(&self, port: u8) -> Link {
        self.links[usize::from(port - 1)]
    }

    fn set_link(&mut self, port: Option<&str>, link: Link) -> Result<()> {
        match port {
            None => self.links.fill(link),
            Some("1") => self.links[0] = link,
            Some("2") => self.links[1] = link,
            Some(_) => bail!("the ports are 1 and 2"),
        }
        Ok(())
    }

    pub fn set(&mut self, name: &str, arguments: &[&str]) -> Result<()> {
        let first = arguments.first().copied();
        match name {
            "busy-firmware" => self.busy_firmware = true,
            "careless" => self.careless = true,
            "clear" => {
                *self = Self {
                    ipxe: self.ipxe,
                    ..Self::default()
                }
            }
            "client" => match first {
                Some(client @ ("linux" | "ipxe")) => self.ipxe = client == "ipxe",
                _ => bail!("the clients are linux and ipxe"),
            },
            "dead" => self.dies_at = Some(Trigger::parse(arguments)?),
            "early-fetch" => self.early_fetch = true,
            "ethernet" => self.set_link(first, Link::Ethernet)?,
            "ethernet-cable" => self.set_link(first, Link::EthernetCable)?,
            "fail-command" => self.fails_at = Some(Trigger::parse(arguments)?),
            "fatal-error" => self.fatal_error = true,
            "flash-busy" => {
                self.flash_busy =
                    first.map_or(Ok(u64::MAX), |_| number(first, "a count of reads"))?
            }
            "flood" => self.lies.set_flood(FLOODS, arguments)?,
            "garbage-firmware" => self.garbage_firmware = Some(Garbage::parse(first)?),
            "garbage-limits" => self.garbage_limits = Some(Garbage::parse(first)?),
            "gone" => self.gone = true,
            "interface-revision" => self.interface_revision = Some(number(first, "a revision")?),
            "late-events" => self.late_events = true,
            "late-reset" => self.late_reset = true,
            "lie" => self.lies.set_chance(LIES, arguments)?,
            "new-firmware" => self.new_firmware = true,
            "no-interrupts" => (self.no_msix, self.no_intx) = (true, true),
            "no-msix" => self.no_msix = true,
            "old-firmware" => self.old_firmware = true,
            "owned" => self.owned = true,
            "pcie-error" => self.frozen = true,
            "slow-commands" => {
                let milliseconds: u32 = number(first, "milliseconds")?;
                self.command_delay = Some(Duration::from_millis(milliseconds.into()));
            }
            "speed" => {
                self.speed = Some(match first {
                    Some("sdr") => speed::SDR,
                    Some("ddr") => speed::DDR,
                    Some("qdr") => speed::QDR,
                    Some("fdr10") => speed::FDR10,
                    Some("fdr") => speed::FDR,
                    _ => bail!("the speeds are sdr, ddr, qdr, fdr10 and fdr"),
                })
            }
            "strict-shutdown" => self.strict_shutdown = true,
            "stuck-reset" => self.stuck_reset = true,
            "swallow" => self.swallows_at = Some(Trigger::parse(arguments)?),
            "trace" => self.trace = true,
            _ => bail!("there is no fault called {name:?}; the faults are: {NAMES}"),
        }
        Ok(())
    }
}
