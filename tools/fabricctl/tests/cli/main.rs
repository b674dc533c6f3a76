// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs `fabricctl` as its users do.

mod check;
mod draw;
mod explore;
mod route;

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

/// Two switches, a host with a port on each, and a host on the second. The hosts have LMC 1.
const PLAIN: &str = include_str!("../../../fabric-files/tests/samples/plain.topo");

/// Switches `s0` to `s3`, with port 1 to a host, port 2 clockwise and port 3 the other way.
fn ring() -> String {
    let record = |n| {
        let (next, previous) = ((n + 1) % 4, (n + 3) % 4);
        format!("Switch 3 \"s{n}\"\n[1] \"h{n}\"[1]\n[2] \"s{next}\"[3]\n[3] \"s{previous}\"[2]\n\nHca 1 \"h{n}\"\n[1] \"s{n}\"[1]\n\n")
    };
    (0..4).map(record).collect()
}

/// A working directory with a file called `fabric`.
struct Desk(TempDir);

impl Desk {
    fn with(fabric: &str) -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.write("fabric", fabric);
        desk
    }

    fn generated(recipe: &str) -> Self {
        let desk = Self::with("");
        desk.text(0, &format!("generate {recipe} --out fabric"));
        desk
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn list(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.path().join(directory)).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// Runs a command that must end with `status`, and returns its two streams.
    #[track_caller]
    fn run(&self, status: i32, arguments: &str) -> [String; 2] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fabricctl"));
        let output = command
            .args(arguments.split(' '))
            .current_dir(&self.0)
            .output()
            .unwrap();
        let streams = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(
            output.status.code(),
            Some(status),
            "{arguments}: {streams:?}"
        );
        streams
    }

    #[track_caller]
    fn text(&self, status: i32, arguments: &str) -> String {
        let [stdout, _] = self.run(status, arguments);
        stdout
    }

    #[track_caller]
    fn json(&self, status: i32, arguments: &str) -> Value {
        serde_json::from_str(&self.text(status, &format!("{arguments} --json"))).unwrap()
    }

    /// Runs a command that must name `cause`, and leave no other trace.
    #[track_caller]
    fn refuses(&self, arguments: &str, cause: &str) {
        let before = self.list(".");
        let [stdout, stderr] = self.run(2, arguments);
        assert!(
            stdout.is_empty() && stderr.contains(cause),
            "{arguments}: {stdout}{stderr}"
        );
        assert_eq!(self.list("."), before);
    }
}
