// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The colours of the loads, and their legend.

use std::io::{Result, Write};

/// From idle to overloaded. Overloaded links are also thicker, for those who see colours otherwise.
const STOPS: [[f64; 3]; 5] = [
    [190.0, 215.0, 235.0],
    [110.0, 170.0, 215.0],
    [40.0, 110.0, 175.0],
    [170.0, 70.0, 170.0],
    [235.0, 50.0, 10.0],
];

/// Puts the lower bound in the middle, so that a warm colour means more than the fabric forces on some link.
pub struct Scale {
    bound: f64,
    top: f64,
}

impl Scale {
    pub fn new(bound: u64, busiest: u64) -> Self {
        let bound = bound.max(1);
        Self {
            bound: bound as f64,
            top: busiest.max(2 * bound) as f64,
        }
    }

    /// Where `load` lies on the scale, from 0 to 1.
    pub fn share(&self, load: u64) -> f64 {
        let load = load as f64;
        if load <= self.bound {
            load / self.bound / 2.0
        } else {
            0.5 + (load - self.bound) / (self.top - self.bound) / 2.0
        }
    }

    pub fn colour(share: f64) -> String {
        let position = share * (STOPS.len() - 1) as f64;
        let stop = (position as usize).min(STOPS.len() - 2);
        let [r, g, b] = [0, 1, 2].map(|c| {
            let (from, to) = (STOPS[stop][c], STOPS[stop + 1][c]);
            (from + (to - from) * (position - stop as f64)) as u8
        });
        format!("#{r:02x}{g:02x}{b:02x}")
    }

    /// Draws the legend below and to the right of the origin.
    pub fn legend(&self, out: &mut impl Write) -> Result<()> {
        write!(out, r#"<linearGradient id="scale">"#)?;
        for stop in 0..STOPS.len() {
            let share = stop as f64 / (STOPS.len() - 1) as f64;
            write!(
                out,
                r#"<stop offset="{share}" stop-color="{}"/>"#,
                Self::colour(share)
            )?;
        }
        writeln!(
            out,
            r#"</linearGradient><text>Host-to-host routes in a link's busier direction</text>"#
        )?;
        writeln!(
            out,
            r#"<rect y="8" width="360" height="12" fill="url(#scale)"/><text y="36">0</text>"#
        )?;
        writeln!(
            out,
            r#"<text x="180" y="36" text-anchor="middle">{} (lower bound)</text>"#,
            self.bound
        )?;
        writeln!(
            out,
            r#"<text x="360" y="36" text-anchor="end">{}</text>"#,
            self.top
        )
    }
}
