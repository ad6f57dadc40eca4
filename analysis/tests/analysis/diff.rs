//! What has changed between two runs.

use crate::scene::{KIB, MS, Scene, Trace, rows, section};
use iotracer_analysis::{Budget, Diff, Run};
use iotracer_trace::Op;
use serde_json::{Value, json};

/// A run below `root` that writes each file in so many pieces, and syncs after each.
fn run(root: &str, files: &[(&str, u64)]) -> Trace {
    let scene = &mut Scene::new();
    scene.header.paths.extend((!root.starts_with("/any")).then(|| root.into()));
    for &(name, pieces) in files {
        let file = scene.create(&format!("{root}/{name}"));
        (0..pieces)
            .for_each(|at| _ = scene.write(file, at * 4 * KIB, 4 * KIB).call(Op::Fsync, file));
    }
    scene.end()
}

fn diff(old: &Trace, new: &Trace, budgets: &[&str]) -> anyhow::Result<Diff> {
    let budgets: Vec<Budget> = budgets.iter().map(|text| text.parse().unwrap()).collect();
    Diff::new(&Run::from_input(old.input())?, &Run::from_input(new.input())?, &budgets)
}

fn text(old: &Trace, new: &Trace) -> String {
    let mut text = Vec::new();
    diff(old, new, &[]).unwrap().write_text(&mut text, 10).unwrap();
    String::from_utf8(text).unwrap()
}

fn json(old: &Trace, new: &Trace) -> Value {
    serde_json::to_value(diff(old, new, &[]).unwrap()).unwrap()
}

#[test]
fn files_are_matched_whatever_their_root_number_or_temporary_name() {
    let names = [
        [
            "db/000012.sst",
            "db/000013.sst",
            "tmpab3x_9zq",
            "conf.XkqPwz",
            "log-2026-01-02.txt",
            "db/LOG",
        ],
        [
            "db/000013.sst",
            "db/000020.sst",
            "tmpqwertyui",
            "conf.a81Bc0",
            "log-2026-11-30.txt",
            "db/LOG",
        ],
    ];
    for roots in [["/data/a", "/srv/other/b"], ["/any/old", "/any/place/new"]] {
        let [old, new] = [0, 1].map(|at| run(roots[at], &names[at].map(|name| (name, 30))));
        assert_eq!(text(&old, &new), "No change.\n", "{roots:?}");
    }
}

#[test]
fn files_that_both_runs_have_or_that_are_different_stay_apart() {
    let old = run("/a", &[("shard1", 10), ("shard2", 10), ("db-journal", 30), ("7.sst", 10)]);
    let new =
        run("/b", &[("shard1", 10), ("shard2", 18), ("db-wal", 15), ("8.sst", 10), ("9.sst", 9)]);
    let diff = json(&old, &new);
    let summary = |row: &Value| {
        format!("{} {} {}", row["path"].as_str().unwrap(), row["syncs"]["old"], row["syncs"]["new"])
    };
    assert_eq!(
        Vec::from_iter(rows(&diff["files"]).map(summary)),
        ["db-journal 30 0", "db-wal 0 15", "*.sst 10 19", "shard2 10 18"]
    );
    assert_eq!(diff["totals"]["syncs"], json!({ "old": 60, "new": 62 }));
    assert_eq!(diff["findings"]["gone"][0]["rule"], "sync-per-write");
}

#[test]
fn the_text_has_what_has_changed_and_nothing_else() {
    let text = text(&run("/a", &[("f", 10), ("g", 3)]), &run("/a", &[("f", 40), ("g", 3)]));
    assert!(section(&text, "Totals").contains(&"syncs 13 43 +231%".into()), "{text}");
    assert_eq!(section(&text, "Files")[1], "calls 21 81 +286% f");
    assert_eq!(section(&text, "Findings")[1], "new sync-per-write /a/f");
    assert!(!text.contains("opens") && !text.contains(" g\n"), "{text}");
}

#[test]
fn latency_and_waits_count_only_well_beyond_noise() {
    let waiting = |wait_ns| {
        let scene = &mut Scene::new();
        let file = scene.file("/f");
        (0..10).for_each(|_| {
            _ = scene.call(Op::Fsync, file).takes(wait_ns).on_cpu(0).wait("journal", 0, wait_ns);
        });
        scene.end()
    };
    assert_eq!(text(&waiting(50 * MS), &waiting(90 * MS)), "No change.\n");
    let totals = section(&text(&waiting(10 * MS), &waiting(90 * MS)), "Totals");
    assert!(
        totals.contains(&"wait journal 100 ms 900 ms +800%".into()) && totals.len() == 3,
        "{totals:?}"
    );
}

#[test]
fn a_budget_is_passed_only_beyond_its_limit() {
    let [old, new] = [10, 11].map(|pieces| run("/a", &[("f", pieces)]));
    let is_over = |budget| diff(&old, &new, &["reads=+0%", budget]).unwrap().is_over_budget();
    assert_eq!(
        ["syncs=+10%", "syncs=9.9%", "opens=+0%", "opens=-1%"].map(is_over),
        [false, true, false, true]
    );
    assert!(diff(&run("/a", &[]), &new, &["syncs=+1000%"]).unwrap().is_over_budget());

    for (bad, words) in [
        ("syncs", "METRIC=+N%"),
        ("syncs=5", "METRIC=+N%"),
        ("syncs=nan%", "METRIC"),
        ("sync=+5%", "are calls, "),
    ] {
        assert!(bad.parse::<Budget>().unwrap_err().contains(words), "{bad}");
    }
    let log = Trace::of(b"0.5;R;0;4096;VFS;db;7\n");
    assert!(
        diff(&log, &new, &["syncs=+5%"]).err().unwrap().to_string().contains("syncs is not known")
    );
    assert_eq!(json(&log, &log)["totals"]["read_bytes"]["new"], 4096);
}
