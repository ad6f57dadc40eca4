//! Real databases on a delayed disk: their slow calls are explained whole.

use super::{Episode, Stage};
use crate::support::{
    backend::{Backend, backend},
    disk::{Device, NVME},
    shell::{POSTGRES, Undo, sh},
    trace::{Event, total},
    trials,
};
use libtest_mimic::Trial;

/// The stages that make waits are the same for both backends, so these run with one.
pub(super) fn trials() -> Vec<Trial> {
    if backend() == Backend::Module { trials![sqlite, rocksdb, postgresql] } else { Vec::new() }
}

/// Runs `work` with each request delayed by 10 ms. [`Episode`] checks that waits add up.
fn check(stage: &Stage, work: &str) {
    stage.device().reload(&format!("delay {NVME} 20480 10"));
    let episode = Episode::of(|| drop(sh!("cd {}; {work}", stage.path)));
    let calls: Vec<_> = episode.trace.events.iter().filter(|event| is_slow_call(event)).collect();
    let is_of_slow = |wait: &&Event| is_slow_call(episode.trace.parent(wait));
    let others: Vec<_> =
        episode.trace.all("WAIT", "other").into_iter().filter(is_of_slow).collect();
    let share = total(&others, "duration_ns") as f64 / total(&calls, "duration_ns") as f64;
    print!("{} slow calls, {:.2}% other, ", calls.len(), 100.0 * share);
    assert!(calls.len() >= 20 && share < 0.05, "{:#}", episode.json("report")["waits"]);
    stage.device().reload(&format!("linear {NVME} 20480"));
}

fn is_slow_call(event: &Event) -> bool {
    event.text("level") == "VFS" && event.0["duration_ns"].as_u64() > Some(10_000_000)
}

fn sqlite() {
    let inserts = "insert into t values (randomblob(2000));".repeat(10);
    for kind in ["ext4", "xfs", "btrfs"] {
        check(
            &Stage::new(Device::linear().format(kind)),
            &format!("sqlite3 db 'create table t(a); {inserts}'"),
        );
    }
}

fn rocksdb() {
    let stage = Stage::new(Device::linear().format("ext4"));
    check(
        &stage,
        "db_bench --db=db --benchmarks=fillrandom,compact --sync --num=40 --threads=2 2>&1",
    );
}

fn postgresql() {
    let stage = Stage::new(Device::linear().format("xfs"));
    sh!(
        "cd {}; chown postgres .; {POSTGRES} initdb --no-sync --no-locale data
         {POSTGRES} pg_ctl start -w -t 600 -D data -l /tmp/postgres.log -o '-k /tmp -h \"\"'",
        stage.path
    );
    let _stop = Undo(format!("{POSTGRES} pg_ctl stop -w -m immediate -D {}/data", stage.path));
    sh!("cd /; {POSTGRES} pgbench -h /tmp -iq -I dtGp postgres 2>&1; sync");
    check(
        &stage,
        &format!(
            "{POSTGRES} pgbench -h /tmp -n -c 2 -t 30 postgres; {POSTGRES} psql -h /tmp -c checkpoint"
        ),
    );
}
