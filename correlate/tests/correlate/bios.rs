//! The BLK level: each bio once, however it is split, merged or passed down.

use crate::support::*;

const BLK_STS_MEDIUM: u8 = 7;
const BLK_STS_IOERR: u8 = 10;
const BLK_STS_AGAIN: u8 = 12;

fn metadata(size: u64) -> Bio {
    own_bio(BioOp::Write, size).with(BioFlags::META)
}

#[test]
fn a_bio_has_its_place_and_its_times_before_and_in_the_device() {
    let mut script = Script::new();
    let bio = script.submit(metadata(4096));
    script.wait(2000).push(progress(&bio, Stage::Issued));
    script.wait(50_000).push(progress(&bio, Stage::Done)).run().expect(&[
        "BLK write device=vda device_number=266338304 sector=2048 size=4096 flags=REQ_META \
         queue_ns=3000 device_ns=51000 duration_ns=54000 comm=app !errno !count !path",
    ]);
}

#[test]
fn a_split_bio_is_issued_with_its_first_part_and_ends_with_its_last() {
    let mut script = Script::new();
    let bio = script.submit(metadata(8192));
    let rest = |stage| BioProgress { size: 4096, ..progress(&bio, stage) };
    let split = |stage| BioProgress { bio: 0x99, parent: bio.bio, ..rest(stage) };
    script.push(split(Stage::Issued)).push(rest(Stage::Issued)).push(rest(Stage::Done));
    script.wait(10_000).push(split(Stage::Done));
    script.run().expect(&["BLK write size=8192 queue_ns=1000 device_ns=13000"]);
}

#[test]
fn a_bio_on_a_stacked_device_is_issued_at_the_bottom_and_ends_at_the_top() {
    for flags in [BioFlags::EMPTY, BioFlags::BORROWS] {
        let mut script = Script::new();
        let bio = script.submit(Bio { device: VOLUME, ..metadata(4096).with(flags) });
        script.serve(&Bio { bio: 0x99, device: DISK, ..bio }).push(progress(&bio, Stage::Ended));
        script.run().expect(&["BLK write device=dm-0 queue_ns=1000 device_ns=2000"]);
    }
}

#[test]
fn a_bio_whose_data_a_driver_copies_has_only_a_duration() {
    let mut script = Script::new();
    let bio = script.submit(Bio { device: VOLUME, ..metadata(4096) });
    script.push(progress(&bio, Stage::Ended));
    script.run().expect(&["BLK write duration_ns=1000 !queue_ns !device_ns"]);
}

#[test]
fn bios_that_share_a_registered_buffer_end_apart() {
    let shared = |device| Bio { vector: 0x99, device, ..metadata(512).with(BioFlags::BORROWS) };
    let mut script = Script::new();
    let [first, second] = [DISK; 2].map(|device| script.submit(shared(device)));
    script.serve(&second).serve(&first);
    script.run().expect(&["BLK write queue_ns=4000", "BLK write queue_ns=1000"]);

    // A clone below them could be of either.
    let mut script = Script::new();
    let [first, second] = [VOLUME; 2].map(|device| script.submit(shared(device)));
    script.serve(&Bio { bio: 0x77, device: DISK, ..first });
    script.push(progress(&second, Stage::Ended)).push(progress(&first, Stage::Ended));
    let rows = ["BLK write duration_ns=5000 !queue_ns", "BLK write duration_ns=3000 !queue_ns"];
    script.run().expect(&rows);
}

#[test]
fn a_failed_bio_has_moved_nothing() {
    let mut script = Script::new();
    for status in [BLK_STS_MEDIUM, BLK_STS_IOERR] {
        let bio = script.submit(metadata(4096));
        script.push(progress(&bio, Stage::Issued));
        script.push(BioProgress { status, ..progress(&bio, Stage::Done) });
    }
    script.run().expect(&["BLK write errno=61 size=0 requested=4096", "BLK write errno=5 size=0"]);
}

#[test]
fn a_bio_that_may_not_wait_is_an_event_only_if_it_is_taken() {
    let mut script = Script::new();
    let bio = script.submit(metadata(512).with(BioFlags::NOWAIT));
    script.push(BioProgress { status: BLK_STS_AGAIN, ..progress(&bio, Stage::Ended) });
    script.io(metadata(1024).with(BioFlags::NOWAIT));
    script.run().expect(&["BLK write size=1024 flags=REQ_META|REQ_NOWAIT"]);
}

#[test]
fn count_is_the_flushes_that_the_device_makes() {
    let commit = metadata(4096).with(BioFlags::PREFLUSH | BioFlags::FUA);
    let mut script = Script::new();
    for device in [WITH_FUA, DISK, WRITE_THROUGH] {
        script.io(Bio { device, ..commit }).io(Bio { device, ..flush() });
    }
    script.run().expect(&[
        "BLK write count=1 flags=REQ_META|REQ_PREFLUSH|REQ_FUA",
        "BLK flush count=1 !sector !size",
        "BLK write count=2",
        "BLK flush count=1",
        "BLK write count=0",
    ]);
}

#[test]
fn a_write_that_a_flush_follows_ends_with_that_flush() {
    let mut script = Script::new();
    let bio = script.submit(metadata(4096).with(BioFlags::FUA));
    script.push(progress(&bio, Stage::Issued)).push(progress(&bio, Stage::Written));
    script.wait(20_000).push(BioProgress { size: 0, ..progress(&bio, Stage::Done) });
    script.run().expect(&["BLK write count=1 duration_ns=23000"]);
}

#[test]
fn discards_and_zeroes_are_told_from_writes() {
    let mut script = Script::new();
    script.io(own_bio(BioOp::Discard, 1 << 20)).io(own_bio(BioOp::WriteZeroes, 4096));
    script.io(own_bio(BioOp::Read, 512).with(BioFlags::RAHEAD | BioFlags::SYNC | BioFlags::IDLE));
    script.run().expect(&[
        "BLK discard size=1048576 !flags",
        "BLK write flags=WRITE_ZEROES",
        "BLK read flags=REQ_SYNC|REQ_IDLE|REQ_RAHEAD",
    ]);
}

#[test]
fn traffic_is_what_the_device_would_count() {
    let mut script = Script::new();
    script.control(|correlator, _| {
        correlator.count_traffic(DISK);
        correlator.exclude(B);
    });
    script.io(own_bio(BioOp::Read, 512)).io(cache_bio(BioOp::Write, B, 0, 4096));
    script.io(own_bio(BioOp::Discard, 1 << 20)).io(Bio { device: WITH_FUA, ..metadata(1 << 16) });
    let rejected = script.submit(metadata(1024));
    script.push(BioProgress { status: BLK_STS_IOERR, ..progress(&rejected, Stage::Ended) });
    script.submit(metadata(8192));
    script.control(|correlator, _| {
        let traffic = correlator.take_traffic(DISK);
        assert_eq!((traffic.submitted, traffic.moved), ([512, 4096 + 1024 + 8192], [512, 4096]));
        assert_eq!(correlator.take_traffic(DISK).submitted, [0, 0]);
    });
    // The excluded file's bio is traffic, and no event.
    assert_eq!(script.run().column("size"), ["512", "1048576", "65536", "0", "8192"]);
}
