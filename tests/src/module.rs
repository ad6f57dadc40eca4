//! What only the kernel module has: `/dev/iotracer`, and being unloaded.

use crate::support::{
    backend::{Backend, backend},
    files::file,
    shell::{fails, sh},
    trace::{Recorder, end_shared},
    trials,
};
use libtest_mimic::Trial;
use nix::sys::signal::Signal;
use std::{
    fs,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    ptr,
    time::{Duration, Instant},
};

pub(crate) fn trials() -> Vec<Trial> {
    match backend() {
        Backend::Module => trials![a_recording_keeps_the_module_loaded, closing_detaches_at_once],
        Backend::Bpf => Vec::new(),
    }
}

/// A descriptor of our own for a recorder's open `/dev/iotracer`.
fn device_of(recorder: &Recorder) -> OwnedFd {
    let owned = |result: libc::c_long| {
        assert!(result >= 0, "{}", std::io::Error::last_os_error());
        // SAFETY: It is only given what the calls below return, which is a new descriptor.
        unsafe { OwnedFd::from_raw_fd(result.try_into().unwrap()) }
    };
    let pid = recorder.process.id();
    let number = sh!("find /proc/{pid}/fd -lname /dev/iotracer -printf %f -quit");
    let number: i32 = number.parse().unwrap();
    // SAFETY: It takes only numbers.
    let process = owned(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) });
    // SAFETY: It takes only numbers, of which the first is an open descriptor.
    owned(unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), number, 0) })
}

fn kill(mut recorder: Recorder) {
    recorder.process.signal(Signal::SIGKILL);
    recorder.process.wait();
}

fn hooked_functions() -> usize {
    fs::read_to_string("/sys/kernel/tracing/enabled_functions").unwrap().lines().count()
}

fn a_recording_keeps_the_module_loaded() {
    end_shared();
    let recorder = Recorder::start(&file(0));
    fails(1, "in use", "rmmod iotracer");

    let device = device_of(&recorder);
    // SAFETY: The kernel chooses the place, and nothing reads the mapping.
    let mapping = unsafe {
        libc::mmap(ptr::null_mut(), 4096, libc::PROT_READ, libc::MAP_SHARED, device.as_raw_fd(), 0)
    };
    assert_ne!(mapping, libc::MAP_FAILED);
    drop(device);
    kill(recorder);
    fails(1, "in use", "rmmod iotracer");

    // SAFETY: This is the mapping made above, to which there is no reference.
    assert_eq!(unsafe { libc::munmap(mapping, 4096) }, 0);
    backend().stop();
}

fn closing_detaches_at_once() {
    end_shared();
    let before = hooked_functions();
    // The host can stop a guest's CPU for any time, so the quickest of a few counts.
    let mut times = Vec::new();
    let is_quick = (0..3).any(|_| {
        let recorder = Recorder::start(&format!("--metadata {}", file(0)));
        let device = device_of(&recorder);
        kill(recorder);
        assert!(hooked_functions() > before + 20);
        let start = Instant::now();
        drop(device);
        let time = start.elapsed();
        assert_eq!(hooked_functions(), before);
        times.push(time);
        time < Duration::from_secs(1)
    });
    print!("closed in {times:.2?}, ");
    assert!(is_quick, "closing took {times:?}");
}
