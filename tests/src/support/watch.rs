//! A watch, and a strict reader of its log.

use super::backend::{self, Backend, backend};
use std::fs;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Line {
    pub time_ns: u64,
    pub kind: char,
    pub address: u64,
    pub size: u64,
    pub blk: bool,
    pub comm: String,
    pub pid: u32,
}

/// A line's type, address and size.
pub(crate) type Access = (char, u64, u64);

pub(crate) struct Watch {
    backend: Backend,
    pub id: String,
    path: String,
}

/// Parses `s.nnnnnnnnn`.
pub(crate) fn nanoseconds(text: &str) -> u64 {
    let (seconds, fraction) = text.split_once('.').unwrap();
    assert_eq!(fraction.len(), 9, "{text}");
    seconds.parse::<u64>().unwrap() * 1_000_000_000 + fraction.parse::<u64>().unwrap()
}

impl Line {
    pub(crate) fn parse(line: &str) -> Self {
        let fields: Vec<_> = line.split(';').collect();
        let [time, kind @ ("R" | "W"), address, size, level @ ("VFS" | "BLK"), comm, pid] =
            fields[..]
        else {
            panic!("malformed line: {line:?}");
        };
        let size = size.parse().unwrap();
        assert!(size > 0, "{line}");
        Self {
            time_ns: nanoseconds(time),
            kind: kind.parse().unwrap(),
            address: address.parse().unwrap(),
            size,
            blk: level == "BLK",
            comm: comm.into(),
            pid: pid.parse().unwrap(),
        }
    }

    /// Parses a whole log and checks its order.
    pub(crate) fn parse_log(text: &str) -> Vec<Self> {
        assert!(text.is_empty() || text.ends_with('\n'), "the last line is cut off");
        let lines: Vec<_> = text.lines().map(Self::parse).collect();
        assert!(lines.is_sorted_by_key(|line| line.time_ns), "time goes backwards");
        lines
    }

    pub(crate) fn access(&self) -> Access {
        (self.kind, self.address, self.size)
    }
}

impl Watch {
    pub(crate) fn add(path: &str) -> Self {
        Self::with_capacity(path, 8192)
    }

    pub(crate) fn with_capacity(path: &str, max_events: u64) -> Self {
        Self::on(backend(), path, max_events)
    }

    pub(crate) fn on(backend: Backend, path: &str, max_events: u64) -> Self {
        backend.command(format!("add {path} {max_events}\n")).unwrap();
        Self::newest(backend, path)
    }

    /// Takes charge of the watch that was added last.
    pub(crate) fn newest(backend: Backend, path: &str) -> Self {
        Self::listed(backend, &backend.listing().pop().expect("nothing is watched"), path)
    }

    /// Takes charge of the watch in a line of the root's listing.
    pub(crate) fn listed(backend: Backend, line: &str, path: &str) -> Self {
        Self { backend, id: line.split(' ').next().unwrap().into(), path: path.into() }
    }

    pub(crate) fn file(&self, name: &str) -> String {
        format!("{}/{}/{name}", self.backend.root(), self.id)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap()
    }

    pub(crate) fn send(&self, command: &str) {
        backend::write(&self.file("control"), format!("{command}\n").as_bytes()).unwrap();
    }

    /// The four fields of `control`, with T0 in nanoseconds.
    pub(crate) fn control(&self) -> [u64; 4] {
        let text = self.read("control");
        let fields: Vec<_> = text.strip_suffix('\n').unwrap().split(' ').collect();
        let [status, t0, max_events, nb_events] = fields[..] else { panic!("{text:?}") };
        let number = |text: &str| text.parse().unwrap();
        [number(status), nanoseconds(t0), number(max_events), number(nb_events)]
    }

    pub(crate) fn stat(&self, key: &str) -> u64 {
        let stats = self.read("stats");
        let value = stats.lines().find_map(|line| line.strip_prefix(&format!("{key} ")));
        value.unwrap().parse().unwrap()
    }

    /// The log, whatever it lacks.
    pub(crate) fn held(&self) -> Vec<Line> {
        Line::parse_log(&self.read("log"))
    }

    /// The log, which must be complete.
    #[track_caller]
    pub(crate) fn lines(&self) -> Vec<Line> {
        let lines = self.held();
        assert_eq!(self.stat("overwritten"), 0, "the log is too small");
        self.assert_none_missed();
        lines
    }

    #[track_caller]
    pub(crate) fn assert_none_missed(&self) {
        assert_eq!(self.stat("missed"), 0, "events were lost");
    }

    #[track_caller]
    pub(crate) fn vfs(&self) -> Vec<Access> {
        self.lines().iter().filter(|line| !line.blk).map(Line::access).collect()
    }

    #[track_caller]
    pub(crate) fn blk(&self) -> Vec<Access> {
        self.lines().iter().filter(|line| line.blk).map(Line::access).collect()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // The test may have removed it, or stopped the backend.
        if self.backend.is_running() {
            let _ = self.backend.command(format!("remove {}", self.path));
        }
    }
}

pub(crate) fn bytes(accesses: &[Access], kind: char) -> u64 {
    accesses.iter().filter(|access| access.0 == kind).map(|access| access.2).sum()
}

pub(crate) fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// Sorts ranges of `(start, length)` and joins those that touch. Overlaps stay apart.
pub(crate) fn joined(ranges: impl IntoIterator<Item = (u64, u64)>) -> Vec<(u64, u64)> {
    let mut result: Vec<(u64, u64)> = Vec::new();
    for (start, length) in sorted(ranges.into_iter().collect()) {
        match result.last_mut() {
            Some(last) if last.0 + last.1 == start => last.1 += length,
            _ => result.push((start, length)),
        }
    }
    result
}

/// The bytes of the file that VFS lines of one kind cover.
pub(crate) fn file_ranges(vfs: &[Access], kind: char) -> Vec<(u64, u64)> {
    joined(vfs.iter().filter(|access| access.0 == kind).map(|access| (access.1, access.2)))
}

/// The bytes of the device that BLK lines of one kind cover.
pub(crate) fn device_ranges(blk: &[Access], kind: char) -> Vec<(u64, u64)> {
    joined(blk.iter().filter(|access| access.0 == kind).map(|access| (access.1 * 512, access.2)))
}
