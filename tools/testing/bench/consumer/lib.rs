// SPDX-License-Identifier: GPL-2.0

//! A kernel consumer for benchmarks and tests, which works with any driver. It is not installed.
//!
//! Each write to `rdma_bench/command` in debugfs is one command. Those that take a `BATCH` handle
//! 256 requests or completions, that many in each call of the driver.
//!
//! * `open DEVICE rc|ud` makes a QP on port 1 that talks to itself, and `close` destroys it.
//! * `receive BATCH`, `send BATCH` and `write BATCH` post.
//! * `poll-sends BATCH` and `poll-receives BATCH` wait for completions and check them. If they had
//!   to wait, they end with `EAGAIN`.
//! * `poll-nothing` polls an empty CQ 256 times, and `arm` arms it as often.
//! * `extensions` checks fast registration, invalidation and masked atomics, on a new RC QP.

mod loopback;
mod objects;

use kernel::{
    debugfs::{Dir, File},
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
    uaccess::UserSliceReader,
};
use loopback::{Loopback, Queue, Transport};
use rdma::client::{Client, Device, Registration};

module! {
    type: Module,
    name: "rdma_bench",
    description: "Kernel verbs for benchmarks",
    license: "GPL",
}

#[derive(Default)]
struct State {
    devices: KVec<Device>,
    loopback: Option<Loopback>,
}

impl State {
    fn obey(&mut self, command: &str) -> Result {
        let mut words = command.split_ascii_whitespace();
        let (verb, argument) = (words.next().ok_or(EINVAL)?, words.next().unwrap_or(""));
        if verb == "open" {
            return self.open(argument, words.next().ok_or(EINVAL)?);
        }
        let loopback = self.loopback.as_mut().ok_or(ENOTCONN)?;
        let batch = || argument.parse().map_err(|_| EINVAL);
        match verb {
            "receive" => loopback.receive(batch()?),
            "send" => loopback.send(batch()?),
            "write" => loopback.write(batch()?),
            "poll-sends" => loopback.poll(Queue::Send, batch()?),
            "poll-receives" => loopback.poll(Queue::Receive, batch()?),
            "poll-nothing" => loopback.poll_nothing(),
            "extensions" => loopback.try_extensions(),
            "arm" => loopback.arm(),
            "close" => self.loopback.take().map(drop).ok_or(ENOTCONN),
            _ => Err(EINVAL),
        }
    }

    fn open(&mut self, name: &str, transport: &str) -> Result {
        let transport = match transport {
            "rc" => Transport::Connected,
            "ud" => Transport::Datagram,
            _ => return Err(EINVAL),
        };
        let is_named = |device: &&Device| device.name().as_bytes() == name.as_bytes();
        let device = self.devices.iter().find(is_named).ok_or(ENODEV)?;
        self.loopback = Some(Loopback::new(device, transport)?);
        Ok(())
    }
}

#[derive(Clone)]
struct Consumer(Arc<Mutex<State>>);

impl Client for Consumer {
    fn add(&self, device: Device) -> Result {
        Ok(self.0.lock().devices.push(device, GFP_KERNEL)?)
    }

    fn remove(&self, device: &Device) {
        let mut state = self.0.lock();
        state.loopback.take_if(|open| open.device() == device);
        state.devices.retain(|other| other != device);
    }
}

fn command(consumer: &Consumer, reader: &mut UserSliceReader) -> Result {
    let mut bytes = [0; 128];
    let bytes = bytes.get_mut(..reader.len()).ok_or(EINVAL)?;
    reader.read_slice(bytes)?;
    consumer.0.lock().obey(core::str::from_utf8(bytes)?)
}

struct Module {
    _file: Pin<KBox<File<Consumer>>>,
    _registration: Registration<Consumer>,
}

impl kernel::Module for Module {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let consumer = Consumer(Arc::pin_init(new_mutex!(State::default()), GFP_KERNEL)?);
        let directory = Dir::new(c"rdma_bench");
        let file = directory.write_callback_file(c"command", consumer.clone(), &command);
        Ok(Self {
            _file: KBox::pin_init(file, GFP_KERNEL)?,
            _registration: Registration::new(c"rdma_bench", consumer)?,
        })
    }
}
