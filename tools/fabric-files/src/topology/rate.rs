// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The width and speed of a link.

/// The signalling rate of one lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the standard's own names")]
pub enum Speed {
    Sdr,
    Ddr,
    Qdr,
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
    Xdr,
}

/// The width and speed of a link, such as `4xQDR`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    /// The number of lanes.
    pub lanes: u8,
    /// The speed of each.
    pub speed: Speed,
}

/// Each speed with its name in the InfiniBand tools, and in OpenSM's dumps.
const NAMES: [(Speed, &str, &str); 9] = [
    (Speed::Sdr, "SDR", "2.5"),
    (Speed::Ddr, "DDR", "5"),
    (Speed::Qdr, "QDR", "10"),
    (Speed::Fdr10, "FDR10", "FDR10"),
    (Speed::Fdr, "FDR", "14"),
    (Speed::Edr, "EDR", "25"),
    (Speed::Hdr, "HDR", "50"),
    (Speed::Ndr, "NDR", "100"),
    (Speed::Xdr, "XDR", "200"),
];

impl Rate {
    /// Reads `4x` and `QDR`. Tools print question marks for a rate that they do not know.
    pub(super) fn parse(width: &str, speed: &str) -> Option<Self> {
        let (speed, ..) = NAMES
            .into_iter()
            .find(|&(_, name, opensm)| speed == name || speed == opensm)?;
        Some(Self {
            lanes: width.strip_suffix('x')?.parse().ok()?,
            speed,
        })
    }
}

impl Speed {
    pub(crate) fn opensm_name(self) -> &'static str {
        NAMES[self as usize].2
    }
}
