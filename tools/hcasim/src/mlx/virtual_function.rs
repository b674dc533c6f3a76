// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A virtual function of a ConnectX-3, as far as a driver needs to recognise one.
//!
//! It has no command register. Its driver talks to that of the physical function through a channel,
//! which here takes each message and speaks no revision of the protocol.

use super::chip::UAR_BAR;
use crate::device::{Context, Device, Usage};
use crate::pci::{Bar, Capability, Description};

const REQUEST: u64 = 0;
const RESPONSE: u64 = REQUEST + 4;
const CHANNEL_END: u64 = REQUEST + 16;
const TOGGLE: u8 = 1 << 7;

#[derive(Default)]
struct VirtualFunction {
    /// The first byte of the last request.
    request: u8,
}

pub fn create(_adapter: usize) -> Box<dyn Device> {
    Box::<VirtualFunction>::default()
}

fn is_channel(cx: &Context, offset: u64) -> bool {
    let found = (REQUEST..CHANNEL_END).contains(&offset);
    if !found {
        cx.violation(format_args!(
            "a virtual function has no register at {offset:#x}"
        ));
    }
    found
}

impl Device for VirtualFunction {
    fn pci(&self) -> Description {
        let msix = Capability::MsiX {
            vectors: 4,
            bar: UAR_BAR,
            table: 0x2000,
            pending: 0x3000,
        };
        Description {
            vendor: 0x15b3,
            device: 0x1004,
            revision: 0,
            class: 0x02_8000,
            bars: vec![Bar {
                index: UAR_BAR,
                size: 8 << 20,
                is_64_bit: true,
                prefetchable: true,
            }],
            capabilities: vec![(0x60, Capability::Express), (0x9c, msix)],
        }
    }

    fn power_on(&mut self, _: &mut Context) {
        self.request = 0;
    }

    fn bar_read(&mut self, cx: &mut Context, _: u8, offset: u64, data: &mut [u8]) {
        if let (true, REQUEST | RESPONSE, [first, ..]) = (is_channel(cx, offset), offset, data) {
            *first = self.request & TOGGLE;
        }
    }

    fn bar_write(&mut self, cx: &mut Context, _: u8, offset: u64, data: &[u8]) {
        if let (true, REQUEST, [first, ..]) = (is_channel(cx, offset), offset, data) {
            self.request = *first;
        }
    }

    fn timer(&mut self, _: &mut Context, _: u64) {}

    fn usage(&self) -> Usage {
        Usage::default()
    }
}
