// SPDX-License-Identifier: GPL-2.0

//! What the firmware says about itself and the board, and how it is started.

use kernel::{prelude::*, str::CString, sync::Arc};
use rdma::{layout, verbs::FirmwareVersion};

use crate::{
    command::{Command, Commands, Mailbox},
    icm::Area,
};

const QUERY_FW: Command<(), Mailbox<FirmwareInfo>> = Command::new("QUERY_FW", 0x4);
const QUERY_ADAPTER: Command<(), Mailbox<AdapterInfo>> = Command::new("QUERY_ADAPTER", 0x6);
const RUN_FW: Command<(), ()> = Command::new("RUN_FW", 0xff6);

layout! {
    /// The reply to QUERY_FW: the fields that both families have.
    pub struct FirmwareInfo[0x100] {
        0x00 31:16 pages: u16;
        0x00 15:0 major: u16;
        0x04 31:16 subminor: u16;
        0x04 15:0 minor: u16;
        0x0c 7:0 log_commands: u32;
        0x20 63:0 clear_interrupt: u64;
        0x28 31:30 clear_interrupt_bar: u8;
        0x30 63:0 error_buffer: u64;
        0x38 31:0 error_words: usize;
        0x3c 31:30 error_buffer_bar: u8;
    }

    /// The reply to QUERY_ADAPTER.
    pub(crate) struct AdapterInfo[0x100] {
        /// The bit of the clear-interrupt register that stands for INTx.
        0x10 31:24 interrupt_pin: u8;
        0x20 31:16 first_signature: u16;
        0x40 topspin_board_id: [u8; 64];
        0xf0 swapped_board_id: [u8; 16];
        0xfc 15:0 second_signature: u16;
    }
}

impl FirmwareInfo {
    pub(crate) fn query(commands: &Commands) -> Result<Self> {
        let info = commands.run(QUERY_FW, 0, &())?;
        if info.pages() == 0 || info.log_commands() > 16 {
            refuse!(
                commands.device(),
                "QUERY_FW gives nonsense: {} pages, 2^{} commands",
                info.pages(),
                info.log_commands()
            );
        }
        Ok(info)
    }

    /// The version of the firmware.
    pub fn version(&self) -> FirmwareVersion {
        FirmwareVersion {
            major: self.major(),
            minor: self.minor(),
            patch: self.subminor(),
        }
    }

    /// Gives the firmware its memory and runs it. It stops when the result is dropped.
    pub(crate) fn start(&self, commands: &Arc<Commands>) -> Result<Area> {
        let area = Area::for_firmware(commands, self.pages().into())?;
        commands.run(RUN_FW, 0, &())?;
        Ok(area)
    }
}

impl AdapterInfo {
    /// Returns the interrupt pin and the name of the board.
    pub(crate) fn query(commands: &Commands) -> Result<(u8, CString)> {
        let info = commands.run(QUERY_ADAPTER, 0, &())?;
        let board_id = info.board_id();
        let board_id = CStr::from_bytes_until_nul(&board_id).unwrap_or_default();
        Ok((info.interrupt_pin(), board_id.try_into()?))
    }

    /// The name of the board, padded with zeros.
    fn board_id(&self) -> [u8; 64] {
        const TOPSPIN: u16 = 0x5ad;

        if (self.first_signature(), self.second_signature()) == (TOPSPIN, TOPSPIN) {
            return self.topspin_board_id();
        }
        let mut id = [0; 64];
        id[..16].copy_from_slice(&self.swapped_board_id());
        id.chunks_exact_mut(4).for_each(<[u8]>::reverse);
        id
    }
}

#[kunit_tests(mlx_hca_firmware)]
mod tests {
    use rdma::platform::Layout;

    use super::*;

    #[test]
    fn subminor_comes_before_minor() {
        let mut info = FirmwareInfo::zeroed();
        info.bytes_mut()[2..8].copy_from_slice(&[0, 2, 0x03, 0xe8, 0, 9]);
        let FirmwareVersion {
            major,
            minor,
            patch,
        } = info.version();
        assert_eq!((major, minor, patch), (2, 9, 1000));
    }

    #[test]
    fn board_id_is_swapped_per_word() {
        let mut info = AdapterInfo::zeroed();
        info.bytes_mut()[0xf0..0xf8].copy_from_slice(b"0_TM10A4");
        assert!(info.board_id().starts_with(b"MT_04A01\0"));
    }
}
