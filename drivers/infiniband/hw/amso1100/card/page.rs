// SPDX-License-Identifier: GPL-2.0

//! The register page, in which the firmware describes itself.

use kernel::{fmt, prelude::*};
use rdma::layout;

const MAGIC: &[u8] = b"CEPHEUS";
const VERSION: u32 = 4;
const INTERFACE: u32 = 18;

layout! {
    /// The firmware's own names are kept. Offsets in it count from the start of the page.
    pub(crate) struct RegisterPage[0x74] {
        0x00 reg_magic: [u8; 8];
        0x08 31:0 version: u32;
        /// The number of the firmware's interface.
        0x0c 31:0 ivn: u32;
        /// The bytes, from the page on, that hold the card's side of the three queues.
        0x10 31:0 pci_window_size: u32;
        /// The queue of requests.
        0x14 q0: QueueFields;
        /// The queue of replies.
        0x24 q1: QueueFields;
        /// The queue of events.
        0x34 q2: QueueFields;
        0x44 31:0 log_start: u32;
        0x48 31:0 log_size: u32;
        0x4c host_enaddr: [u8; 8];
        0x54 rdma_enaddr: [u8; 8];
        0x5c 31:0 crash_entry: u32;
        /// Two words, each in the card's byte order.
        0x60 crash_ready: [u32; 2];
        0x68 31:0 fw_txd_cur: u32;
        /// The card's own address for the next receive descriptor.
        0x6c 31:0 fw_hrxd_cur: u32;
        0x70 31:0 fw_rxd_cur: u32;
    }

    /// One of the firmware's three queues.
    pub(crate) struct QueueFields[0x10] {
        0x00 31:0 q_size: u32;
        0x04 31:0 msg_size: u32;
        /// The offset of the slots, if they are on the card.
        0x08 31:0 pool_start: u32;
        /// The offset of the control block.
        0x0c 31:0 shared: u32;
    }
}

/// Why a page is not one that this driver knows.
#[derive(Debug, PartialEq)]
pub(super) enum Mismatch {
    Magic([u8; 8]),
    Version(u32),
    Interface(u32),
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Magic(found) => write!(
                f,
                "wrong magic \"{}\" (need \"{}\"): the boot loader is too old or has not run",
                found.escape_ascii(),
                MAGIC.escape_ascii()
            ),
            Self::Version(found) => {
                write!(f, "wrong register page version {found} (need {VERSION})")
            }
            Self::Interface(found) => write!(
                f,
                "wrong firmware interface number {found} (need {INTERFACE})"
            ),
        }
    }
}

fn mac([address @ .., _, _]: [u8; 8]) -> [u8; 6] {
    address
}

impl RegisterPage {
    pub(super) fn identify(&self) -> Result<(), Mismatch> {
        if !self.reg_magic().starts_with(MAGIC) {
            Err(Mismatch::Magic(self.reg_magic()))
        } else if self.version() != VERSION {
            Err(Mismatch::Version(self.version()))
        } else if self.ivn() != INTERFACE {
            Err(Mismatch::Interface(self.ivn()))
        } else {
            Ok(())
        }
    }

    /// The address of the Ethernet function.
    pub(crate) fn host_mac(&self) -> [u8; 6] {
        mac(self.host_enaddr())
    }

    /// The address of the firmware's own TCP stack.
    pub(crate) fn rdma_mac(&self) -> [u8; 6] {
        mac(self.rdma_enaddr())
    }
}

#[kunit_tests(amso1100_page)]
mod tests {
    use super::*;
    use rdma::platform::Layout;

    #[test]
    fn fields_follow_each_other() {
        let mut page = RegisterPage::zeroed();
        for (word, index) in page.words_mut().iter_mut().zip(0u32..) {
            *word = index.to_be();
        }
        let queue = |q: QueueFields| [q.q_size(), q.msg_size(), q.pool_start(), q.shared()];
        assert_eq!(
            [page.version(), page.ivn(), page.pci_window_size()],
            [2, 3, 4]
        );
        assert_eq!(queue(page.q0()), [5, 6, 7, 8]);
        assert_eq!(queue(page.q1()), [9, 10, 11, 12]);
        assert_eq!(queue(page.q2()), [13, 14, 15, 16]);
        assert_eq!([page.log_start(), page.log_size()], [17, 18]);
        assert_eq!(page.host_mac(), [0, 0, 0, 19, 0, 0]);
        assert_eq!(page.rdma_mac(), [0, 0, 0, 21, 0, 0]);
        assert_eq!(page.crash_entry(), 23);
        assert_eq!(page.crash_ready().map(u32::from_be), [24, 25]);
        assert_eq!(
            [page.fw_txd_cur(), page.fw_hrxd_cur(), page.fw_rxd_cur()],
            [26, 27, 28]
        );
        assert_eq!(RegisterPage::SIZE, 29 * 4);
    }

    #[test]
    fn each_mismatch_is_named() {
        let good = RegisterPage::zeroed()
            .with_reg_magic(*b"CEPHEUS?")
            .with_version(4)
            .with_ivn(18);
        assert_eq!(good.identify(), Ok(()));
        let gone = [0xff; 8];
        assert_eq!(
            good.with_reg_magic(gone).identify(),
            Err(Mismatch::Magic(gone))
        );
        assert_eq!(good.with_version(5).identify(), Err(Mismatch::Version(5)));
        assert_eq!(good.with_ivn(17).identify(), Err(Mismatch::Interface(17)));
    }
}
