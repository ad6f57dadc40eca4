//! With very many files and processes, minor rows are folded and totals stay exact.

use crate::scene::{KIB, MIB, Scene, Trace, rows, section};
use iotracer_trace::{Op, Route};
use serde_json::json;

/// A large file is written first. Then each of many processes writes a file and deletes it, while a
/// log gets a line now and then.
fn churn(files: u32) -> Trace {
    let mut scene = Scene::new();
    let (large, log) = (scene.file("/d/large"), scene.file("/d/log"));
    scene.write(large, 0, MIB);
    for n in 0..files {
        scene.process(1000 + n);
        let file = scene.file(&format!("/d/{n}"));
        scene.write(file, 0, 4 * KIB).call(Op::Unlink, file);
        if n % 100 == 0 {
            scene.write(log, u64::from(n) / 100, 1);
        }
    }
    scene.end()
}

#[test]
fn folding_keeps_totals_and_the_rows_that_matter() {
    const FILES: u64 = 33_000;
    let trace = churn(FILES as u32);
    let report = trace.report();
    for table in ["files", "processes", "threads"] {
        let written: Vec<_> =
            rows(&report[table]).map(|r| r["vfs"]["write_bytes"].as_u64().unwrap()).collect();
        assert_eq!(written.iter().sum::<u64>(), MIB + FILES * 4 * KIB + FILES / 100, "{table}");
        assert!(written.len() < 17_000 && written[0] == MIB, "{table}");
    }
    let files: Vec<_> = rows(&report["files"]).collect();
    let (sum, single) = files.split_last().unwrap();
    assert_eq!(sum["folded"], FILES + 2 - single.len() as u64);
    assert_eq!(
        single.iter().find(|row| row["path"] == "/d/log").unwrap()["vfs"]["writes"],
        FILES / 100
    );
    assert_eq!(report["amplification"]["discarded_bytes"], FILES * 4 * KIB);
    assert_eq!(report["caveats"].to_string().matches("Folded").count(), 2);
    for text in [trace.text(), trace.page()] {
        assert!(text.contains("Folded: ") && text.matches("(other files)").count() > 1);
    }
    let diagnosis = trace.diagnosis();
    assert!(diagnosis["caveats"].to_string().contains("Folded"));
    assert_eq!(diagnosis["findings"][0]["path"], "/d/log");
}

#[test]
fn a_few_thousand_files_all_have_rows() {
    let report = churn(3000).report();
    assert_eq!((rows(&report["files"]).count(), rows(&report["caveats"]).count()), (3002, 0));
}

#[test]
fn minor_rings_are_folded_and_a_busy_one_keeps_its_row_and_its_finding() {
    const RINGS: u64 = 33_000;
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    (0..100).for_each(|_| _ = scene.enter(1, 1).request(1, file, Route::Queued));
    (2..2 + RINGS).for_each(|ring| _ = scene.enter(ring, 1).request(ring, file, Route::Inline));
    let trace = scene.end();

    let text = trace.text_by(Default::default(), 1);
    assert!(text.contains("Folded: minor io_uring rings"), "{text}");
    // Half of the 32,768 rows were evicted, once.
    let expected = [
        "1 100 0% 100% 0% 0% 0 1.0 1 app 100",
        "- 16,384 100% 0% 0% 0% 0 1.0 1 (other rings)",
        "and 16,616 more",
    ];
    assert_eq!(section(&text, "io_uring")[1..], expected);
    let report = trace.report();
    let sum = rows(&report["rings"]).last().unwrap();
    assert_eq!(json!([sum["folded"], sum["requests"]]), json!([true, 16_384]));
    // The sum is no ring, and so is no finding.
    let diagnosis = trace.diagnosis();
    let paths: Vec<_> = rows(&diagnosis["findings"]).map(|finding| &finding["path"]).collect();
    assert_eq!(paths, ["/d/f"]);
    assert!(diagnosis["caveats"].to_string().contains("Folded"));
}
