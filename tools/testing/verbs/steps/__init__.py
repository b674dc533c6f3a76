# SPDX-License-Identifier: GPL-2.0 OR MIT
"""The steps of the differential test.

A step is a function of a `Side`. It names objects by their slots, and does nothing if one is
missing, so any part of a script is a script too. What it returns or raises is compared.
"""
