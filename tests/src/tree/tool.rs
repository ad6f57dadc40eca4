//! `iotracectl`'s commands for the tree.

use crate::support::{
    backend::backend,
    eventually,
    files::{self, directory, file, file_in, unique},
    shell::{Background, fails, run, sh},
    trials,
    watch::Watch,
};
use libtest_mimic::Trial;
use serde_json::{Value, json};
use std::fs;

pub(super) fn trials() -> Vec<Trial> {
    trials![
        commands_go_by_path,
        any_name_can_be_watched,
        failures_name_their_cause,
        log_filters_and_converts,
        follow_prints_until_the_watch_goes,
        follow_refuses_to_feed_itself,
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
