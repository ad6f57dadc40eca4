//! `iotracectl`'s commands for the tree.

use crate::support::{
    backend::backend,
    disk::Device,
    eventually,
    files::{self, directory, file, file_in, unique},
    shell::{Background, Undo, fails, run, sh},
    trials,
    watch::Watch,
};
use libtest_mimic::Trial;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::{fs, thread};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        commands_go_by_path,
        any_name_can_be_watched,
        failures_name_their_cause,
        log_filters_and_converts,
        follow_prints_until_the_watch_goes,
        follow_refuses_to_feed_itself,
        adding_again_warns_of_what_stays,
        a_replaced_file_is_warned_of,
        a_log_in_its_tree_may_be_empty_and_counts_losses_once,
        top_leads_with_what_hangs,
        an_export_is_whole_or_absent_without_nameless_files,
    ]
}

fn list() -> Value {
    serde_json::from_str::<Value>(&sh!("iotracectl list --json")).unwrap()["watches"].take()
}

fn commands_go_by_path() {
    let (first, second, name) = (file(0), file(0), backend().name());
    sh!(
        "iotracectl --backend {name} add {first}; iotracectl add {second} --max-events 3 --backend {name}"
    );
    let watch = Watch::newest(backend(), &second);
    sh!("cd $(dirname {second}); echo 1 >> f; iotracectl stop f; echo 2 >> f; mv f g");
    let listed = list();
    assert_eq!((&listed[1]["paths"], &listed[1]["max_events"]), (&json!([first]), &json!(65536)));
    assert_eq!((&listed[2]["enabled"], &listed[2]["nb_events"]), (&json!(false), &json!(1)));
    assert!(sh!("iotracectl list").contains(&format!("{}  ", watch.id)));

    let t0 = watch.control()[1];
    sh!("cd $(dirname {second}); iotracectl start g; iotracectl reset f");
    assert_eq!(watch.control(), [1, t0, 3, 0]);
    sh!("iotracectl reset --time {first} {second}");
    assert!(watch.control()[1] > t0);
    sh!("iotracectl remove {first} {second}");
    assert_eq!(backend().listing(), [""; 0]);
}

fn any_name_can_be_watched() {
    let directory = directory();
    for name in ["log 123", "=cmd()", "<script>", "trailing ", "two\nlines"] {
        let path = file_in(&directory, name, 0);
        let log = sh!("iotracectl add '{path}'; echo x >> '{path}'; rm '{path}'
                       iotracectl log '{path}' --level vfs; iotracectl remove '{path}'");
        assert!(log.contains(";W;0;2;VFS;bash;"), "{name}: {log}");
    }
    assert_eq!(backend().listing(), [""; 0]);
}

fn failures_name_their_cause() {
    let path = file(0);
    fails(1, "No such file", &format!("iotracectl add {path} {path}.missing"));
    fails(1, "is a directory", "iotracectl add /mnt");
    fails(1, "not a regular file", "iotracectl add /dev/null");
    fails(2, "--max-events", &format!("iotracectl add {path} --max-events 0"));
    for command in ["remove", "start", "stop", "reset", "log"] {
        fails(1, "is not watched", &format!("iotracectl {command} {path}"));
    }
    assert_eq!(backend().listing(), [""; 0]);
}

fn log_filters_and_converts() {
    let path = file(4096);
    let watch = Watch::add(&path);
    sh!("printf '=a,\"b' > /proc/self/comm; read -rn1 < {path}");
    assert_eq!(sh!("iotracectl log {path}"), watch.read("log").trim_end());
    let [call, bio] = &watch.lines()[..] else { panic!("{:?}", watch.lines()) };

    let csv = sh!("iotracectl log {path} --level blk --format csv | cut -d, -f2-");
    let row = format!("R,{},4096,BLK,\"\\075a,\"\"b\",{}", bio.address, bio.pid);
    assert_eq!(csv, format!("type,address,size,level,comm,pid\n{row}"));

    let line: Value =
        serde_json::from_str(&sh!("iotracectl log {path} --level vfs --format jsonl")).unwrap();
    assert_eq!((&line["time_ns"], &line["size"]), (&json!(call.time_ns), &json!(call.size)));
    assert_eq!((&line["comm"], &line["level"]), (&json!("=a,\"b"), &json!("VFS")));

    let report = sh!("iotracectl report --json {}", watch.file("log"));
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["files"][0]["path"], json!(path));

    let file = files::open(&path, 0);
    (0..5000).for_each(|_| assert_eq!(files::read(&file, 0, 1), 1));
    let closed = run(&format!("set -o pipefail; iotracectl log {path} | head -n 1"));
    assert_eq!((closed.status, closed.stderr.as_str()), (0, ""));
}

fn follow_prints_until_the_watch_goes() {
    let (path, output) = (file(0), unique("/tmp/follow"));
    let (watch, file) = (Watch::add(&path), files::open(&path, 0));
    files::write(&file, 0, 1);
    let mut follower = Background::start(&format!(
        "exec iotracectl log {path} --follow --level vfs > {output} 2>&1"
    ));
    for count in 1..=3 {
        eventually("the line is printed", || {
            fs::read_to_string(&output).is_ok_and(|text| text.lines().count() == count)
        });
        if count < 3 {
            files::write(&file, count as u64, 1);
        }
    }
    let expected = sh!("grep VFS {}", watch.file("log"));
    drop(watch);
    assert_eq!(follower.wait(), Some(0));
    assert_eq!(sh!("cat {output}"), format!("{expected}\niotracectl: the watch was removed"));
}

fn follow_refuses_to_feed_itself() {
    let path = file(0);
    let _watch = Watch::add(&path);
    fails(1, "watched file", &format!("echo >> {path}; iotracectl log --follow {path} >> {path}"));
    assert_eq!(fs::read(&path).unwrap(), b"\n");
}

/// What a command that must succeed says on standard error.
fn warnings(arguments: &str) -> String {
    let finished = run(&format!("iotracectl {arguments}"));
    assert_eq!(finished.status, 0, "{}", finished.stderr);
    finished.stderr
}

fn adding_again_warns_of_what_stays() {
    let path = file(0);
    let watch = Watch::with_capacity(&path, 10);
    assert_eq!(warnings(&format!("add {path} --max-events 10")), "");
    watch.send("stop");
    let said = warnings(&format!("add {path} --max-events 10000"));
    assert!(said.contains("room for 10 events, not 10,000") && said.contains("stopped"), "{said}");
    assert!(matches!(watch.control(), [0, _, 10, 0]));
}

fn a_replaced_file_is_warned_of() {
    let mount = Device::disk().format("ext4");
    fs::create_dir(format!("{}/lower", mount.path)).unwrap();
    file_in(&mount.path, "lower/f", 1);
    let overlay = mount.overlay();
    for path in [file(0), format!("{}/f", overlay.merged)] {
        let _watch = Watch::add(&path);
        files::write(&files::open(&path, 0), 0, 1);
        assert_eq!(warnings(&format!("log {path}")), "");
        sh!("mv {path} {path}.1; touch {path}");
        for arguments in [format!("log {path}"), format!("start {path}"), "list".into()] {
            let said = warnings(&arguments);
            assert!(said.contains(&format!("warning: {path} was replaced")), "{arguments}: {said}");
        }
    }
}

fn a_log_in_its_tree_may_be_empty_and_counts_losses_once() {
    let path = file_in("/tmp", &unique("f"), 0);
    let (watch, file) = (Watch::with_capacity(&path, 2), files::open(&path, 0));
    let assert_counts = |expected: [u64; 2]| {
        for input in [watch.file("log"), watch.file("stream"), format!("- < {}", watch.file("log"))]
        {
            let report: Value =
                serde_json::from_str(&sh!("iotracectl report --json {input}")).unwrap();
            watch.assert_none_missed();
            assert_eq!([&report["events"], &report["lost"]], expected, "{input}");
        }
    };
    assert_counts([0, 0]);
    (0..5).for_each(|offset| files::write(&file, offset, 1));
    assert_counts([2, 3]);
}

fn top_leads_with_what_hangs() {
    let mount = Device::linear().format("ext4");
    let path = file_in(&mount.path, "f", 4096);
    let (direct, output) = (files::open(&path, libc::O_DIRECT), unique("/tmp/top"));
    let top = format!("iotracectl top --backend {} {path}", backend().name());
    let mut process =
        Background::start(&format!("exec {top} --json --duration 4 > {output} 2> {output}.said"));
    while !fs::read_to_string(format!("{output}.said")).is_ok_and(|s| s.starts_with("Recording")) {
        assert!(!process.has_ended(), "{}", sh!("cat {output}.said"));
        thread::sleep(std::time::Duration::from_millis(20));
    }
    sh!("dmsetup suspend --nolockfs {}", mount.device.path);
    let longest_ns = thread::scope(|scope| {
        let _resume = Undo(format!("dmsetup resume {}", mount.device.path));
        let start = std::time::Instant::now();
        scope.spawn(|| files::read(&direct, 0, 4096));
        assert_eq!(process.wait(), Some(0));
        start.elapsed().as_nanos() as u64
    });
    let update: Value = serde_json::from_str(&sh!("tail -n 1 {output}")).unwrap();
    let oldest = &update["unfinished"][0];
    assert_eq!(
        [&oldest["op"], &oldest["path"], &oldest["pid"]],
        [&json!("read"), &json!(path), &json!(std::process::id())],
        "{update}"
    );
    let age_ns = oldest["pending_ns"].as_u64().unwrap();
    assert!((1_000_000_000..longest_ns).contains(&age_ns), "{update}");
}

/// A filesystem that lacks `O_TMPFILE` is treated as a missing `/proc` is.
fn an_export_is_whole_or_absent_without_nameless_files() {
    let (directory, log) = (directory(), "yes '0.1;R;0;1;VFS;a;1' | head -n 300");
    let export = |input: &str| {
        format!(
            "exec unshare -m sh -ec 'mount -t tmpfs none /proc
             exec iotracectl export - --format csv -o {directory}/out' < <({input})"
        )
    };
    let entries = || fs::read_dir(&directory).unwrap().count();
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let mut process = Background::start(&export(&format!("{log}; exec sleep 600")));
        let has_draft = || run(&format!("ls {directory}/.iotracer*/draft")).status == 0;
        eventually("it is at work", has_draft);
        process.signal(signal);
        assert_eq!(process.wait(), None);
        eventually("nothing is left", || entries() == 0);
    }
    sh!("{}", export(log));
    assert_eq!((sh!("wc -l < {directory}/out"), entries()), ("301".into(), 1));
}
