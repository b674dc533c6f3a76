# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Steps for regions ("mr0" and so on) and windows ("mw0")."""

import pyverbs.enums as e
from pyverbs.mr import MR, MW
from pyverbs.pyverbs_error import PyverbsRDMAError

from .side import Keyed, Side


def release(side: Side, name: str) -> None:
    """Fails for a region that has a window bound to it."""
    if name in side.keyed:
        side.keyed[name].owner.close()
        side.old_keys[name] = side.keyed.pop(name).key


def register(side: Side, name: str, pd: int, start: int, length: int, access: int) -> None:
    release(side, name)
    region = MR(side.pds[pd], length, access, address=side.base + start)
    side.keyed[name] = Keyed(region, region.lkey, start, length)


def reregister(
    side: Side, name: str, flags: int, pd: int, start: int, length: int, access: int
) -> None:
    if not (region := side.keyed.get(name)):
        return
    access = access if flags & e.IBV_REREG_MR_CHANGE_ACCESS else 0
    try:
        region.owner.rereg(flags, side.pds[pd], side.base + start, length, access)
    except PyverbsRDMAError:
        # By the manual, such a region is only fit to be deregistered.
        side.spoilt.append(side.keyed.pop(name).owner)
        raise
    region.key = region.owner.lkey
    if flags & e.IBV_REREG_MR_CHANGE_TRANSLATION:
        region.start, region.length = start, length


def allocate_window(side: Side, name: str, pd: int, kind: int) -> None:
    release(side, name)
    window = MW(side.pds[pd], kind)
    side.keyed[name] = Keyed(window, window.rkey)


def locate(side: Side, name: str, offset: int, length: int, flaw: str = "") -> tuple[int, int]:
    """Gives the address and the key for so many bytes of a region or a window."""
    keyed = side.keyed.get(name) or Keyed(None, side.old_keys.get(name, 0x7FFF00))
    room = max(keyed.length - length, 0)
    offset = {"before": -8, "beyond": room + 8, "last": room}.get(flaw, offset % (room + 1) & ~7)
    key = {"key": keyed.key ^ 0x55, "stale": side.old_keys.get(name, 0x7FFF00)}.get(flaw, keyed.key)
    return side.base + keyed.start + offset + (flaw == "odd"), key
