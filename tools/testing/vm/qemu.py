# SPDX-License-Identifier: GPL-2.0 OR MIT
"""QEMU's command line."""

import json
from pathlib import Path


def escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


class Qemu:
    """A machine with no outside network, whose memory the models can share."""

    def __init__(self, memory_mib: int, kvm: bool) -> None:
        self.command = ["qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot"]
        self.add("-display", "none")
        self.add("-machine", "q35,memory-backend=ram,sata=off,smbus=off,i8042=off,vmport=off")
        self.add("-object", f"memory-backend-memfd,id=ram,size={memory_mib}M,share=on")
        self.add("-accel", "kvm" if kvm else "tcg")
        self.add("-cpu", "host" if kvm else "qemu64,+rdrand")
        self.add("-smp", "2")
        self.add("-device", "virtio-serial-pci")
        self.buses = 0

    def add(self, *arguments: str | Path) -> None:
        self.command += map(str, arguments)

    def add_adapter(self, socket: Path) -> str:
        """Plugs an adapter into a slot of its own and returns its PCI address."""
        self.buses += 1
        bus = f"slot{self.buses}"
        self.add("-device", f"pcie-root-port,id={bus},chassis={self.buses},hotplug=off")
        where = {"type": "unix", "path": str(socket)}
        self.add("-device", json.dumps({"driver": "vfio-user-pci", "bus": bus, "socket": where}))
        return f"0000:{self.buses:02x}:00.0"

    def add_nic(self, socket: Path) -> None:
        """Adds a NIC whose frames go to the socket and nowhere else."""
        self.add("-netdev", f"stream,id=segment,addr.type=unix,addr.path={escaped(socket)}")
        self.add("-device", "virtio-net-pci,netdev=segment,romfile=")

    def add_directory(self, tag: str, path: Path, writable: bool = False) -> None:
        self.add(
            "-virtfs",
            f"local,path={escaped(path)},mount_tag={tag},security_model=none,multidevs=remap,"
            f"readonly={'off' if writable else 'on'}",
        )

    def add_port(self, name: str, backend: str, device: str = "virtserialport") -> None:
        self.add("-chardev", f"{backend},id={name}")
        self.add("-device", f"{device},chardev={name},name={name}")
