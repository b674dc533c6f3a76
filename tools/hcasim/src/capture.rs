// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A pcap file of ERF records, the one form in which Wireshark takes both InfiniBand and Ethernet.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

const PCAP_MAGIC: u32 = 0xa1b2_c3d4;
const PCAP_VERSION: u32 = (4 << 16) | 2;
const SNAP_LENGTH: u32 = 65535;
const LINKTYPE_ERF: u32 = 197;
const ERF_HEADER_SIZE: usize = 16;
const ERF_VARYING_LENGTH: u8 = 0x04;

#[derive(Clone, Copy)]
pub enum Medium {
    Ethernet = 2,
    InfiniBand = 21,
}

pub struct Capture {
    file: BufWriter<File>,
    /// The first failure, kept for [`Capture::finish`].
    outcome: io::Result<()>,
}

impl Capture {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = BufWriter::new(File::create(path)?);
        let header = [PCAP_MAGIC, PCAP_VERSION, 0, 0, SNAP_LENGTH, LINKTYPE_ERF];
        file.write_all(header.map(u32::to_le_bytes).as_flattened())?;
        Ok(Self {
            file,
            outcome: Ok(()),
        })
    }

    pub fn record(&mut self, medium: Medium, packet: &[u8]) {
        if self.outcome.is_ok() {
            self.outcome = self.write(medium, packet);
        }
    }

    fn write(&mut self, medium: Medium, packet: &[u8]) -> io::Result<()> {
        let padding: &[u8] = match medium {
            Medium::Ethernet => &[0; 2],
            Medium::InfiniBand => &[],
        };
        let time = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let length = (ERF_HEADER_SIZE + padding.len() + packet.len()) as u32;
        let pcap = [time.as_secs() as u32, time.subsec_micros(), length, length];
        self.file
            .write_all(pcap.map(u32::to_le_bytes).as_flattened())?;
        let fixed_point_time = ((time.as_nanos() << 32) / 1_000_000_000) as u64;
        self.file.write_all(&fixed_point_time.to_le_bytes())?;
        self.file.write_all(&[medium as u8, ERF_VARYING_LENGTH])?;
        let lost = 0;
        self.file.write_all(
            [length as u16, lost, packet.len() as u16]
                .map(u16::to_be_bytes)
                .as_flattened(),
        )?;
        self.file.write_all(padding)?;
        self.file.write_all(packet)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.outcome?;
        self.file.flush()
    }
}
