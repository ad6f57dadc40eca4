//! What `report` and `top` say of real programs.

use super::answer;
use crate::support::{
    MIB,
    disk::{Device, traffic},
    files::{self, directory, file},
    fio::FIO,
    shell::{Background, sh},
    trace::{Recorder, await_mount, record},
    trials,
};
use libtest_mimic::Trial;
use serde_json::Value;

pub(super) fn trials() -> Vec<Trial> {
    trials![
        each_cache_mode_of_a_virtual_machine_has_its_pattern,
        contention_for_a_file_is_time_above_the_block_layer,
        a_sample_keeps_requests_whole,
        top_shows_rates_and_processes,
        a_rotated_log_is_charged_only_with_its_own,
        unwritten_data_is_what_a_sync_then_writes,
    ]
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn each_cache_mode_of_a_virtual_machine_has_its_pattern() {
    const WRITES: u64 = 64;
    for format in ["raw", "qcow2"] {
        for mode in ["none", "writeback", "writethrough"] {
            let image = format!("{}/image", directory());
            sh!("qemu-img create -q -f {format} {image} 64M; sync {image}");
            let report = answer("report", || {
                drop(sh!(
                    "qemu-img bench -q -f {format} -w -c {WRITES} -d 1 -s 64k -t {mode} {image}"
                ));
            });
            let file = &report["files"][0];
            let [calls, bios, syncs] =
                [&file["vfs"]["writes"], &file["blk"]["writes"], &file["syncs"]].map(number);
            let written = [&file["vfs"]["write_bytes"], &file["blk"]["write_bytes"]].map(number);
            let is_typical = match mode {
                // Each write goes to the device, and nothing is synced until the end.
                "none" => bios >= calls && syncs < 8,
                // The writes stay in the cache, and leave it together.
                "writeback" => bios < calls / 2 && syncs < 8,
                _ => bios >= WRITES && syncs >= WRITES,
            };
            assert!(is_typical && written[1] >= 4 * MIB, "{format} {mode}: {file}");
            // QCOW2 also writes its tables, and with `writethrough` for each new cluster.
            let tables = calls - WRITES;
            let expected = match (format, mode) {
                ("raw", _) => 0..1,
                (_, "writethrough") => WRITES..4 * WRITES,
                _ => 1..WRITES / 2,
            };
            assert!(expected.contains(&tables), "{format} {mode}: {file}");
        }
    }
}

fn contention_for_a_file_is_time_above_the_block_layer() {
    let path = file(0);
    // ext4 lets only one direct write at a time make a file longer.
    let [alone, together] = [1, 8].map(|jobs| {
        let options = format!("--name=job --filename={path} --rw=write --bs=64k --direct=1 --size=2m --numjobs={jobs}");
        let report = answer("report", || drop(sh!("truncate -s0 {path}; {FIO} {options} --offset_increment=2m --fallocate=none --create_on_open=1")));
        let is_it = |row: &&Value| row["level"] == "VFS" && row["op"] == "write";
        let row = report["latency"].as_array().unwrap().iter().find(is_it).unwrap();
        [&row["above_ns"], &row["device_ns"]].map(|total| number(total) / number(&row["count"]))
    });
    assert!(
        together[0] > 2 * together[1]
            && together[0] - alone[0] > together[1].saturating_sub(alone[1]),
        "{alone:?} {together:?}"
    );
}

fn a_sample_keeps_requests_whole() {
    let path = file(4 * MIB);
    let recorder = Recorder::start(&format!("--uring --sample 8 {path}"));
    sh!(
        "{FIO} --name=job --filename={path} --ioengine=io_uring --rw=randread --bs=4k --direct=1 --iodepth=8"
    );
    let file = recorder.file.clone();
    let trace = recorder.stop();
    assert_eq!(["URING", "VFS", "BLK"].map(|level| trace.on(&path, level, "read").len()), [128; 3]);
    assert!(
        trace
            .on(&path, "BLK", "read")
            .iter()
            .all(|bio| trace.parent(trace.parent(bio)).range() == bio.range())
    );
    assert!(sh!("iotracectl report {file}").contains("Sampled: one request in 8"));
}

fn a_rotated_log_is_charged_only_with_its_own() {
    let (logs, database) = (directory(), directory());
    let report = answer(&format!("report --path {logs}"), || {
        sh!("sqlite3 {database}/db \"create table t(a); $(printf 'insert into t values (%d);' {{1..40}})\"
             cd {logs}
             for round in 1 2 3; do
                 dd if=/dev/zero of=app.log bs=64k count=16 conv=fsync status=none
                 mv app.log app.log.$round
             done");
    });
    let (files, totals) = (report["files"].as_array().unwrap(), &report["amplification"]["write"]);
    assert_eq!((files.len(), &files[0]["path"]), (1, &format!("{logs}/app.log").into()));
    assert_eq!([&totals["vfs_bytes"], &totals["blk_bytes"]], [3 * MIB; 2]);
    // Each of SQLite's commits writes at least three blocks of the journal.
    assert!(number(&totals["unrelated_bytes"]) >= 40 * 3 * 4096, "{totals}");
    assert!((1..MIB / 4).contains(&number(&totals["overhead_bytes"])), "{totals}");
}

fn unwritten_data_is_what_a_sync_then_writes() {
    await_mount("/mnt");
    let mount = Device::null("").format_with("ext4", "-O ^has_journal", "");
    let (path, written) = (&mount.path, || traffic(mount.device.name()).1);
    await_mount(path);
    sh!("sync -f {path}");
    let mut before = 0;
    let report = answer(&format!("report --path {path}"), || {
        sh!("cd {path}; for name in kept kept deleted; do
                 dd if=/dev/zero of=$name bs=1M count=4 conv=notrunc status=none
             done; rm deleted");
        before = written();
    });
    sh!("sync -f {path}");
    let totals = &report["amplification"];
    assert_eq!([&totals["unwritten_bytes"], &totals["discarded_bytes"]], [4 * MIB; 2]);
    assert_eq!((written() - before) / MIB, 4);
    assert!(totals["write"]["ratio"].is_null());
}

fn top_shows_rates_and_processes() {
    let (busy, quiet) = (file(MIB), file(4096));
    files::read(&files::open(&quiet, 0), 0, 1);
    let _readers = [
        format!("dd if={busy} of=/dev/null bs=64k iflag=direct status=none"),
        format!("read < {quiet} || true"),
    ]
    .map(|read| Background::start(&format!("while true; do {read}; sleep 0.05; done")));
    let top = format!("{} {busy} {quiet} --count 2", record().replace("record", "top"));
    let update: Value = serde_json::from_str(&sh!("{top} --json | tail -n 1")).unwrap();
    let [first, second] = [0, 1].map(|index| &update["files"][index]);
    assert_eq!([&first["path"], &second["path"]], [&*busy, &*quiet]);
    assert!(
        number(&first["blk_read_bytes"]) > 0
            && number(&first["p99_ns"]) > 0
            && first["hit_ratio"].is_null()
    );
    assert!(
        first["processes"][0].as_str().unwrap().starts_with("dd ") && second["hit_ratio"] == 1.0
    );

    let screen = sh!(
        "(sleep 6; echo -n p; sleep 1; echo -n q) | script -qec '{}' /dev/null",
        top.replace("--count 2", "")
    );
    assert!(
        screen.contains("By path.") && screen.contains(&busy) && screen.ends_with("\x1b[?1049l"),
        "{screen:?}"
    );
}
