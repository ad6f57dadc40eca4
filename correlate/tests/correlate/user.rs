//! The USER level.

use crate::support::{UserStep::*, *};

#[test]
fn a_function_is_the_parent_of_what_happens_inside_it() {
    let mut script = Script::new();
    script.push(user(Entered, 1, 0, 0)).push(user(Entered, 0, 1, 0)).call(write(A, 0, 5), 5);
    script.push(user(Returned, 0, 1, 0xffff_ffff)).io(own_bio(BioOp::Read, 512));
    script.on(OTHER).call(write(A, 0, 5), 5);
    script.on(APP).push(user(Returned, 0, 0, 1 << 40)).call(write(A, 0, 5), 5).run().expect(&[
        "USER save result=1099511627776 duration_ns=10000 tid=101 !parent",
        "USER fputs result=-1 duration_ns=3000 parent=0",
        "VFS write parent=1",
        "BLK read parent=0",
        "VFS write !parent",
        "VFS write !parent",
    ]);
}

#[test]
fn a_tail_call_is_a_child_that_shares_its_return() {
    let stack = user(Entered, 1, 0, 0).stack;
    for (after_blind_jump, outer) in [(false, "USER save result=7"), (true, "USER save !result")] {
        let mut script = Script::new();
        script.push(user(Entered, 1, 0, 0));
        script.push(User { stack, after_blind_jump, ..user(Entered, 2, 1, 0) });
        script
            .push(user(Returned, 0, 0, 7))
            .run()
            .expect(&[outer, "USER commit parent=0 result=7"]);
    }
}

#[test]
fn a_function_that_is_left_without_returning_has_no_result() {
    let mut script = Script::new();
    script.push(user(Entered, 1, 0, 0)).push(user(Entered, 2, 1, 0)).push(user(Left, 0, 0, 7));
    let rows = ["USER save duration_ns=2000 !result", "USER commit duration_ns=1000 !result"];
    script.run().expect(&rows);
}

#[test]
fn a_lost_record_does_not_confuse_the_next() {
    let mut script = Script::new();
    // The hooks count these losses. First two returns are lost, and then an entry.
    script.push(user(Entered, 1, 0, 0)).push(user(Entered, 1, 0, 0)).push(user(Entered, 2, 1, 0));
    script.push(user(Returned, 0, 0, 7)).push(user(Entered, 2, 1, 0)).push(user(Returned, 0, 1, 8));
    script.push(user(Returned, 0, 0, 9)).run().expect(&[
        "USER save !duration_ns",
        "USER save result=7",
        "USER commit parent=1 !duration_ns !result",
        "USER commit !parent result=8",
    ]);
}

#[test]
fn a_function_is_still_running_at_the_end_only_if_its_thread_lives() {
    let mut script = Script::new();
    script.push(user(Entered, 1, 0, 0)).on(OTHER).push(user(Entered, 2, 0, 0));
    script.control(|correlator, _| correlator.resolver.exited_tids.push(200));
    script.run().expect(&["USER save pending=yes", "USER commit !duration_ns"]);
}
