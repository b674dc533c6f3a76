# SPDX-License-Identifier: GPL-2.0 OR MIT
# Builds and installs the provider for the libibverbs that the compiler finds.

OUT ?= ../../build/lib
CFLAGS ?= -O2 -g
LIBIBVERBS ?= $(shell $(CC) -print-file-name=libibverbs.so)
PROVIDER_DIR ?= $(dir $(realpath $(LIBIBVERBS)))libibverbs

# The version that private.h describes.
private-abi := 34
provider := $(OUT)/libamso1100-rdmav$(private-abi).so
include := ../../include/uapi

.PHONY: all install

all: $(provider)

$(provider): amso1100.c private.h $(include)/rdma/amso1100-abi.h $(wildcard $(LIBIBVERBS))
	@test -e $(LIBIBVERBS) || { echo "libamso1100 needs libibverbs-dev" >&2; exit 1; }
	@found=$$(grep -aom 1 'IBVERBS_PRIVATE_[0-9]*' $(LIBIBVERBS) | head -n 1); \
	test "$$found" = IBVERBS_PRIVATE_$(private-abi) || { \
		echo "libamso1100 is for IBVERBS_PRIVATE_$(private-abi)," \
			"but $(LIBIBVERBS) has $${found:-no private ABI}" >&2; exit 1; }
	@mkdir -p $(OUT)
	$(CC) -Wall -Wextra -Wno-unused-parameter -I$(include) $(CPPFLAGS) $(CFLAGS) -fPIC -shared \
		-Wl,-z,defs $(LDFLAGS) -o $@ $< $(LIBIBVERBS)

install: $(provider)
	install -D -m 644 -t $(DESTDIR)$(PROVIDER_DIR) $(provider)
	install -d $(DESTDIR)/etc/libibverbs.d
	echo 'driver amso1100' >$(DESTDIR)/etc/libibverbs.d/amso1100.driver
