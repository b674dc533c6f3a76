// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QEMU plugin that counts the instructions of an x86-64 Linux kernel, by function and account.
//!
//! Its one argument is `dir=DIRECTORY`. A program of the guest steers it by calling a `nopl`
//! whose displacement spells a word:
//!
//! * `hcaA` attaches: the plugin reads `DIRECTORY/kallsyms`. Until then it costs nothing.
//! * `hcaB` begins to count on that CPU.
//! * `hcaE` ends, and writes `DIRECTORY/N.counts`, with N counting from 0.

mod boundary;
mod ledger;
mod qemu;
mod symbols;

use boundary::Role;
use ledger::Ledger;
use qemu::{Block, Progress, Register};
use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_uint, c_void, CStr};
use std::fs::{self, File};
use std::io::BufWriter;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{OnceLock, RwLock};
use symbols::{Ending, Shape, Symbols};

struct Plugin {
    id: u64,
    directory: PathBuf,
    progress: Progress,
    symbols: RwLock<Option<Symbols>>,
    written: AtomicUsize,
}

static PLUGIN: OnceLock<Plugin> = OnceLock::new();

// QEMU gives each CPU a thread.
thread_local! {
    static LEDGER: RefCell<Option<Ledger>> = const { RefCell::new(None) };
    static ARGUMENTS: [Register; 2] = [c"rdi", c"rsi"].map(Register::find);
}

fn plugin() -> &'static Plugin {
    PLUGIN.get().expect("no callback comes before installation")
}

#[no_mangle]
#[allow(non_upper_case_globals)]
static qemu_plugin_version: c_int = 7;

/// # Safety
///
/// `arguments` points to `count` C strings.
#[no_mangle]
unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _: *const c_void,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: There is one argument, which is a C string.
    let argument = (count == 1).then(|| unsafe { CStr::from_ptr(*arguments) });
    let Some(directory) = argument.and_then(|text| text.to_str().ok()?.strip_prefix("dir=")) else {
        eprintln!("the instruction counter takes one argument, dir=DIRECTORY");
        return 1;
    };
    PLUGIN.get_or_init(|| Plugin {
        id,
        directory: directory.into(),
        progress: Progress::new(),
        symbols: RwLock::new(None),
        written: AtomicUsize::new(0),
    });
    listen(0);
    0
}

extern "C" fn listen(_: usize) {
    qemu::on_translation(plugin().id, translate);
}

extern "C" fn translate(block: Block, _: usize) {
    let is_kernel = block.address() >> 63 == 1;
    if !is_kernel {
        if let [0x0f, 0x1f, 0x80, b'h', b'c', b'a', word, ..] = block.bytes(0) {
            block.on_run(obey, word.into(), false);
        }
    } else if let Some(symbols) = &*plugin().symbols.read().unwrap() {
        let (symbol, role) = symbols.find(block.address());
        let shape = Box::new(Shape {
            symbol,
            length: block.length() as u64,
            role,
            ending: Ending::of(&block.bytes(block.length() - 1)),
        });
        block.on_run(run, Box::into_raw(shape) as usize, role == Role::Switches);
        plugin().progress.watch(&block);
    }
}

extern "C" fn run(cpu: c_uint, shape: usize) {
    // SAFETY: `translate` leaked this shape.
    let shape = unsafe { &*(shape as *const Shape) };
    LEDGER.with_borrow_mut(|ledger| {
        let Some(ledger) = ledger else { return };
        ledger.step(plugin().progress.of(cpu), shape);
        if shape.role == Role::Switches {
            ARGUMENTS.with(|[from, to]| ledger.switch(from.read(), to.read()));
        }
    });
}

extern "C" fn obey(_: c_uint, word: usize) {
    let plugin = plugin();
    let mut symbols = plugin.symbols.write().unwrap();
    match (word as u8, &*symbols) {
        (b'A', _) => {
            let text = fs::read_to_string(plugin.directory.join("kallsyms"));
            *symbols = Some(Symbols::parse(&text.expect("cannot read kallsyms")));
            LEDGER.set(None);
            qemu::reset(plugin.id, listen);
        }
        (b'B', Some(symbols)) => LEDGER.set(Some(Ledger::new(symbols.0.len()))),
        (b'E', Some(symbols)) => {
            let ledger = LEDGER.take().expect("this CPU was not counting");
            let name = format!("{}.counts", plugin.written.fetch_add(1, Ordering::Relaxed));
            File::create(plugin.directory.join(name))
                .and_then(|file| ledger.write(symbols, &mut BufWriter::new(file)))
                .expect("cannot write the counts");
        }
        _ => eprintln!("the instruction counter is not attached, or lacks that word"),
    }
}
