# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: python3 -m workloads quick|full MEASURE..."""

import gc
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

from .machine import FAR, NEAR, shell
from .measures import MEASURES
from .meter import Meter
from .probe import load, module_sizes

meter, chosen = Meter(quick=sys.argv[1] == "quick"), sys.argv[2:]
failed = []
gc.disable()
# IPv6 would send packets of its own.
Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")

for adapter in NEAR, FAR:
    adapter.reserve("none")
shell("modprobe -a ib_uverbs ib_umad rdma_ucm")
core = module_sizes()
shell(f"modprobe {NEAR.module}")
if "load" in chosen:
    load(meter, sum(size for name, size in module_sizes().items() if name not in core))

if counted := {name: MEASURES[name] for name in chosen if name != "load"}:
    NEAR.bind()
    FAR.bind()
    shell("; ".join(["hca load", *(one.prepare for one in counted.values() if one.prepare)]))
    # With one CPU, no task spins while another holds a lock.
    Path("/sys/devices/system/cpu/cpu1/online").write_text("0")
    meter.attach()
    for name, measure in counted.items():
        began = time.monotonic()
        try:
            getattr(import_module(f"workloads.{measure.file}"), name)(meter)
        except Exception:
            # The other measures are still worth having.
            traceback.print_exc()
            failed.append(name)
        print(f"  {name}: {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
        meter.save()
meter.save()
sys.exit(f"these measures failed: {' '.join(failed)}" if failed else 0)
