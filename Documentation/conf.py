# SPDX-License-Identifier: GPL-2.0
project = "rust-hca"
highlight_language = "none"
html_show_copyright = False
