//! The report's tables for the levels above the VFS: functions and io_uring.

use crate::scene::{KIB, MS, Scene, section};
use iotracer_trace::{Field, Level, Route};
use serde_json::json;

#[test]
fn a_function_has_the_io_of_all_that_it_calls_and_recursion_counts_once() {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    let main = scene.named(Level::User, "main").takes(20 * MS).id();
    scene.at(MS).write(file, 0, KIB).with(Field::Parent, main);
    let outer = scene.named(Level::User, "load").takes(10 * MS).with(Field::Parent, main).id();
    scene.at(3 * MS).named(Level::User, "load").takes(6 * MS).with(Field::Parent, outer);
    let inner = scene.id();
    scene.at(4 * MS).read(file, 0, 4 * KIB).takes(4 * MS).with(Field::Parent, inner);
    let trace = scene.fill(file, 0, 16 * KIB).takes(3 * MS).end();

    let functions = json!([
        { "name": "main", "calls": 1, "duration_ns": 20 * MS,
          "vfs_bytes": 5 * KIB, "blk_bytes": 16 * KIB, "device_ns": 3 * MS },
        { "name": "load", "calls": 2, "duration_ns": 10 * MS,
          "vfs_bytes": 4 * KIB, "blk_bytes": 16 * KIB, "device_ns": 3 * MS },
    ]);
    assert_eq!(trace.report()["functions"], functions);
    let text = trace.text();
    assert_eq!(section(&text, "Functions")[2], "2 10.0 ms 4 KiB 16 KiB 3.00 ms load");
    let waiter = "4.00 ms 3.00 ms demand read 16 KiB main > load > load";
    assert_eq!(section(&text, "Slowest bios")[1..], [waiter]);
}

#[test]
fn a_ring_has_its_routes_batches_and_workers() {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    scene.enter(7, 3).request(7, file, Route::Inline).request(7, file, Route::Queued);
    scene.punted_request(7, file, 101).enter(7, 1).punted_request(7, file, 102);
    scene.enter(2, 1).request(2, file, Route::Poll);
    // This one has no requests.
    let trace = scene.enter(9, 0).end();

    let ring = json!({
        "ring": 7, "pid": 100, "comm": "app", "path": "/d/f", "requests": 4,
        "routes": { "inline": 1, "queued": 1, "worker": 2 }, "polled": false,
        "batches": 2, "submitted": 4, "largest_batch": 3, "workers": 2, "worker_wait_ns": 2 * MS,
    });
    assert_eq!(trace.report()["rings"][1], ring);
    let rows = ["2 1 0% 0% 100% 0% 0 1.0 1 app 100", "7 4 25% 25% 0% 50% 2 2.0 3 app 100"];
    assert_eq!(section(&trace.text(), "io_uring")[1..], rows);
}

#[test]
fn a_ring_has_the_depths_of_its_queues_and_the_time_that_results_lay_there() {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    for (submitted, posted) in [(4, 1), (1, 2)] {
        let request = scene.request(7, file, Route::Inline).last();
        request.set_sq_depth(submitted);
        request.set_sq_entries(4);
        request.set_cq_depth(posted);
        request.set_cq_entries(8);
        let reap = scene.named(Level::Uring, "reap").with(Field::Ring, 7u64).last();
        reap.set_in_ring_min_ns(posted * MS);
        reap.set_in_ring_max_ns(4 * posted * MS);
    }
    let trace = scene.end();

    let ring = &trace.report()["rings"][0];
    assert_eq!(
        ring["submission_queue"],
        json!({ "entries": 4, "mean_depth": 2.5, "max_depth": 4 })
    );
    assert_eq!(
        ring["completion_queue"],
        json!({ "entries": 8, "mean_depth": 1.5, "max_depth": 2 })
    );
    assert_eq!(
        ring["reaped"],
        json!({ "results": 2, "in_ring_min_ns": 3 * MS, "in_ring_max_ns": 12 * MS })
    );
    assert_eq!(section(&trace.text(), "How full")[1..], ["7 2.5 4/4 1.5 2/8 1.50 ms 6.00 ms"]);
}
