/* SPDX-License-Identifier: GPL-2.0 */
/* The headers whose declarations bindgen_parameters selects from. */

#include <rdma/ib_verbs.h>
