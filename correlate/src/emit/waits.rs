//! The events of the WAIT level, and the calls that begin with one.

use super::{Emitter, Span, definitions::TextKey};
use iotracer_trace::{FileId, Level, Op, Sink, TaskId, TextId, WaitKind};

/// What a wait was.
pub(crate) struct Description {
    kind: WaitKind,
    pub function: Option<TextId>,
    pub limit: Option<TextId>,
    pub blocker: Option<TaskId>,
    pub blocker_file: Option<FileId>,
    /// Read and written.
    pub blocker_bytes: [u64; 2],
}

impl Description {
    pub(crate) fn new(kind: WaitKind) -> Self {
        Self {
            kind,
            function: None,
            limit: None,
            blocker: None,
            blocker_file: None,
            blocker_bytes: [0; 2],
        }
    }
}

impl<S: Sink> Emitter<S> {
    /// Begins a wait of a call that is open, even once no other events begin.
    pub(crate) fn begin_wait(&mut self, time_ns: u64, call: Span) -> Span {
        let time_ns = self.since_start(time_ns);
        let id = self.buffer.open(time_ns, Level::Meta, Op::Named, &mut self.definitions.sink).id;
        let span = Span { id, parent: id, ..call };
        self.describe_wait(span, call, &Description::new(WaitKind::Other));
        span
    }

    /// Gives a wait all its fields but its duration, in place of those that it had.
    pub(crate) fn describe_wait(&mut self, wait: Span, call: Span, description: &Description) {
        let &Description { kind, blocker_bytes: [read, written], .. } = description;
        let name = self.definitions.keyed_text(TextKey::WaitKind(kind), || kind.name().into());
        let (task, file) =
            self.event(call).map(|call| (call.task_id(), call.file_id())).unwrap_or_default();
        let Some(event) = self.event(wait) else { return };
        event.reuse_as_wait();
        event.set_op_name(name);
        event.set_parent(call.id);
        event.set_task(task);
        event.set_file(file);
        event.set_function(description.function);
        event.set_limit(description.limit);
        event.set_blocker(description.blocker);
        event.set_blocker_file(description.blocker_file);
        event.set_blocker_read_bytes((read > 0).then_some(read));
        event.set_blocker_write_bytes((written > 0).then_some(written));
    }

    /// Gives a call the part of its time until `time_ns` that it has not waited.
    pub(crate) fn set_cpu_time(&mut self, call: Span, time_ns: u64, waited_ns: u64) {
        let time_ns = self.since_start(time_ns);
        if let Some(event) = self.event(call) {
            event.set_cpu_ns(time_ns.saturating_sub(event.time_ns).saturating_sub(waited_ns));
        }
    }

    /// Whether the filter lets calls of that operation through.
    pub(crate) fn wants_call(&self, op: Op) -> bool {
        self.wanted[Level::Vfs as usize] & 1 << op as u8 != 0
    }

    /// Whether an event has been written, so that only its end can still change it.
    pub(crate) fn is_written(&self, span: Span) -> bool {
        self.buffer.is_written(span.id)
    }

    /// Begins a call of which only the thread is known so far.
    pub(crate) fn begin_placeholder(&mut self, time_ns: u64, above: Span, task: TaskId) -> Span {
        self.begin(time_ns, (Level::Vfs, Op::Named), above, |event| event.set_task(task))
    }

    /// Has an event that has just begun take the id and the time of a placeholder.
    pub(crate) fn backdate(&mut self, span: Span, placeholder: Span) -> Span {
        let event = self.event(span).map(|event| *event);
        let fits =
            |event: &iotracer_trace::Event| event.parent().is_none_or(|id| id < placeholder.id);
        let Some((event, earlier)) = event.filter(fits).zip(self.event(placeholder)) else {
            self.withdraw(placeholder);
            return span;
        };
        let (id, time_ns) = (earlier.id, earlier.time_ns);
        *earlier = event;
        (earlier.id, earlier.time_ns) = (id, time_ns);
        self.withdraw(span);
        Span { id, parent: id, ..span }
    }
}
