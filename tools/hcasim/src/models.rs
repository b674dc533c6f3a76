// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The models, by name.

use crate::device::Device;
use anyhow::{anyhow, Result};

/// Makes the model for the adapter with the given number.
type Constructor = fn(usize) -> Box<dyn Device>;

const MODELS: &[(&str, Constructor)] = &[
    ("hermon", crate::mlx::hermon),
    ("connectx2", crate::mlx::connectx2),
    ("connectx3", crate::mlx::connectx3),
    ("connectx3-pro", crate::mlx::connectx3_pro),
    ("connectx3-vf", crate::mlx::virtual_function::create),
    ("arbel", crate::mlx::arbel),
    ("sinai", crate::mlx::sinai),
    ("amso1100", crate::amso::create),
];

pub fn create(name: &str, adapter: usize) -> Result<Box<dyn Device>> {
    let (_, constructor) = MODELS
        .iter()
        .find(|(known, _)| *known == name)
        .ok_or_else(|| {
            let names: Vec<_> = MODELS.iter().map(|(known, _)| *known).collect();
            anyhow!(
                "there is no model called {name:?}; the models are: {}",
                names.join(", ")
            )
        })?;
    Ok(constructor(adapter))
}
