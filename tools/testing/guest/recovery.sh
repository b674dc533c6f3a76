# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
# Cards fail, are reset and are taken away under traffic. With arguments, only those of "faults".
# vm: --sm kernel --hca amso1100,amso1100,sinai,hermon,arbel,hermon,arbel --append "rdma_rs.restarts=3 mlx_hca.command_timeout=4 iw_amso1100.timeout=4"

# shellcheck source=tools/testing/faults/lib.sh
. tools/testing/faults/lib.sh

modprobe -a ib_ipoib aer_inject
if (($#)); then
	faults "$@"
else
	faults recovery + strains overrun exhaustion
fi
finish
