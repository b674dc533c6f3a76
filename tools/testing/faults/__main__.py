# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage, through `faults` in lib.sh:

recovery [FAULT...]
suspend
kexec PARAMETER
mixed SECONDS [SEED]
strains STRAIN...
probes allocations|commands [all|COUNT [SEED]]
verbs allocations|commands

Several of these can be joined by "+", since Python is slow to start in a guest.
"""

import sys
from collections.abc import Callable

from recovery import kexec, mixed, recovery, suspend
from steps import probes, verbs
from strains import strains

JOBS: list[Callable[..., None]] = [recovery, suspend, kexec, mixed, strains, probes, verbs]

for request in " ".join(sys.argv[1:]).split(" + "):
    name, *arguments = request.split()
    {job.__name__: job for job in JOBS}[name](*arguments)
