//! Recording a command or a process, and the command line's refusals.

use crate::support::{
    backend::{Backend, backend},
    files::{self, directory, file, unique},
    shell::{Background, fails, run, sh},
    trace::{Event, Recorder, Trace, record, texts},
    trials,
};
use libtest_mimic::Trial;
use std::{fs, os::unix::fs::MetadataExt};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        sqlite_does_what_strace_says,
        a_process_is_followed_with_its_children,
        bad_arguments_change_nothing,
    ]
}

/// Also: no path, sudo's user, a PID namespace, the command's status, and the trace among the files.
fn sqlite_does_what_strace_says() {
    let (directory, log) = (directory(), unique("/tmp/strace"));
    let (trace, bystander) = (format!("{directory}/t"), file(1));
    let _others =
        Background::start(&format!("while sleep 0.5; do cat {bystander} > /dev/null; done"));
    let inserts = "insert into t values (randomblob(3000));".repeat(10);
    let script = format!(
        "strace -y -s0 -e pwrite64,write,fsync,fdatasync -o {log} sqlite3 db \"create table t(a); {inserts}\"; id -u; exit 3"
    );
    let finished = run(&format!(
        "cd {directory}; chmod 777 .; SUDO_UID=65534 SUDO_GID=65534 unshare -pf --mount-proc {} -o t -- sh -c '{script}'",
        record()
    ));
    assert_eq!((finished.status, &*finished.stdout), (3, "65534"), "{}", finished.stderr);
    assert!(finished.stderr.starts_with("Recording") && finished.stderr.contains("\nRecorded "));
    assert_eq!(fs::metadata(&trace).unwrap().uid(), 65534);

    // Such as `pwrite64(3</d/db>, ""..., 4096, 8192) = 4096`.
    let expected = sh!(
        r#"awk -F'[(<>,)= ]+' '/^pwrite/ {{ print "write", $3, $6, $7 }} /^f/ {{ print $1, $3 }}' {log}"#
    );
    let trace = Trace::export(&trace).complete();
    let is_its = |e: &&Event| e.text("level") == "VFS" && e.text("path").starts_with(&directory);
    let told = trace.events.iter().filter(is_its).filter_map(|event| {
        match (event.text("op"), event.text("path")) {
            ("write", path) => {
                Some(format!("write {path} {} {}", event.range().0, event.range().1))
            }
            (op @ ("fsync" | "fdatasync"), path) => Some(format!("{op} {path}")),
            _ => None,
        }
    });
    assert!(expected.lines().count() > 100);
    assert_eq!(told.collect::<Vec<_>>(), expected.lines().collect::<Vec<_>>());

    let paths = texts(&trace.events.iter().collect::<Vec<_>>(), "path");
    assert!(paths.contains(&"/usr/bin/sqlite3") && paths.contains(&&*log));
    assert!(
        !paths
            .iter()
            .any(|&path| path == bystander || path.starts_with("/proc") || path.ends_with("/t"))
    );
    let start = &trace.events[0];
    assert_eq!([start.text("host"), start.text("backend")], ["guest", backend().name()]);
    assert!(
        start.text("hooks").contains("ext4_file_write_iter")
            && start.text("kernel") == sh!("uname -r")
    );
}

/// Also: the tail is drained, and the recorder's own messages cause no more of them.
fn a_process_is_followed_with_its_children() {
    let (directory, go) = (directory(), unique("/tmp/go"));
    let path = format!("{directory}/f");
    sh!("mkfifo {go}");
    let mut process = Background::start(&format!(
        "echo $$ > {go}.pid; (read < {go}; echo a >> {path}) & wait; sh -c 'echo bb >> {path}'; echo ccc >> {path}"
    ));
    let pid = sh!("until [ -s {go}.pid ]; do sleep 0.1; done; cat {go}.pid");
    let mut recorder = Recorder::start(&format!("--pid {pid} {directory} /tmp --duration 10m"));
    files::write(&files::open(&path, libc::O_CREAT), 0, 9);
    fs::write(&go, "\n").unwrap();
    assert_eq!((process.wait(), recorder.process.wait()), (Some(0), Some(0)));
    let trace = Trace::export(&recorder.file).complete();
    let writes = trace.all("VFS", "write");
    assert_eq!(
        writes.iter().map(|write| write.range()).collect::<Vec<_>>(),
        [(9, 2), (11, 3), (14, 4)]
    );
    assert_eq!(writes[2].number("pid").to_string(), pid);
}

fn bad_arguments_change_nothing() {
    let (kept, output, record) = (file(5), unique("/tmp/never"), record());
    fails(1, "--force", &format!("{record} -o {kept} /mnt"));
    fails(1, "No such file", &format!("{record} -o {kept} --force /mnt/missing"));
    assert_eq!(fs::metadata(&kept).unwrap().len(), 5);
    let no_probe =
        if cfg!(target_arch = "x86_64") { "no function nothing" } else { "only in x86-64" };
    for (status, words, arguments) in [
        (2, "required", ""),
        (2, "--duration", "/mnt --duration soon"),
        (2, "no operation", "/mnt --op reed"),
        (1, "not a file", "/dev/null"),
        (1, "holds no data", "/proc"),
        (1, "at most 512 MiB", "/mnt --buffer 1G"),
        (1, "only 16,384", "$(yes /mnt | head -n 16385)"),
        (1, "no process", "--pid 4000000"),
        (1, "no user", "--run-as nemo -- true"),
        (1, no_probe, "--probe /usr/bin/fio:nothing -- true"),
    ] {
        fails(status, words, &format!("{record} -o {output} {arguments}"));
    }
    let scarce = "echo MemAvailable: 102400 kB > /tmp/scarce; mount -B /tmp/scarce /proc/meminfo";
    let both_sets = format!("unshare -m sh -c '{scarce}; {record} -o {output} /mnt --uring'");
    fails(1, "over half of the 100 MiB available", &both_sets);
    fails(1, "PID namespace", &format!("unshare -pf --mount-proc {record} -o {output} --pid 1"));
    fails(
        1,
        "sudo",
        &format!("setpriv --reuid=65534 --regid=65534 --clear-groups {record} -o {output} /mnt"),
    );
    if backend() == Backend::Bpf {
        fails(1, "insmod", &format!("iotracectl record --backend module -o {output} /mnt"));
    }
    assert!(!fs::exists(output).unwrap());
}
