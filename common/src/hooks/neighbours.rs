// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks that report everybody's traffic, watched or not, so that a wait can be blamed on it.

use super::{
    AtomicWord, Kernel, Ptr,
    abi::{self, Attribution, BioOp, DevT, FileKey, Magic, Options, Scalar, TrafficKind},
    attribution::{self, BioInfo, PageOwner},
    describe, filter, layout as f, mix, paths, ring,
    state::ThreadSlot,
    subprograms::{Function, Registers, Words, registers},
    types::{Bio, Dentry, File, Inode, TaskFlags},
};

/// A thread's writes to the page cache of one file are reported once they come to so many bytes.
const DIRTIED_BATCH: u32 = 256 << 10;
/// A device is reported as serving requests at most once in `1 << SERVED_SHIFT` ns.
const SERVED_SHIFT: u32 = 19;
/// A busy file's name is written again after about `1 << NAME_SHIFT` ns, in case it has changed.
const NAME_SHIFT: u32 = 30;

/// The entry in `State::devices` of a device that shares a disk with a watched one.
#[inline(always)]
pub(super) fn device_entry(device: DevT) -> u64 {
    (device.to_word() << 3) | 6
}

/// The running thread is about to do direct I/O, whose bios do not show their file.
#[inline(always)]
pub(super) fn on_direct_call(k: impl Kernel, file: Ptr<File>) {
    ThreadSlot::current(&k).direct_file.store(file.address());
}

/// The running thread is about to dirty so many bytes of the page cache of the file with that key.
#[inline(always)]
pub(super) fn on_dirtying(k: impl Kernel, file: Ptr<File>, key: FileKey, bytes: u64) {
    let (slot, tid) = (ThreadSlot::current(&k), u64::from(k.thread().tid()));
    let unreported = slot.dirtied.load();
    let is_own = unreported >> 32 == tid;
    let bytes =
        (bytes.min(1 << 30) as u32).wrapping_add(if is_own { unreported as u32 } else { 0 });
    if is_own && slot.dirtied_file.load() == key.0 && bytes < DIRTIED_BATCH {
        return slot.dirtied.store((tid << 32) | u64::from(bytes));
    }
    slot.dirtied.store(tid << 32);
    slot.dirtied_file.store(key.0);
    let (inode, dentry) = (k.read(file, f::F_INODE), k.read(file, f::F_DENTRY));
    let magic = k.read(k.read(inode, f::I_SB), f::S_MAGIC);
    // One keeps its pages for good, and the other passes the write on.
    if magic != Magic::TMPFS && magic != Magic::OVERLAY {
        let kind = Some(TrafficKind::Dirtied);
        ReportTraffic { inode, dentry, bytes, device: DevT(0), kind, bio: 0 }.call(k);
    }
}

/// The `bio` of a record. Splits and clones of a bio use its vector, whose entries have 16 bytes.
#[inline(always)]
fn tag<K: Kernel>(k: K, bio: K::Trusted<Bio>) -> u32 {
    (k.load(bio, f::BI_VECTOR).address() >> 4) as u32
}

/// A bio is submitted.
#[inline(always)]
pub(super) fn on_bio<K: Kernel>(k: K, bio: K::Trusted<Bio>) -> Option<()> {
    let (devices, target @ (device, holder)) = (&k.state().devices, BioInfo::target(k, bio)?);
    if !(k.has(Options::EVERYTHING)
        || devices.contains(device_entry(device))
        || devices.contains(filter::filesystem_entry(device))
        || devices.contains(filter::device_entry(device))
        || devices.contains(holder.address()))
    {
        return None;
    }
    let info = BioInfo::read(k, bio, target).filter(BioInfo::has_data)?;
    let PageOwner { attribution, mut inode, .. } =
        attribution::page_owner_by(k, bio, &info, |page| page.call(k));
    let mut dentry = paths::alias(k, k.read(inode, f::I_ALIASES));
    if attribution == Some(Attribution::Call) {
        // The file is left from an earlier call if this one is on a filesystem that is not hooked.
        let file = Ptr::<File>::new(ThreadSlot::current(&k).direct_file.load());
        let own = k.read(k.read(k.read(file, f::F_INODE), f::I_SB), f::S_DEV);
        if own == device || (own != DevT(0) && own.is_anonymous()) {
            (inode, dentry) = (k.read(file, f::F_INODE), k.read(file, f::F_DENTRY));
        }
    }
    let kind = match info.op {
        BioOp::Read => TrafficKind::Read,
        _ if attribution == Some(Attribution::File) => TrafficKind::WrittenBack,
        _ => TrafficKind::Written,
    };
    let bio = tag(k, bio);
    ReportTraffic { inode, dentry, bytes: info.size, device, kind: Some(kind), bio }.call(k);
    Some(())
}

/// A device has finished some of a bio.
#[inline(always)]
pub(super) fn on_served<K: Kernel>(k: K, bio: K::Trusted<Bio>) -> Option<()> {
    let (device, _) = BioInfo::target(k, bio)?;
    if !k.state().devices.contains(device_entry(device)) {
        return None;
    }
    let (all, now) = (&k.state().served, k.now() >> SERVED_SHIFT);
    let last = &all[(mix(device.to_word()) >> 48) as usize % all.len()];
    if last.load() != now {
        last.store(now);
        let bio = tag(k, bio);
        ring::optional(k, || abi::Served { device, bio });
    }
    Some(())
}

registers! {
    /// Some of the running thread's traffic, on a file unless `inode` is null.
    pub(super) struct ReportTraffic {
        inode: Ptr<Inode>;
        dentry: Ptr<Dentry>;
        bytes: u32, device: DevT >> 32;
        kind: Option<TrafficKind>, bio: u32 >> 32;
    }
}

/// Whether to write a file's name. That takes long, so it is left out for one with little traffic.
#[inline(always)]
fn is_name_due(k: impl Kernel, file: FileKey, bytes: u32) -> bool {
    let all = &k.state().named;
    let (word, seen) =
        (&all[(file.0 >> 48) as usize % all.len()], file.0 ^ (k.now() >> NAME_SHIFT << 2));
    let (before, named) = (word.load(), seen | 1);
    let is_due = before == seen || (before != named && bytes >= DIRTIED_BATCH);
    if before != named {
        word.store(if is_due { named } else { seen });
    }
    is_due
}

impl Function for ReportTraffic {
    type Output = bool;

    #[inline(always)]
    fn body(self, k: impl Kernel) -> bool {
        let Self { inode, dentry, bytes, device, kind, bio } = self;
        let file = if inode.is_null() { FileKey::NONE } else { filter::key_at(k, inode) };
        let is_named = !dentry.is_null() && is_name_due(k, file, bytes);
        let names = if is_named { describe::path_in_filesystem(k, dentry) } else { 0 };
        let task = k.current();
        ring::optional(
            k,
            #[inline(always)]
            || abi::Traffic {
                thread: k.thread_of(task),
                kind: kind.unwrap_or_default(),
                is_kernel_thread: k.load(task, f::TASK_FLAGS).contains(TaskFlags::KTHREAD),
                names,
                bytes,
                device,
                file,
                filesystem: k.read(k.read(inode, f::I_SB), f::S_DEV),
                bio,
                comm: k.comm(task),
            },
        )
    }
}
