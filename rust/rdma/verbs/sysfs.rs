// SPDX-License-Identifier: GPL-2.0

//! The files `hw_rev`, `hca_type` and `board_id`, which `ibstat` and `ibv_devinfo` read.

use super::device::Common;
use core::{
    mem::zeroed,
    ptr::null_mut, //
};
use kernel::{
    error::from_result,
    fmt::Write,
    page::PAGE_SIZE,
    prelude::*,
    str::{
        as_char_ptr_in_const_context,
        NullTerminatedFormatter, //
    },
    types::Opaque,
};
use rdma_bindings as bindings;

/// A structure that only C code accesses.
struct Static<T>(Opaque<T>);

// SAFETY: Rust code takes only its address.
unsafe impl<T> Sync for Static<T> {}

const fn file(name: &'static CStr) -> Static<bindings::device_attribute> {
    // SAFETY: All zeros is an attribute without a name or methods.
    let mut file: bindings::device_attribute = unsafe { zeroed() };
    file.attr.name = as_char_ptr_in_const_context(name);
    file.attr.mode = 0o444;
    file.__bindgen_anon_1.show = Some(show);
    Static(Opaque::new(file))
}

static HW_REV: Static<bindings::device_attribute> = file(c"hw_rev");
static HCA_TYPE: Static<bindings::device_attribute> = file(c"hca_type");
static BOARD_ID: Static<bindings::device_attribute> = file(c"board_id");

// CAST: A `device_attribute` starts with its `attribute`.
static FILES: Static<[*mut bindings::attribute; 4]> = Static(Opaque::new([
    HW_REV.0.get().cast(),
    HCA_TYPE.0.get().cast(),
    BOARD_ID.0.get().cast(),
    null_mut(),
]));

static GROUP: Static<bindings::attribute_group> = {
    // SAFETY: All zeros is an empty group.
    let mut group: bindings::attribute_group = unsafe { zeroed() };
    group.__bindgen_anon_2.attrs = FILES.0.get().cast();
    Static(Opaque::new(group))
};

pub(super) fn group() -> *const bindings::attribute_group {
    GROUP.0.get()
}

/// # Safety
///
/// Only for the core to call, as `show`.
unsafe extern "C" fn show(
    device: *mut bindings::device,
    file: *mut bindings::device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: Only our devices have these files, and only while they are registered.
    let config = &unsafe { Common::from_raw(bindings::rdma_rs_device_to_ibdev(device)) }.config;
    // SAFETY: sysfs lends a zeroed page.
    let page = unsafe { core::slice::from_raw_parts_mut(page, PAGE_SIZE) };

    from_result(|| {
        let mut text = NullTerminatedFormatter::new(page).ok_or(EINVAL)?;
        if file == HW_REV.0.get() {
            text.write_fmt(fmt!("{:x}\n", config.attributes.hardware_revision))?;
        } else if file == HCA_TYPE.0.get() {
            text.write_fmt(fmt!("{}\n", &*config.hca_type))?;
        } else {
            text.write_fmt(fmt!("{}\n", &*config.board_id))?;
        }
        Ok(page.iter().take_while(|&&byte| byte != 0).count() as isize)
    })
}
