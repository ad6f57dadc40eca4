//! The pairing of calls, on random workloads that know what they did.

use super::backends::{Backend, EAGAIN, EIO, Input, Io, Returns};
use iotracer_common::{
    abi::Completion,
    tree::{
        event::{Direction, Event, Level},
        transfer::QUEUED,
    },
};
use proptest::{collection::vec, prelude::*, sample::Index};
use std::collections::VecDeque;

/// Each request has so many bytes of its file, and so many sectors, to itself.
const SPAN: u64 = 1000;

/// One way to move up to 100 bytes.
#[derive(Clone, Copy, Debug)]
enum Kind {
    Buffered,
    Direct,
    Aio {
        completes_early: bool,
    },
    /// It gets 40 bytes at once, and then the rest or no more.
    ShortUring {
        goes_on: bool,
    },
    /// It is queued, perhaps after one refusal.
    DirectUring {
        refused: bool,
    },
    /// The filesystem may read the source through `read_iter`.
    Copy {
        reads: bool,
    },
}

#[derive(Clone, Copy, Debug)]
struct Request {
    kind: Kind,
    file: u64,
    writes: bool,
    result: i64,
    /// The kernel starts each system call's stack at a random depth.
    depth: u64,
}

/// A file, a level, an address, a size, a direction and a process.
type Line = (u64, Level, u64, u64, Direction, u32);

/// What one thread does, and the lines that are due for that.
#[derive(Debug, Default)]
struct Script {
    inputs: VecDeque<Input>,
    lines: Vec<Line>,
}

fn line(&(file, event): &(u64, Event)) -> Line {
    (file, event.level, event.address, event.size, event.direction, event.task.pid)
}

impl Script {
    /// `number` is the request's among those of all threads.
    fn add(&mut self, thread: u32, number: u64, request: Request) {
        use Input::{Bio, Complete, Enter, Exit, Posted};
        let Request { kind, file, writes, result, depth } = request;
        // A synchronous kiocb is on the stack, and a thread's others are all the same one.
        let (frame, kiocb) = (5000 - depth, u64::from(thread) << 32);
        let direction = if writes { Direction::Write } else { Direction::Read };
        let offset = number * SPAN;
        let call =
            Io { thread, frame, file, direction, offset, kiocb: Some(kiocb + frame), ..Io::READ };
        let uring = Io { kiocb: Some(kiocb), completion: Completion::Uring, nowait: true, ..call };
        let bio = Io { device: Some(1), ..call }.bio(offset);
        let mut moved = vec![(call, result)];

        self.inputs.extend(match kind {
            Kind::Buffered => vec![Enter(call), Exit(call, result, 0)],
            Kind::Direct => {
                vec![Enter(Io { device: Some(1), ..call }), Bio(bio), Exit(call, result, 0)]
            }
            Kind::Aio { completes_early } => {
                let aio = Io { completion: Completion::Hooked, device: Some(1), ..uring };
                let mut ends = [Exit(aio, QUEUED, 0), Complete(kiocb, result, 0)];
                ends.rotate_left(completes_early.into());
                vec![Enter(Io { nowait: false, ..aio }), Bio(bio), ends[0], ends[1]]
            }
            Kind::ShortUring { goes_on } => {
                let rest = Io { offset: offset + 40, length: 60, ..uring };
                let again = [Enter(rest), Exit(rest, 60, 0)];
                moved = vec![(call, if goes_on { 100 } else { 40 })];
                let again = if goes_on { &again[..] } else { &[] };
                [&[Enter(uring), Exit(uring, 40, 0)], again, &[Posted(kiocb)]].concat()
            }
            Kind::DirectUring { refused } => {
                let uring = Io { device: Some(1), ..uring };
                let attempt =
                    |result| [Enter(uring), Bio(uring.bio(offset)), Exit(uring, result, 0)];
                let first = if refused { &attempt(EAGAIN)[..] } else { &[] };
                [first, &attempt(QUEUED), &[Complete(kiocb, result, 0), Posted(kiocb)]].concat()
            }
            Kind::Copy { reads } => {
                let source = Io { kiocb: None, direction: Direction::Read, ..call };
                let target = Io { file: file + 100, direction: Direction::Write, ..source };
                let read = Io { frame: frame - 500, kiocb: Some(kiocb + frame - 500), ..source };
                moved = vec![(source, result), (target, result)];
                let inner = if reads { &[Enter(read), Exit(read, result, 0)][..] } else { &[] };
                [&[Enter(source), Enter(target)], inner, &[Exit(source, result, 0)]].concat()
            }
        });

        if matches!(kind, Kind::Direct | Kind::Aio { .. } | Kind::DirectUring { .. }) {
            self.lines.push(line(&(file, bio.event(0))));
        }
        for (call, size) in moved.into_iter().filter(|&(_, size)| size > 0) {
            self.lines.push(line(&call.line(0, size.unsigned_abs())));
        }
    }
}

fn request() -> impl Strategy<Value = Request> {
    let kind = (0..6, any::<bool>()).prop_map(|(kind, flag)| match kind {
        0 => Kind::Buffered,
        1 => Kind::Direct,
        2 => Kind::Aio { completes_early: flag },
        3 => Kind::ShortUring { goes_on: flag },
        4 => Kind::DirectUring { refused: flag },
        _ => Kind::Copy { reads: flag },
    });
    let result = prop_oneof![4 => Just(100), 1 => 0..100i64, 1 => Just(EIO)];
    (kind, 1..3u64, any::<bool>(), result, 0..4u64).prop_map(
        |(kind, file, writes, result, depth)| Request { kind, file, writes, result, depth },
    )
}

/// The inputs of a few threads in a random interleaving, and the lines that are due, sorted.
fn workload() -> impl Strategy<Value = (Vec<Input>, Vec<Line>)> {
    (vec((0..4usize, request()), 1..40), vec(any::<Index>(), 64)).prop_map(|(requests, turns)| {
        let mut scripts: [Script; 4] = Default::default();
        for (number, (thread, request)) in (0..).zip(requests) {
            scripts[thread].add(thread as u32 + 1, number, request);
        }
        let mut lines: Vec<_> = scripts.iter().flat_map(|script| script.lines.clone()).collect();
        lines.sort();
        let inputs = turns.iter().cycle().map_while(|turn| {
            let mut busy: Vec<_> = scripts.iter_mut().filter(|s| !s.inputs.is_empty()).collect();
            (!busy.is_empty()).then(|| turn.get_mut(&mut busy).inputs.pop_front())?
        });
        (inputs.collect(), lines)
    })
}

fn sorted_lines(backend: &Backend) -> Vec<Line> {
    let mut lines: Vec<_> = backend.logs().events.iter().map(line).collect();
    lines.sort();
    lines
}

/// Checks that each line of the log tells of something that happened, and that no call's bytes are
/// there twice. Returns how many of the `due` lines are not there whole.
fn absent(logged: &[Line], due: &[Line]) -> u64 {
    for &(file, level, address, size, direction, pid) in logged {
        let is_part_of = |whole: &Line| {
            (whole.0, whole.1, whole.4, whole.5) == (file, level, direction, pid)
                && whole.2 <= address
                && address + size <= whole.2 + whole.3
        };
        assert!(due.iter().any(is_part_of), "{file} {level:?} {address}+{size} is made up");
    }
    for pair in logged.windows(2) {
        let (first, next) = (pair[0], pair[1]);
        let are_calls = (first.0, first.1, next.1) == (next.0, Level::Vfs, Level::Vfs);
        assert!(!are_calls || first.2 + first.3 <= next.2, "{first:?} overlaps {next:?}");
    }
    due.iter().filter(|line| !logged.contains(line)).count() as u64
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn any_interleaving_gives_each_request_once_on_both_backends((inputs, due) in workload()) {
        let [module, bpf] = [Returns::Paired, Returns::Recorded].map(|r| Backend::new(r).run(&inputs));
        prop_assert_eq!(sorted_lines(&module), due);
        prop_assert_eq!(module.logs(), bpf.logs());
        prop_assert_eq!((module.logs().missed, module.orphans, bpf.orphans), (0, 0, 0));
        prop_assert!(module.is_idle() && bpf.is_idle());
    }

    #[test]
    fn what_finds_no_room_is_counted(
        (inputs, due) in workload(),
        transfers in 0..3usize,
        outer_calls in 0..3usize,
    ) {
        let backend = Backend::with_room(Returns::Paired, transfers, outer_calls).run(&inputs);
        let logged = sorted_lines(&backend);
        // Without a transfer, the attempts of a request are a line each.
        let is_in_parts = |&&(file, level, address, size, direction, pid): &&Line| {
            size == 100
                && logged.contains(&(file, level, address, 40, direction, pid))
                && logged.contains(&(file, level, address + 40, 60, direction, pid))
        };
        let in_parts = due.iter().filter(is_in_parts).count() as u64;
        prop_assert!(absent(&logged, &due) - in_parts <= backend.logs().missed);
        prop_assert!(backend.is_idle());
    }

    #[test]
    fn lost_ends_give_counted_losses_and_no_wrong_pair(
        (inputs, due) in workload(),
        losses in vec(prop::bool::weighted(0.2), 64),
    ) {
        let (mut backend, mut lost) = (Backend::new(Returns::Recorded), 0);
        for (&input, &is_lost) in inputs.iter().zip(losses.iter().cycle()) {
            let is_lost = is_lost && !matches!(input, Input::Enter(_) | Input::Bio(_));
            backend = if is_lost { backend.skip() } else { backend.run(&[input]) };
            lost += u64::from(is_lost);
        }
        // A loss shows only when its thread goes on, so each does, with its asynchronous kiocb.
        for thread in 1..=4 {
            let kiocb = Some(u64::from(thread) << 32);
            let last = Io { thread, frame: 9000, kiocb, completion: Completion::Hooked, ..Io::READ };
            backend = backend.run(&[Input::Enter(last), Input::Exit(last, 0, 0)]);
        }
        let counted = lost + backend.logs().missed + backend.orphans;
        prop_assert!(absent(&sorted_lines(&backend), &due) <= counted);
        prop_assert!(backend.is_idle());
    }
}
