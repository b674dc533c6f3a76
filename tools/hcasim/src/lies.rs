// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A device that lies: seeded corruption of what it writes, and floods of what nobody asked for.

use crate::control::chance;
use crate::device::{number, Context};
use anyhow::{bail, Context as _, Result};
use fastrand::Rng;
use std::collections::BTreeMap;
use std::time::Duration;

/// A flood fills a queue that is empty with up to so many entries, at this interval. The pauses
/// leave an emulated guest some time for other work.
pub const FLOOD_BATCH: u32 = 512;
pub const FLOOD_INTERVAL: Duration = Duration::from_millis(5);

/// The name of a kind of entry, such as "cqes".
type Kind = &'static str;

pub struct Lies {
    pub random: Rng,
    /// The chance that an entry is corrupted.
    chances: BTreeMap<Kind, f64>,
    /// The entries that are yet to be made up.
    floods: BTreeMap<Kind, u64>,
}

impl Default for Lies {
    fn default() -> Self {
        Self {
            random: Rng::with_seed(0),
            chances: BTreeMap::new(),
            floods: BTreeMap::new(),
        }
    }
}

fn find(kinds: &[Kind], name: &str) -> Result<Kind> {
    let found = kinds.iter().copied().find(|&kind| kind == name);
    found.with_context(|| format!("{name:?} is not one of {}", kinds.join(", ")))
}

impl Lies {
    fn seed(&mut self, rest: &[&str]) -> Result<()> {
        match rest {
            [] => {}
            [seed] => self.random.seed(number(seed)?),
            _ => bail!("nothing follows the seed"),
        }
        Ok(())
    }

    /// Takes the arguments of the fault `lie`.
    pub fn set_chance(&mut self, kinds: &[Kind], arguments: &[&str]) -> Result<()> {
        let [names, percent, rest @ ..] = arguments else {
            bail!("the arguments are: {}|all PERCENT [SEED]", kinds.join(","));
        };
        let chosen = match *names {
            "all" => kinds.to_vec(),
            _ => names
                .split(',')
                .map(|name| find(kinds, name))
                .collect::<Result<_>>()?,
        };
        let chance = chance(
            percent
                .parse()
                .with_context(|| format!("{percent:?} is not a percentage"))?,
        )?;
        self.seed(rest)?;
        self.chances
            .extend(chosen.into_iter().map(|kind| (kind, chance)));
        Ok(())
    }

    /// Takes the arguments of the fault `flood`.
    pub fn set_flood(&mut self, kinds: &[Kind], arguments: &[&str]) -> Result<()> {
        let [name, count, rest @ ..] = arguments else {
            bail!("the arguments are: {} COUNT [SEED]", kinds.join("|"));
        };
        let (kind, count) = (find(kinds, name)?, number::<u32>(count)?);
        self.seed(rest)?;
        self.floods.insert(kind, count.into());
        Ok(())
    }

    pub fn flood_left(&self) -> u64 {
        self.floods.values().sum()
    }

    /// How many entries to make up now, for an empty queue of `size`.
    pub fn batch(&self, kind: Kind, size: u32) -> u64 {
        let left = self.floods.get(kind).copied().unwrap_or(0);
        left.min((size / 2).min(FLOOD_BATCH).into())
    }

    /// Counts an entry that was made up.
    pub fn note_flooded(&mut self, cx: &mut Context, kind: Kind) {
        self.floods.entry(kind).and_modify(|left| *left -= 1);
        cx.note_lie();
    }

    /// Decides whether to lie about an entry, and counts it if so.
    pub fn strikes(&mut self, cx: &mut Context, kind: Kind) -> bool {
        let strikes = self
            .chances
            .get(kind)
            .is_some_and(|&chance| self.random.f64() < chance);
        if strikes {
            cx.note_lie();
        }
        strikes
    }

    /// Corrupts an entry, with the chance for its kind.
    pub fn corrupt(&mut self, cx: &mut Context, kind: Kind, entry: &mut [u8]) {
        if self.strikes(cx, kind) {
            self.spoil(entry);
        }
    }

    /// Changes an entry of at least a word. Most changes are small, to get past the first checks.
    pub fn spoil(&mut self, entry: &mut [u8]) {
        const EXTREMES: [u32; 6] = [0, 1, 0xffff, 0xff_ffff, 1 << 31, u32::MAX];
        let (random, original) = (&mut self.random, entry.to_vec());
        while *entry == original || random.bool() {
            let at = random.usize(..entry.len());
            match random.u8(..16) {
                0 => random.fill(entry),
                1..5 => {
                    let word = EXTREMES[random.usize(..EXTREMES.len())].to_be_bytes();
                    entry[at.min(original.len() - 4) / 4 * 4..][..4].copy_from_slice(&word);
                }
                5..10 => entry[at] = random.u8(..),
                _ => entry[at] ^= 1 << random.u8(..8),
            }
        }
    }

    /// Spoils one in two of the entries that a flood makes up. The others are merely untrue.
    pub fn vary(&mut self, entry: &mut [u8]) {
        if self.random.bool() {
            self.spoil(entry);
        }
    }

    /// One of `known`, or now and then any number.
    pub fn pick(&mut self, known: &[u32]) -> u32 {
        match self.random.choice(known) {
            Some(&number) if self.random.u8(..8) != 0 => number,
            _ => self.random.u32(..),
        }
    }
}
