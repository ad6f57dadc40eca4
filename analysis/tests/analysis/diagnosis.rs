//! What `diagnose` makes of the rules' findings: their order, their text, and which rules are tried.

use crate::scene::{KIB, MIB, Scene, Trace, rows};
use iotracer_trace::Op;

fn append_lines(scene: &mut Scene, path: &str, lines: u64) {
    let log = scene.file(path);
    (0..lines).for_each(|n| _ = scene.write(log, n * 80, 80));
}

/// Small writes that cost 300 ms, reads for writes that cost 10 ms, and 4 KiB at risk.
fn three_problems() -> Scene {
    let mut scene = Scene::new();
    append_lines(&mut scene, "/d/log", 301);
    let (table, temporary) = (scene.file("/d/table"), scene.create("/d/tmp"));
    (0..10).for_each(|n| _ = scene.write(table, n * MIB, 2000).fill(table, n * MIB, 4 * KIB));
    scene.write(temporary, 0, 4 * KIB).rename(temporary, "/d/config");
    scene
}

#[test]
fn data_at_risk_comes_first_and_then_the_most_time() {
    let expected = "\
3 findings

rename-without-sync: /d/config
  A new file was renamed to this before its data was synced, so a crash can leave it empty.
  Evidence: from /d/tmp; renames 1; unsynced bytes 4 KiB.
  Cost: 4 KiB of data at risk.
  Remedy: Call fsync on the file before the rename, and on its directory after it.

small-writes: /d/log
  300 writes of 80 B on average each continued the one before.
  Evidence: all writes 301; bytes 23.4 KiB; small writes 300.
  Cost: about 300 ms.
  Remedy: Collect them in a buffer of 64 KiB or so, or use writev.

read-modify-write: /d/table
  10 writes needed 10 reads, because they changed only parts of blocks that were not cached.
  Evidence: read bytes 40 KiB; reads for them 10; writes 10.
  Cost: about 10.0 ms, and 40 KiB read for nothing.
  Remedy: Write whole blocks at offsets that are multiples of the block size, usually 4 KiB.
";
    assert_eq!(three_problems().end().diagnosis_text(), expected);
}

#[test]
fn text_and_page_show_three_findings_of_a_rule_and_json_has_all() {
    let mut scene = Scene::new();
    assert_eq!(scene.end().diagnosis_text(), "No findings.\n");
    (1..=5).for_each(|n| append_lines(&mut scene, &format!("/d/{n}"), 300 + n));
    let trace = scene.end();
    let text = trace.diagnosis_text();
    let titles: Vec<_> = text.lines().filter_map(|l| l.strip_prefix("small-writes: ")).collect();
    assert_eq!(titles, ["/d/5", "/d/4", "/d/3"]);
    assert!(text.starts_with("5 findings\n"), "{text}");
    assert!(text.ends_with("  There are 2 more like this; --json has them all.\n"), "{text}");
    assert_eq!(rows(&trace.diagnosis()["findings"]).count(), 5);
    let page = trace.page();
    assert_eq!(page.matches("<article>").count(), 3);
    assert_eq!(page.matches("There are 2 more like this.").count(), 1);
}

#[test]
fn a_thinned_trace_gets_only_the_rules_that_need_no_missing_event() {
    let filtered = |filter: &str| {
        let mut scene = three_problems();
        scene.header.filters.push(filter.into());
        scene.end()
    };
    assert_eq!(filtered("--pid 100").findings().len(), 3);
    for trace in ["--op write", "--level vfs,blk"].map(filtered) {
        assert_eq!(trace.findings(), ["read-modify-write /d/table"]);
        assert_eq!(
            trace.diagnosis()["caveats"][1],
            "A thinned trace lacks events that most rules need. Only these were tried: hung-io, \
             read-modify-write, background-contention, uring-no-batching, uring-worker-storm."
        );
    }
}

#[test]
fn a_log_gets_two_rules_and_no_costs() {
    let log: String = (0..201).map(|n| format!("1.{n:03};W;{};80;VFS;app;7\n", n * 80)).collect();
    let trace = Trace::of(log.as_bytes());
    let diagnosis = trace.diagnosis();
    assert_eq!(diagnosis["findings"][0]["rule"], "small-writes");
    assert_eq!(
        diagnosis["caveats"][0],
        "A seven-field log lacks events that most rules need. Only these were tried: small-writes, \
         repeated-sequence."
    );
    let text = trace.diagnosis_text();
    assert!(text.contains("\n1 finding\n") && text.contains("Cost: unknown without durations."));
}

#[test]
fn ordinary_work_has_no_findings() {
    let mut scene = Scene::new();
    let (source, copy) = (scene.file("/d/source"), scene.create("/d/copy"));
    for offset in (0..256).map(|n| n * 64 * KIB) {
        scene.read(source, offset, 64 * KIB).fill(source, offset + 64 * KIB, 64 * KIB);
        scene.write(copy, offset, 64 * KIB);
    }
    scene.call(Op::Fsync, copy).call(Op::Close, copy).rename(copy, "/d/backup");
    assert_eq!(scene.end().findings(), [""; 0]);
}
