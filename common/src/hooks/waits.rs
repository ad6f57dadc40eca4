// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks in the scheduler and at contended locks, which say when a call is off the CPU and why.
//!
//! A thread is of interest from the entry of a watched call to its return, and during a *prelude*:
//! from when it has to wait for a frozen filesystem or a directory's lock, which comes before any hook
//! has seen the file, until its system call reaches a hook or turns out not to.

use super::{
    AtomicWord, Kernel, Ptr,
    abi::{
        CallFlags, CallKind, FileKey, FileMode, KernelStack, Lock, LockKind, LockStep, Options,
        PidTgid, Schedule, ScheduleStep, TaskComm,
    },
    filter,
    layout::{self as f, Constant},
    mix, processes, ring,
    state::ThreadSlot,
    types::{ContentionFlags, Inode, SuperBlock, Task, TaskFlags, Void},
};

/// A kernel stack costs as much as a whole call, so one is taken only once so long has passed since
/// the call first slept.
const MIN_NS_FOR_STACK: u64 = 100_000;
/// In `task_struct.__state`.
const TASK_DEAD: u32 = 0x80;
/// `SB_FREEZE_LEVELS`.
const FREEZE_LEVELS: u64 = 3;
/// The low bits of the owner of a rwsem or a mutex are flags. In a rwsem this one says that readers
/// have it, and then the rest is only a hint.
const RWSEM_READER_OWNED: u64 = 1;
const OWNER_FLAGS: u64 = 7;
/// In [`ThreadSlot::first_sleep`]: the thread is asleep now, and not just preempted.
const ASLEEP: u64 = 1;

/// How many threads may be waiting for a lock.
#[inline(always)]
fn waiters<K: Kernel>(k: &K, lock: u64) -> &K::Word {
    let all = &k.state().lock_waiters;
    &all[(mix(lock) >> 48) as usize % all.len()]
}

#[inline(always)]
fn write_step(k: impl Kernel, thread: PidTgid, step: ScheduleStep) {
    let (task, names_cgroup) = (k.current(), step == ScheduleStep::PreludeBegins);
    ring::end(
        k,
        #[inline(always)]
        || Schedule {
            thread,
            step,
            running: k.thread_of(task),
            comm: k.comm(task),
            cgroup: if names_cgroup { k.cgroup() } else { 0 },
        },
    );
}

/// Tells the running thread's system call from those that it makes elsewhere in its program. The low
/// half is the thread's id.
#[inline(always)]
fn system_call(k: impl Kernel) -> u64 {
    let registers = k.user_registers();
    let place = mix(k.read(registers, f::PROGRAM_COUNTER)) ^ k.read(registers, f::STACK_REGISTER);
    (mix(place) << 32) | u64::from(k.thread().tid())
}

/// Ends the running thread's prelude, if it has one. Returns whether that was of this system call.
#[inline(always)]
fn take_prelude(k: impl Kernel) -> Option<bool> {
    let slot = ThreadSlot::current(&k);
    let prelude = slot.prelude.load();
    if prelude as u32 != k.thread().tid() {
        return None;
    }
    slot.prelude.store(0);
    slot.depth.atomic_add(u64::MAX);
    Some(prelude == system_call(k))
}

/// Whatever the running thread has waited for so far is no part of a watched call.
#[inline(always)]
pub(super) fn drop_prelude(k: impl Kernel) {
    if k.has(Options::WAITS) && take_prelude(k).is_some() {
        write_step(k, k.thread(), ScheduleStep::PreludeDropped);
    }
}

/// Whether a call's system call takes any lock before it reaches the call's hook.
#[inline(always)]
pub(super) fn can_have_prelude(kind: CallKind) -> bool {
    use CallKind::*;
    !kind.is_fault()
        && !kind.is_filesystem_sync()
        && !matches!(kind, Read | SpliceRead | Sync | SyncRange | Close | Fallocate | Seek | Advise)
        && !matches!(kind, ReadDirectory | Map)
        && !kind.is_by_name()
        && !kind.is_lock()
}

/// A watched call is about to begin. Gives the flag that says whether it has had a prelude.
#[inline(always)]
pub(super) fn continue_prelude(k: impl Kernel, kind: CallKind) -> CallFlags {
    let is_own = if can_have_prelude(kind) { take_prelude(k) } else { None };
    if is_own == Some(false) {
        write_step(k, k.thread(), ScheduleStep::PreludeDropped);
    }
    CallFlags::HAS_PRELUDE.when(is_own == Some(true))
}

/// The running thread is in one more watched call.
#[inline(always)]
pub(super) fn enter_call(k: impl Kernel) {
    let slot = ThreadSlot::current(&k);
    if slot.depth.load() == 0 {
        slot.first_sleep.store(0);
    }
    slot.depth.atomic_add(1);
}

/// Undoes [`enter_call`].
#[inline(always)]
pub(super) fn leave_call(k: impl Kernel) {
    ThreadSlot::current(&k).depth.atomic_add(u64::MAX);
}

/// A task's slot, if the task may be of interest. Everybody's context switches pay for this.
#[inline(always)]
fn slot_of_interest<K: Kernel>(k: &K, task: K::Trusted<Task>) -> Option<&ThreadSlot<K::Word>> {
    let tid = k.load(task, f::TASK_PID);
    Some(ThreadSlot::of(k, tid)).filter(|slot| slot.depth.load() != 0 && tid != 0)
}

/// A CPU goes from the running task to `next`. `state` is the former's.
#[inline(always)]
pub fn on_switch<K: Kernel>(
    k: K,
    is_preempted: bool,
    [running, next]: [K::Trusted<Task>; 2],
    state: u32,
) {
    if let Some(slot) = slot_of_interest(&k, running) {
        let prelude = slot.prelude.load();
        if prelude != 0 && (state == TASK_DEAD || prelude != system_call(k)) {
            drop_prelude(k);
        }
        let (is_asleep, first) = (!is_preempted && state != 0, slot.first_sleep.load() & !ASLEEP);
        let first = if is_asleep && first == 0 { k.now() & !ASLEEP } else { first };
        slot.first_sleep.store(first | u64::from(is_asleep));
        let step = if is_asleep { ScheduleStep::Slept } else { ScheduleStep::Preempted };
        write_step(k, k.thread_of(running), step);
    }
    if let Some(slot) = slot_of_interest(&k, next) {
        let (thread, first) = (k.thread_of(next), slot.first_sleep.load());
        if first & ASLEEP != 0 && k.now().wrapping_sub(first) >= MIN_NS_FOR_STACK {
            let mut frames = KernelStack::default().frames;
            k.kernel_stack(next, &mut frames);
            ring::end(k, || KernelStack { thread, frames });
        }
        write_step(k, thread, ScheduleStep::Resumed);
    }
}

/// The running task, or an interrupt of it, wakes another.
#[inline(always)]
pub fn on_waking<K: Kernel>(k: K, task: K::Trusted<Task>) {
    if slot_of_interest(&k, task).is_some() {
        write_step(k, k.thread_of(task), ScheduleStep::Woken);
    }
}

/// What a lock protects.
#[derive(Default)]
struct Protected {
    kind: LockKind,
    /// What the records call the lock.
    key: u64,
    file: FileKey,
    /// Its filesystem, if it is a lock that a system call takes before it reaches a hook.
    before_call: Ptr<SuperBlock>,
}

/// Takes the lock for a part of a superblock or an inode, and checks that by a pointer that leads back.
#[inline(always)]
fn protected_by(k: impl Kernel, lock: Ptr<Void>, flags: ContentionFlags) -> Protected {
    let other = Protected { key: lock.address(), ..Protected::default() };
    if flags.contains(ContentionFlags::PERCPU) {
        for level in 0..FREEZE_LEVELS {
            let within = level.wrapping_mul(k.constant(Constant::PercpuRwsemSize));
            let superblock: Ptr<SuperBlock> =
                lock.container(k.offset(f::S_WRITERS).wrapping_add(within));
            if k.read(k.read(superblock, f::S_ROOT), f::D_SB) == superblock {
                let before_call = if level == 0 { superblock } else { Ptr::NULL };
                let key = superblock.address();
                return Protected { kind: LockKind::Freeze, key, before_call, ..other };
            }
        }
        return other;
    }
    let inode: Ptr<Inode> = lock.container(k.offset(f::I_RWSEM));
    if k.read(inode, f::I_DATA_HOST) != inode {
        return other;
    }
    let is_directory = k.read(inode, f::I_MODE).file_type() == FileMode::DIRECTORY;
    let before_call = if is_directory { k.read(inode, f::I_SB) } else { Ptr::NULL };
    Protected { kind: LockKind::Inode, file: filter::key_at(k, inode), before_call, ..other }
}

/// The task that has a lock to itself, or null.
#[inline(always)]
fn owner(k: impl Kernel, lock: Ptr<Void>, flags: ContentionFlags) -> Ptr<Task> {
    let word = if flags.contains(ContentionFlags::MUTEX) {
        k.read(lock.cast(), f::MUTEX_OWNER)
    } else if flags.contains(ContentionFlags::PERCPU) {
        0
    } else {
        let word = k.read(lock.cast(), f::RWSEM_OWNER);
        if word & RWSEM_READER_OWNED == 0 { word } else { 0 }
    };
    Ptr::new(word & !OWNER_FLAGS)
}

/// Whether a call by the running thread could be recorded at all.
#[inline(always)]
fn may_be_recorded(k: impl Kernel) -> bool {
    !k.load(k.current(), f::TASK_FLAGS).contains(TaskFlags::KTHREAD)
        && !processes::is_recorder(k, k.thread().tgid())
        && !processes::is_ignored(k)
}

/// Begins a prelude if the lock is one of a watched filesystem's. Returns whether it has.
#[inline(always)]
fn begin_prelude(k: impl Kernel, superblock: Ptr<SuperBlock>) -> bool {
    let is_watched = !superblock.is_null()
        && (k.has(Options::ANY_FILE) || k.state().devices.contains(superblock.address()));
    let slot = ThreadSlot::current(&k);
    if !is_watched || !slot.prelude.cmpxchg(0, system_call(k)) {
        return false;
    }
    enter_call(k);
    write_step(k, k.thread(), ScheduleStep::PreludeBegins);
    true
}

/// The running task finds a lock taken.
#[inline(always)]
pub fn on_contention(k: impl Kernel, lock: Ptr<Void>, flags: ContentionFlags) {
    let has_owner = ContentionFlags::READ | ContentionFlags::WRITE | ContentionFlags::MUTEX;
    if flags.intersects(ContentionFlags::SPIN | ContentionFlags::RT) || !flags.intersects(has_owner)
    {
        return;
    }
    let slot = ThreadSlot::current(&k);
    let prelude = slot.prelude.load();
    if prelude != 0 && prelude != system_call(k) {
        drop_prelude(k);
    }
    let is_in_call = slot.depth.load() != 0;
    // A mutex says so again each time that its waiter has been woken in vain.
    if slot.lock.load() == lock.address()
        || !(is_in_call || (!flags.contains(ContentionFlags::MUTEX) && may_be_recorded(k)))
    {
        return;
    }
    let Protected { kind, key, file, before_call } = protected_by(k, lock, flags);
    if !is_in_call && !begin_prelude(k, before_call) {
        return;
    }
    slot.lock.store(lock.address());
    waiters(&k, lock.address()).atomic_add(1);
    let owner = owner(k, lock, flags);
    let holder = PidTgid::new(k.read(owner, f::TASK_TGID), k.read(owner, f::TASK_PID));
    let comm = TaskComm([k.read(owner, f::TASK_COMM_START), k.read(owner, f::TASK_COMM_END)]);
    let step = LockStep::Awaited;
    ring::end(k, || Lock { thread: k.thread(), step, kind, lock: key, file, holder, comm });
}

#[inline(always)]
fn write_holder(k: impl Kernel, step: LockStep, lock: u64) {
    let (thread, comm) = (k.thread(), k.comm(k.current()));
    ring::end(k, || Lock { thread, step, lock, holder: thread, comm, ..Lock::default() });
}

/// The running task has stopped waiting for a lock, and has it unless there is an `error`.
#[inline(always)]
pub fn on_contention_end(k: impl Kernel, lock: Ptr<Void>, error: u32) {
    let waiters = waiters(&k, lock.address());
    if waiters.load() == 0 {
        return;
    }
    let is_own = ThreadSlot::current(&k).lock.cmpxchg(lock.address(), 0);
    if is_own {
        waiters.atomic_add(u64::MAX);
        write_holder(k, LockStep::Left, 0);
    }
    if error == 0 && waiters.load() != 0 {
        write_holder(k, LockStep::Acquired, lock.address());
    }
}

/// The running task is about to freeze a filesystem, unless another has.
#[inline(always)]
pub fn on_freeze(k: impl Kernel, superblock: Ptr<SuperBlock>) {
    if k.read(superblock, f::S_FROZEN) == 0 {
        write_holder(k, LockStep::Frozen, superblock.address());
    }
}
