//! The slow checks of `durability`: power cuts that dm-log-writes stages, and PostgreSQL.

use super::{findings, json, recording};
use crate::support::{
    disk::{Device, Mount},
    files::{self, Buffer, file_in, unique},
    shell::{POSTGRES, Undo, sh},
    trace::Recorder,
    trial, trials,
};
use fastrand::Rng;
use libtest_mimic::Trial;
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufReader, Read},
    os::{fd::AsRawFd, unix::fs::FileExt},
};

const CRASH_POINTS: u64 = 200;
const SECTOR_BYTES: usize = 512;
// From drivers/md/dm-log-writes.c.
const LOG_MAGIC: u64 = 0x6a_7366_7773_6872;
const LOG_DISCARD: u64 = 1 << 2;
const LOG_MARK: u64 = 1 << 3;

/// By path: what the program has written.
type Contents = BTreeMap<String, Vec<u8>>;

pub(super) fn trials() -> Vec<Trial> {
    let of_kind = |kind| trial(module_path!(), kind, move || nothing_safe_is_lost(kind));
    ["ext4", "xfs"].map(of_kind).into_iter().chain(trials![postgresql_makes_no_mistake]).collect()
}

/// A program that writes, syncs and renames at random.
struct Program {
    random: Rng,
    directories: Vec<String>,
    contents: Contents,
}

impl Program {
    fn new_path(&mut self) -> String {
        unique(&format!("{}/n", self.random.choice(&self.directories).unwrap()))
    }

    fn write(&mut self, path: &str, flags: i32) {
        let (random, contents) = (&mut self.random, self.contents.entry(path.into()).or_default());
        let (mut offset, mut size) = (
            random.usize(..=contents.len()).max(random.usize(..2) * contents.len()),
            random.usize(1..9000),
        );
        if flags & libc::O_DIRECT != 0 {
            (offset, size) = (offset / 4096 * 4096, size.next_multiple_of(4096));
        }
        let mut buffer = Buffer::new(size as u64);
        buffer.iter_mut().for_each(|byte| *byte = random.u8(1..));
        files::open(path, libc::O_CREAT | flags).write_all_at(&buffer, offset as u64).unwrap();
        contents.resize(contents.len().max(offset + size), 0);
        contents[offset..offset + size].copy_from_slice(&buffer);
    }

    fn step(&mut self) {
        let (new, old) = (self.new_path(), self.random.choice(self.contents.keys()).cloned());
        let Some(path) = old else { return self.write(&new, 0) };
        let (file, directory) = (|| files::open(&path, 0), &path[..path.rfind('/').unwrap()]);
        match self.random.u32(..100) {
            0..12 => self.write(&new, 0),
            12..36 => self.write(&path, 0),
            36..42 => self.write(&path, libc::O_DSYNC),
            42..48 => self.write(&path, libc::O_DIRECT),
            48..58 => file().sync_all().unwrap(),
            58..68 => file().sync_data().unwrap(),
            68..76 => File::open(directory).unwrap().sync_all().unwrap(),
            // SAFETY: It takes no pointer.
            76..81 => assert_eq!(unsafe { libc::sync_file_range(file().as_raw_fd(), 0, 0, 7) }, 0),
            81..92 => {
                let other = self.random.choice(self.contents.keys()).cloned();
                let target = other.filter(|_| self.random.u32(..3) == 0).unwrap_or(new);
                fs::rename(&path, &target).unwrap();
                let moved = self.contents.remove(&path).unwrap();
                self.contents.insert(target, moved);
            }
            92..96 => {
                fs::remove_file(&path).unwrap();
                self.contents.remove(&path);
            }
            96..99 => {
                fs::create_dir(&new).unwrap();
                self.directories.push(new);
            }
            _ => nix::unistd::syncfs(file()).unwrap(),
        }
    }
}

/// Gives `crashed` an image of the disk for each mark in the log, with only what had been flushed.
fn replay(log: &str, mut crashed: impl FnMut(&str)) {
    let (mut log, image) = (BufReader::new(File::open(log).unwrap()), unique("/tmp/image"));
    let mut next = || {
        let mut sector = [0; SECTOR_BYTES];
        log.read_exact(&mut sector).map(|()| sector).unwrap()
    };
    let words = |sector: [u8; SECTOR_BYTES]| {
        [0, 1, 2, 3].map(|at| u64::from_le_bytes(sector.as_chunks().0[at]))
    };
    let [magic, _, entries, sector_bytes] = words(next());
    assert_eq!((magic, sector_bytes as u32 as usize), (LOG_MAGIC, SECTOR_BYTES));
    let mut disk = BTreeMap::new();
    for _ in 0..entries {
        let entry = next();
        let [first, count, flags, _] = words(entry);
        for sector in first..first + count {
            match (flags & LOG_DISCARD == 0)
                .then(&mut next)
                .filter(|data| *data != [0; SECTOR_BYTES])
            {
                Some(data) => disk.insert(sector, data),
                None => disk.remove(&sector),
            };
        }
        if flags & LOG_MARK != 0 && entry[32..].starts_with(b"crash") {
            let file = File::create(&image).unwrap();
            file.set_len(crate::support::disk::SECTORS * SECTOR_BYTES as u64).unwrap();
            for run in Vec::from_iter(&disk).chunk_by(|a, b| a.0 + 1 == *b.0) {
                let data = Vec::from_iter(run.iter().map(|sector| *sector.1));
                file.write_all_at(data.as_flattened(), run[0].0 * SECTOR_BYTES as u64).unwrap();
            }
            crashed(&image);
        }
    }
    fs::remove_file(image).unwrap();
}

/// Runs the program. Returns its trace, and for each crash point the time and the contents then.
fn run_program(mount: &Mount) -> (String, Vec<(u64, Contents)>) {
    let clock = files::open(&file_in(&mount.path, "clock", 1), 0);
    let mut program = Program {
        random: Rng::with_seed(7),
        directories: vec![mount.path.clone()],
        contents: Contents::new(),
    };
    let (recorder, mut states) = (Recorder::start(&mount.path), Vec::new());
    for _ in 0..CRASH_POINTS {
        (0..4).for_each(|_| program.step());
        files::read(&clock, 0, 1);
        sh!("dmsetup message {} 0 mark crash", mount.device.path);
        states.push(program.contents.clone());
    }
    let (file, trace) = (recorder.file.clone(), recorder.stop());
    let ticks = trace.on(&format!("{}/clock", mount.path), "VFS", "read");
    (file, ticks.iter().map(|tick| tick.number("time_ns")).zip(states).collect())
}

fn nothing_safe_is_lost(kind: &str) {
    let (data, log) = (Device::null("cache_size=64"), Device::null(""));
    let mount = Device::mapper(&format!("log-writes {} {}", data.path, log.path), "").format(kind);
    let (top, (trace, states)) = (mount.path.clone(), run_program(&mount));
    drop(mount);

    let (mut states, mut safe, mut lost) = (states.into_iter(), 0, 0);
    replay(&log.path, |image| {
        let (time_ns, contents) = states.next().unwrap();
        sh!("mount -t {kind} -o loop {image} {top}");
        let _unmount = Undo(format!("umount {top}"));
        let answer = json(&format!("durability --at {time_ns}ns {trace}"));
        for (path, written) in &contents {
            let row = answer["files"].as_array().unwrap().iter().find(|row| row["path"] == **path);
            let (row, found) =
                (row.unwrap_or_else(|| panic!("{path} is not listed")), fs::read(path).ok());
            let is_wrong =
                |&(at, byte): &(usize, &u8)| found.as_ref().and_then(|it| it.get(at)) != Some(byte);
            let wrong = written.iter().enumerate().filter(is_wrong).count() as u64;
            let at_risk = row["at_risk_bytes"].as_u64().unwrap();
            assert!(
                row["name_at_risk"] == true || wrong <= at_risk,
                "{wrong} bytes are lost at {time_ns} ns: {row}"
            );
            safe += u64::from(row["name_at_risk"] == false && at_risk == 0);
            lost += u64::from(wrong > 0);
        }
    });
    print!("{safe} files safe, {lost} at risk and damaged, ");
    assert!(states.next().is_none() && safe > CRASH_POINTS && lost > CRASH_POINTS);
}

fn postgresql_makes_no_mistake() {
    let mount = Device::linear().format("xfs");
    let (top, script) = (&mount.path, unique("/tmp/script"));
    sh!("cd {top}; chown postgres .; {POSTGRES} initdb --no-sync --no-locale data; sync");
    let work = format!(
        "cd {top}; {POSTGRES} pg_ctl start -w -t 600 -D data -l /tmp/postgres.log -o '-k /tmp -h \"\"'
         {POSTGRES} pgbench -h /tmp -iq -I dtGp postgres 2>&1
         {POSTGRES} pgbench -h /tmp -n -c 2 -t 100 postgres
         {POSTGRES} psql -h /tmp -c checkpoint -c 'select pg_switch_wal()' -c 'create database other'
         {POSTGRES} pg_ctl stop -w -t 600 -D data"
    );
    fs::write(&script, work).unwrap();
    let answer = json(&format!("durability {}", recording(top, &format!("bash -e {script}")).0));
    assert_eq!(findings(&answer), [""; 0], "{:#}", answer["findings"]);
    let mut log = answer["files"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["path"].as_str().unwrap().contains("/pg_wal/0"));
    assert!(
        log.clone().count() > 0
            && log.all(|row| row["at_risk_bytes"] == 0 && row["name_at_risk"] == false)
    );
}
