//! The list of rules. `docs/analysis.md` gives each one's thresholds.
//!
//! To add a rule, write a module here with a type that implements [`Rule`], and give it a row in the
//! list below. Its test, with a near miss that must not fire, goes in `tests/analysis/rules/`.

mod background_contention;
mod failed_lookups;
mod hung_io;
mod periodic_stall;
mod read_modify_write;
mod redundant_open;
mod rename_without_sync;
mod reopen_per_write;
mod repeated_sequence;
mod small_writes;
mod stale_offset;
mod sync_bound;
mod sync_per_write;
mod uring_no_batching;
mod uring_worker_storm;
mod waits;
mod wasted_readahead;

use super::{Results, call::FileCall, open_files::OpenFile, rule::Rule, wait_rule::WaitRule};
use iotracer_trace::View;

/// Declares [`RuleSet`], which has a field for each rule and calls them all in turn.
macro_rules! rules {
    ($($field:ident: $rule:ty,)*) => {
        #[derive(Default)]
        pub(super) struct RuleSet {
            $($field: $rule,)*
        }

        impl RuleSet {
            #[inline]
            pub(super) fn on_event(&mut self, event: View<'_>) {
                $(self.$field.on_event(event);)*
            }

            #[inline]
            pub(super) fn on_call(&mut self, call: &FileCall<'_>) {
                $(self.$field.on_call(call);)*
            }

            pub(super) fn on_close(&mut self, close: &FileCall<'_>, file: &OpenFile) {
                $(self.$field.on_close(close, file);)*
            }

            pub(super) fn finish(self, results: &mut Results<'_>) {
                $(results.add(self.$field);)*
            }
        }
    };
}

// The caveat that says which rules were tried has them in this order.
rules! {
    hung_io: hung_io::HungIo,
    reopen_per_write: reopen_per_write::ReopenPerWrite,
    redundant_open: redundant_open::RedundantOpen,
    small_writes: small_writes::SmallWrites,
    sync_per_write: sync_per_write::SyncPerWrite,
    sync_bound: sync_bound::SyncBound,
    periodic_stall: periodic_stall::PeriodicStall,
    rename_without_sync: rename_without_sync::RenameWithoutSync,
    read_modify_write: read_modify_write::ReadModifyWrite,
    stale_offset: stale_offset::StaleOffset,
    repeated_sequence: repeated_sequence::RepeatedSequence,
    failed_lookups: failed_lookups::FailedLookups,
    wasted_readahead: wasted_readahead::WastedReadahead,
    background_contention: background_contention::BackgroundContention,
    uring_no_batching: uring_no_batching::UringNoBatching,
    uring_worker_storm: uring_worker_storm::UringWorkerStorm,
    noisy_neighbour: WaitRule<waits::NoisyNeighbour>,
    lock_contention: WaitRule<waits::LockContention>,
    dirty_throttling: WaitRule<waits::DirtyThrottling>,
    cgroup_throttling: WaitRule<waits::CgroupThrottling>,
    cpu_starvation: WaitRule<waits::CpuStarvation>,
}
