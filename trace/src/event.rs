//! An event as it is stored: an id, a time, a level, an operation and optional numeric fields.

use crate::{
    Cache, Cause, Field, FileId, Level, Op, Operation, Route, TaskId, TextId,
    profile::CallSite,
    schema::{Slot, WAIT_LEVEL},
};

/// One call, bio, wait, request or loss.
///
/// The accessors here are those that several kinds of event share. A [`View`](crate::View) has the
/// rest, and looks up names. [`Event::get`] and [`Event::set`] reach any field untyped, for code that
/// treats all alike.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Event {
    /// Greater than that of any event that began earlier, and so than its parent's.
    pub id: u64,
    /// When it began, since the recording did.
    pub time_ns: u64,
    /// Where it was seen.
    pub level: Level,
    /// What was done.
    pub op: Op,
    /// What was done if `op` is [`Op::Named`].
    pub(crate) later_op: Operation,
    /// Whether the place of [`Field::Duration`], while that is absent, holds the event's age.
    is_pending: bool,
    /// It is of the WAIT level.
    pub(crate) is_wait: bool,
    /// A bit for each [`Slot`] that it has.
    pub(crate) present: u64,
    /// Those of absent fields mean nothing.
    pub(crate) values: [u64; Slot::ALL.len()],
}

impl Event {
    /// An event with no fields.
    #[inline]
    pub const fn new(id: u64, time_ns: u64, level: Level, op: Op) -> Self {
        let values = [0; Slot::ALL.len()];
        let (later_op, is_pending, is_wait) = (Operation::Named, false, false);
        Self { id, time_ns, level, op, later_op, is_pending, is_wait, present: 0, values }
    }

    /// Makes this another event with no fields, which is quicker than making a new one.
    #[inline]
    pub fn reuse(&mut self, id: u64, time_ns: u64, level: Level, op: Op) {
        (self.id, self.time_ns, self.level, self.op, self.present) = (id, time_ns, level, op, 0);
        (self.later_op, self.is_pending, self.is_wait) = (Operation::Named, false, false);
    }

    /// What was done, also if [`Event::op`] has no variant for it.
    #[inline(always)]
    pub fn operation(&self) -> Operation {
        if self.op == Op::Named { self.later_op } else { self.op.into() }
    }

    /// Sets what [`Event::operation`] gives, and [`Event::op`] with it.
    #[inline]
    pub fn set_operation(&mut self, operation: Operation) {
        (self.op, self.later_op) = match Op::numbered(operation.into()) {
            Some(op) => (op, Operation::Named),
            None => (Op::Named, operation),
        };
    }

    /// Makes this an event of the WAIT level with no fields. Its kind is its
    /// [name](Event::set_op_name).
    pub fn reuse_as_wait(&mut self) {
        self.reuse(self.id, self.time_ns, Level::Meta, Op::Named);
        self.is_wait = true;
    }

    /// Whether it is of the WAIT level. Its [`Event::level`] is then [`Level::Meta`].
    #[inline]
    pub fn is_wait(&self) -> bool {
        self.is_wait
    }

    /// What exports call its level.
    #[inline]
    pub fn level_name(&self) -> &'static str {
        if self.is_wait { crate::Wait::LEVEL } else { self.level.name() }
    }

    /// The file's number for its level.
    #[inline(always)]
    pub(crate) fn level_number(&self) -> usize {
        if self.is_wait { WAIT_LEVEL } else { self.level as usize }
    }

    /// Takes all its fields away. As an amendment, such an event withdraws the one with its id.
    pub fn withdraw(&mut self) {
        self.reuse(self.id, self.time_ns, Level::Meta, Op::Named);
    }

    /// Whether this amendment says that the event did not happen.
    pub fn is_withdrawn(&self) -> bool {
        self.present == 0 && self.level == Level::Meta
    }

    #[inline]
    pub(crate) fn slot(&self, slot: Slot) -> Option<u64> {
        (self.present & 1 << slot as u8 != 0).then_some(self.values[slot as usize])
    }

    #[inline]
    pub(crate) fn set_slot(&mut self, slot: Slot, value: Option<impl Into<u64>>) {
        if let Some(value) = value {
            self.present |= 1 << slot as u8;
            self.values[slot as usize] = value.into();
        }
    }

    /// A field, if it applies and is known.
    #[inline]
    pub fn get(&self, field: Field) -> Option<u64> {
        (self.present & 1 << field as u8 != 0).then_some(self.values[field as usize])
    }

    /// Sets a field.
    #[inline]
    pub fn set(&mut self, field: Field, value: impl Into<u64>) {
        self.present |= 1 << field as u8;
        self.values[field as usize] = value.into();
    }

    /// Sets a field if there is a value.
    #[inline]
    pub fn set_some(&mut self, field: Field, value: Option<impl Into<u64>>) {
        if let Some(value) = value {
            self.set(field, value);
        }
    }

    /// This event with one more field.
    #[must_use]
    pub fn with(mut self, field: Field, value: impl Into<u64>) -> Self {
        self.set(field, value);
        self
    }

    /// Its age at the end of the trace, if it was still running then. Such an event has no
    /// [`Field::Duration`].
    #[inline]
    pub fn pending_ns(&self) -> Option<u64> {
        (self.is_pending && self.get(Field::Duration).is_none())
            .then_some(self.values[Field::Duration as usize])
    }

    /// Marks it as still running at the age of `ns`, until it is given a [`Field::Duration`].
    pub fn set_pending(&mut self, ns: u64) {
        self.present &= !(1 << Field::Duration as u8);
        (self.is_pending, self.values[Field::Duration as usize]) = (true, ns);
    }

    /// When it ended; if it is pending, when the trace did; or else when it began.
    #[inline]
    pub fn end_ns(&self) -> u64 {
        self.time_ns.saturating_add(self.get(Field::Duration).or(self.pending_ns()).unwrap_or(0))
    }

    /// The id of the event that caused it.
    #[inline]
    pub fn parent(&self) -> Option<u64> {
        self.get(Field::Parent)
    }

    /// How long it took, if it ended and that is known.
    #[inline]
    pub fn duration_ns(&self) -> Option<u64> {
        self.get(Field::Duration)
    }

    /// The thread that made it.
    #[inline]
    pub fn task_id(&self) -> Option<TaskId> {
        self.get(Field::Task).map(TaskId)
    }

    /// The file that it is on, under the name that it had then.
    #[inline]
    pub fn file_id(&self) -> Option<FileId> {
        self.get(Field::File).map(FileId)
    }

    /// Where in the file, also for a bio. It is the new length of a `truncate`, and the result of
    /// an `lseek`.
    #[inline]
    pub fn offset(&self) -> Option<u64> {
        self.get(Field::Offset)
    }

    /// The bytes asked for.
    #[inline]
    pub fn requested(&self) -> Option<u64> {
        self.get(Field::Requested)
    }

    /// The error that it failed with, as a positive number.
    #[inline]
    pub fn errno(&self) -> Option<u32> {
        self.get(Field::Errno).map(|errno| errno.try_into().unwrap_or(u32::MAX))
    }

    /// Whether it ended with an error.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.get(Field::Errno).is_some()
    }

    /// The bytes moved.
    #[inline]
    pub fn size(&self) -> u64 {
        self.get(Field::Size).unwrap_or(0)
    }

    /// The part of a call's duration that it did not wait, if waits were recorded.
    #[inline]
    pub fn cpu_ns(&self) -> Option<u64> {
        self.slot(Slot::Cpu)
    }

    /// Where in its program a call was made, if stacks were recorded.
    #[inline]
    pub fn call_site(&self) -> Option<CallSite> {
        let stack = TextId(self.slot(Slot::Stack)?);
        Some(CallSite { stack, source: self.slot(Slot::Source).map(TextId) })
    }

    /// Who is to blame for a wait, or has held the lock that a call has waited for.
    #[inline]
    pub fn blocker_id(&self) -> Option<TaskId> {
        self.slot(Slot::Blocker).map(TaskId)
    }

    /// Makes it an event that no other has caused.
    pub fn clear_parent(&mut self) {
        self.present &= !(1 << Field::Parent as u8);
    }

    /// [`Field::Cache`].
    #[inline]
    pub fn cache(&self) -> Option<Cache> {
        Cache::numbered(self.get(Field::Cache)?)
    }

    /// [`Field::Cause`].
    #[inline]
    pub fn cause(&self) -> Option<Cause> {
        Cause::numbered(self.get(Field::Cause)?)
    }

    /// [`Field::Route`].
    #[inline]
    pub fn route(&self) -> Option<Route> {
        Route::numbered(self.get(Field::Route)?)
    }
}

/// Declares the typed setters. Each takes a value or an `Option`, and `None` changes nothing.
macro_rules! setters {
    ($($name:ident($type:ty) = $field:ident $(by $convert:path)?, $getter:literal;)*) => {
        impl Event {$(
            #[doc = concat!("Sets what [`crate::", $getter, "`] gives, unless it is given `None`.")]
            #[inline]
            pub fn $name(&mut self, value: impl Into<Option<$type>>) {
                self.set_slot(Slot::$field, value.into()$(.map($convert))?);
            }
        )*}
    };
}

setters! {
    set_parent(u64) = Parent, "Event::parent";
    set_duration_ns(u64) = Duration, "Event::duration_ns";
    set_task(TaskId) = Task, "Event::task_id";
    set_file(FileId) = File, "Event::file_id";
    set_offset(u64) = Offset, "Event::offset";
    set_size(u64) = Size, "Event::size";
    set_requested(u64) = Requested, "Event::requested";
    set_errno(u32) = Errno, "Event::errno";
    set_flags(TextId) = Flags, "View::flags_text";
    set_op_name(TextId) = Name, "View::op_name";
    set_handle(u64) = Handle, "Call::handle";
    set_cache(Cache) = Cache, "Call::cache";
    set_new_file(FileId) = NewFile, "Call::new_file_id";
    set_cpu_ns(u64) = Cpu, "Event::cpu_ns";
    set_stack(TextId) = Stack, "Call::stack";
    set_source(TextId) = Source, "Call::source";
    set_function(TextId) = Function, "Wait::function";
    set_limit(TextId) = Limit, "Wait::limit";
    set_blocker(TaskId) = Blocker, "View::blocker";
    set_blocker_file(FileId) = BlockerFile, "Blocker::file";
    set_blocker_read_bytes(u64) = BlockerRead, "Blocker::read_bytes";
    set_blocker_write_bytes(u64) = BlockerWritten, "Blocker::write_bytes";
    set_cause(Cause) = Cause, "Bio::cause";
    set_device(TextId) = Device, "Bio::device_id";
    set_device_number(u32) = DeviceNumber, "Bio::device_number";
    set_sector(u64) = Sector, "Bio::sector";
    set_queue_ns(u64) = Queue, "Bio::queue_ns";
    set_device_ns(u64) = InDevice, "Bio::device_ns";
    set_origin_pid(u32) = Origin, "Bio::origin_pid";
    set_flushes(u64) = Count, "Bio::flushes";
    set_volatile_cache(bool) = VolatileCache, "Bio::has_volatile_cache";
    set_page_bytes(u64) = PageBytes, "Bio::page_bytes";
    set_ring(u64) = Ring, "UringRequest::ring";
    set_user_data(u64) = UserData, "UringRequest::user_data";
    set_route(Route) = Route, "UringRequest::route";
    set_result(i64) = Result by i64::cast_unsigned, "UringRequest::result";
    set_count(u64) = Count, "UringRequest::count";
    set_completed(u64) = Completed, "UringRequest::completed";
    set_sq_depth(u64) = SqDepth, "UringRequest::submission_queue";
    set_sq_entries(u64) = SqEntries, "UringRequest::submission_queue";
    set_cq_depth(u64) = CqDepth, "UringRequest::completion_queue";
    set_cq_entries(u64) = CqEntries, "UringRequest::completion_queue";
    set_in_ring_min_ns(u64) = InRingMin, "UringRequest::in_ring_ns";
    set_in_ring_max_ns(u64) = InRingMax, "UringRequest::in_ring_ns";
    set_linked_after(u64) = LinkedAfter, "UringRequest::linked_after";
    set_lost_count(u64) = Count, "Loss::count";
    set_lost_cause(TextId) = Name, "Loss::cause";
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        let head =
            |event: &Self| (event.id, event.time_ns, event.level_number(), event.operation());
        head(self) == head(other)
            && self.pending_ns() == other.pending_ns()
            && Slot::ALL.iter().all(|&slot| self.slot(slot) == other.slot(slot))
    }
}
