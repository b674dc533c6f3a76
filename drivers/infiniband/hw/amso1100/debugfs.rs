// SPDX-License-Identifier: GPL-2.0

//! The firmware's log and crash fields, in `iw_amso1100-<PCI address>` of debugfs.
//!
//! Both are read straight from the card, so they work when the firmware no longer answers.

use kernel::{debugfs::Scope, fmt, prelude::*, sizes::SZ_1M, str::CString, sync::Arc};

use crate::{card::Card, queue::Memory};

const LONGEST_LOG: usize = SZ_1M;

pub(crate) struct DebugFiles {
    _directory: Pin<KBox<Scope<Arc<Card>>>>,
}

impl DebugFiles {
    pub(crate) fn new(card: &Arc<Card>) -> Result<Self> {
        let name = CString::try_from_fmt(fmt!("iw_amso1100-{}", card.device().name()))?;
        let scope = Scope::dir(card.clone(), &name, |card, directory| {
            directory.read_callback_file(c"log", card, &show_log);
            directory.read_callback_file(c"crash", card, &show_crash);
        });
        KBox::pin_init(scope, GFP_KERNEL).map(|_directory| Self { _directory })
    }
}

/// Shows the log as text: zeros are left out, and other control characters are escaped.
fn show_log(card: &Arc<Card>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let page = card.page();
    let (start, size) = (page.log_start(), page.log_size() as usize);
    if size == 0 {
        return Ok(());
    }
    let Some(log) = card.find_region(start, size.next_multiple_of(4)) else {
        return writeln!(f, "bad offset of the log: {size} bytes at {start:#x}");
    };
    let words = (0..size).step_by(4).map(|offset| log.read32(offset));
    for byte in words.flat_map(u32::to_be_bytes).take(size.min(LONGEST_LOG)) {
        match byte {
            0 => {}
            b'\t' | b'\n' | b' '..=b'~' => write!(f, "{}", char::from(byte))?,
            _ => write!(f, "\\x{byte:02x}")?,
        }
    }
    Ok(())
}

fn show_crash(card: &Arc<Card>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let page = card.page();
    let [first, second] = page.crash_ready().map(u32::from_be);
    writeln!(f, "crash_entry {:#010x}", page.crash_entry())?;
    writeln!(f, "crash_ready {first:#010x} {second:#010x}")?;
    writeln!(f, "fw_txd_cur {:#010x}", page.fw_txd_cur())?;
    writeln!(f, "fw_hrxd_cur {:#010x}", page.fw_hrxd_cur())?;
    writeln!(f, "fw_rxd_cur {:#010x}", page.fw_rxd_cur())
}
