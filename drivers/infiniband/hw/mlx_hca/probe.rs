// SPDX-License-Identifier: GPL-2.0

//! Starts a card that has no verbs objects.

use kernel::{prelude::*, sync::Arc};
use rdma::{
    platform::pci::Function,
    verbs::{DeviceEvents, QpEvent, SrqEvent},
};

use crate::{eq::EventSink, Chip, Hca};

struct NoObjects;

impl EventSink for NoObjects {
    fn completion(&self, _: u32) {}
    fn cq_error(&self, _: u32) {}
    fn qp_event(&self, _: u32, _: QpEvent) {}
    fn srq_event(&self, _: u32, _: SrqEvent) {}
}

/// Starts the card.
pub fn probe<C: Chip>(function: Arc<Function>, variant: C::Variant) -> Result<Arc<Hca<C>>> {
    let new_sink = |_: &_| Ok(Arc::new(NoObjects, GFP_KERNEL)?);
    Ok(Hca::start(function, variant, DeviceEvents::new()?, new_sink)?.0)
}
