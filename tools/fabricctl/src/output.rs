// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Files that appear whole or not at all, and reports on standard output.

use std::{
    fmt::Display,
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Serialize;
use tempfile::TempPath;

/// Where a command writes its product.
pub type Sink = BufWriter<Box<dyn Write>>;

fn fill(
    to: impl Write + 'static,
    write: impl FnOnce(&mut Sink) -> io::Result<()>,
) -> io::Result<()> {
    let mut sink: Sink = BufWriter::with_capacity(1 << 16, Box::new(to));
    write(&mut sink)?;
    sink.flush()
}

/// Files that are written under other names, and get their own only once all are complete.
#[derive(Default)]
pub struct Files(Vec<(TempPath, PathBuf)>);

impl Files {
    pub fn add(
        &mut self,
        path: &Path,
        write: impl FnOnce(&mut Sink) -> io::Result<()>,
    ) -> Result<()> {
        let stage = || {
            let old = fs::metadata(path).ok();
            if old.as_ref().is_some_and(|old| !old.is_file()) {
                // A device or a pipe must not be replaced.
                return fill(File::create(path)?, write);
            }
            let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
            let permissions = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
            let temporary = tempfile::Builder::new()
                .permissions(permissions)
                .tempfile_in(target.parent().unwrap_or(&target))?;
            let (file, name) = temporary.into_parts();
            fill(file, write)?;
            self.0.push((name, target));
            Ok(())
        };
        stage().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn commit(self) -> Result<()> {
        self.0.into_iter().try_for_each(|(name, path)| {
            name.persist(&path)
                .with_context(|| format!("cannot write {}", path.display()))
        })
    }
}

/// Writes to the file at `path`, or else to standard output, where a reader that stops early is no error.
pub fn emit(path: Option<&Path>, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<()> {
    let Some(path) = path else {
        return match fill(io::stdout(), write) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.context("cannot write to standard output"),
        };
    };
    let mut files = Files::default();
    files.add(path, write)?;
    files.commit()
}

/// Prints a report as text or as JSON.
pub fn print(report: &(impl Serialize + Display), json: bool) -> Result<()> {
    emit(None, |out| {
        if json {
            serde_json::to_writer_pretty(&mut *out, report)?;
            writeln!(out)
        } else {
            write!(out, "{report}")
        }
    })
}
