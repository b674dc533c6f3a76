// SPDX-License-Identifier: GPL-2.0

//! Arbel's part of the data path.

mod abi;
mod context;
mod cqe;
mod rate;
mod wqe;
