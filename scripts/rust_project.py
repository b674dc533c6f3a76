#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: rust_project.py OUT

Prints the rust-project.json that Kbuild left in OUT, with the crates of our Kbuild added.
The kernel's generator finds only crates that are modules and depend on no other.
"""

import json
import os
import re
import sys
from pathlib import Path

TOP = Path(__file__).resolve().parents[1]
IMPLICIT = ["core", "kernel", "pin_init", "zerocopy", "zerocopy_derive"]

out = Path(sys.argv[1]).resolve()
project = json.loads((out / "rust-project.json").read_text())
crates = project["crates"]
numbers = {crate["display_name"]: number for number, crate in enumerate(crates)}
kernel = crates[numbers["kernel"]]
bindings = out / "rust/bindings/generated.rs"

calls = re.findall(r"^\$\(call crate,\w+,(\w+),(.*),(.*)\)$", (TOP / "Kbuild").read_text(), re.M)
for name, root, dependencies in calls:
    numbers[name] = len(crates)
    crates.append(
        {
            "display_name": name,
            "root_module": str(TOP / root),
            "edition": kernel["edition"],
            "is_workspace_member": True,
            "cfg": [*kernel["cfg"], "MODULE"],
            "deps": [{"crate": numbers[n], "name": n} for n in IMPLICIT + dependencies.split()],
            "env": {**kernel["env"], "RUST_MODFILE": name, "RDMA_BINDINGS": str(bindings)},
            "source": {
                "include_dirs": [str((TOP / root).parent), str(bindings.parent)],
                "exclude_dirs": [],
            },
        }
    )

text = json.dumps(project, indent=1)
# The editor runs outside the root tree.
if os.environ.get("RUST_HCA_IN_ROOT"):
    text = re.sub(r'"(?=/usr[/"])', lambda _: json.dumps(os.environ["root"])[:-1], text)
print(text)
