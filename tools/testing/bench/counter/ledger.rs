// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Follows one CPU's calls and returns, and charges each instruction to an account.

use crate::boundary::{Account, Role};
use crate::symbols::{Ending, Shape, Symbols};
use std::collections::HashMap;
use std::io::{self, Write};

/// A call that changed the account.
struct Frame {
    account: Account,
    symbol: usize,
    depth: i64,
    is_interrupt: bool,
}

/// Depths count from wherever the task was first seen.
#[derive(Default)]
struct Stack {
    depth: i64,
    frames: Vec<Frame>,
}

impl Stack {
    fn account(&self) -> Account {
        self.frames.last().map_or(Account::Kernel, |f| f.account)
    }

    fn push(&mut self, account: Account, symbol: usize, is_interrupt: bool) {
        self.depth += i64::from(is_interrupt);
        self.frames.push(Frame {
            account,
            symbol,
            depth: self.depth,
            is_interrupt,
        });
    }

    fn return_to(&mut self, depth: i64) {
        self.depth = depth;
        while self.frames.last().is_some_and(|frame| frame.depth > depth) {
            self.frames.pop();
        }
    }

    fn end(&mut self, ending: Ending) {
        match ending {
            Ending::Call => self.depth += 1,
            Ending::Return => self.return_to(self.depth - 1),
            Ending::InterruptReturn => {
                if let Some(frame) = self.frames.iter().rfind(|frame| frame.is_interrupt) {
                    self.return_to(frame.depth - 1);
                }
            }
            Ending::Other => {}
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Counts {
    /// The function's own instructions, by account.
    own: [u64; 3],
    /// How often the driver was entered here, and all the instructions of those visits.
    entries: u64,
    below: u64,
}

pub struct Ledger {
    counts: Vec<Counts>,
    stack: Stack,
    sleeping: HashMap<u64, Stack>,
    running: Option<&'static Shape>,
}

impl Ledger {
    pub fn new(symbols: usize) -> Self {
        Self {
            counts: vec![Counts::default(); symbols],
            stack: Stack::default(),
            sleeping: HashMap::new(),
            running: None,
        }
    }

    /// `next` is about to run, and the block before it ran `done` instructions.
    pub fn step(&mut self, done: u64, next: &'static Shape) {
        let stack = &mut self.stack;
        if let Some(last) = self.running.replace(next) {
            self.counts[last.symbol].own[stack.account() as usize] += done;
            if let Some(frame) = stack.frames.last().filter(|f| f.account == Account::Driver) {
                self.counts[frame.symbol].below += done;
            }
            if done == last.length {
                stack.end(last.ending);
            }
        }
        match next.role {
            Role::Opens(account) if account != stack.account() => {
                self.counts[next.symbol].entries += u64::from(account == Account::Driver);
                stack.push(account, next.symbol, false);
            }
            Role::Interrupts(account) => stack.push(account, next.symbol, true),
            Role::Begins => *stack = Stack::default(),
            _ => {}
        }
    }

    pub fn switch(&mut self, from: u64, to: u64) {
        let next = self.sleeping.remove(&to).unwrap_or_default();
        let last = std::mem::replace(&mut self.stack, next);
        self.sleeping.insert(from, last);
    }

    /// Writes a line for each function that ran.
    pub fn write(&self, symbols: &Symbols, out: &mut impl Write) -> io::Result<()> {
        let all = self.counts.iter().zip(&symbols.0);
        for (counts, symbol) in all.filter(|(counts, _)| **counts != Counts::default()) {
            let [driver, kernel, waiting] = counts.own;
            let (entries, below, name) = (counts.entries, counts.below, &symbol.name);
            writeln!(out, "{driver} {kernel} {waiting} {entries} {below} {name}")?;
        }
        out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Ending::*;

    const DRIVER: Role = Role::Opens(Account::Driver);
    const SLEEP: Role = Role::Opens(Account::Waiting);

    /// Runs blocks of ten instructions, of which `done` are begun.
    fn run(ledger: &mut Ledger, done: u64, blocks: &[(Role, Ending)]) {
        for &(role, ending) in blocks {
            let shape = Shape {
                symbol: 0,
                length: 10,
                role,
                ending,
            };
            ledger.step(done, Box::leak(Box::new(shape)));
        }
    }

    fn totals(mut ledger: Ledger) -> [u64; 3] {
        run(&mut ledger, 10, &[(Role::Plain, Other)]);
        ledger.counts[0].own
    }

    #[test]
    fn the_driver_pays_for_its_callees_but_not_for_a_tick() {
        let mut ledger = Ledger::new(1);
        let blocks = [
            (Role::Plain, Call),
            (DRIVER, Call),
            (Role::Interrupts(Account::Waiting), Call),
            (Role::Plain, Return),
            (Role::Plain, InterruptReturn),
            (Role::Plain, Return),
            (DRIVER, Return),
            (Role::Plain, Other),
        ];
        run(&mut ledger, 10, &blocks);
        assert_eq!(ledger.counts[0].entries, 1);
        assert_eq!(totals(ledger), [30, 20, 30]);
    }

    #[test]
    fn a_block_that_ends_early_does_not_return() {
        let mut ledger = Ledger::new(1);
        run(&mut ledger, 10, &[(DRIVER, Call), (Role::Plain, Return)]);
        run(&mut ledger, 4, &[(Role::Plain, Return)]);
        run(&mut ledger, 10, &[(Role::Plain, Return)]);
        assert_eq!(totals(ledger), [34, 0, 0]);
    }

    #[test]
    fn each_task_has_its_own_stack() {
        let mut ledger = Ledger::new(1);
        let switch = (Role::Switches, Return);
        run(&mut ledger, 10, &[(DRIVER, Call), (SLEEP, Call), switch]);
        ledger.switch(1, 2);
        run(&mut ledger, 10, &[(Role::Plain, Call), switch]);
        ledger.switch(2, 1);
        run(&mut ledger, 10, &[(Role::Plain, Return); 2]);
        assert_eq!(totals(ledger), [20, 20, 30]);
    }

    #[test]
    fn endings_are_decoded() {
        assert_eq!(Ending::of(&[0x2e, 0xe8, 0]), Call);
        assert_eq!(Ending::of(&[0x41, 0xff, 0xd3]), Call);
        assert_eq!(Ending::of(&[0xff, 0xe0]), Other);
        assert_eq!(Ending::of(&[0x48, 0xcf]), InterruptReturn);
    }
}
