//! A VFS call, as the rules get it.

use iotracer_trace::{Call, Flags, Op, View};
use std::ops::Deref;

/// A call on a known file, with what most rules ask of it looked up once.
pub(super) struct FileCall<'a> {
    call: Call<'a>,
    /// The number of the file's identity, which survives renames.
    pub inode: usize,
    /// The number of the path that the file had.
    pub path: usize,
    /// This and the next two are 0 where they are not known.
    pub pid: u32,
    pub offset: u64,
    pub duration_ns: u64,
    /// It is a write that succeeded and was not empty.
    pub wrote_data: bool,
    /// It is a sync or an `O_DSYNC` write that succeeded, so the file's data is durable.
    pub synced: bool,
}

impl<'a> FileCall<'a> {
    #[inline]
    pub(super) fn new(event: View<'a>) -> Option<Self> {
        let call = event.as_call()?;
        let wrote_data = call.op == Op::Write && call.size() > 0 && !call.has_failed();
        let synced = match call.op {
            Op::Fsync | Op::Fdatasync | Op::Msync => !call.has_failed(),
            _ => wrote_data && call.flags().contains(Flags::O_DSYNC),
        };
        Some(Self {
            call,
            inode: call.identity()?,
            path: call.path_number()?,
            pid: call.pid().unwrap_or(0),
            offset: call.offset().unwrap_or(0),
            duration_ns: call.duration_ns().unwrap_or(0),
            wrote_data,
            synced,
        })
    }

    /// Whether it is an `op` that did not fail.
    #[inline]
    pub(super) fn did(&self, op: Op) -> bool {
        self.op == op && !self.has_failed()
    }

    /// The number of the file's new path, if it is a rename that did not fail.
    #[inline]
    pub(super) fn renamed_to(&self) -> Option<usize> {
        if self.did(Op::Rename) { self.new_path_number() } else { None }
    }
}

impl<'a> Deref for FileCall<'a> {
    type Target = Call<'a>;

    #[inline]
    fn deref(&self) -> &Call<'a> {
        &self.call
    }
}
