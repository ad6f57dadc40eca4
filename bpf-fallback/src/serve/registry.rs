//! The set of watches: `add`, `remove`, and keeping their logs up to date.

use super::{
    tracer::{Logs, Tracer},
    watch::{LOGS, Serial, Watch},
    writer::{Found, Writer},
};
use crate::BpfHooks;
use iotracer_capture::{Config, Geometry, Pins, Rings, backend::Backend, monotonic_ns, path_to};
use iotracer_common::{
    abi::{CallKind, Completion, FileKey, Magic, Options, Scope, WatchFlags, ring::Loss},
    tree::{
        command::RootCommand,
        event::{Event, Level},
        limits::{NAMES_PER_WATCH, WATCHES},
        log::{Log, Now},
        names::{self, Candidate, Name},
    },
};
use nix::{
    errno::Errno,
    fcntl::{OFlag, open},
    sys::{
        stat::Mode,
        statfs::{PROC_SUPER_MAGIC, fstatfs},
    },
};
use rustc_hash::FxHashMap;
use std::{
    collections::BTreeMap,
    os::fd::AsFd,
    sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

/// How often the rings are read when nobody asks.
const READ_INTERVAL: Duration = Duration::from_millis(10);
/// After so many readings, the kernel's modules are looked at.
const READINGS_PER_CATCH_UP: u64 = 25;

pub(super) struct Registry {
    state: Mutex<State>,
    attached: Condvar,
    own_device: OnceLock<u64>,
    default_capacity: usize,
}

pub(super) struct State {
    pub watches: Watches,
    /// With no watch, nothing is attached.
    attachment: Option<Attachment>,
    pins: Pins,
    last_serial: Serial,
    closed: bool,
    complain: fn(&anyhow::Error),
}

#[derive(Default)]
pub(super) struct Watches {
    pub by_serial: BTreeMap<Serial, Watch>,
    pub by_id: FxHashMap<Vec<u8>, Serial>,
    by_key: FxHashMap<FileKey, Serial>,
    /// By the key of a file below an overlay: the watches that get its bios.
    by_layer: FxHashMap<FileKey, Vec<Serial>>,
}

struct Attachment {
    hooks: BpfHooks,
    rings: Rings,
    tracer: Tracer,
}

impl Registry {
    pub(super) fn new(default_capacity: usize, complain: fn(&anyhow::Error)) -> nix::Result<Self> {
        let state = State {
            watches: Watches::default(),
            attachment: None,
            pins: Pins::new()?,
            last_serial: 0,
            closed: false,
            complain,
        };
        let (state, own_device) = (Mutex::new(state), OnceLock::new());
        Ok(Self { state, attached: Condvar::new(), own_device, default_capacity })
    }

    pub(super) fn set_own_device(&self, device: u64) {
        self.own_device.get_or_init(|| device);
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The state, with all I/O so far in its logs.
    pub(super) fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        state.read_rings();
        state
    }

    pub(super) fn read_forever(&self) {
        for reading in 0u64.. {
            let idle = self.attached.wait_while(self.lock(), |state| state.attachment.is_none());
            let mut state = idle.unwrap_or_else(PoisonError::into_inner);
            state.read_rings();
            if reading.is_multiple_of(READINGS_PER_CATCH_UP) {
                state.catch_up();
            }
            drop(state);
            std::thread::sleep(READ_INTERVAL);
        }
    }

    /// Detaches for good.
    pub(super) fn close(&self) {
        let mut state = self.lock();
        (state.closed, state.attachment) = (true, None);
    }

    /// Carries out what `thread` wrote to `ROOT/control`. A path can take long to resolve, so that
    /// is done without the lock.
    pub(super) fn command(&self, thread: u32, command: RootCommand<'_>) -> nix::Result<()> {
        let writer = Writer::new(thread, *self.own_device.wait())?;
        match command {
            RootCommand::Add { path, max_events } => {
                let found = writer.resolve(path)?;
                match found.kind {
                    libc::S_IFDIR => return Err(Errno::EISDIR),
                    libc::S_IFREG if found.device != *self.own_device.wait() => {}
                    _ => return Err(Errno::EINVAL),
                }
                let name =
                    Name { path: writer.absolute(&found)?, typed: writer.absolute_by_text(path)? };
                let mut state = self.current();
                let added = state.add(&found, name, max_events.unwrap_or(self.default_capacity));
                state.detach_if_idle();
                self.attached.notify_all();
                added
            }
            RootCommand::Remove { path } => self.remove(&writer, path),
        }
    }

    fn remove(&self, writer: &Writer, typed: &[u8]) -> nix::Result<()> {
        let target = writer.resolve(typed).ok();
        let by_text = writer.absolute_by_text(typed)?;
        let resolved = match &target {
            Some(found) => writer.absolute(found),
            None => writer.absolute_by_directory(typed),
        };
        let spellings = [&by_text[..], resolved.as_deref().unwrap_or(&by_text)];

        let mut state = self.current();
        let serial_of = |found: &Found| {
            let key = state.attachment.as_ref()?.hooks.file_key(found.file.as_fd()).ok()?;
            state.watches.by_key.get(&key).copied()
        };
        let targets = target.as_ref().and_then(serial_of);
        let leads_to_target =
            |path: &[u8]| writer.resolve(path).is_ok_and(|f| serial_of(&f) == targets);
        let names = state.watches.by_serial.iter().flat_map(|(&serial, watch)| {
            watch.names.iter().enumerate().filter_map(move |(index, name)| {
                let candidate = Candidate { name, of_target: Some(serial) == targets };
                Some((candidate.rank(&spellings, leads_to_target)?, serial, index))
            })
        });
        let (_, serial, index) = names.min().ok_or(Errno::ENOENT)?;
        state.remove(serial, index);
        Ok(())
    }
}

impl State {
    fn read_rings(&mut self) {
        let Some(Attachment { hooks, rings, tracer }) = &mut self.attachment else { return };
        let mut logs = (&mut self.watches, hooks);
        if let Err(error) = rings.consume(|time_ns, record| tracer.take(&mut logs, time_ns, record))
        {
            tracer.missed += 1;
            (self.complain)(&error);
        }
        let has_skipped = || !logs.1.skipped().is_ok_and(|skipped| skipped == 0);
        tracer.count_helpers(|| rings.lost(Loss::Ending) != 0 || has_skipped());
    }

    pub(super) fn catch_up(&mut self) {
        if let Some(Err(error)) = self.attachment.as_mut().map(|a| a.hooks.catch_up()) {
            (self.complain)(&error);
        }
    }

    pub(super) fn now(&self) -> Now {
        let missed = self.attachment.as_ref().map_or(0, |Attachment { hooks, rings, tracer }| {
            let lost = [Loss::Buffer, Loss::Ending, Loss::Table].map(|loss| rings.lost(loss));
            // A direct call whose beginning was skipped takes its bio with it.
            lost.iter().sum::<u64>() + tracer.missed + 2 * hooks.skipped().unwrap_or(0)
        });
        Now { time_ns: monotonic_ns(), missed }
    }

    /// Whether a watch's file still exists. The record that says otherwise may have been lost.
    pub(super) fn is_present(&self, key: Option<FileKey>) -> bool {
        let flags = |(key, a): (FileKey, &Attachment)| a.hooks.watch_flags(key.into()).ok();
        key.zip(self.attachment.as_ref())
            .and_then(flags)
            .is_some_and(|flags| flags.contains(WatchFlags::WATCHED))
    }

    fn add(&mut self, found: &Found, name: Name<Vec<u8>>, capacity: usize) -> nix::Result<()> {
        let (file, complain) = (found.file.as_fd(), self.complain);
        let unhookable = |error| {
            complain(&error);
            Errno::EOPNOTSUPP
        };
        // That is what the module's files give while it is unloaded.
        if self.closed {
            return Err(Errno::EIO);
        }
        let magic = fstatfs(file)?.filesystem_type();
        if magic == PROC_SUPER_MAGIC {
            return Err(Errno::EINVAL);
        }
        let attachment = match &mut self.attachment {
            Some(attachment) => attachment,
            none => none.insert(Attachment::new().map_err(unhookable)?),
        };
        let key = attachment.hooks.file_key(file).map_err(unhookable)?;
        if !self.is_present(Some(key)) {
            self.watches.forget(key);
        }
        if let Some(watch) = self.watches.of_key(key) {
            if watch.names.iter().all(|known| known.path != name.path) {
                if watch.names.len() == NAMES_PER_WATCH {
                    return Err(Errno::ENOSPC);
                }
                watch.names.push(name);
            }
            return Ok(());
        }
        if self.watches.by_serial.len() == WATCHES {
            return Err(Errno::ENOSPC);
        }

        let storage = LOGS.allocate(capacity)?;
        let hooks = &mut self.attachment.as_mut().expect("it was attached above").hooks;
        if !hooks.is_traceable(file).map_err(unhookable)? {
            return Err(Errno::EINVAL);
        }
        let is_on_overlay = Magic(magic.0 as u32) == Magic::OVERLAY;
        hooks.attach_file(file).map_err(unhookable)?;
        if is_on_overlay {
            hooks.attach_call(CallKind::Open).map_err(unhookable)?;
        }
        let device = hooks.filesystem_name(file).map_err(unhookable)?;
        let id = names::choose_id(&device, found.inode, |id| self.watches.by_id.contains_key(id));
        hooks.watch_devices(file).map_err(|_| Errno::ENOSPC)?;
        let pin = self.pins.add(file)?;
        if hooks.add_watch_flags(key.into(), WatchFlags::WATCHED).is_err() {
            self.pins.remove(pin);
            return Err(Errno::ENOSPC);
        }
        if is_on_overlay {
            // The hooks learn which file holds the data when the overlay opens it.
            let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
            let _ = open(&path_to(file), flags, Mode::empty());
        }

        self.last_serial += 1;
        let (log, identity) = (Log::new(storage, self.now()), (found.device, found.inode));
        let watch = Watch { id, names: vec![name], log, identity, key: Some(key), pin };
        self.watches.by_id.insert(id.as_bytes().to_vec(), self.last_serial);
        self.watches.by_key.insert(key, self.last_serial);
        self.watches.by_serial.insert(self.last_serial, watch);
        Ok(())
    }

    fn remove(&mut self, serial: Serial, name: usize) {
        let Some(watch) = self.watches.by_serial.get_mut(&serial) else { return };
        watch.names.remove(name);
        if !watch.names.is_empty() {
            return;
        }
        self.watches.by_id.remove(watch.id.as_bytes());
        self.pins.remove(watch.pin);
        if let Some((key, Attachment { hooks, .. })) = watch.key.zip(self.attachment.as_ref()) {
            self.watches.by_key.remove(&key);
            let _ = hooks.remove_watch_flags(key.into(), WatchFlags::WATCHED);
        }
        self.watches.by_serial.remove(&serial);
        self.watches.by_layer.retain(|_, serials| {
            serials.retain(|&other| other != serial);
            !serials.is_empty()
        });
        self.detach_if_idle();
    }

    fn detach_if_idle(&mut self) {
        if self.watches.by_serial.is_empty() {
            self.attachment = None;
        }
    }
}

impl Attachment {
    fn new() -> anyhow::Result<Self> {
        let config =
            Config { options: Options::EMPTY, scope: Scope::Data, geometry: Geometry::new(None)? };
        let (hooks, rings) = BpfHooks::attach(&config)?;
        Ok(Self { hooks, rings, tracer: Tracer::default() })
    }
}

impl Watches {
    fn of_key(&mut self, key: FileKey) -> Option<&mut Watch> {
        self.by_serial.get_mut(self.by_key.get(&key)?)
    }

    fn forget(&mut self, key: FileKey) {
        if let Some(watch) = self.of_key(key) {
            watch.key = None;
        }
        self.by_key.remove(&key);
    }
}

impl Logs for (&mut Watches, &mut BpfHooks) {
    fn deliver(&mut self, file: FileKey, event: &Event) {
        let watches = &mut *self.0;
        if let Some(watch) = watches.of_key(file) {
            watch.log.push(event);
        }
        if event.level == Level::Blk {
            for serial in watches.by_layer.get(&file).into_iter().flatten() {
                watches.by_serial.entry(*serial).and_modify(|watch| watch.log.push(event));
            }
        }
    }

    fn add_layer(&mut self, layer: FileKey, overlay: FileKey) {
        let Some(serial) = self.0.by_key.get(&overlay) else { return };
        let serials = self.0.by_layer.entry(layer).or_default();
        if !serials.contains(serial) {
            serials.push(*serial);
        }
    }

    fn inode_freed(&mut self, file: FileKey) {
        self.0.forget(file);
        self.0.by_layer.remove(&file);
    }

    fn classify(&mut self, callback: u64, time_ns: u64) -> Completion {
        self.1.classify(callback, time_ns)
    }
}
