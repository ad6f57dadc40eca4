//! What a recording is asked to record.

use crate::{
    backend::BackendChoice,
    limits,
    probes::Probe,
    roots::{check_root, warm_lookups},
    survey::survey,
};
use anyhow::Result;
use iotracer_correlate::Filter;
use std::path::PathBuf;

/// What to record.
#[derive(Default)]
pub struct Plan {
    /// The backend to attach.
    pub backend: BackendChoice,
    /// What [`check_roots`] gave. If there is none, the files that followed processes use.
    pub roots: Vec<PathBuf>,
    /// Without roots, record every file and block device.
    pub everything: bool,
    /// Only the cgroup with this [id](crate::cgroup_id), and those below it.
    pub cgroup: Option<u64>,
    /// The hooks may drop the reads and writes that succeed in less.
    pub min_duration_ns: Option<u64>,
    /// The processes to follow, with their descendants.
    pub pids: Vec<u32>,
    /// Follow the processes that this one starts.
    pub spawns: bool,
    /// Which events to keep.
    pub filter: Filter,
    /// Also hook `stat`, `lseek` and the other metadata calls.
    pub metadata: bool,
    /// Also record io_uring's requests.
    pub uring: bool,
    /// Give each call its CPU time and its waits.
    pub waits: bool,
    /// Give each call its user-space stack.
    pub stacks: bool,
    /// The user-space functions to time.
    pub probes: Vec<Probe>,
    /// The bytes in all rings together, if not the default.
    pub buffer: Option<u64>,
    /// Another default: the bytes in each ring, on a machine of up to 16 CPUs.
    pub buffer_per_cpu: Option<u64>,
}

/// Makes `paths` absolute, and checks that they can be recorded.
///
/// It also warms the kernel's caches, so that neither the lookups that a recording begins with nor
/// `other_lookups` can hang afterwards. That takes a `fork`, so it must be called before any thread
/// is started, and before signals are blocked.
pub fn check_roots(paths: &[PathBuf], other_lookups: impl FnOnce()) -> Result<Vec<PathBuf>> {
    limits::check_paths(paths.len())?;
    let check = || paths.iter().map(|path| check_root(path)).collect::<Result<Vec<_>>>();
    warm_lookups(|| {
        other_lookups();
        let _ = check().and_then(|roots| survey(&roots, &[]));
    })?;
    check()
}
