//! The calls of `--metadata`.

use crate::support::{
    files::{directory, file_in, unique},
    shell::sh,
    trace::{recorded, texts},
    trials,
};
use libtest_mimic::Trial;
use std::fs;

pub(super) fn trials() -> Vec<Trial> {
    trials![each_is_seen, their_counts_are_those_of_strace]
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

/// Each op, and the system calls that make it.
const SYSTEM_CALLS: [(&str, &[&str]); 14] = [
    ("open", &["openat"]),
    ("stat", &["fstat", "newfstatat", "statx"]),
    ("read", &["read"]),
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

/// The name of the system call in a line of `strace -y`, if it has succeeded on a file below `top`,
/// which is the working directory.
fn system_call<'a>(line: &'a str, top: &str) -> Option<&'a str> {
    let (name, rest) = line.split_once('(')?;
    let is_elsewhere =
        rest.split('"').nth(1).is_some_and(|path| path.starts_with('/') && !path.starts_with(top))
            && !matches!(name, "read" | "write" | "symlinkat");
    let is_on_descriptor = name == "mmap" || rest.starts_with(|first: char| first.is_ascii_digit());
    let is_own = if is_on_descriptor { rest.contains(&format!("<{top}")) } else { !is_elsewhere };
    let is_call = is_own && !line.contains(") = -1 ") && !line.contains("O_PATH");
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
            events.retain(|event| Some(event.text("comm")) == program && !event.has("errno"));
            events.retain(|event| event.text("path").starts_with(&top));
            assert_eq!(events.len(), expected, "{op} by {command}: {:?}", texts(&events, "path"));
            *seen += expected;
        }
    }
    assert!(!seen.contains(&0), "{seen:?}");
}
