// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Drives models from a test, with no QEMU and with simulated time.

use crate::agent::{port_info, Origin, PortState};
use crate::bits::Field;
use crate::device::Device;
use crate::dma::Window;
use crate::fabric::{End, Fabric, NodeId};
use crate::mad::{attribute, class, method, Block, Mad, STATUS};
use crate::packet::Lid;
use crate::pci::COMMAND;
use crate::world::World;
use std::sync::Arc;
use std::time::Duration;
use vm_memory::{Bytes, MmapRegion, VolatileMemory};

/// All adapters share this much memory, from bus address 0.
pub const MEMORY_SIZE: usize = 256 << 20;

pub struct Bench {
    pub world: World,
    memory: Arc<MmapRegion>,
}

impl Bench {
    /// The devices on one switch, each with memory decoding and bus mastering enabled.
    pub fn new(devices: Vec<Box<dyn Device>>) -> Self {
        let specs: Vec<_> = devices.iter().map(|device| device.infiniband()).collect();
        let fabric = Fabric::one_switch(&specs).expect("the adapters fit on one switch");
        Self::with_world(World::new(devices, fabric, None))
    }

    pub fn with_world(mut world: World) -> Self {
        let memory = Arc::new(MmapRegion::new(MEMORY_SIZE).expect("there is address space"));
        for adapter in 0..world.adapters.len() {
            let size = MEMORY_SIZE as u64;
            let window = Window {
                memory: memory.clone(),
                offset: 0,
                size,
                readable: true,
                writable: true,
            };
            world.adapters[adapter].dma.map(0, window);
            world.config_write(adapter, COMMAND, &[0b110, 0]);
        }
        Self { world, memory }
    }

    /// Lets time pass, and does all that falls due.
    pub fn advance(&mut self, time: Duration) {
        let end = self.world.now() + time;
        while let Some(deadline) = self
            .world
            .next_deadline()
            .filter(|&deadline| deadline <= end)
        {
            self.world.set_time(deadline.max(self.world.now()));
            self.world.step();
        }
        self.world.set_time(end);
    }

    /// Does all that is due now.
    pub fn settle(&mut self) {
        self.advance(Duration::ZERO);
    }

    pub fn bar_read<const N: usize>(&mut self, adapter: usize, bar: u8, offset: u64) -> [u8; N] {
        let mut data = [0; N];
        self.world.bar_read(adapter, bar, offset, &mut data);
        data
    }

    /// Writes to a BAR, and settles.
    pub fn bar_write(&mut self, adapter: usize, bar: u8, offset: u64, data: &[u8]) {
        self.world.bar_write(adapter, bar, offset, data);
        self.settle();
    }

    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let mut data = vec![0; length];
        self.memory
            .as_volatile_slice()
            .read_slice(&mut data, address as usize)
            .expect("within memory");
        data
    }

    pub fn write(&self, address: u64, data: &[u8]) {
        self.memory
            .as_volatile_slice()
            .write_slice(data, address as usize)
            .expect("within memory");
    }

    pub fn fault(&mut self, adapter: usize, name: &str, arguments: &[&str]) -> anyhow::Result<()> {
        self.world
            .call(adapter, |device, cx| device.fault(cx, name, arguments))
    }

    /// The violations since the last call, of all adapters.
    pub fn violations(&self) -> Vec<String> {
        self.world
            .adapters
            .iter()
            .flat_map(|adapter| adapter.violations.take())
            .collect()
    }

    /// Reads an attribute of any node, changes it and writes it back. Panics if that is refused.
    pub fn manage(
        &mut self,
        node: NodeId,
        attribute: u16,
        modifier: u32,
        change: impl FnOnce(&mut Block),
    ) {
        let mut ask = |method, block: &Block| {
            let request = Mad::new(class::SUBNET, method, attribute, modifier).with_block(block);
            let answer =
                self.world
                    .fabric
                    .process_mad(node, 1, &request, Origin { check_m_key: false });
            answer
                .filter(|answer| answer.get(STATUS) == 0)
                .expect("the agent agrees")
                .block()
        };
        let mut block = ask(method::GET, &[0; 64]);
        if attribute == attribute::PORT_INFO {
            port_info::STATE.set(&mut block, 0u8);
            port_info::PHYSICAL_STATE.set(&mut block, 0u8);
        }
        change(&mut block);
        ask(method::SET, &block);
    }

    /// Plays the subnet manager on the one switch. Each port in Init becomes active, with the
    /// number of its switch port as its LID; the first 32 multicast LIDs reach every port.
    pub fn bring_up(&mut self) {
        const LINEAR_TOP: Field = Field::bytes(6, 2);
        let switch = self
            .world
            .fabric
            .nodes()
            .next()
            .expect("the switch comes first");
        let ports = self.world.fabric.agent(switch).port_count();
        self.manage(switch, attribute::SWITCH_INFO, 0, |info| {
            LINEAR_TOP.set(info, ports)
        });
        self.manage(switch, attribute::LINEAR_TABLE, 0, |table| {
            *table = std::array::from_fn(|lid| lid as u8)
        });
        self.manage(switch, attribute::MULTICAST_TABLE, 0, |table| {
            table.fill(0xff)
        });
        for port in 1..=ports {
            let socket = End { node: switch, port };
            if self.world.fabric.agent(switch).port(port).state() == PortState::Init {
                for end in self.world.fabric.peer(socket).into_iter().chain([socket]) {
                    self.activate(end, Lid(port.into()));
                }
            }
        }
        self.settle();
    }

    fn activate(&mut self, end: End, lid: Lid) {
        for state in [PortState::Armed, PortState::Active] {
            self.manage(end.node, attribute::PORT_INFO, end.port.into(), |info| {
                let largest_mtu = port_info::MTU_CAP.get(info);
                port_info::NEIGHBOR_MTU.set(info, largest_mtu);
                port_info::LID.set(info, lid.0);
                port_info::STATE.set(info, state as u8);
            });
        }
    }
}
