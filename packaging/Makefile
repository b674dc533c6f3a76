# SPDX-License-Identifier: GPL-2.0 OR MIT
# Installs the parts, one target to a package. It runs at the top of the checkout.

prefix ?= /usr/local
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' tools/Cargo.toml)
libexec := $(prefix)/libexec/rust-hca
share := $(prefix)/share/rust-hca
source := $(DESTDIR)/usr/src/rust-hca-$(version)
fill := sed -e 's|@VERSION@|$(version)|g' -e 's|@LIBEXEC@|$(libexec)|g'
data := install -D -m 644
page = $(data) -t $(DESTDIR)$(prefix)/share/man/man$(subst .,,$(suffix $1)) build/man/$1

parts := dkms fabricctl libamso1100 report
.PHONY: $(parts) debs

dkms:
	install -d $(source)
	cp -r --parents Kbuild drivers include rust scripts/Makefile.crates scripts/lib.sh \
		scripts/modules scripts/prepare-rust $(source)
	rm -r $(source)/rust/routing/tests
	$(fill) packaging/dkms/dkms.conf >$(source)/dkms.conf
	$(data) packaging/dkms/modprobe.conf $(DESTDIR)$(prefix)/lib/modprobe.d/rust-hca.conf
	install -D -t $(DESTDIR)$(libexec) packaging/dkms/release-cards
	$(call page,rust-hca.7)

fabricctl:
	install -D -s -t $(DESTDIR)$(prefix)/bin build/bin/fabricctl
	install -D -t $(DESTDIR)$(libexec) packaging/fabricctl/ib-fabric
	$(fill) packaging/fabricctl/ib-fabric@.service | \
		$(data) /dev/stdin $(DESTDIR)$(prefix)/lib/systemd/system/ib-fabric@.service
	$(call page,fabricctl.1)
	$(call page,ib_fabric.7)

libamso1100:
	$(MAKE) -C tools/libamso1100 install
	$(call page,iw_amso1100.4)

report:
	install -D -t $(DESTDIR)$(share) tools/testing/report
	$(data) -t $(DESTDIR)$(share) $(addprefix tools/testing/,lib.sh infiniband.sh traffic.sh)
	$(data) -t $(DESTDIR)$(share)/verbs tools/testing/verbs/*.py
	install -d $(DESTDIR)$(prefix)/sbin
	ln -sf ../share/rust-hca/report $(DESTDIR)$(prefix)/sbin/rust-hca-report
	$(call page,rust-hca-report.8)

debs: $(addprefix deb-,$(parts))

deb-%: tree = $(CURDIR)/build/deb/$*
deb-%:
	rm -rf $(tree)
	umask 022 && $(MAKE) -f packaging/Makefile $* DESTDIR=$(tree) prefix=/usr
	$(data) packaging/copyright $(tree)/usr/share/doc/$$(sed -n 's/^Package: //p' packaging/$*/control)/copyright
	find $(tree)/usr/share/man -type f -exec gzip -9n {} +
	install -d $(tree)/DEBIAN
	for script in $(notdir $(wildcard $(addprefix packaging/$*/,postinst prerm postrm))); do \
		$(fill) packaging/$*/$$script | install /dev/stdin $(tree)/DEBIAN/$$script; done
	cd $(tree) && if [ -d etc ]; then find etc -type f -printf '/%p\n' >DEBIAN/conffiles; fi
	printf '%s\n' 'Version: $(version)' 'Priority: optional' \
		"Maintainer: $${DEBFULLNAME:-rust-hca} <$${DEBEMAIL:-root@localhost}>" \
		"Installed-Size: $$(du -sk $(tree) | cut -f1)" | cat packaging/$*/control - >$(tree)/DEBIAN/control
	chmod -R go=u-w $(tree)
	dpkg-deb --root-owner-group -Zgzip --build $(tree) build/deb
	rm -r $(tree)
