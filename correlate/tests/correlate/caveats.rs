//! What the events show to be missing. Each case has a near miss that gives no caveat.

use crate::support::*;

#[track_caller]
fn assert_caveat(script: &Script, parts: &[&str]) {
    let caveats = script.run().caveats;
    let [caveat] = &caveats[..] else { panic!("expected one caveat: {caveats:?}") };
    assert!(parts.iter().all(|part| caveat.contains(part)), "{caveat}");
}

#[track_caller]
fn assert_none(script: &Script) {
    assert_eq!(script.run().caveats, [""; 0]);
}

#[test]
fn data_that_is_read_outside_any_call() {
    let fill = |file, size| cache_bio(BioOp::Read, file, 0, size);
    let mut script = Script::new();
    assert_none(script.begin(read(A, 0, 1)).io(fill(A, 65536)).ret(1));
    assert_caveat(script.io(fill(A, 4096)).io(fill(B, 8192)), &["12 KiB that was read", "/data/b"]);

    let sampled = Filter { sample: Some(1), ..Filter::default() };
    let by_name = Filter { comms: vec!["app".into()], ..Filter::default() };
    assert!(
        [sampled, by_name].into_iter().all(|filter| script.run_with(filter).caveats.is_empty())
    );
}

#[test]
fn data_that_is_written_back_although_nothing_changed_the_file() {
    let after = |change: Begin| {
        let mut script = Script::new();
        script.begin(change).on(KWORKER).io(cache_bio(BioOp::Write, A, 0, 4096)).on(APP).ret(1);
        script
    };
    assert_none(&after(write(A, 0, 1)));
    assert_none(&after(call(CallKind::Truncate, A, 1, 0)));
    let parts = ["4 KiB that was written back", "/data/a"];
    assert_caveat(&after(write(B, 0, 1)), &parts);
    assert_caveat(after(write(B, 0, 1)).push(Freed { file: A }), &parts);
}

#[test]
fn direct_writes_without_bios() {
    let mut script = Script::new();
    script.announce(File { device: ANONYMOUS, magic: Magic(0x0102_1994), ..regular(C) }, "/c");
    script.begin(direct(write(A, 0, 512))).io(direct_bio(BioOp::Write, 512)).ret(512);
    assert_none(script.call(direct(write(A, 0, 512)), EIO).call(direct(write(C, 0, 512)), 512));
    script.call(direct(write(B, 0, 512)), 512).call(direct(write(B, 0, 512)), 512);
    assert_caveat(&script, &["2 direct writes", "/data/b"]);
}

#[test]
fn hard_links_that_are_not_in_memory() {
    let mut script = Script::new();
    script.control(|correlator, _| assert_eq!(correlator.hard_link_devices(), []));
    script.mark(MarkerKind::OtherNames, DISK.0.into()).mark(MarkerKind::OtherNames, DISK.0.into());
    assert_none(script.control(|correlator, _| assert_eq!(correlator.hard_link_devices(), [DISK])));
}
