// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The protocols on the wire: TCP, and above it MPA (RFC 5044), DDP (5041) and RDMAP (5040).

pub mod ddp;
pub mod mpa;
pub mod tcp;
