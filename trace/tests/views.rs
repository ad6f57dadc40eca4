//! Each typed accessor gives what its setter was given, and each event has one kind.

use iotracer_trace::{
    Cache, Cause, Definition, Event, Field, FileId, FileKind, FileName, Flags, Level, Names, Op,
    Route, Task, TaskId, TextId, Typed, View,
};

fn names() -> Names {
    let mut names = Names::default();
    for text in ["O_DIRECT|RWF_LATER", "vda", "fwrite", "ring"] {
        names.define(Definition::Text(text.into()));
    }
    for path in ["/old", "/new"] {
        let (identity, path, kind) = ("1".into(), path.into(), FileKind::Regular);
        names.define(Definition::File(FileName { identity, path, kind }));
    }
    names.define(Definition::Task(Task { pid: 7, tid: 8, ..Task::default() }));
    names
}

#[test]
fn files_without_an_identity_are_told_apart_by_their_paths() {
    let mut names = Names::default();
    let events = ["/a", "/b", "/a"].map(|path| {
        let file = FileName { identity: String::new(), path: path.into(), kind: FileKind::Other };
        Event::new(1, 0, Level::Vfs, Op::Open)
            .with(Field::File, names.define(Definition::File(file)))
    });
    assert_eq!(events.each_ref().map(|event| names.identity(event)), [0, 1, 0].map(Some));
    assert_eq!(names.identity_numbered(1), Some(&b""[..]));
    assert_eq!(names.file(&events[1]).unwrap().identity, "");
}

#[test]
fn an_event_has_one_kind() {
    let names = names();
    let kinds = |level, op| {
        let event = Event::new(1, 0, level, op);
        let view = View::new(&event, &names);
        let is = [
            view.as_call().is_some(),
            view.as_bio().is_some(),
            view.as_uring().is_some(),
            view.as_user().is_some(),
            view.as_loss().is_some(),
            matches!(view.typed(), Typed::Meta(_)),
        ];
        (0..6).filter(|&kind| is[kind]).collect::<Vec<_>>()
    };
    let levels = [Level::Vfs, Level::Blk, Level::Uring, Level::User];
    assert_eq!(levels.map(|level| kinds(level, Op::Read)), [[0], [1], [2], [3]]);
    assert_eq!([Op::Lost, Op::Start].map(|op| kinds(Level::Meta, op)), [[4], [5]]);
}

#[test]
fn a_call() {
    let (names, mut event) = (names(), Event::new(2, 0, Level::Vfs, Op::Rename));
    event.set_errno(None);
    assert!(!event.has_failed() && View::new(&event, &names).flags().is_empty());
    event.set_parent(1);
    event.set_duration_ns(2);
    event.set_offset(3);
    event.set_requested(4);
    event.set_handle(5);
    event.set_size(6);
    event.set_errno(28);
    event.set_cache(Cache::Hole);
    event.set_task(TaskId(0));
    event.set_file(FileId(0));
    event.set_new_file(FileId(1));
    event.set_flags(TextId(0));
    let call = View::new(&event, &names).as_call().unwrap();
    let numbers =
        [call.parent(), call.duration_ns(), call.offset(), call.requested(), call.handle()];
    assert_eq!((numbers, call.size()), ([1, 2, 3, 4, 5].map(Some), 6));
    assert_eq!(
        (call.errno(), call.has_failed(), call.cache()),
        (Some(28), true, Some(Cache::Hole))
    );
    assert_eq!((call.pid(), call.task().unwrap().tid), (Some(7), 8));
    assert_eq!([call.file(), call.new_file()].map(|file| &file.unwrap().path), [b"/old", b"/new"]);
    assert_eq!([call.path_number(), call.new_path_number(), call.identity()], [0, 1, 0].map(Some));
    assert_eq!((call.op_name(), call.file_kind()), (&b"rename"[..], Some(FileKind::Regular)));
    assert_eq!(call.flags(), Flags::O_DIRECT);
    assert_eq!(call.flags_text().unwrap(), b"O_DIRECT|RWF_LATER");
}

#[test]
fn a_bio() {
    let (names, mut event) = (names(), Event::new(1, 0, Level::Blk, Op::Write));
    event.set_sector(1);
    event.set_queue_ns(2);
    event.set_device_ns(3);
    event.set_flushes(4);
    event.set_device_number(5);
    event.set_origin_pid(6);
    event.set_device(TextId(1));
    event.set_cause(Cause::Writeback);
    let bio = View::new(&event, &names).as_bio().unwrap();
    assert_eq!(
        [bio.sector(), bio.queue_ns(), bio.device_ns(), bio.flushes()],
        [1, 2, 3, 4].map(Some)
    );
    assert_eq!([bio.device_number(), bio.origin_pid()], [5, 6].map(Some));
    assert_eq!((bio.device(), bio.device_id()), (Some(&b"vda"[..]), Some(TextId(1))));
    assert_eq!(bio.cause(), Some(Cause::Writeback));
}

#[test]
fn an_io_uring_request() {
    let (names, mut event) = (names(), Event::new(1, 0, Level::Uring, Op::Read));
    event.set_ring(1);
    event.set_user_data(2);
    event.set_count(3);
    event.set_completed(4);
    event.set_result(-11);
    event.set_route(Route::Worker);
    let request = View::new(&event, &names).as_uring().unwrap();
    let numbers = [request.ring(), request.user_data(), request.count(), request.completed()];
    assert_eq!(numbers, [1, 2, 3, 4].map(Some));
    assert_eq!((request.result(), request.route()), (Some(-11), Some(Route::Worker)));
}

#[test]
fn a_user_call() {
    let (names, mut event) = (names(), Event::new(1, 0, Level::User, Op::Named));
    event.set_op_name(TextId(2));
    event.set_result(-1);
    let call = View::new(&event, &names).as_user().unwrap();
    assert_eq!((call.function(), call.function_id()), (&b"fwrite"[..], Some(TextId(2))));
    assert_eq!(call.result(), Some(-1));
}

#[test]
fn a_loss() {
    let (names, mut event) = (names(), Event::new(1, 0, Level::Meta, Op::Lost));
    event.set_lost_count(9);
    event.set_lost_cause(TextId(3));
    let loss = View::new(&event, &names).as_loss().unwrap();
    assert_eq!((loss.count(), loss.cause()), (9, Some(&b"ring"[..])));
}
