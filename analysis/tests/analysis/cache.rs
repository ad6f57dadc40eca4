//! The miss ratio by the size of the cache. `tests/tools` compares it with libCacheSim's.

use crate::scene::{KIB, MIB, Scene, rows, section};
use iotracer_analysis::{Grouping, Report, ReportOptions};

fn report(scene: &Scene) -> Report {
    let mut options = ReportOptions::default();
    options.cache = true;
    Report::with_options(scene.end().input(), options).unwrap()
}

fn curve(scene: &Scene) -> Vec<(u64, f64)> {
    let report = serde_json::to_value(report(scene)).unwrap();
    rows(&report["cache_curve"])
        .map(|it| (it["bytes"].as_u64().unwrap(), it["miss_ratio"].as_f64().unwrap()))
        .collect()
}

#[test]
fn a_page_hits_in_a_cache_that_holds_all_that_came_since() {
    let scene = &mut Scene::new();
    let [a, b] = ["/a", "/b"].map(|path| scene.file(path));
    // The pages a0 a1, b0, a1, a0, a0 have the depths -, -, -, 2, 3 and 1.
    scene
        .read(a, 4000, 200)
        .write(b, 0, 1)
        .read(a, 4096, 4096)
        .write(a, 0, 1)
        .read(a, 9, 9)
        .read(b, 9999, 0);
    assert_eq!(curve(scene), [(4 * KIB, 5.0 / 6.0), (8 * KIB, 4.0 / 6.0), (12 * KIB, 0.5)]);
    assert!(scene.end().report().get("cache_curve").is_none() && curve(&Scene::new()).is_empty());

    let mut text = Vec::new();
    scene.header.sample = Some(2);
    report(scene).write_text(&mut text, Grouping::File, 9).unwrap();
    let text = String::from_utf8(text).unwrap();
    assert!(
        section(&text, "Misses by").join(" ").contains("not plain LRU")
            && text.contains("only of the calls that are here")
    );
}

#[test]
fn a_loop_over_more_than_is_followed_is_estimated() {
    let scene = &mut Scene::new();
    let file = scene.file("/f");
    (0..2 * 11).for_each(|n| _ = scene.read(file, n % 11 * 100 * MIB, 100 * MIB));
    let curve = curve(scene);
    let (working_set, least) = *curve.last().unwrap();
    assert!(working_set.abs_diff(1100 * MIB) < 11 * MIB && (least - 0.5).abs() < 0.01, "{curve:?}");
    assert!(
        curve.iter().filter(|point| point.0 <= 1024 * MIB).all(|point| point.1 > 0.99),
        "{curve:?}"
    );
}
