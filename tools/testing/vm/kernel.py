# SPDX-License-Identifier: GPL-2.0 OR MIT
"""The files that a guest boots from."""

import shutil
import subprocess
from pathlib import Path

from . import TOP

BOOT_MODULES = ["9pnet_virtio", "9p", "overlay"]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Kernel:
    """One of the kernels of scripts/kernel, with our modules installed."""

    def __init__(self, name: str) -> None:
        self.directory = Path(output(TOP / "scripts/kernel", name).strip())
        self.image = self.directory / "vmlinuz"
        (self.modules,) = (self.directory / "lib/modules").iterdir()
        if name == "debian":
            self.add_external_modules()

    def add_external_modules(self) -> None:
        """Switches to a module tree that links to Debian's and adds ours."""
        ours = sorted((TOP / "build/modules").glob("*.ko"))
        stock, self.modules = self.modules, TOP / "build/guest/lib/modules" / self.modules.name
        # depmod takes seconds, so it runs only when what it indexes has changed.
        indexed = f"{stock}\n" + "".join(
            output("modinfo", "-F", field, *ours) for field in ("name", "depends", "alias") if ours
        )
        stamp = self.modules / "indexed"
        is_current = stamp.exists() and stamp.read_text() == indexed
        if not is_current:
            shutil.rmtree(self.modules, ignore_errors=True)
            (self.modules / "updates").mkdir(parents=True)
            for name in "kernel", "modules.order", "modules.builtin", "modules.builtin.modinfo":
                (self.modules / name).symlink_to(stock / name)
        for module in ours:
            output("strip", "--strip-debug", module, "-o", self.modules / "updates" / module.name)
        if not is_current:
            output("depmod", "-b", self.modules.parents[2], self.modules.name)
            stamp.write_text(indexed)

    def write_initramfs(self, archive: Path) -> None:
        """Writes an archive that holds just enough to mount the root tree."""
        tree = archive.with_suffix(".d")
        tree.mkdir()
        shutil.copy("/usr/bin/busybox", tree)
        shutil.copy(Path(__file__).with_name("init"), tree)
        where = ["-d", str(self.modules.parents[2]), "-S", self.modules.name]
        steps = output("modprobe", *where, "--show-depends", "-a", *BOOT_MODULES).splitlines()
        needed = dict.fromkeys(s[7:].strip() for s in steps if s.startswith("insmod "))
        for order, module in enumerate(needed):
            shutil.copy(module, tree / f"{order:02}.ko")
        subprocess.run(
            ["cpio", "--quiet", "-o", "-H", "newc", "-R", "0:0", "-O", archive],
            input="\n".join(file.name for file in tree.iterdir()),
            cwd=tree,
            text=True,
            check=True,
        )
