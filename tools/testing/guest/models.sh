# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# The C drivers vouch for the models' later cards and features.
# vm: --no-load --hca connectx3:c,connectx2:c,hermon:c,connectx3-pro:c

# shellcheck source=tools/testing/infiniband.sh
. tools/testing/infiniband.sh

# figures ADAPTER CONDITION
figures() {
	simctl stats "$1" | tee /dev/stderr | jq -e "$2"
}

# between ADAPTER ADAPTER COMMAND...
between() {
	near=$(hca name "$1") far=$(hca name "$2")
	"${@:3}"
}

takes_over() {
	simctl fault 2 left-running
	simctl fault 3 speed fdr10
	simctl fault 3 ethernet 2
	hca up
	figures 2 '.dma_after_shutdown > 0 and .resets == 1'
}

# shows ADAPTER FILE PATTERN
shows() {
	prints "$3" cat "/sys/class/infiniband/$(hca name "$1")/$2"
}

describe_themselves() {
	shows 0 fw_ver 2.42.5000
	shows 0 ports/1/rate '^56 .*FDR\)'
	shows 1 ports/1/rate '^40 .*QDR'
	shows 3 ports/1/rate '^40 .*FDR10'
	shows 3 device/mlx4_port2 eth
}

uses_blueflame() {
	pair ibv_rc_pingpong -c -n 20 -s 16
	figures 0 '.blueflame >= 20'
}

segments() {
	ipoib_up
	tcp_echo 192.0.2.2 500000
	figures 0 '.lso > 0'
}

check "the drivers take over, from running firmware too" takes_over
check "firmware, speeds and port types" describe_themselves
check "XRC, with entries of 64 bytes and of 32" between 0 1 pair ibv_xsrq_pingpong -n 20 -e
check "time stamps" between 2 0 pair ibv_rc_pingpong -n 20 -t
check "BlueFlame" between 0 3 uses_blueflame
check "LSO" between 0 2 segments
check "port counters" prints '^PortMulticastRcvPkts:\.+[1-9]' perfquery -x -C "$(hca name 0)"
finish
