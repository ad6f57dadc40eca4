//! From the records of the hooks to events that name their files and their parents.

mod announcements;
mod bios;
mod calls;
mod fields;
mod files;
mod fills;
mod flags;
mod flights;
mod gaps;
mod nesting;
mod origins;
mod output;
mod purposes;
mod recent;
mod shelf;
mod stalls;
mod threads;
mod transfers;
mod uring;
mod user;
mod window;

use iotracer_common::raw::Record;
use iotracer_trace::Sink;
pub use output::Filter;
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};

/// A request on a ring that has not touched a watched file after so long is not kept.
const RING_PATIENCE_NS: u64 = 250_000_000;

/// Where the hooks say that a file is.
pub struct Location<'a> {
    /// That of its superblock.
    pub device: u32,
    /// Its path in that filesystem.
    pub inside: &'a Path,
    /// How a call has come to it, if one has.
    pub view: Option<&'a View>,
    /// The process that has used it.
    pub pid: u32,
}

/// A path through the mounts of some namespace, as in [`iotracer_common::raw::View`].
pub struct View {
    pub namespace: u64,
    pub anchor: u64,
    pub path: PathBuf,
}

/// What to call a file.
pub struct Named {
    pub path: PathBuf,
    /// It is, or was, the file's path in the recorder's own namespace, or below a root.
    pub is_reachable: bool,
}

/// A use of a watched regular file.
pub struct FileUse<'a> {
    /// The address of its `struct file_operations`.
    pub operations: u64,
    pub magic: u32,
    pub device: u32,
    pub path: &'a Path,
    pub time_ns: u64,
}

/// How a device makes a write durable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteCache {
    /// It has none, so the block layer drops flushes.
    None,
    /// It can write past it.
    WithFua,
    /// The block layer follows a write that asks for that with a flush.
    WithoutFua,
}

/// The bytes of a device's bios, read and written.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub submitted: [u64; 2],
    /// Of the bios that are over, and that the device has had.
    pub moved: [u64; 2],
}

/// What the linker needs to ask of the machine. Device numbers are the kernel's.
pub trait World {
    /// Which `raw::callback` a `ki_complete` was at that time.
    fn classify(&mut self, callback: u64, time_ns: u64) -> u64;
    fn name(&mut self, location: &Location<'_>) -> Named;
    fn note_use(&mut self, used: &FileUse<'_>);
    /// Has the hooks announce each watched file again when it is next used.
    fn announce_again(&mut self);
    /// The path of a cgroup, or nothing.
    fn cgroup(&mut self, id: u64) -> Vec<u8>;
    fn device_name(&mut self, device: u32) -> String;
    fn write_cache(&mut self, device: u32) -> WriteCache;
    /// Whether `upper` is stacked on `lower`.
    fn is_above(&mut self, upper: u32, lower: u32) -> bool;
    /// Whether a device may have a bio that has not ended.
    fn may_be_busy(&self, device: u32) -> bool;
    /// Whether a thread may be inside a call on a file.
    fn may_be_in_call(&self, tid: u32) -> bool;
    /// Whether a thread may not have exited.
    fn exists(&self, tid: u32) -> bool;
    /// The name of the function that a probe is on.
    fn function(&self, probe: u32) -> &str;
    /// What that function has returned, given its register.
    fn result(&self, probe: u32, register: u64) -> i64;
}

/// Takes records in order of time, and gives events to its sink in order of their start.
pub struct Linker<S, W> {
    pub world: W,
    out: output::Output<S>,
    threads: threads::Threads,
    files: files::Files,
    fills: fills::Fills,
    /// By kiocb.
    transfers: FxHashMap<u64, transfers::Pending>,
    /// The oldest first.
    syncs: Vec<calls::Sync>,
    flights: flights::Flights,
    /// By device, for the few that are to be checked.
    traffic: Vec<(u32, Traffic)>,
    gaps: gaps::Gaps,
    /// The key and the address of the last bio that may not wait.
    last_nowait: (u64, u64),
    urings: uring::Urings,
}

impl<S: Sink, W: World> Linker<S, W> {
    /// `start_ns` is the clock of the records at time 0.
    pub fn new(sink: S, world: W, filter: Filter, start_ns: u64) -> Self {
        Self {
            world,
            out: output::Output::new(sink, filter, start_ns),
            threads: threads::Threads::default(),
            files: files::Files::default(),
            fills: fills::Fills::default(),
            transfers: FxHashMap::default(),
            syncs: Vec::new(),
            flights: flights::Flights::default(),
            traffic: Vec::new(),
            gaps: gaps::Gaps::default(),
            last_nowait: (0, 0),
            urings: uring::Urings::default(),
        }
    }

    /// Makes a block device known, by the keys of its own inode and of its node.
    pub fn add_device(&mut self, keys: [u64; 2], number: u32, path: &[u8]) {
        self.files.add_device(&mut self.out, keys, number, path);
    }

    /// Has the bios of a file counted as traffic, and nothing of it recorded.
    pub fn exclude(&mut self, key: u64) {
        self.files.excluded = key;
    }

    /// Starts counting a device's traffic.
    pub fn count_traffic(&mut self, device: u32) {
        self.traffic.push((device, Traffic::default()));
    }

    /// Stops that, and gives the counts.
    pub fn take_traffic(&mut self, device: u32) -> Traffic {
        let mut taken = self.traffic.extract_if(.., |(known, _)| *known == device);
        taken.next().unwrap_or_default().1
    }

    #[inline(always)]
    pub fn take(&mut self, time_ns: u64, record: Record) {
        match record {
            Record::Begin(begin) => self.begin_call(time_ns, &begin),
            Record::Return(returned) => self.end_call(time_ns, &returned),
            Record::Complete(end) => self.end_attempt(time_ns, &end),
            Record::Posted(posted) => self.post(time_ns, posted.kiocb),
            Record::Bio(bio) => self.begin_bio(time_ns, &bio),
            Record::Piece(piece) => self.advance_bio(time_ns, &piece),
            Record::Landmark(passed) => self.pass_landmark(&passed),
            Record::Name(name) => self.threads.get(name.thread).take_name(&name),
            Record::View(view) => self.threads.get(view.thread).take_view(&view),
            Record::File(file) => self.announce(time_ns, &file),
            Record::Freed(freed) => self.files.freed(freed.file, &mut self.gaps),
            Record::Uring(uring) => self.take_uring(time_ns, &uring),
            Record::User(user) => self.take_user(time_ns, &user),
        }
    }

    /// Writes what can be written, given that no record from before `now_ns` is still to come.
    pub fn catch_up(&mut self, now_ns: u64) {
        let mut oldest_call_ns = u64::MAX;
        for thread in self.threads.iter_mut() {
            if let Some(fault) = thread.fault.take_if(|fault| fault.is_over(now_ns)) {
                fault.release(&mut self.out);
            }
            oldest_call_ns =
                thread.calls.iter().fold(oldest_call_ns, |t, c| t.min(c.access.time_ns));
        }
        let transfers = self.transfers.values().filter(|pending| !pending.access.direct);
        self.fills.forget(|| transfers.fold(oldest_call_ns, |t, p| t.min(p.access.time_ns)));
        self.forget_other_rings(now_ns.saturating_sub(RING_PATIENCE_NS));
        self.forget_excess_bios();
        self.threads.forget_idle();
        self.out.window.catch_up(now_ns.saturating_sub(self.out.start_ns), &mut self.out.sink);
    }

    /// Records that so many events were lost, shortly before `now_ns`.
    pub fn lose(&mut self, now_ns: u64, cause: &str, count: u64) {
        self.out.lose(now_ns, cause, count);
    }

    /// A call from before a loss at `loss_ns` may have ended unseen, and hidden later ones.
    pub fn count_silenced(&mut self, loss_ns: u64) {
        let calls = self.threads.iter_mut().flat_map(|thread| &mut thread.calls);
        let suspects = calls.filter(|call| call.access.time_ns < loss_ns);
        self.out.missing += suspects.map(|call| std::mem::take(&mut call.silenced)).sum::<u64>();
    }

    /// How many events the linker has found a part of missing.
    pub fn missing(&self) -> u64 {
        self.out.missing
    }

    /// How many events took so long that there was no room to wait for their ends.
    pub fn forgotten(&self) -> u64 {
        self.out.window.forgotten
    }

    /// How many events have been written, and how many are recorded as lost.
    pub fn counts(&self) -> (u64, u64) {
        let (notices, lost) = self.out.losses;
        (self.out.window.written.saturating_sub(notices), lost)
    }

    /// Lets no more events begin. Returns whether some have not ended.
    pub fn close(&mut self) -> bool {
        self.out.closed = true;
        self.out.window.has_open()
    }

    /// Writes everything, ended or not. Returns what the events show to be missing.
    pub fn finish(&mut self) -> Vec<String> {
        self.forget_other_rings(u64::MAX);
        self.release_exited();
        self.out.window.finish(&mut self.out.sink);
        self.files.forget_all(&mut self.gaps);
        self.gaps.caveats().collect()
    }

    /// The devices on which a file was used that may have a watched name too.
    pub fn other_names(&self) -> Vec<u32> {
        self.gaps.other_names.iter().copied().collect()
    }

    pub fn sink(&mut self) -> &mut S {
        &mut self.out.sink
    }
}
