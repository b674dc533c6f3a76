// SPDX-License-Identifier: GPL-2.0
/*
 * Callable forms of inline functions, macros and bit fields. Every function
 * named rdma_rs_* gets a binding and is exported.
 */

#include "../bindings/bindings_helper.h"
#include "net.c"

struct ib_device *rdma_rs_alloc_device(size_t size)
{
	return _ib_alloc_device(size, &init_net);
}

struct ib_device *rdma_rs_device_to_ibdev(struct device *device)
{
	return rdma_device_to_ibdev(device);
}

struct device *rdma_rs_ibdev_to_device(struct ib_device *device)
{
	return &device->dev;
}

bool rdma_rs_is_switch(struct ib_device *device)
{
	return rdma_cap_ib_switch(device);
}

void rdma_rs_set_parent(struct ib_device *device, struct device *parent)
{
	device->dev.parent = parent;
}

int rdma_rs_set_iwarp_netdev(struct ib_device *device, struct net_device *netdev)
{
	strscpy(device->iw_ifname, netdev_name(netdev));
	return ib_device_set_netdev(device, netdev, 1);
}

/* A QP of the kernel counts as root's. */
bool rdma_rs_qp_is_callers(const struct ib_qp *qp)
{
	return uid_eq(qp->res.task ? task_uid(qp->res.task) : GLOBAL_ROOT_UID, current_uid());
}

bool rdma_rs_iw_cm_afonly(const struct iw_cm_id *id)
{
	return id->afonly;
}

struct ib_udata *rdma_rs_bundle_udata(struct uverbs_attr_bundle *bundle)
{
	return bundle ? &bundle->driver_udata : NULL;
}

struct ib_ucontext *rdma_rs_udata_context(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

int rdma_rs_mmap_io(struct ib_ucontext *context, struct vm_area_struct *vma,
		    phys_addr_t address, bool write_combining)
{
	pgprot_t prot = write_combining ? pgprot_writecombine(vma->vm_page_prot) :
					  pgprot_noncached(vma->vm_page_prot);

	return rdma_user_mmap_io(context, vma, PHYS_PFN(address),
				 vma->vm_end - vma->vm_start, prot, NULL);
}

int rdma_rs_vma_keep_read_only(struct vm_area_struct *vma)
{
	if (vma->vm_flags & (VM_WRITE | VM_EXEC))
		return -EPERM;
	vm_flags_clear(vma, VM_MAYWRITE | VM_MAYEXEC);
	return 0;
}

unsigned long rdma_rs_vma_pgoff(const struct vm_area_struct *vma)
{
	return vma->vm_pgoff;
}

unsigned long rdma_rs_vma_size(const struct vm_area_struct *vma)
{
	return vma->vm_end - vma->vm_start;
}

/* The functions that these two jump to can be traced. */
notrace unsigned long rdma_rs_lock_irqsave(spinlock_t *lock)
{
	unsigned long flags;

	spin_lock_irqsave(lock, flags);
	return flags;
}

notrace void rdma_rs_unlock_irqrestore(spinlock_t *lock, unsigned long flags)
{
	spin_unlock_irqrestore(lock, flags);
}

void rdma_rs_irq_spread(unsigned int irq, struct device *device, unsigned int nth)
{
	irq_set_affinity_and_hint(irq, cpumask_of(cpumask_local_spread(nth, dev_to_node(device))));
}

void rdma_rs_irq_clear_hint(unsigned int irq)
{
	irq_update_affinity_hint(irq, NULL);
}

void rdma_rs_wait_for_zero(void *counter)
{
	wait_var_event(counter, !atomic64_read_acquire((atomic64_t *)counter));
}
