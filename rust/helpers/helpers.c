// SPDX-License-Identifier: GPL-2.0
/*
 * Callable forms of inline functions, macros and bit fields. Every function
 * named rdma_rs_* gets a binding and is exported.
 */

#include "../bindings/bindings_helper.h"
