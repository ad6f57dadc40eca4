//! `record --all`, `--cgroup`, and `top` without a path.

use super::Watching;
use crate::support::{
    MIB,
    disk::{Device, traffic},
    files::{directory, unique},
    process::Cgroup,
    shell::{fails, sh},
    trace::{Recorder, Trace, record, total},
    trials,
};
use libtest_mimic::Trial;
use serde_json::Value;

pub(super) fn trials() -> Vec<Trial> {
    trials![
        each_cgroup_gets_its_bytes_and_each_disk_its_own,
        a_cgroup_is_narrowed_to_from_inside_its_namespaces,
        bad_options_are_refused,
    ]
}

fn each_cgroup_gets_its_bytes_and_each_disk_its_own() {
    let (groups, root) = ([Cgroup::new(), Cgroup::new()], unique("/tmp/root"));
    sh!("mkdir -p {root}/dev; cp /usr/bin/busybox {root}/");
    let mut mounts = Vec::from(["ext4", "xfs"].map(|kind| Device::null("").format(kind)));
    sh!("modprobe btrfs; sync");
    let (mut top, recorder) =
        (Watching::start("top --by cgroup --json --limit 99"), Recorder::start("--all"));
    let mut before = Vec::from_iter(mounts.iter().map(|mount| traffic(mount.device.name())));
    // This disk and its filesystem appear later, and mkfs writes to the device itself.
    let late = Device::null("");
    before.push((0, 0));
    mounts.push(late.format("btrfs"));

    let write = |index: usize, place: &str| {
        let flag = ["", "oflag=direct", "conv=fsync"][index];
        format!(
            "dd if=/dev/zero of={place}/from{index} bs=64k count={} {flag} status=none",
            100 * (index + 1)
        )
    };
    for (index, group) in groups.iter().enumerate() {
        let writes =
            mounts.iter().map(|mount| write(index, &mount.path)).collect::<Vec<_>>().join("; ");
        sh!("echo 0 > /sys/fs/cgroup{}/cgroup.procs; {writes}", group.name);
    }
    let volumes: String =
        mounts.iter().enumerate().map(|(at, it)| format!(" -v {}:/{at}", it.path)).collect();
    let writes = (0..3)
        .map(|at| format!("/busybox {}", write(2, &format!("/{at}"))))
        .collect::<Vec<_>>()
        .join("; ");
    sh!(
        "podman --root {root}.store --runroot {root}.run --storage-driver vfs --cgroup-manager cgroupfs \
         --events-backend none run --rm --network none --log-driver none {volumes} --cidfile {root}.id \
         --name writer --rootfs {root} /busybox sh -c '{writes}; /busybox sleep 1'; sync"
    );
    let after = Vec::from_iter(mounts.iter().map(|mount| traffic(mount.device.name())));
    let file = recorder.file.clone();
    let trace = recorder.stop();
    top.stop();

    let report: Value =
        serde_json::from_str(&sh!("iotracectl report --json --path /mnt {file}")).unwrap();
    let is_container =
        |row: &Value| row["name"].as_str().is_some_and(|name| name.starts_with("podman "));
    let tests: [&dyn Fn(&Value) -> bool; 3] = [
        &|row| row["cgroup"] == *groups[0].name,
        &|row| row["cgroup"] == *groups[1].name,
        &is_container,
    ];
    for (index, is_its) in tests.into_iter().enumerate() {
        let bytes = (index as u64 + 1) * 100 * (MIB / 16);
        let row = report["cgroups"].as_array().unwrap().iter().find(|row| is_its(row));
        let row = row.unwrap_or_else(|| panic!("{index} is not in {:#}", report["cgroups"]));
        assert_eq!(
            [&row["vfs"]["write_bytes"], &row["blk"]["write_bytes"]],
            [3 * bytes; 2],
            "{row:#}"
        );
        for mount in &mounts {
            assert_eq!(
                total(&trace.on(&format!("{}/from{index}", mount.path), "VFS", "write"), "size"),
                bytes
            );
        }
        let updates = top.lines();
        let rows = || {
            updates
                .iter()
                .flat_map(|update| update["cgroups"].as_array().unwrap())
                .filter(|row| is_its(row))
        };
        assert!(
            ["vfs_write_bytes", "blk_write_bytes"]
                .iter()
                .all(|it| rows().any(|row| row[it].as_u64() > Some(0)))
        );
    }
    for ((mount, before), after) in mounts.iter().zip(before).zip(after) {
        for (op, counted) in [("read", after.0 - before.0), ("write", after.1 - before.1)] {
            let mut bios = trace.all("BLK", op);
            bios.retain(|bio| bio.text("device") == mount.device.name() && bio.has("size"));
            let seen = total(&bios, "size");
            print!("{op} {seen} of {counted}, ");
            assert!(seen.abs_diff(counted) <= counted / 100, "{}", mount.device.path);
        }
    }
    assert!(!trace.on(&mounts[2].device.path, "VFS", "write").is_empty(), "mkfs is missing");
    assert!(trace.events.iter().all(|event| event.text("path") != file));
}

fn a_cgroup_is_narrowed_to_from_inside_its_namespaces() {
    let (top, group, file) = (directory(), Cgroup::new(), unique("/tmp/trace"));
    let own = format!("/sys/fs/cgroup{}", group.name);
    let work = format!(
        "echo outside > {top}/before; echo 0 > /sys/fs/cgroup/in/below/cgroup.procs; echo inside > {top}/inside
         echo 0 > /sys/fs/cgroup/out/cgroup.procs; echo outside > {top}/after; sync"
    );
    sh!("mkdir -p {own}/in/below {own}/out; (echo 0 > {own}/cgroup.procs
         unshare -pfC --mount-proc sh -ec \"umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
         {} --cgroup /in -o {file} -- sh -ec '{work}'\"); rmdir {own}/in/below {own}/in {own}/out", record());
    let trace = Trace::export(&format!("{file} --path {top}")).complete();
    let inside = format!("{top}/inside");
    assert_eq!(trace.on(&inside, "VFS", "write")[0].text("cgroup"), "/in/below");
    assert_eq!(trace.on(&inside, "BLK", "write").len(), 1);
    assert!(trace.events.iter().all(|event| !event.has("path") || event.text("path") == inside));
}

fn bad_options_are_refused() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for command in ["record -o /dev/null", "top", "snoop", "monitor"] {
        fails(
            1,
            "cannot record the cgroup /absent: there is none",
            &format!("iotracectl {command} --cgroup /absent"),
        );
    }
    fails(
        1,
        "Address already in use",
        &format!("iotracectl monitor --listen {}", taken.local_addr().unwrap()),
    );
    fails(1, "cannot write to /proc", "iotracectl monitor --dir /proc");
    fails(2, "--keep", "iotracectl monitor --dir /tmp --keep 0");
    fails(2, "cannot be used with", "iotracectl record --all /mnt");
}
