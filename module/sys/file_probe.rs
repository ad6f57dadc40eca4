// SPDX-License-Identifier: GPL-2.0-or-later

//! The hook around one of a filesystem's file operations.

use super::{
    completions::{Completion, Completions},
    glue,
    hooks::Observer,
    io::{File, Inode, Kiocb},
    modules::ModuleReference,
    monotonic_ns,
    probe::{CallProbe, CallTarget},
};
use crate::common::{hooks::kernel::FileOperation, tree::event::Direction};
use kernel::{bindings, prelude::*, sync::Arc};

/// A call of `read_iter` or `write_iter` that is beginning.
pub(crate) struct IterCall<'a, O> {
    pub(crate) kiocb: &'a Kiocb,
    pub(crate) direction: Direction,
    iter: *const bindings::iov_iter,
    completions: &'a Completions<O>,
}

/// A call that is beginning to move data without a kiocb: a splice, a copy or a reflink.
pub(crate) struct RangeCall<'a> {
    /// The file read, and the offset in it.
    pub(crate) source: Option<(&'a File, u64)>,
    /// The file written, and the offset in it.
    pub(crate) target: Option<(&'a File, u64)>,
}

/// What a [`FileProbe`]'s handlers need.
pub(super) struct Context<O> {
    function: usize,
    operation: FileOperation,
    /// When the probe was made, which no earlier probe at the same place in memory shares.
    stamp: u64,
    observer: Arc<O>,
    completions: Arc<Completions<O>>,
    _module: ModuleReference,
}

/// What the kernel keeps for us from a call's beginning to its end.
#[repr(C)]
struct Frame<S> {
    stamp: u64,
    /// The kiocb's address, or 0.
    kiocb: usize,
    state: S,
}

pub(super) type FileProbe<O> = CallProbe<Context<O>>;

impl<O: Observer> IterCall<'_, O> {
    /// The bytes asked for.
    pub(crate) fn requested(&self) -> u64 {
        // SAFETY: The iterator is an argument of the call.
        unsafe { glue::iotracer_iov_iter_count(self.iter) as u64 }
    }

    pub(crate) fn completion(&self) -> Completion {
        self.completions.classify(self.kiocb.callback())
    }
}

/// The function to hook for `operation` on `inode`. There is none if the operation is missing, or
/// is one of the kernel's adapters, which only call `read_iter` or `write_iter`.
pub(super) fn function_to_hook(inode: &Inode, operation: FileOperation) -> Option<usize> {
    inode.function(operation).filter(|&function| !is_adapter(function))
}

pub(super) fn is_adapter(function: usize) -> bool {
    [bindings::copy_splice_read as usize, bindings::iter_file_splice_write as usize]
        .contains(&function)
}

/// Hooks the function that serves `operation` on `inode`.
pub(super) fn attach<O: Observer>(
    inode: &Inode,
    operation: FileOperation,
    observer: Arc<O>,
    completions: Arc<Completions<O>>,
) -> Result<FileProbe<O>> {
    const { assert!(align_of::<Frame<O::Call>>() <= align_of::<u64>()) };
    let function = inode.function(operation).ok_or(EINVAL)?;
    let context = Context {
        function,
        operation,
        stamp: monotonic_ns(),
        observer,
        completions,
        _module: inode.superblock().module()?,
    };
    let mut targets = KVec::new();
    targets.push(CallTarget { function, begin: begin::<O>, context }, GFP_KERNEL)?;
    // SAFETY: `function` has the signature of `operation`, the data has room for a frame, and `end`
    // checks whose frame it is.
    unsafe { CallProbe::new(targets, size_of::<Frame<O::Call>>(), end::<O>) }
}

/// # Safety
///
/// `context` points to a `Context<O>`, `registers` hold the arguments of its operation, and `data`
/// has room for a frame.
unsafe extern "C" fn begin<O: Observer>(
    context: *const c_void,
    registers: *mut glue::Registers,
    data: *mut c_void,
    _first: usize,
    _second: usize,
) -> bool {
    // SAFETY: As required above.
    let context = unsafe { &*context.cast::<Context<O>>() };
    // SAFETY: As required above.
    let Some((kiocb, state)) = (unsafe { context.announce(registers) }) else { return false };
    // SAFETY: As required above.
    unsafe { data.cast::<Frame<O::Call>>().write(Frame { stamp: context.stamp, kiocb, state }) };
    true
}

/// # Safety
///
/// `context` points to a `Context<O>`, and `data` is null or has at least one `u64`.
unsafe extern "C" fn end<O: Observer>(context: *const c_void, result: isize, data: *mut c_void) {
    // SAFETY: As required above.
    let context = unsafe { &*context.cast::<Context<O>>() };
    // SAFETY: As required above.
    if unsafe { data.cast::<u64>().as_ref() } != Some(&context.stamp) {
        return;
    }
    // SAFETY: The stamp shows that `begin` of this very probe wrote the frame.
    let frame = unsafe { &*data.cast::<Frame<O::Call>>() };
    let position = if frame.kiocb != 0 && result > 0 {
        // SAFETY: A call that returns a count was not queued, so its caller still has the kiocb.
        unsafe { Kiocb::at(frame.kiocb) }.position()
    } else {
        0
    };
    context.observer.call_returns(&frame.state, result as i64, position);
}

impl<O: Observer> Context<O> {
    /// Shows a call to the observer. Returns the kiocb's address and the state to keep.
    ///
    /// # Safety
    ///
    /// `registers` hold the arguments of `self.operation`, whose call is beginning.
    unsafe fn announce(&self, registers: *mut glue::Registers) -> Option<(usize, O::Call)> {
        // SAFETY: As required above.
        let argument = |index| unsafe { glue::iotracer_argument(registers, index) };
        // SAFETY: It is only used on arguments that are open files.
        let file = |index| unsafe { File::at(argument(index)) };
        // SAFETY: It is only used on arguments that point to a `loff_t`.
        let position = |index| unsafe { *(argument(index) as *const u64) };
        // One filesystem's operation can be a helper that another one's calls, as
        // `generic_file_read_iter` is. Only the outer call counts.
        let own = |file: &File| (file.function(self.operation) == self.function).then_some(());

        let call = match self.operation {
            FileOperation::ReadIter | FileOperation::WriteIter => {
                // SAFETY: The first argument is a kiocb.
                let kiocb = unsafe { Kiocb::at(argument(0)) };
                own(kiocb.file())?;
                let reads = self.operation == FileOperation::ReadIter;
                let state = self.observer.iter_begins(&IterCall {
                    kiocb,
                    direction: if reads { Direction::Read } else { Direction::Write },
                    iter: argument(1) as *const bindings::iov_iter,
                    completions: &self.completions,
                })?;
                return Some((kiocb.raw() as usize, state));
            }
            FileOperation::SpliceRead => {
                own(file(0))?;
                RangeCall { source: Some((file(0), position(1))), target: None }
            }
            FileOperation::SpliceWrite => {
                RangeCall { source: None, target: Some((file(1), position(2))) }
            }
            FileOperation::RemapFileRange
                if argument(5) as u32 & bindings::REMAP_FILE_DEDUP != 0 =>
            {
                return None;
            }
            FileOperation::CopyFileRange | FileOperation::RemapFileRange => RangeCall {
                source: Some((file(0), argument(1) as u64)),
                target: Some((file(2), argument(3) as u64)),
            },
        };
        Some((0, self.observer.range_begins(&call)?))
    }
}
