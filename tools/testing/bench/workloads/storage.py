# SPDX-License-Identifier: GPL-2.0 OR MIT
"""NVMe over RDMA, with the host and the target on one adapter."""

import mmap
import os
import sys
import time
from pathlib import Path

import pyverbs.enums as e
from pyverbs.device import Context

from .machine import NEAR, shell, subnet_manager
from .meter import Meter
from .network import ipoib_up

TARGET = """
    cd /sys/kernel/config/nvmet
    mkdir subsystems/bench subsystems/bench/namespaces/1 ports/1
    echo 1 >subsystems/bench/attr_allow_any_host
    echo -n /dev/nullb0 >subsystems/bench/namespaces/1/device_path
    echo 1 >subsystems/bench/namespaces/1/enable
    echo rdma >ports/1/addr_trtype
    echo ipv4 >ports/1/addr_adrfam
    echo 192.0.2.1 >ports/1/addr_traddr
    echo 4420 >ports/1/addr_trsvcid
    ln -s "$PWD/subsystems/bench" ports/1/subsystems/
"""
CONNECTION = "transport=rdma,traddr=192.0.2.1,nqn=bench,queue_size=16,keep_alive_tmo=3600"
DISK = Path("/dev/nvme0n1")


def nvme(meter: Meter) -> None:
    with Context(name=NEAR.name) as context:
        if not context.query_device().device_cap_flags & e.IBV_DEVICE_MEM_MGT_EXTENSIONS:
            print(f"{NEAR.module} has no fast registration, which NVMe needs", file=sys.stderr)
            return
    ipoib_up()
    with subnet_manager():
        shell(TARGET)
        Path("/dev/nvme-fabrics").write_text(CONNECTION)
        deadline = time.monotonic() + 60
        while not DISK.exists():
            assert time.monotonic() < deadline, f"there is no {DISK}"
            time.sleep(0.1)
    disk = os.open(DISK, os.O_RDONLY | os.O_DIRECT)
    for size in 4, 128:
        buffer = mmap.mmap(-1, size << 10, flags=mmap.MAP_PRIVATE)

        def read(buffer: mmap.mmap = buffer) -> None:
            assert os.preadv(disk, [buffer], 0) == len(buffer)

        meter.repeat(f"NVMe read of {size} KiB", read)
    os.close(disk)
    with subnet_manager():
        Path("/sys/class/nvme/nvme0/delete_controller").write_text("1")
