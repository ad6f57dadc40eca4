//! The last seconds of a recording, encoded as a trace has them, in a fixed amount of memory.

use super::{LiveNames, Released, Renumbering};
use crate::{
    Definition, Event, Header, Sink, Trailer, Writer,
    format::{
        codec::{Buffer, Decoded, Decoder, History},
        varint::Cursor,
    },
};
use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::Arc,
};

/// A segment is closed after so long, unless it is full before.
const SEGMENT_NS: u64 = 500_000_000;
/// What a definition takes beside its texts.
const DEFINITION_BYTES: usize = 160;

/// What has come during some time.
#[derive(Default)]
struct Segment {
    /// In order of their ids.
    events: Box<[u8]>,
    /// Those that took so long that they came out of order.
    late: Box<[u8]>,
    /// The definitions that no later segment refers to.
    released: Released,
    /// No event in it ends later.
    end_ns: u64,
    bytes: usize,
}

/// The events that have ended lately.
pub struct Window {
    max_bytes: usize,
    /// The oldest first.
    segments: VecDeque<Arc<Segment>>,
    bytes: usize,
    /// The open segment's events and late ones.
    open: [(History, Buffer); 2],
    closed_ns: u64,
    end_ns: u64,
    /// Events that end before this may have been dropped.
    horizon_ns: u64,
}

/// A [`Window`] at one moment, which another thread can write.
pub struct Snapshot {
    segments: Vec<Arc<Segment>>,
    running: Vec<Event>,
    names: LiveNames,
    horizon_ns: u64,
    now_ns: u64,
}

fn decode(bytes: &[u8]) -> impl Iterator<Item = Event> {
    let (mut decoder, mut input) = (Box::<Decoder>::default(), Cursor(bytes));
    std::iter::from_fn(move || match decoder.decode(&mut input)? {
        Decoded::Event { event, .. } => Some(*event),
        Decoded::Skipped => None,
    })
}

impl Window {
    /// One that drops its oldest events rather than take more than `max_bytes`.
    pub fn new(max_bytes: usize) -> Self {
        let (segments, open) = Default::default();
        Self { max_bytes, segments, bytes: 0, open, closed_ns: 0, end_ns: 0, horizon_ns: 0 }
    }

    /// Adds an event that has ended. Unless it `is_late`, it must follow all others that are not.
    #[inline]
    pub fn add(&mut self, event: &Event, is_late: bool) {
        let (history, buffer) = &mut self.open[usize::from(is_late)];
        history.encode(event, false, buffer);
        self.end_ns = self.end_ns.max(event.end_ns());
        if buffer.is_full() {
            self.release(Released::new());
        }
    }

    /// Keeps swept definitions for as long as the events so far.
    pub fn release(&mut self, released: Released) {
        let [events, late] = self.open.each_mut().map(|(history, buffer)| {
            *history = History::default();
            Box::<[u8]>::from(buffer.take())
        });
        let texts = released.iter().map(|(_, definition)| match &**definition {
            Definition::Text(text) => text.len(),
            Definition::File(file) => file.path.len() + file.identity.len(),
            Definition::Task(task) => task.comm.len() + task.cgroup.len(),
        });
        let bytes =
            events.len() + late.len() + texts.map(|it| it + DEFINITION_BYTES).sum::<usize>();
        if bytes > 0 {
            self.bytes += bytes;
            self.segments
                .push_back(Segment { events, late, released, end_ns: self.end_ns, bytes }.into());
        }
        self.trim(0);
    }

    /// Drops what has ended before `from_ns`.
    pub fn advance(&mut self, from_ns: u64, now_ns: u64) {
        if now_ns >= self.closed_ns + SEGMENT_NS {
            self.closed_ns = now_ns;
            self.release(Released::new());
            self.trim(from_ns);
        }
    }

    fn trim(&mut self, from_ns: u64) {
        while let Some(oldest) =
            self.segments.pop_front_if(|it| it.end_ns < from_ns || self.bytes > self.max_bytes)
        {
            self.bytes -= oldest.bytes;
            self.horizon_ns = oldest.end_ns;
        }
    }

    /// What it has at `now_ns`, with the events that are still running, in order of their ids.
    pub fn snapshot(&mut self, names: &LiveNames, running: Vec<Event>, now_ns: u64) -> Snapshot {
        self.release(Released::new());
        let segments = self.segments.iter().cloned().collect();
        Snapshot { segments, running, names: names.clone(), horizon_ns: self.horizon_ns, now_ns }
    }
}

impl Snapshot {
    /// The time from which it has every event.
    pub fn horizon_ns(&self) -> u64 {
        self.horizon_ns
    }

    /// Writes a trace of the events that had not ended by `from_ns`. Its time 0 is then, or the start of
    /// the first of those. `header` is the recording's.
    ///
    /// # Errors
    ///
    /// Fails if `out` does.
    pub fn write(mut self, out: impl Write, mut header: Header, from_ns: u64) -> io::Result<()> {
        let from_ns = from_ns.max(self.horizon_ns);
        self.segments.iter().for_each(|segment| self.names.restore(&segment.released));
        let is_wanted = |event: &Event| event.end_ns() >= from_ns;
        let ended = self.segments.iter().flat_map(|it| decode(&it.late)).filter(is_wanted);
        let mut late: Vec<_> =
            ended.map(|it| (it, false)).chain(self.running.iter().map(|it| (*it, true))).collect();
        late.sort_unstable_by_key(|(event, _)| event.id);
        let mut late = late.into_iter().peekable();
        let in_order = self.segments.iter().flat_map(|it| decode(&it.events)).filter(is_wanted);
        let mut in_order = in_order.map(|event| (event, false)).peekable();
        let merge = || {
            let next_id = in_order.peek().map_or(u64::MAX, |next| next.0.id);
            late.next_if(|next| next.0.id < next_id).or_else(|| in_order.next())
        };
        let mut events = std::iter::from_fn(merge).peekable();

        let start_ns = events.peek().map_or(from_ns, |first| first.0.time_ns.min(from_ns));
        header.wall_clock_ns += start_ns;
        let (mut writer, mut renumbering) = (Writer::new(out, &header)?, Renumbering::default());
        for (event, is_running) in events {
            let mut event =
                renumbering.apply(&event, &self.names, |definition| writer.define(definition));
            event.time_ns = event.time_ns.saturating_sub(start_ns);
            writer.event(&event, is_running);
        }
        writer.finish(&Trailer {
            duration_ns: self.now_ns.saturating_sub(start_ns),
            ..Trailer::default()
        })
    }
}
