# SPDX-License-Identifier: GPL-2.0
# The entry points. Kbuild describes the modules themselves.

MAKEFLAGS += --no-print-directory
jobs := -j$(shell nproc)
in-root := scripts/in-root
rust-files = $(shell find rust drivers tools -name '*.rs')

.PHONY: all modules tools fmt clean

all: modules

# Without KDIR, the modules are for Debian's stock kernel, as scripts/vm boots it.
modules:
	@mkdir -p build/modules
ifdef KDIR
	@$(MAKE) -C $(KDIR) M=$(CURDIR) MO=$(CURDIR)/build/modules modules
else
	@scripts/bootstrap tools guest
	@kernel=$$(scripts/kernel debian) && $(in-root) make $(jobs) modules KDIR="$$kernel/build" \
		CONFIG_DEBUG_INFO_BTF_MODULES= $(if $(CLIPPY),CLIPPY=1 KRUSTFLAGS=-Dwarnings)
endif

tools:
	@scripts/bootstrap tools
	@scripts/cargo build --release --bins
	@mkdir -p build/bin
	@find build/cargo/*/release -maxdepth 1 -type f -executable -exec ln -f {} build/bin/ \;

fmt:
	@$(in-root) rustfmt $(rust-files)

clean:
	rm -rf build
