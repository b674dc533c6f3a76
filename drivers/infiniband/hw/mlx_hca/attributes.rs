// SPDX-License-Identifier: GPL-2.0

//! What the card tells programs about itself.

use core::ops::Range;

use rdma::verbs::{Capabilities, Capability, DeviceAttributes};

use crate::{icm::ICM_PAGE_SIZE, multicast, Chip, Hca};

impl<C: Chip> Hca<C> {
    /// The identity and limits of the card, except those that depend on the format of its queues.
    pub fn attributes(&self) -> DeviceAttributes {
        let (limits, node) = (self.limits(), self.node());
        let reported = &limits.reported;
        let count = |usable: &Range<u32>| usable.len() as u32;
        let smallest_page = reported.min_page_size().0.max(ICM_PAGE_SIZE as u32);
        let capabilities = Capabilities::from(Capability::ChangePhysicalPort)
            | Capability::PortActiveEvent
            | Capability::SystemImageGuid
            | Capability::RnrNak;
        limits.extensions.advertise(DeviceAttributes {
            firmware: self.firmware(),
            system_image_guid: node.system_image_guid,
            vendor_id: node.vendor_id,
            vendor_part_id: self.function().pci().device_id().into(),
            hardware_revision: node.revision,
            capabilities: capabilities
                .with(Capability::BadPKeyCounter, reported.counts_bad_pkeys())
                .with(Capability::BadQKeyCounter, reported.counts_bad_qkeys())
                .with(
                    Capability::AutomaticPathMigration,
                    reported.has_path_migration(),
                )
                .with(Capability::AddressPortCheck, reported.checks_ud_port())
                .with(Capability::IpChecksums, reported.has_checksums()),
            atomics: reported.has_atomics(),
            blocks_multicast_loopback: C::FAMILY.membership == multicast::Membership::Counted,
            max_mr_size: u64::MAX,
            page_sizes: smallest_page.wrapping_neg().into(),
            // The driver keeps one domain for itself.
            max_pd: count(&limits.pds) - 1,
            max_mr: count(&limits.mpts),
            max_cq: count(&limits.cqs),
            max_qp: count(&limits.qps),
            max_srq: count(&limits.srqs),
            max_responder_resources: limits.max_responder_rd_atomic,
            max_initiator_depth: limits.max_initiator_rd_atomic,
            max_multicast_groups: multicast::ENTRIES,
            max_multicast_members: multicast::members_per_entry(limits.multicast_entry_size) as u32,
            ack_delay: reported.ack_delay(),
            ..DeviceAttributes::default()
        })
    }
}
