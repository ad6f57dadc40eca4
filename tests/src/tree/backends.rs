//! What is one backend's own: how it starts and fails, and that it agrees with the other.

use crate::support::{
    MIB,
    backend::{Backend, Stopped, backend},
    disk::Device,
    eventually,
    files::{self, SHARED, file, file_in},
    fio, hooked, kernel,
    shell::{Background, Undo, fails, run, sh},
    trace::{Trace, caveats, record},
    trials,
    watch::{Line, Watch, sorted},
};
use libtest_mimic::Trial;
use serde_json::Value;
use std::fs;

pub(super) fn trials() -> Vec<Trial> {
    let mut trials = trials![the_doctor_tries_each_hook];
    match backend() {
        Backend::Module => {
            trials.extend(trials![both_backends_agree_line_for_line, blind_spots_are_announced]);
        }
        Backend::Bpf => trials.extend(trials![
            a_second_server_is_refused,
            a_killed_server_leaves_nothing_attached,
            a_server_that_falls_behind_counts_what_it_loses,
            what_the_machine_lacks_is_named,
            memory_is_read_without_the_helper_from_linux_6_2_on,
            an_old_version_and_a_missing_function_do_not_stop_a_recording,
        ]),
    }
    trials
}

/// This cannot be undone, so it comes last.
pub(crate) fn last_trials() -> Vec<Trial> {
    if backend() == Backend::Bpf { trials![lockdown_is_named] } else { Vec::new() }
}

/// The id of an eBPF program at the entry of reads. The kernel may name it after its function.
fn read_program() -> Option<String> {
    let is_it = |line: &&str| {
        ["enter_read ", "around_read ", "name Read "].iter().any(|it| line.contains(it))
    };
    Some(sh!("bpftool prog").lines().find(is_it)?.split(':').next()?.into())
}

fn memory_is_read_without_the_helper_from_linux_6_2_on() {
    let _watch = Watch::add(&file(1));
    let code = sh!("bpftool prog dump xlated id {}", read_program().unwrap());
    let is_heading = |line: &str| !line.starts_with(';') && line.ends_with("):");
    let lines = code.lines().skip_while(|line| !(is_heading(line) && line.contains(" read_u64(")));
    let body: Vec<_> = lines.skip(1).take_while(|line| !is_heading(line)).collect();
    assert!(!body.is_empty(), "{code}");
    let calls_helper = body.iter().any(|line| line.contains("call bpf_probe_read_kernel"));
    assert_eq!(calls_helper, kernel() == "6.1", "{body:#?}");
}

fn the_doctor_tries_each_hook() {
    let name = backend().name();
    let said = sh!("iotracectl doctor --backend {name} --directory {SHARED} --json");
    let report: Value = serde_json::from_str(&said).unwrap();
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.len() > 25 && checks.iter().all(|check| check["status"] == "ok"), "{said}");
    assert_eq!(report["working"][0], name);
    assert_eq!(sh!("ls -A {SHARED} | grep -c iotracer || true"), "0");
}

fn both_backends_agree_line_for_line() {
    Backend::Bpf.start(None);
    let _stop = Undo("kill $(cat /run/iotracer.pid); flock /run/iotracer.pid true".into());
    let path = file(4 * MIB);
    let [module, bpf] = [Backend::Module, Backend::Bpf].map(|one| Watch::on(one, &path, 65536));
    let jobs = ["psync", "libaio", "io_uring"].map(|engine| {
        [0, 1].map(|direct| {
            let options = "--rw=randrw --bsrange=4k-32k --iodepth=8 --end_fsync=1";
            (&*path, format!("--ioengine={engine} --direct={direct} {options}"))
        })
    });
    let done: usize = fio::run(jobs.as_flattened()).iter().map(Vec::len).sum();

    // Each reads the clock itself, so two threads' lines can be in either order.
    let timeless = |watch: &Watch| {
        let mut lines = watch.lines();
        lines.iter_mut().for_each(|line| line.time_ns = 0);
        lines.sort_by_key(|line| (line.pid, line.comm.clone()));
        let bios =
            lines.iter().filter(|line| line.blk).map(|l| (l.access(), l.comm.clone(), l.pid));
        (sorted(bios.collect()), lines.into_iter().filter(|line| !line.blk).collect::<Vec<Line>>())
    };
    let (bios, calls) = timeless(&module);
    assert!(calls.len() == done && bios.len() > done / 2);
    assert_eq!((bios, calls), timeless(&bpf));
    assert_eq!(sh!("iotracectl list --json | grep -c {path}"), "1");
}

fn a_second_server_is_refused() {
    let watch = Watch::add(&file(0));
    fails(1, "already being served", "iotracectl serve");
    fails(1, "already being served", "iotracectl serve --daemon");
    assert_eq!(watch.control()[0], 1);
}

fn a_killed_server_leaves_nothing_attached() {
    let path = file(MIB);
    let watch = Watch::add(&path);
    let stop = files::unique("/tmp/stop");
    let mut reader = Background::start(&format!(
        "until [ -e {stop} ]; do cmp {path} {path}; head -c1 {path} > /dev/null; done"
    ));
    eventually("there is I/O", || watch.stat("seen") > 0);
    assert!(hooked().contains("ext4") && read_program().is_some());
    sh!("kill -9 $(cat /run/iotracer.pid); flock /run/iotracer.pid true");
    eventually("the hooks are gone", || !hooked().contains("ext4"));
    eventually("the programs are gone", || read_program().is_none());
    fs::write(stop, "").unwrap();
    assert_eq!(reader.wait(), Some(0));

    fails(1, "has died", "iotracectl list");
    let mut server = Background::start("exec iotracectl serve 2> /dev/null");
    eventually("it serves again", || backend().is_running());
    assert_eq!(backend().listing(), [""; 0]);
    sh!("kill $(cat /run/iotracer.pid)");
    assert_eq!(server.wait(), Some(0));
    assert!(!sh!("cat /proc/mounts").contains("iotracer"));
}

fn a_server_that_falls_behind_counts_what_it_loses() {
    const READS: u64 = 100_000;
    let path = file(1);
    let (watch, file) = (Watch::add(&path), files::open(&path, 0));
    files::read(&file, 0, 1);
    watch.send("reset");
    sh!("kill -STOP $(cat /run/iotracer.pid)");
    let resume = Undo("kill -CONT $(cat /run/iotracer.pid)".into());
    sh!(
        "taskset 1 python3 -c 'import os; f = os.open(\"{path}\", 0); [os.pread(f, 1, 0) for _ in range({READS})]'"
    );
    drop(resume);
    assert!(watch.stat("missed") > 0);
    assert_eq!(watch.stat("seen") + watch.stat("missed"), READS);
}

/// Checks that `script` fails with one line that has `words`.
fn is_refused(words: &str, script: &str) {
    let finished = run(script);
    assert_eq!((finished.status, finished.stderr.lines().count()), (1, 1), "{}", finished.stderr);
    assert!(finished.stderr.contains(words), "{}", finished.stderr);
    assert!(!backend().is_running());
}

fn what_the_machine_lacks_is_named() {
    let watch = Watch::add(&file(0));
    assert!(hooked().contains("ext4_file_write_iter"));
    drop(watch);
    let _stopped = Stopped::new();
    let serve = "iotracectl serve --daemon";
    is_refused("sudo", &format!("setpriv --reuid=65534 --regid=65534 --clear-groups {serve}"));
    let within = |change: &str| format!("unshare -m sh -ec '{change}; {serve}'");
    is_refused("no BTF", &within("mount -t tmpfs none /sys/kernel/btf"));
    sh!("python3 -c 'open(\"/tmp/btf\", \"wb\").write(
             open(\"/sys/kernel/btf/vmlinux\", \"rb\").read().replace(b\"ki_filp\", b\"ki_fil2\"))'");
    is_refused("kiocb.ki_filp", &within("mount --bind /tmp/btf /sys/kernel/btf/vmlinux"));
    // 7.3 does not let ftrace be switched off.
    if kernel() != "7.3" {
        eventually("ftrace is idle", || fs::write("/proc/sys/kernel/ftrace_enabled", "0").is_ok());
        let _undo = Undo("echo 1 > /proc/sys/kernel/ftrace_enabled".into());
        is_refused("ftrace_enabled=1", serve);
        fails(1, "no backend works", "iotracectl doctor");
    }
    assert!(!hooked().contains("submit_bio") && !hooked().contains("ext4_file_write_iter"));
}

fn an_old_version_and_a_missing_function_do_not_stop_a_recording() {
    let (path, trace) = (file(0), files::unique("/tmp/trace"));
    sh!("python3 -c 'open(\"/tmp/btf\", \"wb\").write(
             open(\"/sys/kernel/btf/vmlinux\", \"rb\").read().replace(b\"vfs_fallocate\", b\"vfs_fallocat2\"))'");
    sh!(
        "setarch --uname-2.6 unshare -m sh -ec 'mount --bind /tmp/btf /sys/kernel/btf/vmlinux
         {} -o {trace} {path} -- sh -c \"fallocate -l 1M {path}; echo >> {path}\"' 2>&1",
        record()
    );
    assert!(caveats(&trace).contains("no function vfs_fallocate"), "{}", caveats(&trace));
    let trace = Trace::export(&trace);
    assert_eq!(["fallocate", "write"].map(|op| trace.on(&path, "VFS", op).len()), [0, 1]);
}

fn lockdown_is_named() {
    let _stopped = Stopped::new();
    fs::write("/sys/kernel/security/lockdown", "confidentiality").unwrap();
    is_refused("lockdown", "iotracectl serve --daemon");
    is_refused(
        "lockdown",
        "unshare -m sh -ec 'umount /sys/kernel/security; iotracectl serve --daemon'",
    );
}

/// This asks nothing of a backend, and is slow, so it runs only once.
fn blind_spots_are_announced() {
    let warning =
        |path: &str| run(&format!("iotracectl add {path}; iotracectl remove {path}")).stderr;
    assert_eq!(warning(&file(0)), "");
    for (kind, option, word) in
        [("ext4", "data=journal", "journal"), ("btrfs", "compress=zstd", "compressed")]
    {
        let mount = Device::disk().format_with(kind, "", option);
        let said = warning(&file_in(&mount.path, "f", 0));
        assert!(said.contains("warning") && said.contains(word), "{said}");
    }
    let mount = Device::disk().format_with("ext4", "-O encrypt", "test_dummy_encryption");
    assert!(warning(&file_in(&mount.path, "f", 0)).contains("encrypted"));
}
