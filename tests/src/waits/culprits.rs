//! Who is named for a stall, with a harmless bystander on the same filesystem.

use super::{
    Stage,
    stalls::{self, Stall, record},
};
use crate::support::{disk::Device, files, process::Cgroup, trials};
use libtest_mimic::Trial;
use serde_json::Value;

pub(super) fn trials() -> Vec<Trial> {
    trials![the_culprit_is_named_in_19_of_20_stalls, nobody_is_named_in_20_stalls_without_one]
}

/// Runs each way to stall four times, twice on ext4 and on XFS, on a narrow disk and on one that can
/// be suspended. Gives each stall with what `explain` says of it, and the pids that its waits name.
fn stage_20(
    on_narrow: &[&dyn Fn(&Stage) -> Stall],
    on_suspendable: &[&dyn Fn(&Stage) -> Stall],
) -> Vec<(Stall, Value, Vec<u64>)> {
    let mut all = Vec::new();
    for kind in ["ext4", "xfs"] {
        for (ways, device) in
            [(on_narrow, stalls::narrow_disk()), (on_suspendable, Device::linear())]
        {
            let stage = Stage::new(device.format(kind));
            let _bystander = stalls::bystander(&stage);
            let (stalls, episode) =
                record(|| Vec::from_iter(ways.iter().chain(ways).map(|way| way(&stage))));
            for stall in stalls {
                let waits =
                    episode.trace.events.iter().filter(|event| event.0["pid"] == stall.victim);
                let (named, call) = (
                    waits.filter_map(|wait| wait.0["blocker_pid"].as_u64()),
                    stall.slowest(&episode),
                );
                let named = named.collect();
                all.push((stall, call, named));
            }
        }
    }
    assert_eq!(all.len(), 20);
    all
}

fn with_few_dirty_pages(stage: &Stage, has_neighbour: bool) -> Stall {
    let _limit = stalls::limit_dirty_pages();
    stalls::dirty_writes(stage, has_neighbour)
}

fn the_culprit_is_named_in_19_of_20_stalls() {
    let all = stage_20(
        &[
            &|stage| {
                stalls::beside_flood(stage, files::write, || stalls::direct_reads(stage, 3, || {}))
            },
            &|stage| stalls::beside_flood(stage, files::write, || stalls::commits(stage, 2)),
        ],
        &[
            &|stage| stalls::locked_write(stage, stage),
            &|stage| stalls::frozen_call(stage, "write"),
            &|stage| with_few_dirty_pages(stage, true),
        ],
    );
    let mut missed = Vec::new();
    for (stall, call, named) in &all {
        let culprit = u64::from(stall.culprit.unwrap());
        assert!(named.iter().all(|&pid| pid == culprit), "{named:?} are not {culprit}: {call:#}");
        missed.extend((call["blocker"]["pid"] != culprit).then_some(call));
    }
    print!("{} named, ", all.len() - missed.len());
    assert!(missed.len() <= 1, "{missed:#?}");
}

fn nobody_is_named_in_20_stalls_without_one() {
    let cgroup = Cgroup::new();
    let all = stage_20(
        &[
            &|stage| stalls::direct_reads(stage, 9, || {}),
            &|stage| stalls::commits(stage, 5),
            &|stage| stalls::throttled_reads(stage, &cgroup),
        ],
        &[&stalls::suspended_read, &|stage| with_few_dirty_pages(stage, false)],
    );
    for (_, call, named) in all {
        assert!(
            named.is_empty() && call["duration_ns"].as_u64() > Some(10_000_000),
            "{named:?} {call:#}"
        );
    }
}
