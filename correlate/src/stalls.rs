//! Telling what hangs from what has ended unseen.
//!
//! An event that stays open is reported as hanging. But once the end of any event has been lost, an
//! earlier one may only seem to, and then it stays open only if the machine bears that out.

use super::{Correlator, Resolver};
use iotracer_common::raw::halves;
use iotracer_trace::Sink;
use rustc_hash::{FxHashMap, FxHashSet};

impl<S: Sink, W: Resolver> Correlator<S, W> {
    /// Gives up on what began before `before_ns` and shows no sign of going on.
    pub fn abandon_stale(&mut self, before_ns: u64) {
        let mut busy = FxHashMap::default();
        let mut is_busy = |device| {
            *busy
                .entry(device)
                .or_insert_with(|| self.resolver.may_be_busy(iotracer_common::abi::DevT(device)))
        };
        let ended =
            self.flights.iter().filter(|bio| bio.queued_ns < before_ns && !is_busy(bio.device));
        for key in ended.map(|bio| bio.key()).collect::<Vec<_>>() {
            self.abandon_bio(key);
        }

        let (mut calls, mut kiocbs) = (Vec::new(), FxHashSet::default());
        for thread in self.threads.iter_mut() {
            let is_old = thread.calls.last().is_some_and(|call| call.access.time_ns < before_ns);
            if is_old && !self.resolver.may_be_in_call(halves(thread.id).1) {
                calls.extend(thread.calls.drain(..).map(|call| (thread.id, call)));
            }
            kiocbs.extend(thread.calls.iter().map(|call| call.kiocb));
        }
        calls.iter().for_each(|(thread, call)| self.abandon_call(*thread, call));

        let owners: FxHashSet<_> = self.flights.iter().map(|bio| bio.owner).collect();
        let ended = self.transfers.extract_if(|kiocb, pending| {
            let (access, file) = (&pending.access, self.files.get(pending.access.file));
            access.time_ns < before_ns
                && file.is_some_and(|file| file.on_device)
                && !(kiocbs.contains(kiocb) || owners.contains(&access.link.parent))
        });
        for (_, pending) in ended.collect::<Vec<_>>() {
            self.finish_transfer(&pending, None);
        }
    }

    /// Ends the functions of the threads that have exited inside them.
    pub(super) fn release_exited(&mut self) {
        for thread in self.threads.iter_mut().filter(|thread| !thread.frames.is_empty()) {
            if !self.resolver.may_be_alive(halves(thread.id).1) {
                thread.frames.drain(..).for_each(|frame| self.out.release(frame.link));
            }
        }
    }
}
