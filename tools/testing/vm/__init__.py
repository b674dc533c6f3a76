# SPDX-License-Identifier: GPL-2.0 OR MIT
"""The implementation of scripts/vm."""

from pathlib import Path

TOP = Path(__file__).resolve().parents[3]


class Failure(Exception):
    """The run failed for a reason other than the guest command's own status."""
