//! Reading a trace file, as far as it is sound.

use crate::{
    Definition, DeviceCheck, Event, FileName, Header, Names, Trailer, TrailerChunk,
    chunk::{FRAME_BYTES, Frame, Kind, MAGIC, VERSION},
    codec::{History, Input},
};
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, fmt, fs::File, io, os::unix::fs::FileExt};

const START: u64 = MAGIC.len() as u64 + 4;

/// Bytes that can be read at any offset.
pub trait Source {
    /// Fills as much of `buffer` as there are bytes for, and returns how much.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
}

/// Why a file cannot be read as a trace at all.
#[derive(Debug)]
pub enum Error {
    /// It is something else.
    Foreign,
    /// It has this version of the format, which is not known here.
    Version(u32),
    /// Reading failed.
    Io(io::Error),
}

/// Why a trace ends early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// The file ends at this offset, before the recording did.
    Truncated(u64),
    /// The chunk at this offset is not as it was written.
    Corrupt(u64),
}

/// Reads the events of a trace in order of their start.
pub struct Reader<S> {
    source: S,
    header: Header,
    trailer: Option<TrailerChunk>,
    names: Names,
    damage: Option<Damage>,
    /// Where the next chunk of events is looked for.
    offset: u64,
    /// The other chunks have been taken in up to here, which may be further on.
    ahead: u64,
    /// By id: the amendments of events that are still to come.
    amendments: FxHashMap<u64, Event>,
    /// By id: the events that were passed on unfinished while following, until they are amended.
    running: BTreeMap<u64, Event>,
    /// The last time in a trace that has no trailer, once that has been looked for.
    last_time_ns: Option<u64>,
}

enum Chunk {
    Whole(Frame),
    /// The file ends at this offset. If the frame is sound, the contents so far have been read.
    Cut(Option<Kind>, u64),
    Corrupt,
}

impl Source for File {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match FileExt::read_at(self, &mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }
}

impl Source for &[u8] {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        io::Read::read(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

impl<S: Source> Reader<S> {
    /// Opens a trace. One that is cut off even inside its header opens, and has no events.
    pub fn new(source: S) -> Result<Self, Error> {
        let mut start = [0; START as usize];
        let length = source.read_at(0, &mut start)?;
        let (magic, version) = start.split_at(MAGIC.len());
        if length == 0 || !MAGIC.starts_with(&magic[..length.min(MAGIC.len())]) {
            return Err(Error::Foreign);
        }
        let version = u32::from_le_bytes([version[0], version[1], version[2], version[3]]);
        if length == start.len() && version != VERSION {
            return Err(Error::Version(version));
        }
        let mut reader = Self {
            source,
            header: Header::default(),
            trailer: None,
            names: Names::default(),
            damage: None,
            offset: length as u64,
            ahead: length as u64,
            amendments: FxHashMap::default(),
            running: BTreeMap::new(),
            last_time_ns: None,
        };
        reader.look_ahead()?;
        Ok(reader)
    }

    /// What was known at the start.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// What was known at the end, once that has been read.
    pub fn trailer(&self) -> Option<&Trailer> {
        self.trailer.as_ref().map(|chunk| &chunk.trailer)
    }

    /// What the devices counted beside what was seen, once the trailer has been read.
    pub fn device_checks(&self) -> &[DeviceCheck] {
        self.trailer.as_ref().map_or(&[], |chunk| &chunk.devices)
    }

    /// The definitions so far.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// The definitions, when there is nothing more to read.
    pub fn into_names(self) -> Names {
        self.names
    }

    /// Why the events ended early, if they did.
    pub fn damage(&self) -> Option<Damage> {
        self.damage
    }

    /// How many bytes have been read.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether a file that passes `test` is defined anywhere in the trace, as far as it is sound.
    /// It reads no events.
    pub fn has_file(&self, mut test: impl FnMut(&FileName) -> bool) -> io::Result<bool> {
        let (mut at, mut contents) = (START, Vec::new());
        let is_wanted = |kind| kind == Kind::Definitions;
        while let Chunk::Whole(frame) = self.chunk(at, is_wanted, &mut contents)? {
            let mut input = Input(&contents);
            while let Some(definition) = Definition::decode(&mut input) {
                if matches!(definition, Definition::File(file) if test(&file)) {
                    return Ok(true);
                }
            }
            contents.clear();
            at += (FRAME_BYTES + frame.length) as u64;
        }
        Ok(false)
    }

    /// The contents are read only if `wanted` says so of the chunk's kind.
    fn chunk(
        &self,
        at: u64,
        wanted: impl Fn(Kind) -> bool,
        into: &mut Vec<u8>,
    ) -> io::Result<Chunk> {
        let mut frame = [0; FRAME_BYTES];
        let length = self.source.read_at(at, &mut frame)?;
        if length < FRAME_BYTES {
            return Ok(Chunk::Cut(None, at + length as u64));
        }
        let Some(frame) = Frame::parse(&frame) else { return Ok(Chunk::Corrupt) };
        if !wanted(frame.kind) {
            return Ok(Chunk::Whole(frame));
        }
        into.resize(frame.length, 0);
        let length = self.source.read_at(at + FRAME_BYTES as u64, into)?;
        into.truncate(length);
        Ok(match length == frame.length {
            true if frame.matches(into) => Chunk::Whole(frame),
            true => Chunk::Corrupt,
            false => Chunk::Cut(Some(frame.kind), at + (FRAME_BYTES + length) as u64),
        })
    }

    /// Takes in one more chunk, unless it is of events. Returns false if there is no sound one.
    fn look_ahead(&mut self) -> io::Result<bool> {
        let mut contents = Vec::new();
        let chunk = self.chunk(self.ahead, |kind| kind != Kind::Events, &mut contents)?;
        let Chunk::Whole(frame) = chunk else { return Ok(false) };
        let is_sound = self.take_in(frame.kind, &contents).is_some();
        if is_sound {
            self.ahead += (FRAME_BYTES + frame.length) as u64;
        }
        Ok(is_sound)
    }

    /// Changes nothing unless all of the contents make sense.
    fn take_in(&mut self, kind: Kind, contents: &[u8]) -> Option<()> {
        let mut input = Input(contents);
        match kind {
            Kind::Events => {}
            Kind::Header => self.header = serde_json::from_slice(contents).ok()?,
            Kind::Trailer => self.trailer = Some(serde_json::from_slice(contents).ok()?),
            Kind::Definitions => {
                let mut definitions = Vec::new();
                while !input.0.is_empty() {
                    definitions.push(Definition::decode(&mut input)?);
                }
                for definition in definitions {
                    self.names.define(definition);
                }
            }
            Kind::Amendments => {
                let (mut history, mut amendments) = (History::default(), Vec::new());
                while !input.0.is_empty() {
                    let (level, _) = history.decode(&mut input)?;
                    amendments.push((history.last(level).id, *history.last(level)));
                }
                self.amendments.extend(amendments);
            }
        }
        Some(())
    }

    /// The latest start or end of an event, as far as the trace is sound.
    fn find_last_time(&self) -> io::Result<u64> {
        let has_events = |kind| matches!(kind, Kind::Events | Kind::Amendments);
        let (mut next, mut last_ns, mut contents) = (Some(START), 0, Vec::new());
        while let Some(at) = next.take().filter(|&at| at <= self.ahead) {
            contents.clear();
            match self.chunk(at, has_events, &mut contents)? {
                Chunk::Whole(frame) => next = Some(at + (FRAME_BYTES + frame.length) as u64),
                Chunk::Cut(Some(Kind::Events), _) => {}
                Chunk::Cut(..) | Chunk::Corrupt => break,
            }
            let (mut history, mut input) = (History::default(), Input(&contents));
            while let Some((level, _)) = history.decode(&mut input) {
                last_ns = last_ns.max(history.last(level).end_ns());
            }
        }
        Ok(last_ns)
    }

    /// An event that is never amended, with its age at the end of the trace.
    fn pending(&mut self, mut event: Event) -> io::Result<Event> {
        let end_ns = match self.trailer().map(|trailer| trailer.duration_ns).or(self.last_time_ns) {
            Some(end_ns) => end_ns,
            None => *self.last_time_ns.insert(self.find_last_time()?),
        };
        event.set_pending(end_ns.saturating_sub(event.time_ns));
        Ok(event)
    }

    /// The amendment of an event that was written unfinished, or else that event as pending.
    #[cold]
    fn final_form(&mut self, event: &Event) -> io::Result<Event> {
        while !self.amendments.contains_key(&event.id) && self.look_ahead()? {}
        self.amendments.remove(&event.id).map_or_else(|| self.pending(*event), Ok)
    }

    /// Passes the events of the next chunk to `take`, each in its final form: one that never ended
    /// has [`Event::pending_ns`]. Returns false at the end of the trace, or where it is damaged.
    #[inline]
    pub fn read_some<E: From<io::Error>>(
        &mut self,
        take: impl FnMut(&Event, &Names) -> Result<(), E>,
    ) -> Result<bool, E> {
        self.read_chunk(false, take)
    }

    /// Like [`Reader::read_some`], for a trace that is still being written. It returns false for as
    /// long as there is nothing new. An event that is amended comes a second time, with the same id.
    /// So does one that is still running when the trailer comes, with [`Event::pending_ns`].
    pub fn follow<E: From<io::Error>>(
        &mut self,
        mut take: impl FnMut(&Event, &Names) -> Result<(), E>,
    ) -> Result<bool, E> {
        self.damage.take_if(|damage| matches!(damage, Damage::Truncated(_)));
        let more = self.read_chunk(true, &mut take)?;
        for (id, event) in self.amendments.drain() {
            self.running.remove(&id);
            take(&event, &self.names)?;
        }
        while self.trailer.is_some()
            && let Some((_, event)) = self.running.pop_first()
        {
            take(&self.pending(event)?, &self.names)?;
        }
        Ok(more)
    }

    #[inline]
    fn read_chunk<E: From<io::Error>>(
        &mut self,
        follows: bool,
        mut take: impl FnMut(&Event, &Names) -> Result<(), E>,
    ) -> Result<bool, E> {
        if self.damage.is_some() || (self.trailer.is_some() && self.offset == self.ahead) {
            return Ok(false);
        }
        let (start, mut contents) = (self.offset, Vec::new());
        let is_new = start == self.ahead;
        match self.chunk(start, |kind| is_new || kind == Kind::Events, &mut contents)? {
            Chunk::Whole(frame) if !is_new || self.take_in(frame.kind, &contents).is_some() => {
                self.offset += (FRAME_BYTES + frame.length) as u64;
                self.ahead = self.ahead.max(self.offset);
                if frame.kind != Kind::Events {
                    return Ok(true);
                }
            }
            // What is there of a chunk that was cut off has no checksum, but nothing has changed it.
            Chunk::Cut(kind, end) => {
                self.damage = Some(Damage::Truncated(end));
                if follows || kind != Some(Kind::Events) {
                    return Ok(false);
                }
            }
            Chunk::Whole(_) | Chunk::Corrupt => {
                self.damage = Some(Damage::Corrupt(start));
                return Ok(false);
            }
        }

        let (mut history, mut input) = (History::default(), Input(&contents));
        while !input.0.is_empty() {
            let Some((level, unfinished)) = history.decode(&mut input) else {
                self.damage.get_or_insert(Damage::Corrupt(start));
                break;
            };
            let event = history.last(level);
            if unfinished && !follows {
                take(&self.final_form(event)?, &self.names)?;
            } else {
                if unfinished {
                    self.running.insert(event.id, *event);
                }
                take(event, &self.names)?;
            }
        }
        Ok(self.damage.is_none())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Foreign => write!(f, "it is not an iotracer trace"),
            Self::Version(version) => write!(
                f,
                "it has version {version} of the trace format, and this iotracectl reads version \
                 {VERSION}; use a newer one"
            ),
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated(end) => write!(f, "the trace is cut off at byte {end}"),
            Self::Corrupt(start) => write!(f, "the trace is damaged from byte {start} on"),
        }
    }
}
