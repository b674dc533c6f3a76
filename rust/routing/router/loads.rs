// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The routes on each channel, and the price of adding one more.

use super::Shape;
use crate::{memory::Array, Memory, Result};

/// The price of an idle channel.
pub(crate) const HOP: u64 = 1 << 12;

/// The price of the busiest channel, in idle ones.
const PEAK_HOPS: u64 = 64;

/// The bits after the point in a ratio of loads.
const POINT: u32 = 16;

/// A price grows gently at first, so that paths stay short and equals share the load. Near the
/// load of the busiest channel it grows steeply, so that detours pay.
pub(crate) struct Loads<M: Memory> {
    routes: Array<M, u32>,
    pub(super) prices: Array<M, u32>,
    /// How many other LIDs of the port in hand use each channel.
    pub(super) shared: Array<M, u8>,
    /// What every channel costs on top of its load.
    detour: u64,
    peak: u64,
    /// 2^48 divided by `peak`.
    scale: u64,
    /// The steep part of a price is the ratio of load to peak, squared this many times.
    steepness: u32,
}

impl<M: Memory> Loads<M> {
    pub(crate) fn new(shape: Shape, routes: impl IntoIterator<Item = u32>) -> Result<Self> {
        let routes = Array::collect(routes)?;
        Ok(Self {
            // A longer path in a tree only adds load, so no load may make up for one more link.
            detour: if shape == Shape::Tree { HOP << 16 } else { 0 },
            prices: Array::filled(routes.len(), HOP as u32)?,
            shared: Array::filled(routes.len(), 0)?,
            routes,
            peak: 1,
            scale: 0,
            steepness: 0,
        })
    }

    pub(crate) fn routes(&self) -> &[u32] {
        &self.routes
    }

    pub(crate) fn busiest(&self) -> u32 {
        self.routes.iter().copied().max().unwrap_or(0)
    }

    /// Sets every price, relative to the busiest channel.
    pub(crate) fn reprice(&mut self, steepness: u32) {
        self.reprice_for(steepness, self.busiest());
    }

    /// Sets every price, relative to a load of `peak`.
    pub(crate) fn reprice_for(&mut self, steepness: u32, peak: u32) {
        self.peak = peak.max(1).into();
        (self.scale, self.steepness) = ((1 << 48) / self.peak, steepness);
        (0..self.routes.len()).for_each(|channel| self.add(channel, 0));
    }

    /// Adds `routes`, which may be negative, to `channel`.
    #[inline]
    pub(crate) fn add(&mut self, channel: usize, routes: i32) {
        self.prices[channel] = self.price_with(channel, routes) as u32;
        self.routes[channel] = self.routes[channel].saturating_add_signed(routes);
    }

    /// Counts one more, or one less, of the port's other LIDs on `channel`.
    pub(super) fn share(&mut self, channel: usize, lids: i8) {
        self.shared[channel] = self.shared[channel].saturating_add_signed(lids);
        self.add(channel, 0);
    }

    #[inline]
    pub(crate) fn price(&self, channel: usize) -> u64 {
        self.prices[channel].into()
    }

    /// The load that prices are relative to.
    pub(super) fn peak(&self) -> u32 {
        self.peak as u32
    }

    /// The mean price of `routes` more, or fewer, on `channel`.
    #[inline]
    pub(crate) fn mean_price(&self, channel: usize, routes: i32) -> u64 {
        (self.price(channel) + self.price_with(channel, routes)) / 2
    }

    #[inline]
    fn price_with(&self, channel: usize, routes: i32) -> u64 {
        let load = u64::from(self.routes[channel].saturating_add_signed(routes));
        let ratio = (load.min(64 * self.peak) * self.scale) >> (48 - POINT);
        let square = |power: u64, _| ((power * power) >> POINT).min(1 << (POINT + 9));
        let steep = (0..self.steepness).fold(ratio, square);
        let price = HOP + ((HOP * (ratio / 2 + PEAK_HOPS * steep)) >> POINT);
        self.detour + price * (1 + u64::from(self.shared[channel]))
    }
}
