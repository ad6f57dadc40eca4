//! The correlator: from the raw records of the hooks to events that name their files and parents.
//!
//! A hook writes down only what it has at hand: that a thread entered `read_iter`, or that a bio at
//! some address completed. This crate works out what happened: that a read of `/data/a` missed the
//! page cache and waited for that bio. It alone classifies, so both backends give the same trace.
//!
//! It is pure. It makes no system call, reads no clock and has no global state: time comes with the
//! records, and whatever else it must know it asks of a [`Resolver`].
//!
//! # Stages
//!
//! ```text
//! a ring per CPU ─► reorder ─► pair ─► name ─► attribute ─► wait ─► emit ─► Sink
//! ```
//!
//! | Stage | Decides | Owns |
//! |---|---|---|
//! | [`Reorder`] | which record is next | the front of each ring, and the clock |
//! | `pair` | which records are one event, and when it ends | all that is in flight |
//! | `name` | what its file, open file and thread are called | the tables of files and handles |
//! | `attribute` | a bio's cause and parent, a read's cache state, the caveats | who read and dirtied what |
//! | `wait` | when a call is off the CPU, for what, and who is to blame | sleeps, locks and everybody's traffic |
//! | `emit` | whether it is wanted, its fields, and when it is written | the reorder buffer and the sink |
//!
//! Whoever holds the rings runs [`Reorder::merge`], and pushes what comes out.
//! [`Correlator::push`] sends each kind of record to a short function in this file, which takes it
//! through the stages that it needs; those for lookups and for locks on files are in files beside it.
//! An event is opened by the record that begins it, and so passes
//! `emit` twice. What a stage learns of a thread, or of a call or bio in flight, is kept with that,
//! so that a record costs one lookup however many stages it passes.
//!
//! # Memory
//!
//! Records can be lost and I/O can hang, so every table has a limit, as a `MAX_` constant beside it.
//! An event that is given up on is counted, in [`Correlator::unpaired`] or [`Correlator::evicted`].
//!
//! # Speed
//!
//! This is the hot path of a recording. A plain read or write, and a direct one's bio, have a fast
//! path at each end, and what that passes through is `#[inline(always)]`.

#![forbid(unsafe_code)]

mod attribute;
mod cache;
mod control;
mod direct_map;
mod emit;
mod file_lock;
mod filter;
mod lookup;
mod name;
mod pair;
mod range;
mod reorder;
mod resolver;
mod threads;
mod wait;

pub use attribute::Traffic;
use attribute::{Attributor, BioOutcome, Owner};
use emit::{Emitter, Span};
pub use filter::Filter;
use iotracer_common::{
    abi::{
        Attribution, Begin, Bio, BioOp, BioProgress, CallFlags, CallKind, Complete, DevT, File,
        FileKey, Marker, MarkerKind, PidTgid, Record, Return, ScheduleStep, Stage, Throttled,
        Uring, User, UserStep,
    },
    tree::transfer::QUEUED,
};
use iotracer_trace::{Field, Op, Sink};
use name::Namer;
use pair::{Access, Actor, BioKey, Call, InflightBio, Pairer, Placement, Role, Syncs};
pub use reorder::{Clock, Reorder};
pub use resolver::{
    BlockedCall, FileUse, Limited, Location, MountPath, ResolvedPath, Resolver, WriteCache,
};
use threads::Threads;
use wait::Waits;

/// Takes records in order of time, and gives events to its sink in order of their start.
pub struct Correlator<S, R> {
    /// What answers its questions.
    pub resolver: R,
    threads: Threads,
    pair: Pairer,
    name: Namer,
    attribute: Attributor,
    /// Only a recording of waits has this stage.
    waits: Option<Box<Waits>>,
    emit: Emitter<S>,
}

/// A record's way through the stages.
impl<S: Sink, R: Resolver> Correlator<S, R> {
    /// Takes in a record. No earlier one may have had a later time.
    #[inline(always)]
    pub fn push(&mut self, time_ns: u64, record: Record) {
        match record {
            Record::Begin(begin) => self.begin_call(time_ns, &begin),
            Record::Return(returned) => self.end_call(time_ns, &returned),
            Record::Complete(end) => self.end_attempt(time_ns, &end),
            Record::Posted(posted) => self.end_transfer(time_ns, posted.kiocb),
            Record::Bio(bio) => self.begin_bio(time_ns, &bio),
            Record::BioProgress(progress) => self.advance_bio(time_ns, &progress),
            Record::Marker(marker) => self.pass_marker(time_ns, &marker),
            Record::Walked(walked) => self.end_walk(&walked),
            Record::Name(name) => self.threads.get(name.thread).announcement.add_name(&name),
            Record::MountPath(path) => {
                self.threads.get(path.thread).announcement.end_mount_path(&path);
            }
            Record::File(file) => self.announce_file(time_ns, &file),
            Record::Freed(freed) => self.free_file(freed.file),
            Record::Uring(uring) => self.step_uring(time_ns, &uring),
            Record::User(user) => self.step_function(time_ns, &user),
            other => self.step_waits(time_ns, &other),
        }
    }

    #[inline(never)]
    fn begin_call(&mut self, time_ns: u64, begin: &Begin) {
        let Self { resolver, threads, name, emit, .. } = self;
        let thread = threads.get(begin.thread);
        thread.task.update((begin.thread, begin.comm, begin.cgroup), resolver, emit);
        thread.task.is_followed = true;
        // Most calls are synchronous reads and writes, with nothing around them to pair with.
        if begin.kind.is_iter()
            && begin.callback == 0
            && !begin.flags.intersects(CallFlags::HAS_PRELUDE | CallFlags::HAS_STACK)
            && thread.calls.is_idle()
            && let Some(names) = name.plain_io(begin)
        {
            let (above, task) = (thread.context(), thread.task.id);
            let span = emit::calls::begin(emit, time_ns, begin, above, task, names);
            return thread.calls.push(Call::new(time_ns, begin, begin.file, span));
        }
        self.begin_any_call(time_ns, begin);
    }

    #[inline(never)]
    fn begin_any_call(&mut self, time_ns: u64, begin: &Begin) {
        if begin.kind.is_by_name() {
            return self.begin_lookup(time_ns, begin);
        }
        let Self { resolver, threads, pair, name, attribute, waits, emit } = self;
        let thread = threads.get(begin.thread);
        let file = name.subject(begin, emit);
        let mut call = Call::new(time_ns, begin, file.key, thread.context());
        let stack = &mut thread.calls;
        let is_named = file.id.is_some() || begin.kind.is_filesystem_sync();
        let placement = pair.place_call(stack, (begin, &mut call), is_named, resolver, emit);
        let is_event = placement == Placement::NewEvent && is_named;
        if is_event && begin.kind.is_filesystem_sync() {
            let caller = (call.access.span, thread.task.id);
            call.access.span =
                emit::calls::begin_filesystem_sync(emit, time_ns, begin, caller, resolver);
        } else if let (true, Some(id)) = (is_event, file.id) {
            let request = pair.urings.adopt(begin, &call, id, &thread.submitter, emit);
            let (above, names) = (request.unwrap_or(call.access.span), name.call(begin, id, emit));
            attribute.begin_call(begin.kind, file.key);
            let span = emit::calls::begin(emit, time_ns, begin, above, thread.task.id, names);
            call.access.span =
                lookup::adopt(&mut thread.lookup, (begin, span), waits.as_deref_mut(), emit);
        }
        match waits {
            Some(waits) if begin.flags.contains(CallFlags::HAS_PRELUDE) && is_event => {
                call.access.span = waits.adopt_prelude(begin.thread, call.access.span, emit);
            }
            Some(waits) => {
                if begin.flags.contains(CallFlags::HAS_PRELUDE) {
                    waits.drop_prelude(begin.thread, emit);
                }
                waits.resume_call(time_ns, (call.access.span, call.is_attempt()), resolver, emit);
            }
            None => {}
        }
        if begin.flags.contains(CallFlags::HAS_STACK) && is_event && call.access.span.id != 0 {
            emit.await_stack(call.access.span);
            resolver.unwind(begin.thread, call.access.span.id);
        }
        pair.push_call(stack, (begin, &call), placement, file.device, emit);
    }

    #[inline(always)]
    fn end_call(&mut self, time_ns: u64, returned: &Return) {
        let Self { resolver, threads, name, attribute, waits, emit, .. } = self;
        let (stack, result) =
            (&mut threads.get(returned.thread).calls, returned.result.cast_signed());
        let Some(access) = stack.plain_io(returned) else {
            return self.end_any_call(time_ns, *returned);
        };
        access.settle(returned);
        attribute.check_direct_io(access, &name.files);
        if let Some(waits) = waits {
            waits.end_call(time_ns, (access.span, false), resolver, emit);
        }
        let cache = attribute.end_io(access, result, &name.files);
        emit::calls::end_io(emit, time_ns, access.span, access.offset, result, cache);
        stack.pop_plain_io();
    }

    #[inline(never)]
    fn end_any_call(&mut self, time_ns: u64, returned: Return) {
        let returned @ &Return { thread, result: register, position, .. } = &returned;
        if self.threads.get(thread).lookup.as_ref().is_some_and(|it| it.returns_by(returned)) {
            self.end_lookup(time_ns, returned);
        }
        let result = register.cast_signed();
        loop {
            let stack = &mut self.threads.get(thread).calls;
            let Some(call) = self.pair.pop_call(stack, returned, &mut self.emit) else { return };
            let Call { kind, kiocb, access, .. } = call;
            if call.role == Role::Own && !call.moves_data() {
                self.end_waits(time_ns, access.span, false);
            }
            let Self { threads, pair, name, attribute, emit, .. } = self;
            match call.role {
                Role::Part => {}
                Role::Attempt { .. } => {
                    let is_pending = pair.transfers.note_return(&call);
                    if result == QUEUED {
                        pair.urings.note_queued(kiocb);
                    } else if is_pending {
                        self.end_attempt(time_ns, &Complete { kiocb, result, position });
                    }
                    if is_pending {
                        self.queue_call(time_ns, thread, &access);
                    }
                }
                // It will complete through a function that is not hooked.
                Role::Own if call.moves_data() && result == QUEUED => emit.abandon(access.span),
                Role::Own if call.moves_data() => {
                    self.end_synchronous_io(time_ns, access, returned);
                }
                Role::Own if kind.is_fault() => {
                    let has_failed = pair::has_fault_failed(register);
                    if kind == CallKind::MakeWritable && !has_failed {
                        attribute.note_dirtied(&access, access.length, &name.files);
                    }
                    emit::calls::end_fault_stage(emit, time_ns, access.span, has_failed);
                    threads.get(thread).calls.end_fault_stage(time_ns, &call, register, emit);
                }
                Role::Own => {
                    let has_failed =
                        emit::calls::end_other(emit, time_ns, access.span, kind, register);
                    if kind == CallKind::Open && has_failed {
                        name.close(call.handle);
                    } else if kind.is_lock() {
                        self.end_file_lock(time_ns, thread);
                    }
                }
            }
        }
    }

    fn end_synchronous_io(&mut self, time_ns: u64, mut access: Access, returned: &Return) {
        let result = returned.result.cast_signed();
        if result > 0 {
            access.settle(returned);
            self.attribute.check_direct_io(&access, &self.name.files);
        } else if access.is_direct()
            && let Some(bio) = self.pair.refused_bio(access.span, self.pair.last_nowait, result)
        {
            self.abandon_bio(bio);
        }
        self.end_waits(time_ns, access.span, false);
        self.end_io(time_ns, &access, result);
    }

    /// An attempt of a transfer is over, by its return or by its completion.
    fn end_attempt(&mut self, time_ns: u64, end: &Complete) {
        let Some(attempt) = self.pair.transfers.end_attempt(end) else { return };
        if attempt.is_last {
            self.end_transfer(time_ns, end.kiocb);
        }
        if end.result < 0
            && let Some(bio) = self.pair.refused_bio(attempt.span, attempt.last_nowait, end.result)
        {
            self.abandon_bio(bio);
        }
    }

    /// There will be no more attempts.
    fn end_transfer(&mut self, time_ns: u64, kiocb: u64) {
        let Some((access, result)) = self.pair.transfers.end(kiocb) else { return };
        self.end_waits(time_ns, access.span, true);
        match result {
            Some(result) => self.end_io(time_ns, &access, result),
            None => self.emit.end(access.span, time_ns, |_| {}),
        }
    }

    /// An attempt has returned, and its transfer may go on.
    fn queue_call(&mut self, time_ns: u64, thread: PidTgid, access: &Access) {
        if let Some(waits) = &mut self.waits {
            let call = (access, &*self.threads.get(thread), &self.name.files);
            waits.queue_call(time_ns, call, &mut self.emit);
        }
    }

    /// A call, or a stage of a fault, is about to end.
    #[inline(always)]
    fn end_waits(&mut self, time_ns: u64, call: Span, is_asynchronous: bool) {
        if let Some(waits) = &mut self.waits {
            waits.end_call(time_ns, (call, is_asynchronous), &mut self.resolver, &mut self.emit);
        }
    }

    #[inline(always)]
    fn end_io(&mut self, time_ns: u64, access: &Access, result: i64) {
        let cache = self.attribute.end_io(access, result, &self.name.files);
        emit::calls::end_io(&mut self.emit, time_ns, access.span, access.offset, result, cache);
    }

    #[inline(never)]
    fn begin_bio(&mut self, time_ns: u64, bio: &Bio) {
        let Self { resolver, threads, emit, .. } = self;
        let thread = threads.get(bio.thread);
        thread.task.update((bio.thread, bio.comm, bio.cgroup), resolver, emit);
        // Each case gets a copy of the code, in which the compiler knows much of the owner.
        match (bio.op, Attributor::plain_direct_io(bio, &mut thread.calls)) {
            (_, None) => self.begin_any_bio(time_ns, bio),
            (BioOp::Read, Some(owner)) => _ = self.begin_owned_bio(time_ns, (bio, Op::Read), owner),
            (_, Some(owner)) => _ = self.begin_owned_bio(time_ns, (bio, Op::Write), owner),
        }
    }

    #[inline(never)]
    fn begin_any_bio(&mut self, time_ns: u64, bio: &Bio) {
        let Self { resolver, threads, pair, name, attribute, emit, .. } = self;
        let op = emit::bios::op(bio);
        // A bio that is no event still shows that an earlier one with its key is over.
        if op == Op::Flush && resolver.write_cache(bio.device) == WriteCache::None {
            return self.abandon_bio(BioKey::of(bio));
        }
        if bio.attribution == Attribution::Device && emit.filter.everything {
            name.device(bio.device, resolver, emit);
        }
        let thread = threads.get(bio.thread);
        let Some(mut owner) = attribute.owner((bio, op), thread, &name.files, &pair.syncs, emit)
        else {
            return self.abandon_bio(BioKey::of(bio));
        };
        let lookup =
            thread.lookup.as_ref().filter(|_| owner.call.is_none() && owner.extent.is_none());
        let is_of_lookup = lookup.inspect(|lookup| owner.call = Some(lookup.span())).is_some();
        let span = self.begin_owned_bio(time_ns, (bio, op), owner);
        if is_of_lookup && let Some(lookup) = &mut self.threads.get(bio.thread).lookup {
            lookup.add_bio(span);
        }
    }

    #[inline(always)]
    fn begin_owned_bio(&mut self, time_ns: u64, (bio, op): (&Bio, Op), owner: Owner) -> Span {
        let Self { resolver, threads, pair, name, attribute, emit, .. } = self;
        let (thread, write_cache) =
            (threads.get(bio.thread), emit::bios::write_cache(bio, op, resolver));
        let above = owner.parent(thread, emit);
        let submission = emit::bios::Submission {
            op,
            write_cache,
            task: thread.task.id,
            file: owner.extent.and_then(|extent| name.file_id(extent.file)),
            offset: owner.offset(),
            cause: owner.cause,
            origin_pid: owner.origin_pid,
        };
        let span = emit::bios::begin(emit, time_ns, bio, above, submission, resolver);
        if !span.is_dropped {
            attribute.check_bio((bio, op), &owner, &name.files, &emit.filter);
        }
        let mut inflight = InflightBio::new(time_ns, bio, span);
        attribute.begin_bio(&mut inflight, &owner, above);
        if let Some(earlier) = pair.push_bio(&thread.calls, inflight) {
            self.end_displaced_bio(earlier, bio);
        }
        if let Some(waits) = &mut self.waits {
            let submitter = (&*self.threads.get(bio.thread), &self.name.files);
            waits.begin_bio(
                (self.pair.bios.get(BioKey::of(bio)), owner.cause),
                submitter,
                &mut self.emit,
            );
        }
        span
    }

    #[inline(always)]
    fn advance_bio(&mut self, time_ns: u64, progress: &BioProgress) {
        // Most bios are issued and done whole, under their own address.
        let Self { pair: Pairer { bios, syncs, .. }, attribute, waits: None, emit, .. } = self
        else {
            return self.advance_any_bio(time_ns, *progress);
        };
        match (bios.whole(progress), progress.stage) {
            (Some(bio), Stage::Issued) => _ = bio.advance(time_ns, progress),
            (Some(bio), Stage::Done) => {
                if bio.advance(time_ns, progress) {
                    close_bio(Some(time_ns), bio, syncs, attribute, emit);
                    bios.remove_whole(progress);
                }
            }
            _ => self.advance_any_bio(time_ns, *progress),
        }
    }

    #[inline(never)]
    fn advance_any_bio(&mut self, time_ns: u64, progress: BioProgress) {
        if progress.stage == Stage::Replaced {
            return self.abandon_bio(BioKey::replaced_by(&progress));
        }
        if self.waits.is_some() && progress.stage == Stage::Issued {
            self.step_waits(time_ns, &Record::BioProgress(progress));
        }
        let is_stacked_on = |upper, lower| self.resolver.is_stacked_on(upper, lower);
        if let Some(bio) = self.pair.bios.advance(time_ns, &progress, is_stacked_on) {
            self.end_bio(Some(time_ns), &bio);
        }
    }

    /// Gives up on the bio with that key, if there is one.
    #[cold]
    fn abandon_bio(&mut self, key: BioKey) {
        if let Some(bio) = self.pair.bios.remove(key) {
            self.end_unseen_bio(&bio);
        }
    }

    /// `next` has taken the key of a bio that was in flight.
    #[cold]
    fn end_displaced_bio(&mut self, mut earlier: InflightBio, next: &Bio) {
        let sector = self.emit.event(earlier.span).and_then(|event| event.get(Field::Sector));
        if earlier.is_resubmitted_as(next) && sector == Some(next.sector) {
            earlier.refuse();
        }
        self.end_unseen_bio(&earlier);
    }

    #[cold]
    fn end_unseen_bio(&mut self, bio: &InflightBio) {
        self.end_bio(None, bio);
    }

    /// Ends a bio's event, at a time if its end was seen.
    #[inline(always)]
    fn end_bio(&mut self, time_ns: Option<u64>, bio: &InflightBio) {
        let Self { pair, attribute, waits, emit, .. } = self;
        if let Some(waits) = waits {
            waits.end_bio(time_ns, (bio.key(), bio.issued_ns.is_some()), emit);
        }
        close_bio(time_ns, bio, &pair.syncs, attribute, emit);
    }

    fn pass_marker(&mut self, time_ns: u64, &Marker { thread: id, kind, value }: &Marker) {
        let thread = self.threads.get(id);
        match kind {
            MarkerKind::CacheMiss | MarkerKind::MaybeInline => {
                let (file, is_inline) = (FileKey(value), kind == MarkerKind::MaybeInline);
                Attributor::note_miss(&mut thread.calls, file, is_inline, &self.name.files);
            }
            MarkerKind::JournalWait => self.pair.syncs.note_journal_wait(id),
            MarkerKind::Operations => thread.announcement.operations = value,
            MarkerKind::OtherNames => self.attribute.note_hard_links(DevT(value as u32)),
            MarkerKind::LockHeld => self.await_file_lock(time_ns, id, value as u32),
            _ => {}
        }
    }

    #[inline(never)]
    fn announce_file(&mut self, time_ns: u64, file: &File) {
        let Self { resolver, threads, name, attribute, emit, .. } = self;
        let thread = threads.get(file.thread);
        let preamble = thread.announcement.end(file);
        if let Some(overlay) = name.announce(time_ns, file, preamble, resolver, emit) {
            // The call that has led to the layer gets the better name too.
            for call in thread.calls.calls().iter().filter(|call| call.access.file == file.overlay)
            {
                if let Some(event) = emit.event(call.access.span) {
                    event.set_file(overlay);
                }
            }
        }
        name.evict(resolver, |key, file| attribute.end_file(key, file));
    }

    fn free_file(&mut self, key: FileKey) {
        if let Some(file) = self.name.remove(key) {
            self.attribute.end_file(key, &file);
        }
    }

    /// Takes a record that only tells of waits.
    #[inline(never)]
    fn step_waits(&mut self, time_ns: u64, record: &Record) {
        let Self { resolver, threads, pair, name, waits: Some(waits), emit, .. } = self else {
            return;
        };
        let mut find_bio = |progress| {
            pair.bios.find(&progress, |upper, lower| resolver.is_stacked_on(upper, lower))
        };
        match record {
            Record::Schedule(record) => {
                let thread = threads.get(record.thread);
                match record.step {
                    ScheduleStep::PreludeBegins => {
                        thread.task.update(
                            (record.thread, record.comm, record.cgroup),
                            resolver,
                            emit,
                        );
                        waits.begin_prelude(time_ns, thread, emit);
                    }
                    ScheduleStep::PreludeDropped => waits.drop_prelude(record.thread, emit),
                    _ => waits.schedule(time_ns, (record, thread, &name.files), resolver, emit),
                }
            }
            Record::KernelStack(stack) => waits.note_stack(stack, resolver),
            Record::Lock(lock) => waits.step_lock(time_ns, lock),
            Record::BioProgress(issued) => {
                find_bio(*issued).into_iter().for_each(|key| waits.issue_bio(time_ns, key, emit));
            }
            &Record::Throttled(Throttled { bio, vector, parent }) => {
                let key = find_bio(BioProgress { bio, vector, parent, ..BioProgress::default() });
                key.into_iter().for_each(|key| waits.throttle_bio(time_ns, key, emit));
            }
            Record::Traffic(traffic) => {
                let path = threads.get(traffic.thread).announcement.take_path(traffic.names);
                waits.note_traffic(time_ns, (traffic, path), resolver);
            }
            Record::Served(served) => waits.note_served(time_ns, served),
            _ => {}
        }
    }

    fn step_uring(&mut self, time_ns: u64, record: &Uring) {
        let Self { resolver, threads, pair, emit, .. } = self;
        let thread = threads.get(record.thread);
        thread.task.update((record.thread, record.comm, record.cgroup), resolver, emit);
        let (task, function) = (thread.task.id, thread.function_context());
        let actor = Actor { submitter: &mut thread.submitter, task, function };
        pair.urings.push(time_ns, record, actor, emit);
    }

    fn step_function(&mut self, time_ns: u64, record: &User) {
        let Self { resolver, threads, emit, .. } = self;
        let thread = threads.get(record.thread);
        thread.functions.unwind(time_ns, record, resolver, emit);
        if record.step == UserStep::Entered {
            thread.task.update((record.thread, record.comm, record.cgroup), resolver, emit);
            thread.task.is_followed = true;
            let function = (record.function, resolver.function_name(record.function));
            let span = emit.begin_function(time_ns, function, thread.context(), thread.task.id);
            thread.functions.push(record, span);
        }
    }
}

/// Takes a bio that is over through the last stages. It has a time if its end was seen.
#[inline(always)]
fn close_bio(
    time_ns: Option<u64>,
    bio: &InflightBio,
    syncs: &Syncs,
    attribute: &mut Attributor,
    emit: &mut Emitter<impl Sink>,
) {
    let outcome = attribute.end_bio(bio, time_ns, syncs, &emit.filter);
    let &InflightBio { span, queued_ns, issued_ns, status, .. } = bio;
    match (outcome, time_ns) {
        (BioOutcome::Cancelled, _) => emit.cancel(span),
        (BioOutcome::Event { .. }, None) => emit.abandon(span),
        (BioOutcome::Event { sync: parent }, Some(time_ns)) => {
            let completion = emit::bios::Completion { queued_ns, issued_ns, status, parent };
            emit::bios::end(emit, time_ns, span, completion);
        }
    }
}
