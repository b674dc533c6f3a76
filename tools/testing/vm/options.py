# SPDX-License-Identifier: GPL-2.0 OR MIT
"""The command line."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

from . import TOP

# For each model and kind of driver: the module to load, and the PCI driver to bind.
HERMON = {"rust": ("ib_hermon", "ib_hermon"), "c": ("mlx4_ib", "mlx4_core")}
ARBEL = {"rust": ("ib_arbel", "ib_arbel"), "c": ("ib_mthca", "ib_mthca")}
DRIVERS = {
    "hermon": HERMON,
    "connectx2": HERMON,
    "connectx3": HERMON,
    "connectx3-pro": HERMON,
    "connectx3-vf": HERMON,
    "arbel": ARBEL,
    "sinai": ARBEL,
    "amso1100": {"rust": ("iw_amso1100", "iw_amso1100")},
}
MOST_ADAPTERS = 8
IPXE_MODELS = ("hermon", "arbel", "sinai")


@dataclass(frozen=True)
class Adapter:
    model: str
    module: str
    driver: str


def adapter(text: str) -> Adapter:
    model, _, kind = text.partition(":")
    if model not in DRIVERS:
        raise argparse.ArgumentTypeError(f"no model {model!r}; there are {', '.join(DRIVERS)}")
    drivers = DRIVERS[model]
    if (kind := kind or "rust") not in drivers:
        raise argparse.ArgumentTypeError(
            f"{model} has no driver {kind!r}; use {' or '.join(drivers)}"
        )
    return Adapter(model, *drivers[kind])


def adapters(text: str) -> list[Adapter]:
    if text.count(",") >= MOST_ADAPTERS:
        raise argparse.ArgumentTypeError(f"a guest takes at most {MOST_ADAPTERS} adapters")
    return [] if text == "none" else [adapter(part) for part in text.split(",")]


def ipxe_models(text: str) -> list[str]:
    models = text.split(",")
    if not set(models) <= set(IPXE_MODELS):
        raise argparse.ArgumentTypeError(f"iPXE drives only {', '.join(IPXE_MODELS)}")
    return models


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).resolve()


def existing_directory(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a directory")
    return Path(text).resolve()


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/vm",
        usage="%(prog)s [options] [-- COMMAND...]",
        description="Boots a guest, loads the drivers, waits for active ports, runs COMMAND (or a "
        "shell) and exits with its status. A kernel warning or a model violation gives status 125.",
    )
    add = parser.add_argument
    add(
        "--hca",
        type=adapters,
        default="hermon,hermon",
        metavar="MODEL[:DRIVER],...",
        help=f"the adapters, or none. MODEL: {', '.join(DRIVERS)}. DRIVER: rust or c (%(default)s)",
    )
    add("--kernel", choices=["debian", "debug", "builtin"], default="debian", help="(%(default)s)")
    add("--sm", choices=["opensm", "kernel", "none"], default="opensm", help="(%(default)s)")
    fabric = parser.add_mutually_exclusive_group().add_argument
    fabric("--topology", type=existing_file, metavar="FILE", help="the fabric (one switch)")
    fabric("--generate", metavar="RECIPE", help="the fabric of 'fabricctl generate RECIPE'")
    add("--nic", action="store_true", help="a virtio NIC on the amso1100s' Ethernet segment")
    add("--share", type=existing_directory, metavar="DIR", help="mounted writable at /share")
    add("--capture", type=Path, metavar="FILE", help="write the packets here, for tshark")
    add(
        "--log",
        type=Path,
        default=TOP / "build/kernel.log",
        metavar="FILE",
        help="write the kernel's log here (build/kernel.log)",
    )
    add(
        "--ipxe",
        type=ipxe_models,
        default=[],
        metavar="MODEL,...",
        help="the adapters of a second machine, which runs iPXE. The guest finds its console in "
        "/run/vm/ipxe.log",
    )
    add("--ipxe-script", type=existing_file, metavar="FILE", help="what that machine runs")
    add(
        "--root",
        type=existing_directory,
        default=os.environ.get("root"),
        metavar="DIR",
        help="the guest's file system, in place of the root tree",
    )
    add("--append", default="", metavar="TEXT", help="more kernel parameters")
    add("--memory", type=int, default=2048, metavar="MIB", help="(%(default)s)")
    add("--timeout", type=float, metavar="SECONDS", help="fail if the guest runs for longer")
    add("--iommu", action="store_true", help="put the adapters behind a strict IOMMU")
    add("--suspend", action="store_true", help="let the guest's files survive a suspend to idle")
    add("--kvm", action="store_true", help="use KVM in place of emulation")
    add("--plugin", metavar="FILE[,ARGUMENT...]", help="a plugin for QEMU's emulator")
    add("--no-load", action="store_true", help="leave 'hca up' to COMMAND")
    add("--no-build", action="store_true", help="use the programs and modules as last built")
    add("command", nargs="*", metavar="COMMAND", help=argparse.SUPPRESS)
    chosen = parser.parse_args(argv)
    if chosen.nic and all(adapter.model != "amso1100" for adapter in chosen.hca):
        parser.error("--nic needs an amso1100, without which there is no Ethernet segment")
    if bool(chosen.ipxe) != bool(chosen.ipxe_script) or (chosen.ipxe and not chosen.hca):
        parser.error("--ipxe and --ipxe-script need each other, and an adapter in the guest")
    return chosen
