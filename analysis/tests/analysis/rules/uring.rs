//! `uring-no-batching` and `uring-worker-storm`.

use crate::scene::{MS, Scene, assert_finds, assert_no_findings, wasted};
use iotracer_trace::{Field, Level, Route};
use serde_json::json;

/// So many system calls submit one request, and so many two.
fn submissions(single: usize, double: usize) -> Scene {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    for requests in [vec![1; single], vec![2; double]].concat() {
        scene.enter(1, requests);
        (0..requests).for_each(|_| _ = scene.request(1, file, Route::Queued));
    }
    scene
}

#[test]
fn no_batching_needs_100_calls_of_fewer_than_one_and_a_half_requests() {
    let evidence = json!({ "ring": 1, "calls": 100, "requests": 149 });
    assert_finds(&submissions(51, 49).end(), "uring-no-batching /d/f", evidence, wasted(100 * MS));

    assert_no_findings(&submissions(50, 50).end());
    assert_no_findings(&submissions(99, 0).end());
    // A call that only waits submits no batch, and SQPOLL needs no calls.
    assert_no_findings(&submissions(99, 0).enter(1, 0).end());
    let mut polled = submissions(100, 0);
    polled.named(Level::Uring, "sq_poll").with(Field::Ring, 1u64).with(Field::Count, 1u64);
    assert_no_findings(&polled.end());
}

#[test]
fn a_worker_storm_needs_100_requests_and_half_of_all_on_4_workers() {
    let requests = |punted: u32, workers: u32, inline: u32| {
        let mut scene = Scene::new();
        let file = scene.file("/d/f");
        (0..punted).for_each(|n| _ = scene.punted_request(1, file, 101 + n % workers));
        (0..inline).for_each(|_| _ = scene.request(1, file, Route::Inline));
        scene.end()
    };
    let evidence = json!({ "ring": 1, "requests": 200, "on_workers": 100, "workers": 4 });
    assert_finds(&requests(100, 4, 100), "uring-worker-storm /d/f", evidence, wasted(100 * MS));

    assert_no_findings(&requests(99, 4, 0));
    assert_no_findings(&requests(100, 3, 0));
    assert_no_findings(&requests(100, 4, 102));
}

#[test]
fn rings_on_one_file_are_one_finding() {
    let mut scene = submissions(100, 0);
    (0..150).for_each(|_| _ = scene.enter(2, 1).request(2, 0, Route::Queued));
    let evidence = json!({ "ring": 2, "calls": 150, "requests": 150 });
    assert_finds(&scene.end(), "uring-no-batching /d/f", evidence, wasted(150 * MS));
}
