// SPDX-License-Identifier: GPL-2.0

//! Socket addresses, as the connection manager stores them.

use core::net::{
    Ipv4Addr,
    SocketAddrV4, //
};
use kernel::{
    bindings::{
        AF_INET,
        AF_INET6, //
    },
    prelude::*,
};
use rdma_bindings::__kernel_sockaddr_storage as Storage;

/// What `sockaddr_in` and `sockaddr_in6` have in the same bytes. All but `family` is big-endian.
#[derive(Default)]
#[repr(C)]
struct Fields {
    family: u16,
    port: u16,
    ipv4: [u8; 4],
    ipv6: [u8; 16],
}

static_assert!(size_of::<Fields>() <= size_of::<Storage>());
static_assert!(align_of::<Fields>() <= align_of::<Storage>());

fn fields(storage: &Storage) -> Fields {
    // SAFETY: The storage is large and aligned enough, and initialised. Any bytes are valid.
    unsafe { core::ptr::from_ref(storage).cast::<Fields>().read() }
}

fn storage(fields: Fields) -> Storage {
    let mut storage = Storage::default();
    // SAFETY: The storage is large and aligned enough, and `Fields` has no padding.
    unsafe { (&raw mut storage).cast::<Fields>().write(fields) };
    storage
}

pub(super) fn store(address: SocketAddrV4) -> Storage {
    storage(Fields {
        family: AF_INET as u16,
        port: address.port().to_be(),
        ipv4: address.ip().octets(),
        ..Default::default()
    })
}

pub(super) fn load(storage: &Storage) -> Result<SocketAddrV4> {
    let fields = fields(storage);
    let address = SocketAddrV4::new(fields.ipv4.into(), u16::from_be(fields.port));
    (u32::from(fields.family) == AF_INET)
        .then_some(address)
        .ok_or(EAFNOSUPPORT)
}

/// As [`load`], but the IPv6 wildcard stands for the IPv4 one, or for nothing if `ipv6_only`.
pub(super) fn to_listen_on(storage: &Storage, ipv6_only: bool) -> Result<Option<SocketAddrV4>> {
    let fields = fields(storage);
    if u32::from(fields.family) == AF_INET6 && fields.ipv6 == [0; 16] {
        let any = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, u16::from_be(fields.port));
        return Ok((!ipv6_only).then_some(any));
    }
    load(storage).map(Some)
}

#[kunit_tests(rdma_iwarp_address)]
mod tests {
    use super::*;

    fn ipv6(address: u128) -> Storage {
        storage(Fields {
            family: AF_INET6 as u16,
            port: 7174u16.to_be(),
            ipv4: [0xff; 4],
            ipv6: address.to_be_bytes(),
        })
    }

    #[test]
    fn ipv4_is_stored_in_network_order() {
        let address = SocketAddrV4::new([192, 0, 2, 1].into(), 0x1234);
        let stored = store(address);
        assert_eq!(fields(&stored).port.to_ne_bytes(), [0x12, 0x34]);
        assert_eq!(load(&stored), Ok(address));
        assert_eq!(to_listen_on(&stored, true), Ok(Some(address)));
    }

    #[test]
    fn of_ipv6_only_the_wildcard_is_taken() {
        let any = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 7174);
        assert_eq!(to_listen_on(&ipv6(0), false), Ok(Some(any)));
        assert_eq!(to_listen_on(&ipv6(0), true), Ok(None));
        assert_eq!(to_listen_on(&ipv6(1), false), Err(EAFNOSUPPORT));
        assert_eq!(load(&ipv6(0)), Err(EAFNOSUPPORT));
    }
}
