//! Writing a trace file as the recording goes.

use super::{
    HeaderChunk, MAGIC, TrailerChunk, VERSION,
    chunk::{ChunkHeader, ChunkKind, MAX_CHUNK_BYTES},
    codec::{Buffer, History},
    definitions,
};
use crate::{Definition, DeviceCheck, Event, Header, Trailer, schema::Schema};
use std::io::{self, Write};

/// Where a recording's events go, in order of their start.
pub trait Sink {
    /// Gives the next number of a kind its meaning, before any event uses it.
    fn define(&mut self, definition: Definition);
    /// An event. One that is `unfinished` is amended when it ends, and never if the recording ends
    /// first.
    fn event(&mut self, event: &Event, unfinished: bool);
    /// The final form of an event that was unfinished.
    fn amend(&mut self, event: &Event);
}

/// Writes a trace. After an error it writes nothing more, and [`Writer::flush`] says why.
pub struct Writer<W> {
    out: W,
    error: Option<io::Error>,
    written: u64,
    definitions: Vec<u8>,
    events: (History, Buffer),
    amendments: (History, Buffer),
    /// Whole chunks, which go out in one write.
    pending: Vec<u8>,
}

fn append(pending: &mut Vec<u8>, kind: ChunkKind, contents: &[u8]) {
    if !contents.is_empty() {
        pending.extend_from_slice(&ChunkHeader::encode(kind, contents));
        pending.extend_from_slice(contents);
    }
}

impl<W: Write> Writer<W> {
    /// Writes the start of the file.
    pub fn new(out: W, header: &Header) -> io::Result<Self> {
        let mut writer = Self {
            out,
            error: None,
            written: 0,
            definitions: Vec::new(),
            events: Default::default(),
            amendments: Default::default(),
            pending: [&MAGIC[..], &VERSION.to_le_bytes()].concat(),
        };
        let chunk = HeaderChunk { header: header.clone(), schema: Schema::current() };
        writer.write_json(ChunkKind::Header, &chunk)?;
        Ok(writer)
    }

    fn write_json(&mut self, kind: ChunkKind, value: &impl serde::Serialize) -> io::Result<()> {
        let json = serde_json::to_vec(value)?;
        if json.len() > MAX_CHUNK_BYTES {
            return Err(io::Error::other(format!("the trace's {} is too long", kind.name())));
        }
        append(&mut self.pending, kind, &json);
        self.flush()
    }

    fn write_out(&mut self) {
        append(&mut self.pending, ChunkKind::Definitions, &self.definitions);
        self.definitions.clear();
        for (kind, (history, buffer)) in
            [(ChunkKind::Events, &mut self.events), (ChunkKind::Amendments, &mut self.amendments)]
        {
            append(&mut self.pending, kind, buffer.take());
            *history = History::default();
        }
        if self.error.is_none() {
            self.error = self.out.write_all(&self.pending).err();
            self.written += self.pending.len() as u64;
        }
        self.pending.clear();
    }

    /// Writes out everything so far.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write_out();
        match &self.error {
            Some(error) => Err(io::Error::new(error.kind(), error.to_string())),
            None => self.out.flush(),
        }
    }

    /// The bytes written so far.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Writes the end of the file.
    pub fn finish(&mut self, trailer: &Trailer) -> io::Result<()> {
        self.finish_checked(trailer, &[])
    }

    /// Writes the end of the file, with what the devices counted meanwhile.
    pub fn finish_checked(&mut self, trailer: &Trailer, devices: &[DeviceCheck]) -> io::Result<()> {
        self.flush()?;
        let chunk = TrailerChunk { trailer: trailer.clone(), devices: devices.into() };
        self.write_json(ChunkKind::Trailer, &chunk)
    }
}

impl<W: Write> Sink for Writer<W> {
    fn define(&mut self, definition: Definition) {
        definitions::encode(&definition, &mut self.definitions);
        if self.definitions.len() > 1 << 20 {
            self.write_out();
        }
    }

    #[inline(always)]
    fn event(&mut self, event: &Event, unfinished: bool) {
        let (history, buffer) = &mut self.events;
        history.encode(event, unfinished, buffer);
        if buffer.is_full() {
            self.write_out();
        }
    }

    #[inline(never)]
    fn amend(&mut self, event: &Event) {
        let (history, buffer) = &mut self.amendments;
        history.encode(event, false, buffer);
        if buffer.is_full() {
            self.write_out();
        }
    }
}
