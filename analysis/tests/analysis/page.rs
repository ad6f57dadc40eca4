//! The HTML page, and the data that its script gets. `tests/tools` drives that script in a browser.

use crate::{
    report::two_processes,
    scene::{KIB, MIB, MS, Scene, rows},
};
use iotracer_analysis::Page;
use iotracer_trace::{Cause, Field, Level, Op};
use serde_json::{Value, json};

/// Each text between `start` and the next `end`.
fn between<'a>(page: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    page.split(start).skip(1).map(|rest| rest.split_once(end).unwrap().0).collect()
}

pub(crate) fn data(page: &str) -> Value {
    serde_json::from_str(between(page, r#"<script type="application/json">"#, "</script>")[0])
        .unwrap()
}

fn sum(data: &Value, member: &str) -> u64 {
    rows(&data["cells"][member]).map(|value| value.as_u64().unwrap()).sum()
}

#[test]
fn it_has_findings_then_the_profiler_then_the_tables_of_the_whole() {
    let page = two_processes().end().page();
    let headings =
        ["Findings", "Files", "What they cost", "Processes", "Latency, and where the time went"];
    assert_eq!(between(&page, "<h2>", "</h2>")[..5], headings);
    let first_file = between(&page, "<tbody><tr>", "<tr>")[0];
    let cells = ["8 KiB", "-", "100%", "16 KiB", "-", "100%", "-", "50%"];
    assert_eq!(between(first_file, r#"<td class="n">"#, "</td>"), cells);
    assert!(first_file.ends_with("<td>/d/input</td>"), "{first_file}");
    assert!(page.contains("default-src 'none'") && !page.contains("://"));
}

#[test]
fn names_cannot_become_markup() {
    let mut scene = Scene::new();
    let file = scene.thread(1, 1, "<b>").file("/d/<img a=\"&\">");
    (0..300).for_each(|n| _ = scene.write(file, n, 1));
    let page = scene.end().page();
    assert!(!page.contains("<img") && !page.contains("<b>"));
    assert!(page.contains("<code>small-writes</code> /d/&lt;img a=&quot;&amp;&quot;&gt;</h3>"));
    assert!(page.contains("<td>&lt;b&gt; 1</td>"));
    assert_eq!(data(&page)["files"][2], "/d/<img a=\"&\">");
}

#[test]
fn the_cells_add_up_however_many_events_and_files_there_are() {
    let scene = &mut Scene::new();
    let files = Vec::from_iter((0..3000).map(|index| scene.file(&format!("/d/{index}"))));
    for (index, &file) in files.iter().cycle().take(210_000).enumerate() {
        scene.write(file, 0, if index % 3000 == 7 { MIB } else { 1 });
    }
    let data = data(&scene.end().page());
    assert_eq!([sum(&data, "count"), sum(&data, "bytes")], [210_000, 70 * (MIB + 2999)]);
    assert!(rows(&data["cells"]["gap"]).count() <= 64_000 && sum(&data, "gap") >= 63);
    assert!(rows(&data["files"]).any(|file| file == "/d/7") && rows(&data["calls"]).count() <= 360);
}

#[test]
fn a_slow_call_has_its_function_waits_and_bios() {
    let scene = &mut Scene::new();
    let file = scene.file("/d/f");
    (0..2000).for_each(|_| _ = scene.read(file, 0, 1));
    let (start_ns, function) =
        (scene.now_ns, scene.named(Level::User, "commit").takes(20 * MS).id());
    scene
        .at(start_ns + MS)
        .call(Op::Fsync, file)
        .with(Field::Parent, function)
        .takes(9 * MS)
        .on_cpu(MS);
    scene.wait("journal", MS, 8 * MS).blame(7, "tar", "/d/big", MIB);
    scene.bio(Op::Write, Cause::Journal, 8 * KIB).with(Field::Queue, 5u64).in_call(2 * MS);
    let call = &data(&scene.end().page())["calls"][0];
    let labels =
        |list: &str| Vec::from_iter(rows(&call[list]).map(|part| part["label"].as_str().unwrap()));
    assert_eq!(
        [labels("functions"), labels("parts")].concat(),
        ["commit", "journal, for tar 7", "journal write of 8 KiB"]
    );
    assert!(call["summary"].as_str().unwrap().starts_with("waited 8.00 ms for the journal"));
}

#[test]
fn a_heat_map_has_a_cell_for_each_place_and_time() {
    let scene = &mut Scene::new();
    let file = scene.file("/d/f");
    let data = data(&scene.read(file, 0, MIB).at(255 << 20).write(file, MIB, 2 * MIB).end().page());
    let map = &data["maps"][0];
    assert_eq!([&map["step_ns"], &map["step_bytes"], &map["rows"]], [1 << 20, 64 * KIB, 48]);
    let cell = |at: usize| json!([map["cells"][at][0], map["cells"][at][1], map["cells"][at][3]]);
    assert_eq!([cell(15), cell(16)], [json!([0, 15, 0]), json!([255, 16, 1])]);
}

#[test]
fn two_runs_are_on_one_page() {
    let (old, new) = (two_processes().end(), crate::scene::demo());
    let (page, diff) =
        Page::comparing(old.input(), new.input(), &["syncs=+1%".parse().unwrap()]).unwrap();
    assert!(diff.is_over_budget() && page.html.contains("Over budget: syncs"));
    assert_eq!(page.html.matches(r#"<div class="profiler">"#).count(), 2);
}
