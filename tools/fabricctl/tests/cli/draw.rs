// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `draw`, and what becomes of hostile node descriptions.

use std::collections::HashSet;

use roxmltree::{Document, Node};

use crate::{ring, Desk, PLAIN};

fn all<'a>(svg: &'a Document<'a>, tag: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    svg.descendants().filter(move |node| node.has_tag_name(tag))
}

/// The position of each switch.
fn switches(svg: &Document<'_>) -> Vec<(f64, f64)> {
    let position = |square: Node<'_, '_>| {
        let mut fields = square
            .parent()?
            .attribute("transform")?
            .split(['(', ' ', ')'])
            .skip(1);
        Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
    };
    all(svg, "rect")
        .filter(Node::has_children)
        .filter_map(position)
        .collect()
}

#[test]
fn everything_is_drawn_and_no_switch_hides_another() {
    for (recipe, counts, rows) in [
        ("tree --shuffle", [54, 648, 648], Some(2)),
        ("tree --radix 6 --levels 3 --fail 4", [45, 54, 104], Some(3)),
        ("torus 4x4x4", [64, 256, 192], None),
    ] {
        let text = Desk::generated(recipe).text(0, "draw fabric");
        let svg = Document::parse(&text).unwrap();
        let at = switches(&svg);
        assert_eq!(
            [
                at.len(),
                all(&svg, "circle").count(),
                all(&svg, "path").count()
            ],
            counts
        );
        for (index, a) in at.iter().enumerate() {
            assert!(
                at[..index]
                    .iter()
                    .all(|b| (a.0 - b.0).hypot(a.1 - b.1) > 16.0),
                "{recipe}"
            );
        }
        let heights: HashSet<_> = at.iter().map(|at| at.1 as i64).collect();
        assert_eq!(Some(heights.len()).filter(|&count| count < 6), rows);
    }
}

#[test]
fn colours_follow_loads() {
    let desk = Desk::with(&ring());
    desk.text(0, "what-if fabric --link s0:2 --out line");
    assert_eq!(
        desk.json(
            0,
            "draw line/opensm-subnet.lst --tables line --out line.svg"
        )["busiest_link"],
        4
    );
    let text = desk.read("line.svg");
    let svg = Document::parse(&text).unwrap();
    let colours: Vec<_> = all(&svg, "path")
        .map(|link| link.attribute("stroke").unwrap())
        .collect();
    assert!(
        colours.len() == 3 && colours[0] == colours[1] && colours[1] != colours[2],
        "{colours:?}"
    );
}

#[test]
fn descriptions_stay_text() {
    let desk = Desk::with(&PLAIN.replace("right", "<script>&\x1b[2J]]>"));
    let text = desk.text(0, "draw fabric");
    let svg = Document::parse(&text).unwrap();
    assert!(all(&svg, "text").any(|label| label.text() == Some("<script>& [2J]]>")));
    for command in [
        "route fabric",
        "trace fabric alpha beta",
        "what-if fabric --switch 2",
    ] {
        let report = desk.text(0, command);
        assert!(
            report.contains("<script>") && !report.contains('\x1b'),
            "{report}"
        );
    }
}
