//! What only the kernel module has: `/dev/iotracer`, redirected functions, and being unloaded.

use crate::support::{
    backend::{Backend, backend},
    disk::Device,
    eventually,
    files::{self, file},
    hooked,
    shell::{Background, Undo, fails, run, sh},
    trace::{Recorder, end_shared},
    trials,
};
use libtest_mimic::Trial;
use nix::sys::signal::Signal;
use std::{
    fs,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    process, ptr, thread,
    time::{Duration, Instant},
};

pub(crate) fn trials() -> Vec<Trial> {
    match backend() {
        Backend::Module => {
            let mut all = trials![a_recording_keeps_the_module_loaded, closing_detaches_at_once];
            let redirecting = trials![
                a_redirected_function_is_shared_with_other_tracers,
                a_call_that_hangs_outlasts_its_recording
            ];
            let reason = if can_redirect() { "" } else { "only x86-64 without IBT redirects" };
            all.extend(
                redirecting
                    .into_iter()
                    .map(|it| it.with_kind(reason).with_ignored_flag(!can_redirect())),
            );
            all
        }
        Backend::Bpf => Vec::new(),
    }
}

fn can_redirect() -> bool {
    cfg!(target_arch = "x86_64") && !fs::read_to_string("/proc/cpuinfo").unwrap().contains(" ibt ")
}

/// Whether ftrace says that somebody may change where ext4's reads go.
fn is_redirected() -> bool {
    hooked().lines().any(|line| line.starts_with("ext4_file_read_iter ") && line.contains(" I "))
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
    hooked().lines().count()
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

/// Starts bpftrace, which counts the entries and returns of a file's reads into the file that is given back.
fn count_reads(path: &str) -> (Background, String) {
    let (output, inode) = (files::unique("/tmp/counts"), fs::metadata(path).unwrap().ino());
    let probe = format!("ext4:ext4_file_read_iter /args.iocb->ki_filp->f_inode->i_ino == {inode}/");
    let process = Background::start(&format!(
        "exec bpftrace -o {output} -e 'fentry:{probe} {{ @entries = count() }} fexit:{probe} {{ @bytes = sum(retval) }}
         interval:ms:100 {{ print(1) }}'"
    ));
    eventually("bpftrace runs", || {
        fs::read_to_string(&output).is_ok_and(|it| it.contains("\n1\n"))
    });
    (process, output)
}

/// The first recording redirects, the second has an fprobe, and bpftrace has a trampoline that calls the
/// function's body itself.
fn a_redirected_function_is_shared_with_other_tracers() {
    end_shared();
    for is_bpftrace_first in [true, false] {
        eventually("no other recording is left", || !is_redirected());
        let path = file(4096);
        let early = is_bpftrace_first.then(|| count_reads(&path));
        let recorders = [Recorder::start(&path), Recorder::start(&path)];
        let (mut bpftrace, output) = early.unwrap_or_else(|| count_reads(&path));
        assert!(is_redirected());
        let open = files::open(&path, 0);
        (1..=10).for_each(|size| assert_eq!(files::read(&open, 7, size), size));
        for recorder in recorders {
            let trace = recorder.stop();
            let reads: Vec<_> =
                trace.on(&path, "VFS", "read").iter().map(|it| it.range()).collect();
            assert_eq!(reads, Vec::from_iter((1..=10).map(|size| (7, size))));
        }
        files::read(&open, 0, 100);
        bpftrace.signal(Signal::SIGINT);
        bpftrace.wait();
        let counts = fs::read_to_string(output).unwrap();
        assert!(counts.contains("@entries: 11\n") && counts.contains("@bytes: 155\n"), "{counts}");
    }
}

fn a_call_that_hangs_outlasts_its_recording() {
    end_shared();
    eventually("no other recording is left", || !is_redirected());
    let mount = Device::linear().format("ext4");
    let path = files::file_in(&mount.path, "f", 8192);
    let (recorder, open) = (Recorder::start(&path), files::open(&path, libc::O_DIRECT));
    files::read(&open, 0, 4096);
    sh!("dmsetup suspend --nolockfs {}", mount.device.path);
    thread::scope(|scope| {
        let resume = Undo(format!("dmsetup resume {}", mount.device.path));
        let read = scope.spawn(|| files::read(&open, 4096, 4096));
        eventually("the read hangs", || {
            sh!("cat /proc/{}/task/*/stack", process::id()).contains("[iotracer]")
        });
        recorder.interrupt();
        assert!(!is_redirected());
        fails(1, "in use", "rmmod iotracer");
        // This takes over the wrapper that the read is in.
        let next = Recorder::start(&path);
        drop(resume);
        assert_eq!(read.join().unwrap(), 4096);
        assert!(next.stop().on(&path, "VFS", "read").is_empty());
    });
    eventually("the module unloads", || run("rmmod iotracer").status == 0);
}
