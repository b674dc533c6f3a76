// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guest's functions, and what a block of instructions does to the stack of calls.

use crate::boundary::{self, Account, Role};

pub struct Symbol {
    address: u64,
    pub name: String,
    pub module: String,
}

/// Ordered by address. The first stands for code that has no symbol.
pub struct Symbols(pub Vec<Symbol>);

impl Symbols {
    /// Reads a copy of `/proc/kallsyms`.
    pub fn parse(text: &str) -> Self {
        let parse = |line: &str| {
            let mut fields = line.split_whitespace();
            let address = u64::from_str_radix(fields.next()?, 16).ok()?;
            let (kind, name) = (fields.next()?, fields.next()?);
            ("tTwW".contains(kind) && !name.starts_with("__pfx_")).then(|| Symbol {
                address,
                name: name.into(),
                module: fields.next().unwrap_or("").trim_matches(['[', ']']).into(),
            })
        };
        let lines = ["0 t unknown"].into_iter().chain(text.lines());
        let mut symbols: Vec<_> = lines.filter_map(parse).collect();
        // Of several names for one address, the last is used.
        symbols.sort_by_cached_key(|one| (one.address, boundary::role(&one.name) != Role::Plain));
        Self(symbols)
    }

    /// The function that holds `address`, and the role of a block that starts there.
    pub fn find(&self, address: u64) -> (usize, Role) {
        let index = self.0.partition_point(|symbol| symbol.address <= address) - 1;
        let symbol = &self.0[index];
        let role = if boundary::is_driver(&symbol.module) {
            Role::Opens(Account::Driver)
        } else if address == symbol.address || symbol.name == "irq_entries_start" {
            // The latter is a table, with an entry for each vector.
            boundary::role(&symbol.name)
        } else {
            Role::Plain
        };
        (index, role)
    }
}

/// The last instruction of a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Call,
    Return,
    InterruptReturn,
    Other,
}

impl Ending {
    pub fn of(mut bytes: &[u8]) -> Self {
        while let [0x2e | 0x3e | 0x40..=0x4f | 0x66 | 0xf2 | 0xf3, rest @ ..] = bytes {
            bytes = rest;
        }
        match bytes {
            [0xe8, ..] => Self::Call,
            [0xff, operands, ..] if (operands >> 3) & 7 == 2 => Self::Call,
            [0xc2 | 0xc3, ..] => Self::Return,
            [0xcf, ..] => Self::InterruptReturn,
            _ => Self::Other,
        }
    }
}

/// What is known of a block before it runs.
pub struct Shape {
    pub symbol: usize,
    pub length: u64,
    pub role: Role,
    pub ending: Ending,
}
