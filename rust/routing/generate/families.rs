// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The shapes that real fabrics have.

use super::sketch::{count, Sketch, TOO_WIDE};
use crate::{memory::Array, random::Random, Error, Fabric, Memory, Node, Result};

/// How one level of a fat tree is cabled to the level below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    /// The lower switches that each upper switch is cabled to.
    pub children: usize,
    /// The upper switches that each lower switch is cabled to.
    pub parents: usize,
    /// The parallel links between each such pair.
    pub links: usize,
}

/// A fat tree with `hosts` on each leaf, and `levels` above the leaves, lowest first.
///
/// The full three-level tree of 36-port switches has 18 hosts, then 18 children and 18 parents,
/// then 36 children and 18 parents.
pub fn fat_tree<M: Memory>(hosts: usize, levels: &[Level]) -> Result<Fabric<M>> {
    let mut sketch = Sketch::new();
    // A level has `groups` subtrees, each with `width` switches at its top.
    let (mut groups, mut width) = (count::<M>(levels.iter().map(|level| level.children))?, 1);
    let mut lower = sketch.add(groups, hosts)?;
    for level in levels {
        let upper_width = count::<M>([width, level.parents])?;
        let upper = sketch.add(count::<M>([groups / level.children, upper_width])?, 0)?;
        for switch in 0..groups * width {
            let (group, place) = (switch / width / level.children, switch % width);
            let first = upper + group * upper_width + place * level.parents;
            for parent in first..first + level.parents {
                (0..count::<M>([level.links])?)
                    .try_for_each(|_| sketch.link(lower + switch, parent))?;
            }
        }
        (lower, groups, width) = (upper, groups / level.children, upper_width);
    }
    sketch.build()
}

/// A torus with these `sizes` and `hosts` on each switch. A dimension of size 2 has single links.
pub fn torus<M: Memory>(sizes: &[usize], hosts: usize) -> Result<Fabric<M>> {
    grid(sizes, hosts, true)
}

/// A torus without the links that close its rings.
pub fn mesh<M: Memory>(sizes: &[usize], hosts: usize) -> Result<Fabric<M>> {
    grid(sizes, hosts, false)
}

fn grid<M: Memory>(sizes: &[usize], hosts: usize, wraps: bool) -> Result<Fabric<M>> {
    let mut sketch = Sketch::new();
    let switches = count::<M>(sizes.iter().copied())?;
    sketch.add(switches, hosts)?;
    let mut step = 1;
    for &size in sizes {
        for switch in 0..switches {
            if switch / step % size + 1 < size {
                sketch.link(switch, switch + step)?;
            } else if wraps && size > 2 {
                sketch.link(switch, switch - (size - 1) * step)?;
            }
        }
        step *= size;
    }
    sketch.build()
}

/// A dragonfly of `groups`, each of `switches` that are all cabled to each other and have `hosts`
/// each. One link joins each pair of groups.
pub fn dragonfly<M: Memory>(groups: usize, switches: usize, hosts: usize) -> Result<Fabric<M>> {
    let mut sketch = Sketch::new();
    sketch.add(count::<M>([groups, switches])?, hosts)?;
    for first in (0..groups).map(|group| group * switches) {
        for a in 0..switches {
            (0..a).try_for_each(|b| sketch.link(first + b, first + a))?;
        }
    }
    let per_switch = (groups - 1).div_ceil(switches);
    for a in 0..groups {
        for b in a + 1..groups {
            let (from, to) = ((b - 1) / per_switch, a / per_switch);
            sketch.link(a * switches + from, b * switches + to)?;
        }
    }
    sketch.build()
}

/// A connected fabric of `switches` with `hosts` each, and `links` between them at random.
/// Some links may be parallel.
pub fn irregular<M: Memory>(
    switches: usize,
    links: usize,
    hosts: usize,
    seed: u64,
) -> Result<Fabric<M>> {
    let mut sketch = Sketch::new();
    sketch.add(count::<M>([switches])?, hosts)?;
    if links < switches - 1 || (switches == 1 && links > 0) {
        return Err(Error::BadShape("that many links cannot join the switches"));
    }
    if links > switches * usize::from(Node::MAX_PORTS) {
        return Err(TOO_WIDE);
    }
    let mut random = Random::new(seed);
    let mut order = Array::<M, _>::collect(0..switches)?;
    random.shuffle(&mut order);
    for joined in 1..switches {
        sketch.link(order[joined], order[random.below(joined)])?;
    }
    for _ in switches - 1..links {
        let a = random.below(switches);
        sketch.link(a, (a + 1 + random.below(switches - 1)) % switches)?;
    }
    sketch.build()
}
