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
mod resolver;
mod shelf;
mod stalls;
mod threads;
mod transfers;
mod uring;
mod user;
mod window;

use iotracer_common::abi::{DevT, FileKey, records::Record};
use iotracer_trace::Sink;
pub use output::Filter;
pub use resolver::{FileUse, Location, MountPath, ResolvedPath, Resolver, WriteCache};
use rustc_hash::FxHashMap;

/// A request on a ring that has not touched a watched file after so long is not kept.
const RING_PATIENCE_NS: u64 = 250_000_000;

/// The bytes of a device's bios, read and written.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub submitted: [u64; 2],
    /// Of the bios that are over, and that the device has had.
    pub moved: [u64; 2],
}

/// Takes records in order of time, and gives events to its sink in order of their start.
pub struct Correlator<S, W> {
    pub resolver: W,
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

impl<S: Sink, W: Resolver> Correlator<S, W> {
    /// `start_ns` is the clock of the records at time 0.
    pub fn new(sink: S, resolver: W, filter: Filter, start_ns: u64) -> Self {
        Self {
            resolver,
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
    pub fn add_device(&mut self, keys: [FileKey; 2], DevT(number): DevT, path: &[u8]) {
        self.files.add_device(&mut self.out, keys.map(|key| key.0), number, path);
    }

    /// Has the bios of a file counted as traffic, and nothing of it recorded.
    pub fn exclude(&mut self, FileKey(key): FileKey) {
        self.files.excluded = key;
    }

    /// Starts counting a device's traffic.
    pub fn count_traffic(&mut self, DevT(device): DevT) {
        self.traffic.push((device, Traffic::default()));
    }

    /// Stops that, and gives the counts.
    pub fn take_traffic(&mut self, DevT(device): DevT) -> Traffic {
        let mut taken = self.traffic.extract_if(.., |(known, _)| *known == device);
        taken.next().unwrap_or_default().1
    }

    #[inline(always)]
    pub fn push(&mut self, time_ns: u64, record: Record) {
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
    pub fn advance(&mut self, now_ns: u64) {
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
    pub fn record_loss(&mut self, now_ns: u64, cause: &str, count: u64) {
        self.out.lose(now_ns, cause, count);
    }

    /// A call from before a loss at `loss_ns` may have ended unseen, and hidden later ones.
    pub fn count_hidden_calls(&mut self, loss_ns: u64) {
        let calls = self.threads.iter_mut().flat_map(|thread| &mut thread.calls);
        let suspects = calls.filter(|call| call.access.time_ns < loss_ns);
        self.out.missing += suspects.map(|call| std::mem::take(&mut call.silenced)).sum::<u64>();
    }

    /// How many events the correlator has found a part of missing.
    pub fn unpaired(&self) -> u64 {
        self.out.missing
    }

    /// How many events took so long that there was no room to wait for their ends.
    pub fn evicted(&self) -> u64 {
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
    pub fn hard_link_devices(&self) -> Vec<DevT> {
        self.gaps.other_names.iter().copied().map(DevT).collect()
    }

    pub fn sink(&mut self) -> &mut S {
        &mut self.out.sink
    }
}
