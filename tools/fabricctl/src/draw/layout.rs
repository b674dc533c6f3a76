// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Places the switches: in rows if they form a tree, and otherwise on a circle.

use std::{cmp::Reverse, collections::VecDeque, f64::consts::TAU};

use fabric_files::Topology;

/// A position or a direction, in pixels, with y downwards.
#[derive(Clone, Copy, Default)]
pub struct Point(pub f64, pub f64);

impl Point {
    /// The point `distance` times `direction` away.
    pub fn towards(self, direction: Point, distance: f64) -> Point {
        Point(
            self.0 + direction.0 * distance,
            self.1 + direction.1 * distance,
        )
    }

    pub fn minus(self, other: Point) -> Point {
        self.towards(other, -1.0)
    }

    pub fn length(self) -> f64 {
        self.0.hypot(self.1)
    }
}

/// A switch, or a host that is cabled to none.
pub struct Place {
    pub node: usize,
    pub at: Point,
    /// The unit vector along which its hosts and its label lie.
    pub outward: Point,
}

pub struct Layout {
    pub places: Vec<Place>,
    /// The size of the area that holds the places, from the origin.
    pub size: Point,
    /// The centre of the circle, if they are on one.
    pub centre: Option<Point>,
}

/// The least distance between two places.
const PITCH: f64 = 24.0;
const LEAST_WIDTH: f64 = 1100.0;

/// The nodes that get a place, and which of them are neighbours.
struct Graph {
    nodes: Vec<usize>,
    neighbours: Vec<Vec<usize>>,
    hosts: Vec<usize>,
}

impl Graph {
    fn new(topology: &Topology) -> Self {
        let all = &topology.nodes;
        let placed = |&node: &usize| {
            all[node].is_switch()
                || all[node]
                    .cables()
                    .any(|(_, far)| !all[far.node].is_switch())
        };
        let mut nodes: Vec<_> = (0..all.len()).filter(placed).collect();
        nodes.sort_by_key(|&node| (&all[node].description, all[node].guid));
        let mut index = vec![None; all.len()];
        nodes
            .iter()
            .enumerate()
            .for_each(|(place, &node)| index[node] = Some(place));

        let (mut neighbours, mut hosts) = (Vec::new(), Vec::new());
        for &node in &nodes {
            let mut near: Vec<_> = all[node]
                .cables()
                .filter_map(|(_, far)| index[far.node])
                .collect();
            hosts.push(all[node].cables().count() - near.len());
            near.sort_unstable();
            near.dedup();
            neighbours.push(near);
        }
        Self {
            nodes,
            neighbours,
            hosts,
        }
    }

    /// The rows of a tree, leaves first, unless many links would lie within a row.
    fn rows(&self) -> Option<Vec<Vec<usize>>> {
        // Upper switches may have a few hosts too, such as their own aggregation nodes.
        let most = *self.hosts.iter().max()?;
        let mut level: Vec<_> = self
            .hosts
            .iter()
            .map(|&hosts| (hosts * 4 > most).then_some(0))
            .collect();
        let mut queue: VecDeque<_> = (0..level.len())
            .filter(|&place| level[place].is_some())
            .collect();
        let (mut level_links, mut links) = (0, 0);
        while let Some(place) = queue.pop_front() {
            for &next in &self.neighbours[place] {
                links += 1;
                level_links += usize::from(level[next] == level[place]);
                if level[next].is_none() {
                    level[next] = level[place].map(|level| level + 1);
                    queue.push_back(next);
                }
            }
        }
        let top = level
            .iter()
            .flatten()
            .copied()
            .max()
            .filter(|&top| top < 6 && level_links * 10 <= links)?;
        let mut rows = vec![Vec::new(); top + 1];
        (0..level.len()).for_each(|place| rows[level[place].unwrap_or(0)].push(place));
        self.untangle(&mut rows);
        Some(rows)
    }

    /// Sorts each row by its first neighbour in the next, which brings the switches of a pod together.
    fn untangle(&self, rows: &mut [Vec<usize>]) {
        let upward = (1..rows.len()).map(|row| (row, row - 1));
        let sweep: Vec<_> = (rows.len() > 1)
            .then_some((0, 1))
            .into_iter()
            .chain(upward)
            .collect();
        for &(row, by) in sweep.iter().cycle().take(2 * sweep.len()) {
            let mut rank = vec![usize::MAX; self.nodes.len()];
            rows[by]
                .iter()
                .enumerate()
                .for_each(|(position, &place)| rank[place] = position);
            rows[row].sort_by_cached_key(|&place| {
                self.neighbours[place].iter().map(|&next| rank[next]).min()
            });
        }
    }

    /// An order that keeps close-knit groups together: each step goes to the neighbour with most in common.
    fn tour(&self) -> Vec<usize> {
        let mut seen = vec![false; self.nodes.len()];
        let mut order = Vec::new();
        for start in 0..self.nodes.len() {
            let mut next = Some(start).filter(|&start| !seen[start]);
            while let Some(place) = next {
                seen[place] = true;
                order.push(place);
                let own = &self.neighbours[place];
                let shared = |other: usize| {
                    self.neighbours[other]
                        .iter()
                        .filter(|n| own.binary_search(n).is_ok())
                        .count()
                };
                let unseen = own.iter().copied().filter(|&other| !seen[other]);
                next = unseen.max_by_key(|&other| (shared(other), Reverse(other.abs_diff(place))));
            }
        }
        order
    }
}

impl Layout {
    pub fn new(topology: &Topology) -> Self {
        let graph = Graph::new(topology);
        match graph.rows() {
            Some(rows) => Self::in_rows(&graph, &rows),
            None => Self::on_circle(&graph),
        }
    }

    fn in_rows(graph: &Graph, rows: &[Vec<usize>]) -> Self {
        let widest = rows.iter().map(Vec::len).max().unwrap_or(0);
        let width = LEAST_WIDTH.max(1.5 * PITCH * widest as f64);
        let gaps = (rows.len() - 1) as f64;
        let gap = (width / 3.0 / gaps.max(1.0).sqrt()).min(1200.0);
        let places = rows.iter().enumerate().flat_map(|(level, row)| {
            row.iter().enumerate().map(move |(position, &place)| Place {
                node: graph.nodes[place],
                at: Point(
                    width * (position as f64 + 0.5) / row.len() as f64,
                    gap * (gaps - level as f64),
                ),
                outward: Point(0.0, if level == 0 { 1.0 } else { -1.0 }),
            })
        });
        Self {
            places: places.collect(),
            size: Point(width, gap * gaps),
            centre: None,
        }
    }

    fn on_circle(graph: &Graph) -> Self {
        let count = graph.nodes.len() as f64;
        let radius = (0.7 * PITCH * count / TAU).max(LEAST_WIDTH / 3.0);
        let centre = Point(radius, radius);
        let places = graph
            .tour()
            .into_iter()
            .enumerate()
            .map(|(position, place)| {
                let (sine, cosine) = (TAU * position as f64 / count).sin_cos();
                let outward = Point(sine, -cosine);
                Place {
                    node: graph.nodes[place],
                    at: centre.towards(outward, radius),
                    outward,
                }
            });
        Self {
            places: places.collect(),
            size: Point(2.0 * radius, 2.0 * radius),
            centre: Some(centre),
        }
    }
}
