# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The kernel's storage protocols between two adapters. They rely on fast registration, local and
# remote invalidation, the local DMA key and the draining of queues.
# vm: --hca hermon:c,hermon:c
# vm: --hca hermon,hermon --append rdma_rs.restarts=0

# shellcheck source=tools/testing/storage.sh
. tools/testing/storage.sh
find_devices

size=$((2 << 20))
mkdir /tmp/export /tmp/mount
truncate -s "$size" /tmp/nvme /tmp/srp /tmp/export/file

received_bytes() {
	echo $((4 * $(<"/sys/class/infiniband/$1/ports/1/counters/port_rcv_data")))
}

# round_trip PATH BACKING: noise goes to PATH, is found in the target's file BACKING, and comes
# back. Requests are small enough to travel in a command, of an odd size, and large.
round_trip() {
	local sent received block count copy=(timeout "$limit" dd status=none)
	sent=$(received_bytes "$far") received=$(received_bytes "$near")
	for block in 4096:16 36864:8 1048576:2; do
		count=${block#*:} block=${block%:*}
		head -c $((block * count)) /dev/urandom >/tmp/noise
		"${copy[@]}" bs="$block" if=/tmp/noise of="$1" oflag=direct conv=notrunc
		cmp -n $((block * count)) /tmp/noise "$2"
		"${copy[@]}" bs="$block" count="$count" if="$1" iflag=direct of=/tmp/back
		cmp /tmp/noise /tmp/back
	done
	# Through the page cache, whose pages are scattered.
	timeout "$limit" cmp "$1" "$2"
	(($(received_bytes "$far") - sent >= size && $(received_bytes "$near") - received >= size))
}

# registers_regions MODULE: the initiator has regions for fast registration.
registers_regions() {
	prints "\[$1\]" rdma resource show mr dev "$near"
}

nvme_works() {
	nvme_serve /tmp/nvme
	nvme_connect
	registers_regions nvme_rdma
	round_trip "$disk" /tmp/nvme
	nvme_disconnect
}

srp_works() {
	srp_serve /tmp/srp
	srp_connect
	registers_regions ib_srp
	round_trip /dev/sda /tmp/srp
	srp_disconnect
}

nfs_works() {
	nfs_mount /tmp/mount
	registers_regions rpcrdma
	round_trip /tmp/mount/file /tmp/export/file
	umount /tmp/mount
}

holds_no_regions() {
	! rdma resource show mr dev "$near" | grep -E 'nvme_rdma|ib_srp\b|rpcrdma'
}

# Both cards fail under load and stay stopped, so the driver alone must flush their queues.
nvme_outlives_the_cards() {
	local reader start
	nvme_connect
	while dd status=none if="$disk" of=/dev/null bs=64k iflag=direct; do :; done &
	reader=$!
	simctl fault 0 fatal-error
	simctl fault 1 fatal-error
	eventually "$limit" both_stopped
	start=$SECONDS
	nvme_disconnect
	wait "$reader"
	nvme_stop_serving
	# The core waits a minute for the last request of a QP that has an SRQ.
	((SECONDS - start < 50))
	fails prints nvme rdma resource show qp
}

both_stopped() {
	(($(dmesg | grep -c 'the card is stopped') == 2))
}

check "the addresses reach each other" storage_network_up
# Its grace period passes during the next two.
check "the NFS server starts" nfs_serve /tmp/export
check "NVMe over RDMA" nvme_works
check "SRP" srp_works
check "NFS over RDMA" nfs_works
check "the initiators have drained their queues and left" eventually "$limit" holds_no_regions
if [[ $(hca driver 0) == ib_hermon ]]; then
	check "NVMe drains its queues on failed cards" nvme_outlives_the_cards
fi
finish
