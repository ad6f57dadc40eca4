// SPDX-License-Identifier: GPL-2.0-or-later

//! Sorting on a kernel stack.
//!
//! The sort in `core` recurses, and ends in a frame of over 2 KiB for a log's events. The kernel's
//! own is a heapsort, which gains nothing from a log being nearly in order.

/// Sorts `items` by `key` with Shell's method: in place, without recursion, and not stably.
pub fn sort_by_key<T: Copy, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    // The gaps are ..., 40, 13, 4, 1, for which the worst case is O(n^1.5).
    let mut gap = 1;
    while gap < items.len() / 3 {
        gap = 3 * gap + 1;
    }
    while gap > 0 {
        for next in gap..items.len() {
            let (item, mut hole) = (items[next], next);
            while hole >= gap && key(&items[hole - gap]) > key(&item) {
                items[hole] = items[hole - gap];
                hole -= gap;
            }
            items[hole] = item;
        }
        gap /= 3;
    }
}
