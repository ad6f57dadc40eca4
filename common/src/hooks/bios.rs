// SPDX-License-Identifier: GPL-2.0-or-later

//! The hook at the submission of a bio.

use super::{
    Kernel, Ptr,
    abi::{self, Attribution, BioFlags, BioOp, DevT, FileKey, Magic, Options},
    attribution::{self, BioInfo, EndOfEntry, PageOwner},
    calls,
    filter::{self, Decide, FilterResult},
    layout as f, markers, neighbours, processes,
    requests::{self, BioView, Direct},
    ring,
    subprograms::Function,
    types::{Bio, TaskFlags},
};

/// Whose a watched bio is, as its record says.
#[derive(Default)]
struct Owner {
    attribution: Attribution,
    is_opaque: bool,
    file: FileKey,
    offset: u64,
    end: u64,
}

impl Owner {
    #[inline(always)]
    fn of(attribution: Attribution, is_opaque: bool) -> Self {
        Self { attribution, is_opaque, ..Self::default() }
    }
}

/// A bio is submitted.
#[inline(always)]
pub fn on_submit<K: Kernel>(k: K, bio: K::Trusted<Bio>) {
    if k.has(Options::WAITS) {
        neighbours::on_bio(k, bio);
    }
    let is_written = write(k, bio).is_some();
    if !k.has(Options::RECORD) {
        return;
    }
    if is_written {
        requests::track(k, Direct(k, bio));
    } else {
        requests::forget(k, Direct(k, bio));
    }
}

/// Whether all bios of a device are recorded.
#[inline(always)]
fn is_watched_whole(k: impl Kernel, device: DevT) -> bool {
    k.has(Options::EVERYTHING)
        || (k.has(Options::RECORD) && k.state().devices.contains(filter::device_entry(device)))
}

/// Writes the record of a bio, if it is watched.
#[inline(always)]
fn write<K: Kernel>(k: K, bio: K::Trusted<Bio>) -> Option<()> {
    let (devices, target @ (device, holder)) = (&k.state().devices, BioInfo::target(k, bio)?);
    let is_all = k.has(Options::EVERYTHING);
    let has_files = (is_all && !holder.is_null())
        || devices.contains(filter::filesystem_entry(device))
        || devices.contains(holder.address());
    if !has_files && !is_watched_whole(k, device) {
        return None;
    }

    let info = BioInfo::read(k, bio, target)?;
    let owner = if !has_files {
        None
    } else if info.has_data() {
        find_owner(k, bio, &info)
    } else {
        Some(Owner::of(Attribution::Filesystem, false))
    };
    let owner = match owner {
        Some(Owner { attribution: Attribution::Filesystem, .. }) if !k.has(Options::RECORD) => {
            return None;
        }
        Some(owner) => owner,
        None if is_watched_whole(k, device) => Owner::of(Attribution::Device, false),
        None => return None,
    };
    // Only the kernel's own threads, and writeback, do I/O for a task in another cgroup.
    if is_all
        && k.has(Options::ONLY_CGROUP)
        && (info.op != BioOp::Write || owner.attribution == Attribution::Device)
        && !k.load(k.current(), f::TASK_FLAGS).contains(TaskFlags::KTHREAD)
        && processes::is_ignored(k)
    {
        return None;
    }
    let flags = BioInfo::flags(k, bio) | BioFlags::OPAQUE.when(owner.is_opaque);
    let is_written = ring::begin(
        k,
        #[inline(always)]
        || {
            let cgroup = if k.has(Options::RECORD) { k.cgroup() } else { 0 };
            let (task, view) = (k.current(), Direct(k, bio));
            abi::Bio {
                thread: k.thread_of(task),
                bio: view.address(),
                vector: view.vector(),
                position: view.position(),
                op: info.op,
                attribution: owner.attribution,
                flags: flags | BioFlags::BORROWS.when(view.own_vector() == 0),
                device,
                sector: k.load(bio, f::BI_SECTOR),
                size: info.size.into(),
                file: owner.file,
                offset: owner.offset,
                end: owner.end,
                comm: k.comm(task),
                cgroup,
            }
        },
    );
    is_written.then_some(())
}

/// Finds the owner of a bio with data, unless that is not watched.
#[inline(always)]
fn find_owner<K: Kernel>(k: K, bio: K::Trusted<Bio>, info: &BioInfo) -> Option<Owner> {
    let page = attribution::page_owner_by(
        k,
        bio,
        info,
        #[inline(always)]
        |page| page.call(k),
    );
    match page.attribution? {
        Attribution::File => file_owner(k, bio, info, &page),
        Attribution::Call => {
            let Some(next) = calls::next_bio(&k) else {
                return page.is_opaque.then(|| Owner::of(Attribution::Filesystem, true));
            };
            let mut owner = Owner::of(Attribution::Call, false);
            if let Some(offset) = markers::take_direct_offset(k, next, k.load(bio, f::BI_SECTOR)) {
                (owner.offset, owner.end) = (offset, offset.wrapping_add(info.size.into()));
            }
            Some(owner)
        }
        _ => Some(Owner::of(Attribution::Filesystem, page.is_opaque)),
    }
}

/// The owner of a bio that fills or cleans a file's page cache, unless that is not watched.
#[inline(always)]
fn file_owner<K: Kernel>(
    k: K,
    bio: K::Trusted<Bio>,
    info: &BioInfo,
    &PageOwner { inode, offset, .. }: &PageOwner,
) -> Option<Owner> {
    let file = filter::key_at(k, inode);
    let result = match filter::cached(k, file) {
        None => filter::decide(k, Decide { key: file, inode, dentry: Ptr::NULL, file: Ptr::NULL }),
        result => result,
    };
    // Without a result, user space may still know the key.
    if !result.is_none_or(FilterResult::has_watched_data) {
        return None;
    }
    // erofs reads compressed data into pages of the file that it will overwrite, and only such a
    // bio of its has private data.
    if k.has(Options::RECORD)
        && info.op == BioOp::Read
        && !k.load(bio, f::BI_PRIVATE).is_null()
        && k.read(k.read(inode, f::I_SB), f::S_MAGIC) == Magic::EROFS
    {
        return Some(Owner { file, ..Owner::of(Attribution::File, true) });
    }
    let mut end = offset.wrapping_add(info.size.into());
    let last = u32::from(k.load(bio, f::BI_COUNT)).saturating_sub(1);
    if k.has(Options::RECORD) && last > k.load(bio, f::BI_INDEX) {
        end = end.max(EndOfEntry { entry: attribution::entry(k, bio, last) }.call(k));
    }
    Some(Owner { file, offset, end, ..Owner::of(Attribution::File, false) })
}
