//! The lines of `snoop`.

use crate::feed::*;
use iotracer_live::snoop::{Options, Snoop};
use iotracer_trace::{Field, Op};
use serde_json::{Value, json};

/// What has been printed since the last time, with single spaces.
fn lines(feed: &mut Feed<Snoop>) -> Vec<String> {
    let text = String::from_utf8(std::mem::take(&mut feed.live.watcher.output)).unwrap();
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn a_call_is_printed_once_its_waits_are_known() {
    let feed = &mut Feed::new(Snoop::new(Options::default()));
    let file = feed.file("/data/a\nb");
    for has_wait in [true, false] {
        let mut call =
            feed.call(Op::Write, file).with(Field::Size, 4096u64).with(Field::Duration, 10 * MS);
        call.set_cpu_ns(MS);
        let wait = feed.wait(&call, "device").with(Field::Duration, 9 * MS);
        feed.send(call);
        assert!(lines(feed).is_empty());
        if has_wait {
            _ = feed.send(wait);
        } else {
            feed.pass(700 * MS);
        }
        let wait = if has_wait { "device 90%" } else { "-" };
        assert_eq!(
            lines(feed),
            [format!(r"00:00:00.000 db 7 write 4 KiB 10.0 ms {wait} /data/a\012b")]
        );
    }
}

#[test]
fn slower_and_errors_each_let_a_call_through() {
    let printed = |slower_ns, errors| {
        let feed =
            &mut Feed::new(Snoop::new(Options { slower_ns, errors, json: true, wall_clock_ns: 0 }));
        let file = feed.file("/f");
        feed.write(file, 1, MS - 1);
        feed.write(file, 2, MS);
        let failure =
            feed.call(Op::Write, file).with(Field::Duration, 1u64).with(Field::Errno, 28u64);
        feed.send(failure);
        Vec::from_iter(
            lines(feed)
                .iter()
                .map(|line| serde_json::from_str::<Value>(line).unwrap()["id"].as_u64().unwrap()),
        )
    };
    let all = [(None, false), (Some(MS), false), (None, true), (Some(MS), true)]
        .map(|(ns, errors)| printed(ns, errors));
    assert_eq!(all, [&[2, 3, 4][..], &[3], &[4], &[3, 4]]);
}

#[test]
fn a_call_that_goes_on_is_printed_after_a_second_and_again_at_its_end() {
    let feed = &mut Feed::new(Snoop::new(Options { json: true, ..Options::default() }));
    let file = feed.file("/f");
    let sync = feed.call(Op::Fsync, file);
    feed.send(sync);
    feed.pass(900 * MS);
    assert!(lines(feed).is_empty());
    feed.pass(2 * SECOND);
    let [line] = &lines(feed)[..] else { panic!() };
    let expected = json!({
        "id": 2, "time_ns": 0, "level": "VFS", "op": "fsync", "path": "/f", "pid": 7, "tid": 7, "comm": "db",
        "cgroup": "/db.service", "pending_ns": SECOND,
    });
    assert_eq!(serde_json::from_str::<Value>(line).unwrap(), expected);
    feed.end(sync);
    assert!(lines(feed)[0].contains(r#""duration_ns":2900000000"#));
}
