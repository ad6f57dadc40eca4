//! What `/proc` says of a thread that has been asleep for long.

use crate::processes;
use iotracer_common::abi::PidTgid;
use iotracer_trace::Op;
use std::{
    ffi::{CStr, OsStr},
    fs::{self, File},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

/// Which of a system call's arguments name its file.
#[derive(Clone, Copy)]
enum Operand {
    /// This one is a descriptor.
    Descriptor(usize),
    /// The first is a path.
    Path,
    /// The first is a directory's descriptor, and the second a path from there.
    PathAt,
}

use Operand::{Descriptor, PathAt};

/// The system calls that can wait before they reach a hook.
const SYSTEM_CALLS: &[(libc::c_long, Op, Operand)] = &[
    (libc::SYS_write, Op::Write, Descriptor(0)),
    (libc::SYS_writev, Op::Write, Descriptor(0)),
    (libc::SYS_pwrite64, Op::Write, Descriptor(0)),
    (libc::SYS_pwritev, Op::Write, Descriptor(0)),
    (libc::SYS_pwritev2, Op::Write, Descriptor(0)),
    (libc::SYS_sendfile, Op::Write, Descriptor(0)),
    (libc::SYS_splice, Op::Write, Descriptor(2)),
    (libc::SYS_copy_file_range, Op::Write, Descriptor(2)),
    (libc::SYS_ftruncate, Op::Truncate, Descriptor(0)),
    (libc::SYS_truncate, Op::Truncate, Operand::Path),
    (libc::SYS_openat, Op::Open, PathAt),
    (libc::SYS_openat2, Op::Open, PathAt),
    (libc::SYS_unlinkat, Op::Unlink, PathAt),
    (libc::SYS_renameat, Op::Rename, PathAt),
    (libc::SYS_renameat2, Op::Rename, PathAt),
    (libc::SYS_linkat, Op::Link, PathAt),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, Op::Open, Operand::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, Op::Open, Operand::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, Op::Unlink, Operand::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, Op::Rename, Operand::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, Op::Link, Operand::Path),
];

fn directory_of(thread: PidTgid) -> Option<PathBuf> {
    let path = || format!("/proc/{}/task/{}", thread.tgid(), thread.tid()).into();
    processes::is_in_initial_namespace().then(path)
}

/// The kernel's functions that a thread is sleeping in, the innermost first.
pub(crate) fn kernel_stack(thread: PidTgid) -> Option<Vec<String>> {
    let stack = fs::read_to_string(directory_of(thread)?.join("stack")).ok()?;
    let function = |line: &str| Some(line.split([' ', '+']).nth(1)?.to_owned());
    Some(stack.lines().filter_map(function).collect())
}

/// What a thread is sleeping to do to a file, and that file's path.
pub(crate) fn blocked_call(thread: PidTgid) -> Option<(Op, PathBuf)> {
    let directory = directory_of(thread)?;
    let (op, path) = parse_call(&directory, &fs::read_to_string(directory.join("syscall")).ok()?)?;
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    if identity(&directory.join("root")) == identity("/".as_ref()) {
        return Some((op, path));
    }
    let root = PathBuf::from(format!("/proc/{}/root", thread.tgid()));
    Some((op, root.iter().chain(path.iter().skip(1)).collect()))
}

/// `call` is the number of a system call, and then its arguments.
fn parse_call(directory: &Path, call: &str) -> Option<(Op, PathBuf)> {
    let number: libc::c_long = call.split(' ').next()?.parse().ok()?;
    let &(_, op, operand) = SYSTEM_CALLS.iter().find(|call| call.0 == number)?;
    let argument = |index: usize| {
        u64::from_str_radix(call.split(' ').nth(1 + index)?.strip_prefix("0x")?, 16).ok()
    };
    let link = |descriptor: i32| match descriptor {
        libc::AT_FDCWD => fs::read_link(directory.join("cwd")).ok(),
        _ => fs::read_link(directory.join(format!("fd/{descriptor}"))).ok(),
    };
    let (start, address) = match operand {
        Descriptor(index) => return Some((op, link(argument(index)? as i32)?)),
        Operand::Path => (libc::AT_FDCWD, argument(0)?),
        PathAt => (argument(0)? as i32, argument(1)?),
    };
    // The kernel has just read the name, so that is in memory. The next page may have to be read in.
    let (memory, mut name) = (File::open(directory.join("mem")).ok()?, Vec::new());
    while !name.contains(&0) && name.len() < libc::PATH_MAX as usize {
        let (at, mut piece) = (address.checked_add(name.len() as u64)?, [0; 256]);
        let piece = &mut piece[at as usize % 256..];
        memory.read_exact_at(piece, at).ok()?;
        name.extend_from_slice(piece);
    }
    let name = OsStr::from_bytes(CStr::from_bytes_until_nul(&name).ok()?.to_bytes());
    Some((op, link(start).unwrap_or_default().join(name).components().collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsRawFd;

    #[test]
    fn a_calls_file_is_its_descriptors_or_its_path_from_there() {
        let (top, name) = (File::open("/usr").unwrap(), c"./lib/x");
        let parse = |number, first: i32| {
            let call = format!("{number} {first:#x} {:p} 0x0", name.as_ptr());
            parse_call("/proc/self".as_ref(), &call)
        };
        assert_eq!(parse(libc::SYS_write, top.as_raw_fd()), Some((Op::Write, "/usr".into())));
        assert_eq!(
            parse(libc::SYS_unlinkat, top.as_raw_fd()),
            Some((Op::Unlink, "/usr/lib/x".into()))
        );
        let here = std::env::current_dir().unwrap().join("lib/x");
        assert_eq!(parse(libc::SYS_openat, libc::AT_FDCWD), Some((Op::Open, here)));
        assert_eq!(parse(libc::SYS_getpid, 0), None);
    }
}
