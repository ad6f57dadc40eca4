//! From the copies of user-space stacks that the hooks make to the names of their functions.
//!
//! ```text
//! rings ──► Sample ──┐                 ┌─ address_spaces: which file is at an address, at that time
//!                    ├─► unwinder ◄────┤  files: opening it, and its debug file
//! perf ───► Change ──┘      │          └─ binary: its unwind tables, symbols and lines
//!                           ▼
//!                        Answer
//! ```
//!
//! Reading a binary can take seconds, or hang with its disk, so the unwinder has a thread of its own.
//! A sample is dropped once it has been unwound.

mod address_spaces;
mod binary;
mod changes;
mod files;
mod sample;
mod unwinder;

use crate::processes;
use anyhow::{Context, Result, ensure};
use changes::ChangeLog;
use iotracer_common::abi::{PidTgid, UserRegisters};
use iotracer_trace::profile::CUT;
use rustc_hash::{FxHashMap, FxHashSet};
use sample::Sample;
use std::{
    mem,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::Duration,
};
use unwinder::{Batch, Unwinder};

/// While so many bytes of samples are waiting, further stacks are cut.
const MAX_BACKLOG: usize = 256 << 20;
/// How many root directories are kept open for samples that are waiting.
const MAX_ROOTS: usize = 128;
/// The samples whose calls have not begun are dropped once there are so many.
const MAX_UNCLAIMED: usize = 1 << 10;

/// The stack of the call with that id.
pub(crate) struct Answer {
    pub id: u64,
    /// Its functions, the outermost first, joined by `;`.
    pub stack: String,
    /// A `file:line`.
    pub source: Option<String>,
}

/// The recorder's end of the unwinder.
pub(crate) struct Stacks {
    changes: ChangeLog,
    /// The last sample of each thread, until its call begins.
    unclaimed: FxHashMap<PidTgid, Sample>,
    batch: Batch,
    batches: Sender<Batch>,
    /// Each comes with the bytes that its sample has had.
    answers: Receiver<(Answer, usize)>,
    /// Calls whose samples have been dropped.
    refused: Vec<u64>,
    backlog: usize,
    /// The processes whose root directory has lately gone with a sample.
    rooted: FxHashSet<u32>,
    /// Each open root directory holds a reference.
    roots: Arc<()>,
}

impl Stacks {
    /// Starts to follow what is mapped. `pids` are the running processes of interest, unless all are.
    pub(crate) fn start(pids: Option<&[u32]>) -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "--stacks works only on x86-64");
        ensure!(
            processes::is_in_initial_namespace(),
            "--stacks does not work inside a PID namespace; run this outside"
        );
        let changes = ChangeLog::open().context("--stacks cannot follow what programs map")?;
        let pids =
            pids.map_or_else(|| processes::all().map(Vec::from_iter), |it| Ok(it.to_vec()))?;
        let ((batches, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new()
            .name("unwinder".into())
            .spawn(move || Unwinder::new(&pids).serve(&inbox, &outbox))?;
        let (unclaimed, batch, refused, rooted, roots) = Default::default();
        Ok(Self { changes, unclaimed, batch, batches, answers, refused, backlog: 0, rooted, roots })
    }

    /// A thread's stack has been copied. Its chunks follow.
    pub(crate) fn begin_sample(&mut self, time_ns: u64, registers: UserRegisters) {
        if self.unclaimed.len() == MAX_UNCLAIMED {
            self.unclaimed.clear();
        }
        self.unclaimed.insert(registers.thread, Sample::new(time_ns, registers));
    }

    pub(crate) fn add_chunk(&mut self, thread: PidTgid, address: u64, words: &[u64]) {
        if let Some(sample) = self.unclaimed.get_mut(&thread) {
            sample.add(address, words);
        }
    }

    /// A thread's last sample is that of the call with that id.
    pub(crate) fn claim(&mut self, thread: PidTgid, id: u64) {
        let Some(sample) = self.unclaimed.remove(&thread).filter(|_| self.backlog < MAX_BACKLOG)
        else {
            return self.refused.push(id);
        };
        // Its container may be gone by the time that the unwinder gets to it.
        if Arc::strong_count(&self.roots) <= MAX_ROOTS && self.rooted.insert(thread.tgid()) {
            let root = files::root_of(thread.tgid());
            self.batch.roots.extend(root.map(|root| (thread.tgid(), root, self.roots.clone())));
        }
        self.backlog += sample.bytes();
        self.batch.samples.push((id, sample));
    }

    /// Hands the unwinder what has been claimed, which is all up to `now_ns`.
    pub(crate) fn submit(&mut self, now_ns: u64) {
        self.changes.drain(&mut self.batch.changes);
        if self.batch.samples.is_empty() && self.batch.changes.is_empty() {
            return;
        }
        let batch = Batch { until_ns: now_ns, ..mem::take(&mut self.batch) };
        if let Err(mpsc::SendError(batch)) = self.batches.send(batch) {
            self.backlog = 0;
            self.refused.extend(batch.samples.iter().map(|sample| sample.0));
        }
    }

    /// The next answer, if one comes within `timeout`.
    pub(crate) fn next_answer(&mut self, timeout: Duration) -> Option<Answer> {
        if let Some(id) = self.refused.pop() {
            return Some(Answer { id, stack: CUT.into(), source: None });
        }
        if self.backlog == 0 {
            self.rooted.clear();
            return None;
        }
        let (answer, bytes) = self.answers.recv_timeout(timeout).ok()?;
        self.backlog = self.backlog.saturating_sub(bytes);
        Some(answer)
    }
}
