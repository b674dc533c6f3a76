/* SPDX-License-Identifier: GPL-2.0 */
/* The headers whose declarations bindgen_parameters selects from. */

#include <linux/wait_bit.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/iw_cm.h>
#include <rdma/uverbs_ioctl.h>
