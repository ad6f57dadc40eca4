//! What every analysis says of waits: their totals, who is to blame, and the words for both.

use crate::events::path_text;
use iotracer_display::units::{bytes, printable};
use iotracer_trace::{Names, Wait, WaitKind};
use serde::{Serialize, Serializer};
use std::{
    cmp::Reverse,
    ops::{Index, IndexMut},
};

/// A time for each kind of wait. It serializes as an object without the zeroes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ByKind(pub [u64; WaitKind::ALL.len()]);

/// The process that is to blame for some waits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Blocker {
    pub pid: u32,
    pub comm: String,
    /// The file whose lock it held, or that most of its traffic was on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The most that it read and wrote around one of them.
    #[serde(skip)]
    pub traffic: [u64; 2],
}

/// What tells the causes of waits apart, beside their kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Culprit {
    #[default]
    Nobody,
    Process(u32),
    Limit(Vec<u8>),
    /// The kernel's function, where the kind says nothing.
    Function(Vec<u8>),
}

/// Some waits with one [`Culprit`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Blame {
    pub count: u64,
    pub time_ns: u64,
    pub max_ns: u64,
    /// As the longest of them has it.
    pub blocker: Option<Blocker>,
}

impl ByKind {
    pub(crate) fn add(&mut self, kind: WaitKind, time_ns: u64) {
        self[kind] = self[kind].saturating_add(time_ns);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        WaitKind::ALL.into_iter().for_each(|kind| self.add(kind, other[kind]));
    }

    pub(crate) fn total_ns(&self) -> u64 {
        self.0.iter().fold(0, |sum, &time_ns| sum.saturating_add(time_ns))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.total_ns() == 0
    }

    /// The kinds that have any, the longest first.
    pub(crate) fn ranked(&self) -> Vec<(WaitKind, u64)> {
        let mut all: Vec<_> = WaitKind::ALL.into_iter().zip(self.0).filter(|it| it.1 > 0).collect();
        all.sort_by_key(|&(_, time_ns)| Reverse(time_ns));
        all
    }
}

impl Index<WaitKind> for ByKind {
    type Output = u64;

    fn index(&self, kind: WaitKind) -> &u64 {
        &self.0[kind as usize]
    }
}

impl IndexMut<WaitKind> for ByKind {
    fn index_mut(&mut self, kind: WaitKind) -> &mut u64 {
        &mut self.0[kind as usize]
    }
}

impl Serialize for ByKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.ranked().into_iter().map(|(kind, ns)| (kind.name(), ns)))
    }
}

impl Culprit {
    pub(crate) fn of(wait: Wait<'_>) -> Self {
        let function = wait.function().filter(|_| wait.kind() == WaitKind::Other);
        let process = wait.blocker().map(|blocker| Self::Process(blocker.pid));
        let limit = || wait.limit().map(|limit| Self::Limit(limit.into()));
        process
            .or_else(limit)
            .or_else(|| Some(Self::Function(function?.into())))
            .unwrap_or_default()
    }

    pub(crate) fn limit(&self) -> Option<String> {
        if let Self::Limit(limit) = self { Some(printable(limit)) } else { None }
    }

    pub(crate) fn function(&self) -> Option<String> {
        if let Self::Function(name) = self { Some(printable(name)) } else { None }
    }
}

impl Blocker {
    pub(crate) fn new(blocker: iotracer_trace::Blocker<'_>, names: &Names) -> Self {
        Self {
            pid: blocker.pid,
            comm: printable(blocker.comm),
            path: blocker
                .file
                .and_then(|file| names.path_number(file))
                .map(|it| path_text(it, names)),
            traffic: [blocker.read_bytes, blocker.write_bytes],
        }
    }

    /// Such as `tar (pid 812)`.
    pub(crate) fn name(&self) -> String {
        format!("{} (pid {})", self.comm, self.pid)
    }

    /// What it did to cause a wait of that kind, as a clause.
    fn deed(&self, kind: WaitKind) -> String {
        let (name, of) =
            (self.name(), self.path.as_ref().map_or(String::new(), |it| format!(" of {it}")));
        match (kind, self.traffic) {
            (WaitKind::Freeze, _) => format!("which {name} had frozen"),
            (_, [0, 0]) => format!("which {name} held"),
            (WaitKind::Dirty, [_, written]) => {
                format!("after {name} had dirtied {}{of}", bytes(written))
            }
            (_, [read, written]) if read > written => {
                format!("while {name} read {}{of}", bytes(read))
            }
            (_, [_, written]) => format!("while {name} wrote {}{of}", bytes(written)),
        }
    }
}

impl Blame {
    pub(crate) fn add(&mut self, wait: Wait<'_>) {
        let time_ns = wait.end_ns() - wait.time_ns;
        (self.count, self.time_ns) = (self.count + 1, self.time_ns.saturating_add(time_ns));
        self.max_ns = self.max_ns.max(time_ns);
        // The traffic during one wait can include that during earlier ones, so it is not added up.
        let traffic = wait.blocker().map_or(0, |it| it.read_bytes.saturating_add(it.write_bytes));
        let most =
            self.blocker.as_ref().map_or(0, |it| it.traffic[0].saturating_add(it.traffic[1]));
        if traffic > most || (traffic == most && time_ns == self.max_ns) {
            self.blocker = wait.blocker().map(|blocker| Blocker::new(blocker, wait.names));
        }
    }

    /// What follows [`phrase`] in a sentence, with its comma, or nothing.
    pub(crate) fn clause(&self, kind: WaitKind, culprit: &Culprit) -> String {
        let deed = self.blocker.as_ref().map(|blocker| format!(", {}", blocker.deed(kind)));
        let limit = || culprit.limit().map(|limit| format!(", held back by {limit}"));
        let function = || culprit.function().map(|function| format!(", in {function}"));
        deed.or_else(limit).or_else(function).unwrap_or_default()
    }
}

/// What follows "waited 5 ms".
pub(crate) fn phrase(kind: WaitKind) -> &'static str {
    match kind {
        WaitKind::Runqueue => "for a CPU",
        WaitKind::Device => "for the device",
        WaitKind::Queue => "in the device's queue",
        WaitKind::Throttle => "for its cgroup's I/O controller",
        WaitKind::Journal => "for the journal",
        WaitKind::Dirty => "for dirty pages to be written back",
        WaitKind::InodeLock => "for the inode's lock",
        WaitKind::Page => "for a page that other I/O held",
        WaitKind::Freeze => "for a frozen filesystem",
        WaitKind::Reclaim => "for memory",
        WaitKind::Server => "for the file server",
        _ => "for something else",
    }
}

/// What can be done about a kind of wait.
pub(crate) const fn advice(kind: WaitKind) -> &'static str {
    match kind {
        WaitKind::Runqueue => {
            "Give the process more CPU: raise its cgroup's cpu.max or cpu.weight, lower its nice value, \
             or move busy threads off its CPUs."
        }
        WaitKind::Device => {
            "Make fewer and larger requests, sync less often, or use a faster device. If another \
             process fills it, limit that one with io.max or io.weight."
        }
        WaitKind::Queue => {
            "More requests were waiting than the device takes. Limit who sends them with io.max or \
             io.latency, or try another I/O scheduler or a larger nr_requests."
        }
        WaitKind::Throttle => {
            "Raise the limit in the cgroup's io.max, io.latency or io.cost, or do less I/O."
        }
        WaitKind::Journal => {
            "A filesystem has one journal for all its files. Move heavy writers to another one, \
             overwrite preallocated files and use fdatasync, or put the journal on a faster device."
        }
        WaitKind::Dirty => {
            "Pages are dirtied faster than the device takes them. Have bulk writers use O_DIRECT or \
             sync_file_range, confine them with memory.high and io.max, or raise vm.dirty_bytes."
        }
        WaitKind::InodeLock => {
            "Threads take turns on one file or directory. Spread the work over several, or overwrite \
             preallocated blocks with O_DIRECT, which shares the lock."
        }
        WaitKind::Page => {
            "Another task was reading or writing back the same pages. Avoid rewriting what has just \
             been synced, or keep the working set in memory."
        }
        WaitKind::Freeze => {
            "Snapshots and backups freeze a filesystem. Keep that short, or do it when it is idle."
        }
        WaitKind::Reclaim => "Raise the cgroup's memory.high or memory.max, or add memory.",
        WaitKind::Server => "Look at the NFS server and the network, or at the FUSE daemon.",
        _ => "The kernel's function says what it waited in.",
    }
}
