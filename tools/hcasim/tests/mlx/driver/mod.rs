// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A driver that takes its steps one by one, so that a test can leave one out or spoil it.

mod firmware;
mod queues;
mod requests;

pub use firmware::*;
pub use queues::*;
pub use requests::*;
pub use Chip::*;

use hcasim::bench::Bench;
use hcasim::bits::Field;
use hcasim::control::Command;
use std::time::Duration;

pub const PAGE: u64 = 4096;
pub const BAR0_ADDRESS: u32 = 0xfe00_0000;
pub const OWNERSHIP: u64 = 0x8_069c;
pub const FLASH_SEMAPHORE: u64 = 0xf_03fc;
pub const RESET: u64 = 0xf_0010;
pub const PCI_COMMAND: usize = 0x04;
pub const PCI_BAR0: usize = 0x10;
pub const PCI_DEVICE_CONTROL: usize = 0x68;
pub const MEMORY_ON: u32 = 1 << 1;
pub const MASTER_ON: u32 = 1 << 2;
/// What the machine's firmware has set, in the order in which a driver restores it.
pub const CONFIGURATION: [(usize, u32); 3] = [
    (PCI_BAR0, BAR0_ADDRESS),
    (PCI_DEVICE_CONTROL, 0x2020),
    (PCI_COMMAND, MEMORY_ON | MASTER_ON),
];
const HEAP: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chip {
    Hermon,
    Arbel,
    Sinai,
}

/// How far a card has been brought up.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Powered,
    Reset,
    Running,
    Mapped,
    Open,
    /// With a key for all memory, an EQ, a CQ, and the first port active.
    Ready,
}

/// A big-endian structure.
#[derive(Clone, Default)]
pub struct Block(pub Vec<u8>);

pub fn block() -> Block {
    Block::default()
}

impl Block {
    pub fn put(mut self, at: usize, bytes: &[u8]) -> Self {
        self.0.resize(self.0.len().max(at + bytes.len()), 0);
        self.0[at..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    pub fn byte(self, at: usize, value: u8) -> Self {
        self.put(at, &[value])
    }

    pub fn word(self, at: usize, value: u32) -> Self {
        self.put(at, &value.to_be_bytes())
    }

    pub fn quad(self, at: usize, value: u64) -> Self {
        self.put(at, &value.to_be_bytes())
    }

    pub fn get(&self, at: usize, length: usize) -> u64 {
        Field::bytes(at, length).get(&self.0)
    }
}

pub struct Host {
    pub bench: Bench,
    pub chip: Chip,
    pub toggle: bool,
    pub queues: Queues,
    heap: u64,
}

/// A Hermon and an Arbel, each brought up to `stage`.
pub fn both(stage: Stage) -> impl Iterator<Item = Host> {
    [Hermon, Arbel]
        .into_iter()
        .map(move |chip| host(chip, stage))
}

pub fn host(chip: Chip, stage: Stage) -> Host {
    host_of(&format!("{chip:?}").to_lowercase(), chip, stage)
}

/// Any model that is driven like `chip`.
pub fn host_of(name: &str, chip: Chip, stage: Stage) -> Host {
    let model = hcasim::models::create(name, 0).unwrap();
    let mut host = Host {
        bench: Bench::new(vec![model]),
        chip,
        toggle: false,
        queues: Queues::default(),
        heap: HEAP,
    };
    host.configure(&CONFIGURATION);
    let steps: [fn(&mut Host); 5] = [
        Host::reset,
        Host::run_firmware,
        Host::map_tables,
        |host| host.must(INIT_HCA, 0, &host.parameters()),
        Host::make_ready,
    ];
    steps[..stage as usize]
        .iter()
        .for_each(|step| step(&mut host));
    host
}

impl Host {
    /// The first value on Hermon, and the second on the others.
    pub fn pick<T>(&self, hermon: T, arbel: T) -> T {
        match self.chip {
            Hermon => hermon,
            Arbel | Sinai => arbel,
        }
    }

    /// Zeroed pages.
    pub fn allocate(&mut self, size: u64) -> u64 {
        let address = self.heap;
        self.heap += size.next_multiple_of(PAGE);
        address
    }

    pub fn load(&self, address: u64, length: usize) -> Block {
        Block(self.bench.read(address, length))
    }

    pub fn store(&self, address: u64, word: u32) {
        self.bench.write(address, &word.to_be_bytes());
    }

    pub fn read(&mut self, register: u64) -> u32 {
        u32::from_be_bytes(self.bench.bar_read(0, 0, register))
    }

    pub fn write(&mut self, register: u64, value: u32) {
        self.bench.bar_write(0, 0, register, &value.to_be_bytes());
    }

    pub fn write_uar(&mut self, page: u32, offset: u64, data: &[u8]) {
        self.bench
            .bar_write(0, 2, u64::from(page) * PAGE + offset, data);
    }

    pub fn config(&mut self, offset: usize) -> u32 {
        let mut word = [0; 4];
        self.bench.world.config_read(0, offset, &mut word);
        u32::from_le_bytes(word)
    }

    pub fn configure(&mut self, words: &[(usize, u32)]) {
        for (offset, word) in words {
            self.bench
                .world
                .config_write(0, *offset, &word.to_le_bytes());
        }
    }

    pub fn wait(&mut self, milliseconds: u64) {
        self.bench.advance(Duration::from_millis(milliseconds));
    }

    /// Takes the words that follow `simctl fault 0`.
    pub fn fault(&mut self, line: &str) {
        let words: Vec<_> = line.split(' ').collect();
        self.bench.fault(0, words[0], &words[1..]).unwrap();
        self.bench.settle();
    }

    /// A figure of `simctl stats`.
    pub fn stat(&mut self, name: &str) -> u64 {
        let stats = Command::Stats { adapter: 0 }
            .run(&mut self.bench.world)
            .unwrap();
        stats[name].as_u64().expect(name)
    }

    /// There must be violations since the last call, and the first must hold `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        let found = self.bench.violations();
        assert!(
            found.first().is_some_and(|first| first.contains(text)),
            "{:?}: expected {text:?}, found {found:?}",
            self.chip
        );
    }

    pub fn take_semaphores(&mut self) {
        if self.chip == Hermon {
            assert_eq!([self.read(OWNERSHIP), self.read(FLASH_SEMAPHORE)], [0, 0]);
        }
    }

    /// Resets a chip whose semaphores are held, or need not be.
    pub fn reset_again(&mut self) {
        self.write(RESET, 1);
        self.wait(1000);
        self.configure(&CONFIGURATION);
        self.toggle = false;
    }

    fn reset(&mut self) {
        self.take_semaphores();
        self.reset_again();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let unexpected = self.bench.violations();
        assert!(
            unexpected.is_empty() || std::thread::panicking(),
            "{:?}: {unexpected:?}",
            self.chip
        );
    }
}
