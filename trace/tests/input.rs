//! Traces and saved logs as a command gets them.

use anyhow::Result;
use iotracer_trace::{
    Event, Level, Op, Task,
    input::{Input, LogOrigin, Observer, Progress, Selection, Summary},
};
use std::{cell::RefCell, fs, path::Path, rc::Rc, time::Duration};
use tempfile::NamedTempFile;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/version-1.trace");
const LOG: &str = "\
0.000000000;R;0;4096;VFS;db;7
0.000000100;R;800;16384;BLK;db;7
0.250000000;R;4096;4096;VFS;db;7
0.500000000;W;8192;100;VFS;db;7
0.750000000;R;65536;4096;VFS;db;7
1.000000000;W;0;4096;VFS;a\\073b;8
1.000000100;W;832;4096;BLK;kworker/u8:1;9
";

/// Keeps all that it is told, in order.
#[derive(Clone, Default)]
struct Transcript(Rc<RefCell<Vec<String>>>);

impl Observer for Transcript {
    fn notice(&self, message: &str) {
        self.0.borrow_mut().push(format!("notice: {message}"));
    }

    fn warn(&self, message: &str) {
        self.0.borrow_mut().push(format!("warning: {message}"));
    }

    fn progress<'a>(&self, _: &'a str) -> Box<dyn FnMut(Progress) + 'a> {
        let all = self.0.clone();
        Box::new(move |progress| all.borrow_mut().push(format!("{progress:?}")))
    }
}

impl Transcript {
    fn open(&self, path: impl AsRef<Path>) -> Input {
        Input::open_with(path.as_ref(), Rc::new(self.clone()), || Ok(None)).unwrap()
    }
}

fn file_of(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    file
}

fn collect(input: Input) -> Result<(Vec<(Event, Task)>, Summary)> {
    let mut events = Vec::new();
    let summary = input.read(|event, names| {
        events.push((*event, names.task(event).cloned().unwrap_or_default()));
        Ok(())
    })?;
    Ok((events, summary))
}

fn read(log: impl AsRef<[u8]>) -> (Vec<(Event, Task)>, Summary) {
    Input::open(file_of(log).path()).and_then(collect).unwrap()
}

fn lines(log: impl AsRef<[u8]>) -> Vec<(Event, Task)> {
    read(log).0
}

fn lost(log: impl AsRef<[u8]>) -> u64 {
    read(log).1.total_lost()
}

fn refusal(log: impl AsRef<[u8]>) -> String {
    Input::open(file_of(log).path()).and_then(collect).err().unwrap().to_string()
}

#[test]
fn a_line_becomes_an_event() {
    let events = lines(LOG);
    let (write, task) = &events[5];
    assert_eq!((events.len(), write.level, write.op), (7, Level::Vfs, Op::Write));
    assert_eq!((write.time_ns, write.offset(), write.size()), (1_000_000_000, Some(0), 4096));
    assert_eq!((task.pid, &task.comm[..]), (8, &b"a;b"[..]));
    assert_eq!((events[6].0.level, events[6].0.offset()), (Level::Blk, None));
}

#[test]
fn a_log_in_its_tree_has_its_path_and_counters() {
    let origin = || Ok(Some(LogOrigin { path: Some("/f".into()), overwritten: 5, missed: 1 }));
    let (log, observer) = (file_of(format!("# lost 3\n{LOG}")), Rc::new(Transcript::default()));
    let (_, summary) = Input::open_with(log.path(), observer, origin).and_then(collect).unwrap();
    assert_eq!(summary.total_lost(), 6);
    assert_eq!(summary.names.file_numbered(0).unwrap().path, b"/f");
}

#[test]
fn the_observer_hears_of_a_title_at_once_and_of_the_rest_in_order() {
    let log = file_of("Title\n2;R;0;1;VFS;a;1\n# lost 1\n1;R;1;1;VFS;a;1\n2;R;2;1;VFS;a;1\n");
    let transcript = Transcript::default();
    let input = transcript.open(&log).with_warnings();
    assert_eq!(
        transcript.0.take(),
        [format!("notice: {}: taking the text above line 2 for a title", input.name)]
    );
    collect(input).unwrap();
    let said = transcript.0.take();
    assert!(said[0].starts_with("warning: the log is not in order of time, and 1 events"));
    assert_eq!(said[1..], ["warning: Incomplete: up to 1 events were lost (log 1)."]);
}

#[test]
fn progress_reaches_the_end_of_a_trace() {
    let (transcript, total) = (Transcript::default(), fs::metadata(SAMPLE).unwrap().len());
    collect(transcript.open(SAMPLE).with_warnings()).unwrap();
    let last = format!("{:?}", Progress::Bytes { read: total, total });
    assert_eq!(transcript.0.take().last(), Some(&last));
}

#[test]
fn a_selection_says_what_matches_nothing() {
    let (transcript, mut selection) = (Transcript::default(), Selection::default());
    selection.paths = vec!["/nowhere".into()];
    let error = transcript.open(SAMPLE).select(selection.clone()).err().unwrap();
    assert!(error.to_string().starts_with("nothing matches --path /nowhere"));

    selection.paths.push("/data/shop.db".into());
    let input = transcript.open(SAMPLE).select(selection.clone()).unwrap();
    assert_eq!(transcript.0.take(), [format!("warning: {error}")]);
    let (events, summary) = collect(input).unwrap();
    let mut paths: Vec<_> = events
        .iter()
        .filter_map(|(event, _)| summary.names.file(event))
        .map(|file| &file.path)
        .collect();
    paths.dedup();
    assert_eq!(paths, [b"/data/shop.db"]);

    selection.from = Some(Duration::from_secs(3600));
    assert!(transcript.open(SAMPLE).select(selection).and_then(collect).unwrap().0.is_empty());
    assert!(transcript.0.take().last().unwrap().starts_with("warning: nothing matches --from"));
}

#[test]
fn losses_in_a_saved_stream_are_reported() {
    assert_eq!(lost(format!("# lost 3\n{LOG}# lost 4\n")), 7);
    for line in [
        "# lost 500;;;;;;",
        "# lost 500,,,,,,",
        "# lost 500\t\t\t\t\t\t",
        "\"# lost 500\";;;;;;",
        "\"# lost 500\",\"\",\"\"",
        "\"# lost 500\",NA,NA",
        "#;lost;500;;;;",
        " # lost 500 ; ; ;",
        ";;;# lost 500;;;",
    ] {
        assert_eq!(lost(format!("{line}\n{LOG}{line}\n")), 1000, "{line}");
    }
    let numbered = "n;time;type;address;size;level;comm;pid\n1;# lost 5;;;;;;\n";
    assert_eq!(lost(numbered), 5);
    assert!(refusal(format!("{LOG}# lost 1,500\n")).contains("line 8: the count must be"));
    assert!(refusal(format!("{LOG}###;R;0;1;VFS;a;1\n")).contains("line 8: time must be"));

    let (events, summary) =
        read("comm;time;type;address;size;level;pid\n# lost 5;0.1;R;0;1;VFS;1\n");
    assert_eq!((events.len(), summary.total_lost()), (1, 0));
}

#[test]
fn a_name_keeps_its_own_spaces() {
    for (line, comm) in
        [("0.1;R;0;1;VFS; a b ;1", " a b "), ("0.1, R, 0, 1, VFS, \" a,b\", 1", " a,b")]
    {
        assert_eq!(lines(line)[0].1.comm, comm.as_bytes());
    }
}

#[test]
fn another_tools_text_is_told_from_a_log() {
    for (text, words) in [
        ("  8,0    3        1     0.000000000   697  Q   W 223490 + 8 [kjournald]\n", "blkparse"),
        ("259,0    0        1     0.000000000   697  Q   R 2048 + 8 [dd]\n", "blkparse"),
        ("fio version 3 iolog\n0 /f add\n1 /f open\n2 /f read 0 4096\n", "fio's I/O log"),
        ("0, 52110, 0, 4096, 0\n1, 40277, 0, 4096, 0\n", "fio's logs"),
        ("execve(\"/bin/ls\", [\"ls\"], 0x7ffc /* 9 vars */) = 0\nbrk(NULL)   = 0x55\n", "strace"),
        ("1698.123456 read(3, \"a\", 1) = 1\n", "strace"),
        ("{\"id\":1,\"level\":\"VFS\"}\n{\"id\":2}\n", "JSON"),
        ("Dear reader,\n", "line 1"),
        ("\x1f\0\0", "not an iotracer trace"),
    ] {
        let message = refusal(text);
        assert!(message.contains(words) && message.contains("INPUT may be a trace"), "{message}");
    }
}

#[test]
fn editors_and_spreadsheets_change_nothing() {
    let header = "time;type;address;size;level;comm;pid";
    let each_line = |change: fn(&str) -> String| LOG.lines().map(change).collect::<String>();
    for variant in [
        format!("\u{feff}{LOG}"),
        LOG.replace('\n', "\r\n"),
        LOG.replace('\n', "\r"),
        LOG.replace('\n', "\n\n;;;;;;\n"),
        LOG.trim_end().into(),
        format!("Trace of table.db\n\n{header}\n{LOG}"),
        format!("{}\n{LOG}", header.to_uppercase()).replace(';', ","),
        LOG.replace(';', "\t"),
        LOG.replace(';', "; "),
        LOG.replace(';', " ; "),
        format!("{header}\n{LOG}").replace(';', ", "),
        each_line(|line| format!("\"{}\"\n", line.replace(';', "\", \""))),
        format!("# note;{header}\n{}", each_line(|line| format!("x;{line}\n"))),
        LOG.replace('.', ","),
        LOG.replace("0.000000100", "1e-07").replace("0.250000000", "2,5E-01"),
        LOG.replace("0000000;", ";"),
        each_line(|line| format!("\"{}\",,\n", line.replace(';', "\",\""))),
        format!("note;{header}\n{}", each_line(|line| format!("x;{line}\n"))),
    ] {
        assert_eq!(lines(&variant), lines(LOG), "{variant}");
    }
    let utf16 =
        format!("\u{feff}{LOG}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(lines(utf16), lines(LOG));
}

#[test]
fn a_malformed_line_is_reported_with_its_number() {
    for (input, expected) in [
        (format!("{LOG}nonsense\n"), "line 8: expected 7 fields, found 1"),
        (LOG.replace("W;8192", "X;8192"), "line 4: type must be R or W"),
        (LOG.replace("0.000000000", "soon"), "line 1: time must be"),
        (LOG.replace("65536", "6.5E+04"), "line 5: address must be a whole number"),
        (LOG.replace("65536", "65,536"), "line 5: address must be a whole number"),
        (LOG[..LOG.len() - 20].into(), "line 7: expected 7 fields"),
        ("not a log at all\n".into(), "line 1: expected 7 fields"),
        ("x".repeat(50 << 20), "line 1 is over 4096 bytes"),
    ] {
        let message = refusal(&input);
        assert!(message.contains(expected), "{message}");
    }
    assert!(!refusal(b"\x7fELF\x00\x1b[2J\n").contains('\x1b'));
}
