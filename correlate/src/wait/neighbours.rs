//! Everybody's recent traffic, and whose has filled what a call waited for.
//!
//! Blaming the innocent is worse than naming nobody. So a process is named only if it has made most
//! of the traffic, and a lot of it. For a device two more things must hold: it has kept serving
//! requests meanwhile, and it is not about as slow when nobody else uses it.

use super::locks::Suspect;
use crate::Resolver;
use iotracer_common::abi::{DevT, FileKey, Served, Traffic, TrafficKind};
use rustc_hash::FxHashMap;
use std::{collections::VecDeque, hash::Hash, mem, path::PathBuf, rc::Rc};

/// Nobody is blamed for a shorter sleep.
const MIN_SLEEP_NS: u64 = 1_000_000;
/// What a bio counts for, besides its bytes.
const BIO_LOAD: u64 = 64 << 10;
/// Less load than this fills no device, and less than that no dirty budget.
const MIN_LOAD: u64 = 1 << 20;
const MIN_DIRTIED: u64 = 4 << 20;
/// A bio of this size may be split, and keep a device busy long after its submission.
const LARGE_BIO: u64 = 256 << 10;
/// What has been dirtied longer before a wait is not held against anybody.
const DIRTY_NS: u64 = 30_000_000_000;
/// Older traffic is forgotten, and so is a file that has had none for twice as long.
const MEMORY_NS: u64 = 2 * DIRTY_NS;
/// How many entries a [`Ledger`] keeps, and how many files and times the other tables.
const MAX_ENTRIES: usize = 1 << 16;
/// So many sleeps say how slow a device is by itself.
const QUIET_SLEEPS: usize = 8;

/// A process whose traffic is to blame.
#[derive(Clone)]
pub(super) struct Neighbour {
    pub suspect: Suspect,
    /// The file that most of it was on: the device of its filesystem, and its path in that.
    pub file: Option<(DevT, Rc<PathBuf>)>,
    /// Read and written.
    pub bytes: [u64; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Flow {
    /// There is none for the kernel's own.
    owner: Option<Suspect>,
    file: FileKey,
    device: DevT,
    writes: bool,
}

struct Entry {
    flow: Flow,
    time_ns: u64,
    bytes: u64,
    load: u64,
}

/// A device has finished a request.
struct Service {
    time_ns: u64,
    device: DevT,
    /// The large bio that it was a part of.
    part_of: Option<Rc<Entry>>,
}

/// Traffic in order of time, that of a flow added up over each `1 << SHIFT` ns.
#[derive(Default)]
struct Ledger<const SHIFT: u32> {
    entries: VecDeque<Entry>,
    /// Of the entries in the present interval: how many others have come before each.
    current: FxHashMap<Flow, usize>,
    dropped: usize,
}

/// The traffic in some time, and the process that has made most of it.
#[derive(Default)]
struct Tally {
    load: u64,
    top_load: u64,
    top: Option<(Suspect, FileKey, [u64; 2])>,
}

impl<const SHIFT: u32> Ledger<SHIFT> {
    fn add(&mut self, time_ns: u64, flow: Flow, bytes: u64, load: u64) {
        if self.entries.back().is_some_and(|last| last.time_ns >> SHIFT != time_ns >> SHIFT) {
            self.current.clear();
        }
        let index = self.current.get(&flow).and_then(|number| number.checked_sub(self.dropped));
        if let Some(entry) = index.and_then(|index| self.entries.get_mut(index)) {
            (entry.bytes, entry.load) = (entry.bytes + bytes, entry.load + load);
            return;
        }
        let is_old = |entry: &Entry| entry.time_ns + MEMORY_NS < time_ns;
        while self.entries.len() == MAX_ENTRIES || self.entries.front().is_some_and(is_old) {
            self.entries.pop_front();
            self.dropped += 1;
        }
        self.current.insert(flow, self.dropped + self.entries.len());
        self.entries.push_back(Entry { flow, time_ns, bytes, load });
    }

    /// Adds up the entries in some time, and those of `ongoing` that are from before it.
    fn tally<'a>(
        &'a self,
        [from_ns, to_ns]: [u64; 2],
        ongoing: impl IntoIterator<Item = &'a Entry>,
        mut is_on: impl FnMut(DevT) -> bool,
    ) -> Tally {
        let is_earlier = |entry: &Entry| entry.time_ns >> SHIFT < from_ns >> SHIFT;
        let first = self.entries.partition_point(is_earlier);
        let within = self.entries.range(first..).take_while(|entry| entry.time_ns <= to_ns);
        let all = within.chain(ongoing.into_iter().filter(|entry| is_earlier(entry)));
        let entries: Vec<_> = all.filter(|entry| is_on(entry.flow.device)).collect();
        let pid = |entry: &Entry| entry.flow.owner.map(|owner| owner.thread.tgid());
        let load = entries.iter().map(|entry| entry.load).sum();
        let Some((top_pid, top_load)) =
            heaviest(entries.iter().filter_map(|e| Some((pid(e)?, e.load))))
        else {
            return Tally { load, ..Tally::default() };
        };
        let own = || entries.iter().filter(|entry| pid(entry) == Some(top_pid));
        let thread = heaviest(own().filter_map(|entry| Some((entry.flow.owner?, entry.load))));
        let file = heaviest(own().map(|entry| (entry.flow.file.0, entry.load))).unwrap_or_default();
        let bytes = [false, true]
            .map(|writes| own().filter(|e| e.flow.writes == writes).map(|e| e.bytes).sum());
        Tally { load, top_load, top: thread.map(|(suspect, _)| (suspect, FileKey(file.0), bytes)) }
    }
}

/// The key whose weights add up to the most, with that sum.
fn heaviest<K: Hash + Eq>(weights: impl Iterator<Item = (K, u64)>) -> Option<(K, u64)> {
    let mut sums = FxHashMap::<K, u64>::default();
    weights.for_each(|(key, weight)| *sums.entry(key).or_default() += weight);
    sums.into_iter().max_by_key(|&(_, sum)| sum)
}

/// What is known of a file that has had traffic.
#[derive(Clone, Default)]
struct File {
    /// Who has dirtied it. That is `Some(None)` once several processes have.
    dirtier: Option<Option<Suspect>>,
    name: Option<(DevT, Rc<PathBuf>)>,
}

#[derive(Default)]
pub(super) struct Neighbours {
    bios: Ledger<20>,
    dirtied: Ledger<26>,
    /// When devices have finished something, the latest last.
    served: VecDeque<Service>,
    /// By the `bio` of their records: the large bios that may be in flight.
    large: FxHashMap<u32, Rc<Entry>>,
    /// Those that have had traffic lately, and before that.
    files: [FxHashMap<FileKey, File>; 2],
    /// When the first of those was begun.
    files_since_ns: u64,
    /// By the device of a superblock: that of its last bio. They differ for btrfs.
    devices: FxHashMap<DevT, DevT>,
    /// By device, and whether they were for the journal: the last sleeps while it had little to do.
    quiet: FxHashMap<(DevT, bool), VecDeque<u64>>,
}

impl Neighbours {
    fn file(&mut self, time_ns: u64, key: FileKey) -> &mut File {
        if self.files[0].len() == MAX_ENTRIES || self.files_since_ns + MEMORY_NS < time_ns {
            (self.files[1], self.files_since_ns) = (mem::take(&mut self.files[0]), time_ns);
        }
        let [recent, older] = &mut self.files;
        recent.entry(key).or_insert_with(|| older.remove(&key).unwrap_or_default())
    }

    /// `path` is that of the record's file in its filesystem, if that has come with it.
    pub(super) fn add(
        &mut self,
        time_ns: u64,
        record: &Traffic,
        path: Option<PathBuf>,
        resolver: &mut impl Resolver,
    ) {
        let &Traffic { kind, file: key, device, filesystem, .. } = record;
        let mut owner =
            (!record.is_kernel_thread).then(|| Suspect::new(record.thread, record.comm));
        if !key.is_none() {
            let file = self.file(time_ns, key);
            file.name = path.map(|path| (filesystem, Rc::new(path))).or(file.name.take());
            let pid = |suspect: Option<Suspect>| suspect.map(|suspect| suspect.thread.tgid());
            match (kind, file.dirtier) {
                (TrafficKind::Dirtied, Some(other)) if pid(other) != pid(owner) => {
                    file.dirtier = Some(None);
                }
                (TrafficKind::Dirtied, _) => file.dirtier = Some(owner),
                // Whoever syncs a file that several have dirtied has asked for its traffic.
                (TrafficKind::WrittenBack, dirtier) => owner = dirtier.flatten().or(owner),
                _ => {}
            }
        }
        let (flow, bytes) = (
            Flow { owner, file: key, device, writes: kind != TrafficKind::Read },
            record.bytes.into(),
        );
        if kind == TrafficKind::Dirtied {
            return self.dirtied.add(time_ns, flow, bytes, bytes);
        }
        resolver.watch_neighbours(device);
        if filesystem != device && !key.is_none() {
            self.devices.insert(filesystem, device);
        }
        let load = bytes + BIO_LOAD;
        self.bios.add(time_ns, flow, bytes, load);
        if bytes < LARGE_BIO {
            self.large.remove(&record.bio);
            return;
        }
        if self.large.len() == MAX_ENTRIES {
            self.large.clear();
        }
        self.large.insert(record.bio, Rc::new(Entry { flow, time_ns, bytes, load }));
    }

    pub(super) fn note_served(&mut self, time_ns: u64, &Served { device, bio }: &Served) {
        let part_of = self.large.get(&bio).filter(|it| it.time_ns + MEMORY_NS > time_ns).cloned();
        self.served.drain(..self.served.len().saturating_sub(MAX_ENTRIES));
        self.served.push_back(Service { time_ns, device, part_of });
    }

    /// The block device of the filesystem whose superblock has that device.
    pub(super) fn device_of(&self, filesystem: DevT) -> DevT {
        self.devices.get(&filesystem).copied().unwrap_or(filesystem)
    }

    /// The process that has made two thirds of some traffic, unless that is `caller` or little.
    fn culprit(&self, tally: &Tally, min_load: u64, caller: u32) -> Option<Neighbour> {
        let (suspect, file, bytes) = tally.top?;
        let is_most = tally.top_load >= min_load && 3 * tally.top_load >= 2 * tally.load;
        (is_most && suspect.thread.tgid() != caller).then(|| {
            let file = self.files.iter().find_map(|files| files.get(&file)?.name.clone());
            Neighbour { suspect, file, bytes }
        })
    }

    /// Who has used up the dirty budget that the process `caller` has slept for until `end_ns`.
    /// The oldest pages are written back first, so the `dirty_bytes` are the last to have been dirtied.
    pub(super) fn blame_dirty(
        &self,
        end_ns: u64,
        dirty_bytes: u64,
        caller: u32,
    ) -> Option<Neighbour> {
        let (oldest_ns, mut bytes) = (end_ns.saturating_sub(DIRTY_NS), 0);
        let is_dirty = |entry: &&Entry| {
            bytes += entry.bytes;
            bytes - entry.bytes / 2 < dirty_bytes && entry.time_ns >= oldest_ns
        };
        let first = self.dirtied.entries.iter().rev().take_while(is_dirty).last()?;
        let tally = self.dirtied.tally([first.time_ns, end_ns], [], |_| true);
        self.culprit(&tally, MIN_DIRTIED, caller)
    }

    /// Who has filled a device while the process `caller` slept for it, or for its journal. Unless
    /// it `is_first`, the time includes earlier sleeps that were in vain.
    pub(super) fn blame_device(
        &mut self,
        (device, is_journal): (DevT, bool),
        ([start_ns, end_ns], is_first): ([u64; 2], bool),
        caller: u32,
        resolver: &mut impl Resolver,
    ) -> Option<Neighbour> {
        let sleep_ns = end_ns - start_ns;
        let mut is_shared = |other| other == device || resolver.shares_disk(device, other);
        // What is ahead in a queue has come about as long before as the queue takes.
        let window = [start_ns.saturating_sub(sleep_ns), end_ns];
        let first = self.served.partition_point(|served| served.time_ns < start_ns);
        let served = || self.served.range(first..).take_while(|served| served.time_ns < end_ns);
        let tally = if sleep_ns < MIN_SLEEP_NS {
            Tally::default()
        } else {
            let large = served().filter_map(|served| served.part_of.as_ref());
            let ongoing: FxHashMap<_, _> = large.map(|bio| (Rc::as_ptr(bio), &**bio)).collect();
            self.bios.tally(window, ongoing.into_values(), &mut is_shared)
        };
        let quiet = self.quiet.entry((device, is_journal)).or_default();
        if tally.load < MIN_LOAD {
            if is_first {
                quiet.drain(..quiet.len().saturating_sub(QUIET_SLEEPS - 1));
                quiet.push_back(sleep_ns);
            }
            return None;
        }
        let as_slow = quiet.iter().filter(|&&quiet_ns| 2 * quiet_ns > sleep_ns).count();
        if 2 * as_slow > quiet.len() {
            return None;
        }
        let served = served().filter(|served| is_shared(served.device));
        let mut last_ns = start_ns;
        let mut times = served.map(|served| served.time_ns).chain([end_ns]);
        let has_stalled =
            times.any(|time_ns| 2 * (time_ns - mem::replace(&mut last_ns, time_ns)) > sleep_ns);
        self.culprit(&tally, MIN_LOAD, caller).filter(|_| !has_stalled)
    }
}
