// SPDX-License-Identifier: GPL-2.0-or-later

//! The calls that a thread is in, for a backend whose entries and returns come as separate records.
//!
//! The kernel hands the module each return together with the data of its entry. The eBPF backend
//! has to find the entry itself, and there a return can be lost. It also sees helpers: one
//! filesystem's operation, such as `generic_file_read_iter`, that another filesystem's calls for the
//! same I/O. A shadow stack hides both from the [`Pairing`].

use super::{
    abi::Begin,
    event::Direction,
    frame::Frame,
    pairing::{Call, Entry, Outer, Pairing, Sink, Table},
    transfer::{Attempt, Transfer},
};
use core::{mem, ops::DerefMut};

/// A call that has not been seen to return.
#[derive(Clone, Copy, Debug)]
pub struct OpenCall {
    frame: Frame,
    /// A helper has none.
    call: Option<Call>,
    /// The calls that were taken for its helpers. If it had returned unseen, they were not.
    helpers: u64,
}

/// One thread's open calls, the innermost last, in storage that the backend provides.
pub trait ShadowStack: DerefMut<Target = [OpenCall]> {
    /// Adds an innermost call.
    fn push(&mut self, call: OpenCall);
    /// Takes out the innermost call.
    fn pop(&mut self) -> Option<OpenCall>;

    /// The thread begins a call, whose `entry` is made from `begin`. Returns whether that was taken for a helper.
    #[inline]
    fn enter<D>(
        &mut self,
        pairing: &mut Pairing<impl Table<Transfer>, impl Table<Outer<D>>, impl Sink>,
        begin: &Begin,
        entry: Entry<D>,
    ) -> bool {
        let (address, site, file, kiocb) = (begin.frame, begin.kind, begin.file.0, begin.other);
        let writes = entry.attempt.direction == Direction::Write;
        let frame = Frame { address, site, writes, file, kiocb };
        if let Some(depth) = self.iter().position(|open| open.is_over_by(&frame, &entry.attempt)) {
            while let Some(open) = (self.len() > depth).then(|| self.pop()).flatten() {
                open.abandon(pairing);
            }
        }
        let served = self.iter_mut().find(|open| open.is_served_by(&frame));
        let is_helper = served.map(|open| open.helpers += 1).is_some();
        let call = (!is_helper).then(|| pairing.enter(entry));
        self.push(OpenCall { frame, call, helpers: 0 });
        is_helper
    }

    /// The thread's call at `address` returns, which for a copy is two. Those inside it are over.
    #[inline]
    fn exit<D>(
        &mut self,
        pairing: &mut Pairing<impl Table<Transfer>, impl Table<Outer<D>>, impl Sink>,
        address: u64,
        result: i64,
        position: u64,
    ) {
        while let Some(open) = self.last().filter(|open| open.frame.address <= address) {
            if open.frame.address != address {
                open.abandon(pairing);
            } else if let Some(call) = &open.call {
                pairing.exit(call, result, position);
            }
            self.pop();
        }
    }

    /// Returns how many helpers the open calls have had since this was last asked.
    ///
    /// Once any return is lost, an open call may be over, and its helpers calls of their own.
    /// Nothing may ever come to show that, so the backend then counts them as missed.
    fn take_helpers(&mut self) -> u64 {
        self.iter_mut().map(|open| mem::take(&mut open.helpers)).sum()
    }
}

impl OpenCall {
    /// Whether this call must have returned, given that its thread begins the call `next`.
    ///
    /// Kiocbs are reused, so this call's kiocb does not prove `next` a helper. But a helper goes the
    /// same way, and begins within what was asked for unless the filesystem chooses the place.
    #[inline]
    fn is_over_by(&self, next: &Frame, attempt: &Attempt) -> bool {
        let is_other_io = |call: &Call| {
            let own = call.attempt();
            own.direction != attempt.direction
                || (!own.appends && attempt.offset.wrapping_sub(own.offset) > own.requested)
        };
        let frame = &self.frame;
        let are_iters_of_one_file =
            frame.site.is_iter() && next.site.is_iter() && frame.file == next.file;
        frame.is_over_by(next)
            || (are_iters_of_one_file && self.call.as_ref().is_some_and(is_other_io))
    }

    /// Whether a call inside this one only does this one's work.
    #[inline]
    fn is_served_by(&self, inner: &Frame) -> bool {
        let Frame { site, file, writes, .. } = self.frame;
        self.call.is_some() && site.is_iter() && (file, writes) == (inner.file, inner.writes)
    }

    fn abandon<D>(
        &self,
        pairing: &mut Pairing<impl Table<Transfer>, impl Table<Outer<D>>, impl Sink>,
    ) {
        match &self.call {
            Some(call) => pairing.abandon(call),
            None => pairing.sink.miss(1),
        }
        pairing.sink.miss(self.helpers);
    }
}
