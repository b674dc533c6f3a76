/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What this provider needs of version 34 of libibverbs' private ABI, whose
 * headers are not installed. The version is in the provider's file name and in
 * its symbol versions, so no other libibverbs can load it.
 */
#ifndef PRIVATE_H
#define PRIVATE_H

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <stdbool.h>

/* A command: the header that libibverbs fills in, then the kernel's structure. */
#define COMMAND(name)                            \
	struct {                                 \
		struct ib_uverbs_cmd_hdr header; \
		struct ib_uverbs_##name body;    \
	}

enum { MATCH_END, MATCH_PCI };

struct match {
	void *unused;
	uint64_t unused_key;
	uint16_t vendor;
	uint16_t device;
	uint8_t kind;
};

/* The provider allocates it zeroed, and libibverbs fills it in. */
struct device {
	struct ibv_device public;
	const void *provider;
	int references;
	void *links[2];
	void *sysfs;
	uint64_t features;
};

struct region {
	struct ibv_mr public;
	int type;
	int access;
};

/* ibv_qp_to_qp_ex() reads the features, which stay zero. */
struct queue_pair {
	struct ibv_qp_ex public;
	uint32_t features;
	void *xrc_domain;
};

struct provider {
	const char *name;
	uint32_t oldest_abi;
	uint32_t newest_abi;
	const struct match *matches;
	void *unused_0[2];
	struct verbs_context *(*open)(struct ibv_device *device, int fd, void *options);
	void *unused_1;
	struct device *(*new_device)(void *sysfs);
	void (*free_device)(struct device *device);
};

/* Places in the table of a context's verbs. An empty one fails with EOPNOTSUPP. */
enum verb {
	ALLOC_PD = 5,
	CREATE_CQ = 15,
	CREATE_QP = 19,
	DEALLOC_PD = 26,
	DEREG_MR = 28,
	DESTROY_CQ = 31,
	DESTROY_QP = 34,
	FREE_CONTEXT = 39,
	MODIFY_QP = 47,
	POLL_CQ = 53,
	POST_RECV = 54,
	POST_SEND = 55,
	QUERY_DEVICE = 58,
	QUERY_PORT = 60,
	QUERY_QP = 61,
	REG_MR = 68,
	REQ_NOTIFY_CQ = 69,
	VERB_COUNT = 76,
};

void verbs_register_driver_34(const struct provider *provider);

/* Takes over fd, and closes it on failure. */
void *_verbs_init_and_alloc_context(struct ibv_device *device, int fd, size_t size, void *offset,
				    uint32_t driver_id);
void verbs_uninit_context(struct verbs_context *context);
void verbs_set_ops(struct verbs_context *context, void *const verbs[VERB_COUNT]);

/* Each sends one command. Room for the command and for its reply comes last, with the sizes. */
int ibv_cmd_get_context(struct verbs_context *, void *, size_t, void *, size_t);
int ibv_cmd_query_device_any(struct ibv_context *, const struct ibv_query_device_ex_input *,
			     struct ibv_device_attr_ex *, size_t, void *, size_t *);
int ibv_cmd_query_port(struct ibv_context *, uint8_t, struct ibv_port_attr *, void *, size_t);
int ibv_cmd_alloc_pd(struct ibv_context *, struct ibv_pd *, void *, size_t, void *, size_t);
int ibv_cmd_dealloc_pd(struct ibv_pd *);
int ibv_cmd_reg_mr(struct ibv_pd *, void *address, size_t length, uint64_t iova, int access,
		   struct region *, void *, size_t, void *, size_t);
int ibv_cmd_dereg_mr(struct region *);
int ibv_cmd_create_cq(struct ibv_context *, int entries, struct ibv_comp_channel *, int vector,
		      struct ibv_cq *, void *, size_t, void *, size_t);
int ibv_cmd_destroy_cq(struct ibv_cq *);
int ibv_cmd_poll_cq(struct ibv_cq *, int, struct ibv_wc *);
int ibv_cmd_req_notify_cq(struct ibv_cq *, int solicited_only);
int ibv_cmd_create_qp(struct ibv_pd *, struct ibv_qp *, struct ibv_qp_init_attr *, void *, size_t,
		      void *, size_t);
int ibv_cmd_query_qp(struct ibv_qp *, struct ibv_qp_attr *, int mask, struct ibv_qp_init_attr *,
		     void *, size_t);
int ibv_cmd_modify_qp(struct ibv_qp *, struct ibv_qp_attr *, int mask, void *, size_t);
int ibv_cmd_destroy_qp(struct ibv_qp *);
int ibv_cmd_post_send(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
int ibv_cmd_post_recv(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);

#endif
