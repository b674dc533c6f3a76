/* SPDX-License-Identifier: ((GPL-2.0 WITH Linux-syscall-note) OR MIT) */
/*
 * The interface between iw_amso1100 and its libibverbs provider.
 *
 * Nothing is mapped into a process. Every verb is a uverbs command, including
 * POST_SEND, POST_RECV, POLL_CQ and REQ_NOTIFY_CQ, and no command or reply
 * carries private data.
 */
#ifndef AMSO1100_ABI_H
#define AMSO1100_ABI_H

#include <rdma/ib_user_ioctl_verbs.h>

#define AMSO1100_UVERBS_ABI_VERSION 1

/* The kernel has no identifier for this driver, so the PCI ids name it. */
#define AMSO1100_DRIVER_ID RDMA_DRIVER_UNKNOWN
#define AMSO1100_PCI_VENDOR 0x18b8
#define AMSO1100_PCI_DEVICE 0xb001

#endif
