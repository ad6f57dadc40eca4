//! The USER level: the functions of a program, nested as they call each other.

use super::{Linker, World, output::Link};
use iotracer_common::raw::{User, halves};
use iotracer_trace::{Field, Level, Sink};

/// The kernel follows no more returns than this in one thread.
const MOST_DEPTH: usize = 64;

/// A function that a thread is in.
pub(super) struct Frame {
    pub link: Link,
    probe: u32,
    stack: u64,
}

impl<S: Sink, W: World> Linker<S, W> {
    pub(super) fn take_user(&mut self, time_ns: u64, record: &User) {
        let (probe, returns) = halves(record.probe_returns);
        let thread = self.threads.get(record.thread);
        if returns != 0 {
            let Some(depth) = thread.frames.iter().rposition(|frame| frame.probe == probe) else {
                return;
            };
            for (index, frame) in thread.frames.drain(depth..).enumerate() {
                match index {
                    0 => self.out.end(frame.link, time_ns, |event| {
                        event.set(
                            Field::Result,
                            self.world.result(probe, record.result).cast_unsigned(),
                        );
                    }),
                    _ => self.out.release(frame.link),
                }
            }
            return;
        }

        // `longjmp` and `exec` leave functions without returning. A tail call has its caller's stack.
        let is_left = |frame: &mut Frame| {
            frame.stack < record.stack || (frame.stack == record.stack && frame.probe == probe)
        };
        while let Some(frame) = thread.frames.pop_if(is_left) {
            self.out.release(frame.link);
        }
        if thread.frames.len() == MOST_DEPTH {
            self.out.missing += 1;
            return;
        }
        thread.describe(
            [record.comm_start, record.comm_end, record.cgroup],
            &mut self.out,
            &mut self.world,
        );
        thread.followed = true;
        let (name, above) = (self.world.function(probe), thread.context());
        let link = self.out.begin_named(time_ns, (Level::User, name), above, |event| {
            event.set(Field::Task, thread.task);
        });
        thread.frames.push(Frame { link, probe, stack: record.stack });
    }
}
