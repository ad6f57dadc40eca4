//! Recordings, and their events as `export` gives them.

use super::{
    backend::backend,
    disk::load_null_blk,
    eventually,
    files::{self, unique},
    shell::{Background, Finished, run, sh},
};
use nix::sys::signal::Signal;
use serde_json::Value;
use std::{
    collections::HashMap,
    fs,
    sync::{Mutex, PoisonError},
    time::{Instant, SystemTime},
};

/// A block device that the shared recording watches as a whole.
pub(crate) const DEVICE: &str = "/dev/nullb0";

/// One recording of `/mnt` serves most tests, because attaching takes an emulated CPU seconds.
static SHARED: Mutex<Option<Recorder>> = Mutex::new(None);

/// A line of `export --format jsonl`.
#[derive(Clone, Debug)]
pub(crate) struct Event(pub Value);

pub(crate) struct Trace {
    pub events: Vec<Event>,
    by_id: HashMap<u64, usize>,
}

pub(crate) struct Recorder {
    pub file: String,
    pub messages: String,
    pub process: Background,
    /// The wall clock at the trace's time 0, in seconds.
    start: f64,
}

impl Event {
    #[track_caller]
    pub(crate) fn number(&self, field: &str) -> u64 {
        self.0[field].as_u64().unwrap_or_else(|| panic!("no {field} in {self:?}"))
    }

    /// It is empty if the field is left out.
    pub(crate) fn text(&self, field: &str) -> &str {
        self.0[field].as_str().unwrap_or("")
    }

    pub(crate) fn has(&self, field: &str) -> bool {
        !self.0[field].is_null()
    }

    pub(crate) fn is(&self, level: &str, op: &str) -> bool {
        self.text("level") == level && self.text("op") == op
    }

    #[track_caller]
    pub(crate) fn range(&self) -> (u64, u64) {
        (self.number("offset"), self.number("size"))
    }

    #[track_caller]
    pub(crate) fn end_ns(&self) -> u64 {
        self.number("time_ns") + self.number("duration_ns")
    }
}

impl Trace {
    /// Exports a trace, losses and all, and checks what holds for every trace.
    pub(crate) fn export(arguments: &str) -> Self {
        let text = sh!("exec iotracectl export --format jsonl {arguments}");
        let events: Vec<_> =
            text.lines().map(|line| Event(serde_json::from_str(line).unwrap())).collect();
        assert!(events.is_sorted_by_key(|event| event.number("time_ns")), "time goes backwards");
        let by_id: HashMap<_, _> =
            events.iter().enumerate().map(|(at, e)| (e.number("id"), at)).collect();
        assert_eq!(by_id.len(), events.len(), "an id is used twice");
        Self { events, by_id }
    }

    pub(crate) fn lost(&self) -> u64 {
        self.events.iter().filter(|event| event.is("META", "lost")).map(|e| e.number("count")).sum()
    }

    #[track_caller]
    pub(crate) fn complete(self) -> Self {
        let losses: Vec<_> = self.events.iter().filter(|event| event.is("META", "lost")).collect();
        assert!(losses.is_empty(), "events were lost: {losses:?}");
        self
    }

    /// Checks that the waits of each call lie within it, one after another, and that with its CPU time
    /// they make up its duration.
    pub(crate) fn check_waits(&self) {
        let mut waited = HashMap::<u64, (u64, u64)>::new();
        for wait in
            self.events.iter().filter(|it| it.text("level") == "WAIT" && it.has("duration_ns"))
        {
            let Some(&call) = self.by_id.get(&wait.number("parent")) else { continue };
            let (call, start_ns) = (&self.events[call], wait.number("time_ns"));
            let (sum_ns, end_ns) =
                waited.entry(call.number("id")).or_insert((0, call.number("time_ns")));
            let is_within = !call.has("duration_ns") || wait.end_ns() <= call.end_ns();
            assert!(start_ns >= *end_ns && is_within, "{wait:?} in {call:?}");
            (*sum_ns, *end_ns) = (*sum_ns + wait.number("duration_ns"), wait.end_ns());
        }
        let last_ns = self.events.last().map_or(0, |last| last.number("time_ns"));
        for call in
            self.events.iter().filter(|it| it.text("level") == "VFS" && it.has("duration_ns"))
        {
            let sum_ns =
                call.number("cpu_ns") + waited.get(&call.number("id")).map_or(0, |it| it.0);
            // The last waits of a later one may not have been selected.
            assert!(sum_ns == call.number("duration_ns") || call.end_ns() > last_ns, "{call:?}");
        }
    }

    /// The events of a level on a file. An empty `op` is any.
    pub(crate) fn on(&self, path: &str, level: &str, op: &str) -> Vec<&Event> {
        let is_it = |e: &&Event| e.text("level") == level && (op.is_empty() || e.text("op") == op);
        self.events.iter().filter(is_it).filter(|event| event.text("path") == path).collect()
    }

    pub(crate) fn all(&self, level: &str, op: &str) -> Vec<&Event> {
        self.events.iter().filter(|event| event.is(level, op)).collect()
    }

    #[track_caller]
    pub(crate) fn parent(&self, event: &Event) -> &Event {
        &self.events[self.by_id[&event.number("parent")]]
    }

    pub(crate) fn children(&self, parent: &Event) -> Vec<&Event> {
        self.events.iter().filter(|event| event.0["parent"] == parent.0["id"]).collect()
    }
}

pub(crate) fn total(events: &[&Event], field: &str) -> u64 {
    events.iter().map(|event| event.number(field)).sum()
}

pub(crate) fn texts<'a>(events: &[&'a Event], field: &str) -> Vec<&'a str> {
    events.iter().map(|event| event.text(field)).collect()
}

/// What a command that reads the trace says of it, a line each.
pub(crate) fn caveats(trace: &str) -> String {
    sh!("iotracectl export --format csv {trace} 2>&1 > /dev/null")
}

fn wall_clock() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// The start of a command that records with the backend under test.
pub(crate) fn record() -> String {
    format!("iotracectl record --backend {}", backend().name())
}

impl Recorder {
    /// Returns once it is recording.
    pub(crate) fn start(arguments: &str) -> Self {
        Self::start_under("", arguments)
    }

    /// `wrapper` is a command that executes the rest of its line.
    pub(crate) fn start_under(wrapper: &str, arguments: &str) -> Self {
        Self::start_into(&unique("/tmp/trace"), wrapper, arguments)
    }

    pub(crate) fn start_into(file: &str, wrapper: &str, arguments: &str) -> Self {
        let (file, messages) = (file.to_owned(), unique("/tmp/messages"));
        let mut process = Background::start(&format!(
            "exec {wrapper} {} -o {file} {arguments} 2> {messages}",
            record()
        ));
        let began = Instant::now();
        while !fs::read_to_string(&messages)
            .is_ok_and(|text| text.lines().any(|l| l.starts_with("Recording")))
        {
            let may_yet = !process.has_ended() && began.elapsed().as_secs() < 600;
            assert!(may_yet, "{:?}", fs::read_to_string(&messages));
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        let start =
            Trace::export(&format!("{file} --to 1ns")).events[0].text("wall_clock").to_owned();
        Self { file, messages, process, start: sh!("date -d {start} +%s.%N").parse().unwrap() }
    }

    /// Ends the recording, which must have been complete.
    #[track_caller]
    pub(crate) fn stop(self) -> Trace {
        self.stop_with_losses().complete()
    }

    pub(crate) fn stop_with_losses(self) -> Trace {
        let file = self.file.clone();
        self.interrupt();
        Trace::export(&file)
    }

    /// Ends the recording, and leaves its trace unread.
    pub(crate) fn interrupt(mut self) {
        self.process.signal(Signal::SIGINT);
        assert_eq!(self.process.wait(), Some(0), "{:?}", fs::read_to_string(&self.messages));
    }

    /// Returns once a use of `directory` has reached the file, and with it all that came before.
    pub(crate) fn settle(&self, directory: &str) {
        let marker = unique(&format!("{directory}/marker"));
        let arguments =
            format!("{} --from {} --path {marker}", self.file, wall_clock() - self.start - 0.01);
        eventually("the marker is recorded", || {
            fs::write(&marker, "").unwrap();
            std::thread::sleep(std::time::Duration::from_millis(250));
            assert!(self.process.is_running(), "{:?}", fs::read_to_string(&self.messages));
            let Finished { status, stdout, stderr } =
                run(&format!("iotracectl export --format csv {arguments}"));
            assert!(status == 0 || stderr.contains("nothing matches"), "{stderr}");
            stdout.contains(",close,")
        });
        fs::remove_file(marker).unwrap();
    }

    /// The events of `work`, losses and all.
    pub(crate) fn during(&self, work: impl FnOnce()) -> Trace {
        Trace::export(&self.select(work))
    }

    /// The arguments that select the events of `work`.
    pub(crate) fn select(&self, work: impl FnOnce()) -> String {
        self.select_below("/mnt", work)
    }

    /// Likewise, for a recording of another directory than `/mnt`.
    pub(crate) fn select_below(&self, directory: &str, work: impl FnOnce()) -> String {
        // The two clocks are related only so exactly.
        let margin = || std::thread::sleep(std::time::Duration::from_millis(5));
        margin();
        let from = wall_clock() - self.start;
        margin();
        work();
        margin();
        let to = wall_clock() - self.start;
        self.settle(directory);
        format!("{} --from {from} --to {to}", self.file)
    }
}

/// Lends the shared recording, which is started if need be.
pub(crate) fn with_shared<T>(user: impl FnOnce(&mut Recorder) -> T) -> T {
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    user(shared.get_or_insert_with(|| {
        load_null_blk();
        sh!("sync -f {}", files::SHARED);
        Recorder::start(&format!("--metadata /mnt {DEVICE}"))
    }))
}

/// Kills the shared recording, if there is one.
pub(crate) fn end_shared() {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner).take();
}

/// The events of `work` below `/mnt`, all of them.
#[track_caller]
pub(crate) fn recorded(work: impl FnOnce()) -> Trace {
    with_shared(|recorder| recorder.during(work)).complete()
}

/// Waits until a filesystem that has just been mounted below `/mnt` is watched.
pub(crate) fn await_mount(directory: &str) {
    with_shared(|recorder| recorder.settle(directory));
}
