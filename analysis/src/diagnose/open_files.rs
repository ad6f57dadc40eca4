//! Follows each handle from its open to its close, for [`Rule::on_close`](super::Rule::on_close).

use super::call::FileCall;
use crate::bounded::{BoundedMap, Weight};
use iotracer_trace::{Flags, Op};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct OpenFiles {
    by_handle: BoundedMap<u64, OpenFile>,
    handle_counts: HandleCounts,
}

/// What has been done through one handle.
#[derive(Default)]
pub(super) struct OpenFile {
    /// The inode, and the process that first used the handle.
    owner: Option<Owner>,
    /// The number of the path at which it was opened.
    pub path: usize,
    /// The open created the file.
    pub created: bool,
    /// How long the open took, if it is in the trace.
    open_ns: Option<u64>,
    /// At the open or at the close, its process had another handle on the file.
    pub is_duplicate: bool,
    pub writes: u64,
    pub largest_write: u64,
    pub syncs: u64,
    /// It has been read, mapped or resized.
    has_other_io: bool,
}

type Owner = (usize, u32);

/// How many handles each process has on each inode. None has 0.
#[derive(Default)]
struct HandleCounts(FxHashMap<Owner, u32>);

impl Weight for OpenFile {}

impl OpenFile {
    /// How long its open took, if that was seen and served only writes and syncs. A file that was
    /// created and then renamed before `close` needed an open of its own, so it has none.
    pub(super) fn avoidable_open_ns(&self, close: &FileCall<'_>) -> Option<u64> {
        let is_replacement = self.created && self.path != close.path;
        self.open_ns.filter(|_| !self.has_other_io && !is_replacement)
    }
}

impl HandleCounts {
    /// Returns whether the owner has other handles, as does the next.
    fn acquire(&mut self, owner: Owner) -> bool {
        let count = self.0.entry(owner).or_default();
        *count += 1;
        *count > 1
    }

    fn release(&mut self, file: &OpenFile) -> bool {
        let Some(owner) = file.owner else { return false };
        let others = self.0.remove(&owner).unwrap_or(1) - 1;
        if others > 0 {
            self.0.insert(owner, others);
        }
        others > 0
    }
}

impl OpenFiles {
    /// Returns the open file if the call closes it.
    #[inline]
    pub(super) fn add(&mut self, call: &FileCall<'_>) -> Option<OpenFile> {
        let handle = call.handle().filter(|_| !(call.op == Op::Open && call.has_failed()))?;
        let file =
            self.by_handle.entry_evicting(handle, |_, old| _ = self.handle_counts.release(&old));
        if file.owner.is_none() {
            let owner = (call.inode, call.pid);
            *file = OpenFile {
                owner: Some(owner),
                path: call.path,
                created: call.flags().contains(Flags::CREATED),
                open_ns: (call.op == Op::Open).then_some(call.duration_ns),
                is_duplicate: self.handle_counts.acquire(owner),
                ..OpenFile::default()
            };
        }
        match call.op {
            Op::Write => {
                file.writes += 1;
                file.largest_write = file.largest_write.max(call.size());
            }
            Op::Fsync | Op::Fdatasync => file.syncs += 1,
            Op::Read | Op::Fault | Op::Truncate | Op::Fallocate => file.has_other_io = true,
            Op::Close => {
                let mut file = self.by_handle.remove(handle)?;
                file.is_duplicate |= self.handle_counts.release(&file);
                return Some(file);
            }
            _ => {}
        }
        None
    }

    pub(super) fn has_evicted(&self) -> bool {
        self.by_handle.has_evicted()
    }
}
