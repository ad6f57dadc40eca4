//! A timeline of records, a microsecond apart.

use super::{A, APP, B, Collector, KERNEL_FUNCTIONS, System, Thread, Trace, progress, regular};
use iotracer_common::abi::*;
use iotracer_correlate::Filter;
use std::collections::HashMap;

/// The clock of the records at time 0.
const START_NS: u64 = 1_000_000_000;
const STEP_NS: u64 = 1000;
const STACK_TOP: u64 = 0xffff_c000;

pub(crate) type Correlator = iotracer_correlate::Correlator<Collector, System>;

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Record(Record),
    /// What the recorder does between records, given the time.
    Control(fn(&mut Correlator, u64)),
}

#[derive(Clone)]
pub(crate) struct Script {
    /// Each with its time.
    pub steps: Vec<(u64, Step)>,
    pub now_ns: u64,
    thread: Thread,
    /// By thread: the calls that it is in.
    stacks: HashMap<PidTgid, Vec<Begin>>,
    last_address: u64,
}

impl Script {
    /// Begins with [`A`] and [`B`] announced, and [`APP`] running.
    pub(crate) fn new() -> Self {
        let (steps, stacks) = Default::default();
        let mut script =
            Self { steps, now_ns: START_NS, thread: APP, stacks, last_address: 1 << 20 };
        script.announce(regular(A), "/a").announce(regular(B), "/b");
        script
    }

    /// The records from here on are that thread's.
    pub(crate) fn on(&mut self, thread: Thread) -> &mut Self {
        self.thread = thread;
        self
    }

    pub(crate) fn wait(&mut self, ns: u64) -> &mut Self {
        self.now_ns += ns;
        self
    }

    pub(crate) fn control(&mut self, control: fn(&mut Correlator, u64)) -> &mut Self {
        self.steps.push((self.now_ns, Step::Control(control)));
        self
    }

    /// The recorder has read all rings.
    pub(crate) fn poll(&mut self) -> &mut Self {
        self.control(|correlator, now_ns| correlator.advance(now_ns))
    }

    /// Adds a record, with the running thread filled in.
    pub(crate) fn push(&mut self, record: impl Into<Record>) -> &mut Self {
        let Thread { id: thread, comm, cgroup } = self.thread;
        let comm = TaskComm::new(comm.as_bytes());
        let record = match record.into() {
            Record::Begin(record) => Begin { thread, comm, cgroup, ..record }.into(),
            Record::Bio(record) => Bio { thread, comm, cgroup, ..record }.into(),
            Record::Uring(record) => Uring { thread, comm, cgroup, ..record }.into(),
            Record::User(record) => User { thread, comm, cgroup, ..record }.into(),
            Record::Return(record) => Return { thread, ..record }.into(),
            Record::Marker(record) => Marker { thread, ..record }.into(),
            Record::Name(record) => Name { thread, ..record }.into(),
            Record::File(record) => File { thread, ..record }.into(),
            Record::MountPath(record) => MountPath { thread, ..record }.into(),
            Record::Traffic(record) => Traffic { thread, comm, ..record }.into(),
            Record::Lock(record) => Lock { thread, ..record }.into(),
            Record::Walked(record) => Walked { thread, ..record }.into(),
            Record::KernelStack(record) => KernelStack { thread, ..record }.into(),
            other => other,
        };
        self.now_ns += STEP_NS;
        self.steps.push((self.now_ns, Step::Record(record)));
        self
    }

    /// The last record is lost.
    pub(crate) fn lost(&mut self) -> &mut Self {
        self.steps.pop();
        self
    }

    /// Adds the [`Name`] records of a path, and returns how many they are.
    pub(crate) fn spell(&mut self, path: &str) -> u32 {
        let mut index = 0;
        for component in path.rsplit('/').map(|name| if name.is_empty() { "/" } else { name }) {
            for start in (0..component.len()).step_by(32) {
                let rest = &component.as_bytes()[start..];
                let byte = |at: usize| rest.get(at).copied().unwrap_or(b'?');
                let word = |first| u64::from_ne_bytes(std::array::from_fn(|at| byte(first + at)));
                let (rest, bytes) = (rest.len() as u32, [0, 8, 16, 24].map(word));
                self.push(Name { rest, index, bytes, ..Name::default() });
                index += 1;
            }
        }
        index
    }

    /// Announces a file with its path in its filesystem.
    pub(crate) fn announce(&mut self, file: File, path: &str) -> &mut Self {
        let names = self.spell(path);
        self.push(File { names, ..file })
    }

    /// The file that is announced next was reached by that path.
    pub(crate) fn mount_path(&mut self, path: &str) -> &mut Self {
        let names = self.spell(path);
        self.push(MountPath { namespace: 1, anchor: 1, names, ..MountPath::default() })
    }

    /// Begins a call inside those that the thread is in, unless it has a frame of its own.
    pub(crate) fn begin(&mut self, mut call: Begin) -> &mut Self {
        let stack = self.stacks.entry(self.thread.id).or_default();
        if call.frame == 0 {
            call.frame = stack.last().map_or(STACK_TOP, |outer| outer.frame - 0x100);
        }
        if call.kind != CallKind::Close {
            stack.push(call);
        }
        self.push(call)
    }

    /// Adds the written side of the copy that has just begun.
    pub(crate) fn target(&mut self, file: FileKey, offset: u64) -> &mut Self {
        let source = *self.innermost();
        let (flags, handle) = (source.flags | CallFlags::TARGET, file.0 + 0x100);
        self.push(Begin { file, offset, flags, handle, ..source })
    }

    fn innermost(&self) -> &Begin {
        self.stacks[&self.thread.id].last().expect("the thread is in a call")
    }

    /// The thread's innermost call returns.
    pub(crate) fn ret(&mut self, result: i64) -> &mut Self {
        self.ret_at(result, self.innermost().offset + result.max(0).cast_unsigned())
    }

    /// Likewise, and leaves its kiocb at `position`.
    pub(crate) fn ret_at(&mut self, result: i64, position: u64) -> &mut Self {
        let frame = self.stacks.get_mut(&self.thread.id).and_then(Vec::pop).unwrap().frame;
        self.push(Return { frame, result: result.cast_unsigned(), position, ..Return::default() })
    }

    pub(crate) fn call(&mut self, call: Begin, result: i64) -> &mut Self {
        self.begin(call).ret(result)
    }

    pub(crate) fn complete(&mut self, kiocb: u64, result: i64) -> &mut Self {
        self.push(Complete { kiocb, result, position: 0 })
    }

    pub(crate) fn mark(&mut self, kind: MarkerKind, value: u64) -> &mut Self {
        self.push(Marker { kind, value, ..Marker::default() })
    }

    /// Submits a bio, with a new address and vector unless it has them.
    pub(crate) fn submit(&mut self, mut bio: Bio) -> Bio {
        for address in [&mut bio.bio, &mut bio.vector].into_iter().filter(|a| **a == 0) {
            self.last_address += 0x40;
            *address = self.last_address;
        }
        self.push(bio);
        bio
    }

    /// A bio is issued, and then done.
    pub(crate) fn serve(&mut self, bio: &Bio) -> &mut Self {
        self.push(progress(bio, Stage::Issued)).push(progress(bio, Stage::Done))
    }

    /// A bio is submitted, issued and done.
    pub(crate) fn io(&mut self, bio: Bio) -> &mut Self {
        let bio = self.submit(bio);
        self.serve(&bio)
    }

    /// Waits are recorded from here on.
    pub(crate) fn with_waits(&mut self) -> &mut Self {
        self.control(|correlator, _| correlator.record_waits())
    }

    /// The scheduler does something with the thread, while `running` is on the CPU.
    pub(crate) fn schedule(&mut self, step: ScheduleStep, running: Thread) -> &mut Self {
        let (thread, comm) = (self.thread.id, TaskComm::new(running.comm.as_bytes()));
        self.push(Schedule { thread, step, running: running.id, comm, cgroup: running.cgroup })
    }

    pub(crate) fn sleep(&mut self) -> &mut Self {
        self.schedule(ScheduleStep::Slept, self.thread)
    }

    /// `waker` ends the thread's sleep in a function, and it runs again 2 µs later.
    pub(crate) fn wake(&mut self, function: &str, waker: Thread) -> &mut Self {
        let mut stack = KernelStack::default();
        stack.frames[0] =
            256 * KERNEL_FUNCTIONS.iter().position(|it| *it == function).unwrap() as u64 + 257;
        self.schedule(ScheduleStep::Woken, waker).push(stack).schedule(ScheduleStep::Resumed, waker)
    }

    pub(crate) fn run(&self) -> Trace {
        self.run_with(Filter::default())
    }

    pub(crate) fn run_with(&self, filter: Filter) -> Trace {
        let mut correlator = Self::correlator(filter);
        for &(time_ns, step) in &self.steps {
            match step {
                Step::Record(record) => correlator.push(time_ns, record),
                Step::Control(control) => control(&mut correlator, time_ns),
            }
        }
        Trace::finish(correlator, self.now_ns)
    }

    pub(crate) fn correlator(filter: Filter) -> Correlator {
        Correlator::new(Collector::default(), System::default(), filter, START_NS)
    }
}
