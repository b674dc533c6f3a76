// SPDX-License-Identifier: GPL-2.0

//! Lock constructors for generic code.
//!
//! lockdep wants each class to have its name at one address. The kernel's macros use a literal,
//! of which every module that instantiates the code gets a copy.

/// The place of the call, as a name that has the same address in every module.
#[macro_export]
macro_rules! lock_name {
    () => {{
        static NAME: &::core::ffi::CStr = ::kernel::optional_name!();
        NAME
    }};
}

/// Like [`kernel::new_mutex!`].
#[macro_export]
macro_rules! new_mutex {
    ($value:expr) => {
        ::kernel::sync::Mutex::new($value, $crate::lock_name!(), ::kernel::static_lock_class!())
    };
}

/// Like [`kernel::new_spinlock_irq!`].
#[macro_export]
macro_rules! new_spinlock_irq {
    ($value:expr) => {
        ::kernel::sync::SpinLockIrq::new(
            $value,
            $crate::lock_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}
