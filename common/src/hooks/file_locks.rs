// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks at the locks that programs take on files, with `fcntl` and `flock`.

use super::{
    Kernel, Memory, Ptr,
    abi::{LockFlags, MarkerKind, Scalar},
    filter::{self, FilterResult},
    layout as f, markers,
    operands::{Operands, range},
    subprograms::{Loop, Registers, Words, registers},
    types::{File, FileLock, Flock},
};

const F_SETLKW: u32 = 7;
const F_OFD_SETLKW: u32 = 38;
const SEEK_SET: u16 = 0;
// In a `file_lock`'s flags.
const FL_FLOCK: u32 = 1 << 1;
const FL_CLOSE: u32 = 1 << 6;
const FL_SLEEP: u32 = 1 << 7;
/// The result of an attempt that has queued its request.
const FILE_LOCK_DEFERRED: u32 = 1;
/// The holder of a lock with more waiters is not named.
const MAX_WAITERS: u32 = 4096;

/// `F_RDLCK`, `F_WRLCK` or `F_UNLCK`.
#[inline(always)]
fn of_type(lock_type: u32) -> LockFlags {
    LockFlags::from_bits(lock_type) & (LockFlags::EXCLUSIVE | LockFlags::UNLOCK)
}

/// The operands of `fcntl`.
#[inline(always)]
pub(super) fn of_range(
    m: impl Memory,
    file: Ptr<File>,
    command: u32,
    lock: Ptr<Flock>,
) -> Operands {
    let flags = of_type(m.read(lock, f::FLOCK_TYPE).into())
        | LockFlags::NOWAIT.when(command != F_SETLKW && command != F_OFD_SETLKW)
        | LockFlags::HAS_RANGE.when(m.read(lock, f::FLOCK_WHENCE) == SEEK_SET);
    range(file, m.read(lock, f::FLOCK_START), m.read(lock, f::FLOCK_LENGTH), flags.bits())
}

/// The operands of `flock`. A network filesystem passes other requests through its function too.
#[inline(always)]
pub(super) fn of_whole(m: impl Memory, lock: Ptr<FileLock>) -> Option<Operands> {
    let own = m.read(lock, f::LOCK_FLAGS);
    let flags =
        of_type(m.read(lock, f::LOCK_TYPE).into()) | LockFlags::NOWAIT.when(own & FL_SLEEP == 0);
    (own & (FL_FLOCK | FL_CLOSE) == FL_FLOCK)
        .then(|| range(m.read(lock, f::LOCK_FILE), 0, 0, flags.bits()))
}

/// An attempt to take a lock is over.
#[inline(always)]
pub fn on_attempt(k: impl Kernel, request: Ptr<FileLock>, result: u32) {
    if result != FILE_LOCK_DEFERRED {
        return;
    }
    let key = filter::key_at(k, k.read(k.read(request, f::LOCK_FILE), f::F_INODE));
    if filter::cached(k, key).is_some_and(|result| result != FilterResult::Watched) {
        return;
    }
    let FindHolder { at, is_found } =
        FindHolder { at: request, is_found: false }.iterate(k, MAX_WAITERS);
    // A lock of another machine's has a negative id.
    let pid = k.read(at, f::LOCK_PID);
    if is_found && at != request && pid as i32 > 0 {
        markers::write(k, MarkerKind::LockHeld, pid);
    }
}

registers! {
    /// A walk from a request, through those that it is queued behind, to the lock that is held.
    pub(super) struct FindHolder {
        at: Ptr<FileLock>;
        is_found: bool;
    }
}

impl Loop for FindHolder {
    #[inline(always)]
    fn step(&mut self, k: impl Kernel) -> bool {
        let blocker = k.read(self.at, f::LOCK_BLOCKER);
        self.is_found = blocker.is_null();
        if !self.is_found {
            self.at = blocker;
        }
        !self.is_found
    }
}
