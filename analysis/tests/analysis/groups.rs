//! What each row has cost, the totals of directories, extensions and commands, order and selection.

use crate::scene::{KIB, MS, SECOND, Scene, Trace, rows, section};
use iotracer_analysis::{Grouping, Order, Report, ReportOptions};
use iotracer_trace::{Cause, Field, Op, Operation, input::Selection};
use serde_json::Value;

/// A compiler makes three files and syncs one, a worker writes one back, and `rm` slowly deletes two.
fn build() -> Trace {
    let scene = &mut Scene::new();
    let [a, b, make] = ["/b/src/a.o", "/b/src/deep/b.o", "/b/Makefile"]
        .map(|it| scene.thread(1, 1, "cc").create(it));
    scene
        .write(a, 0, 4 * KIB)
        .write(b, 0, 8 * KIB)
        .write(make, 0, 100)
        .call(Op::Fsync, make)
        .takes(5 * MS);
    scene
        .thread(8, 8, "jbd2")
        .bio(Op::Write, Cause::Journal, 12 * KIB)
        .with(Field::Count, 2u64)
        .in_call(MS);
    scene.thread(9, 9, "kworker").write_back(b, 0, 8 * KIB).with(Field::Origin, 1u64);
    scene.thread(2, 2, "rm").call(Op::Unlink, a).takes(50 * MS).call(Op::Unlink, b);
    let looked_at = scene.file("/b/.config");
    scene.call(Op::Open, looked_at).takes(70 * MS).sync_whole(Operation::Sync, None).end()
}

fn report(trace: &Trace, change: impl FnOnce(&mut ReportOptions)) -> Report {
    let mut options = ReportOptions::default();
    change(&mut options);
    Report::with_options(trace.input(), options).unwrap()
}

/// Some members of each row, by their JSON pointers.
fn members(array: &Value, pointers: &[&str]) -> Vec<String> {
    let text =
        |row: &Value, at| row.pointer(at).map_or("-".into(), |it| it.to_string().replace('"', ""));
    rows(array)
        .map(|row| Vec::from_iter(pointers.iter().map(|at| text(row, at))).join(" "))
        .collect()
}

#[test]
fn each_row_has_its_cost() {
    let cost = |label| {
        [
            label,
            "/calls",
            "/time_ns",
            "/p99_ns",
            "/creations",
            "/deletions",
            "/journal_bytes",
            "/flushes",
        ]
    };
    let report = build().report();
    assert_eq!(
        members(&report["files"], &cost("/path")),
        [
            "/b/src/deep/b.o 3 3000000 1000000 1 1 0 0",
            "/b/src/a.o 3 52000000 50000000 1 1 0 0",
            "/b/Makefile 3 7000000 5000000 1 0 12288 2"
        ]
    );
    assert_eq!(
        members(&report["commands"], &cost("/comm")),
        ["cc 7 11000000 5000000 3 0 12288 2", "rm 4 122000000 70000000 0 2 0 0"]
    );
    assert_eq!(members(&report["commands"], &["/blk/write_bytes", "/syncs"]), ["8192 1", "0 1"]);
    assert_eq!(
        section(&build().text(), "What they cost")[3],
        "3 7.00 ms 5.00 ms 1 - 12 KiB 2 /b/Makefile"
    );
    assert!(rows(&report["latency"]).any(|row| row["op"] == "sync"));
}

#[test]
fn a_directory_has_all_that_is_below_it() {
    let all = build().report();
    let sizes = ["/ 12388", "/b 12388", "/b/src 12288", "/b/src/deep 8192"];
    assert_eq!(members(&all["directories"], &["/path", "/vfs/write_bytes"]), sizes);
    assert_eq!(members(&all["extensions"], &["/extension", "/calls"]), ["o 6", " 4"]);
    let names = |text: String| {
        Vec::from_iter(
            section(&text, "Directories")
                .iter()
                .map(|it| it.rsplit(' ').next().unwrap().to_owned()),
        )
    };
    assert_eq!(
        names(build().text_by(Grouping::Directory, 9)),
        ["name", "/b", "/b/src", "/b/src/deep"]
    );
    let shallow =
        serde_json::to_value(report(&build(), |options| options.depth = Some(2))).unwrap();
    assert_eq!(members(&shallow["directories"], &["/path", "/vfs/write_bytes"]), sizes[..3]);
    assert!(section(&build().text_by(Grouping::Extension, 9), "Extensions")[2].ends_with("(none)"));
}

#[test]
fn totals_stay_exact_with_very_many_directories_extensions_and_processes() {
    let scene = &mut Scene::new();
    for index in 0..40_000 {
        let file = scene.process(index).file(&format!("/top/{}/{index}/f.{index}", index % 2));
        scene.write(file, 0, 10);
    }
    let report = scene.end().report();
    let sum = |list: &str| {
        rows(&report[list]).map(|row| row["vfs"]["write_bytes"].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!([sum("extensions"), sum("commands")], [400_000; 2]);
    assert_eq!(
        members(&report["directories"], &["/path", "/vfs/write_bytes"])[1..3],
        ["/top 400000", "/top/0 200000"]
    );
    assert!(
        rows(&report["directories"]).count() < 20_000
            && report["caveats"].to_string().contains("minor directories")
    );
}

#[test]
fn rows_are_sorted_as_asked() {
    let first = |order| {
        let report =
            serde_json::to_value(report(&build(), |options| options.order = Some(order))).unwrap();
        format!("{} {}", report["files"][0]["path"], report["processes"][0]["comm"])
            .replace('"', "")
    };
    let expected = [
        "/b/src/deep/b.o cc",
        "/b/.config rm",
        "/b/src/deep/b.o cc",
        "/b/Makefile cc",
        "/b/.config rm",
    ];
    assert_eq!(
        [Order::Bytes, Order::Time, Order::Calls, Order::Syncs, Order::P99].map(first),
        expected
    );
}

#[test]
fn files_and_processes_are_selected() {
    let selected = |change: &dyn Fn(&mut Selection)| {
        let mut selection = Selection::default();
        change(&mut selection);
        let report = build()
            .input()
            .select(selection)
            .and_then(Report::from_input)
            .map_err(|it| format!("{it:#}"))?;
        let report = serde_json::to_value(report).unwrap();
        Ok::<_, String>(members(
            &report["files"],
            &["/path", "/calls", "/blk/write_bytes", "/journal_bytes"],
        ))
    };
    let (a, b, make) = ("/b/src/a.o 3 0 0", "/b/src/deep/b.o 3 8192 0", "/b/Makefile 3 0 12288");
    for pattern in ["*.o", "src", "./src/", "/b/*/*.[a-o]", "**/?.o"] {
        assert_eq!(selected(&|it| it.globs = vec![pattern.into()]).unwrap(), [b, a], "{pattern}");
        assert_eq!(
            selected(&|it| it.excludes = vec![pattern.into()]).unwrap(),
            [make],
            "{pattern}"
        );
    }
    assert_eq!(
        selected(&|it| (it.paths, it.excludes) = (vec!["/b/src".into()], vec!["deep".into()]))
            .unwrap(),
        [a]
    );
    let of_compiler = ["/b/src/deep/b.o 2 8192 0", "/b/src/a.o 2 0 0", make];
    assert_eq!(selected(&|it| it.pids = vec![1]).unwrap(), of_compiler);
    assert_eq!(selected(&|it| it.comms = vec!["cc".into()]).unwrap(), of_compiler);

    assert!(
        selected(&|it| it.globs = vec!["rc".into()])
            .unwrap_err()
            .starts_with("nothing matches --glob rc")
    );
    assert!(
        selected(&|it| it.excludes = vec!["[".into()])
            .unwrap_err()
            .starts_with("--exclude [ is no pattern")
    );
    assert!(
        selected(&|it| it.pids = vec![77]).unwrap_err().starts_with("nothing matches --pid 77")
    );
}

#[test]
fn a_burst_is_calls_without_a_pause_and_shows_in_the_timeline() {
    let scene = &mut Scene::new();
    let file = scene.file("/f");
    for (start_ns, calls) in [(0, 20), (SECOND, 15), (2 * SECOND, 300)] {
        scene.at(start_ns);
        (0..calls).for_each(|_| _ = scene.read(file, 0, KIB).pause(MS / 2));
    }
    let bursts =
        members(&scene.end().report()["bursts"], &["/time_ns", "/calls", "/in_calls_ns", "/path"]);
    assert_eq!(bursts, ["2000000000 300 300000000 /f", "0 20 20000000 /f"]);
    assert_eq!(
        section(&scene.end().text(), "Over time, from 0 ns in steps of 65.5 ms")[1],
        "VFS read ▄ ▃ ▄██████▃ 671.4 KiB/s"
    );
}
