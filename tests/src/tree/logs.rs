//! A watch's own files: the ring, its counters and its commands.

use crate::support::{
    KIB,
    backend::backend,
    disk::{Device, NVME},
    eventually,
    files::{self, Extents, file, file_in},
    shell::{Background, sh},
    trials,
    watch::{Line, Watch},
};
use libtest_mimic::Trial;
use nix::time::{ClockId, clock_gettime};
use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::FileExt,
    process, thread,
    time::Duration,
};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        a_direct_read_is_one_call_and_one_bio,
        the_newest_events_are_kept,
        times_count_from_t0_on_the_monotonic_clock,
        stop_start_and_reset,
        io_in_flight_across_a_command_is_left_out,
        the_log_is_sorted_by_start_and_the_stream_by_entry,
        an_open_log_is_a_snapshot,
        the_stream_says_what_it_skips,
        reading_during_io_gives_whole_consecutive_lines,
        timereset_during_io_leaves_nothing_older,
        thread_names_are_escaped,
    ]
}

fn now_ns() -> u64 {
    Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()).as_nanos() as u64
}

/// A file to write single bytes to, without block I/O.
fn in_memory() -> (String, File) {
    let path = file_in("/tmp", &files::unique("f"), 0);
    let file = files::open(&path, 0);
    (path, file)
}

fn offsets(lines: &[Line]) -> Vec<u64> {
    lines.iter().map(|line| line.address).collect()
}

fn a_direct_read_is_one_call_and_one_bio() {
    let path = file(64 * KIB);
    let watch = Watch::add(&path);
    let pid = sh!("echo $$; exec dd if={path} of=/dev/null bs=8k skip=5 count=1 iflag=direct");
    let seen: Vec<_> =
        watch.lines().into_iter().map(|l| (l.blk, l.access(), l.comm, l.pid)).collect();
    let (sector, pid) = (Extents::of(&path).sector(40960), pid.parse().unwrap());
    let call = (false, ('R', 40960, 8192), "dd".into(), pid);
    assert_eq!(seen, [call, (true, ('R', sector, 8192), "dd".into(), pid)]);
}

fn the_newest_events_are_kept() {
    let (path, file) = in_memory();
    let watch = Watch::with_capacity(&path, 5);
    (0..12).for_each(|offset| files::write(&file, offset, 1));
    for _ in 0..2 {
        assert_eq!(offsets(&watch.held()), [7, 8, 9, 10, 11]);
    }
    assert!(matches!(watch.control(), [1, _, 5, 5]));
    assert_eq!(["seen", "overwritten", "missed"].map(|key| watch.stat(key)), [12, 7, 0]);
}

fn times_count_from_t0_on_the_monotonic_clock() {
    let (path, file) = in_memory();
    let before_add = now_ns();
    let watch = Watch::add(&path);
    let before_write = now_ns();
    files::write(&file, 0, 1);
    let (after_write, t0) = (now_ns(), watch.control()[1]);
    assert!((before_add..before_write).contains(&t0));
    assert!((before_write..after_write).contains(&(t0 + watch.lines()[0].time_ns)));
}

fn stop_start_and_reset() {
    let (path, file) = in_memory();
    let watch = Watch::with_capacity(&path, 3);
    let t0 = watch.control()[1];
    files::write(&file, 1, 1);
    watch.send("stop");
    files::write(&file, 2, 1);
    assert_eq!(watch.control(), [0, t0, 3, 1]);
    watch.send("start");
    watch.send("start");
    files::write(&file, 3, 1);
    assert_eq!(offsets(&watch.lines()), [1, 3]);

    (4..9).for_each(|offset| files::write(&file, offset, 1));
    watch.send("reset");
    assert_eq!((watch.control(), watch.stat("seen")), ([1, t0, 3, 0], 0));
    files::write(&file, 9, 1);
    assert_eq!(offsets(&watch.lines()), [9]);

    watch.send("stop");
    let before = now_ns();
    watch.send("timereset");
    let [status, new_t0, _, nb_events] = watch.control();
    assert!((before..now_ns()).contains(&new_t0));
    assert_eq!((status, nb_events), (0, 0));
}

/// Runs `during` while a direct read of 4 KiB at offset 0 is held up in the device.
fn while_a_read_is_stuck(device: &Device, path: &str, during: impl FnOnce()) {
    let file = files::open(path, libc::O_DIRECT);
    sh!("dmsetup suspend --nolockfs {}", device.path);
    thread::scope(|scope| {
        scope.spawn(|| files::read(&file, 0, 4096));
        let _resume = crate::support::shell::Undo(format!("dmsetup resume {}", device.path));
        eventually("the read waits", || {
            let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
            tasks
                .filter_map(|task| fs::read_to_string(task.path().join("stack")).ok())
                .any(|stack| stack.contains("iomap_dio"))
        });
        during();
    });
}

fn io_in_flight_across_a_command_is_left_out() {
    let mount = Device::linear().format("ext4");
    let path = file_in(&mount.path, "f", 4096);
    let watch = Watch::add(&path);
    while_a_read_is_stuck(&mount.device, &path, || {});
    assert_eq!((watch.vfs().len(), watch.blk().len()), (1, 1));

    while_a_read_is_stuck(&mount.device, &path, || watch.send("reset"));
    assert_eq!(watch.lines(), []);
    while_a_read_is_stuck(&mount.device, &path, || watch.send("stop"));
    assert_eq!((watch.vfs().len(), watch.blk().len()), (0, 1));
    watch.send("reset");
    while_a_read_is_stuck(&mount.device, &path, || watch.send("start"));
    assert_eq!(watch.lines(), []);
    while_a_read_is_stuck(&mount.device, &path, || {});
    assert_eq!((watch.vfs().len(), watch.blk().len()), (1, 1));

    drop(watch);
    let mut again = None;
    while_a_read_is_stuck(&mount.device, &path, || again = Some(Watch::add(&path)));
    let again = again.unwrap();
    assert_eq!(again.lines(), []);
    while_a_read_is_stuck(&mount.device, &path, || {});
    assert_eq!((again.vfs().len(), again.blk().len()), (1, 1));
}

fn the_log_is_sorted_by_start_and_the_stream_by_entry() {
    let mount = Device::mapper(&format!("linear {NVME} 0"), "").format("ext4");
    let path = file_in(&mount.path, "f", 8192);
    let cached = files::open(&path, 0);
    files::read_all(&cached);
    let watch = Watch::add(&path);
    while_a_read_is_stuck(&mount.device, &path, || {
        files::read(&cached, 4096, 1);
    });
    let shape = |line: &Line| (line.blk, line.size);
    let in_log: Vec<_> = watch.lines().iter().map(shape).collect();
    assert_eq!(in_log, [(false, 4096), (true, 4096), (false, 1)]);
    let stream = sh!("cat {}", watch.file("stream"));
    let in_stream: Vec<_> = stream.lines().map(|line| shape(&Line::parse(line))).collect();
    assert_eq!(in_stream, [(true, 4096), (false, 1), (false, 4096)]);
}

fn an_open_log_is_a_snapshot() {
    let (path, file) = in_memory();
    let watch = Watch::add(&path);
    (0..300).for_each(|offset| files::write(&file, offset, 1));
    let (expected, mut log) = (watch.read("log"), File::open(watch.file("log")).unwrap());
    watch.send("timereset");
    files::write(&file, 0, 9);

    let (mut text, mut piece) = (Vec::new(), [0; 61]);
    while let count @ 1.. = log.read(&mut piece).unwrap() {
        text.extend(&piece[..count]);
    }
    assert_eq!(String::from_utf8(text).unwrap(), expected);
    log.read_exact_at(&mut piece, 1000).unwrap();
    assert_eq!(piece, expected.as_bytes()[1000..1061]);
}

fn the_stream_says_what_it_skips() {
    let (path, file) = in_memory();
    let watch = Watch::with_capacity(&path, 2);
    let mut stream = File::open(watch.file("stream")).unwrap();
    let mut more = || {
        let mut buffer = [0; 4096];
        let count = stream.read(&mut buffer).unwrap();
        let note_or_offset = |line: &str| line.split(';').nth(2).unwrap_or(line).to_owned();
        str::from_utf8(&buffer[..count]).unwrap().lines().map(note_or_offset).collect::<Vec<_>>()
    };
    assert_eq!(more(), [""; 0]);
    (0..5).for_each(|offset| files::write(&file, offset, 1));
    assert_eq!(more(), ["# lost 3", "3", "4"]);
    watch.send("reset");
    files::write(&file, 7, 1);
    assert_eq!(more(), ["# reset", "7"]);
}

fn reading_during_io_gives_whole_consecutive_lines() {
    let (path, _) = in_memory();
    let watch = Watch::with_capacity(&path, 1000);
    let _writer = Background::start(&format!("exec dd if=/dev/zero of={path} bs=1"));
    eventually("the log wraps", || watch.stat("overwritten") > 0);
    for _ in 0..20 {
        let offsets = offsets(&watch.held());
        assert_eq!(offsets.len(), 1000);
        assert!(offsets.is_sorted_by(|earlier, later| earlier < later), "{offsets:?}");
        let absent = offsets[999] - offsets[0] - 999;
        assert!(absent <= watch.stat("missed"), "{absent} writes are absent, and not counted");
    }
}

fn timereset_during_io_leaves_nothing_older() {
    let (path, _) = in_memory();
    let watch = Watch::with_capacity(&path, 500);
    let write = |cpu| format!("exec taskset -c {cpu} dd if=/dev/zero of={path} bs=1 conv=notrunc");
    let _writers = [0, 1].map(|cpu| Background::start(&write(cpu)));
    for _ in 0..20 {
        watch.send("timereset");
        eventually("there are events", || watch.stat("seen") > 0);
        let lines = watch.held();
        let age_ns = now_ns() - watch.control()[1];
        // A time from before T0 would wrap around, or else be 0.
        assert!(!lines.is_empty() && lines.iter().all(|line| (1..age_ns).contains(&line.time_ns)));
    }
}

fn thread_names_are_escaped() {
    let (path, file) = in_memory();
    let watch = Watch::add(&path);
    let names: [&[u8]; 4] = [b"a;b\\c", b"new\nline", "fourteen bytes€".as_bytes(), "é".as_bytes()];
    thread::scope(|scope| {
        scope.spawn(|| {
            for name in names {
                fs::write("/proc/thread-self/comm", name).unwrap();
                files::write(&file, 0, 1);
            }
        });
    });
    let lines = watch.lines();
    let comms: Vec<_> = lines.iter().map(|line| &line.comm).collect();
    assert_eq!(comms, ["a\\073b\\134c", "new\\012line", "fourteen bytes\\342", "é"]);
    assert!(lines.iter().all(|line| line.pid == process::id()));
    assert_eq!(backend().listing().len(), 1);
}
