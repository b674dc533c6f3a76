// SPDX-License-Identifier: GPL-2.0

//! Which ways of reaching memory the firmware offers.

use kernel::prelude::*;
use mlx_hca::{limits::Reported, Extensions};
use rdma::{layout, platform::Layout};

/// The PCI revision of the first chips, which cannot segment.
const FIRST_SILICON: u8 = 0xa0;

layout! {
    /// Fields of the reply to QUERY_DEV_CAP.
    struct Offer[0x100] {
        0x2c 20:16 log_segmented_size: u32;
        0x44 16:16 domain_windows: bool;
        /// The headers of a segmented packet may be longer than a line of the WQE.
        0x44 15:15 long_headers: bool;
        0x94 11:11 fast_registration: bool;
        0x94 10:10 has_reserved_key: bool;
        0x94 9:9 qp_windows: bool;
        0x94 7:7 remote_invalidation: bool;
        0x94 6:6 local_invalidation: bool;
        0x94 1:1 qp_windows_check_domain: bool;
        0x98 31:0 reserved_key: u32;
    }
}

/// What a card of the PCI `revision` can do.
pub(crate) fn read(reported: &Reported, revision: u8) -> Extensions {
    let offer: Offer = reported.cast();
    let segments =
        offer.log_segmented_size() != 0 && offer.long_headers() && revision != FIRST_SILICON;
    Extensions {
        domain_windows: offer.domain_windows(),
        qp_windows: offer.qp_windows(),
        qp_windows_check_domain: offer.qp_windows_check_domain(),
        fast_registration: offer.fast_registration()
            && offer.local_invalidation()
            && offer.remote_invalidation(),
        masked_atomics: reported.has_atomics(),
        local_dma_key: offer.has_reserved_key().then(|| offer.reserved_key()),
        max_segmented_size: u32::from(segments) << offer.log_segmented_size(),
    }
}

#[kunit_tests(hermon_extensions)]
mod tests {
    use super::*;

    #[test]
    fn segmentation_needs_long_headers_and_later_silicon() {
        let size = |offer: Offer, revision| read(&offer.cast(), revision).max_segmented_size;
        let offer = Offer::zeroed().with_log_segmented_size(17);
        assert_eq!(size(offer.with_long_headers(true), 0xb0), 1 << 17);
        assert_eq!(size(offer.with_long_headers(true), 0xa0), 0);
        assert_eq!(size(offer, 0xb0), 0);
    }
}
