# SPDX-License-Identifier: GPL-2.0
project = "rust-hca"
highlight_language = "none"
html_show_copyright = False
man_pages = [
    ("install", "rust-hca", "install the Rust RDMA drivers, and move cards to them", "", 7),
    ("fabricctl", "fabricctl", "route, audit and draw InfiniBand fabrics", "", 1),
    ("subnet-manager", "ib_fabric", "the kernel's InfiniBand subnet manager", "", 7),
    ("amso1100", "iw_amso1100", "Ammasso AMSO1100 iWARP driver", "", 4),
    ("hardware-report", "rust-hca-report", "test InfiniBand adapters and write a report", "", 8),
]
