# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: queues.py TEST...

Runs tests of QPs, CQs and SRQs between adapters 0 and 1, once in each direction. Prints a status
and a description for each run.
"""

import faulthandler
import gc
import sys
import traceback

import cq_tests
import qp_tests
from endpoint import Endpoint
from link import NAMES, PATIENCE
from pyverbs.pyverbs_error import PyverbsRDMAError


def run(test, names):
    # Waits for events have no time-out of their own.
    faulthandler.dump_traceback_later(2 * PATIENCE, exit=True)
    ends = [Endpoint(name) for name in names]
    try:
        test(*ends)
    except (AssertionError, PyverbsRDMAError):
        traceback.print_exc()
        return 1
    finally:
        gc.collect()
    return 0


TESTS = vars(cq_tests) | vars(qp_tests)
for chosen in (TESTS[name] for name in sys.argv[1:]):
    for order in NAMES, NAMES[::-1]:
        print(run(chosen, order), f"{chosen.__doc__}: {' to '.join(order)}", flush=True)
