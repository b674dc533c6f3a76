// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The part of QEMU's plugin interface, version 7, that the counter needs.

use std::ffi::{c_char, c_int, c_uint, c_void, CStr};
use std::ptr::null_mut;

/// Something of QEMU's that only QEMU looks into.
type Handle = *mut c_void;

const NO_REGISTERS: c_int = 0;
const READS_REGISTERS: c_int = 1;
const STORE: c_int = 1;

/// `qemu_plugin_u64`: a place in each CPU's entry of a scoreboard.
#[repr(C)]
#[derive(Clone, Copy)]
struct Place {
    scoreboard: Handle,
    offset: usize,
}

/// The public head of `GArray` and `GByteArray`.
#[repr(C)]
struct Array<T> {
    data: *const T,
    length: c_uint,
}

#[repr(C)]
struct RegisterDescriptor {
    handle: Handle,
    name: *const c_char,
    feature: *const c_char,
    is_readonly: bool,
}

/// Takes the number of the CPU, and the word that it was registered with.
pub type OnRun = extern "C" fn(c_uint, usize);
pub type OnTranslation = extern "C" fn(Block, usize);

extern "C" {
    fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, callback: OnTranslation, word: usize);
    fn qemu_plugin_reset(id: u64, callback: extern "C" fn(usize), word: usize);
    fn qemu_plugin_register_vcpu_tb_exec_cb(block: Handle, run: OnRun, flags: c_int, word: usize);
    fn qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
        instruction: Handle,
        operation: c_int,
        place: Place,
        value: u64,
    );
    fn qemu_plugin_tb_vaddr(block: Handle) -> u64;
    fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    fn qemu_plugin_tb_get_insn(block: Handle, index: usize) -> Handle;
    fn qemu_plugin_insn_data(instruction: Handle, bytes: *mut u8, room: usize) -> usize;
    fn qemu_plugin_scoreboard_new(size: usize) -> Handle;
    fn qemu_plugin_u64_get(place: Place, cpu: c_uint) -> u64;
    fn qemu_plugin_get_registers() -> *const Array<RegisterDescriptor>;
    fn qemu_plugin_read_register(register: Handle, bytes: *mut Array<u8>) -> bool;
    fn g_byte_array_new() -> *mut Array<u8>;
    fn g_byte_array_unref(bytes: *mut Array<u8>);
}

pub fn on_translation(id: u64, callback: OnTranslation) {
    // SAFETY: The callback has the type that this version calls.
    unsafe { qemu_plugin_register_vcpu_tb_trans_cb(id, callback, 0) }
}

/// Forgets every translation and callback, and then calls `then`.
pub fn reset(id: u64, then: extern "C" fn(usize)) {
    // SAFETY: The callback has the type that this version calls.
    unsafe { qemu_plugin_reset(id, then, 0) }
}

/// A run of instructions that QEMU is translating. Only a translation callback has one.
#[repr(transparent)]
pub struct Block(Handle);

impl Block {
    pub fn address(&self) -> u64 {
        // SAFETY: The block is being translated.
        unsafe { qemu_plugin_tb_vaddr(self.0) }
    }

    /// The number of instructions, which is never zero.
    pub fn length(&self) -> usize {
        // SAFETY: The block is being translated.
        unsafe { qemu_plugin_tb_n_insns(self.0) }
    }

    fn instruction(&self, index: usize) -> Handle {
        assert!(index < self.length());
        // SAFETY: The block is being translated, and has this instruction.
        unsafe { qemu_plugin_tb_get_insn(self.0, index) }
    }

    /// The bytes of an instruction, and zeros after them.
    pub fn bytes(&self, index: usize) -> [u8; 16] {
        let mut bytes = [0; 16];
        // SAFETY: The instruction is live, and `bytes` has the room that is named.
        unsafe { qemu_plugin_insn_data(self.instruction(index), bytes.as_mut_ptr(), bytes.len()) };
        bytes
    }

    pub fn on_run(&self, run: OnRun, word: usize, reads_registers: bool) {
        let flags = match reads_registers {
            true => READS_REGISTERS,
            false => NO_REGISTERS,
        };
        // SAFETY: The block is being translated.
        unsafe { qemu_plugin_register_vcpu_tb_exec_cb(self.0, run, flags, word) }
    }
}

/// How many instructions of its last watched block each CPU began. A fault or an access to a
/// device ends a block early.
pub struct Progress(Place);

// SAFETY: A scoreboard is never freed, and each CPU has its own entry.
unsafe impl Send for Progress {}
// SAFETY: As above.
unsafe impl Sync for Progress {}

impl Progress {
    pub fn new() -> Self {
        Self(Place {
            // SAFETY: This only allocates.
            scoreboard: unsafe { qemu_plugin_scoreboard_new(size_of::<u64>()) },
            offset: 0,
        })
    }

    pub fn watch(&self, block: &Block) {
        for index in 0..block.length() {
            let (instruction, begun) = (block.instruction(index), index as u64 + 1);
            // SAFETY: The instruction is being translated, and the scoreboard is never freed.
            unsafe {
                qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
                    instruction,
                    STORE,
                    self.0,
                    begun,
                )
            };
        }
    }

    pub fn of(&self, cpu: c_uint) -> u64 {
        // SAFETY: The scoreboard is never freed, and QEMU checks the number of the CPU.
        unsafe { qemu_plugin_u64_get(self.0, cpu) }
    }
}

/// A 64-bit register of the CPU whose thread this is.
pub struct Register(Handle);

impl Register {
    pub fn find(name: &CStr) -> Self {
        // SAFETY: QEMU returns an array of descriptors with C strings for names. It is leaked.
        let found = unsafe {
            let all = &*qemu_plugin_get_registers();
            let all = std::slice::from_raw_parts(all.data, all.length as usize);
            all.iter().find(|one| CStr::from_ptr(one.name) == name)
        };
        let handle = found.map_or(null_mut(), |one| one.handle);
        assert!(!handle.is_null(), "the CPU has no register {name:?}");
        Self(handle)
    }

    /// Only for a callback that reads registers.
    pub fn read(&self) -> u64 {
        // SAFETY: The array is ours until it is released, and its length is checked.
        unsafe {
            let bytes = g_byte_array_new();
            assert!(qemu_plugin_read_register(self.0, bytes) && (*bytes).length == 8);
            let value = (*bytes).data.cast::<u64>().read_unaligned();
            g_byte_array_unref(bytes);
            value
        }
    }
}
