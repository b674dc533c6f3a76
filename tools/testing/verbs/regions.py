# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: regions.py ADAPTER...

Checks large regions, re-registration and windows, with each adapter talking to itself.
Prints one line for each check: its status, 0 for success, and its name.
"""

import ctypes
import errno
import gc
import json
import mmap
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyverbs.enums as e
from endpoint import ACCESS, Endpoint, Region, connect, send_request
from pyverbs.mr import MR, MW, MWBind, MWBindInfo
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP

MAP_HUGETLB = 0x40000
HUGE_SIZE = 128 << 20
REFUSED = e.IBV_WC_REM_ACCESS_ERR
READ_ONLY = e.IBV_ACCESS_REMOTE_READ


def output(*command: str) -> str:
    return subprocess.check_output(command, text=True).strip()


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


@contextmanager
def fails_with(code: int) -> Iterator[None]:
    try:
        yield
    except PyverbsRDMAError as error:
        assert error.error_code == code, error
    else:
        raise AssertionError(f"no {errno.errorcode[code]}")


class Adapter(Endpoint):
    def __init__(self, number: str) -> None:
        super().__init__(output("hca", "name", number))
        self.number = number
        self.driver = output("hca", "driver", number)
        self.outbox = Region(self.pd, 4096)
        self.reconnect()

    def reconnect(self) -> None:
        self.writer, self.owner = connect(e.IBV_QPT_RC, self, self)

    def context_memory(self) -> int:
        return int(json.loads(output("simctl", "stats", self.number))["icm_bytes"])

    def write(self, key: int, address: int, status: int = e.IBV_WC_SUCCESS) -> bytes:
        """Writes a page of noise, and returns it."""
        self.outbox.bytes[:] = noise = os.urandom(4096)
        request = send_request(e.IBV_WR_RDMA_WRITE, self.outbox.sges([(0, 4096)]))
        request.set_wr_rdma(key, address)
        self.writer.post_send(request)
        self.completion(status)
        if status != e.IBV_WC_SUCCESS:
            self.reconnect()
        return noise

    def reaches(self, memory: mmap.mmap, mr: MR) -> None:
        """Writes across boundaries of pages, all over the region, and to its end."""
        last = len(memory) - 4096
        for offset in *range((2 << 20) - 100, last, 14 << 20), 0, last:
            noise = self.write(mr.rkey, address_of(memory) + offset)
            assert memory[offset : offset + 4096] == noise, offset

    def post(self, qp: QP, request: object) -> None:
        qp.post_send(request)
        self.completion()


def huge_pages(adapter: Adapter) -> None:
    """A region of huge pages takes one translation entry for each, except with ib_mthca."""
    before = adapter.context_memory()
    with MR(adapter.pd, len(huge), ACCESS, address=address_of(huge)) as mr:
        growth = adapter.context_memory() - before
        adapter.reaches(huge, mr)
    assert adapter.driver == "ib_mthca" or growth < len(huge) // 4096 * 8 // 2, growth


def most_of_ram(adapter: Adapter) -> None:
    with MR(adapter.pd, len(most), ACCESS, address=address_of(most)) as mr:
        adapter.reaches(most, mr)


def reregistration(adapter: Adapter) -> None:
    """Each change takes effect under the same key."""
    old, new = Region(adapter.pd, 4096, access=READ_ONLY), Region(adapter.pd, 8192, skew=100)
    mr, key = old.mr, old.mr.rkey
    adapter.write(key, old.address, REFUSED)
    mr.rereg(e.IBV_REREG_MR_CHANGE_ACCESS, access=ACCESS)
    assert adapter.write(key, old.address) == old.bytes
    mr.rereg(e.IBV_REREG_MR_CHANGE_TRANSLATION, addr=new.address, length=8192)
    assert adapter.write(key, new.address + 4096) == new.bytes[4096:]
    adapter.write(key, old.address, REFUSED)
    mr.rereg(e.IBV_REREG_MR_CHANGE_PD, pd=PD(adapter.context))
    adapter.write(key, new.address, REFUSED)
    mr.rereg(e.IBV_REREG_MR_CHANGE_PD, pd=adapter.pd)
    assert adapter.write(key, new.address) == new.bytes[:4096]
    assert mr.rkey == key


def read_only_memory(adapter: Adapter) -> None:
    """It can be registered, but never for writing."""
    memory = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE)
    address = address_of(memory)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), 4096, mmap.PROT_READ) == 0
    mr = MR(adapter.pd, 4096, READ_ONLY, address=address)
    with fails_with(errno.EACCES):
        mr.rereg(e.IBV_REREG_MR_CHANGE_ACCESS, access=ACCESS)
    adapter.write(mr.rkey, address, REFUSED)


def window_over(adapter: Adapter, kind: int) -> tuple[Region, MW, MWBindInfo]:
    """A region that peers cannot write to, and a window for its middle page."""
    region = Region(adapter.pd, 3 * 4096, access=e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_MW_BIND)
    middle = MWBindInfo(region.mr, region.address + 4096, 4096, e.IBV_ACCESS_REMOTE_WRITE)
    return region, MW(adapter.pd, kind), middle


def window_of_type_1(adapter: Adapter) -> None:
    """It opens only its own page, and holds the region in place until it goes."""
    region, window, middle = window_over(adapter, e.IBV_MW_TYPE_1)
    adapter.owner.bind_mw(window, MWBind(middle, e.IBV_SEND_SIGNALED))
    adapter.completion()
    key, start = window.rkey, region.address + 4096
    adapter.write(key, start + 1, REFUSED)
    with fails_with(errno.EBUSY):
        region.mr.close()
    with fails_with(errno.EBUSY):
        region.mr.rereg(e.IBV_REREG_MR_CHANGE_ACCESS, access=READ_ONLY)
    assert adapter.write(key, start) == region.bytes[4096:8192]
    window.close()
    adapter.write(key, start, REFUSED)
    region.mr.close()


def window_of_type_2(adapter: Adapter) -> None:
    """It is bound and invalidated by work requests."""
    region, window, middle = window_over(adapter, e.IBV_MW_TYPE_2)
    bind = send_request(e.IBV_WR_BIND_MW, [])
    bind.set_bind_wr(window, middle)
    adapter.post(adapter.owner, bind)
    assert adapter.write(bind.rkey, region.address + 4096) == region.bytes[4096:8192]
    adapter.post(adapter.owner, send_request(e.IBV_WR_LOCAL_INV, [], imm_data=bind.rkey))
    adapter.write(bind.rkey, region.address + 4096, REFUSED)
    region.mr.close()


def leave_window_bound(adapter: Adapter) -> None:
    """The kernel must take the window away first, though the region is the newer."""
    window = MW(adapter.pd, e.IBV_MW_TYPE_1)
    region, _, middle = window_over(adapter, e.IBV_MW_TYPE_1)
    adapter.owner.bind_mw(window, MWBind(middle, e.IBV_SEND_SIGNALED))
    adapter.completion()
    kept.append((adapter, window, region))


def run(test: Callable[[Adapter], None], adapter: Adapter) -> None:
    status = 0
    try:
        test(adapter)
    except (AssertionError, PyverbsRDMAError):
        traceback.print_exc()
        status = 1
    print(status, f"{adapter.driver}: {test.__name__.replace('_', ' ')}", flush=True)


# When the collector of cycles frees an MR, pyverbs frees its memory though it is ours.
gc.disable()
kept: list[object] = []
adapters = [Adapter(number) for number in sys.argv[1:]]
pool = Path("/proc/sys/vm/nr_hugepages")

pool.write_text(str(HUGE_SIZE >> 21))
with mmap.mmap(-1, HUGE_SIZE, flags=mmap.MAP_PRIVATE | MAP_HUGETLB) as huge:
    for one in adapters:
        run(huge_pages, one)
pool.write_text("0")

with mmap.mmap(-1, os.sysconf("SC_PHYS_PAGES") * 3 // 5 * 4096, flags=mmap.MAP_PRIVATE) as most:
    most.madvise(mmap.MADV_NOHUGEPAGE)
    for one in adapters:
        run(most_of_ram, one)

for one in adapters:
    if one.driver in ("mlx4_core", "ib_hermon"):
        for check in reregistration, read_only_memory, window_of_type_1, window_of_type_2:
            run(check, one)
        run(leave_window_bound, one)
# Python would free the objects one by one.
os._exit(0)
