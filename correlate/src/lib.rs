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
//! a ring per CPU ─► reorder ─► pair ─► name ─► attribute ─► emit ─► Sink
//! ```
//!
//! | Stage | Decides | Owns |
//! |---|---|---|
//! | [`Reorder`] | which record is next | the front of each ring, and the clock |
//! | `pair` | which records are one event, and when it ends | all that is in flight |
//! | `name` | what its file, open file and thread are called | the tables of files and handles |
//! | `attribute` | a bio's cause and parent, a read's cache state, the caveats | who read and dirtied what |
//! | `emit` | whether it is wanted, its fields, and when it is written | the reorder buffer and the sink |
//!
//! Whoever holds the rings runs [`Reorder::merge`], and pushes what comes out.
//! [`Correlator::push`] sends each kind of record to a short function in this file, which takes it
//! through the stages that it needs. An event is opened by the record that begins it, and so passes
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
//! This is the hot path of a recording. A plain read or write has a fast path at each end, and what
//! that passes through is `#[inline(always)]`.

#![forbid(unsafe_code)]

mod attribute;
mod cache;
mod direct_map;
mod emit;
mod filter;
mod name;
mod pair;
mod range;
mod reorder;
mod resolver;
mod threads;

pub use attribute::Traffic;
use attribute::{Attributor, BioOutcome};
use emit::Emitter;
pub use filter::Filter;
use iotracer_common::{
    abi::{
        Begin, Bio, BioProgress, CallKind, Complete, DevT, File, FileKey, Marker, MarkerKind,
        Record, Return, Stage, Uring, User, UserStep,
    },
    tree::transfer::QUEUED,
};
use iotracer_trace::{Op, Sink};
use name::Namer;
use pair::{Access, Actor, BioKey, Call, InflightBio, Pairer, Placement, Role};
pub use reorder::{Clock, Reorder};
pub use resolver::{FileUse, Location, MountPath, ResolvedPath, Resolver, WriteCache};
use threads::Threads;

/// Takes records in order of time, and gives events to its sink in order of their start.
pub struct Correlator<S, R> {
    /// What answers its questions.
    pub resolver: R,
    threads: Threads,
    pair: Pairer,
    name: Namer,
    attribute: Attributor,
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
            Record::Marker(marker) => self.pass_marker(&marker),
            Record::Name(name) => self.threads.get(name.thread).announcement.add_name(&name),
            Record::MountPath(path) => {
                self.threads.get(path.thread).announcement.end_mount_path(&path);
            }
            Record::File(file) => self.announce_file(time_ns, &file),
            Record::Freed(freed) => self.free_file(freed.file),
            Record::Uring(uring) => self.step_uring(time_ns, &uring),
            Record::User(user) => self.step_function(time_ns, &user),
            _ => {}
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
        let Self { resolver, threads, pair, name, attribute, emit } = self;
        let thread = threads.get(begin.thread);
        let file = name.subject(begin, emit);
        let mut call = Call::new(time_ns, begin, file.key, thread.context());
        let stack = &mut thread.calls;
        let placement =
            pair.place_call(stack, (begin, &mut call), file.id.is_some(), resolver, emit);
        if let (Placement::NewEvent, Some(id)) = (placement, file.id) {
            let request = pair.urings.adopt(begin, &call, id, &thread.submitter, emit);
            let (above, names) = (request.unwrap_or(call.access.span), name.call(begin, id, emit));
            attribute.begin_call(begin.kind, file.key);
            call.access.span =
                emit::calls::begin(emit, time_ns, begin, above, thread.task.id, names);
        }
        pair.push_call(stack, (begin, &call), placement, file.device, emit);
    }

    #[inline(always)]
    fn end_call(&mut self, time_ns: u64, returned: &Return) {
        let stack = &mut self.threads.get(returned.thread).calls;
        let Some(&access) = stack.plain_io(returned) else {
            return self.end_any_call(time_ns, returned);
        };
        stack.pop_plain_io();
        self.end_synchronous_io(time_ns, access, returned);
    }

    #[inline(never)]
    fn end_any_call(&mut self, time_ns: u64, returned: &Return) {
        let &Return { thread, result: register, position, .. } = returned;
        let result = register.cast_signed();
        loop {
            let Self { threads, pair, name, attribute, emit, .. } = self;
            let stack = &mut threads.get(thread).calls;
            let Some(call) = pair.pop_call(stack, returned, emit) else { return };
            let Call { kind, kiocb, access, .. } = call;
            match call.role {
                Role::Part => {}
                Role::Attempt { .. } => {
                    let is_pending = pair.transfers.note_return(&call);
                    if result == QUEUED {
                        pair.urings.note_queued(kiocb);
                    } else if is_pending {
                        self.end_attempt(time_ns, &Complete { kiocb, result, position });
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
                    stack.end_fault_stage(time_ns, &call, register, emit);
                }
                Role::Own => {
                    let has_failed =
                        emit::calls::end_other(emit, time_ns, access.span, kind, register);
                    if kind == CallKind::Open && has_failed {
                        name.close(call.handle);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn end_synchronous_io(&mut self, time_ns: u64, mut access: Access, returned: &Return) {
        let result = returned.result.cast_signed();
        if access.appends() && result > 0 {
            access.offset = returned.position.wrapping_sub(returned.result);
        }
        if access.is_direct() {
            if result > 0 {
                self.attribute.check_direct_io(&access, &self.name.files);
            } else if let Some(bio) =
                self.pair.refused_bio(access.span, self.pair.last_nowait, result)
            {
                self.abandon_bio(bio);
            }
        }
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
        match self.pair.transfers.end(kiocb) {
            Some((access, Some(result))) => self.end_io(time_ns, &access, result),
            Some((access, None)) => self.emit.end(access.span, time_ns, |_| {}),
            None => {}
        }
    }

    #[inline(always)]
    fn end_io(&mut self, time_ns: u64, access: &Access, result: i64) {
        let cache = self.attribute.end_io(access, result, &self.name.files);
        emit::calls::end_io(&mut self.emit, time_ns, access.span, access.offset, result, cache);
    }

    #[inline(never)]
    fn begin_bio(&mut self, time_ns: u64, bio: &Bio) {
        let Self { resolver, threads, pair, name, attribute, emit } = self;
        let op = emit::bios::op(bio);
        let write_cache = emit::bios::write_cache(bio, op, resolver);
        // A bio that is no event still shows that an earlier one with its key is over.
        if op == Op::Flush && write_cache == Some(WriteCache::None) {
            return self.abandon_bio(BioKey::of(bio));
        }
        let thread = threads.get(bio.thread);
        thread.task.update((bio.thread, bio.comm, bio.cgroup), resolver, emit);
        let Some(owner) = attribute.owner((bio, op), thread, &name.files, &pair.syncs, emit) else {
            return self.abandon_bio(BioKey::of(bio));
        };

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
            attribute.check_bio((bio, op), &owner, &thread.task, &name.files, &emit.filter);
        }
        let mut inflight = InflightBio::new(time_ns, bio, span);
        attribute.begin_bio(&mut inflight, &owner, above);
        if let Some(earlier) = pair.push_bio(&thread.calls, inflight) {
            self.end_unseen_bio(&earlier);
        }
    }

    #[inline(always)]
    fn advance_bio(&mut self, time_ns: u64, progress: &BioProgress) {
        if progress.stage == Stage::Replaced {
            return self.abandon_bio(BioKey::replaced_by(progress));
        }
        let is_stacked_on = |upper, lower| self.resolver.is_stacked_on(upper, lower);
        if let Some(bio) = self.pair.bios.advance(time_ns, progress, is_stacked_on) {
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

    #[cold]
    fn end_unseen_bio(&mut self, bio: &InflightBio) {
        self.end_bio(None, bio);
    }

    /// Ends a bio's event, at a time if its end was seen.
    #[inline(always)]
    fn end_bio(&mut self, time_ns: Option<u64>, bio: &InflightBio) {
        let Self { pair, attribute, emit, .. } = self;
        let &InflightBio { span, queued_ns, issued_ns, status, .. } = bio;
        match (attribute.end_bio(bio, time_ns, &pair.syncs, &emit.filter), time_ns) {
            (BioOutcome::Cancelled, _) => emit.cancel(span),
            (BioOutcome::Event { .. }, None) => emit.abandon(span),
            (BioOutcome::Event { sync: parent }, Some(time_ns)) => {
                let completion = emit::bios::Completion { queued_ns, issued_ns, status, parent };
                emit::bios::end(emit, time_ns, span, completion);
            }
        }
    }

    fn pass_marker(&mut self, &Marker { thread: id, kind, value }: &Marker) {
        let thread = self.threads.get(id);
        match kind {
            MarkerKind::CacheMiss | MarkerKind::MaybeInline => {
                let (file, is_inline) = (FileKey(value), kind == MarkerKind::MaybeInline);
                Attributor::note_miss(&mut thread.calls, file, is_inline, &self.name.files);
            }
            MarkerKind::JournalWait => self.pair.syncs.note_journal_wait(id),
            MarkerKind::Operations => thread.announcement.operations = value,
            MarkerKind::OtherNames => self.attribute.note_hard_links(DevT(value as u32)),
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

/// What a recording does around the records.
impl<S: Sink, R: Resolver> Correlator<S, R> {
    /// `start_ns` is the clock of the records at time 0.
    pub fn new(sink: S, resolver: R, filter: Filter, start_ns: u64) -> Self {
        let (threads, pair, name, attribute) = Default::default();
        Self {
            resolver,
            threads,
            pair,
            name,
            attribute,
            emit: Emitter::new(sink, filter, start_ns),
        }
    }

    /// Makes a block device known, by the keys of its own inode and of its node.
    pub fn add_device(&mut self, keys: [FileKey; 2], device: DevT, path: &[u8]) {
        self.name.add_device(keys, device, path, &mut self.emit);
    }

    /// Has the bios of a file counted as traffic, and nothing of it recorded.
    pub fn exclude(&mut self, file: FileKey) {
        self.name.files.excluded = file;
    }

    /// Starts counting a device's traffic.
    pub fn count_traffic(&mut self, device: DevT) {
        self.attribute.traffic.start(device);
    }

    /// Stops that, and gives the counts.
    pub fn take_traffic(&mut self, device: DevT) -> Traffic {
        self.attribute.traffic.stop(device)
    }

    /// Writes what can be written, given that no record from before `now_ns` is still to come.
    pub fn advance(&mut self, now_ns: u64) {
        let mut oldest_ns = u64::MAX;
        for thread in self.threads.iter_mut() {
            thread.calls.expire_fault(now_ns, &mut self.emit);
            oldest_ns = thread.calls.calls().iter().fold(oldest_ns, |t, c| t.min(c.access.time_ns));
        }
        let buffered = self.pair.transfers.accesses().filter(|access| !access.is_direct());
        self.attribute.evict(|| buffered.fold(oldest_ns, |t, access| t.min(access.time_ns)));
        self.cancel_unkept_rings(now_ns.saturating_sub(pair::KEEP_TIMEOUT_NS));
        self.pair.bios.excess().into_iter().for_each(|key| self.abandon_bio(key));
        self.threads.evict_idle();
        self.emit.advance(now_ns);
    }

    fn cancel_unkept_rings(&mut self, before_ns: u64) {
        let submitters = self.threads.iter_mut().map(|thread| &mut thread.submitter);
        self.pair.urings.cancel_unkept(before_ns, submitters, &mut self.emit);
    }

    /// Records that so many events were lost, shortly before `now_ns`.
    pub fn record_loss(&mut self, now_ns: u64, cause: &str, count: u64) {
        self.emit.record_loss(now_ns, cause, count);
    }

    /// A call from before a loss at `loss_ns` may have returned unseen. Counts the later calls that
    /// were taken for parts of it as unpaired.
    pub fn count_hidden_calls(&mut self, loss_ns: u64) {
        let hidden = self.threads.iter_mut().map(|thread| thread.calls.take_hidden(loss_ns));
        self.emit.count_unpaired(hidden.sum());
    }

    /// Abandons what began before `before_ns` and shows no sign of going on.
    ///
    /// An event that stays open is reported as hanging. But once the end of any event has been lost,
    /// an earlier one may only seem to hang, so it stays open only if the resolver bears that out.
    pub fn abandon_stale(&mut self, before_ns: u64) {
        for key in self.pair.bios.stale(before_ns, |device| self.resolver.may_be_busy(device)) {
            self.abandon_bio(key);
        }
        let Self { resolver, threads, pair, name, emit, .. } = self;
        let stacks = threads.iter_mut().map(|thread| (thread.id, &mut thread.calls));
        let is_on_device = |key| name.files.get(key).is_some_and(|file| file.is_on_device);
        pair.abandon_stale_calls(before_ns, stacks, is_on_device, resolver, emit);
    }

    /// Lets no more events begin. Returns whether some have not been written in their final form.
    pub fn close(&mut self) -> bool {
        self.emit.close()
    }

    /// Writes everything, ended or not. Returns caveats: what the events show to be missing.
    pub fn finish(&mut self) -> Vec<String> {
        self.cancel_unkept_rings(u64::MAX);
        for thread in self.threads.iter_mut().filter(|thread| !thread.functions.is_empty()) {
            if !self.resolver.may_be_alive(thread.id.tid()) {
                thread.functions.release_all(&mut self.emit);
            }
        }
        self.emit.finish();
        self.attribute.finish(&self.name.files)
    }

    /// How many events have had a record missing.
    pub fn unpaired(&self) -> u64 {
        self.emit.unpaired()
    }

    /// How many events took so long that there was no room to wait for their ends.
    pub fn evicted(&self) -> u64 {
        self.emit.evicted()
    }

    /// How many events have been written, and how many are recorded as lost.
    pub fn counts(&self) -> (u64, u64) {
        self.emit.counts()
    }

    /// The devices on which an unwatched file was used that may have a watched hard link.
    pub fn hard_link_devices(&self) -> Vec<DevT> {
        self.attribute.hard_link_devices()
    }

    /// Where the events go.
    pub fn sink(&mut self) -> &mut S {
        &mut self.emit.definitions.sink
    }
}
