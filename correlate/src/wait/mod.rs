//! The stage that says where a call's time has gone, in a recording of waits.
//!
//! ```text
//!            slept            woken              resumed
//! running ──────────► asleep ───────► runnable ──────────► running
//!    │ └──────────── preempted ──────────▲
//!    └── an attempt returns ──► queued ──► the next attempt, or the end
//! ```
//!
//! All but running is a [`Stretch`], which becomes one or more events of the WAIT level. What is left
//! of the call's duration is its CPU time.
//!
//! | Module | Says |
//! |---|---|
//! | [`functions`] | what a kernel stack means |
//! | [`bios`] | how far the call's own bios have come |
//! | [`locks`], [`neighbours`] | who has held a lock, and whose traffic has filled a device |
//! | [`blame`] | what the events of a stretch are, from all those |
//! | [`prelude`] | whether a wait before any call was the beginning of one |

mod bios;
mod blame;
mod functions;
mod locks;
mod neighbours;
mod prelude;
mod stretch;

use crate::{
    Resolver,
    emit::{Emitter, Span},
    name::Files,
    pair::{Access, BioKey},
    threads::Thread,
};
use bios::OwnBio;
use blame::{Blame, Sleep};
use functions::{Functions, Place};
use iotracer_common::abi::{
    DevT, FileKey, KernelStack, Lock, LockStep, PidTgid, Schedule, ScheduleStep, Served, Traffic,
};
use iotracer_trace::{FileId, Sink};
use locks::{Awaited, Suspect};
use prelude::Prelude;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::path::PathBuf;
use stretch::{BioCounts, Part, State, Stretch};

/// A wait that has lasted so long is described as it stands, before it is written unfinished.
const OVERDUE_NS: u64 = 250_000_000;
/// A thread that began to wait for a lock so long ago, and is running, has got it.
const LOCK_TIMEOUT_NS: u64 = 60_000_000_000;

#[derive(Default)]
pub(crate) struct Waits {
    /// By the id of their events: the calls that have had a bio or a wait.
    callers: FxHashMap<u64, Caller>,
    sleepers: FxHashMap<PidTgid, Sleeper>,
    bios: FxHashMap<BioKey, OwnBio>,
    functions: Functions,
    blame: Blame,
}

/// A call, as far as its waits need it.
struct Caller {
    span: Span,
    thread: PidTgid,
    cgroup: u64,
    file: FileKey,
    file_id: Option<FileId>,
    /// The device of its file's superblock, and that of its last bio.
    filesystem: DevT,
    device: Option<DevT>,
    is_direct: bool,
    /// Its last bio is of the journal, as when a sync writes the log of btrfs.
    is_committing: bool,
    bios: BioCounts,
    /// When it first slept with a bio queued, unless any of its bios has moved on since.
    queued_since_ns: Option<u64>,
    /// Its waits that are over, unless a record of one is missing.
    waited_ns: Option<u64>,
    stretch: Option<Stretch>,
}

/// A thread that is, or lately was, in the middle of something.
#[derive(Default)]
struct Sleeper {
    /// The ids of the calls that it is off the CPU in. One can be inside another.
    calls: SmallVec<[u64; 2]>,
    /// Its bios that fill the page cache.
    reads: BioCounts,
    lock: Option<Awaited>,
    place: Option<Place>,
    /// Who has woken it last, since it was last resumed.
    waker: Option<Suspect>,
    prelude: Option<Prelude>,
}

impl Caller {
    fn new(span: Span, thread: &Thread) -> Self {
        Self {
            span,
            thread: thread.id,
            cgroup: thread.task.cgroup(),
            file: FileKey::NONE,
            file_id: None,
            filesystem: DevT::default(),
            device: None,
            is_direct: false,
            is_committing: false,
            bios: BioCounts::default(),
            queued_since_ns: None,
            waited_ns: Some(0),
            stretch: None,
        }
    }

    /// Goes off the CPU, or on to another state there.
    fn enter(&mut self, time_ns: u64, state: State, emit: &mut Emitter<impl Sink>) {
        if self.stretch.as_mut().is_none_or(|stretch| stretch.changes_with(state)) {
            let part = Part { span: emit.begin_wait(time_ns, self.span), start_ns: time_ns, state };
            match &mut self.stretch {
                Some(stretch) => stretch.parts.push(part),
                none => *none = Some(Stretch::new(part)),
            }
        }
    }

    fn withdraw_stretch(&self, emit: &mut Emitter<impl Sink>) {
        self.stretch.iter().flat_map(|it| &it.parts).for_each(|part| emit.withdraw(part.span));
    }

    /// Gives up on a stretch whose end has not been seen.
    fn lose_stretch(&mut self, emit: &mut Emitter<impl Sink>) {
        if self.stretch.is_some() {
            self.withdraw_stretch(emit);
            (self.stretch, self.waited_ns) = (None, None);
            emit.count_unpaired(1);
        }
    }
}

impl Waits {
    fn caller(
        &mut self,
        access: &Access,
        thread: &Thread,
        files: &Files,
        emit: &mut Emitter<impl Sink>,
    ) -> &mut Caller {
        let caller =
            self.callers.entry(access.span.id).or_insert_with(|| Caller::new(access.span, thread));
        // The next attempt can be another thread's, and a prelude has had no file.
        if (caller.thread, caller.file) != (thread.id, access.file) {
            (caller.thread, caller.file, caller.is_direct) =
                (thread.id, access.file, access.is_direct());
            caller.file_id = emit.event(access.span).and_then(|event| event.file_id());
            caller.filesystem = files.get(access.file).map(|file| file.device).unwrap_or_default();
        }
        caller
    }

    /// Takes in what the scheduler does with `thread`, other than beginning or dropping a prelude.
    pub(crate) fn schedule(
        &mut self,
        time_ns: u64,
        (record, thread, files): (&Schedule, &Thread, &Files),
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        if matches!(record.step, ScheduleStep::Slept | ScheduleStep::Preempted) {
            return self.switch_out(
                time_ns,
                record.step == ScheduleStep::Slept,
                (thread, files),
                emit,
            );
        }
        let Some(sleeper) = self.sleepers.get_mut(&thread.id) else { return };
        if record.step == ScheduleStep::Woken {
            sleeper.waker = Some(Suspect::new(record.running, record.comm));
            for call in &sleeper.calls {
                self.callers
                    .get_mut(call)
                    .into_iter()
                    .for_each(|it| it.enter(time_ns, State::Runnable, emit));
            }
            return;
        }
        for call in sleeper.calls.clone() {
            self.settle(call, time_ns, true, resolver, emit);
        }
        let sleeper = self.sleepers.entry(thread.id).or_default();
        (sleeper.place, sleeper.waker) = (None, None);
        sleeper.calls.clear();
    }

    fn switch_out(
        &mut self,
        time_ns: u64,
        is_asleep: bool,
        (thread, files): (&Thread, &Files),
        emit: &mut Emitter<impl Sink>,
    ) {
        let mut calls = SmallVec::<[u64; 2]>::new();
        for call in thread.calls.calls() {
            // An asynchronous call can be over before it has returned.
            if emit.event(call.access.span).is_some() && !calls.contains(&call.access.span.id) {
                calls.push(self.caller(&call.access, thread, files, emit).span.id);
            }
        }
        if calls.is_empty() && !self.sleepers.contains_key(&thread.id) {
            return;
        }
        let sleeper = self.sleepers.entry(thread.id).or_default();
        calls.extend(sleeper.prelude.as_ref().map(|prelude| prelude.span().id));
        for call in &calls {
            let Some(caller) = self.callers.get_mut(call) else { continue };
            caller.lose_stretch(emit);
            let state =
                if is_asleep { caller.bios.state_with(sleeper.reads) } else { State::Runnable };
            caller.enter(time_ns, state, emit);
        }
        (sleeper.calls, sleeper.place, sleeper.waker) = (calls, None, None);
    }

    pub(crate) fn note_stack(&mut self, stack: &KernelStack, resolver: &mut impl Resolver) {
        if let Some(sleeper) =
            self.sleepers.get_mut(&stack.thread).filter(|it| !it.calls.is_empty())
        {
            sleeper.place = self.functions.place(&stack.frames, resolver);
        }
    }

    pub(crate) fn step_lock(&mut self, time_ns: u64, record: &Lock) {
        let locks = &mut self.blame.locks;
        match record.step {
            LockStep::Awaited => {
                self.sleepers.entry(record.thread).or_default().lock =
                    Some(locks.begin(time_ns, record));
            }
            LockStep::Left => self.sleepers.entry(record.thread).or_default().lock = None,
            LockStep::Acquired => locks.note_holder(time_ns, record),
            LockStep::Frozen => locks.note_freeze(record),
        }
    }

    /// `path` is that of the record's file in its filesystem, if that has come with it.
    pub(crate) fn note_traffic(
        &mut self,
        time_ns: u64,
        (record, path): (&Traffic, Option<PathBuf>),
        resolver: &mut impl Resolver,
    ) {
        self.blame.neighbours.add(time_ns, record, path, resolver);
    }

    pub(crate) fn note_served(&mut self, time_ns: u64, record: &Served) {
        self.blame.neighbours.note_served(time_ns, record);
    }

    /// An attempt of an asynchronous call has returned, and the call goes on without a thread.
    pub(crate) fn queue_call(
        &mut self,
        time_ns: u64,
        (access, thread, files): (&Access, &Thread, &Files),
        emit: &mut Emitter<impl Sink>,
    ) {
        if emit.event(access.span).is_some() {
            let caller = self.caller(access, thread, files, emit);
            caller.lose_stretch(emit);
            caller.enter(time_ns, caller.bios.state_with(BioCounts::default()), emit);
        }
    }

    /// A call gets a thread again, or ends.
    pub(crate) fn resume_call(
        &mut self,
        time_ns: u64,
        (call, is_asynchronous): (Span, bool),
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        if is_asynchronous {
            self.settle(call.id, time_ns, true, resolver, emit);
        } else if let Some(caller) = self.callers.get_mut(&call.id) {
            caller.lose_stretch(emit);
        }
    }

    /// A call ends, or a stage of it does. Gives it its CPU time.
    #[inline(always)]
    pub(crate) fn end_call(
        &mut self,
        time_ns: u64,
        ended @ (call, _): (Span, bool),
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        if self.callers.contains_key(&call.id) {
            self.end_caller(time_ns, ended, resolver, emit);
        } else {
            emit.set_cpu_time(call, time_ns, 0);
        }
    }

    /// [`Waits::end_call`] for one that has had a bio or a wait.
    #[inline(never)]
    fn end_caller(
        &mut self,
        time_ns: u64,
        ended @ (call, _): (Span, bool),
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        self.resume_call(time_ns, ended, resolver, emit);
        let caller = self.callers.get(&call.id);
        if let Some(sleeper) = caller.and_then(|caller| self.sleepers.get_mut(&caller.thread)) {
            sleeper.calls.retain(|id| *id != call.id);
        }
        if let Some(waited_ns) = caller.map_or(Some(0), |caller| caller.waited_ns) {
            emit.set_cpu_time(call, time_ns, waited_ns);
        }
    }

    /// Makes waits of a call's stretch up to `now_ns`. Unless it `is_over`, the last stays open.
    fn settle(
        &mut self,
        call: u64,
        now_ns: u64,
        is_over: bool,
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        let Some(caller) = self.callers.get_mut(&call) else { return };
        let Some(mut stretch) = caller.stretch.take() else { return };
        let mut sleeper =
            self.sleepers.get_mut(&caller.thread).filter(|it| it.calls.contains(&call));
        let (state, times) =
            (stretch.last().state, [stretch.start_ns, stretch.sleep_end_ns(now_ns)]);
        if stretch.parts.iter().all(|part| matches!(part.state, State::Queued | State::Runnable))
            && stretch.parts[0].state == State::Queued
        {
            caller.queued_since_ns.get_or_insert(stretch.start_ns);
        }
        let place = sleeper.as_ref().and_then(|sleeper| sleeper.place.as_ref());
        let sleep = Sleep { caller, sleeper: sleeper.as_deref(), place, times };
        let waits = stretch.join(sleep.reason(), now_ns, |spare| emit.withdraw(spare));
        let ended = &waits[..waits.len() - usize::from(!is_over)];
        let call = caller.span;
        self.blame.describe(&sleep, &waits, (resolver, emit), |wait, description, emit| {
            emit.describe_wait(wait.first.span, call, &description);
        });

        let mut prelude = sleeper.as_mut().and_then(|sleeper| sleeper.prelude.as_mut());
        for wait in ended {
            caller.waited_ns = caller.waited_ns.map(|ns| ns + (wait.end_ns - wait.first.start_ns));
            emit.update(wait.first.span, wait.end_ns, |_| {});
            match prelude.as_mut().filter(|prelude| prelude.span().id == call.id) {
                Some(prelude) => {
                    prelude.waits.push(wait.first.span);
                    prelude.last_ns = prelude.last_ns.and(Some(wait.end_ns));
                }
                None => emit.release(wait.first.span),
            }
        }
        if let Some(last) = waits.get(ended.len()) {
            stretch.parts.push(Part { state, ..last.first });
            caller.stretch = Some(Stretch { described_ns: now_ns, ..stretch });
        }
    }

    /// Describes the stretches that go on, if `is_due` for when their last part began and when they
    /// were last described.
    fn describe_ongoing(
        &mut self,
        now_ns: u64,
        is_due: impl Fn(u64, u64) -> bool,
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        let due = self.callers.values().filter_map(|caller| {
            let stretch = caller.stretch.as_ref()?;
            let is_due =
                stretch.parts.iter().any(|part| is_due(part.start_ns, stretch.described_ns));
            is_due.then_some((caller.span.id, caller.thread))
        });
        for (call, thread) in due.collect::<Vec<_>>() {
            if let Some(sleeper) =
                self.sleepers.get_mut(&thread).filter(|it| it.calls.contains(&call))
            {
                if sleeper.place.is_none() && sleeper.waker.is_none() {
                    sleeper.place = Place::of_names(&resolver.kernel_stack(thread));
                }
                self.confirm_prelude(thread, resolver, emit);
            }
            self.settle(call, now_ns, false, resolver, emit);
        }
    }

    /// Describes what is about to be written unfinished, and forgets what is over.
    pub(crate) fn advance(
        &mut self,
        now_ns: u64,
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        self.expire_preludes(Some(now_ns), emit);
        self.callers.retain(|_, caller| {
            let is_open = emit.event(caller.span).is_some();
            if !is_open {
                caller.withdraw_stretch(emit);
            }
            is_open
        });
        self.sleepers.retain(|_, sleeper| {
            sleeper.calls.retain(|call| self.callers.contains_key(call));
            // The record that it has stopped waiting for a lock may have been lost.
            let is_asleep = !sleeper.calls.is_empty();
            sleeper.lock.take_if(|lock| !is_asleep && now_ns > lock.since_ns + LOCK_TIMEOUT_NS);
            is_asleep
                || sleeper.reads != BioCounts::default()
                || sleeper.lock.is_some()
                || sleeper.prelude.is_some()
        });
        self.blame.locks.retain(self.sleepers.values().filter_map(|sleeper| sleeper.lock));
        let is_due =
            |start_ns, described_ns| start_ns >= described_ns && now_ns > start_ns + OVERDUE_NS;
        self.describe_ongoing(now_ns, is_due, resolver, emit);
    }

    /// Has culprits and their files defined again when they are next named.
    pub(crate) fn forget_definitions(&mut self) {
        self.blame.forget_definitions();
    }

    /// The recording ends at `now_ns`.
    pub(crate) fn finish(
        &mut self,
        now_ns: u64,
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        self.advance(now_ns, resolver, emit);
        self.describe_ongoing(now_ns, |_, _| true, resolver, emit);
        self.expire_preludes(None, emit);
    }
}
