// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A sort that suits a kernel.

/// Sorts `items` by `key`, in no particular order where keys are equal.
///
/// This is a heapsort. The sort in `core` is quicker, but it takes kilobytes of code and of stack
/// for each use, and has a panic path that the kernel's objtool cannot follow.
///
/// ```
/// let mut numbers = [3, 1, 4, 1, 5, 9, 2, 6];
/// routing::sort_by_key(&mut numbers, |&number| number);
/// assert_eq!(numbers, [1, 1, 2, 3, 4, 5, 6, 9]);
/// ```
pub fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    if items.is_sorted_by_key(&key) {
        return;
    }
    let len = items.len();
    // The first steps build the heap, and each of the rest takes its greatest item away.
    for step in (0..len + len / 2).rev() {
        let (mut parent, end) = (step.saturating_sub(len), step.min(len));
        if step < len {
            items.swap(0, step);
        }
        while 2 * parent + 1 < end {
            let mut child = 2 * parent + 1;
            child += usize::from(child + 1 < end && key(&items[child]) < key(&items[child + 1]));
            if key(&items[parent]) >= key(&items[child]) {
                break;
            }
            items.swap(parent, child);
            parent = child;
        }
    }
}
