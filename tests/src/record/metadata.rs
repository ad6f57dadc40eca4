//! The calls of `--metadata`.

use crate::support::{
    files::{SHARED, directory, file_in, unique},
    shell::sh,
    trace::{Event, recorded, texts},
    trials,
};
use libtest_mimic::Trial;
use std::fs;

pub(super) fn trials() -> Vec<Trial> {
    trials![
        each_is_seen,
        failures_have_the_name_that_was_asked_for,
        a_cold_lookup_is_part_of_its_call,
        a_lock_names_its_holder,
        their_counts_are_those_of_strace
    ]
}

fn each_is_seen() {
    let directory = directory();
    let path = file_in(&directory, "f", 8192);
    let trace = recorded(|| {
        sh!("cd {directory}; python3 -Sc 'import os
f = os.open(\"f\", 0); os.stat(\"f\"); os.lseek(f, -2, 2); os.posix_fadvise(f, 0, 4096, 3)
os.setxattr(f, \"user.a\", b\"1\"); os.getxattr(f, \"user.a\"); os.listxattr(f); os.removexattr(f, \"user.a\")
os.link(\"f\", \"g\"); os.mkdir(\"d\")'");
    });
    let calls = trace.on(&path, "VFS", "");
    let ops = [
        "open",
        "stat",
        "lseek",
        "readahead",
        "setxattr",
        "getxattr",
        "listxattr",
        "removexattr",
        "link",
        "close",
    ];
    assert_eq!(texts(&calls, "op"), ops);
    assert_eq!(
        (calls[2].number("offset"), calls[8].text("new_path")),
        (8190, &*format!("{directory}/g"))
    );
    assert_eq!(trace.children(calls[3])[0].text("cause"), "readahead");
    assert_eq!(trace.on(&format!("{directory}/d"), "VFS", "mkdir").len(), 1);
}

fn failures_have_the_name_that_was_asked_for() {
    let (top, long) = (directory(), "a-long-name-".repeat(10));
    file_in(&top, "f", 0);
    let trace = recorded(|| {
        sh!("cd {top}; python3 -Sc 'import os
def attempt(call, *arguments):
    try: call(*arguments)
    except OSError: pass
attempt(os.open, \"{long}/b/c\", os.O_WRONLY); attempt(os.stat, \"{top}/./g\"); attempt(os.stat, \"f/g\")
attempt(os.open, \"f\", os.O_CREAT | os.O_EXCL); attempt(os.stat, \"/proc/missing\")
os.access(\"f\", os.R_OK); os.access(\"f\", os.X_OK); os.access(\"g\", os.F_OK)'");
    });
    let describe = |op| {
        let events =
            trace.all("VFS", op).into_iter().filter(|it| op == "access" || it.has("errno"));
        let own = events.filter(|it| it.text("comm") == "python3");
        let errno = |it: &Event| if it.has("errno") { it.number("errno") } else { 0 };
        Vec::from_iter(own.map(|it| format!("{} {}", it.text("path").replace(&top, ""), errno(it))))
    };
    assert_eq!(describe("open"), [&format!("/{long}/b/c 2"), "/f 17"]);
    assert_eq!(describe("stat"), ["/g 2", "/f/g 20"]);
    assert_eq!(describe("access"), ["/f 0", "/f 13", "/g 2"]);
}

fn a_cold_lookup_is_part_of_its_call() {
    let top = directory();
    // The journal keeps its blocks in memory until a freeze empties it.
    sh!("cd {top}; mkdir -p a/b c; touch a/b/f; fsfreeze -f {SHARED}; fsfreeze -u {SHARED}");
    let trace = recorded(|| {
        sh!("echo 3 > /proc/sys/vm/drop_caches; stat {top}/a/b/f; ! cat {top}/c/missing");
    });
    for (path, op) in [("a/b/f", "stat"), ("c/missing", "open")] {
        let call = trace.on(&format!("{top}/{path}"), "VFS", op)[0];
        let bios = trace.children(call);
        assert!(
            !bios.is_empty() && texts(&bios, "cause").iter().all(|it| *it == "metadata"),
            "{op}"
        );
        assert!(bios.iter().all(|bio| bio.number("time_ns") > call.number("time_ns")));
    }
}

fn a_lock_names_its_holder() {
    let path = file_in(&directory(), "f", 0);
    for (function, flags) in [("flock", "FLOCK|LOCK_EX"), ("lockf", "LOCK_EX")] {
        let trace = recorded(|| {
            sh!("python3 -Sc 'import fcntl, os, time
def lock():
    file = os.open(\"{path}\", os.O_RDWR); fcntl.{function}(file, fcntl.LOCK_EX); return file
held = lock()
for waiters in (1, 2):
    if os.fork() == 0: os.close(held); lock(); os._exit(0)
    while open(\"/proc/locks\").read().count(\"->\") < waiters: time.sleep(0.05)
time.sleep(0.2); fcntl.{function}(held, fcntl.LOCK_UN); os.wait(); os.wait()'");
        });
        let (locks, unlocks) = (trace.on(&path, "VFS", "lock"), trace.on(&path, "VFS", "unlock"));
        assert_eq!((texts(&locks, "flags"), unlocks.len()), (vec![flags; 3], 1));
        assert!(!locks[0].has("blocker_pid"));
        for waiter in &locks[1..] {
            assert_eq!(waiter.number("blocker_pid"), locks[0].number("pid"));
            assert_eq!(waiter.text("blocker_comm"), "python3");
            assert!(waiter.number("duration_ns") >= 200_000_000);
        }
    }
}

/// Each op, and the system calls that make it.
const SYSTEM_CALLS: [(&str, &[&str]); 15] = [
    ("access", &["access", "faccessat", "faccessat2"]),
    ("open", &["openat"]),
    ("stat", &["fstat", "newfstatat", "statx"]),
    ("read", &["read", "pread64"]),
    ("write", &["write"]),
    ("readdir", &["getdents64"]),
    ("mkdir", &["mkdir", "mkdirat"]),
    ("unlink", &["unlink", "unlinkat"]),
    ("rmdir", &["rmdir"]),
    ("symlink", &["symlink", "symlinkat"]),
    ("readlink", &["readlink", "readlinkat"]),
    ("chmod", &["chmod", "fchmod", "fchmodat", "fchmodat2"]),
    ("chown", &["fchown", "fchownat"]),
    ("utimes", &["utimensat"]),
    ("mmap", &["mmap"]),
];

/// The name of the system call in a line of `strace -y`, if it is on a file below `top`, which is the
/// working directory. Of those that fail, only opens, stats and `access` count.
fn system_call<'a>(line: &'a str, top: &str) -> Option<&'a str> {
    let (name, rest) = line.split_once('(')?;
    let is_elsewhere = rest.split('"').nth(1).is_some_and(|path| path.starts_with('/') && !path.starts_with(top))
            && !matches!(name, "read" | "write" | "symlinkat")
            // Without `fchmodat2`, the C library goes through this.
            && !rest.starts_with("\"/proc/self/fd/");
    let is_on_descriptor = name == "mmap" || rest.starts_with(|first: char| first.is_ascii_digit());
    let is_own = if is_on_descriptor { rest.contains(&format!("<{top}")) } else { !is_elsewhere };
    let may_fail = ["open", "stat", "access"].iter().any(|part| name.contains(part));
    let is_call = is_own && (may_fail || !line.contains(") = -1 ")) && !line.contains("O_PATH");
    is_call.then_some(if line.contains("AT_REMOVEDIR") { "rmdir" } else { name })
}

fn their_counts_are_those_of_strace() {
    let (top, source, calls) = (directory(), unique("/tmp/source"), unique("/tmp/calls"));
    sh!("mkdir -p {source}/tree; cd {source}/tree; cp -r /usr/include/linux/netfilter .
         ln -s netfilter link; git init -q; git add .
         git -c user.name=test -c user.email=test@localhost commit -qm files
         tar cf ../archive -C .. tree");
    let extract = format!("tar xf {source}/archive");
    let mut seen = [0; SYSTEM_CALLS.len()];
    for command in [&extract, "find tree -ls", "git -C tree status", "rm -r tree"] {
        let trace = recorded(|| drop(sh!("cd {top}; strace -qy -o {calls} {command}")));
        let (lines, program) = (fs::read_to_string(&calls).unwrap(), command.split(' ').next());
        for ((op, names), seen) in SYSTEM_CALLS.iter().zip(&mut seen) {
            let made = lines.lines().filter_map(|line| system_call(line, &top));
            let expected = made.filter(|name| names.contains(name)).count();
            let mut events = trace.all("VFS", op);
            let may_fail = matches!(*op, "open" | "stat" | "access");
            events.retain(|it| Some(it.text("comm")) == program && (may_fail || !it.has("errno")));
            events.retain(|event| event.text("path").starts_with(&top));
            assert_eq!(events.len(), expected, "{op} by {command}: {:?}", texts(&events, "path"));
            *seen += expected;
        }
    }
    assert!(!seen.contains(&0), "{seen:?}");
}
