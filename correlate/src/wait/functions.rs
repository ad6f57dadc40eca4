//! What a thread is waiting for, going by the kernel's functions that it sleeps in.
//!
//! A stack has none of the scheduler's own functions, among which are those of mutexes, rwsems and
//! completions. Locks are told apart by the hooks, and need a row only if they are neither `i_rwsem`
//! nor a freeze.

use crate::Resolver;
use iotracer_trace::WaitKind::{self, Dirty, InodeLock, Journal, Reclaim, Server, Throttle};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The cache of names is emptied when it has so many.
const MAX_NAMES: usize = 1 << 14;

/// What a function on a sleeping thread's stack says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    /// The wait is of that kind, whatever the function has called.
    Within(WaitKind),
    /// It is of that kind if this very function waits for a lock.
    Lock(WaitKind),
    /// It is for the call's own bios, or else of that kind. A [`Meaning::Within`] further out wins.
    Io(WaitKind),
}

use Meaning::{Io, Lock, Within};

/// A name that ends in `*` stands for all that begin so.
const TABLE: &[(Meaning, &[&str])] = &[
    (Within(Dirty), &["balance_dirty_pages*"]),
    (Within(Throttle), &["ioc_rqos_throttle", "blkcg_iolatency_throttle", "blkcg_maybe_throttle*"]),
    (
        Within(Reclaim),
        &[
            "try_to_free_pages",
            "try_to_free_mem_cgroup_pages",
            "try_to_compact_pages",
            "reclaim_throttle",
            "mem_cgroup_handle_over_high",
            "__mem_cgroup_handle_over_high",
            "try_charge_memcg",
            "__alloc_pages_slowpath",
            "mempool_alloc*",
        ],
    ),
    (
        Within(Journal),
        &[
            // ext4
            "jbd2_*",
            "jbd2__journal_*",
            "__jbd2_log_wait_for_space",
            "start_this_handle",
            "add_transaction_credits",
            "wait_transaction_*",
            "do_get_write_access",
            "ext4_fc_commit",
            // XFS
            "xlog_*",
            "xfs_log_*",
            "xfs_buf_wait_unpin",
            "__xfs_iunpin_wait",
            // btrfs
            "btrfs_sync_log",
            "btrfs_commit_transaction",
            "wait_log_commit",
            "wait_for_commit",
            "wait_for_writer",
            "wait_current_trans",
            "handle_reserve_ticket",
        ],
    ),
    (
        Lock(InodeLock),
        &[
            "xfs_ilock",
            "btrfs_inode_lock",
            "ext4_map_blocks",
            "ext4_da_get_block_prep",
            "ext4_truncate",
        ],
    ),
    (Within(Server), &["fuse_*", "request_wait_answer", "nfs_*", "nfs4_*", "rpc_*", "p9_client_*"]),
    (
        Io(WaitKind::Queue),
        &["blk_mq_get_tag", "rq_qos_wait", "__bio_queue_enter", "blk_queue_enter"],
    ),
    (
        Io(WaitKind::Page),
        &[
            "folio_wait_*",
            "__folio_lock*",
            "__wait_on_buffer",
            "__lock_buffer",
            "inode_dio_wait",
            "wb_wait_for_completion",
            "inode_wait_for_writeback",
            "__inode_wait_for_writeback",
            "xfs_buf_lock",
            "btrfs_start_ordered_extent*",
            "btrfs_wait_ordered_*",
            "wait_extent_bit",
            "read_extent_buffer_pages",
        ],
    ),
    (
        Io(WaitKind::Other),
        &[
            "iomap_dio_*",
            "__iomap_dio_rw",
            "blkdev_direct_IO",
            "__blkdev_direct_IO*",
            "__blockdev_direct_IO",
            "submit_bio_wait",
            "blkdev_issue_*",
            "blk_io_schedule",
            "xfs_buf_iowait",
        ],
    ),
];

fn meaning(function: &str) -> Option<Meaning> {
    let matches = |name: &&str| {
        name.strip_suffix('*').map_or(function == *name, |start| function.starts_with(start))
    };
    TABLE.iter().find(|(_, names)| names.iter().any(matches)).map(|row| row.0)
}

/// A function on a stack.
#[derive(Clone)]
struct Frame {
    name: Rc<str>,
    meaning: Option<Meaning>,
}

impl Frame {
    /// The compiler gives its copies of a function a suffix, such as `.isra.0`.
    fn new(symbol: &str) -> Self {
        let name = symbol.split('.').next().unwrap_or_default();
        Self { name: name.into(), meaning: meaning(name) }
    }
}

/// Where a thread sleeps.
#[derive(Clone)]
pub(super) struct Place {
    /// The function that chose to.
    pub function: Rc<str>,
    pub meaning: Option<Meaning>,
}

impl Place {
    /// `names` are the functions on its stack, the innermost first.
    pub(super) fn of_names(names: &[String]) -> Option<Self> {
        Self::of(names.iter().map(|name| Frame::new(name)))
    }

    fn of(mut frames: impl Iterator<Item = Frame>) -> Option<Self> {
        let Frame { name: function, mut meaning } = frames.next()?;
        while !matches!(meaning, Some(Within(_) | Lock(_)))
            && let Some(outer) = frames.next()
        {
            meaning = match outer.meaning {
                within @ Some(Within(_)) => within,
                io @ Some(Io(_)) => meaning.or(io),
                _ => meaning,
            };
        }
        Some(Self { function, meaning })
    }
}

/// By return address.
#[derive(Default)]
pub(super) struct Functions(FxHashMap<u64, Frame>);

impl Functions {
    /// `addresses` are the innermost first, and end with zeroes.
    pub(super) fn place(
        &mut self,
        addresses: &[u64],
        resolver: &mut impl Resolver,
    ) -> Option<Place> {
        if self.0.len() > MAX_NAMES {
            self.0.clear();
        }
        Place::of(addresses.iter().take_while(|&&address| address != 0).map(|&address| {
            // The call may be its function's last instruction.
            let find = || Frame::new(&resolver.kernel_function(address - 1));
            self.0.entry(address).or_insert_with(find).clone()
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_function_that_knows_why_decides() {
        for (stack, expected) in [
            ("jbd2_log_wait_commit ext4_sync_file", Some(Within(Journal))),
            ("folio_wait_bit_common.isra.0 filemap_read", Some(Io(WaitKind::Page))),
            ("folio_wait_bit btrfs_sync_log btrfs_sync_file", Some(Within(Journal))),
            ("rq_qos_wait wbt_wait iomap_dio_rw", Some(Io(WaitKind::Queue))),
            ("rq_qos_wait blkcg_iolatency_throttle", Some(Within(Throttle))),
            ("reclaim_throttle try_to_free_pages xlog_write", Some(Within(Reclaim))),
            ("balance_dirty_pages fuse_perform_write", Some(Within(Dirty))),
            ("xfs_ilock xfs_file_buffered_write", Some(Lock(InodeLock))),
            ("ext4_mb_load_buddy ext4_map_blocks", None),
            ("__wait_on_buffer ext4_map_blocks", Some(Io(WaitKind::Page))),
        ] {
            let names: Vec<_> = stack.split(' ').map(String::from).collect();
            let place = Place::of_names(&names).unwrap();
            assert_eq!(place.meaning, expected, "{stack}");
            assert!(stack.starts_with(&*place.function) && !place.function.contains('.'));
        }
    }
}
