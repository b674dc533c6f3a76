// SPDX-License-Identifier: GPL-2.0

//! Hermon's part of the data path.

mod abi;
mod context;
mod cqe;
mod wqe;
