//! What a stretch was for, and who is to blame: the fields of its waits.

use super::{
    Caller, Sleeper,
    functions::Place,
    locks::Locks,
    neighbours::{Neighbour, Neighbours},
    stretch::{Joined, Reason},
};
use crate::{
    Limited, Location, Resolver,
    emit::{Emitter, waits::Description},
};
use iotracer_common::abi::DevT;
use iotracer_trace::{FileId, FileKind, FileName, Sink, WaitKind};
use rustc_hash::FxHashMap;
use std::{os::unix::ffi::OsStringExt, path::PathBuf, rc::Rc};

/// Culprits' files are defined again after so many different ones.
const MAX_DEFINED: usize = 1 << 12;
/// A shorter wait for a CPU is not put down to `cpu.max`.
const MIN_THROTTLED_NS: u64 = 1_000_000;

/// What is known of a sleep as a whole.
pub(super) struct Sleep<'a> {
    pub caller: &'a Caller,
    /// There is none while an asynchronous call is queued.
    pub sleeper: Option<&'a Sleeper>,
    pub place: Option<&'a Place>,
    /// When it began and ended.
    pub times: [u64; 2],
}

impl Sleep<'_> {
    pub(super) fn reason(&self) -> Reason {
        match self.sleeper {
            Some(sleeper) => match Reason::new(self.place, sleeper.lock.map(|lock| lock.kind)) {
                Reason::Io(_) if self.caller.is_committing => Reason::Kind(WaitKind::Journal),
                reason => reason,
            },
            None if self.caller.is_direct => Reason::Io(WaitKind::Other),
            None => Reason::Io(WaitKind::Page),
        }
    }
}

#[derive(Default)]
pub(super) struct Blame {
    pub locks: Locks,
    pub neighbours: Neighbours,
    files: FxHashMap<(DevT, Rc<PathBuf>), FileId>,
}

impl Blame {
    /// Passes on what each of the waits of a sleep is.
    pub(super) fn describe<S: Sink>(
        &mut self,
        sleep: &Sleep<'_>,
        waits: &[Joined],
        (resolver, emit): (&mut impl Resolver, &mut Emitter<S>),
        mut take: impl FnMut(&Joined, Description, &mut Emitter<S>),
    ) {
        let Sleep { caller, sleeper, .. } = *sleep;
        let function = sleep.place.map(|place| emit.definitions.text(place.function.as_bytes()));
        let device = caller.device.unwrap_or(self.neighbours.device_of(caller.filesystem));
        let lock = sleeper.and_then(|sleeper| Some((sleeper.lock?, sleeper.waker)));
        let (pid, mut filler) = (caller.thread.tgid(), None);
        for wait in waits {
            let mut description = Description::new(wait.kind);
            description.function = function.filter(|_| wait.kind != WaitKind::Runqueue);
            let (mut limited, mut neighbour) = (None, None);
            match (wait.kind, lock) {
                (WaitKind::Runqueue, _) => {
                    let waited_ns = wait.end_ns - wait.first.start_ns;
                    limited = (waited_ns >= MIN_THROTTLED_NS).then_some(Limited::Cpu { waited_ns });
                }
                (_, Some((awaited, waker))) => {
                    let holder = self.locks.blame(awaited, sleep.times, waker);
                    if let Some(holder) = holder.filter(|holder| holder.thread != caller.thread) {
                        description.blocker = Some(holder.define(emit));
                        description.blocker_file =
                            caller.file_id.filter(|_| awaited.file == caller.file);
                    }
                }
                (WaitKind::Throttle, _) => limited = Some(Limited::Io(device)),
                (WaitKind::Dirty, _) => {
                    neighbour =
                        self.neighbours.blame_dirty(sleep.times[1], resolver.dirty_bytes(), pid);
                }
                (WaitKind::Device | WaitKind::Queue | WaitKind::Page | WaitKind::Journal, _) => {
                    let shared = (device, wait.kind == WaitKind::Journal);
                    // A thread that waits for a tag is woken for each, and may lose it to another.
                    let times = [caller.queued_since_ns.unwrap_or(sleep.times[0]), sleep.times[1]];
                    let is_first = times == sleep.times;
                    let find =
                        || self.neighbours.blame_device(shared, (times, is_first), pid, resolver);
                    neighbour.clone_from(filler.get_or_insert_with(find));
                }
                _ => {}
            }
            if let Some(neighbour) = neighbour {
                self.name(&mut description, neighbour, resolver, emit);
            }
            let limit = limited.and_then(|limited| resolver.limit(caller.cgroup, limited));
            description.limit = limit.map(|limit| emit.definitions.text(&limit));
            take(wait, description, emit);
        }
    }

    pub(super) fn forget_definitions(&mut self) {
        self.files.clear();
    }

    fn name(
        &mut self,
        description: &mut Description,
        Neighbour { suspect, file, bytes }: Neighbour,
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        (description.blocker, description.blocker_bytes) = (Some(suspect.define(emit)), bytes);
        if self.files.len() == MAX_DEFINED {
            self.files.clear();
        }
        description.blocker_file = file.map(|file| {
            *self.files.entry(file).or_insert_with_key(|&(device, ref inside)| {
                let location = Location { device, inside, view: None, pid: suspect.thread.tgid() };
                let path = resolver.path(&location).path.into_os_string().into_vec();
                emit.definitions.file(FileName {
                    identity: String::new(),
                    path,
                    kind: FileKind::Regular,
                })
            })
        });
    }
}
