//! Reading a trace file, as far as it is intact.

use super::{
    HeaderChunk, MAGIC, TrailerChunk, VERSION,
    chunk::{CHUNK_HEADER_BYTES, ChunkHeader, ChunkKind},
    codec::{Decoded, Decoder},
    definitions,
    skipped::{SkipCounts, Skipped, Unknown},
    varint::Cursor,
};
use crate::{Definition, DeviceCheck, Event, FileName, Header, Names, Trailer};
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

/// Reads the events of a trace in order of their start. What a later writer has added is left out,
/// and [`Reader::skipped`] counts it.
pub struct Reader<S> {
    source: S,
    header: HeaderChunk,
    trailer: Option<TrailerChunk>,
    names: Names,
    damage: Option<Damage>,
    skipped: SkipCounts,
    /// Where the next chunk of events is looked for.
    offset: u64,
    /// The other chunks have been loaded up to here, which may be further on.
    ahead: u64,
    /// By id: the amendments of events that are still to come.
    amendments: FxHashMap<u64, Event>,
    /// By id: the events that were passed on unfinished while following, until they are amended.
    running: BTreeMap<u64, Event>,
    /// The last time in a trace that has no trailer, once that has been looked for.
    last_time_ns: Option<u64>,
}

enum Chunk {
    Whole(ChunkHeader),
    /// The file ends at this offset. If the header is whole, the contents so far have been read.
    Cut(Option<ChunkKind>, u64),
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
        if length == start.len() && !(1..=VERSION).contains(&version) {
            return Err(Error::Version(version));
        }
        let mut reader = Self {
            source,
            header: HeaderChunk::default(),
            trailer: None,
            names: Names::default(),
            damage: None,
            skipped: SkipCounts::default(),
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
        &self.header.header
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

    /// What has been skipped so far, because only a later writer knows it.
    pub fn skipped(&self) -> Vec<Skipped> {
        self.skipped.named(&self.header.schema)
    }

    /// How many bytes have been read.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether a file that passes `test` is defined anywhere in the trace, as far as it is intact.
    /// It reads no events.
    pub fn has_file(&self, mut test: impl FnMut(&FileName) -> bool) -> io::Result<bool> {
        let (mut at, mut contents) = (START, Vec::new());
        let is_wanted = |kind| kind == Some(ChunkKind::Definitions);
        while let Chunk::Whole(header) = self.chunk(at, is_wanted, &mut contents)? {
            let Some(defined) = definitions::decode(&contents, &mut SkipCounts::default()) else {
                break;
            };
            if defined.iter().any(|defined| matches!(defined, Definition::File(file) if test(file)))
            {
                return Ok(true);
            }
            contents.clear();
            at += header.span();
        }
        Ok(false)
    }

    /// Reads the chunk at an offset. Its contents are read only if `wanted` says so of its kind.
    fn chunk(
        &self,
        at: u64,
        wanted: impl Fn(Option<ChunkKind>) -> bool,
        into: &mut Vec<u8>,
    ) -> io::Result<Chunk> {
        let mut header = [0; CHUNK_HEADER_BYTES];
        let length = self.source.read_at(at, &mut header)?;
        if length < CHUNK_HEADER_BYTES {
            return Ok(Chunk::Cut(None, at + length as u64));
        }
        let Some(header) = ChunkHeader::decode(&header) else { return Ok(Chunk::Corrupt) };
        if !wanted(header.kind()) {
            return Ok(Chunk::Whole(header));
        }
        into.resize(header.length, 0);
        let length = self.source.read_at(at + CHUNK_HEADER_BYTES as u64, into)?;
        into.truncate(length);
        Ok(match length == header.length {
            true if header.matches(into) => Chunk::Whole(header),
            true => Chunk::Corrupt,
            false => Chunk::Cut(header.kind(), at + (CHUNK_HEADER_BYTES + length) as u64),
        })
    }

    /// Loads one more chunk, unless it is of events. Returns false if there is no intact one.
    fn look_ahead(&mut self) -> io::Result<bool> {
        let mut contents = Vec::new();
        let chunk =
            self.chunk(self.ahead, |kind| kind != Some(ChunkKind::Events), &mut contents)?;
        let Chunk::Whole(header) = chunk else { return Ok(false) };
        let is_intact = self.load(header, &contents).is_some();
        if is_intact {
            self.ahead += header.span();
        }
        Ok(is_intact)
    }

    /// Keeps what a chunk holds, except events. It changes nothing if any of that is malformed.
    fn load(&mut self, header: ChunkHeader, contents: &[u8]) -> Option<()> {
        let mut skipped = SkipCounts::default();
        match header.kind() {
            Some(ChunkKind::Events) => {}
            Some(ChunkKind::Header) => self.header = serde_json::from_slice(contents).ok()?,
            Some(ChunkKind::Trailer) => self.trailer = Some(serde_json::from_slice(contents).ok()?),
            Some(ChunkKind::Definitions) => {
                for definition in definitions::decode(contents, &mut skipped)? {
                    self.names.define(definition);
                }
            }
            Some(ChunkKind::Amendments) => {
                let (mut decoder, mut input) = (Decoder::default(), Cursor(contents));
                let mut amendments = Vec::new();
                while !input.0.is_empty() {
                    if let Decoded::Event { event, .. } = decoder.decode(&mut input)? {
                        amendments.push((event.id, *event));
                    }
                }
                self.amendments.extend(amendments);
                // An event that is left out counts once, where it begins.
                skipped = decoder.skipped;
                skipped.forget_events();
            }
            None => skipped.add(Unknown::Chunk(header.kind_number.into())),
        }
        self.skipped.merge(skipped);
        Some(())
    }

    /// The latest start or end of an event, as far as the trace is intact.
    fn find_last_time(&self) -> io::Result<u64> {
        let has_events = |kind| matches!(kind, Some(ChunkKind::Events | ChunkKind::Amendments));
        let (mut next, mut last_ns, mut contents) = (Some(START), 0, Vec::new());
        while let Some(at) = next.take().filter(|&at| at <= self.ahead) {
            contents.clear();
            match self.chunk(at, has_events, &mut contents)? {
                Chunk::Whole(header) => next = Some(at + header.span()),
                Chunk::Cut(Some(ChunkKind::Events), _) => {}
                Chunk::Cut(..) | Chunk::Corrupt => break,
            }
            let (mut decoder, mut input) = (Decoder::default(), Cursor(&contents));
            while let Some(decoded) = decoder.decode(&mut input) {
                if let Decoded::Event { event, .. } = decoded {
                    last_ns = last_ns.max(event.end_ns());
                }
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

    /// The amendment of an event that was written unfinished, or else that event as pending. There is
    /// none if it has been withdrawn.
    #[cold]
    fn final_form(&mut self, event: &Event) -> io::Result<Option<Event>> {
        while !self.amendments.contains_key(&event.id) && self.look_ahead()? {}
        match self.amendments.remove(&event.id) {
            Some(amended) => {
                Ok(Some(amended).filter(|it| !it.is_withdrawn() || event.is_withdrawn()))
            }
            None => self.pending(*event).map(Some),
        }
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
    /// long as there is nothing new. An event that is amended comes a second time, with the same id,
    /// and may then be [withdrawn](Event::is_withdrawn). So does one that is still running when the trailer comes, with [`Event::pending_ns`].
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
        match self.chunk(start, |kind| is_new || kind == Some(ChunkKind::Events), &mut contents)? {
            Chunk::Whole(header) if !is_new || self.load(header, &contents).is_some() => {
                self.offset += header.span();
                self.ahead = self.ahead.max(self.offset);
                if header.kind() != Some(ChunkKind::Events) {
                    return Ok(true);
                }
            }
            // What is there of a chunk that was cut off has no checksum, but nothing has changed it.
            Chunk::Cut(kind, end) => {
                self.damage = Some(Damage::Truncated(end));
                if follows || kind != Some(ChunkKind::Events) {
                    return Ok(false);
                }
            }
            Chunk::Whole(_) | Chunk::Corrupt => {
                self.damage = Some(Damage::Corrupt(start));
                return Ok(false);
            }
        }

        let (mut decoder, mut input) = (Decoder::default(), Cursor(&contents));
        while !input.0.is_empty() {
            let Some(decoded) = decoder.decode(&mut input) else {
                self.damage.get_or_insert(Damage::Corrupt(start));
                break;
            };
            let Decoded::Event { event, unfinished } = decoded else { continue };
            if unfinished && !follows {
                if let Some(event) = self.final_form(event)? {
                    take(&event, &self.names)?;
                }
            } else {
                if unfinished {
                    self.running.insert(event.id, *event);
                }
                take(event, &self.names)?;
            }
        }
        self.skipped.merge(decoder.skipped);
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
                "it has version {version} of the trace format, and this iotracectl reads up to \
                 version {VERSION}; use a newer one"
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
