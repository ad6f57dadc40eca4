//! The numbers by which events refer to texts, files and tasks.

use crate::cache::LookupCache;
use iotracer_common::abi::{CallKind, DevT, PidTgid, TaskComm, UringStep};
use iotracer_trace::{Definition, FileId, FileName, Sink, Task, TaskId, TextId, WaitKind};
use rustc_hash::FxHashMap;

/// Texts are defined again after so many different ones.
const MAX_TEXTS: usize = 1 << 14;
/// Likewise those who are to blame.
const MAX_BLOCKERS: usize = 1 << 12;

/// What a text is made from, so that it need not be made again to be found.
#[derive(Clone, Copy)]
pub(super) enum TextKey {
    CallFlags(CallKind, u64),
    BioFlags(u32),
    DeviceName(DevT),
    FunctionName(u32),
    /// With the opcode, if it is a submission.
    UringOp(UringStep, u32),
    WaitKind(WaitKind),
}

impl TextKey {
    #[inline(always)]
    fn words(self) -> (u64, u64) {
        match self {
            Self::CallFlags(kind, bits) => (kind as u64, bits),
            Self::BioFlags(bits) => (1 << 8, bits.into()),
            Self::DeviceName(device) => (2 << 8, device.0.into()),
            Self::FunctionName(function) => (3 << 8, function.into()),
            Self::UringOp(step, opcode) => (4 << 8 | step as u64, opcode.into()),
            Self::WaitKind(kind) => (5 << 8, kind.into()),
        }
    }
}

/// The sink, and what has been defined in it.
pub(crate) struct Definitions<S> {
    pub sink: S,
    text_count: u64,
    file_count: u64,
    task_count: u64,
    texts: FxHashMap<Vec<u8>, TextId>,
    by_key: FxHashMap<(u64, u64), TextId>,
    cache: LookupCache<TextId>,
    blockers: FxHashMap<(PidTgid, [u64; 2]), TaskId>,
}

fn next(count: &mut u64) -> u64 {
    std::mem::replace(count, *count + 1)
}

impl<S: Sink> Definitions<S> {
    pub(super) fn new(sink: S) -> Self {
        let (texts, by_key, cache, blockers) = Default::default();
        Self { sink, text_count: 0, file_count: 0, task_count: 0, texts, by_key, cache, blockers }
    }

    pub(crate) fn file(&mut self, file: FileName) -> FileId {
        self.sink.define(Definition::File(file));
        FileId(next(&mut self.file_count))
    }

    pub(crate) fn task(&mut self, task: Task) -> TaskId {
        self.sink.define(Definition::Task(task));
        TaskId(next(&mut self.task_count))
    }

    /// Defines a thread of which only the name is known, since it is only to blame for something.
    pub(crate) fn blocker(&mut self, thread: PidTgid, comm: TaskComm) -> TaskId {
        if self.blockers.len() == MAX_BLOCKERS {
            self.blockers.clear();
        }
        if let Some(&id) = self.blockers.get(&(thread, comm.0)) {
            return id;
        }
        let name = comm.bytes().into_iter().take_while(|&byte| byte != 0).collect();
        let id = self.task(Task {
            pid: thread.tgid(),
            tid: thread.tid(),
            comm: name,
            cgroup: Vec::new(),
        });
        self.blockers.insert((thread, comm.0), id);
        id
    }

    /// Has each text and each blocker defined again when it is next used.
    pub(super) fn forget(&mut self) {
        self.blockers.clear();
        self.texts.clear();
        self.by_key.clear();
        self.cache.clear();
    }

    /// Interns a text.
    pub(crate) fn text(&mut self, text: &[u8]) -> TextId {
        if let Some(&id) = self.texts.get(text) {
            return id;
        }
        if self.texts.len() == MAX_TEXTS {
            self.texts.clear();
        }
        self.sink.define(Definition::Text(text.to_vec()));
        let id = TextId(next(&mut self.text_count));
        self.texts.insert(text.to_vec(), id);
        id
    }

    /// Interns the text that `make` gives for `key`.
    #[inline(always)]
    pub(super) fn keyed_text(&mut self, key: TextKey, make: impl FnOnce() -> String) -> TextId {
        let key = key.words();
        self.cache.get(key).unwrap_or_else(|| self.find_keyed_text(key, make))
    }

    #[inline(never)]
    fn find_keyed_text(&mut self, key: (u64, u64), make: impl FnOnce() -> String) -> TextId {
        let id = match self.by_key.get(&key) {
            Some(&id) => id,
            None => self.text(make().as_bytes()),
        };
        if self.by_key.len() == MAX_TEXTS {
            self.by_key.clear();
        }
        self.by_key.insert(key, id);
        self.cache.put(key, id)
    }
}
