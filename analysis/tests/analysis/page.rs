//! The HTML page. A chart's plot is 420 by 170 units, with its top left corner at (78, 10).

use crate::{
    report::two_processes,
    scene::{KIB, MIB, Scene},
};

/// Each text between `start` and the next `end`.
fn between<'a>(page: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    page.split(start).skip(1).map(|rest| rest.split_once(end).unwrap().0).collect()
}

fn chart<'a>(page: &'a str, title: &str) -> &'a str {
    between(page, &format!("<figcaption>{title}</figcaption>"), "</figure>")[0]
}

#[test]
fn it_has_findings_then_charts_then_tables() {
    let page = two_processes().end().page();
    let headings = [
        "Findings",
        "Over time",
        "Where and when: /d/input",
        "Where and when: /d/db",
        "How many took how long",
        "Files",
        "Processes",
        "Latency, and where the time went",
        "Inside the average sync",
        "Amplification: bytes at the device for each byte of the calls",
        "The filesystem's own traffic, whoever caused it",
        "Slowest calls",
    ];
    assert_eq!(between(&page, "<h2>", "</h2>"), headings);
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
}

/// A read of 1 MiB at time 0, and a write of the next 2 MiB at 127 * 2^20 ns. So there are 128
/// columns of 2^20 ns, and the 3 MiB are 48 rows of 64 KiB.
fn read_then_write() -> String {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    scene.read(file, 0, MIB).takes(2000).at(127 << 20).write(file, MIB, 2 * MIB).end().page()
}

#[test]
fn throughput_is_drawn_to_scale() {
    let page = read_then_write();
    let chart = chart(&page, "Throughput");
    let rates = ["0 B/s", "512 MiB/s", "1 GiB/s", "1.5 GiB/s", "2 GiB/s"];
    assert_eq!(between(chart, r#""end">"#, "<"), rates);
    assert_eq!(
        between(chart, r#""middle">"#, "<"),
        ["0 ns", "33.6 ms", "67.1 ms", "101 ms", "134 ms"]
    );
    // 10^9 and 2 * 10^9 bytes a second are 47% and 93% of the height.
    assert!(
        between(chart, r#""line read" d=""#, "\"")[0].starts_with("M78.0 100.8h3.3L81.3 180.0")
    );
    assert!(between(chart, r#""line write" d=""#, "\"")[0].ends_with("180.0h3.3L494.7 21.7h3.3"));
    assert!(!chart.contains("BLK"));
}

#[test]
fn the_latency_axis_spans_whole_powers_of_ten() {
    let page = read_then_write();
    let labels = between(chart(&page, "Latency"), r#""end">"#, "<");
    assert_eq!(labels, ["1.00 us", "10.0 us", "100 us", "1.00 ms", "10.0 ms"]);
}

#[test]
fn a_heat_map_has_a_cell_for_each_place_and_time() {
    let page = read_then_write();
    let map = chart(&page, "VFS: place in the file");
    let cells = |class| -> Vec<_> {
        let paths = between(map, &format!(r#"<path class="{class}" "#), "/>");
        paths.iter().map(|path| between(path, r#"d="M"#, "h")[0]).collect()
    };
    let (reads, writes) = (cells("read"), cells("write"));
    assert_eq!((reads.len(), writes.len()), (16, 32));
    assert_eq!([reads[0], writes[31]], ["78.0 176.5", "494.7 10.0"]);
    assert!(!chart(&page, "BLK: place in the file").contains("opacity"));
}

#[test]
fn a_histogram_has_a_bar_for_each_octave() {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    for duration_ns in [1100, 1500, 2000, 9000] {
        scene.read(file, 0, KIB).takes(duration_ns);
    }
    let page = scene.end().page();
    let bars = between(chart(&page, "VFS read"), r#"<rect class="read" "#, "</title>");
    let expected = [
        r#"x="79.0" y="52.5" width="103.0" height="127.5"><title>3"#,
        r#"x="394.0" y="137.5" width="103.0" height="42.5"><title>1"#,
    ];
    assert_eq!(bars, expected);
}
