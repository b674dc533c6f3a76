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

impl Rate {
    /// Reads `4x` and `QDR`. Tools print question marks for a rate that they do not know.
    pub(super) fn parse(width: &str, speed: &str) -> Option<Self> {
        let speed = match speed {
            "SDR" => Speed::Sdr,
            "DDR" => Speed::Ddr,
            "QDR" => Speed::Qdr,
            "FDR10" => Speed::Fdr10,
            "FDR" => Speed::Fdr,
            "EDR" => Speed::Edr,
            "HDR" => Speed::Hdr,
            "NDR" => Speed::Ndr,
            "XDR" => Speed::Xdr,
            _ => return None,
        };
        Some(Self {
            lanes: width.strip_suffix('x')?.parse().ok()?,
            speed,
        })
    }
}
