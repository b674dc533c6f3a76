# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The kernel's storage targets on the far adapter, and its initiators on the near one.

# shellcheck source=tools/testing/infiniband.sh
. "${BASH_SOURCE[0]%/*}/infiniband.sh"

initiator=192.0.2.1 target=192.0.2.2
config=/sys/kernel/config

# host_address INTERFACE ADDRESS PEER TABLE
host_address() {
	sysctl -qw "net.ipv4.conf.$1."{accept_local=1,arp_ignore=1,rp_filter=0}
	ip address add "$2/24" dev "$1"
	ip link set "$1" up
	ip route add "$3" dev "$1" src "$2" table "$4"
	ip rule add priority 10 iif "$1" to "$2" lookup local
	ip rule add priority 20 to "$3" lookup "$4"
}

# These protocols know only the first network namespace. So both addresses are in that, with
# rules that send what one has for the other across the wire.
storage_network_up() {
	modprobe ib_ipoib
	ip rule add priority 100 lookup local
	ip rule delete priority 0
	host_address "$(ipoib_name "$near")" "$initiator" "$target" 1
	host_address "$(ipoib_name "$far")" "$target" "$initiator" 2
	eventually "$limit" ping -c 1 -W 1 "$target"
}

# nvme_serve FILE: the target receives through SRQs.
nvme_serve() {
	local subsystem=$config/nvmet/subsystems/disk port=$config/nvmet/ports/1
	modprobe nvmet-rdma use_srq=1 srq_size=256
	modprobe nvme-rdma
	mkdir "$subsystem" "$subsystem/namespaces/1" "$port"
	echo 1 >"$subsystem/attr_allow_any_host"
	echo -n "$1" >"$subsystem/namespaces/1/device_path"
	echo 1 >"$subsystem/namespaces/1/buffered_io"
	echo 1 >"$subsystem/namespaces/1/enable"
	echo rdma >"$port/addr_trtype"
	echo ipv4 >"$port/addr_adrfam"
	echo "$target" >"$port/addr_traddr"
	echo 4420 >"$port/addr_trsvcid"
	ln -s "$subsystem" "$port/subsystems/"
}

# Sets $nvme to the controller in sysfs, and $disk to its block device.
nvme_connect() {
	echo "transport=rdma,traddr=$target,trsvcid=4420,nqn=disk,queue_size=16" >/dev/nvme-fabrics
	nvme=$(echo /sys/class/nvme/nvme*) disk=/dev/${nvme##*/}n1
	eventually "$limit" test -b "$disk"
}

nvme_disconnect() {
	echo 1 >"$nvme/delete_controller"
}

# Returns once the target has drained and destroyed its QPs.
nvme_stop_serving() {
	rm "$config/nvmet/ports/1/subsystems/disk"
	rmmod nvmet-rdma
}

# Prints the GID of a device's first port, as 32 digits.
port_gid() {
	tr -d : <"/sys/class/infiniband/$1/ports/1/gids/0"
}

# srp_serve FILE
srp_serve() {
	local store=$config/target/core/fileio_0/disk group client
	group=$config/target/srpt/0x$(port_gid "$far")/tpgt_1
	client=$(port_gid "$near") client=$group/acls/0x0000000000000000${client:16}
	modprobe -a ib_srpt target_core_file ib_srp sd_mod
	mkdir -p "$store"
	echo "fd_dev_name=$1,fd_dev_size=$(stat -c %s "$1")" >"$store/control"
	echo 1 >"$store/enable"
	mkdir -p "$group/lun/lun_0" "$client/lun_0"
	ln -s "$store" "$group/lun/lun_0/disk"
	ln -s "$group/lun/lun_0" "$client/lun_0/disk"
	echo 1 >"$group/enable"
}

# Makes /dev/sda.
srp_connect() {
	local service options
	service=$(</sys/module/ib_srpt/parameters/srpt_service_guid) service=${service#0x}
	options=id_ext=$service,ioc_guid=$service,service_id=$service,dgid=$(port_gid "$far")
	echo "$options,pkey=ffff,queue_size=16,max_sect=2048" \
		>"/sys/class/infiniband_srp/srp-$near-1/add_target"
	eventually "$limit" test -b /dev/sda
}

srp_disconnect() {
	local ports=(/sys/class/srp_remote_ports/*)
	echo 1 >"${ports[0]}/delete"
	eventually "$limit" test ! -b /dev/sda
}

# nfs_serve DIRECTORY: fills the kernel's caches of exports, as mountd would on demand.
nfs_serve() {
	local server=/proc/fs/nfsd caches=/proc/net/rpc expiry=$((EPOCHSECONDS + 86400))
	# Any port, no check of subtrees, and a file system id.
	local flags=$((0x2 | 0x400 | 0x2000))
	modprobe -a nfsd rpcrdma nfsv4
	mount -t nfsd nfsd "$server"
	echo -3 >"$server/versions"
	echo 10 >"$server/nfsv4gracetime"
	echo rdma 20049 >"$server/portlist"
	echo 2 >"$server/threads"
	echo "nfsd $initiator $expiry client" >"$caches/auth.unix.ip/channel"
	echo "client $1 $expiry $flags 65534 65534 0" >"$caches/nfsd.export/channel"
	printf '%s\n' "client 1 \\x00000000 $expiry $1" >"$caches/nfsd.fh/channel"
}

# nfs_mount DIRECTORY
nfs_mount() {
	timeout "$limit" mount -i -t nfs4 "$target:/" "$1" \
		-o "vers=4.2,proto=rdma,port=20049,addr=$target,clientaddr=$initiator,soft"
}
