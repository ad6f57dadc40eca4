//! The USER level: the functions of a program, nested as they call each other.
//!
//! The hooks pair calls with their returns. Each record says how many of the thread's calls it leaves
//! alone, so one that is lost does not confuse the next.

use super::{Correlator, Resolver, output::Link};
use iotracer_common::{
    capture::user::step,
    raw::{User, halves},
};
use iotracer_trace::{Field, Level, Sink};

/// A function that a thread is in.
pub(super) struct Frame {
    pub link: Link,
    probe: u32,
    stack: u64,
    /// The call below may have returned unseen before this began, so it cannot share the result.
    follows_blind_jump: bool,
}

impl<S: Sink, W: Resolver> Correlator<S, W> {
    pub(super) fn take_user(&mut self, time_ns: u64, record: &User) {
        let (probe, bits) = halves(record.probe_returns);
        let (kind, depth) = (bits & step::KIND, (bits >> step::DEPTH_SHIFT) as usize);
        let thread = self.threads.get(record.thread);
        let mut has_result = kind == step::RETURNED;
        for frame in thread.frames.drain(depth.min(thread.frames.len())..).rev() {
            if kind == step::ENTERED || (kind == step::RETURNED && frame.stack != record.stack) {
                // Its end was lost, and counted.
                self.out.release(frame.link);
                continue;
            }
            let result =
                has_result.then(|| self.resolver.function_result(frame.probe, record.result));
            self.out.end(frame.link, time_ns, |event| {
                event.set_some(Field::Result, result.map(i64::cast_unsigned));
            });
            has_result &= !frame.follows_blind_jump;
        }
        if kind != step::ENTERED {
            return;
        }

        thread.describe(
            [record.comm_start, record.comm_end, record.cgroup],
            &mut self.out,
            &mut self.resolver,
        );
        thread.followed = true;
        let (name, above) = (self.resolver.function_name(probe), thread.context());
        let link = self.out.begin_named(time_ns, (Level::User, name), above, |event| {
            event.set(Field::Task, thread.task);
        });
        // The outer calls are missing if the thread has been forgotten meanwhile.
        let forgotten =
            || Frame { link: Link::default(), probe, stack: 0, follows_blind_jump: false };
        thread.frames.resize_with(depth, forgotten);
        let follows_blind_jump = bits & step::AFTER_BLIND_JUMP != 0;
        thread.frames.push(Frame { link, probe, stack: record.stack, follows_blind_jump });
    }
}
