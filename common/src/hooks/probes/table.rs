// SPDX-License-Identifier: GPL-2.0-or-later

//! The table of probe points.
//!
//! A prototype has a name and a type for each parameter that the handler relies on, and `_` for each
//! other that the latest kernel has.

use super::{
    super::{
        Arguments, Kernel, Memory,
        abi::{CallFlags, CallKind, Magic, Scalar, Scope, UringStep as Step},
        bios, calls, file_locks, filter, layout as f, lookups, markers, mounts,
        operands::{self as on, Operands},
        processes, requests, sync,
        types::*,
        uring,
        user::{self, UserSpace},
        waits,
    },
    Attach, Expected,
    Group::{
        self, Always, Filesystem, Instead, Metadata, Overlay, Processes, Recording, Uring, Waits,
    },
    Need::{Optional, Required, Wanted},
    Parameter, Probe, ProbePoint, Symbol, Trusted,
    generate::{c_string, expected, handle, point, probe_points},
    prototype::Argument,
};

probe_points! {
    // KIND: SCOPE, ATTACH SYMBOL(PROTOTYPE) => its operands;
    calls |m, argument| {
        // These two go to `calls::on_iter`.
        Read: Data, Operation read_iter(kiocb: Trusted<Kiocb>, iter: Trusted<IovIter>);
        Write: Data, Operation write_iter(kiocb: Trusted<Kiocb>, iter: Trusted<IovIter>);
        SpliceRead: Data, Operation splice_read(file: Ptr<File>, at: Ptr<u64>, _, length: u64, _)
            => on::splice(m, file, at, length, CallFlags::EMPTY);
        SpliceWrite: Data, Operation splice_write(_, file: Ptr<File>, at: Ptr<u64>, length: u64, _)
            => on::splice(m, file, at, length, CallFlags::TARGET);
        Copy: Data, Operation copy_file_range(
            from: Ptr<File>, from_at: u64, to: Ptr<File>, to_at: u64, length: u64, _
        ) => on::copy((from, from_at), (to, to_at), length);
        Remap: Data, Operation remap_file_range(
            from: Ptr<File>, from_at: u64, to: Ptr<File>, to_at: u64, length: u64, flags: u32
        ) => on::remap((from, from_at), (to, to_at), length, flags);

        Sync: Record, Operation fsync(file: Ptr<File>, first: u64, last: u64, datasync: u32)
            => on::sync(m, file, first, last, datasync);
        SyncRange: Record, Function sync_file_range(file: Ptr<File>, at: u64, length: u64, flags: u32)
            => on::range(file, at, length, flags);
        // `ksys_sync` may be inlined into this. On x86-64 it has three names, of which any may be kept.
        SyncAll: Record, Function __do_sys_sync | __x64_sys_sync | __ia32_sys_sync | __arm64_sys_sync();
        SyncFilesystem: Record, Function sync_filesystem(superblock: Ptr<SuperBlock>)
            => on::filesystem(superblock);
        Open: Record, Function do_dentry_open(file: Ptr<File>, _) => on::open(m, file, || argument(1));
        Close: Record, Function locks_remove_file(file: Ptr<File>) => on::close(m, file);
        Truncate: Record, Function do_truncate(_, dentry: Ptr<Dentry>, size: u64, _, file: Ptr<File>)
            => on::truncate(dentry, file, size);
        Fallocate: Record, Function vfs_fallocate(file: Ptr<File>, mode: u32, at: u64, length: u64)
            => on::range(file, at, length, mode);
        Unlink: Record, Function vfs_unlink(_, _, dentry: Ptr<Dentry>, _) => on::name(dentry);
        Rename: Record, Function vfs_rename(rename: Ptr<RenameData>) => on::rename(m, rename);
        Link: Record, Function vfs_link(old: Ptr<Dentry>, _, _, new: Ptr<Dentry>, _)
            => on::link(old, new);
        MapPages: Record, Function filemap_map_pages(fault: Ptr<VmFault>, _, _) => on::fault(m, fault);
        Fault: Record, Function filemap_fault(fault: Ptr<VmFault>) => on::fault(m, fault);
        MakeWritable: Record, Function do_page_mkwrite(fault: Ptr<VmFault>, _) => on::fault(m, fault);

        Stat: Metadata, Function vfs_getattr_nosec(path: Ptr<Path>, _, _, _) => on::path(m, path);
        Seek: Metadata, Operation llseek(file: Ptr<File>, at: u64, whence: u32)
            => on::range(file, at, 0, whence);
        Advise: Metadata, Function generic_fadvise(file: Ptr<File>, at: u64, length: u64, advice: u32)
            => on::range(file, at, length, advice);
        Mkdir: Metadata, Function vfs_mkdir(_, _, dentry: Ptr<Dentry>, _, _) => on::name(dentry);
        GetXattr: Metadata, Function vfs_getxattr(_, dentry: Ptr<Dentry>, _, _, _) => on::name(dentry);
        SetXattr: Metadata, Function vfs_setxattr(_, dentry: Ptr<Dentry>, _, _, _, _)
            => on::name(dentry);
        ListXattr: Metadata, Function vfs_listxattr(dentry: Ptr<Dentry>, _, _) => on::name(dentry);
        RemoveXattr: Metadata, Function vfs_removexattr(_, dentry: Ptr<Dentry>, _) => on::name(dentry);
        ReadDirectory: Metadata, Function iterate_dir(file: Ptr<File>, _) => on::range(file, 0, 0, 0);
        Rmdir: Metadata, Function vfs_rmdir(_, _, dentry: Ptr<Dentry>, _) => on::name(dentry);
        Symlink: Metadata, Function vfs_symlink(_, _, dentry: Ptr<Dentry>, _, _) => on::name(dentry);
        Readlink: Metadata, Function vfs_readlink(dentry: Ptr<Dentry>, _, _) => on::name(dentry);
        // A recording without metadata takes only truncations from this, in case `do_truncate` is inlined.
        SetAttributes: Record, Function notify_change(_, dentry: Ptr<Dentry>, new: Ptr<Iattr>, _)
            => on::attributes(m, dentry, new);
        Map: Metadata, Function vm_mmap_pgoff(
            file: Ptr<File>, _, length: u64, protection: u64, flags: u64, page: u64
        ) => on::map(m, file, (page, length), protection, flags);
        LockRange: Metadata, Function fcntl_setlk(_, file: Ptr<File>, command: u32, lock: Ptr<Flock>)
            => file_locks::of_range(m, file, command, lock);
        LockFile: Metadata, Function locks_lock_inode_wait(_, lock: Ptr<FileLock>)
            => file_locks::of_whole(m, lock);

        // These are on no file yet. Several of their functions had been renamed by 7.3.
        OpenByName: Metadata, Function do_file_open | do_filp_open(_, _, flags: Ptr<OpenFlags>)
            => on::detail(m.read(flags, f::OPEN_FLAGS));
        StatByName: Metadata, Function vfs_statx() => on::detail(0);
        Access: Metadata, Function do_faccessat(_, _, mode: u32, _) => on::detail(mode);
        OtherByName: Metadata, Function filename_unlinkat | filename_rmdir | filename_mkdirat
            | filename_renameat2 | filename_linkat | filename_symlinkat
            | do_unlinkat | do_rmdir | do_mkdirat | do_renameat2 | do_linkat | do_symlinkat
            | do_readlinkat | do_fchmodat | do_fchownat | do_utimes() => on::detail(0);
    }

    // NAME: GROUP, NEED ATTACH SYMBOL [in MODULE] | ..., (PROTOTYPE) => its handler;
    events |k, arguments| {
        /// An inode is about to be freed, after which its address can be another file's.
        InodeFreed: Always, Required Function security_inode_free, (inode: Trusted<Inode>)
            => filter::on_inode_freed(k, inode);
        /// io_uring posts a result. It may have needed several attempts, or given up on a short one.
        ResultPosted: Always, Optional Tracepoint io_uring_complete, (_, request: Ptr<IoKiocb>, _)
            => calls::on_posted(k, request);
        /// One of io_uring's attempts completes.
        AttemptCompleted: Always, Optional Function io_complete_rw | io_complete_rw_iopoll,
            (kiocb: Trusted<Kiocb>, result: i64) => calls::on_complete(k, kiocb, result, true);
        /// Another asynchronous call completes. One that does so through a function that is not
        /// here is counted as missed.
        CallCompleted: Always, Optional Function aio_complete_rw
            | backing_aio_rw_complete
            | backing_aio_queue_completion
            | ovl_aio_rw_complete in overlay
            | lo_rw_aio_complete in loop
            | erofs_fileio_ki_complete in erofs
            | nvmet_file_io_done in nvmet
            | cmd_rw_aio_complete in target_core_file,
            (kiocb: Trusted<Kiocb>, result: i64) => calls::on_complete(k, kiocb, result, false);

        /// A bio ends that has not been in a request.
        BioEnded: Recording, Required Tracepoint block_bio_complete,
            (queue: Ptr<RequestQueue>, bio: Trusted<Bio>) => requests::on_bio_complete(k, queue, bio);
        /// A driver has finished some of a request.
        RequestDone: Recording, Required Tracepoint block_rq_complete,
            (request: Trusted<Request>, status: u8, bytes: u32)
            => requests::on_done(k, request, status, bytes);
        /// A request is given to its driver.
        RequestIssued: Recording, Required Tracepoint block_rq_issue, (request: Trusted<Request>)
            => requests::on_issue(k, request);
        /// A task is freed.
        TaskFreed: Processes, Required Tracepoint sched_process_free, (task: Trusted<Task>)
            => processes::on_task_freed(k, task);
        /// A task is made.
        TaskForked: Processes, Required Tracepoint sched_process_fork, (_, child: Trusted<Task>)
            => processes::on_fork(k, child);
        /// A read finds a page missing from the page cache, which tells a hole from a hit.
        CacheMissed: Recording, Required Function page_cache_sync_ra,
            (readahead: Ptr<ReadaheadControl>, _) => markers::on_cache_miss(k, readahead);
        /// A call such as `unlink`, whose own function gets only a dentry, takes up its mount.
        MountUsed: Recording, Required Function mnt_want_write, (mount: Ptr<VfsMount>)
            => mounts::on_want_write(k, mount);
        /// A direct call is about to submit a bio for that offset in its file.
        DirectBioMade: Recording, Wanted Function iomap_dio_submit_bio, (_, _, _, offset: u64)
            => markers::on_direct_bio(k, offset);
        /// A call is about to map a part of its file to the device.
        MappingBegun: Instead(Probe::Event(Event::DirectBioMade)), Optional Function iomap_iter,
            (iteration: Ptr<IomapIter>, _) => markers::on_mapping(k, iteration);
        /// As [`Event::DirectBioMade`] on btrfs, whose mappings are to no device.
        BtrfsDirectBioMade: Filesystem(Magic::BTRFS), Optional Function
            btrfs_dio_submit_io in btrfs | btrfs_submit_direct in btrfs, (_, _, offset: u64)
            => markers::on_direct_bio(k, offset);
        /// A filesystem submits a bio. This runs in the submitting task, before throttling, splitting
        /// and the addition of a partition's start, and stacking drivers pass their clones on without
        /// it.
        BioSubmitted: Always, Required Function submit_bio, (bio: Trusted<Bio>)
            => bios::on_submit(k, bio);

        /// A `sync` has taken its last step, or the one before.
        DevicesSynced: Instead(Probe::Call(CallKind::SyncAll)), Optional Exit sync_bdevs, (waits: u8)
            => sync::on_devices_synced(k, waits != 0);
        /// A `sync` may be taking its first step.
        WakingFlushers: Instead(Probe::Call(CallKind::SyncAll)), Optional Function
            wakeup_flusher_threads, (reason: u32) => sync::on_waking_flushers(k, reason);
        /// A sync waits for ext4's journal.
        Jbd2Awaited: Filesystem(Magic::EXT), Optional Function jbd2_log_wait_commit in jbd2, (_, _)
            => markers::on_journal_wait(k);
        /// A sync waits for XFS's log.
        XfsLogAwaited: Filesystem(Magic::XFS), Optional Function
            xfs_log_force_seq in xfs | xfs_log_force in xfs, () => markers::on_journal_wait(k);
        /// A file on an overlay has been copied up. Its handler is the file tree's.
        CopiedUp: Overlay, Required Function ovl_inode_update in overlay,
            (overlay: Trusted<Inode>, upper: Trusted<Dentry>);

        /// The walk along a path has reached its file.
        WalkCompleted: Metadata, Wanted Function complete_walk, (walk: Ptr<Nameidata>)
            => lookups::on_completed(k, walk);
        /// The walk along a path is over, however it has gone.
        WalkTerminated: Metadata, Wanted Function terminate_walk, (walk: Ptr<Nameidata>)
            => lookups::on_terminated(k, walk);
        /// An attempt to lock a file is over.
        LockAttempted: Metadata, Optional Tracepoint posix_lock_inode | flock_lock_inode,
            (_, request: Ptr<FileLock>, result: u32) => file_locks::on_attempt(k, request, result);

        /// A task is woken.
        TaskWoken: Waits, Required Tracepoint sched_waking, (task: Trusted<Task>)
            => waits::on_waking(k, task);
        /// A CPU goes from one task to another.
        TaskSwitched: Waits, Required Tracepoint sched_switch,
            (preempted: u8, running: Trusted<Task>, next: Trusted<Task>, state: u32)
            => waits::on_switch(k, preempted != 0, [running, next], state);
        /// A task stops waiting for a lock.
        ContentionEnded: Waits, Required Tracepoint contention_end, (lock: Ptr<Void>, error: u32)
            => waits::on_contention_end(k, lock, error);
        /// A task finds a lock taken.
        ContentionBegun: Waits, Required Tracepoint contention_begin, (lock: Ptr<Void>, flags: u32)
            => waits::on_contention(k, lock, ContentionFlags::from_bits(flags));
        /// A filesystem is about to be frozen.
        Frozen: Waits, Required Function freeze_super, (superblock: Ptr<SuperBlock>, _, _)
            => waits::on_freeze(k, superblock);
        /// A cgroup's `io.max` holds a bio back.
        BioThrottled: Waits, Optional Function throtl_add_bio_tg, (bio: Trusted<Bio>, _, _)
            => requests::on_throttled(k, bio);

        /// A result is posted.
        UringComplete: Uring, Required Tracepoint io_uring_complete,
            (ring: Ptr<IoRingCtx>, request: Ptr<IoKiocb>, _) => uring::on_complete(k, ring, request);
        /// A result finds the completion queue full.
        UringOverflow: Uring, Required Tracepoint io_uring_cqe_overflow,
            (ring: Ptr<IoRingCtx>, user_data: u64, result: u32, _, _)
            => uring::on_ring(k, Step::Overflow, ring, result, user_data);
        /// A thread waits for results.
        UringWait: Uring, Required Tracepoint io_uring_cqring_wait, (ring: Ptr<IoRingCtx>, count: u32)
            => uring::on_ring(k, Step::Wait, ring, count, 0);
        /// A ring has been made.
        UringCreate: Uring, Required Tracepoint io_uring_create, (_, ring: Ptr<IoRingCtx>, _, _, _)
            => uring::on_ring(k, Step::Create, ring, 0, 0);
        /// A request waits for those before it.
        UringDefer: Uring, Required Tracepoint io_uring_defer, (request: Ptr<IoKiocb>)
            => uring::on_request(k, Step::Defer, request, 0);
        /// A request is cancelled because the one before it has failed.
        UringFailLink: Uring, Required Tracepoint io_uring_fail_link, (_, request: Ptr<IoKiocb>)
            => uring::on_request(k, Step::FailLink, request, 0);
        /// A request's descriptor is looked up.
        UringFileGet: Uring, Required Tracepoint io_uring_file_get, (request: Ptr<IoKiocb>, fd: u32)
            => uring::on_request(k, Step::FileGet, request, fd);
        /// A request is linked behind another.
        UringLink: Uring, Required Tracepoint io_uring_link,
            (request: Ptr<IoKiocb>, target: Ptr<IoKiocb>) => uring::on_link(k, request, target);
        /// A thread has done a ring's deferred work.
        UringLocalWork: Uring, Required Tracepoint io_uring_local_work_run,
            (ring: Ptr<IoRingCtx>, count: u32, _) => uring::on_ring(k, Step::LocalWork, ring, count, 0);
        /// A request waits for its file to be ready.
        UringPollArm: Uring, Required Tracepoint io_uring_poll_arm, (request: Ptr<IoKiocb>, _, _)
            => uring::on_request(k, Step::PollArm, request, 0);
        /// A request is left to a worker.
        UringQueueWork: Uring, Required Tracepoint io_uring_queue_async_work,
            (request: Ptr<IoKiocb>, _) => uring::on_request(k, Step::QueueWork, request, 0);
        /// Something has been registered with a ring.
        UringRegistered: Uring, Required Tracepoint io_uring_register,
            (ring: Ptr<IoRingCtx>, _, _, _, result: u32)
            => uring::on_ring(k, Step::Registered, ring, result, 0);
        /// A request is refused.
        UringFailed: Uring, Required Tracepoint io_uring_req_failed,
            (_, request: Ptr<IoKiocb>, error: u32) => uring::on_request(k, Step::Failed, request, error);
        /// A write has to be continued.
        UringShortWrite: Uring, Required Tracepoint io_uring_short_write,
            (ring: Ptr<IoRingCtx>, _, _, written: u64)
            => uring::on_ring(k, Step::ShortWrite, ring, 0, written);
        /// A request's file is ready.
        UringTaskAdd: Uring, Required Tracepoint io_uring_task_add, (request: Ptr<IoKiocb>, _)
            => uring::on_request(k, Step::TaskAdd, request, 0);
        /// A thread has done the work that was queued for it.
        UringTaskWork: Uring, Required Tracepoint io_uring_task_work_run, (_, count: u32)
            => uring::on_ring(k, Step::TaskWork, Ptr::NULL, count, 0);
        /// A request is submitted.
        UringSubmit: Uring, Required Tracepoint io_uring_submit_req | io_uring_submit_sqe,
            (request: Ptr<IoKiocb>) => uring::on_request(k, Step::Submit, request, 0);
        /// One of the functions of the next five rows returns.
        UringLeave: Uring, Required Exit io_submit_sqes | io_wq_submit_work
            | sys_io_uring_setup | sys_io_uring_register | sys_io_uring_enter,
            () => uring::on_ring(k, Step::Leave, Ptr::NULL, 0, arguments.result().unwrap_or(0));
        /// A batch of requests is about to be submitted.
        UringBatch: Uring, Required Function io_submit_sqes, (ring: Ptr<IoRingCtx>, _)
            => uring::on_ring(k, Step::Batch, ring, 0, 0);
        /// A worker takes up a request.
        UringWork: Uring, Required Function io_wq_submit_work, (work: Ptr<IoWqWork>)
            => uring::on_work(k, work);
        /// `io_uring_setup` is called.
        UringSetup: Uring, Required Function sys_io_uring_setup, ()
            => uring::on_ring(k, Step::Setup, Ptr::NULL, 0, 0);
        /// `io_uring_register` is called.
        UringRegister: Uring, Required Function sys_io_uring_register, ()
            => uring::on_ring(k, Step::Register, Ptr::NULL, 0, 0);
        /// `io_uring_enter` is called.
        UringEnter: Uring, Required Function sys_io_uring_enter, ()
            => uring::on_ring(k, Step::Enter, Ptr::NULL, 0, 0);
    }

    // The USER level needs these besides its uprobes.
    user {
        /// A thread exits.
        ThreadExited: Tracepoint sched_process_exit, () => user::on_stack_gone(k);
        /// A thread runs another program.
        ProgramReplaced: Tracepoint sched_process_exec, () => user::on_stack_gone(k);
        /// A thread makes a system call.
        SystemCalled: Tracepoint sys_enter, (registers: Ptr<PtRegs>, _)
            => user::on_system_call(k, registers);
    }
}
