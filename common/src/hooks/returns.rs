// SPDX-License-Identifier: GPL-2.0-or-later

//! Matching a call's return with its entry, for a backend that hears of every return and can miss
//! either.
//!
//! The kernel skips an eBPF program that is already running on its CPU. If one call's return and the
//! next one's entry are both skipped, the second's return finds the first's entry in its place on the
//! stack. A backend that knows that it has missed an entry must not pass that call's return on. For
//! those that cannot know, a read or write must also end where its entry says that it should.

use super::{
    Arguments, AtomicWord, Kernel,
    abi::{CallKind, ring::Loss},
    calls::{self, Pending},
    layout as f, ring,
    set::Set,
    types::{IocbFlags, Kiocb},
};

const WAYS: usize = 4;
const BUCKETS: usize = 1 << 14;

/// The calls whose return is awaited. It begins as zeroes.
#[repr(C)]
pub struct Returns<W> {
    frames: Set<W, WAYS, BUCKETS>,
    /// For each slot of `frames`: twice the offset of a read or write, plus 1 if the call is busy.
    words: [W; WAYS * BUCKETS],
}

impl<W: AtomicWord> Returns<W> {
    /// Takes out the call at `frame`, with its word.
    #[inline(always)]
    fn take(&self, frame: u64) -> Option<(Pending, u64)> {
        let place = self.frames.place(frame)?;
        let word = self.words[place % self.words.len()].load();
        self.frames.vacate(place);
        Some((Pending { busy: word & 1 != 0 }, word))
    }

    /// Runs the hook at a call's entry. `frame` is an address on the stack, which its return has too.
    /// Gives whether that return is awaited.
    #[inline(always)]
    pub fn enter<K: Kernel<Word = W>>(
        &self,
        k: K,
        kind: CallKind,
        frame: u64,
        arguments: &impl Arguments<K>,
    ) -> bool {
        if kind.has_return() {
            if let Some((skipped, _)) = self.take(frame) {
                calls::abandon(k, skipped);
            }
        }
        let pending = calls::on_entry(k, kind, frame, arguments);
        let Some(pending) = pending.filter(|_| kind.has_return()) else { return false };
        let Some(place) = self.frames.claim(frame) else {
            calls::abandon(k, pending);
            ring::lose(k, Loss::Table);
            return false;
        };
        let offset =
            if kind.is_iter() { k.load(arguments.trusted::<Kiocb>(0), f::KI_POS) } else { 0 };
        self.words[place % self.words.len()].store((offset << 1) | u64::from(pending.busy));
        true
    }

    /// Runs the hook at a call's return. One that is another call's is dropped, so that user space
    /// counts the first as unpaired.
    #[inline(always)]
    pub fn leave<K: Kernel<Word = W>>(
        &self,
        k: K,
        kind: CallKind,
        frame: u64,
        arguments: &impl Arguments<K>,
    ) {
        let Some((pending, word)) = self.take(frame) else { return };
        let (result, mut position) = (arguments.result().unwrap_or(0), 0);
        // A call that returns a count was not queued, so its kiocb is still there.
        if kind.is_iter() && result as i64 > 0 {
            let kiocb = arguments.trusted::<Kiocb>(0);
            position = k.load(kiocb, f::KI_POS);
            // Some files have no position to move.
            let began_at = |offset: u64| (offset << 1) ^ word <= 1;
            if !(began_at(position.wrapping_sub(result))
                || began_at(position)
                || k.load(kiocb, f::KI_FLAGS).contains(IocbFlags::APPEND))
            {
                return calls::abandon(k, pending);
            }
        }
        let position = if kind == CallKind::Write { position } else { 0 };
        calls::on_return(k, pending, frame, result, position);
    }
}
