//! The events that a correlator gives, as rows with the columns of `docs/export.md`.

use iotracer_correlate::{Correlator, Resolver};
use iotracer_trace::{Definition, Event, Field, Names, Sink, View};
use std::{collections::BTreeSet, fmt};

/// A sink that checks what [`Sink`] is promised, and keeps the final form of each event.
#[derive(Default)]
pub(crate) struct Collector {
    names: Names,
    /// Those written so far.
    pub events: Vec<Event>,
    /// The ids of those that were written unfinished, and have not been amended.
    pub unfinished: BTreeSet<u64>,
}

impl Sink for Collector {
    fn define(&mut self, definition: Definition) {
        self.names.define(definition);
    }

    fn event(&mut self, event: &Event, unfinished: bool) {
        if let Some(last) = self.events.last() {
            assert!(last.id < event.id && last.time_ns <= event.time_ns, "{event:?} is late");
        }
        assert!(event.parent().is_none_or(|parent| parent < event.id));
        assert!(event.task_id().is_none() || self.names.thread(event.task_id().unwrap()).is_some());
        assert!(event.file_id().is_none() || self.names.kind(event).is_some());
        self.unfinished.extend(unfinished.then_some(event.id));
        self.events.push(*event);
    }

    fn amend(&mut self, event: &Event) {
        assert!(self.unfinished.remove(&event.id), "{event:?} was not unfinished");
        let index = self.index(event.id).unwrap();
        self.events[index] = *event;
        self.events.retain(|kept| kept.id != event.id || !event.is_withdrawn());
    }
}

impl Collector {
    fn index(&self, id: u64) -> Option<usize> {
        self.events.binary_search_by_key(&id, |event| event.id).ok()
    }

    fn row(&self, event: &Event) -> Row {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut cells = vec![
            ("level", event.level_name().into()),
            ("op", text(self.names.op(event))),
            ("time_ns", event.time_ns.to_string()),
        ];
        for (field, value) in Field::ALL.iter().filter_map(|&f| Some((f, event.get(f)?))) {
            let cell = match field {
                Field::Task => {
                    let task = self.names.task(event).unwrap();
                    cells.extend([("pid", task.pid.to_string()), ("tid", task.tid.to_string())]);
                    cells.extend([("comm", text(&task.comm)), ("cgroup", text(&task.cgroup))]);
                    continue;
                }
                Field::File => {
                    let file = self.names.file(event).unwrap();
                    cells.extend([("path", text(&file.path)), ("kind", file.kind.name().into())]);
                    file.identity.clone()
                }
                Field::NewFile => text(&self.names.file_numbered(value).unwrap().path),
                Field::Parent => self.index(value).map_or("absent".into(), |row| row.to_string()),
                Field::Flags | Field::Name | Field::Device => {
                    text(self.names.text(event, field).unwrap())
                }
                Field::Cache => event.cache().unwrap().name().into(),
                Field::Cause => event.cause().unwrap().name().into(),
                Field::Route => event.route().unwrap().name().into(),
                Field::Result => value.cast_signed().to_string(),
                _ => value.to_string(),
            };
            cells.push((field.name(), cell));
        }
        let view = View::new(event, &self.names);
        let (call, wait) = (view.as_call(), view.as_wait());
        let (blocker, uring) = (view.blocker(), view.as_uring());
        let fill = |it: iotracer_trace::QueueFill| format!("{}/{}", it.depth, it.entries);
        let later = [
            ("cpu_ns", event.cpu_ns().map(|ns| ns.to_string())),
            ("stack", call.and_then(|call| call.stack()).map(text)),
            ("source", call.and_then(|call| call.source()).map(text)),
            ("function", wait.and_then(|wait| wait.function()).map(text)),
            ("limit", wait.and_then(|wait| wait.limit()).map(text)),
            ("sq", uring.and_then(|it| it.submission_queue()).map(fill)),
            ("cq", uring.and_then(|it| it.completion_queue()).map(fill)),
            ("in_ring_ns", uring.and_then(|it| it.in_ring_ns()).map(|it| format!("{it:?}"))),
            (
                "linked_after",
                uring.and_then(|it| self.index(it.linked_after()?)).map(|it| it.to_string()),
            ),
            ("blocker", blocker.map(|it| format!("{}:{}", text(it.comm), it.pid))),
            (
                "blocker_path",
                blocker
                    .and_then(|it| self.names.file_numbered(it.file?.0))
                    .map(|it| text(&it.path)),
            ),
        ];
        cells.extend(later.into_iter().filter_map(|(column, cell)| Some((column, cell?))));
        cells.extend(self.unfinished.contains(&event.id).then(|| ("pending", "yes".into())));
        Row(cells)
    }
}

/// An event. Its `parent` is the index of that event's row.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Row(Vec<(&'static str, String)>);

impl Row {
    pub(crate) fn get(&self, column: &str) -> Option<&str> {
        self.0.iter().find(|cell| cell.0 == column).map(|cell| &*cell.1)
    }

    pub(crate) fn number(&self, column: &str) -> Option<u64> {
        self.get(column).map(|cell| cell.parse().unwrap())
    }

    pub(crate) fn end_ns(&self) -> Option<u64> {
        Some(self.number("time_ns")? + self.number("duration_ns")?)
    }

    /// Whether it fits a pattern such as `VFS read size=10 !errno`: a level, an op, the values of
    /// some columns, and those that must be absent.
    pub(crate) fn matches(&self, pattern: &str) -> bool {
        let is_known = |column| {
            Field::ALL.iter().any(|field| field.name() == column)
                || ["path", "pid", "pending", "cpu_ns", "blocker", "limit", "source"]
                    .contains(&column)
                || ["sq", "cq", "linked_after"].contains(&column)
        };
        pattern.split_whitespace().enumerate().all(|(index, word)| match word.split_once('=') {
            Some((column, value)) => self.get(column) == Some(value),
            None => match word.strip_prefix('!') {
                Some(column) => is_known(column) && self.get(column).is_none(),
                None => self.get(["level", "op"][index]) == Some(word),
            },
        })
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(column, value)| write!(f, "{column}={value} "))
    }
}

/// What a finished correlator has given.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Trace {
    pub rows: Vec<Row>,
    pub caveats: Vec<String>,
    pub unpaired: u64,
    pub evicted: u64,
}

impl Trace {
    pub(crate) fn finish(
        mut correlator: Correlator<Collector, impl Resolver>,
        now_ns: u64,
    ) -> Self {
        let caveats = correlator.finish(now_ns);
        correlator.flush();
        let (unpaired, evicted) = (correlator.unpaired(), correlator.evicted());
        let sink = correlator.sink();
        let rows = sink.events.iter().map(|event| sink.row(event)).collect();
        Self { rows, caveats, unpaired, evicted }
    }

    /// The rows that fit a pattern.
    pub(crate) fn select(&self, pattern: &str) -> Vec<&Row> {
        self.rows.iter().filter(|row| row.matches(pattern)).collect()
    }

    pub(crate) fn column(&self, column: &str) -> Vec<&str> {
        self.rows.iter().map(|row| row.get(column).unwrap_or("-")).collect()
    }

    pub(crate) fn parent(&self, row: &Row) -> Option<&Row> {
        self.rows.get(row.number("parent")? as usize)
    }

    /// There is a row for each pattern and no other, and nothing is unpaired.
    #[track_caller]
    pub(crate) fn expect(&self, patterns: &[&str]) -> &Self {
        self.expect_unpaired(0, patterns)
    }

    /// Likewise, but so many events are unpaired. A row is pending only if its pattern says so.
    #[track_caller]
    pub(crate) fn expect_unpaired(&self, unpaired: u64, patterns: &[&str]) -> &Self {
        assert_eq!(self.rows.len(), patterns.len(), "{self:#?}");
        for (row, pattern) in self.rows.iter().zip(patterns) {
            let is_pending = row.get("pending").is_some();
            let fits = row.matches(pattern) && is_pending == pattern.contains("pending=");
            assert!(fits, "expected {pattern}\n   found {row:?}\nin {self:#?}");
        }
        assert_eq!(self.unpaired, unpaired, "{self:#?}");
        self
    }
}
