// SPDX-License-Identifier: GPL-2.0-or-later

//! From the kernel's callbacks to [`Handlers`].
//!
//! The functions here are what `probes.c` and `redirect.c` call. They turn its words into references and trusted
//! pointers, as the prototypes in the table of probe points allow, and decide nothing.

use super::{
    capture::{Capture, KernelMemory, Trusted},
    completions::Completions,
    fs,
    glue::{self, BeginHandler, EntryHandler},
    modules::ModuleReference,
    monotonic_ns,
    probe::{CallProbe, CallTarget, MAX_DATA_BYTES},
    symbols::is_same_function,
};
use crate::common::{
    abi::{CallKind, Completion},
    hooks::{
        Arguments, Memory, Ptr,
        layout::KI_POS,
        probes::{Event, Expected, Group, for_each_probe},
        types::{File, IovIter, Kiocb, Struct, Void},
    },
};
use core::{marker::PhantomData, ptr};
use kernel::{prelude::*, sync::Arc};

/// What is done at the probe points: by the file tree, or by a recording.
///
/// The methods hear of everybody's I/O, so they must decide quickly what is not watched. They run in
/// any context but NMI, and must not sleep, allocate or panic.
pub(crate) trait Handlers: Send + Sync + Sized + 'static {
    /// What is kept from a call's entry to its return. If the hooks go meanwhile, it is never seen
    /// again.
    type Call: Copy;

    /// Whether `read_iter` and `write_iter` may be redirected. That is cheaper, but keeps the module
    /// loaded until each call that [`Handlers::may_want`] has returned.
    const REDIRECTS: bool = false;

    /// False if [`Handlers::on_iter`] would do nothing for the call with that kiocb.
    fn may_want<'a>(&'a self, _kiocb: Trusted<'a, Kiocb>) -> bool {
        true
    }

    /// Whether the events of that group are to be hooked.
    fn wants(&self, group: Group) -> bool;

    /// `read_iter` or `write_iter` is entered. Returns `None` if its return is of no interest.
    fn on_iter<'a>(&'a self, entry: &IterEntry<'a, Self>) -> Option<Self::Call>;

    /// Any other call is entered, likewise. `frame` is as in [`IterEntry`], and `argument` gives the
    /// function's arguments by index.
    fn on_call(
        &self,
        kind: CallKind,
        frame: u64,
        argument: impl Fn(usize) -> u64,
    ) -> Option<Self::Call>;

    /// A call returns. `position` is the kiocb's after a write that moved data, and else 0.
    fn on_return(&self, call: &Self::Call, result: i64, position: u64);

    /// Any other probe point fires.
    fn on_event<'a>(&'a self, fired: &Fired<'a>);
}

/// A call of `read_iter` or `write_iter`, at its entry.
pub(crate) struct IterEntry<'a, H> {
    /// An address on the stack, which is lower for a call inside another.
    pub(crate) frame: u64,
    pub(crate) kiocb: Trusted<'a, Kiocb>,
    pub(crate) iter: Trusted<'a, IovIter>,
    kind: CallKind,
    context: &'a Context<H>,
}

/// How many arguments an [`EntryHandler`] is given.
const EVENT_ARGUMENTS: usize = 4;

/// An event, with the arguments of its function or tracepoint.
///
/// # Invariants
///
/// `words` are the first arguments of one of the symbols in `event`'s row, which runs during `'a`.
pub(crate) struct Fired<'a> {
    event: Event,
    words: [usize; EVENT_ARGUMENTS],
    _running: PhantomData<&'a ()>,
}

/// The arguments of an event, for the handler in its own row and no other.
struct OwnArguments<'a, 'b>(&'b Fired<'a>);

/// What the handlers around one function need.
pub(super) struct Context<H> {
    handlers: Arc<H>,
    kind: CallKind,
    function: usize,
    /// When the context was made, which no earlier one at the same address shares.
    stamp: u64,
    completions: Arc<Completions<H>>,
    _module: Option<ModuleReference>,
}

/// A function whose calls are to be hooked.
///
/// # Invariants
///
/// The function has the prototype of its context's kind, for which `begin` was chosen.
pub(super) struct Target<H>(CallTarget<Context<H>>);

/// What the kernel keeps for us from a call's entry to its return.
#[repr(C)]
struct EntryData<C> {
    stamp: u64,
    /// The kiocb of a write, or 0.
    kiocb: usize,
    call: C,
}

impl<H: Handlers> IterEntry<'_, H> {
    /// `Read` or `Write`.
    #[inline(always)]
    pub(crate) fn kind(&self) -> CallKind {
        self.kind
    }

    /// Whether the function is `file`'s own operation. It can also be a helper that another
    /// filesystem's operation calls, as `generic_file_read_iter` is.
    #[inline(always)]
    pub(crate) fn is_operation_of(&self, file: Trusted<'_, File>) -> bool {
        let operation = fs::iter_operation(file, self.kind() == CallKind::Write);
        is_same_function(operation, self.context.function)
    }

    /// What a `ki_complete` means.
    #[inline(always)]
    pub(crate) fn classify(&self, callback: Ptr<Void>) -> Completion {
        self.context.completions.classify(callback.address())
    }
}

impl<'a> Fired<'a> {
    #[inline(always)]
    pub(crate) fn event(&self) -> Event {
        self.event
    }

    /// An argument as a word.
    #[inline(always)]
    pub(crate) fn word(&self, index: usize) -> u64 {
        self.words.get(index).map_or(0, |&word| word as u64)
    }

    /// An argument that the row's prototype says is a trusted pointer to a `T`. The compiler knows
    /// the event, so the check costs nothing.
    #[inline(always)]
    pub(crate) fn trusted<T: Struct>(&self, index: usize) -> Option<Trusted<'a, T>> {
        if self.event.point().prototype.get(index) != Some(&Expected::Trusted(T::NAME)) {
            return None;
        }
        // SAFETY: By the invariant this is that argument of the row's function, and the row says that
        // it is a `T` which stays in use while the hook runs.
        Some(unsafe { Trusted::at(*self.words.get(index)?) })
    }

    /// Runs the handler that the table has for the event, which is a recording's.
    #[inline(always)]
    pub(crate) fn record(&self, capture: &'a Capture) {
        self.event.fire(capture, &OwnArguments(self));
    }
}

impl<'a> Arguments<&'a Capture> for OwnArguments<'a, '_> {
    #[inline(always)]
    fn word(&self, index: usize) -> u64 {
        self.0.word(index)
    }

    #[inline(always)]
    fn trusted<T>(&self, index: usize) -> Trusted<'a, T> {
        // SAFETY: Only `Event::fire` is given this, for the event that fired. It asks with the indices
        // and types of that row's prototype, and `has_handler` has checked that they are all here.
        unsafe { Trusted::at(self.0.word(index) as usize) }
    }
}

/// Whether the module hooks `event` at all. The build fails if its handler needs an argument which
/// an [`EntryHandler`] is not given.
const fn has_handler(event: Event) -> bool {
    let point = event.point();
    let (is_hooked, mut index) =
        (!matches!(point.group, Group::Uring | Group::User), EVENT_ARGUMENTS);
    while is_hooked && index < point.prototype.len() {
        assert!(matches!(point.prototype[index], Expected::Anything), "it needs a later argument");
        index += 1;
    }
    is_hooked
}

macro_rules! event_handlers {
    ($(Event $event:ident $attach:ident $symbols:tt $prototype:tt;)*) => {
        /// What to attach to the symbols of `event`'s row, with a pointer to an `H` as its context.
        pub(super) fn event_handler<H: Handlers>(event: Event) -> Option<EntryHandler> {
            match event {$(
                Event::$event => {
                    /// # Safety
                    ///
                    /// `handlers` points to a live `H`, and the rest are the first arguments of one
                    /// of the row's symbols, which is running.
                    unsafe extern "C" fn fire<H: Handlers>(
                        handlers: *const c_void,
                        first: usize,
                        second: usize,
                        third: usize,
                        fourth: usize,
                    ) {
                        // SAFETY: The registration holds the `H`, and waits for this before it lets go.
                        let handlers = unsafe { &*handlers.cast::<H>() };
                        let (event, words) = (Event::$event, [first, second, third, fourth]);
                        // INVARIANT: The caller vouches for the arguments, and `on_event` cannot keep
                        // anything of its lifetime.
                        handlers.on_event(&Fired { event, words, _running: PhantomData });
                    }
                    if const { has_handler(Event::$event) } { Some(fire::<H>) } else { None }
                }
            )*}
        }
    };
}

for_each_probe!(Event, event_handlers);

/// What to attach to the function of [`CallKind::Close`], whose return is not hooked.
///
/// # Safety
///
/// `handlers` points to a live `H`.
pub(super) unsafe extern "C" fn close<H: Handlers>(
    handlers: *const c_void,
    file: usize,
    _: usize,
    _: usize,
    _: usize,
) {
    // SAFETY: The entry probe holds the `H`, and waits for this before it lets go.
    let handlers = unsafe { &*handlers.cast::<H>() };
    handlers.on_call(
        CallKind::Close,
        frame_address(&raw const file as usize, ptr::null_mut()),
        |_| file as u64,
    );
}

impl<H: Handlers> Target<H> {
    /// # Safety
    ///
    /// `function` has the prototype in `kind`'s row, and stays loaded for as long as `module` is held.
    pub(super) unsafe fn new(
        kind: CallKind,
        function: usize,
        module: Option<ModuleReference>,
        handlers: Arc<H>,
        completions: Arc<Completions<H>>,
    ) -> Self {
        let stamp = monotonic_ns();
        let context = Context { handlers, kind, function, stamp, completions, _module: module };
        let begin: BeginHandler = match kind {
            CallKind::Read => begin_iter::<H, false>,
            CallKind::Write => begin_iter::<H, true>,
            _ => begin::<H>,
        };
        let may_redirect = H::REDIRECTS && kind.is_iter();
        // INVARIANT: The caller vouches for the prototype.
        Self(CallTarget { function, begin, may_redirect, context })
    }

    pub(super) fn function(&self) -> usize {
        self.0.function
    }

    /// Hooks the entries and returns of `targets`. The first are found soonest.
    pub(super) fn register(targets: KVec<Self>) -> Result<CallProbe<Context<H>>> {
        const { assert!(align_of::<EntryData<H::Call>>() <= align_of::<u64>()) };
        const { assert!(size_of::<EntryData<H::Call>>() <= MAX_DATA_BYTES) };
        let mut plain = KVec::with_capacity(targets.len(), GFP_KERNEL)?;
        for Self(target) in targets {
            plain.push(target, GFP_KERNEL)?;
        }
        // SAFETY: By their invariant the targets' functions suit their `begin`, and only those of
        // `begin_iter` may be redirected. The data has the size and alignment of an `EntryData`, and
        // `end` checks whose data it is given.
        unsafe { CallProbe::new(plain, size_of::<EntryData<H::Call>>(), filter::<H>, end::<H>) }
    }
}

/// A number that is lower for a call inside another. A tail call is at the same place on the `stack` as
/// its caller, but an fprobe keeps its `data` further up in the task's page.
#[inline(always)]
fn frame_address(stack: usize, data: *mut c_void) -> u64 {
    ((stack as u64) << 12).wrapping_sub(data as u64 & 0xfff)
}

/// # Safety
///
/// `context` points to a live `Context<H>`, and `kiocb` is the first argument of a `read_iter` or
/// `write_iter` that is being entered.
unsafe extern "C" fn filter<H: Handlers>(context: *const c_void, kiocb: usize) -> bool {
    // SAFETY: The call probe owns the context, and waits for this filter before it drops it.
    let context = unsafe { &*context.cast::<Context<H>>() };
    // SAFETY: The function has not begun, so nothing can have completed the kiocb.
    context.handlers.may_want(unsafe { Trusted::at(kiocb) })
}

/// # Safety
///
/// `context` points to a live `Context<H>`, `kiocb` and `iter` are the arguments of a `read_iter` or
/// `write_iter` that is being entered, and `data` has room for an [`EntryData`].
unsafe extern "C" fn begin_iter<H: Handlers, const WRITES: bool>(
    context: *const c_void,
    _registers: *mut glue::Registers,
    data: *mut c_void,
    kiocb: usize,
    iter: usize,
    stack: usize,
) -> bool {
    // SAFETY: The call probe owns the context, and waits for this entry before it drops it.
    let context = unsafe { &*context.cast::<Context<H>>() };
    let entry = IterEntry {
        frame: frame_address(stack, data),
        kind: if WRITES { CallKind::Write } else { CallKind::Read },
        // SAFETY: The filesystem has not been given the kiocb yet, so it cannot have completed.
        kiocb: unsafe { Trusted::at(kiocb) },
        // SAFETY: The function's caller keeps the iterator until the function returns.
        iter: unsafe { Trusted::at(iter) },
        context,
    };
    let Some(call) = context.handlers.on_iter(&entry) else { return false };
    let kiocb = if WRITES { kiocb } else { 0 };
    // SAFETY: `register` has asked for room for this type, and the room is this call's alone.
    unsafe { data.cast::<EntryData<_>>().write(EntryData { stamp: context.stamp, kiocb, call }) };
    true
}

/// # Safety
///
/// `context` points to a live `Context<H>`, `registers` are those of a function that is being entered,
/// and `data` has room for an [`EntryData`].
unsafe extern "C" fn begin<H: Handlers>(
    context: *const c_void,
    registers: *mut glue::Registers,
    data: *mut c_void,
    _first: usize,
    _second: usize,
    stack: usize,
) -> bool {
    // SAFETY: The call probe owns the context, and waits for this entry before it drops it.
    let Context { handlers, kind, stamp, .. } = unsafe { &*context.cast::<Context<H>>() };
    // SAFETY: The registers are valid until this returns, and an index past them gives 0.
    let argument = |index| unsafe { glue::iotracer_argument(registers, index as c_uint) as u64 };
    let Some(call) = handlers.on_call(*kind, frame_address(stack, data), argument) else {
        return false;
    };
    // SAFETY: `register` has asked for room for this type, and the room is this call's alone.
    unsafe { data.cast::<EntryData<_>>().write(EntryData { stamp: *stamp, kiocb: 0, call }) };
    true
}

/// # Safety
///
/// `context` points to a live `Context<H>`, and `data` is null or has at least one `u64`.
unsafe extern "C" fn end<H: Handlers>(context: *const c_void, result: isize, data: *mut c_void) {
    // SAFETY: The call probe owns the context, and waits for this return before it drops it.
    let context = unsafe { &*context.cast::<Context<H>>() };
    // SAFETY: Whichever probe the data is from, it is null or begins with a whole word.
    if unsafe { data.cast::<u64>().as_ref() } != Some(&context.stamp) {
        return;
    }
    // SAFETY: The stamp shows that this very context's `begin` wrote the data.
    let data = unsafe { &*data.cast::<EntryData<H::Call>>() };
    let position = if data.kiocb != 0 && result > 0 {
        // SAFETY: A call that returns a count was not queued, so its caller still has the kiocb.
        KernelMemory::default().load(unsafe { Trusted::<Kiocb>::at(data.kiocb) }, KI_POS)
    } else {
        0
    };
    context.handlers.on_return(&data.call, result as i64, position);
}
