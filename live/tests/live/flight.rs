//! When the flight recorder saves, what it saves, and what it deletes.

use crate::feed::*;
use iotracer_live::flight::{
    Dump, FlightRecorder, Trigger,
    folder::{self, Folder},
    saver::Saver,
};
use iotracer_trace::{Event, Field, FileId, Header, MAGIC, Names, Op, View, input::Input};
use std::{fs, os::unix::net::UnixStream, path::Path, thread, time::Duration};

/// It saves the 5 s before a call of 200 ms.
fn feed() -> Feed<FlightRecorder> {
    let mut feed = Feed::new(FlightRecorder::new(200 * MS, 5 * SECOND));
    feed.file("/data/db");
    feed
}

/// Makes a write of that duration ten times a second.
fn work(feed: &mut Feed<FlightRecorder>, seconds: u64, duration_ns: u64) {
    for _ in 0..10 * seconds {
        feed.write(FileId(0), 1, duration_ns);
        feed.pass(100 * MS);
    }
}

fn read<T>(path: &Path, take: impl Fn(View<'_>) -> T) -> Vec<T> {
    let mut all = Vec::new();
    let take = |event: &Event, names: &Names| {
        all.push(take(View::new(event, names)));
        Ok(())
    };
    assert_eq!(Input::open(path).unwrap().read(take).unwrap().damage, None);
    all
}

fn events<T>(dump: Dump, take: impl Fn(View<'_>) -> T) -> Vec<T> {
    let file = tempfile::NamedTempFile::new().unwrap();
    dump.snapshot.write(file.as_file(), Header::default(), dump.from_ns).unwrap();
    read(file.path(), take)
}

fn triggers(feed: &mut Feed<FlightRecorder>) -> Vec<(Trigger, bool)> {
    feed.live.watcher.take_dumps().iter().map(|dump| (dump.trigger, dump.is_update)).collect()
}

#[test]
fn a_call_that_hangs_is_saved_with_the_seconds_before_it_and_again_once_it_has_ended() {
    let feed = &mut feed();
    work(feed, 20, 199 * MS);
    assert_eq!(triggers(feed), []);
    let sync = feed.call(Op::Fsync, FileId(0));
    feed.send(sync);
    work(feed, 10, MS);
    let [first] = <[_; 1]>::try_from(feed.live.watcher.take_dumps()).ok().unwrap();
    assert_eq!((first.trigger, first.is_update), (Trigger::Slow(sync.id), false));
    let all = events(first, |it| (it.op, it.time_ns, it.pending_ns()));
    assert!(all.is_sorted_by_key(|event| event.1));
    assert_eq!((all[0].1, all[51]), (0, (Op::Fsync, 5100 * MS, Some(1700 * MS))));

    feed.end(sync);
    work(feed, 3, MS);
    let [update] = <[_; 1]>::try_from(feed.live.watcher.take_dumps()).ok().unwrap();
    assert!(update.is_update);
    assert_eq!(events(update, |it| (it.op, it.duration_ns()))[51], (Op::Fsync, Some(10 * SECOND)));
}

#[test]
fn a_storm_makes_one_trace_and_a_later_stall_another() {
    let feed = &mut feed();
    work(feed, 300, 300 * MS);
    assert_eq!(triggers(feed), [(Trigger::Slow(2), false), (Trigger::Slow(2), true)]);
    work(feed, 3, MS);
    let slow = feed.write(FileId(0), 1, 200 * MS);
    work(feed, 5, MS);
    assert_eq!(triggers(feed), [(Trigger::Slow(slow.id), false)]);
}

#[test]
fn a_call_that_never_ends_hides_later_trouble_only_for_a_minute() {
    let feed = &mut feed();
    let sync = feed.call(Op::Fsync, FileId(0));
    feed.send(sync);
    work(feed, 70, MS);
    feed.live.watcher.take_dumps();
    let slow = feed.write(FileId(0), 1, SECOND);
    work(feed, 5, MS);
    let dump = feed.live.watcher.take_dumps().remove(0);
    assert_eq!(dump.trigger, Trigger::Slow(slow.id));
    assert_eq!(events(dump, |it| (it.op, it.time_ns))[0], (Op::Fsync, 0));
}

#[test]
fn an_error_of_io_or_a_signal_triggers_too() {
    let feed = &mut feed();
    for errno in [libc::ENOENT, libc::EAGAIN, libc::EIO] {
        let call = feed
            .call(Op::Read, FileId(0))
            .with(Field::Duration, 1u64)
            .with(Field::Errno, errno as u64);
        feed.send(call);
        feed.pass(5 * SECOND);
    }
    feed.live.watcher.ask();
    feed.pass(SECOND);
    assert_eq!(triggers(feed), [(Trigger::Error(4), false), (Trigger::Signal, false)]);
}

#[test]
fn the_names_of_files_that_are_gone_last_as_long_as_their_events() {
    let feed = &mut feed();
    for number in 0..20_000 {
        let file =
            feed.process(number, "job", &format!("/job{number}")).file(&format!("/data/{number}"));
        feed.write(file, number.into(), 1);
        feed.pass(if number % 200 == 199 { 100 * MS } else { 0 });
    }
    feed.live.watcher.ask();
    feed.pass(SECOND);
    let is_named = |it: View<'_>| {
        it.file().unwrap().path == format!("/data/{}", it.size()).as_bytes()
            && it.pid() == Some(it.size() as u32)
    };
    assert_eq!(events(feed.live.watcher.take_dumps().remove(0), is_named), [true; 10_000]);
}

#[test]
fn only_its_own_oldest_traces_are_deleted() {
    let top = tempfile::tempdir().unwrap();
    let folder = Folder { directory: folder::prepare(&top.path().join("new")).unwrap(), keep: 2 };
    let name = |second| folder::name_at(second * SECOND);
    for (foreign, contents) in [("mine.trace".into(), &MAGIC[..]), (name(0), b"not a trace at all")]
    {
        fs::write(folder.directory.join(foreign), contents).unwrap();
    }
    (1..=4).for_each(|second| folder.save((&name(second), false), &mut &MAGIC[..]).unwrap());
    assert!(folder.save((&name(1), true), &mut &MAGIC[..]).is_err());
    let mut left =
        Vec::from_iter(fs::read_dir(&folder.directory).unwrap().map(|it| it.unwrap().file_name()));
    left.sort();
    assert_eq!(left, [&name(0), &name(3), "iotracer-19700101T000004.000Z.trace", "mine.trace"]);
    assert!(folder::prepare(&top.path().join("a/b")).is_err());
}

#[test]
fn a_dump_reaches_the_folder_through_the_writer() {
    let (top, (socket, theirs)) = (tempfile::tempdir().unwrap(), UnixStream::pair().unwrap());
    let folder = Folder { directory: top.path().into(), keep: 1 };
    let (writer, feed) = (thread::spawn(move || folder::serve(&theirs, &folder)), &mut feed());
    let saver = Saver::start(Some((top.path().into(), socket))).unwrap();
    feed.write(FileId(0), 3, SECOND);
    feed.pass(3 * SECOND);
    saver.save(feed.live.watcher.take_dumps().remove(0), &Header::default());
    saver.finish(Duration::from_secs(600));
    writer.join().unwrap().unwrap();
    assert_eq!(read(&top.path().join(folder::name_at(SECOND)), |it| it.size()), [3]);
}
