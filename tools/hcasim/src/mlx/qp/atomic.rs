// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the atomics compute.

use crate::packet::{AtomicEth, Operation};

pub const ATOMIC_SIZE: u64 = 8;

pub fn is_atomic(operation: Operation) -> bool {
    use Operation::*;
    matches!(
        operation,
        CompareSwap | FetchAdd | MaskedCompareSwap | MaskedFetchAdd
    )
}

/// The value that replaces `original`, if any does.
pub fn apply(operation: Operation, request: &AtomicEth, original: u64) -> Option<u64> {
    let &AtomicEth {
        swap_or_add,
        compare,
        masks,
        ..
    } = request;
    match operation {
        Operation::FetchAdd => Some(original.wrapping_add(swap_or_add)),
        Operation::MaskedFetchAdd => {
            let within_fields = (original & !compare).wrapping_add(swap_or_add & !compare);
            Some(within_fields ^ ((original ^ swap_or_add) & compare))
        }
        _ => {
            let [swapped, compared] = masks.unwrap_or([u64::MAX; 2]);
            ((original ^ compare) & compared == 0)
                .then_some((original & !swapped) | (swap_or_add & swapped))
        }
    }
}
