// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks that follow a call by name while its path is looked up.
//!
//! Which file such a call is on is not known when it begins, so anybody's is written down. If nothing
//! has followed that record by the return, it is [taken back](super::quick). A call that finds its
//! file goes on to a hook of its own. For one that does not, and for `access`, a [`Walked`] record says
//! where the walk has ended.

use super::{
    AtomicWord, Kernel, Ptr, State,
    abi::{self, CallFlags, CallKind, Options, Scalar, Walked, ring::Loss},
    filter::{self, Decide, FilterResult},
    layout as f, mounts, ring,
    set::thread_entry,
    stacks,
    subprograms::{Loop, Registers, Words, registers},
    types::Nameidata,
};

/// Of `enum last_type`: the walk has come to no component yet, or has failed at its last.
const LAST_ROOT: u32 = 1;
/// How much of a name one record holds, and how many records `PATH_MAX` takes.
const NAME_BYTES: u32 = 32;
const MAX_RECORDS: u32 = 4096 / NAME_BYTES;

// A thread's word has these flags, and above them the frame of its call.
/// The end of a walk that fails is to be reported.
const REPORTS_FAILURE: u64 = 1;
/// Likewise of one that succeeds.
const REPORTS_SUCCESS: u64 = 1 << 1;
/// The last report was of a watched file.
const HAS_REPORTED: u64 = 1 << 2;
const FRAME_SHIFT: u32 = 3;

/// The running thread's word, if it is in a call by name.
#[inline(always)]
fn word<K: Kernel>(k: &K) -> Option<&K::Word> {
    let State { lookups, lookup_words, .. } = k.state();
    Some(&lookup_words[lookups.place(thread_entry(k.thread()))? % lookup_words.len()])
}

/// The running thread has just written the beginning of a call by name.
#[inline(always)]
pub(super) fn note_begin(k: impl Kernel, kind: CallKind, frame: u64) {
    ring::expect_room(k, k.state().lookups.insert(thread_entry(k.thread())));
    let reports = match kind {
        CallKind::Access => REPORTS_FAILURE | REPORTS_SUCCESS,
        CallKind::OpenByName | CallKind::StatByName => REPORTS_FAILURE,
        _ => 0,
    };
    if let Some(word) = word(&k) {
        word.store((frame << FRAME_SHIFT) | reports);
    }
}

/// The running thread's call at `frame` returns. Gives whether it is the one by name.
#[inline(always)]
pub(super) fn end(k: impl Kernel, frame: u64) -> bool {
    let is_own =
        word(&k).is_some_and(|it| (it.load() ^ (frame << FRAME_SHIFT)) >> FRAME_SHIFT == 0);
    is_own && k.state().lookups.take(thread_entry(k.thread())).is_some()
}

/// The running thread opens a file, so its walk has not failed.
#[inline(always)]
pub(super) fn on_found(k: impl Kernel) {
    if let Some(word) = word(&k) {
        retract(k, word);
        word.store(word.load() & !REPORTS_FAILURE);
    }
}

/// The kernel may walk a path several times, and only the last counts.
#[inline(always)]
fn retract<K: Kernel>(k: K, word: &K::Word) {
    if word.load() & HAS_REPORTED != 0 {
        word.store(word.load() & !HAS_REPORTED);
        ring::end(k, || Walked { thread: k.thread(), ..Walked::default() });
    }
}

/// A walk has reached its file.
#[inline(always)]
pub fn on_completed(k: impl Kernel, walk: Ptr<Nameidata>) {
    report(k, walk, REPORTS_SUCCESS);
}

/// A walk is over. If it has succeeded, it has given its path away or has opened its file.
#[inline(always)]
pub fn on_terminated(k: impl Kernel, walk: Ptr<Nameidata>) {
    report(k, walk, REPORTS_FAILURE);
}

#[inline(always)]
fn report(k: impl Kernel, walk: Ptr<Nameidata>, outcome: u64) -> Option<()> {
    let word = word(&k).filter(|word| word.load() & outcome != 0)?;
    let dentry = Some(k.read(walk, f::WALK_DENTRY)).filter(|dentry| !dentry.is_null())?;
    mounts::on_mount_used(k, k.read(walk, f::WALK_MOUNT));
    let inode = k.read(dentry, f::D_INODE);
    let file = filter::key_at(k, inode);
    let result = match filter::cached(k, file) {
        None | Some(FilterResult::UnwatchedSoFar) => {
            filter::decide(k, Decide { key: file, inode, dentry, file: Ptr::NULL })
        }
        result => result,
    };
    if result != Some(FilterResult::Watched) {
        retract(k, word);
        return None;
    }
    word.store(word.load() | HAS_REPORTED);
    let flags = if k.has(Options::STACKS) { stacks::sample(k) } else { CallFlags::EMPTY };
    let mut rest = WriteRest { at: Ptr::NULL, records: 0 };
    if outcome == REPORTS_FAILURE {
        rest = WriteRest { at: k.read(walk, f::WALK_LAST), ..rest }.iterate(k, MAX_RECORDS);
    }
    if rest.at.is_null() {
        let (may_be_stale, names) = (k.read(walk, f::WALK_LAST_TYPE) == LAST_ROOT, rest.records);
        ring::begin(k, || Walked { thread: k.thread(), file, may_be_stale, flags, names });
    } else {
        ring::lose(k, Loss::Buffer);
    }
    Some(())
}

registers! {
    /// A copy of what is left of the path that a walk was given.
    pub(super) struct WriteRest {
        /// Null once all is written.
        at: Ptr<u64>;
        records: u32;
    }
}

/// Whether any of its bytes is 0.
#[inline(always)]
fn has_nul(word: u64) -> bool {
    word.wrapping_sub(0x0101_0101_0101_0101) & !word & 0x8080_8080_8080_8080 != 0
}

impl Loop for WriteRest {
    #[inline(always)]
    fn step(&mut self, k: impl Kernel) -> bool {
        let after =
            |word, start| if has_nul(word) { 0 } else { k.read_word(self.at.byte_add(start)) };
        let first = k.read_word(self.at);
        let second = after(first, 8);
        let third = after(second, 16);
        let bytes = [first, second, third, after(third, 24)];
        let is_last = has_nul(bytes[3]);
        let (rest, index) = (NAME_BYTES + u32::from(!is_last), self.records);
        if !ring::describe(k, abi::Name { thread: k.thread(), rest, index, bytes }) {
            return false;
        }
        self.records = index.wrapping_add(1);
        self.at = if is_last { Ptr::NULL } else { self.at.byte_add(NAME_BYTES.into()) };
        !is_last
    }
}
