//! Where a call's time has gone, who is to blame, and the stack that has made it.

use crate::support::*;
use iotracer_correlate::BlockedCall;
use iotracer_trace::Op;
use proptest::prelude::*;

const THIRD: Thread = Thread::new(300, 300, "third");
const LOCK: u64 = 0x9000;

fn script() -> Script {
    let mut script = Script::new();
    script.with_waits();
    script
}

/// A direct read whose bio waits 2 ms in the queue, and then for as long as `in_device` takes.
fn slow_read(script: &mut Script, in_device: impl FnOnce(&mut Script)) {
    let bio = script.on(APP).begin(direct(read(A, 0, 4096))).submit(direct_bio(BioOp::Read, 4096));
    in_device(script.sleep().wait(2 * MILLISECOND).push(progress(&bio, Stage::Issued)));
    script.on(APP).push(progress(&bio, Stage::Done)).wake("__iomap_dio_rw", KWORKER).ret(4096);
}

/// Traffic on `/data/c`, which is not watched.
fn traffic(script: &mut Script, (by, device): (Thread, DevT), kind: TrafficKind, bytes: u32) {
    let names = script.on(by).spell("/c");
    script.push(Traffic {
        kind,
        names,
        bytes,
        device,
        file: C,
        filesystem: DISK,
        ..Traffic::default()
    });
}

/// For 20 ms the disk finishes a write each millisecond, by each of `writers` in turn.
fn busy(script: &mut Script, writers: &[(Thread, DevT)], bytes: u32) {
    for &writer in writers.iter().cycle().take(20) {
        traffic(script, writer, TrafficKind::Written, bytes);
        script.wait(MILLISECOND).push(Served { device: DISK, bio: 1 });
    }
}

fn lock(step: LockStep, kind: LockKind, holder: Option<Thread>) -> Lock {
    let (holder, comm) =
        holder.map(|it| (it.id, TaskComm::new(it.comm.as_bytes()))).unwrap_or_default();
    Lock { step, kind, lock: LOCK, file: A, holder, comm, ..Lock::default() }
}

#[test]
fn a_sleep_on_a_bio_is_split_by_its_times() {
    let script = &mut script();
    slow_read(script, |script| _ = script.wait(5 * MILLISECOND));
    script.call(read(A, 0, 1), 1).run().expect(&[
        "VFS read duration_ns=7008000 cpu_ns=3000",
        "BLK read",
        "WAIT queue parent=0 path=/data/a pid=100 duration_ns=2001000 function=__iomap_dio_rw",
        "WAIT device parent=0 duration_ns=5002000 !blocker",
        "WAIT runqueue parent=0 duration_ns=2000",
        "VFS read cpu_ns=1000",
    ]);
}

#[test]
fn the_function_says_what_any_other_sleep_is_for() {
    for (function, kind) in [
        ("jbd2_log_wait_commit", "journal"),
        ("folio_wait_bit_common", "page"),
        ("balance_dirty_pages", "dirty"),
        ("handle_userfault", "other"),
    ] {
        let trace =
            script().begin(fsync(A)).sleep().wait(MILLISECOND).wake(function, JBD2).ret(0).run();
        trace.expect(&[
            "VFS fsync",
            &format!("WAIT {kind} function={function} !blocker"),
            "WAIT runqueue",
        ]);
    }
}

#[test]
fn an_asynchronous_call_is_split_by_its_bios() {
    let script = &mut script();
    let call = asynchronous(direct(read(A, 0, 4096)), KIOCB, AIO_COMPLETE);
    let bio = script.begin(call).submit(direct_bio(BioOp::Read, 4096));
    script
        .ret(EIOCBQUEUED)
        .wait(MILLISECOND)
        .push(progress(&bio, Stage::Issued))
        .wait(3 * MILLISECOND);
    script.push(progress(&bio, Stage::Done)).complete(KIOCB, 4096).run().expect(&[
        "VFS read cpu_ns=2000",
        "BLK read",
        "WAIT queue duration_ns=1001000",
        "WAIT device duration_ns=3002000",
    ]);
}

#[test]
fn a_cgroups_limit_is_named() {
    let script = &mut script();
    let bio = script
        .on(Thread { cgroup: 2, ..APP })
        .begin(direct(read(A, 0, 512)))
        .submit(direct_bio(BioOp::Read, 512));
    script
        .push(Throttled { bio: bio.bio, vector: bio.vector, parent: 0 })
        .sleep()
        .wait(SECOND / 10)
        .serve(&bio);
    script.wake("__iomap_dio_rw", KWORKER).schedule(ScheduleStep::Preempted, APP).wait(SECOND / 10);
    script.schedule(ScheduleStep::Resumed, OTHER).ret(512).run().expect(&[
        "VFS read",
        "BLK read",
        "WAIT throttle limit=io.max",
        "WAIT device !limit",
        "WAIT runqueue !limit",
        "WAIT runqueue limit=cpu.max",
    ]);
}

#[test]
fn only_a_neighbour_who_fills_the_disk_is_blamed() {
    let blamed = |before: &dyn Fn(&mut Script), meanwhile: &dyn Fn(&mut Script)| {
        let script = &mut script();
        before(script);
        slow_read(script, meanwhile);
        let trace = script.run();
        let wait = *trace.select("WAIT device").last().unwrap();
        wait.get("blocker").map(|who| format!("{who} {}", wait.get("blocker_path").unwrap()))
    };
    let by =
        |writers: &'static [(Thread, DevT)], bytes| move |it: &mut Script| busy(it, writers, bytes);
    let (nothing, flood) = (|_: &mut Script| {}, by(&[(OTHER, DISK)], 1 << 20));
    assert_eq!(blamed(&nothing, &flood).unwrap(), "other:200 /data/c");
    assert_eq!(blamed(&nothing, &by(&[(OTHER, VOLUME)], 1 << 20)).unwrap(), "other:200 /data/c");

    assert_eq!(blamed(&nothing, &by(&[(OTHER, WITH_FUA)], 1 << 20)), None, "another disk");
    assert_eq!(blamed(&nothing, &by(&[(APP, DISK)], 1 << 20)), None, "the caller's own");
    assert_eq!(
        blamed(&nothing, &by(&[(OTHER, DISK), (THIRD, DISK)], 1 << 20)),
        None,
        "no majority"
    );
    let stalled = |script: &mut Script| (flood(script), script.wait(100 * MILLISECOND)).0;
    assert_eq!(blamed(&nothing, &stalled), None, "the disk has hung");
    let slow_alone = |script: &mut Script| slow_read(script, |it| _ = it.wait(20 * MILLISECOND));
    assert_eq!(blamed(&slow_alone, &flood), None, "it is as slow when idle");
}

#[test]
fn short_sleeps_count_as_one_while_the_bio_stays_queued() {
    let blamed = |is_one_bio: bool| {
        let script = &mut script();
        let mut bio = script.begin(direct(read(A, 0, 4096))).submit(direct_bio(BioOp::Read, 4096));
        for _ in 0..30 {
            traffic(script.sleep(), (OTHER, DISK), TrafficKind::Written, 64 << 10);
            script.wait(3 * MILLISECOND).push(Served { device: DISK, bio: 1 });
            script.on(APP).wake("blk_mq_get_tag", KWORKER);
            if !is_one_bio {
                bio = script.serve(&bio).submit(direct_bio(BioOp::Read, 4096));
            }
        }
        let trace = script.serve(&bio).ret(4096).run();
        trace.select("WAIT queue").iter().filter(|wait| wait.get("blocker").is_some()).count()
    };
    // The eighth write makes a load of 1 MiB.
    assert_eq!([blamed(true), blamed(false)], [23, 0]);
}

#[test]
fn a_large_bio_counts_for_as_long_as_its_parts_are_served() {
    let blamed = |served: u32, is_reused: bool| {
        let script = &mut script();
        traffic(script, (OTHER, DISK), TrafficKind::Written, 16 << 20);
        if is_reused {
            traffic(script.wait(SECOND), (THIRD, DISK), TrafficKind::Written, 4096);
        }
        slow_read(script.wait(SECOND), |script| {
            for _ in 0..20 {
                script.wait(MILLISECOND).push(Served { device: DISK, bio: served });
            }
        });
        let trace = script.run();
        trace.select("WAIT device").iter().any(|wait| wait.get("blocker").is_some())
    };
    assert_eq!([blamed(0, false), blamed(1, false), blamed(0, true)], [true, false, false]);
}

#[test]
fn whoever_has_dirtied_the_most_is_blamed_for_that() {
    let script = &mut script();
    // This is more than is dirty, so it must have been written back.
    traffic(script, (THIRD, DevT(0)), TrafficKind::Dirtied, 500 << 20);
    traffic(script.wait(SECOND), (OTHER, DevT(0)), TrafficKind::Dirtied, 64 << 20);
    traffic(script, (THIRD, DevT(0)), TrafficKind::Dirtied, 1 << 20);
    for _ in 0..2 {
        script
            .on(APP)
            .begin(write(A, 0, 1))
            .sleep()
            .wait(MILLISECOND)
            .wake("balance_dirty_pages", KWORKER);
        script.ret(1).wait(60 * SECOND);
    }
    let trace = script.run();
    let blockers: Vec<_> =
        trace.select("WAIT dirty").iter().map(|wait| wait.get("blocker")).collect();
    assert_eq!(blockers, [Some("other:200"), None]);
}

#[test]
fn a_lock_is_blamed_on_who_has_held_it_longest() {
    let blamed = |first: Option<Thread>, next: Option<(u64, Thread)>, waker| {
        let script = &mut script();
        script.begin(write(A, 0, 1)).push(lock(LockStep::Awaited, LockKind::Inode, first)).sleep();
        if let Some((after_ms, holder)) = next {
            script.wait(after_ms * MILLISECOND).push(lock(
                LockStep::Acquired,
                LockKind::Inode,
                Some(holder),
            ));
        }
        script.wait(10 * MILLISECOND).wake("ext4_buffered_write_iter", waker);
        let trace = script.push(lock(LockStep::Left, LockKind::Inode, None)).ret(1).run();
        trace.select("WAIT inode-lock")[0].get("blocker").map(str::to_owned)
    };
    assert_eq!(blamed(Some(OTHER), None, OTHER).unwrap(), "other:200");
    assert_eq!(blamed(Some(OTHER), Some((1, THIRD)), THIRD).unwrap(), "third:300");
    assert_eq!(blamed(Some(OTHER), Some((90, THIRD)), THIRD).unwrap(), "other:200");
    assert_eq!(blamed(None, None, THIRD).unwrap(), "third:300", "a reader hands it on");
    assert_eq!(blamed(Some(OTHER), None, THIRD), None, "it has changed hands unseen");
}

/// [`APP`] has slept for a second on a filesystem that [`OTHER`] has frozen.
fn frozen() -> Script {
    let mut script = script();
    script
        .push(lock(LockStep::Frozen, LockKind::Freeze, Some(OTHER)))
        .schedule(ScheduleStep::PreludeBegins, APP);
    script.push(lock(LockStep::Awaited, LockKind::Freeze, None)).sleep().wait(SECOND);
    script
}

#[test]
fn a_call_begins_with_its_wait_for_a_frozen_filesystem() {
    let script = &mut frozen();
    script.poll().wake("percpu_rwsem_wait", THIRD).push(lock(
        LockStep::Left,
        LockKind::Freeze,
        None,
    ));
    script.clone().call(write(A, 0, 1).with(CallFlags::HAS_PRELUDE), 1).run().expect(&[
        "VFS write path=/data/a duration_ns=1000008000 cpu_ns=5000",
        "WAIT freeze parent=0 path=/data/a blocker=other:200 function=percpu_rwsem_wait",
        "WAIT runqueue parent=0",
    ]);
    // It was on a file that is not watched.
    script.schedule(ScheduleStep::PreludeDropped, APP).run().expect(&[]);
}

#[test]
fn what_waits_to_the_end_is_pending_if_it_is_known_to_be_a_call() {
    frozen().poll().run().expect(&[]);
    let confirm = |correlator: &mut Correlator, _| {
        correlator.resolver.blocked_call =
            Some(BlockedCall { op: Op::Write, path: "/data/a".into() });
    };
    // By then it has been written without its operation.
    frozen().poll().control(confirm).run().expect(&[]);
    frozen().control(confirm).poll().run().expect(&[
        "VFS write path=/data/a pending=yes",
        "WAIT freeze blocker=other:200 pending=yes",
    ]);
    let trace = script().begin(fsync(A)).sleep().wait(SECOND).poll().run();
    trace.expect(&["VFS fsync pending=yes", "WAIT journal pending=yes"]);
}

#[test]
fn a_call_with_a_lost_wait_has_no_cpu_time() {
    let script = &mut script();
    script.begin(fsync(A)).sleep().wait(MILLISECOND).wake("jbd2_log_wait_commit", JBD2).lost();
    script.ret(0).run().expect_unpaired(1, &["VFS fsync !cpu_ns"]);
}

#[test]
fn a_call_is_held_until_its_stack_comes_and_else_has_it_cut() {
    let script = &mut Script::new();
    for _ in 0..2 {
        script.call(write(A, 0, 1).with(CallFlags::HAS_STACK), 1);
    }
    script.wait(SECOND).poll().control(|correlator, _| {
        let first = correlator.resolver.unwinding[0];
        correlator.set_stack(first, b"main;save", Some(b"a.c:7"));
    });
    script
        .run()
        .expect(&["VFS write stack=main;save source=a.c:7", "VFS write stack=[cut] !source"]);
}

proptest! {
    #![proptest_config(seeded(200))]

    /// Each step is a pause, and then a bio's submission or next stage, a switch, or a poll.
    #[test]
    fn waits_and_cpu_time_make_up_the_call(steps in prop::collection::vec((0..4u32, 0..6u8, 0..7usize), 0..40)) {
        let (script, mut bios, mut is_asleep) = (&mut script(), Vec::new(), false);
        script.begin(direct(read(A, 0, 1 << 20)));
        for (pause, step, choice) in steps {
            script.wait(800u64.pow(pause));
            match (step, is_asleep) {
                (0, false) => bios.push((script.submit(direct_bio(BioOp::Read, 4096)), Stage::Issued)),
                (1 | 2, _) if choice < bios.len() => {
                    let (bio, stage) = bios.remove(choice);
                    script.push(progress(&bio, stage));
                    bios.extend((stage == Stage::Issued).then_some((bio, Stage::Done)));
                }
                (3 | 4, false) => (_, is_asleep) = (script.sleep(), true),
                (3, true) => (_, is_asleep) = (script.wake(KERNEL_FUNCTIONS[choice], KWORKER), false),
                _ => _ = script.poll(),
            }
        }
        if is_asleep {
            script.wake("__iomap_dio_rw", KWORKER);
        }
        let trace = script.ret(1 << 20).run();
        let (call, waits) = (&trace.rows[0], trace.select("WAIT"));
        let waited_ns: u64 = waits.iter().map(|wait| wait.number("duration_ns").unwrap()).sum();
        prop_assert_eq!(call.number("cpu_ns").map(|ns| ns + waited_ns), call.number("duration_ns"));
        prop_assert!(waits.windows(2).all(|two| two[0].end_ns() <= two[1].number("time_ns")));
        prop_assert!(waits.iter().all(|wait| wait.end_ns() <= call.end_ns()) && trace.unpaired == 0);
    }
}
