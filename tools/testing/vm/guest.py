# SPDX-License-Identifier: GPL-2.0 OR MIT
"""One boot of the Debian guest."""

import os
import shlex
import shutil
import subprocess
import sys
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from . import TOP, Failure, log
from .kernel import Kernel
from .qemu import Qemu, escaped

PARAMETERS = (
    "console=hvc0 loglevel=7 panic=-1 oops=panic mitigations=off no_timer_check tsc=reliable"
    " kunit.enable=0"
    # QEMU's large BARs lie in a range that it also reserves, so a rescan could not place them.
    " pci=no_e820"
)


class Guest:
    """Talks to the guest's scripts through files in `run`, which is /run/vm there."""

    def __init__(self, options: Namespace, kernel: Kernel, run: Path) -> None:
        self.options = options
        self.run = run
        self.interactive = not options.command and sys.stdin.isatty()
        self.qemu = Qemu(options.memory, options.kvm, options.iommu, options.suspend)
        kernel.write_initramfs(run / "initramfs")
        self.qemu.add("-kernel", kernel.image, "-initrd", run / "initramfs")
        strict = " intel_iommu=on iommu.strict=1" if options.iommu else ""
        self.qemu.add("-append", f"{PARAMETERS}{strict} {options.append}")
        self.qemu.add_port("log", f"file,path={escaped(options.log)}", "virtconsole")
        if options.plugin:
            self.qemu.add("-plugin", options.plugin)
        self.add_directories(kernel)
        self.add_adapters()
        self.write_settings(kernel)

    def add_directories(self, kernel: Kernel) -> None:
        self.qemu.add_directory("root", self.options.root)
        self.qemu.add_directory("kernel", kernel.directory)
        self.qemu.add_directory("checkout", TOP)
        self.qemu.add_directory("run", self.run, writable=True)
        if self.options.share:
            self.qemu.add_directory("share", self.options.share, writable=True)
        if self.options.topology:
            shutil.copyfile(self.options.topology, self.run / "topology")

    def add_adapters(self) -> None:
        with (self.run / "adapters").open("w") as table:
            for number, adapter in enumerate(self.options.hca):
                address = self.qemu.add_adapter(self.run / f"hca{number}.sock")
                print(address, adapter.model, adapter.module, adapter.driver, file=table)
        if self.options.hca:
            self.qemu.add_port("simctl", f"socket,path={escaped(self.run / 'control.sock')}")
        if self.options.nic:
            self.qemu.add_nic(self.run / "ethernet.sock")

    def write_settings(self, kernel: Kernel) -> None:
        command = shlex.join(self.options.command)
        if not command and not self.interactive:
            command = sys.stdin.read()
        (self.run / "command").write_text(command)
        settings = {
            "checkout": TOP,
            "kernel": kernel.directory,
            "modules": kernel.modules,
            "sm": self.options.sm,
            "load": "" if self.options.no_load else "yes",
            "nic": "yes" if self.options.nic else "",
            "share": "yes" if self.options.share else "",
            "terminal": os.environ.get("TERM", "vt100") if self.interactive else "",
        }
        lines = [f"{name}={shlex.quote(str(value))}\n" for name, value in settings.items()]
        (self.run / "settings").write_text("".join(lines))

    def boot(self) -> int:
        """Runs the guest until it powers off, and returns the command's status."""
        with ExitStack() as stack:
            pipes = []
            if self.interactive:
                self.qemu.add_port("terminal", "stdio,signal=off", "virtconsole")
            else:
                for name, stream in ("stdout", sys.stdout), ("stderr", sys.stderr):
                    # Through a pipe, because QEMU would reopen a file at an offset of its own.
                    read, write = os.pipe()
                    stack.enter_context(subprocess.Popen("cat", stdin=read, stdout=stream))
                    os.close(read)
                    stack.callback(os.close, write)
                    pipes.append(write)
                    self.qemu.add_port(name, f"file,path=/dev/fd/{write},append=on")
            try:
                subprocess.run(
                    self.qemu.command, pass_fds=pipes, timeout=self.options.timeout, check=True
                )
            except subprocess.TimeoutExpired:
                raise self.unfinished(f"still ran after {self.options.timeout:g} s") from None
        log.check(self.options.log)
        status = self.run / "status"
        if not status.exists():
            raise self.unfinished("stopped before its command ended")
        return int(status.read_text())

    def unfinished(self, what: str) -> Failure:
        log.check(self.options.log)
        last = "\n".join(log.read(self.options.log)[-20:])
        return Failure(f"the guest {what}; its log ends:\n{last}")
