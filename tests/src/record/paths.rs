//! A PATH means that path for as long as the recording lasts, in whatever namespace it is.

use crate::support::{
    MIB,
    disk::Device,
    files::{self, directory, unique},
    shell::{Background, Undo, run, sh},
    trace::{Recorder, Trace, caveats, record, texts, total},
    trials,
};
use libtest_mimic::Trial;
use nix::mount::{MsFlags, mount, umount};
use std::{collections::BTreeSet, env, fs};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        every_write_through_a_path_is_recorded_whatever_happens_around_it,
        a_path_may_be_in_another_namespace_and_so_may_the_recorder,
        a_command_is_recorded_in_a_container_and_beside_9p,
    ]
}

/// The directories from the top down to the recorded one.
const LEVELS: [&str; 3] = ["data", "data/app", "data/app/db"];

/// Changes what a path leads to, and writes through it at once after each change.
struct Churn {
    top: String,
    disks: [Device; 2],
    /// The mount points, the latest last.
    mounted: Vec<String>,
    /// The path and offset of each write.
    written: Vec<(String, u64)>,
    state: u64,
}

impl Churn {
    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.state >> 33) as usize % limit
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.top)
    }

    fn write(&mut self) {
        fs::create_dir_all(self.path(LEVELS[2])).unwrap();
        for name in ["data/app/db/f", "data/app/log"] {
            let (path, offset) = (self.path(name), self.written.len() as u64);
            files::write(&files::open(&path, libc::O_CREAT), offset, 1);
            self.written.push((path, offset));
        }
    }

    fn mount(&mut self, level: usize, source: &str, kind: Option<&str>) {
        let (point, flags) =
            (self.path(LEVELS[level]), kind.map_or(MsFlags::MS_BIND, |_| MsFlags::empty()));
        fs::create_dir_all(&point).unwrap();
        match mount(Some(source), &*point, kind, flags, None::<&str>) {
            Ok(()) => self.mounted.push(point),
            // That very filesystem is there already.
            Err(error) => assert_eq!(error, nix::Error::EBUSY),
        }
    }

    fn mount_disk(&mut self, level: usize, disk: usize) {
        self.mount(level, &self.disks[disk].path.clone(), Some("ext4"));
    }

    /// It would fail if the recorder had a file open there.
    fn unmount(&mut self) {
        self.mounted.pop().into_iter().for_each(|point| umount(&*point).unwrap());
    }

    /// Renames or deletes a directory, unless that would take a mount point with it.
    fn take_away(&mut self, level: usize, deletes: bool) {
        let path = self.path(LEVELS[level]);
        if self.mounted.iter().any(|point| point.starts_with(&path)) {
            return;
        }
        // Through another mount, it can hold a mount point all the same.
        if deletes && self.mounted.len() <= 1 {
            fs::remove_dir_all(&path).unwrap();
        } else if self.mounted.len() <= 2 {
            fs::rename(&path, unique(&format!("{path}.old"))).unwrap();
        }
    }

    /// Puts a file that was made under another name in the place of the recorded one.
    fn replace_log(&mut self, links: bool) {
        let (log, other) = (self.path("data/app/log"), unique(&self.path("data/app/new")));
        fs::write(&other, "not recorded").unwrap();
        if links {
            fs::remove_file(&log).unwrap();
            fs::hard_link(&other, &log).unwrap();
        } else {
            fs::rename(&other, &log).unwrap();
        }
    }

    fn change_something(&mut self, elsewhere: &str) {
        let (level, either) = (self.below(LEVELS.len()), self.below(2));
        match self.below(12) {
            0 | 1 => self.mount_disk(level, either),
            2 => self.mount(level, "memory", Some("tmpfs")),
            3 => self.mount(level, elsewhere, None),
            4..=8 if !self.mounted.is_empty() => self.unmount(),
            9 => self.replace_log(either == 0),
            10 if level == 0 => fs::write("/proc/sys/vm/drop_caches", "2").unwrap(),
            _ => self.take_away(level, either == 0),
        }
    }
}

impl Drop for Churn {
    fn drop(&mut self) {
        for point in self.mounted.iter().rev() {
            let _ = umount(&**point);
        }
    }
}

fn every_write_through_a_path_is_recorded_whatever_happens_around_it() {
    let seed = env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (top, disks) = (directory(), [Device::null(""), Device::null("")]);
    let (elsewhere, bystander) = (directory(), files::file(0));
    disks.iter().for_each(|disk| {
        sh!("mkfs.ext4 -qF -O ^has_journal -E nodiscard -N 1000 {} 8m", disk.path);
    });
    let mut churn = Churn { top, disks, mounted: Vec::new(), written: Vec::new(), state: seed };
    churn.mount_disk(0, 0);
    churn.write();
    churn.written.clear();
    let recorder = Recorder::start(&format!("{0}/data/app/db {0}/data/app/log", churn.top));

    let first: [fn(&mut Churn); 3] = [
        |churn| {
            churn.unmount();
            churn.mount_disk(0, 0);
        },
        |churn| churn.take_away(1, false),
        |churn| churn.mount_disk(0, 1),
    ];
    for change in first {
        change(&mut churn);
        churn.write();
    }
    // A call on a name can be the first on a new mount.
    churn.unmount();
    churn.mount_disk(0, 1);
    fs::remove_file(churn.path("data/app/db/f")).unwrap();
    for _ in 0..150 {
        churn.change_something(&elsewhere);
        churn.write();
        files::write(&files::open(&bystander, 0), 0, 1);
    }

    let trace = recorder.stop();
    let writes = trace.all("VFS", "write").into_iter().filter(|write| write.number("size") == 1);
    let told: Vec<_> = writes.map(|e| (e.text("path").to_owned(), e.number("offset"))).collect();
    let [told_set, written] = [&told, &churn.written].map(BTreeSet::from_iter);
    let differing: Vec<_> = told_set.symmetric_difference(&written).collect();
    assert!(told == churn.written, "with SEED={seed} these differ: {differing:?}");
    assert_eq!(trace.all("VFS", "unlink")[0].text("path"), churn.path("data/app/db/f"));
}

fn a_path_may_be_in_another_namespace_and_so_may_the_recorder() {
    let (data, go) = (directory(), unique("/tmp/go"));
    sh!("mkfifo {go}");
    let mut process = Background::start(&format!(
        "exec unshare -m sh -c 'mount -t tmpfs private {data}; touch {go}.ready; read x < {go}; echo abc > {data}/f'"
    ));
    sh!("until [ -e {go}.ready ]; do sleep 0.1; done");
    let root = format!("/proc/{}/root{data}", process.id());
    let recorder = Recorder::start_under("unshare -fT --monotonic -5", &root);
    fs::write(format!("{data}/f"), "another file").unwrap();
    fs::write(&go, "\n").unwrap();
    assert_eq!(process.wait(), Some(0));
    let trace = recorder.stop();
    let writes = trace.all("VFS", "write");
    assert_eq!((texts(&writes, "path"), total(&writes, "size")), (vec![&*format!("{root}/f")], 4));
}

/// The guest's `/share` answers `statfs` with the magic number of the host's filesystem.
fn a_command_is_recorded_in_a_container_and_beside_9p() {
    let mount = Device::disk().format("ext4");
    let (data, trace, script) = (&mount.path, unique("/tmp/trace"), unique("/tmp/script"));
    let text = format!(
        "dd if=/dev/zero of={data}/f bs=1M count=8 conv=fsync status=none
         echo abc > /share/written
         unshare -m sh -c 'cd {data}; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work root merged
             cd merged; exec busybox sh -c \"pivot_root . old; echo abcd > /g\"'
         sleep 600 > /dev/null 2>&1 &
         echo $! > {script}.pid"
    );
    fs::write(&script, text).unwrap();
    sh!("cd {data}; mkdir -p lower/old upper work merged");
    let finished = run(&format!("{} -o {trace} -- sh -e {script}", record()));
    assert!(finished.status == 0 && !finished.stderr.contains("hooked"), "{}", finished.stderr);
    let server = sh!("cat {script}.pid");
    let _undo = Undo(format!("kill {server}"));
    for said in [finished.stderr, caveats(&trace)] {
        assert!(said.contains("1 of its processes is still running"), "{said}");
        assert!(said.contains(&format!("record --pid {server}")), "{said}");
    }

    let trace = Trace::export(&trace).complete();
    let written = |path: &str| total(&trace.on(path, "VFS", "write"), "size");
    let path = format!("{data}/f");
    assert_eq!((trace.on(&path, "VFS", "write").len(), written(&path)), (8, 8 * MIB));
    assert_eq!((trace.on(&path, "VFS", "fsync").len(), written("/share/written")), (1, 4));
    let in_container = format!("{data}/upper/g");
    assert_eq!(texts(&trace.on(&in_container, "VFS", ""), "op"), ["open", "write", "close"]);
}
