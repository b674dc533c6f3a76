// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Draws a fabric as SVG, with its links coloured by load.

mod layout;
mod scale;

use std::{
    collections::HashMap,
    fmt,
    io::{Result, Write},
};

use fabric_files::{End, Node, Topology};
use layout::{Layout, Place, Point};
use scale::Scale;

use crate::names::switch_name;

const HEADER: f64 = 96.0;
const MARGIN: f64 = 24.0;
const SWITCH: f64 = 12.0;
const HOST_PITCH: f64 = 6.0;
const LABEL_LETTERS: usize = 28;
const LETTER_WIDTH: f64 = 6.7;

/// What to draw.
pub struct Picture<'a> {
    pub topology: &'a Topology,
    /// The routes that leave by a port.
    pub load: &'a dyn Fn(End) -> u64,
    pub bound: u64,
    pub busiest: u64,
    pub title: &'a str,
    pub subtitle: &'a str,
}

/// Text that cannot become markup.
struct Xml<T>(T);

impl<T: fmt::Display> fmt::Display for Xml<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let forbidden = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
        let text = self.0.to_string().replace(forbidden, " ");
        f.write_str(
            &text
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;"),
        )
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} {:.1}", self.0, self.1)
    }
}

/// A short name: the host name in `MF0;name:model/U1`, another description, or the GUID.
fn label(node: &Node) -> String {
    if node.description.ends_with(&format!("-{:016x}", node.guid)) {
        return format!("{:#x}", node.guid);
    }
    let text = switch_name(node).unwrap_or(&node.description);
    let letters: Vec<_> = text.chars().collect();
    if letters.len() <= LABEL_LETTERS {
        return text.to_owned();
    }
    let half = LABEL_LETTERS / 2;
    letters[..half - 1]
        .iter()
        .chain(&['…'])
        .chain(&letters[letters.len() - half..])
        .collect()
}

impl Picture<'_> {
    pub fn write(&self, out: &mut impl Write) -> Result<()> {
        let layout = Layout::new(self.topology);
        let scale = Scale::new(self.bound, self.busiest);
        let columns = if layout.centre.is_some() { 2 } else { 3 };

        let (mut low, mut high) = (Point::default(), layout.size);
        for place in &layout.places {
            let letters = label(&self.topology.nodes[place.node]).chars().count();
            let tip = place.at.towards(
                place.outward,
                self.label_offset(place, columns) + LETTER_WIDTH * letters as f64,
            );
            (low, high) = (
                Point(low.0.min(tip.0), low.1.min(tip.1)),
                Point(high.0.max(tip.0), high.1.max(tip.1)),
            );
        }
        let size = high.minus(low);
        let width = (size.0 + 2.0 * MARGIN).max(1100.0).ceil();
        // The header grows with a large picture, so that it can be read when the whole is in view.
        let zoom = (width / 1400.0).max(1.0);
        let height = (size.1 + HEADER * zoom + MARGIN).ceil();

        writeln!(
            out,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<g transform="scale({zoom:.3})">
<text x="{MARGIN}" y="34" font-size="20" font-weight="bold">{}</text>
<text x="{MARGIN}" y="54">{}</text>
<text x="{MARGIN}" y="72" font-size="11" fill="#666">Squares are switches, dots are hosts, and dashed links are idle. Point at any for details.</text>
<g transform="translate({:.0} 26)">"##,
            Xml(self.title),
            Xml(self.subtitle),
            width / zoom - MARGIN - 360.0
        )?;
        scale.legend(out)?;
        let origin = Point((width - size.0) / 2.0, HEADER * zoom).minus(low);
        writeln!(out, "</g></g>\n<g transform=\"translate({origin})\">")?;
        self.links(out, &layout, &scale)?;
        writeln!(out, r#"<g font-family="monospace" font-size="11">"#)?;
        layout
            .places
            .iter()
            .try_for_each(|place| self.place(out, place, columns))?;
        writeln!(out, "</g></g></svg>")
    }

    /// Draws the busiest links last, so that they lie on top.
    fn links(&self, out: &mut impl Write, layout: &Layout, scale: &Scale) -> Result<()> {
        let at: HashMap<_, _> = layout
            .places
            .iter()
            .map(|place| (place.node, place.at))
            .collect();
        let placed = |(a, b): &(End, End)| at.contains_key(&a.node) && at.contains_key(&b.node);
        let mut bundles = HashMap::new();
        let mut links = Vec::new();
        for (a, b) in self.topology.links().filter(placed) {
            let count = bundles.entry((a.node, b.node)).or_insert(0.0);
            links.push(((self.load)(a).max((self.load)(b)), a, b, *count));
            *count += 1.0;
        }
        links.sort_by_key(|&(load, ..)| load);

        let thickness = (24.0 / (links.len() as f64).sqrt()).clamp(0.6, 2.0);
        writeln!(out, r#"<g fill="none">"#)?;
        for (load, a, b, strand) in links {
            let (from, to) = (at[&a.node], at[&b.node]);
            let span = to.minus(from);
            let middle = from.towards(span, 0.5);
            let bend = match layout.centre {
                Some(centre) => middle.towards(
                    centre.minus(middle),
                    (1.6 * span.length() / layout.size.0).min(0.7),
                ),
                None if span.1 == 0.0 => Point(middle.0, middle.1 - span.length().min(240.0) / 3.0),
                None => middle,
            };
            // Parallel links fan out.
            let fan = (strand - (bundles[&(a.node, b.node)] - 1.0) / 2.0) * 5.0 * thickness;
            let bend = bend.towards(Point(-span.1, span.0), fan / span.length().max(1.0));
            let share = scale.share(load);
            writeln!(
                out,
                r#"<path d="M{from}Q{bend} {to}" stroke="{}" stroke-width="{:.2}"{}><title>{} to {}: {} routes out, {} back</title></path>"#,
                Scale::colour(share),
                thickness * (2.0 * share).max(1.0),
                if load == 0 {
                    r#" stroke-dasharray="4 4""#
                } else {
                    ""
                },
                Xml(self.topology.describe(a)),
                Xml(self.topology.describe(b)),
                (self.load)(a),
                (self.load)(b),
            )?;
        }
        writeln!(out, "</g>")
    }

    fn hosts(&self, place: &Place) -> impl Iterator<Item = End> + '_ {
        let nodes = &self.topology.nodes;
        let node = &nodes[place.node];
        node.cables()
            .map(|(_, far)| far)
            .filter(move |far| node.is_switch() && !nodes[far.node].is_switch())
    }

    fn label_offset(&self, place: &Place, columns: usize) -> f64 {
        SWITCH + HOST_PITCH * self.hosts(place).count().div_ceil(columns) as f64
    }

    /// Draws a switch as a square, with a dot for each host and then its name, turned to face outward.
    fn place(&self, out: &mut impl Write, place: &Place, columns: usize) -> Result<()> {
        let node = &self.topology.nodes[place.node];
        let angle = place.outward.1.atan2(place.outward.0).to_degrees();
        writeln!(
            out,
            r#"<g transform="translate({}) rotate({angle:.1})"><rect x="{corner}" y="{corner}" width="{SWITCH}" height="{SWITCH}" rx="{}"><title>{}</title></rect>"#,
            place.at,
            if node.is_switch() { 2.0 } else { SWITCH },
            Xml(node),
            corner = -SWITCH / 2.0,
        )?;
        for (index, host) in self.hosts(place).enumerate() {
            let x = SWITCH + HOST_PITCH * (index / columns) as f64;
            let y = HOST_PITCH * ((index % columns) as f64 - (columns - 1) as f64 / 2.0);
            let name = Xml(self.topology.describe(host));
            writeln!(
                out,
                r##"<circle cx="{x}" cy="{y}" r="2.3" fill="#777"><title>{name}</title></circle>"##
            )?;
        }
        let upside_down = place.outward.0 < -1e-6;
        writeln!(
            out,
            r#"<text transform="translate({}){}" y="4">{}</text></g>"#,
            self.label_offset(place, columns),
            if upside_down {
                r#" rotate(180)" text-anchor="end"#
            } else {
                ""
            },
            Xml(label(node)),
        )
    }
}
