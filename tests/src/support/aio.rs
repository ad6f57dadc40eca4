//! Asynchronous I/O by hand, for what fio cannot be made to do.

use super::files::Buffer;
use io_uring::{IoUring, opcode, types::Fd};
use std::{fs::File, os::fd::AsRawFd};

/// Submits all `(type, offset, size)` at once through io_uring, and returns their results in order.
pub(crate) fn uring(file: &File, accesses: &[(char, u64, u64)], flags: i32) -> Vec<i32> {
    let mut ring = IoUring::new(accesses.len() as u32).unwrap();
    // Several workers would preempt each other in the hooks, which the kernel then skips.
    ring.submitter().register_iowq_max_workers(&mut [1, 1]).unwrap();
    let mut buffers: Vec<_> = accesses.iter().map(|access| Buffer::new(access.2)).collect();
    for (index, (&(kind, offset, size), buffer)) in accesses.iter().zip(&mut buffers).enumerate() {
        let (fd, data, size) = (Fd(file.as_raw_fd()), buffer.as_mut_ptr(), size as u32);
        let entry = match kind {
            'R' => opcode::Read::new(fd, data, size).offset(offset).rw_flags(flags).build(),
            _ => opcode::Write::new(fd, data, size).offset(offset).rw_flags(flags).build(),
        };
        // SAFETY: The buffers outlive the requests, which are all waited for.
        unsafe { ring.submission().push(&entry.user_data(index as u64)) }.unwrap();
    }
    let mut results = Vec::new();
    while results.len() < accesses.len() {
        ring.submit_and_wait(1).unwrap();
        results.extend(ring.completion().map(|entry| (entry.user_data(), entry.result())));
    }
    results.sort_unstable();
    results.into_iter().map(|(_, result)| result).collect()
}

/// Submits `count` reads of the first 4 KiB through Linux AIO, calls `in_flight`, and waits for them.
pub(crate) fn flood(file: &File, count: usize, in_flight: impl FnOnce()) {
    let mut buffer = Buffer::new(4096);
    let mut context: libc::c_ulong = 0;
    let mut events = vec![[0i64; 4]; count];
    // SAFETY: The calls get valid structures, and the buffer outlives the reads.
    unsafe {
        assert_eq!(libc::syscall(libc::SYS_io_setup, count, &raw mut context), 0);
        let mut read: libc::iocb = std::mem::zeroed();
        read.aio_fildes = file.as_raw_fd().cast_unsigned();
        (read.aio_buf, read.aio_nbytes) = (buffer.as_mut_ptr() as u64, 4096);
        let reads = vec![&raw const read; count];
        let submitted = libc::syscall(libc::SYS_io_submit, context, count, reads.as_ptr());
        in_flight();
        assert_eq!(submitted, count as i64);
        let ended =
            libc::syscall(libc::SYS_io_getevents, context, count, count, events.as_mut_ptr(), 0);
        assert_eq!(ended, count as i64);
        libc::syscall(libc::SYS_io_destroy, context);
    }
    assert!(events.iter().all(|event| event[2] == 4096));
}
