// SPDX-License-Identifier: GPL-2.0

//! Rust forms of the C headers' enumerations.

/// Declares an enum with the values of a C enum, and a checked conversion from integers.
macro_rules! c_enum {
    (
        $(#[$meta:meta])*
        pub enum $name:ident: $c_enum:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $c_name:ident,)+
        }
    ) => {
        ::kernel::macros::paste! {
            $(#[$meta])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            #[repr(u32)]
            pub enum $name {
                $($(#[$variant_meta])* $variant = ::rdma_bindings::[<$c_enum _ $c_name>],)+
            }

            impl TryFrom<u32> for $name {
                type Error = ::kernel::error::Error;

                #[inline]
                fn try_from(value: u32) -> ::kernel::error::Result<Self> {
                    match value {
                        $(::rdma_bindings::[<$c_enum _ $c_name>] => Ok(Self::$variant),)+
                        _ => Err(::kernel::error::code::EINVAL),
                    }
                }
            }
        }
    };
}
pub(crate) use c_enum;

/// Declares some bits of a C enum as flags, with a type for sets of them.
macro_rules! c_flags {
    (
        $(#[$meta:meta])*
        pub struct $set:ident($bits:ident) of $flag:ident: $c_enum:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $c_name:ident,)+
        }
    ) => {
        ::kernel::macros::paste! {
            ::kernel::impl_flags!(
                $(#[$meta])*
                #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
                pub struct $set($bits);

                #[doc = concat!("A member of [`", stringify!($set), "`].")]
                #[derive(Clone, Copy, Debug, PartialEq, Eq)]
                pub enum $flag {
                    $($(#[$variant_meta])* $variant = ::rdma_bindings::[<$c_enum _ $c_name>] as $bits,)+
                }
            );
        }

        impl $set {
            /// Returns the flags that are set in `bits`, and ignores unknown ones.
            #[inline]
            pub const fn from_bits_truncate(bits: $bits) -> Self {
                Self(bits & Self::all_bits())
            }

            /// Adds `flag` if `condition` holds.
            #[inline]
            pub fn with(self, flag: $flag, condition: bool) -> Self {
                if condition {
                    self | flag
                } else {
                    self
                }
            }
        }
    };
}
pub(crate) use c_flags;
