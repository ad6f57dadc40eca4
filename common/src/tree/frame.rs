// SPDX-License-Identifier: GPL-2.0-or-later

//! Telling a call inside another from one that follows a return which was not seen.

use super::abi::CallKind;

/// Where a call is on its thread's stack, and what it does there.
#[derive(Clone, Copy, Debug)]
pub struct Frame<K = CallKind> {
    /// It is lower for a call inside another.
    pub address: u64,
    /// The kind of call.
    pub site: K,
    /// It is a write, or the side of a splice or copy that is written to.
    pub writes: bool,
    /// The key of its file.
    pub file: u64,
    /// The kiocb of a read or write.
    pub kiocb: u64,
}

impl<K: Copy + Into<CallKind>> Frame<K> {
    /// Whether this call must have returned, given that its thread begins the call `next`.
    ///
    /// A call that is not further up the stack has, but a copy's sides are level. The kernel starts
    /// each system call's stack at a random depth, so that does not find them all. But no read or
    /// write makes another on its own file with another kiocb.
    pub fn is_over_by(&self, next: &Self) -> bool {
        let (kind, next_kind): (CallKind, CallKind) = (self.site.into(), next.site.into());
        let is_source = kind.is_range() && !self.writes && next_kind.is_range() && next.writes;
        let is_sibling = kind.is_iter()
            && next_kind.is_iter()
            && self.file == next.file
            && self.kiocb != next.kiocb;
        self.address < next.address || (self.address == next.address && !is_source) || is_sibling
    }
}
