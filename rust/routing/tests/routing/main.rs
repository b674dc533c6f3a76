// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the public interface. `ROUTING_SEEDS` sets how many random fabrics each tries.

mod fabrics;
mod limits;
mod model;
mod multicast;
mod oracle;
mod repair;
mod route;
mod verify;
