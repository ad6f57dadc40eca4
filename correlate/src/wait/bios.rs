//! How far the bios of each call have come, which is what it waits for while it sleeps on I/O.

use super::{Caller, Waits, stretch::State};
use crate::{
    emit::Emitter,
    name::Files,
    pair::{BioKey, InflightBio},
    threads::Thread,
};
use iotracer_common::abi::PidTgid;
use iotracer_trace::{Cause, Sink};

pub(super) struct OwnBio {
    /// The id of its call, or 0.
    call: u64,
    /// The thread whose later calls it is read ahead for, if it fills the page cache.
    reader: Option<PidTgid>,
    state: State,
}

impl Waits {
    /// `thread` has submitted a bio.
    #[inline(never)]
    pub(crate) fn begin_bio(
        &mut self,
        (bio, cause): (Option<&InflightBio>, Option<Cause>),
        (thread, files): (&Thread, &Files),
        emit: &mut Emitter<impl Sink>,
    ) {
        let Some(bio) = bio else { return };
        let own = thread.calls.calls().iter().find(|call| call.access.span.id == bio.owner);
        let caller = match own.filter(|_| bio.owner != 0) {
            Some(call) => Some(self.caller(&call.access, thread, files, emit)),
            None => self.callers.get_mut(&bio.owner),
        };
        let call = caller.map_or(0, |caller: &mut Caller| {
            (caller.device, caller.is_committing) =
                (Some(bio.device), cause == Some(Cause::Journal));
            caller.span.id
        });
        let reader = (!bio.fill.file.is_none()).then_some(thread.id);
        if call != 0 || reader.is_some() {
            self.bios.insert(bio.key(), OwnBio { call, reader, state: State::Idle });
            // A flush is never in a request.
            let state = if bio.size == 0 { State::InDevice } else { State::Queued };
            self.shift_bio(bio.queued_ns, bio.key(), state, emit);
        }
    }

    pub(crate) fn issue_bio(&mut self, time_ns: u64, key: BioKey, emit: &mut Emitter<impl Sink>) {
        self.shift_bio(time_ns, key, State::InDevice, emit);
    }

    pub(crate) fn throttle_bio(
        &mut self,
        time_ns: u64,
        key: BioKey,
        emit: &mut Emitter<impl Sink>,
    ) {
        self.shift_bio(time_ns, key, State::Throttled, emit);
    }

    /// A bio is over, at a time if its end was seen.
    #[inline(never)]
    pub(crate) fn end_bio(
        &mut self,
        time_ns: Option<u64>,
        (key, was_issued): (BioKey, bool),
        emit: &mut Emitter<impl Sink>,
    ) {
        let Some(&OwnBio { call, .. }) = self.bios.get(&key) else { return };
        // A driver that takes bios and no requests has had it from the start.
        if !was_issued
            && let Some(stretch) = self.callers.get_mut(&call).and_then(|it| it.stretch.as_mut())
            && stretch.last().state == State::Queued
        {
            stretch.last().state = State::InDevice;
        }
        match time_ns {
            Some(time_ns) => self.shift_bio(time_ns, key, State::Idle, emit),
            None => drop(self.count_bio(key, State::Idle)),
        }
        self.bios.remove(&key);
    }

    /// Moves a bio to another state in the counts. Returns its call and its reader.
    fn count_bio(&mut self, key: BioKey, to: State) -> Option<(u64, Option<PidTgid>)> {
        let bio = self.bios.get_mut(&key).filter(|bio| bio.state != to)?;
        let from = std::mem::replace(&mut bio.state, to);
        if let Some(caller) = self.callers.get_mut(&bio.call) {
            caller.bios.shift(from, to);
            caller.queued_since_ns = None;
        }
        if let Some(reader) = bio.reader {
            self.sleepers.entry(reader).or_default().reads.shift(from, to);
        }
        Some((bio.call, bio.reader))
    }

    fn shift_bio(&mut self, time_ns: u64, key: BioKey, to: State, emit: &mut Emitter<impl Sink>) {
        let Some((call, reader)) = self.count_bio(key, to) else { return };
        let asleep =
            reader.and_then(|reader| self.sleepers.get(&reader)).map(|it| it.calls.clone());
        for call in asleep.into_iter().flatten().chain([call]) {
            if let Some(caller) = self.callers.get_mut(&call).filter(|it| it.stretch.is_some()) {
                let sleeper =
                    self.sleepers.get(&caller.thread).filter(|it| it.calls.contains(&call));
                let state = caller.bios.state_with(sleeper.map(|it| it.reads).unwrap_or_default());
                caller.enter(time_ns, state, emit);
            }
        }
    }
}
