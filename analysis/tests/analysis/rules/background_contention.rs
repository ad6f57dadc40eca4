//! `background-contention`.

use crate::scene::{KIB, MS, SECOND, Scene, Trace, assert_no_findings, wasted};
use iotracer_trace::{Cause, Field, Op};
use serde_json::json;
use std::ops::Range;

/// For a second, `query-1` reads every 5 ms. During the burst another thread's bio goes with each read.
#[derive(Clone)]
struct Workload {
    start_ns: u64,
    burst_ms: Range<u64>,
    /// How long a read takes outside the burst, and in it.
    quiet_ns: u64,
    burst_ns: u64,
    background: &'static str,
    bio_bytes: u64,
    /// The bios are a kernel thread's, for data that the other thread has written.
    is_buffered: bool,
}

const CONTENDED: Workload = Workload {
    start_ns: 0,
    burst_ms: 500..650,
    quiet_ns: 1 << 17,
    burst_ns: 1 << 22,
    background: "compaction-7",
    bio_bytes: 48 * KIB,
    is_buffered: false,
};

impl Workload {
    fn trace(self) -> Trace {
        let mut scene = Scene::new();
        let (table, output) = (scene.file("/db/table"), scene.file("/db/output"));
        if self.is_buffered {
            scene.thread(100, 102, self.background).write(output, 0, KIB);
        }
        for ms in (0..1000).step_by(5) {
            let (time_ns, is_burst) = (self.start_ns + ms * MS, self.burst_ms.contains(&ms));
            scene.thread(100, 101, "query-1").at(time_ns).read(table, ms * 4 * KIB, 4 * KIB);
            scene.takes(if is_burst { self.burst_ns } else { self.quiet_ns });
            let (comm, cause) = match self.is_buffered {
                true => ("kworker/u8:1", Cause::Writeback),
                false => (self.background, Cause::Direct),
            };
            if is_burst {
                scene.thread(100, 102, comm).at(time_ns).bio(Op::Write, cause, self.bio_bytes);
                scene.with(Field::File, output);
            }
        }
        scene.end()
    }
}

#[test]
fn it_names_both_groups_and_costs_the_extra_latency() {
    for is_buffered in [false, true] {
        let trace = Workload { is_buffered, ..CONTENDED }.trace();
        assert_eq!(trace.findings(), ["background-contention /db/table"]);
        let finding = &trace.diagnosis()["findings"][0];
        let evidence = json!({
            "slowed": "query", "background": "compaction",
            "background_bytes": 30 * 48 * KIB, "calls_in_bursts": 30,
            // The middles of buckets that are a quarter of an octave wide: 2^17.125 and 2^22.125.
            "quiet_p99_ns": 142_935, "burst_p99_ns": 4_573_920,
        });
        assert_eq!(finding["evidence"], evidence);
        assert_eq!(finding["cost"], wasted(30 * ((1 << 22) - (1 << 17))));
    }
}

#[test]
fn the_p99_must_be_4_times_as_high_and_2_ms_higher() {
    let count =
        |quiet_ns, burst_ns| Workload { quiet_ns, burst_ns, ..CONTENDED }.trace().findings().len();
    assert_eq!([count(1 << 20, 1 << 22), count(1 << 20, 3_600_000)], [1, 0]);
    assert_eq!([count(1 << 17, 2_200_000), count(1 << 17, 2_000_000)], [1, 0]);
}

#[test]
fn there_must_be_a_burst_of_another_group_and_a_quiet_time() {
    assert_no_findings(&Workload { background: "query-2", ..CONTENDED }.trace());
    assert_no_findings(&Workload { bio_bytes: 24 * KIB, ..CONTENDED }.trace());
    assert_no_findings(&Workload { burst_ms: 500..600, ..CONTENDED }.trace());
    assert_no_findings(&Workload { burst_ms: 0..1000, ..CONTENDED }.trace());
}

#[test]
fn a_long_recording_is_judged_in_longer_slots() {
    // Slots of 50 ms run out at 25.6 s, in the middle of this.
    let late = Workload { start_ns: 25 * SECOND, ..CONTENDED };
    let long_burst = Workload { burst_ms: 500..800, ..late.clone() };
    assert_eq!(long_burst.trace().findings(), ["background-contention /db/table"]);
    assert_no_findings(&late.trace());
}
