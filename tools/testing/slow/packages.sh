# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The guest's half of "make test-packages". systemd and udev run in namespaces of
# their own, where the checkout is not mounted, so that they can be booted twice.

# shellcheck source=tools/testing/lib.sh
. tools/testing/lib.sh
first=$(hca pci 0) second=$(hca pci 1) checkout=$PWD
cd / || exit

start_systemd() {
	# shellcheck disable=SC2016 # The inner shell expands this.
	env -i container=other unshare --pid --fork --kill-child --mount-proc --cgroup sh -c \
		'umount -l "$0" && exec /usr/lib/systemd/systemd --show-status=no' "$checkout" &>/dev/null &
	echo $! >/tmp/namespaces
	disown
}

host() {
	nsenter -a -t "$(pgrep -P "$(</tmp/namespaces)")" env -i PATH=/usr/sbin:/usr/bin "$@"
}

boot() {
	start_systemd
	eventually 60 host test -S /run/systemd/private
	host timeout 90 systemctl start multi-user.target
	host udevadm settle
}

# The cards forget their LIDs, and the kernel its overrides.
power_off() {
	local card
	kill -KILL "$(pgrep -P "$(</tmp/namespaces)")"
	eventually 60 fails kill -0 "$(</tmp/namespaces)"
	modprobe -r -a ib_fabric ib_ipoib ib_hermon mlx4_ib mlx4_core
	for card in "$first" "$second"; do echo >"/sys/bus/pci/devices/$card/driver_override"; done
}

driven_by() {
	[[ $(readlink "/sys/bus/pci/devices/$first/driver") == */$1 ]] &&
		[[ $(readlink "/sys/bus/pci/devices/$second/driver") == */$2 ]]
}

device() {
	ls "/sys/bus/pci/devices/$1/infiniband"
}

port_has() {
	grep -qs "$3" "/sys/bus/pci/devices/$1"/infiniband/*/ports/1/"$2"
}

installed() {
	dpkg -s rust-hca-dkms >/dev/null || host sh -c 'dpkg -i /opt/debs/*.deb'
	prints 'updates/dkms/ib_hermon' modinfo -n ib_hermon
	prints DKMS modinfo -F signer ib_hermon
	ls /usr/share/man/man1/fabricctl.1.gz /etc/libibverbs.d/amso1100.driver
}

first_boot() {
	boot
	driven_by mlx4_core mlx4_core
	fails grep rdma_rs /proc/modules
}

loading_moves_nothing() {
	host modprobe ib_hermon
	driven_by mlx4_core mlx4_core
}

move_first() {
	host driverctl set-override "$first" ib_hermon
	driven_by ib_hermon mlx4_core
	host udevadm settle
}

start_manager() {
	local name
	name=$(device "$first")
	echo OPTIONS=--priority=7 >/etc/default/ib-fabric
	host systemctl enable --now "ib-fabric@$name:1"
	eventually 60 port_has "$first" state ACTIVE
	eventually 60 port_has "$second" state ACTIVE
	prints '^7$' cat "/sys/kernel/config/ib_fabric/$name:1/priority"
	eventually 60 test -s "/var/lib/ib-fabric/$name:1.guid2lid"
}

traffic() {
	local interfaces
	interfaces=$(ls /sys/class/net)
	host rust-hca-report -o /root/report "$(device "$first")" "$(device "$second")" ||
		{ grep -A 12 '^not ok' /root/report; return 1; }
	grep 'with the driver ib_hermon' /root/report
	grep '^ok .* rping' /root/report
	[[ $(ls /sys/class/net) == "$interfaces" ]]
}

# The second card gets a LID in the map that no manager would choose.
second_boot() {
	local name guid
	name=$(device "$first") guid=$(cut -c21- "/sys/bus/pci/devices/$second"/infiniband/*/ports/1/gids/0)
	host systemctl stop "ib-fabric@$name:1"
	sed -i "s/^0x${guid//:/} .*/0x${guid//:/} 0x0777 0x0777/" "/var/lib/ib-fabric/$name:1.guid2lid"
	power_off
	boot
	eventually 60 driven_by ib_hermon mlx4_core
	eventually 60 port_has "$second" lid 0x777
}

move_back() {
	host driverctl unset-override "$first"
	driven_by mlx4_core mlx4_core
}

removal() {
	host driverctl set-override "$second" ib_hermon
	host dpkg --purge fabricctl libamso1100 rust-hca-report rust-hca-dkms
	driven_by mlx4_core mlx4_core
	eventually 60 port_has "$second" phys_state LinkUp
	fails grep rdma_rs /proc/modules
	fails modinfo ib_hermon
	fails compgen -G '/etc/driverctl.d/*'
}

tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
# These would only cost time, or manage the subnet themselves.
for unit in getty.target opensm.service ldconfig.service timers.target rdma-ndd.service \
	systemd-{firstboot,hwdb-update,journal-catalog-update,logind,sysusers,tmpfiles-setup}.service; do
	ln -sf /dev/null "/etc/systemd/system/$unit"
done

check "at boot, mlx4_core has both cards, and nothing of ours is loaded" first_boot
((failures == 0)) || { host journalctl --no-pager -n 60; exit 1; }
check "the packages are installed, and DKMS has built and signed the modules" installed
check "modprobe ib_hermon moves no card" loading_moves_nothing
check "driverctl moves one card" move_first
check "the unit starts the subnet manager and saves its LID map" start_manager
check "rust-hca-report passes, and leaves the interfaces as they were" traffic
check "the next boot restores the choice of driver, the manager and the LID map" second_boot
check "driverctl moves the card back" move_back
check "removal gives the cards back to mlx4_core" removal
((failures == 0)) || host journalctl --no-pager -n 60 | sed 's/^/# /'
finish
