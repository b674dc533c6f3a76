# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: queues.py TEST...

Runs tests of QPs, CQs and SRQs between adapters 0 and 1, once in each direction. Prints a status
and a description for each run.
"""

import gc
import os
import signal
import sys
import traceback

import cq_tests
import qp_tests
from endpoint import Endpoint
from link import NAMES, PATIENCE


def give_up(*_):
    raise TimeoutError


def run(test, names):
    # Waits for events have no time-out of their own.
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PATIENCE)
    ends = [Endpoint(name) for name in names]
    try:
        test(*ends)
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        signal.alarm(0)
    return 0


# The collector frees the memory of a region in a way that aborts pyverbs.
gc.disable()
TESTS = vars(cq_tests) | vars(qp_tests)
for chosen in (TESTS[name] for name in sys.argv[1:]):
    for order in NAMES, NAMES[::-1]:
        print(run(chosen, order), f"{chosen.__doc__}: {' to '.join(order)}", flush=True)
# Python would destroy what is left in any order, and complain. The kernel knows the right one.
os._exit(0)
