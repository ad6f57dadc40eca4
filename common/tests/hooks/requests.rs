//! Following a watched bio to its end.

use crate::{machine::*, objects::*};
use iotracer_common::{
    abi::{BioFlags, Magic, Options, Stage},
    hooks::{
        Memory, Ptr,
        layout::{self as f, Constant},
        probes::Event,
        types::{Bio, Request},
    },
};

fn submitted(m: &Machine, name: Name) -> Ptr<Bio> {
    let bio = m.bio(READ, &[0, 1].map(|index| m.page(m.inode(name), index, LOCKED)));
    m.submit(bio);
    bio
}

/// A bio that borrows another's vector, from an index on.
fn clone(m: &Machine, of: Ptr<Bio>, index: u32) -> Ptr<Bio> {
    let bio = m.bio(READ, &[]);
    m.set(bio, f::BI_VECTOR, m.read(of, f::BI_VECTOR));
    m.set(bio, f::BI_INDEX, index);
    m.set(bio, f::BI_SIZE, PAGE);
    bio
}

fn request(m: &Machine, bios: &[Ptr<Bio>]) -> Ptr<Request> {
    let request = m.allocate();
    m.set(request, f::RQ_BIO, bios.first().copied().unwrap_or_default());
    bios.windows(2).for_each(|pair| m.set(pair[0], f::BI_NEXT, pair[1]));
    request
}

fn seen(m: &Machine, event: Event, arguments: &[u64]) -> Vec<(Ptr<Bio>, Stage, u32)> {
    m.fire(event, arguments);
    let records = only!(m, BioProgress);
    records.iter().map(|record| (Ptr::new(record.bio), record.stage, record.size)).collect()
}

fn issue(m: &Machine, bios: &[Ptr<Bio>]) -> Vec<(Ptr<Bio>, Stage, u32)> {
    seen(m, Event::RequestIssued, &[request(m, bios).address()])
}

fn finish(m: &Machine, bios: &[Ptr<Bio>], bytes: u64) -> Vec<(Ptr<Bio>, Stage, u32)> {
    seen(m, Event::RequestDone, &[request(m, bios).address(), 0, bytes])
}

#[test]
fn the_watched_bios_of_a_merged_request_are_issued_and_done_as_far_as_its_bytes_go() {
    let Scene { m, file, other, .. } = Scene::new();
    let bios @ [first, _, last] = [file, other, file].map(|name| submitted(&m, name));
    assert_eq!(issue(&m, &[]), []);
    assert_eq!(issue(&m, &bios), [(first, Stage::Issued, 8192), (last, Stage::Issued, 8192)]);
    assert_eq!(
        finish(&m, &bios, 5 * 4096),
        [(first, Stage::Done, 8192), (last, Stage::Done, 4096)]
    );
    m.set(last, f::BI_SIZE, PAGE);
    assert_eq!(finish(&m, &[last], 4096), [(last, Stage::Done, 4096)]);
    assert_eq!(issue(&m, &bios), []);
}

#[test]
fn a_bio_stays_watched_until_its_splits_are_done() {
    let Scene { m, file, .. } = Scene::new();
    let bio = submitted(&m, file);
    let split = clone(&m, bio, 0);
    m.set(bio, f::BI_REMAINING, 2);
    assert_eq!(finish(&m, &[bio], 8192).len(), 1);
    assert_eq!(finish(&m, &[split], 4096), [(split, Stage::Done, 4096)]);
}

#[test]
fn a_bio_with_a_borrowed_vector_is_told_from_others_that_share_it() {
    let Scene { m, file, .. } = Scene::new();
    let buffer = m.bio(READ, &[0, 1].map(|index| m.page(m.inode(file), index, LOCKED)));
    let [watched, stacked, stranger, split] = [0, 0, 1, 1].map(|index| clone(&m, buffer, index));
    m.set(split, f::BI_PRIVATE, watched.cast());
    assert_eq!(m.submit(watched).unwrap().flags, BioFlags::BORROWS);
    assert_eq!([stacked, stranger, split].map(|bio| issue(&m, &[bio]).len()), [1, 0, 1]);
    assert_eq!([stacked, split, watched].map(|bio| finish(&m, &[bio], 4096).len()), [0, 1, 1]);
    assert_eq!([stacked, split].map(|bio| issue(&m, &[bio]).len()), [0, 0]);
}

#[test]
fn a_write_that_is_followed_by_a_flush_is_not_yet_done() {
    let Scene { m, file, .. } = Scene::new();
    let bio = submitted(&m, file);
    let flushing = request(&m, &[bio]);
    m.set(flushing, f::RQ_FLAGS, 1 << 1);
    assert_eq!(
        seen(&m, Event::RequestDone, &[flushing.address(), 0, 8192]),
        [(bio, Stage::Written, 8192)]
    );
    m.set(bio, f::BI_SIZE, 0);
    assert_eq!(finish(&m, &[bio], 0), [(bio, Stage::Done, 0)]);
}

#[test]
fn a_bio_ends_outside_a_request_only_on_its_own_queue() {
    let Scene { m, file, .. } = Scene::new();
    let (bio, queue) = (submitted(&m, file), m.allocate());
    m.set(m.read(bio, f::BI_DEVICE), f::BD_QUEUE, queue);
    let end = |queue: u64| seen(&m, Event::BioEnded, &[queue, bio.address()]);
    assert_eq!(end(0x1000), []);
    assert_eq!(end(queue.address()), [(bio, Stage::Ended, 0)]);
    assert_eq!(end(queue.address()), []);
}

#[test]
fn an_unwatched_bio_in_the_memory_of_a_watched_one_ends_that() {
    let Scene { m, file, other, .. } = Scene::new();
    let bio = submitted(&m, file);
    m.set(m.read(bio, f::BI_VECTOR), f::BV_PAGE, m.page(m.inode(other), 0, LOCKED));
    assert_eq!(seen(&m, Event::BioSubmitted, &[bio.address()]), [(bio, Stage::Replaced, 0)]);
    assert_eq!(issue(&m, &[bio]), []);
}

#[test]
fn statuses_are_numbered_as_in_linux_6_10() {
    for (zone_plugging, given, expected) in [(13, 15, 15), (0, 15, 14), (0, 10, 10)] {
        let mut m = Machine::new(Options::RECORD);
        m.layout.set(Constant::ZonePlugging, zone_plugging);
        let Scene { m, file, .. } = Scene::on(m, Magic::EXT);
        m.fire(Event::RequestDone, &[request(&m, &[submitted(&m, file)]).address(), given, 8192]);
        let [done] = only!(m, BioProgress)[..] else { panic!() };
        assert_eq!((done.status, done.device), (expected, DISK));
    }
}
