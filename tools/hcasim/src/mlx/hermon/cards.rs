// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ConnectX cards.

use super::Hermon;
use crate::agent::speed;
use crate::mlx::chip::{Generation, Ownership, Quota, Spec};

pub static HERMON: Hermon = Hermon(&SPEC);
pub static CONNECTX2: Hermon = Hermon(&SECOND);
pub static CONNECTX3: Hermon = Hermon(&THIRD);
pub static CONNECTX3_PRO: Hermon = Hermon(&THIRD_PRO);

/// The first ConnectX. The later ones differ in few of its limits.
pub const SPEC: Spec = Spec {
    name: "MT25408 ConnectX Mellanox Technologies",
    board_id: b"MT_04A0110001\0\0\0",
    device_id: 0x6340,
    revision: 0xa0,
    generation: Generation::ConnectX,
    firmware: [2, 9, 1000],
    old_firmware: [2, 0, 0],
    firmware_pages: 1539,
    ports: 2,
    gids: 128,
    pkeys: 128,
    mtu: 5,
    speeds: speed::SDR,
    msix_vectors: 256,
    handshakes: true,
    ownership: Ownership::Laps,
    index_mask: 0xff_ffff,
    max_icm: 1 << 42,
    qps: Quota {
        max: 1 << 24,
        reserved: 64,
        entry_size: 256,
    },
    srqs: Quota {
        max: 1 << 23,
        reserved: 64,
        entry_size: 128,
    },
    cqs: Quota {
        max: 1 << 24,
        reserved: 128,
        entry_size: 64,
    },
    eqs: Quota {
        max: 512,
        reserved: 4,
        entry_size: 64,
    },
    mpts: Quota {
        max: 1 << 24,
        reserved: 256,
        entry_size: 64,
    },
    reserved_mtts: 16,
    reserved_pds: 4,
    reserved_uars: 2,
    uars: 1024,
    first_uar: 128,
    max_wqes: 1 << 14,
    max_cqes: 1 << 22,
    max_sges: 32,
    max_send_wqe: 1008,
    max_receive_wqe: 512,
    reserved_lkey: Some(0x8000),
};

const SECOND: Spec = Spec {
    name: "MT26428 ConnectX-2 Mellanox Technologies",
    board_id: b"MT_0D80120009\0\0\0",
    device_id: 0x673c,
    revision: 0xb0,
    generation: Generation::ConnectX2,
    firmware: [2, 9, 1200],
    old_firmware: [2, 7, 0],
    speeds: speed::up_to(speed::QDR),
    ..SPEC
};

const THIRD: Spec = Spec {
    name: "MT27500 ConnectX-3 Mellanox Technologies",
    board_id: b"MT_1090120019\0\0\0",
    device_id: 0x1003,
    revision: 0x01,
    generation: Generation::ConnectX3,
    firmware: [2, 42, 5000],
    old_firmware: [2, 10, 700],
    speeds: speed::up_to(speed::FDR),
    msix_vectors: 128,
    // Once QUERY_FUNC has named the reserved UARs, mlx4 gives all the others to queues.
    first_uar: SPEC.reserved_uars,
    eqs: Quota {
        max: 128,
        ..SPEC.eqs
    },
    ..SPEC
};

const THIRD_PRO: Spec = Spec {
    name: "MT27520 ConnectX-3 Pro Mellanox Technologies",
    board_id: b"MT_1090111019\0\0\0",
    device_id: 0x1007,
    revision: 0x00,
    ..THIRD
};
