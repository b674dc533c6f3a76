# SPDX-License-Identifier: GPL-2.0 OR MIT
"""The guest's half of drivers.py. Each measure is a function that takes a Meter."""
