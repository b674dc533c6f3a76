// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The libibverbs provider of the Ammasso AMSO1100. It passes every verb to the kernel. */

#include <errno.h>
#include <rdma/amso1100-abi.h>
#include <stdlib.h>

#include "private.h"

#define SIZED(value) &(value), sizeof(value)

/* Ends a verb that creates @object with a command that returned @error. */
static void *created(void *object, int error)
{
	if (!error)
		return object;
	free(object);
	errno = error;
	return NULL;
}

/* Ends a verb that destroys @object with a command that returned @error. */
static int destroyed(void *object, int error)
{
	if (!error)
		free(object);
	return error;
}

static int query_device(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			struct ibv_device_attr_ex *attributes, size_t size)
{
	return ibv_cmd_query_device_any(context, input, attributes, size, NULL, NULL);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes)
{
	COMMAND(query_port) command = {};

	return ibv_cmd_query_port(context, port, attributes, SIZED(command));
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
	COMMAND(alloc_pd) command = {};
	struct ib_uverbs_alloc_pd_resp reply = {};
	struct ibv_pd *pd = calloc(1, sizeof(*pd));

	if (!pd)
		return NULL;
	return created(pd, ibv_cmd_alloc_pd(context, pd, SIZED(command), SIZED(reply)));
}

static int dealloc_pd(struct ibv_pd *pd)
{
	return destroyed(pd, ibv_cmd_dealloc_pd(pd));
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			     int access)
{
	COMMAND(reg_mr) command = {};
	struct ib_uverbs_reg_mr_resp reply = {};
	struct region *region = calloc(1, sizeof(*region));

	if (!region)
		return NULL;
	return created(region, ibv_cmd_reg_mr(pd, address, length, iova, access, region,
					      SIZED(command), SIZED(reply)));
}

static int dereg_mr(struct region *region)
{
	return destroyed(region, ibv_cmd_dereg_mr(region));
}

static struct ibv_cq *create_cq(struct ibv_context *context, int entries,
				struct ibv_comp_channel *channel, int vector)
{
	COMMAND(create_cq) command = {};
	struct ib_uverbs_create_cq_resp reply = {};
	struct ibv_cq *cq = calloc(1, sizeof(*cq));

	if (!cq)
		return NULL;
	return created(cq, ibv_cmd_create_cq(context, entries, channel, vector, cq, SIZED(command),
					     SIZED(reply)));
}

static int destroy_cq(struct ibv_cq *cq)
{
	return destroyed(cq, ibv_cmd_destroy_cq(cq));
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	COMMAND(create_qp) command = {};
	struct ib_uverbs_create_qp_resp reply = {};
	struct ibv_qp *qp = calloc(1, sizeof(struct queue_pair));

	if (!qp)
		return NULL;
	return created(qp, ibv_cmd_create_qp(pd, qp, attributes, SIZED(command), SIZED(reply)));
}

static int query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask,
		    struct ibv_qp_init_attr *initial)
{
	COMMAND(query_qp) command = {};

	return ibv_cmd_query_qp(qp, attributes, mask, initial, SIZED(command));
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
	COMMAND(modify_qp) command = {};

	return ibv_cmd_modify_qp(qp, attributes, mask, SIZED(command));
}

static int destroy_qp(struct ibv_qp *qp)
{
	return destroyed(qp, ibv_cmd_destroy_qp(qp));
}

static void discard(struct verbs_context *context)
{
	verbs_uninit_context(context);
	free(context);
}

static void free_context(struct ibv_context *context)
{
	discard(verbs_get_ctx(context));
}

static void *const verbs[VERB_COUNT] = {
	[ALLOC_PD] = alloc_pd,
	[CREATE_CQ] = create_cq,
	[CREATE_QP] = create_qp,
	[DEALLOC_PD] = dealloc_pd,
	[DEREG_MR] = dereg_mr,
	[DESTROY_CQ] = destroy_cq,
	[DESTROY_QP] = destroy_qp,
	[FREE_CONTEXT] = free_context,
	[MODIFY_QP] = modify_qp,
	[POLL_CQ] = ibv_cmd_poll_cq,
	[POST_RECV] = ibv_cmd_post_recv,
	[POST_SEND] = ibv_cmd_post_send,
	[QUERY_DEVICE] = query_device,
	[QUERY_PORT] = query_port,
	[QUERY_QP] = query_qp,
	[REG_MR] = reg_mr,
	[REQ_NOTIFY_CQ] = ibv_cmd_req_notify_cq,
};

static struct verbs_context *open_context(struct ibv_device *device, int fd, void *options)
{
	COMMAND(get_context) command = {};
	struct ib_uverbs_get_context_resp reply = {};
	struct verbs_context *context;
	int error;

	context = _verbs_init_and_alloc_context(device, fd, sizeof(*context), NULL,
						AMSO1100_DRIVER_ID);
	if (!context)
		return NULL;
	error = ibv_cmd_get_context(context, SIZED(command), SIZED(reply));
	if (error) {
		discard(context);
		errno = error;
		return NULL;
	}
	verbs_set_ops(context, verbs);
	return context;
}

static struct device *new_device(void *sysfs)
{
	return calloc(1, sizeof(struct device));
}

static void free_device(struct device *device)
{
	free(device);
}

static const struct match matches[] = {
	{ .kind = MATCH_PCI, .vendor = AMSO1100_PCI_VENDOR, .device = AMSO1100_PCI_DEVICE },
	{ .kind = MATCH_END },
};

static const struct provider provider = {
	.name = "amso1100",
	.oldest_abi = AMSO1100_UVERBS_ABI_VERSION,
	.newest_abi = AMSO1100_UVERBS_ABI_VERSION,
	.matches = matches,
	.open = open_context,
	.new_device = new_device,
	.free_device = free_device,
};

static __attribute__((constructor)) void register_provider(void)
{
	verbs_register_driver_34(&provider);
}
