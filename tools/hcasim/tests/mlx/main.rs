// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules of the Mellanox cards, each kept and then broken by a small driver.
//!
//! A test fails on any violation that it does not expect, so each also shows that the lawful
//! steps before the mistake pass.

mod driver;

mod checksums;
mod commands;
mod completions;
mod connectx;
mod errata;
mod faults;
mod memory;
mod reset;
mod transport;
mod work;

use std::path::Path;

#[test]
fn the_manual_names_tests_that_exist() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let read = |path: &str| std::fs::read_to_string(top.join(path)).expect(path);
    let manual = read("../../Documentation/model-checks.rst");
    let names: Vec<_> = (manual.split("``").skip(1).step_by(2))
        .filter_map(|literal| literal.split_once("::"))
        .collect();
    assert!(!names.is_empty());
    for (module, test) in names {
        let source = match module.strip_prefix("amso/") {
            Some(module) => read(&format!("src/amso/tests/{module}.rs")),
            None => read(&format!("tests/mlx/{module}.rs")),
        };
        assert!(source.contains(&format!("#[test]\nfn {test}()")), "{test}");
    }
}
