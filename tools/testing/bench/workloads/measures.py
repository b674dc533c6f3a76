# SPDX-License-Identifier: GPL-2.0 OR MIT
"""The measures, in the order in which they run."""

from typing import NamedTuple

MELLANOX, AMMASSO = ("hermon", "arbel"), ("amso1100",)


class Measure(NamedTuple):
    # It has a function with the name of the measure.
    file: str
    chips: tuple[str, ...]
    # Loads modules, before the counter reads the kernel's symbols.
    prepare: str = ""
    drivers: tuple[str, ...] = ("rust", "c")


MEASURES = {
    "load": Measure("probe", MELLANOX + AMMASSO),
    "verbs": Measure("objects", MELLANOX + AMMASSO),
    "register": Measure("objects", MELLANOX),
    "churn": Measure("objects", MELLANOX),
    "many": Measure("objects", MELLANOX),
    "scale": Measure("objects", MELLANOX, drivers=("rust",)),
    "post": Measure(
        "requests", MELLANOX, "modprobe rdma_rs; insmod build/bench/consumer/rdma_bench.ko"
    ),
    "events": Measure("requests", MELLANOX),
    "mads": Measure("management", MELLANOX),
    "ipoib": Measure("network", MELLANOX, "modprobe ib_ipoib"),
    "nvme": Measure("storage", ("hermon",), "modprobe -a ib_ipoib null_blk nvmet_rdma nvme_rdma"),
    "iwarp": Measure("requests", AMMASSO),
    "ethernet": Measure("network", AMMASSO),
}
