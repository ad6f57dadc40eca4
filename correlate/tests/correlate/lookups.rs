//! Calls by name, and locks on files.

use crate::support::*;

const ENOENT: i64 = -2;
const EACCES: i64 = -13;
const ENOTDIR: i64 = -20;

fn lookup(kind: CallKind, detail: i32) -> Begin {
    Begin { kind, detail: detail.cast_unsigned(), ..Begin::default() }
}

fn spell(script: &mut Script, rest: &str) {
    let mut bytes = [0; 32];
    bytes[..rest.len()].copy_from_slice(rest.as_bytes());
    let bytes = std::array::from_fn(|word| u64::from_ne_bytes(bytes.as_chunks().0[word]));
    script.push(Name { rest: 32, bytes, ..Name::default() });
}

/// The walk of the running call ends at `file`, with `rest` to go.
fn walk<'a>(script: &'a mut Script, file: FileKey, rest: &str) -> &'a mut Script {
    spell(script, rest);
    script.push(Walked { file, names: 1, ..Walked::default() })
}

#[test]
fn a_call_begins_with_its_lookup_and_has_its_bios() {
    for (outer, inner, op) in [
        (CallKind::OpenByName, open(A, 0), "open"),
        (CallKind::StatByName, by_name(CallKind::Stat, A), "stat"),
        (CallKind::OtherByName, by_name(CallKind::Unlink, A), "unlink"),
    ] {
        let mut script = Script::new();
        script.begin(lookup(outer, 0)).wait(MILLISECOND).io(own_bio(BioOp::Read, 4096));
        let trace = script.call(inner, 0).ret(0).run();
        trace.expect(&[&format!("op={op} path=/data/a"), "cause=metadata parent=0"]);
        assert!(trace.select("level=VFS")[0].number("duration_ns") > Some(MILLISECOND));
    }
}

#[test]
fn a_lookup_that_leads_elsewhere_is_no_event_and_no_parent() {
    let mut script = Script::new();
    script.begin(lookup(CallKind::OpenByName, 0)).io(own_bio(BioOp::Read, 4096)).ret(ENOENT);
    // Nor is one that never ends, as on a FIFO, or one that io_uring will make again.
    walk(script.begin(lookup(CallKind::OpenByName, 0)), A, "b").ret(EAGAIN);
    let trace = script.begin(lookup(CallKind::OpenByName, 0)).run();
    assert_eq!(trace.expect(&["cause=metadata"]).select("cause=metadata")[0].get("parent"), None);
}

#[test]
fn a_failure_has_the_name_that_was_asked_for() {
    for (rest, result, path) in [
        ("x", ENOENT, "/data/a/x"),
        ("x//y/", ENOENT, "/data/a/x/y"),
        ("a", ENOENT, "/data/a/a"),
        ("a", EACCES, "/data/a"),
        ("x", EACCES, "/data/a/x"),
        ("a/x", ENOTDIR, "/data/a/x"),
        ("../x", EACCES, "/data/a/x"),
    ] {
        let mut script = Script::new();
        walk(script.begin(lookup(CallKind::OpenByName, libc::O_WRONLY)), A, rest).ret(result);
        script.run().expect(&[&format!("op=open path={path} flags=O_WRONLY errno={}", -result)]);
    }
}

#[test]
fn a_walk_that_may_not_have_begun_has_only_its_directory() {
    for (flags, result, path) in
        [(0, EACCES, "/data/a"), (0, ENOENT, "/data/a/x"), (libc::O_CREAT, EACCES, "/data/a/x")]
    {
        let mut script = Script::new();
        spell(script.begin(lookup(CallKind::OpenByName, flags)), "x");
        script.push(Walked { file: A, names: 1, may_be_stale: true, ..Walked::default() });
        script.ret(result).run().expect(&[&format!("op=open path={path}")]);
    }
}

#[test]
fn access_is_an_event_also_when_it_succeeds() {
    let mut script = Script::new();
    script.begin(lookup(CallKind::Access, libc::R_OK | libc::X_OK));
    script.push(Walked { file: A, ..Walked::default() }).ret(0);
    script.run().expect(&["op=access path=/data/a flags=R_OK|X_OK"]);
}

#[test]
fn after_a_loss_no_call_is_backdated() {
    let mut script = Script::new();
    script.begin(lookup(CallKind::StatByName, 0)).wait(MILLISECOND);
    script.control(|correlator, now_ns| correlator.record_loss(now_ns, "buffer-full", 1));
    let trace = script.call(by_name(CallKind::Stat, A), 0).run();
    assert!(trace.select("op=stat")[0].number("duration_ns") < Some(MILLISECOND));
}

#[test]
fn the_waits_of_a_lookup_share_its_fate() {
    let mut script = Script::new();
    script.with_waits();
    for file in [FileKey::NONE, A] {
        script.begin(lookup(CallKind::StatByName, 0)).sleep().wait(MILLISECOND);
        walk(script.wake("folio_wait_bit_common", OTHER), file, "x").ret(ENOENT);
    }
    let waits = ["op=page parent=0 path=/data/a/x", "op=runqueue parent=0"];
    script.run().expect(&[&["op=stat path=/data/a/x errno=2"], &waits[..]].concat());
}

fn lock(kind: CallKind, flags: LockFlags, offset: u64, length: i64) -> Begin {
    Begin { detail: flags.bits(), ..call(kind, A, offset, length.cast_unsigned()) }
}

#[test]
fn a_lock_has_its_kind_and_its_range() {
    let (exclusive, ranged) = (LockFlags::EXCLUSIVE, LockFlags::HAS_RANGE);
    let mut script = Script::new();
    script.call(lock(CallKind::LockRange, exclusive | ranged | LockFlags::NOWAIT, 10, -4), EAGAIN);
    script.call(lock(CallKind::LockRange, LockFlags::UNLOCK | ranged, 10, 5), 0);
    script.call(lock(CallKind::LockFile, LockFlags::EMPTY, 0, 0), 0).run().expect(&[
        "op=lock flags=LOCK_EX|LOCK_NB offset=6 requested=4 errno=11",
        "op=unlock offset=10 requested=5",
        "op=lock flags=FLOCK|LOCK_SH",
    ]);
}

#[test]
fn a_lock_and_its_wait_name_the_holder() {
    let request = lock(CallKind::LockFile, LockFlags::EXCLUSIVE, 0, 0);
    let mut script = Script::new();
    script.with_waits().on(OTHER).call(request, 0);
    script.on(APP).begin(request).mark(MarkerKind::LockHeld, 200).sleep().wait(MILLISECOND);
    script.wake("handle_userfault", OTHER).ret(0);
    script.begin(request).mark(MarkerKind::LockHeld, 300).ret(0).run().expect(&[
        "op=lock pid=200",
        "op=lock blocker=other:200",
        "op=inode-lock blocker=other:200",
        "op=runqueue",
        "op=lock blocker=process300:300",
    ]);
}
