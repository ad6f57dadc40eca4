//! The way of a call by name through the stages.
//!
//! ```text
//!                  ┌─ the call's own hook sees a watched file ─► its event, backdated
//! a placeholder ───┼─ it fails below a watched directory, or is an `access` ─► an event
//!                  └─ anything else ─► withdrawn
//! ```

use crate::{
    Correlator, Resolver,
    emit::{self, Emitter, Span},
    threads::Thread,
    wait::Waits,
};
use iotracer_common::abi::{Begin, CallFlags, CallKind, Return, Walked};
use iotracer_trace::Sink;
use smallvec::SmallVec;

/// A call by name that has reached no other hook yet.
pub(crate) struct Lookup {
    begin: Begin,
    span: Span,
    /// The bios that it has caused.
    bios: SmallVec<[Span; 2]>,
    /// Where its walk has ended, if that is watched, and what was left of its path.
    end: Option<(Walked, Vec<u8>)>,
    /// Its return may have been lost, so a later call need not be inside it.
    pub may_be_over: bool,
}

impl Lookup {
    pub(crate) fn span(&self) -> Span {
        self.span
    }

    pub(crate) fn add_bio(&mut self, bio: Span) {
        self.bios.push(bio);
    }

    pub(crate) fn returns_by(&self, returned: &Return) -> bool {
        self.begin.frame == returned.frame
    }

    /// Whether `call` is the one that it was looking a file up for. On the way a filesystem can make
    /// calls of its own, as an overlay does that copies a file up.
    fn leads_to(&self, call: &Begin) -> bool {
        use CallKind::*;
        call.frame < self.begin.frame
            && !self.may_be_over
            && match self.begin.kind {
                OpenByName => call.kind == Open,
                StatByName => call.kind == Stat,
                Access => false,
                _ => {
                    call.kind.makes_file()
                        || call.kind.is_rename_or_link()
                        || matches!(call.kind, Unlink | Rmdir | Readlink | SetAttributes)
                }
            }
    }
}

/// Has the event of `call`, which has just begun, begin with its thread's lookup, if it has one that
/// leads to it. Returns the span that the call has from now on.
pub(crate) fn adopt(
    thread: &mut Option<Lookup>,
    (call, span): (&Begin, Span),
    waits: Option<&mut Waits>,
    emit: &mut Emitter<impl Sink>,
) -> Span {
    match (thread.take_if(|lookup| span.id != 0 && lookup.leads_to(call)), waits) {
        (None, _) => span,
        (Some(_), Some(waits)) => waits.adopt_prelude(call.thread, span, emit),
        (Some(lookup), None) => emit.backdate(span, lookup.span),
    }
}

/// Takes back a thread's lookup, if it has one. Its bios stay, as nobody's.
pub(crate) fn withdraw(
    thread: &mut Thread,
    waits: Option<&mut Waits>,
    emit: &mut Emitter<impl Sink>,
) {
    let Some(lookup) = thread.lookup.take() else { return };
    lookup.bios.into_iter().for_each(|bio| emit.orphan(bio));
    waits.into_iter().for_each(|waits| waits.drop_prelude(thread.id, emit));
    emit.withdraw(lookup.span);
}

/// Whether a call can have got that error from the directory that its path starts at.
fn may_fail_at_start(call: &Begin, errno: Option<i32>) -> bool {
    let creates = call.kind == CallKind::OpenByName && call.detail & libc::O_CREAT as u32 != 0;
    match errno {
        Some(libc::EACCES) => !creates,
        errno => matches!(errno, Some(libc::EISDIR | libc::EEXIST | libc::ENOTDIR)),
    }
}

/// The name that was asked for, given the `path` at which its walk has ended and the `rest` from the
/// component that it was at. `path` has that component too if the walk had stepped into it.
fn asked_path(path: &[u8], rest: &[u8], is_missing: bool) -> Vec<u8> {
    let is_slash = |byte: &u8| *byte == b'/';
    let mut names = rest.split(is_slash).filter(|name| !name.is_empty()).peekable();
    let last = path.rsplit(is_slash).next();
    names.next_if(|&name| matches!(name, b"." | b"..") || (!is_missing && Some(name) == last));
    names.fold(path.to_vec(), |path, name| {
        [path.strip_suffix(b"/").unwrap_or(&path), name].join(&b'/')
    })
}

impl<S: Sink, R: Resolver> Correlator<S, R> {
    #[inline(never)]
    pub(crate) fn begin_lookup(&mut self, time_ns: u64, begin: &Begin) {
        let Self { threads, waits, emit, .. } = self;
        let thread = threads.get(begin.thread);
        withdraw(thread, waits.as_deref_mut(), emit);
        let span = emit.begin_placeholder(time_ns, thread.context(), thread.task.id);
        if span.id != 0 {
            thread.lookup = Some(Lookup {
                begin: *begin,
                span,
                bios: SmallVec::new(),
                end: None,
                may_be_over: false,
            });
            waits.iter_mut().for_each(|waits| waits.follow_prelude(span, None, thread, emit));
        }
    }

    #[inline(never)]
    pub(crate) fn end_walk(&mut self, walked: &Walked) {
        let Self { resolver, threads, emit, .. } = self;
        let thread = threads.get(walked.thread);
        let rest = thread.announcement.take_text(walked.names);
        let Some(lookup) = &mut thread.lookup else { return };
        lookup.end = rest.filter(|_| !walked.file.is_none()).map(|rest| (*walked, rest));
        if walked.flags.contains(CallFlags::HAS_STACK) {
            emit.await_stack(lookup.span);
            resolver.unwind(walked.thread, lookup.span.id);
        }
    }

    /// A call by name returns without having reached another hook.
    #[inline(never)]
    pub(crate) fn end_lookup(&mut self, time_ns: u64, returned: &Return) {
        let Self { resolver, threads, name, waits, emit, .. } = self;
        let thread = threads.get(returned.thread);
        let Some(Lookup { begin, span, end, .. }) = &thread.lookup else { return };
        let errno = emit::calls::errno(emit::calls::result(begin.kind, returned.result))
            .map(u32::cast_signed);
        // io_uring first tries whether all is cached, and then makes the call again.
        let is_event =
            errno != Some(libc::EAGAIN) && (errno.is_some() || begin.kind == CallKind::Access);
        let file = end.as_ref().filter(|_| is_event).and_then(|(walked, rest)| {
            let Some((_, file)) = name.files.visible(walked.file) else {
                emit.count_unpaired(1);
                return None;
            };
            let is_stale = walked.may_be_stale && may_fail_at_start(begin, errno);
            let path = asked_path(
                &file.path,
                if is_stale { b"" } else { rest },
                errno == Some(libc::ENOENT),
            );
            Some(if *path == *file.path { file.id } else { name.missing_file(path, emit) })
        });
        let (kind, span) = (begin.kind, *span);
        if !file.is_some_and(|file| emit::calls::name_placeholder(emit, span, begin, file)) {
            return withdraw(thread, waits.as_deref_mut(), emit);
        }
        thread.lookup = None;
        if let Some(waits) = waits {
            waits.keep_prelude(thread.id, span, emit);
            waits.end_call(time_ns, (span, false), resolver, emit);
        }
        emit::calls::end_other(emit, time_ns, span, kind, returned.result);
    }
}
