# SPDX-License-Identifier: GPL-2.0 OR MIT
"""QEMU's command line."""

import json
from pathlib import Path


def escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


class Qemu:
    """A machine with no outside network, whose memory the models can share."""

    def __init__(
        self, memory_mib: int, kvm: bool, iommu: bool = False, suspend: bool = False
    ) -> None:
        self.command = ["qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot"]
        self.add("-display", "none")
        self.add("-machine", "q35,memory-backend=ram,sata=off,smbus=off,i8042=off,vmport=off")
        self.add("-object", f"memory-backend-memfd,id=ram,size={memory_mib}M,share=on")
        self.add("-accel", "kvm" if kvm else "tcg")
        self.add("-cpu", "host" if kvm else "qemu64,+rdrand")
        self.add("-smp", "2")
        if iommu:
            # In caching mode the guest reports each mapping, and the models get only those.
            self.add("-device", "intel-iommu,caching-mode=on")
        self.buses = 0
        self.suspend = suspend
        self.add_virtio("virtio-serial-pci")

    def add(self, *arguments: str | Path) -> None:
        self.command += map(str, arguments)

    def add_slot(self) -> str:
        self.buses += 1
        bus = f"slot{self.buses}"
        # After a bus reset, Linux would wait in vain for a faster port to report its link.
        self.add("-device", f"pcie-root-port,id={bus},chassis={self.buses},hotplug=off,x-speed=2_5")
        return bus

    def add_virtio(self, device: str) -> None:
        if self.suspend:
            # 9p does not survive a reset, which Linux spares only such a device.
            device += f",bus={self.add_slot()},x-pcie-pm-no-soft-reset=on"
        self.add("-device", device)

    def add_adapter(self, socket: Path) -> str:
        """Plugs an adapter into a slot of its own and returns its PCI address."""
        bus = self.add_slot()
        where = {"type": "unix", "path": str(socket)}
        self.add("-device", json.dumps({"driver": "vfio-user-pci", "bus": bus, "socket": where}))
        return f"0000:{self.buses:02x}:00.0"

    def add_nic(self, socket: Path) -> None:
        """Adds a NIC whose frames go to the socket and nowhere else."""
        self.add("-netdev", f"stream,id=segment,addr.type=unix,addr.path={escaped(socket)}")
        self.add_virtio("virtio-net-pci,netdev=segment,romfile=")

    def add_directory(self, tag: str, path: Path, writable: bool = False) -> None:
        self.add(
            "-fsdev",
            f"local,path={escaped(path)},id={tag},security_model=none,multidevs=remap,"
            f"readonly={'off' if writable else 'on'}",
        )
        self.add_virtio(f"virtio-9p-pci,fsdev={tag},mount_tag={tag}")

    def add_port(self, name: str, backend: str, device: str = "virtserialport") -> None:
        self.add("-chardev", f"{backend},id={name}")
        self.add("-device", f"{device},chardev={name},name={name}")
