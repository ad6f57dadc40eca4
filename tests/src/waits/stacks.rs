//! `record --stacks`.

use crate::support::{
    files::{self, directory, unique},
    shell::{compile, sh},
    trace::{Event, Recorder, Trace},
    trials,
};
use libtest_mimic::Trial;
use serde_json::Value;

const PROGRAM: &str = include_str!("../programs/journal.c");

pub(super) fn trials() -> Vec<Trial> {
    trials![stacks_reach_main_in_programs_of_every_kind]
}

/// The part of some calls whose stacks reach `main` or its caller, or the start of their thread.
fn whole_share(calls: &[&Event]) -> f64 {
    let is_whole = |call: &&&Event| {
        let has = |name| call.text("stack").split(';').any(|frame| frame == name);
        !has("[cut]") && (has("main") || has("__libc_start_main") || call.0["pid"] != call.0["tid"])
    };
    assert!(calls.len() >= 100, "{calls:?}");
    calls.iter().filter(is_whole).count() as f64 / calls.len() as f64
}

fn stacks_reach_main_in_programs_of_every_kind() {
    let (top, plain) = (directory(), compile(PROGRAM, "-O2 -g -fomit-frame-pointer"));
    let [linked, by_id, stripped, root] =
        ["linked", "by-id", "stripped", "root"].map(|it| unique(&format!("/tmp/{it}")));
    let id = sh!("readelf -n {plain} | awk '/Build ID/ {{ print $3 }}'");
    let (first, rest) = id.split_at(2);
    sh!("objcopy --only-keep-debug --compress-debug-sections {plain} {linked}.debug
         objcopy -S --add-gnu-debuglink={linked}.debug {plain} {linked}
         objcopy -S {plain} {by_id}; cp {by_id} {stripped}; mkdir {root}");
    let recorder = Recorder::start(&format!("--stacks --waits {top}"));
    let line = 1 + PROGRAM.lines().position(|line| line.contains("/* the line */")).unwrap();

    // The program and its debug file exist only in the container, which ends with it.
    let contained = |path: &str| {
        format!(
        "unshare -m sh -ec 'mount -t tmpfs none {root}; cd {root}; mkdir -p usr/lib/debug/.build-id/{first} .{top}
         cp {by_id} only-here; cp {linked}.debug usr/lib/debug/.build-id/{first}/{rest}.debug
         cp -L --parents $(ldd only-here | grep -o \"/[^ ]*\") .; mount --bind {top} .{top}
         chroot . /only-here {path}; sleep 1'"
    )
    };
    type Command<'a> = &'a dyn Fn(&str) -> String;
    let ways: [(Command<'_>, bool); 4] = [
        (&|path| format!("{plain} {path}"), true),
        (&|path| format!("{linked} {path}"), true),
        (&contained, true),
        (&|path| format!("{stripped} {path}"), false),
    ];
    for (command, has_lines) in ways {
        let path = unique(&format!("{top}/log"));
        let selection = recorder.select_below(&top, || drop(sh!("{}", command(&path))));
        let trace = Trace::export(&selection).complete();
        let writes = trace.on(&path, "VFS", "write");
        assert_eq!((writes.len(), whole_share(&writes)), (320, 1.0), "{:?}", writes[0]);
        if !has_lines {
            let name = stripped.rsplit('/').next().unwrap();
            let is_nameless = writes[0].text("stack").contains(&format!(";{name}+0x"));
            assert!(is_nameless && !writes[0].has("source"), "{:?}", writes[0]);
            continue;
        }
        assert!(
            writes[2].text("stack").contains(";main;commit;append;append;append;put;"),
            "{:?}",
            writes[2]
        );
        assert!(writes.iter().all(|write| write.text("source").ends_with(&format!(":{line}"))));
        let diagnosis: Value =
            serde_json::from_str(&sh!("iotracectl diagnose --json {selection}")).unwrap();
        let finding = diagnosis["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["rule"] == "small-writes");
        assert_eq!(finding.unwrap()["source"], writes[0].text("source"));
    }

    let (inserts, name) = ("insert into t values (1);".repeat(20), unique(&format!("{top}/db")));
    let own = unique(&format!("{top}/own"));
    let selection = recorder.select_below(&top, || {
        sh!("sqlite3 {name} 'create table t(a); {inserts}'
                 db_bench --db={name}.rocks --benchmarks=fillseq --num=100 2>&1");
        files::file_in(&top, own.rsplit('/').next().unwrap(), 1);
    });
    let trace = Trace::export(&selection).complete();
    let by = |comm| {
        Vec::from_iter(
            trace.events.iter().filter(|it| it.text("level") == "VFS" && it.text("comm") == comm),
        )
    };
    let shares = ["sqlite3", "db_bench"].map(|comm| whole_share(&by(comm)));
    print!("{shares:?} whole, ");
    assert!(shares.iter().all(|&share| share >= 0.99), "{:?}", by("sqlite3"));
    assert!(by("db_bench").iter().any(|call| call.text("stack").contains(";rocksdb::")));
    // This program was running before the recording was.
    let stack = trace.on(&own, "VFS", "write")[0].text("stack");
    assert!(
        stack.contains(";main;") && stack.contains(";conformance::support::files::file_in;"),
        "{stack}"
    );
    let file = recorder.file.clone();
    recorder.interrupt();
    sh!("grep -q commit {file} && ! grep -q hunter2 {file}");
}
