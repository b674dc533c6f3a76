# SPDX-License-Identifier: GPL-2.0 OR MIT
# Builds the instruction counter and the kernel consumer in build/bench, after the modules.
# Run it through scripts/in-root. CLIPPY=1 lints as it builds.

top := $(abspath ../../..)
OUT ?= $(top)/build/bench
CRATES ?= $(top)/build/modules
KDIR ?= $(shell $(top)/scripts/kernel debian)/build
rustc := $(if $(CLIPPY),clippy-driver -Dwarnings,rustc) --edition 2021

.PHONY: all consumer test

all: $(OUT)/counter.so consumer

# Not with cargo, whose workspace is linked statically.
$(OUT)/counter.so: $(wildcard counter/*.rs)
	@mkdir -p $(OUT)
	$(rustc) -O -Cpanic=abort -Ccodegen-units=1 --crate-type cdylib -o $@ counter/lib.rs

consumer:
	@mkdir -p $(OUT)/consumer
	$(MAKE) -C $(KDIR) M=$(CURDIR)/consumer MO=$(OUT)/consumer CRATES=$(CRATES) \
		KBUILD_EXTRA_SYMBOLS=$(CRATES)/Module.symvers CONFIG_DEBUG_INFO_BTF_MODULES= \
		KRUSTFLAGS="-Cdebuginfo=0 $(if $(CLIPPY),-Dwarnings)" modules

test:
	@mkdir -p $(OUT)
	$(rustc) --test -Clink-arg=-Wl,--unresolved-symbols=ignore-all -o $(OUT)/test counter/lib.rs
	$(OUT)/test
