# SPDX-License-Identifier: GPL-2.0
# One file builds every module, because each crate needs the metadata of the
# crates below it. Built in, the order here is the order of initialisation.

include $(src)/scripts/Makefile.crates

ifdef KBUILD_EXTMOD
CONFIG_INFINIBAND_RUST := m
CONFIG_INFINIBAND_MLX_HCA := m
CONFIG_INFINIBAND_HERMON := m
CONFIG_INFINIBAND_ARBEL := m
CONFIG_INFINIBAND_AMSO1100 := m
CONFIG_INFINIBAND_FABRIC := m
endif

obj-$(CONFIG_INFINIBAND_RUST) += rdma_rs.o
rdma_rs-y := rust/helpers/helpers.o
$(call crate,rdma_rs,rdma_bindings,rust/bindings/lib.rs,)
$(call crate,rdma_rs,rdma,rust/rdma/lib.rs,rdma_bindings)
$(call export-symbols,rdma_rs)

obj-$(CONFIG_INFINIBAND_MLX_HCA) += mlx_hca.o
$(call crate,mlx_hca,mlx_hca,drivers/infiniband/hw/mlx_hca/lib.rs,rdma)
$(call export-symbols,mlx_hca)

obj-$(CONFIG_INFINIBAND_HERMON) += ib_hermon.o
$(call crate,ib_hermon,ib_hermon,drivers/infiniband/hw/hermon/lib.rs,rdma mlx_hca)

obj-$(CONFIG_INFINIBAND_ARBEL) += ib_arbel.o
$(call crate,ib_arbel,ib_arbel,drivers/infiniband/hw/arbel/lib.rs,rdma mlx_hca)

obj-$(CONFIG_INFINIBAND_AMSO1100) += iw_amso1100.o
$(call crate,iw_amso1100,iw_amso1100,drivers/infiniband/hw/amso1100/lib.rs,rdma)

obj-$(CONFIG_INFINIBAND_FABRIC) += ib_fabric.o
$(call crate,ib_fabric,routing,rust/routing/lib.rs,)
# The library says no_std for cargo's sake, and Kbuild says it again.
RUSTFLAGS_rust/routing/lib.o += -Aunused_attributes -Aclippy::duplicated_attributes
$(call crate,ib_fabric,ib_fabric,drivers/infiniband/fabric/lib.rs,rdma routing)
