# SPDX-License-Identifier: GPL-2.0
# The entry points. Kbuild describes the modules themselves.

MAKEFLAGS += --no-print-directory
jobs := -j$(shell nproc)
in-root := scripts/in-root
rust-files = $(shell find rust drivers tools -name '*.rs')

OUT := build/modules

# The kernel to build and install for: KDIR, or else the one that is running.
running := $(shell uname -r)
target = $(if $(KDIR),"$(KDIR)" "$(OUT)",/lib/modules/$(running)/build build/host)

.PHONY: all modules install uninstall deb man tools demo test test-packages \
	test-in-tree soak soak-mads soak-cycles soak-distrust soak-faults compare-faults fabrics \
	bench bench-drivers bench-report manual rustdoc rust-analyzer fmt clean

ifneq ($(KDIR)$(filter 7.3.%,$(running)),)
all:
	+@scripts/modules build $(target)
else
all: modules
	@echo "This machine runs Linux $(running), not 7.3, so $(OUT) is for the guest's kernel."
endif

# Without KDIR, the modules are for Debian's stock kernel, as scripts/vm boots it.
modules:
ifdef KDIR
	+@scripts/modules build $(target)
else
	@scripts/bootstrap tools guest
	@kernel=$$(scripts/kernel debian) && $(in-root) make $(jobs) modules KDIR="$$kernel/build" \
		CONFIG_DEBUG_INFO_BTF_MODULES= $(if $(CLIPPY),CLIPPY=1 KRUSTFLAGS=-Dwarnings)
endif

install uninstall:
	+@scripts/modules $@ $(target)

deb: tools man
	@rm -rf build/deb
	@$(in-root) make -s -f packaging/Makefile debs

tools:
	@scripts/bootstrap tools
	@scripts/cargo build --release --bins
	@mkdir -p build/bin
	@find build/cargo/*/release -maxdepth 1 -type f -executable -exec ln -f {} build/bin/ \;
	@$(in-root) make -s -C tools/libamso1100

demo:
	@scripts/vm --timeout 600 --sm none --generate "tree --radix 6 --levels 3" -- bash tools/testing/demo.sh

test:
	@scripts/bootstrap tools guest test
	@$(MAKE) tools modules
	@$(in-root) make -s -C tools/testing/bench consumer
	@scripts/kernel debug >/dev/null
	@tools/testing/run

# GUEST=1 has DKMS build inside the guest.
test-packages: deb
	@scripts/bootstrap guest
	@tools/testing/slow/packages $(if $(GUEST),--in-guest)

test-in-tree: tools
	@scripts/bootstrap guest test
	@$(in-root) bash tools/testing/slow/in-tree.sh

SEED := 1

soak-distrust: tools
	@scripts/vm --timeout 7200 --kernel debug --sm kernel --hca amso1100,amso1100,connectx3,arbel \
		--append rdma_rs.restarts=1000000 -- bash tools/testing/guest/distrust.sh 100000 1000000 $(SEED)

soak: soak-mads soak-cycles soak-distrust soak-faults

# For example: make soak-mads MADS="--seed 7"
soak-mads: tools
	@scripts/vm --timeout 3600 --kernel debug --sm kernel --generate "tree --radix 8" -- \
		bash tools/testing/mads/soak.sh $(MADS)

soak-cycles: tools
	@scripts/vm --timeout 3600 --kernel debug --no-load --sm kernel --hca arbel,hermon -- \
		env ROUNDS=20 bash tools/testing/guest/cycles.sh

# What the C drivers do with each fault. A "not ok" line tells how that falls short.
compare-faults: tools modules
	@for model in hermon arbel; do c=$$model:c; \
		scripts/vm --no-build --timeout 300 --sm kernel --hca sinai,$$c,$$c,$$c,$$c,$$c,$$c,$$c -- \
			env PATIENCE=70 bash tools/testing/guest/recovery.sh \
			recovery fatal swallow pcie reset unbind remove surprise; \
	done; true

# For example: make soak-faults SOAK="mixed 300 7"
SOAK := strains exit_race srq_race fragmentation + mixed 1800 + verbs allocations + \
	verbs commands + probes commands + probes allocations
soak-faults: tools
	@scripts/vm --kernel debug --sm kernel --memory 4096 \
		--hca amso1100,amso1100,sinai,hermon,arbel,hermon,arbel \
		--append "rdma_rs.restarts=100000 iw_amso1100.timeout=30" -- \
		bash tools/testing/slow/steps.sh $(SOAK)

# Each subnet manager brings up each of these. The largest takes a long time.
FABRICS := $(wildcard ../shared/fabrics/*.topo ../shared/fabrics/*.net)
MANAGERS := kernel opensm
HCA := hermon,hermon
fabrics: tools modules
	$(if $(FABRICS),,$(error name some topology files: make fabrics FABRICS="FILE..."))
	@set -e; for file in $(FABRICS); do for sm in $(MANAGERS); do echo "=== $$file, $$sm"; \
		scripts/vm --no-build --memory 4096 --hca $(HCA) --sm $$sm --topology $$file --no-load -- bash -c \
			'export HCA_WAIT_SECONDS=3600 LIMIT=600; hca up && bash tools/testing/guest/subnet.sh'; \
	done; done

# For example: make bench-drivers DRIVERS="--quick --chip arbel post ipoib"
bench-drivers: tools modules
	@$(in-root) make -s -C tools/testing/bench
	@$(in-root) python3 tools/testing/bench/drivers.py $(DRIVERS)

bench-report:
	@$(in-root) python3 tools/testing/bench/report.py

# For example: make bench ROUTING="--seed 7 random-* tree-648" SWEEPS=tree-648
bench: bench-drivers
	@scripts/bootstrap test
	@set -f; $(in-root) python3 tools/testing/bench/routing.py $(ROUTING)
	@$(in-root) python3 tools/testing/bench/sweeps.py $(SWEEPS)
	@$(in-root) python3 tools/testing/bench/paths.py
	@$(in-root) python3 tools/testing/bench/commands.py

manual:
	@scripts/bootstrap test
	@$(in-root) sphinx-build -q -W Documentation build/manual

man:
	@scripts/bootstrap manual
	@$(in-root) sphinx-build -q -W -b man -d build/doctrees Documentation build/man

rustdoc:
	@$(MAKE) modules CRATE_DOCS=$(CURDIR)/build/rustdoc
	@echo "See build/rustdoc/rdma/index.html."

rust-analyzer: modules
ifdef KDIR
	@$(MAKE) -C "$(KDIR)" M=$(CURDIR) MO=$(abspath $(OUT)) rust-analyzer
	@scripts/rust_project.py $(OUT) >rust-project.json
else
	@kernel=$$(scripts/kernel debian) && $(in-root) make rust-analyzer KDIR="$$kernel/build" -o modules
endif

fmt:
	@$(in-root) rustfmt $(rust-files)

clean:
	rm -rf build
