// SPDX-License-Identifier: GPL-2.0
/* The part of helpers.c for network devices. */

#include <linux/dma-mapping.h>
#include <linux/etherdevice.h>
#include <linux/inetdevice.h>

struct net_device *rdma_rs_netdev_alloc(const char *name, struct device *parent, const u8 *mac,
					bool carries_packets)
{
	struct net_device *dev = alloc_netdev(sizeof(void *), name, NET_NAME_ENUM, ether_setup);

	if (!dev)
		return NULL;
	SET_NETDEV_DEV(dev, parent);
	eth_hw_addr_set(dev, mac);
	dev->pcpu_stat_type = NETDEV_PCPU_STAT_TSTATS;
	dev->priv_flags |= IFF_DISABLE_NETPOLL;
	if (!carries_packets) {
		dev->flags = IFF_NOARP;
		dev->priv_flags |= IFF_NO_QUEUE;
	}
	netif_carrier_off(dev);
	return dev;
}

void **rdma_rs_netdev_private(const struct net_device *dev)
{
	return netdev_priv(dev);
}

const char *rdma_rs_netdev_name(const struct net_device *dev)
{
	return dev->name;
}

void rdma_rs_netdev_hold(struct net_device *dev)
{
	dev_hold(dev);
}

void rdma_rs_netdev_put(struct net_device *dev)
{
	dev_put(dev);
}

void rdma_rs_netdev_set_mtu(struct net_device *dev, unsigned int mtu)
{
	WRITE_ONCE(dev->mtu, mtu);
}

unsigned int rdma_rs_netdev_mtu(const struct net_device *dev)
{
	return READ_ONCE(dev->mtu);
}

bool rdma_rs_netdev_running(const struct net_device *dev)
{
	return netif_running(dev);
}

void rdma_rs_netdev_set_limits(struct net_device *dev, unsigned int min_mtu, unsigned int max_mtu,
			       u16 port, unsigned long poll_interval_ns, u32 idle_polls)
{
	dev->min_mtu = min_mtu;
	dev->max_mtu = max_mtu;
	dev->dev_port = port;
	dev->gro_flush_timeout = poll_interval_ns;
	dev->napi_defer_hard_irqs = idle_polls;
}

void rdma_rs_netdev_set_ops(struct net_device *dev, const struct net_device_ops *ops)
{
	dev->netdev_ops = ops;
}

void rdma_rs_netdev_stop_queue(struct net_device *dev)
{
	netif_stop_queue(dev);
}

void rdma_rs_netdev_wake_queue(struct net_device *dev)
{
	netif_wake_queue(dev);
}

void rdma_rs_netdev_count_sent(struct net_device *dev, unsigned int length)
{
	dev_sw_netstats_tx_add(dev, 1, length);
}

void rdma_rs_netdev_count_unsent(struct net_device *dev)
{
	DEV_STATS_INC(dev, tx_dropped);
}

void rdma_rs_netdev_count_lost(struct net_device *dev, bool damaged)
{
	if (damaged)
		DEV_STATS_INC(dev, rx_errors);
	else
		DEV_STATS_INC(dev, rx_dropped);
}

void rdma_rs_netdev_restrict_arp(struct net_device *dev)
{
	struct in_device *in_dev = __in_dev_get_rtnl(dev);

	if (in_dev && !IN_DEV_CONF_GET(in_dev, ARP_IGNORE))
		IN_DEV_CONF_SET(in_dev, ARP_IGNORE, 1);
}

/* Returns the address after @previous, or the first. */
const struct in_ifaddr *rdma_rs_netdev_next_address(const struct net_device *dev,
						    const struct in_ifaddr *previous)
{
	struct in_device *in_dev = __in_dev_get_rtnl(dev);

	if (previous)
		return rtnl_dereference(previous->ifa_next);
	return in_dev ? rtnl_dereference(in_dev->ifa_list) : NULL;
}

void rdma_rs_napi_start(struct net_device *dev, struct napi_struct *napi,
			int (*poll)(struct napi_struct *, int))
{
	netif_napi_add(dev, napi, poll);
	napi_enable(napi);
}

void rdma_rs_napi_stop(struct napi_struct *napi)
{
	napi_disable(napi);
	netif_napi_del(napi);
}

void rdma_rs_napi_schedule(struct napi_struct *napi)
{
	/* Outside an interrupt, enabling bottom halves again is what runs the poll. */
	bool in_process = in_task() && !irqs_disabled();

	if (in_process)
		local_bh_disable();
	napi_schedule(napi);
	if (in_process)
		local_bh_enable();
}

void rdma_rs_napi_receive(struct napi_struct *napi, struct sk_buff *skb, unsigned int offset,
			  unsigned int length)
{
	skb_reserve(skb, offset);
	skb_put(skb, length);
	skb->protocol = eth_type_trans(skb, napi->dev);
	dev_sw_netstats_rx_add(napi->dev, length);
	napi_gro_receive(napi, skb);
}

struct sk_buff *rdma_rs_skb_alloc(unsigned int size, bool may_sleep)
{
	return __netdev_alloc_skb(NULL, size, may_sleep ? GFP_KERNEL : GFP_ATOMIC | __GFP_NOWARN);
}

void rdma_rs_skb_free(struct sk_buff *skb)
{
	dev_consume_skb_any(skb);
}

u8 *rdma_rs_skb_data(const struct sk_buff *skb)
{
	return skb->data;
}

unsigned int rdma_rs_skb_headlen(const struct sk_buff *skb)
{
	return skb_headlen(skb);
}

int rdma_rs_dma_map(struct device *dev, void *data, size_t size, enum dma_data_direction direction,
		    dma_addr_t *address)
{
	*address = dma_map_single(dev, data, size, direction);
	return dma_mapping_error(dev, *address);
}

void rdma_rs_dma_unmap(struct device *dev, dma_addr_t address, size_t size,
		       enum dma_data_direction direction)
{
	dma_unmap_single(dev, address, size, direction);
}

void rdma_rs_dma_sync_for_cpu(struct device *dev, dma_addr_t address, size_t size)
{
	dma_sync_single_for_cpu(dev, address, size, DMA_BIDIRECTIONAL);
}

void rdma_rs_dma_sync_for_device(struct device *dev, dma_addr_t address, size_t size)
{
	dma_sync_single_for_device(dev, address, size, DMA_BIDIRECTIONAL);
}
