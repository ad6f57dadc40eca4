//! The URING level: requests, the calls that submit them, and what befalls them.

use super::{Correlator, Resolver, calls::Call, output::Link};
use iotracer_common::raw::{self, Begin, halves, uring as step};
use iotracer_trace::{Event, Field, Level, Route, Sink};
use rustc_hash::FxHashMap;

/// The most requests that are followed at once, and the most rings. Beyond that all are given up.
const MOST: usize = 1 << 17;

/// By number, as in `enum io_uring_op`.
const OPCODES: &str = "nop readv writev fsync read_fixed write_fixed poll_add poll_remove \
    sync_file_range sendmsg recvmsg timeout timeout_remove accept async_cancel link_timeout connect \
    fallocate openat close files_update statx read write fadvise madvise send recv openat2 epoll_ctl \
    splice provide_buffers remove_buffers tee shutdown renameat unlinkat mkdirat symlinkat linkat \
    msg_ring fsetxattr setxattr fgetxattr getxattr socket uring_cmd send_zc sendmsg_zc read_multishot \
    waitid futex_wait futex_wake futex_waitv fixed_fd_install ftruncate bind listen recv_zc epoll_wait \
    readv_fixed writev_fixed pipe nop128 uring_cmd128";

#[derive(Default)]
pub(super) struct Urings {
    /// By address.
    rings: FxHashMap<u64, Ring>,
    /// By address.
    requests: FxHashMap<u64, Request>,
    last_ring: u64,
    opcodes: Vec<&'static str>,
}

#[derive(Clone, Copy)]
struct Ring {
    number: u64,
    /// It is a followed process's, or has touched a watched file.
    kept: bool,
    /// The results posted so far.
    posted: u64,
}

struct Request {
    link: Link,
    ring: u64,
    user_data: u64,
    route: Option<Route>,
    /// The thread that submitted it, and which of its batches it was in.
    batch: (u64, u64),
}

/// What a thread is doing with io_uring.
#[derive(Default)]
pub(super) struct Submitter {
    /// The system call, the batch or the worker's job that it is in, the innermost last.
    slices: Vec<Slice>,
    /// The address and the link of the request that it is carrying out.
    request: Option<(u64, Link)>,
    /// Counts up at the start and the end of each batch.
    batch: u64,
    /// The address of the ring that it has last had to do with.
    ring: u64,
}

struct Slice {
    link: Link,
    step: u32,
    /// The ring's address, once it is known, and its count of results then.
    ring: Option<(u64, u64)>,
    submitted: u64,
}

impl Submitter {
    #[inline]
    pub(super) fn request(&self) -> Option<Link> {
        self.request.map(|(_, link)| link)
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.slices.is_empty()
    }
}

fn set_result(event: &mut Event, result: i32) {
    event.set(Field::Result, i64::from(result).cast_unsigned());
    event.set_some(Field::Errno, (result < 0).then(|| result.unsigned_abs()));
}

impl Urings {
    fn ring(&mut self, address: u64, is_followed: bool) -> &mut Ring {
        if self.rings.len() == MOST {
            self.rings.clear();
        }
        let ring = self.rings.entry(address).or_insert_with(|| {
            self.last_ring += 1;
            Ring { number: self.last_ring, kept: false, posted: 0 }
        });
        ring.kept |= is_followed;
        ring
    }

    fn opcode(&mut self, number: u32) -> &'static str {
        if self.opcodes.is_empty() {
            self.opcodes.extend(OPCODES.split_whitespace());
        }
        self.opcodes.get(number as usize).unwrap_or(&"unknown")
    }
}

impl<S: Sink, W: Resolver> Correlator<S, W> {
    pub(super) fn take_uring(&mut self, time_ns: u64, record: &raw::Uring) {
        let (detail, bits) = halves(record.step);
        let (kind, is_followed) = (bits & step::KIND, bits & step::FOLLOWED != 0);
        let thread = self.threads.get(record.thread);
        // An interrupt is no more this thread's doing than any other's.
        let is_own = !matches!(kind, step::TASK_ADD | step::COMPLETE | step::OVERFLOW);
        thread.describe(
            [record.comm_start, record.comm_end, record.cgroup],
            &mut self.out,
            &mut self.resolver,
        );
        if kind == step::CREATE {
            self.urings.rings.remove(&record.ring);
        }
        let ring =
            (record.ring != 0).then(|| *self.urings.ring(record.ring, is_followed && is_own));
        if let Some(ring) = ring.filter(|_| is_own) {
            thread.submitter.ring = record.ring;
            for slice in &mut thread.submitter.slices {
                slice.ring.get_or_insert((record.ring, ring.posted));
            }
        }
        let (task, number) = (thread.task, ring.map(|ring| ring.number));
        let function = match thread.frames.last() {
            _ if !thread.admitted => Link::DROPPED,
            frame => frame.map_or(Link::default(), |frame| frame.link),
        };
        let common = |event: &mut Event| {
            event.set(Field::Task, task);
            event.set_some(Field::Ring, number);
        };

        let request = self.urings.requests.get_mut(&record.request);
        let name = match kind {
            step::SUBMIT => {
                let (name, above) = (self.urings.opcode(detail), self.out.sample(function));
                let link = self.out.begin_named(time_ns, (Level::Uring, name), above, |event| {
                    common(event);
                    event.set(Field::UserData, record.value);
                });
                return self.submit(record, link);
            }
            step::COMPLETE if record.request != 0 => {
                return self.complete(time_ns, record, record.request, detail.cast_signed());
            }
            step::SETUP | step::REGISTER | step::ENTER | step::BATCH | step::WORK => {
                let mut above = function;
                if kind == step::WORK {
                    above = request.map_or(Link::DROPPED, |request| {
                        request.route = Some(Route::Worker);
                        request.link
                    });
                    thread.submitter.request = Some((record.request, above));
                }
                // A batch is a slice only where no system call is: on a polling thread.
                let is_inner = kind == step::BATCH && !thread.submitter.slices.is_empty();
                let name = match kind {
                    step::SETUP => "io_uring_setup",
                    step::REGISTER => "io_uring_register",
                    step::ENTER => "io_uring_enter",
                    step::BATCH => "sq_poll",
                    _ => "work",
                };
                let link = match is_inner {
                    true => Link::default(),
                    false => self.out.begin_named(time_ns, (Level::Uring, name), above, common),
                };
                if !is_inner {
                    thread
                        .submitter
                        .slices
                        .drain(..)
                        .for_each(|unseen| self.out.release(unseen.link));
                }
                thread.submitter.batch += 1;
                let ring = ring.map(|ring| (record.ring, ring.posted));
                return thread.submitter.slices.push(Slice {
                    link,
                    step: kind,
                    ring,
                    submitted: 0,
                });
            }
            step::LEAVE => return self.end_slice(time_ns, record, is_followed),
            step::QUEUE_WORK => "queue_async_work",
            step::POLL_ARM => "poll_arm",
            step::CREATE => "create",
            step::REGISTERED => "register",
            step::FILE_GET => "file_get",
            step::DEFER => "defer",
            step::LINK => "link",
            step::FAIL_LINK => "fail_link",
            step::FAILED => "req_failed",
            step::TASK_ADD => "task_add",
            step::TASK_WORK => "task_work_run",
            step::LOCAL_WORK => "local_work_run",
            step::SHORT_WRITE => "short_write",
            step::WAIT => "cqring_wait",
            step::OVERFLOW => "cqe_overflow",
            _ => "cqe",
        };

        let mut above = request.map(|request| {
            match kind {
                step::QUEUE_WORK => request.route = Some(Route::Worker),
                step::POLL_ARM => request.route = request.route.or(Some(Route::Poll)),
                _ => {}
            }
            request.link
        });
        let is_handed_on =
            matches!(kind, step::QUEUE_WORK | step::POLL_ARM | step::DEFER | step::LINK);
        if is_handed_on && !thread.submitter.slices.iter().any(|slice| slice.step == step::WORK) {
            thread.submitter.request = None;
        }
        let own_ring = self.urings.rings.get(&thread.submitter.ring).filter(|_| ring.is_none());
        let is_kept = ring.as_ref().or(own_ring).is_some_and(|ring| ring.kept);
        if kind == step::SHORT_WRITE {
            above = thread.submitter.request();
        }
        let overflowed = (kind == step::OVERFLOW)
            .then(|| {
                let is_it = |r: &&Request| (r.ring, r.user_data) == (record.ring, record.value);
                self.urings.requests.iter().find(|(_, request)| is_it(request))
            })
            .flatten()
            .map(|(&address, request)| (address, request.link));
        if is_kept {
            let above = overflowed.map(|(_, link)| link).or(above).unwrap_or(function);
            let link = self.out.begin_named(time_ns, (Level::Uring, name), above, |event| {
                common(event);
                match kind {
                    step::OVERFLOW => event.set(Field::UserData, record.value),
                    step::TASK_WORK | step::LOCAL_WORK | step::WAIT => {
                        event.set(Field::Count, detail);
                    }
                    step::SHORT_WRITE => event.set(Field::Size, record.value),
                    _ => {}
                }
                if matches!(kind, step::FAILED | step::OVERFLOW | step::REGISTERED | step::FILE_GET)
                {
                    set_result(event, detail.cast_signed());
                }
            });
            self.out.release(link);
        }
        match overflowed {
            Some((address, _)) => self.complete(time_ns, record, address, detail.cast_signed()),
            None if kind == step::COMPLETE => self.urings.ring(record.ring, false).posted += 1,
            None => {}
        }
    }

    fn submit(&mut self, record: &raw::Uring, link: Link) {
        if self.urings.requests.len() == MOST {
            self.urings.requests.drain().for_each(|(_, request)| self.out.give_up(request.link));
        }
        let submitter = &mut self.threads.get(record.thread).submitter;
        submitter.request = Some((record.request, link));
        submitter.slices.iter_mut().for_each(|slice| slice.submitted += 1);
        let (ring, user_data, batch) =
            (record.ring, record.value, (record.thread, submitter.batch));
        let request = Request { link, ring, user_data, route: None, batch };
        // A request that succeeds may have been told to post nothing.
        if let Some(silent) = self.urings.requests.insert(record.request, request) {
            self.settle(silent.link, silent.ring);
        }
    }

    fn complete(&mut self, time_ns: u64, record: &raw::Uring, address: u64, result: i32) {
        self.urings.ring(record.ring, false).posted += 1;
        let Some(request) = self.urings.requests.remove(&address) else { return };
        let submitter = &mut self.threads.get(record.thread).submitter;
        submitter.request.take_if(|&mut (own, _)| own == address);
        let is_inline = request.batch == (record.thread, submitter.batch);
        let route = request.route.unwrap_or(if is_inline { Route::Inline } else { Route::Queued });
        self.out.update(request.link, time_ns, |event| {
            event.set(Field::Route, route);
            set_result(event, result);
            if result >= 0 && event.get(Field::Requested).is_some() {
                event.set(Field::Size, result.unsigned_abs());
            }
        });
        self.settle(request.link, request.ring);
    }

    /// Lets an event be written if its ring is kept, and else takes it back.
    fn settle(&mut self, link: Link, ring: u64) {
        match self.urings.rings.get(&ring) {
            Some(ring) if ring.kept => self.out.release(link),
            _ => self.out.cancel(link),
        }
    }

    fn end_slice(&mut self, time_ns: u64, record: &raw::Uring, is_followed: bool) {
        let submitter = &mut self.threads.get(record.thread).submitter;
        let Some(slice) = submitter.slices.pop() else { return };
        (submitter.request, submitter.batch) = (None, submitter.batch + 1);
        let (address, posted) = slice.ring.unwrap_or((submitter.ring, u64::MAX));
        let ring = self.urings.rings.get(&address).copied();
        self.out.update(slice.link, time_ns, |event| {
            event.set_some(
                Field::Ring,
                ring.filter(|_| slice.ring.is_some()).map(|ring| ring.number),
            );
            if matches!(slice.step, step::ENTER | step::BATCH) {
                event.set(Field::Count, slice.submitted);
                event.set(
                    Field::Completed,
                    ring.map_or(0, |ring| ring.posted.saturating_sub(posted)),
                );
            }
            if slice.step != step::WORK {
                set_result(event, record.value as i32);
            }
        });
        if is_followed { self.out.release(slice.link) } else { self.settle(slice.link, address) }
    }

    /// The link of the request that a call is made for, if it is. Its ring is then kept.
    pub(super) fn adopt_call(&mut self, call: &Call, begin: &Begin, name: u64) -> Option<Link> {
        let own = self.threads.get(begin.thread).submitter.request.map(|(address, _)| address);
        let request =
            self.urings.requests.get(&Some(call.kiocb).filter(|&kiocb| kiocb != 0).or(own)?)?;
        self.urings.rings.entry(request.ring).and_modify(|ring| ring.kept = true);
        if let Some(event) = self.out.event(request.link).filter(|_| !call.is_fault()) {
            event.set(Field::File, name);
            if call.moves_data() {
                event.set(Field::Offset, begin.offset);
                event.set(Field::Requested, begin.length);
            }
        }
        Some(request.link)
    }

    /// A call for the request at that address has returned, with its result or `queued`.
    pub(super) fn note_attempt(&mut self, address: u64, queued: bool) {
        if let Some(request) = self.urings.requests.get_mut(&address).filter(|_| queued) {
            request.route.get_or_insert(Route::Queued);
        }
    }

    /// Takes back what is still open on rings that are not kept, before it is written unfinished.
    pub(super) fn forget_other_rings(&mut self, before_ns: u64) {
        let before_ns = before_ns.saturating_sub(self.out.start_ns);
        let is_kept = |ring| self.urings.rings.get(&ring).is_some_and(|ring| ring.kept);
        let requests = self.urings.requests.values_mut().map(|r| (r.ring, &mut r.link));
        let slices = self.threads.iter_mut().flat_map(|thread| {
            let last = thread.submitter.ring;
            let slices = thread.submitter.slices.iter_mut();
            slices.map(move |slice| (slice.ring.map_or(last, |ring| ring.0), &mut slice.link))
        });
        for (_, link) in requests.chain(slices).filter(|&(ring, _)| !is_kept(ring)) {
            if self.out.event(*link).is_some_and(|event| event.time_ns < before_ns) {
                self.out.cancel(std::mem::take(link));
            }
        }
    }
}
