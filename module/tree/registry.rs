// SPDX-License-Identifier: GPL-2.0-or-later

//! The set of watches: `add`, `remove` and the listing.

use super::{files::WatchFiles, index::Role, memory::LOGS, tracer::Tracer, watch::Watch};
use crate::{
    common::{
        abi::{CallKind, FileMode, Scope},
        tree::{
            limits::{NAMES_PER_WATCH, WATCHES},
            log::Now,
            names::{self, Candidate, Name},
        },
    },
    sys::{
        self,
        hooks::Hooks,
        mark::{Mark, MarkGroup},
        path::Path,
        proc,
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

#[pin_data]
pub(crate) struct Registry {
    /// Held throughout a command, and while the files of a watch are removed, so those files must
    /// not take it.
    #[pin]
    watches: Mutex<Watches>,
    root: Arc<proc::Entry>,
    marks: Arc<MarkGroup>,
    default_capacity: usize,
}

/// The hooks and their tables. All watches share one, so with no watch nothing is attached.
#[pin_data]
pub(crate) struct Attachment {
    #[pin]
    hooks: Mutex<Hooks<Tracer>>,
    tracer: Arc<Tracer>,
}

/// The watches, oldest first.
struct Watches(KVVec<Registration>);

/// A watch and all that refers to it.
struct Registration {
    watch: Arc<Watch>,
    attachment: Arc<Attachment>,
    _files: WatchFiles,
    _mark: Mark,
}

impl Attachment {
    fn new() -> Result<Arc<Self>> {
        let tracer = Arc::new(Tracer::new()?, GFP_KERNEL)?;
        let hooks = Hooks::new(tracer.clone(), Scope::Data)?;
        Arc::pin_init(pin_init!(Self { hooks <- new_mutex!(hooks), tracer }), GFP_KERNEL)
    }

    pub(crate) fn now(&self) -> Now {
        let missed = self.hooks.lock().skipped() + self.tracer.missed();
        Now { time_ns: sys::monotonic_ns(), missed }
    }
}

impl Registry {
    pub(crate) fn new(root: Arc<proc::Entry>, default_capacity: usize) -> Result<Pin<KBox<Self>>> {
        let marks = MarkGroup::new()?;
        KBox::pin_init(
            pin_init!(Self { watches <- new_mutex!(Watches(KVVec::new())), root, marks, default_capacity }),
            GFP_KERNEL,
        )
    }

    pub(crate) fn add(&self, typed: &[u8], capacity: Option<usize>) -> Result {
        let path = Path::resolve(typed)?;
        let inode = path.inode();
        if inode.file_type() == FileMode::DIRECTORY {
            return Err(EISDIR);
        }
        if inode.file_type() != FileMode::REGULAR
            || inode.superblock().is_procfs()
            || !inode.operations().has(CallKind::Read)
        {
            return Err(EINVAL);
        }
        let name = Name { path: path.absolute()?, typed: absolute_by_text(typed)? };

        let watches = &mut self.watches.lock().0;
        if let Some(known) = watches.iter().find(|r| r.watch.inode() == Some(inode.address())) {
            let mut names = known.watch.names.lock();
            if names.iter().any(|known| known.path == name.path) {
                return Ok(());
            }
            if names.len() == NAMES_PER_WATCH {
                return Err(ENOSPC);
            }
            return Ok(names.push(name, GFP_KERNEL)?);
        }
        if watches.len() == WATCHES {
            return Err(ENOSPC);
        }
        watches.reserve(1, GFP_KERNEL)?;
        let registration =
            self.register(watches, &path, name, capacity.unwrap_or(self.default_capacity))?;
        let indexed = registration.index(&path);
        if indexed.is_err() {
            registration.unindex();
        }
        indexed?;
        // The room is reserved, so this cannot fail.
        Ok(watches.push(registration, GFP_KERNEL)?)
    }

    fn register(
        &self,
        watches: &[Registration],
        path: &Path,
        name: Name<KVec<u8>>,
        capacity: usize,
    ) -> Result<Registration> {
        let storage = LOGS.allocate(capacity)?;
        let (inode, identity) = (path.inode(), path.identity()?);
        let attachment = match watches.first() {
            Some(other) => other.attachment.clone(),
            None => Attachment::new()?,
        };
        for inode in [inode, path.data_inode()] {
            attachment.hooks.lock().attach_operations(inode.operations())?;
        }
        let id = names::choose_id(&inode.superblock().name(), identity.inode, |id| {
            watches.iter().any(|other| other.watch.id.as_bytes() == id)
        });
        let watch = Watch::new(id, identity, inode.address(), name, storage, attachment.now())?;
        Ok(Registration {
            _mark: Mark::new(&self.marks, inode)?,
            _files: WatchFiles::new(&self.root, &watch, &attachment)?,
            watch,
            attachment,
        })
    }

    pub(crate) fn remove(&self, typed: &[u8]) -> Result {
        let target = Path::resolve(typed).ok();
        let inode = target.as_ref().map(|path| path.inode().address());
        let by_text = absolute_by_text(typed)?;
        let resolved = match &target {
            Some(path) => path.absolute(),
            None => absolute_by_directory(typed),
        };
        let spellings = [&by_text[..], resolved.as_deref().unwrap_or(&by_text)];
        let leads_to_target = |path: &[u8]| {
            Path::resolve(path).is_ok_and(|path| Some(path.inode().address()) == inode)
        };

        let watches = &mut self.watches.lock().0;
        let mut best = None;
        for (position, Registration { watch, .. }) in watches.iter().enumerate() {
            let of_target = inode.is_some() && watch.inode() == inode;
            for (index, name) in watch.names.lock().iter().enumerate() {
                let candidate = Candidate { name, of_target };
                let Some(rank) = candidate.rank(&spellings, leads_to_target) else { continue };
                let found = (rank, position, index);
                best = Some(best.map_or(found, |best| found.min(best)));
            }
        }
        let (_, position, index) = best.ok_or(ENOENT)?;
        let mut names = watches[position].watch.names.lock();
        if names.len() > 1 {
            names.remove(index)?;
        } else {
            drop(names);
            watches.remove(position)?.unindex();
        }
        Ok(())
    }

    pub(crate) fn list(&self, text: &mut KVVec<u8>) -> Result {
        for Registration { watch, .. } in self.watches.lock().0.iter() {
            let names = watch.names.lock();
            let paths = names.iter().map(|name| &name.path[..]);
            names::list(&watch.id, paths, |piece| text.extend_from_slice(piece, GFP_KERNEL))?;
        }
        Ok(())
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        if let Some(Registration { attachment, .. }) = self.0.first() {
            attachment.tracer.index.remove(self.0.iter().map(|registration| &registration.watch));
        }
    }
}

impl Registration {
    /// Lets the hooks find the watch.
    fn index(&self, path: &Path) -> Result {
        let (index, inode) = (&self.attachment.tracer.index, path.inode().address());
        index.insert(inode, &self.watch, Role::File).map_err(|_| ENOSPC)?;
        // Asked only now, so that a copy up is either seen here or by its hook.
        let layer = path.data_inode();
        if layer.address() != inode {
            index.add_layer(inode, layer.address()).map_err(|_| ENOSPC)?;
        }
        Ok(())
    }

    fn unindex(&self) {
        self.attachment.tracer.index.remove([&self.watch]);
    }
}

/// `name` inside `directory`, with `.` and `..` taken at face value.
fn join(mut directory: KVec<u8>, name: &[u8]) -> Result<KVec<u8>> {
    directory.push(b'/', GFP_KERNEL)?;
    directory.extend_from_slice(name, GFP_KERNEL)?;
    let length = names::normalize(&mut directory);
    directory.truncate(length);
    Ok(directory)
}

/// Makes a path absolute without looking at any file.
fn absolute_by_text(path: &[u8]) -> Result<KVec<u8>> {
    let relative = !path.starts_with(b"/");
    join(if relative { Path::working_directory().absolute()? } else { KVec::new() }, path)
}

/// Makes a path absolute whose directory exists.
fn absolute_by_directory(path: &[u8]) -> Result<KVec<u8>> {
    let (directory, name) = names::split_last(path);
    join(Path::resolve(directory)?.absolute()?, name)
}
