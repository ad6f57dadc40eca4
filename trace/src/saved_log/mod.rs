//! Reads a seven-field log, as the kernel wrote it or as an editor or a spreadsheet saved it.

mod comment;
mod foreign;
mod layout;

use crate::input::Observer;
use anyhow::{Context, Result, anyhow, bail, ensure};
use comment::Comment;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use foreign::EXPECTED_INPUT;
use iotracer_common::tree::event::{Event, LineError};
use iotracer_display::units::printable;
use layout::{DELIMITERS, Layout};
use std::{
    io::{BufRead, BufReader, Chain, Cursor, Read},
    rc::Rc,
};

/// Far more than any line of a log.
const MAX_LINE_BYTES: usize = 4096;
/// How many lines of other text may stand above the events.
const MAX_TITLES: usize = 10;

/// The input as UTF-8: its start, which has been looked at, and the rest.
type Utf8<R> = Chain<Cursor<Vec<u8>>, DecodeReaderBytes<R, Vec<u8>>>;

/// An iterator over a log's events, which ends with an error at the first line that is not one.
pub(crate) struct SavedLog<R> {
    input: BufReader<Utf8<R>>,
    observer: Rc<dyn Observer>,
    name: String,
    line: Vec<u8>,
    line_number: u64,
    /// Known from the header or the first event on.
    layout: Option<Layout>,
    /// The errors that the lines above the layout would be, if no events follow them.
    titles: Vec<anyhow::Error>,
    lost: u64,
    resets: u16,
    is_blank: bool,
}

impl<R: Read> SavedLog<R> {
    /// `name` is what messages call the input. It is refused if it is not text.
    pub(crate) fn new(input: R, name: &str, observer: Rc<dyn Observer>) -> Result<Self> {
        let mut decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let mut start = Vec::new();
        let read = (&mut decoded).take(MAX_LINE_BYTES as u64).read_to_end(&mut start);
        read.with_context(|| format!("cannot read {name}"))?;
        ensure!(
            !start.contains(&0),
            "{name} is not an iotracer trace, nor a log. {EXPECTED_INPUT}"
        );
        Ok(Self {
            input: BufReader::with_capacity(64 << 10, Cursor::new(start).chain(decoded)),
            observer,
            name: name.to_owned(),
            line: Vec::new(),
            line_number: 0,
            layout: None,
            titles: Vec::new(),
            lost: 0,
            resets: 0,
            is_blank: true,
        })
    }

    /// The events that `# lost` lines have stood for so far.
    pub(crate) fn lost(&self) -> u64 {
        self.lost
    }

    /// How many `# reset` lines there have been so far.
    pub(crate) fn resets(&self) -> u16 {
        self.resets
    }

    /// Whether all lines so far were empty.
    pub(crate) fn is_blank(&self) -> bool {
        self.is_blank
    }

    fn next_event(&mut self) -> Result<Option<Event>> {
        while self.read_line()? {
            let line = self.line.trim_ascii_end();
            // What the kernel writes needs none of the tolerance below.
            if self.layout == Some(Layout::plain(b';'))
                && let Ok(event) = Event::parse(line)
                && !line.contains(&b'"')
            {
                return Ok(Some(event));
            }
            if let Some(event) = self.interpret()? {
                return Ok(Some(event));
            }
        }
        match self.titles.drain(..).next() {
            Some(error) => Err(error),
            None => Ok(None),
        }
    }

    /// Reads a line that ends in LF, CR LF or CR.
    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        self.line_number += 1;
        loop {
            let name = &self.name;
            let buffer = self.input.fill_buf().map_err(|e| anyhow!("cannot read {name}: {e}"))?;
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let (length, ending) = (end.unwrap_or(buffer.len()), end.map(|end| buffer[end]));
            ensure!(
                self.line.len() + length <= MAX_LINE_BYTES,
                "{name}: line {} is over {MAX_LINE_BYTES} bytes long, so this is not a log. \
                 {EXPECTED_INPUT}",
                self.line_number
            );
            self.line.extend_from_slice(&buffer[..length]);
            self.input.consume(length + usize::from(end.is_some()));
            if ending == Some(b'\r') && self.input.fill_buf()?.starts_with(b"\n") {
                self.input.consume(1);
            }
            if ending.is_some() || length == 0 {
                return Ok(ending.is_some() || !self.line.is_empty());
            }
        }
    }

    /// The current line's event, or `None` if it is rightly not one.
    fn interpret(&mut self) -> Result<Option<Event>> {
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        if line.iter().all(|byte| DELIMITERS.contains(byte) || b" \"\x1a".contains(byte)) {
            return Ok(None);
        }
        self.is_blank = false;
        let header = Layout::of_header(line).or_else(|| Layout::of_header(comment::text_of(line)?));
        let layout = header.or(self.layout).unwrap_or_else(|| Layout::guess(line));
        let parsed = header.is_none().then(|| layout.parse(line));
        let is_event = layout.begins_with_comm() && matches!(parsed, Some(Ok(_)));
        if header.is_none()
            && !is_event
            && let Some(comment) =
                Comment::parse(line).or_else(|| Comment::parse(&layout.time_cell(line)?))
        {
            match comment {
                Comment::Lost(count) => self.lost = self.lost.saturating_add(count),
                Comment::Garbled => bail!(self.locate(line, "the count must be a whole number")),
                Comment::Reset => self.resets = self.resets.saturating_add(1),
                Comment::Other => {}
            }
            return Ok(None);
        }
        let event = match parsed.transpose() {
            Ok(event) => event,
            Err(cause) => {
                let error = self.refusal(line, cause);
                if self.layout.is_some() || !is_title(line) {
                    return Err(error);
                }
                self.titles.push(error);
                if self.titles.len() > MAX_TITLES {
                    bail!(self.titles.swap_remove(0));
                }
                return Ok(None);
            }
        };
        if !self.titles.is_empty() {
            let (name, line) = (&self.name, self.line_number);
            self.observer.notice(&format!("{name}: taking the text above line {line} for a title"));
            self.titles.clear();
        }
        self.layout = Some(layout);
        Ok(event)
    }

    fn locate(&self, line: &[u8], problem: impl std::fmt::Display) -> String {
        let text = printable(&line[..line.len().min(100)]);
        format!("{}: line {}: {problem}: `{text}`", self.name, self.line_number)
    }

    /// The error for a line that is no event. If nothing so far was like one, it is another text.
    fn refusal(&self, line: &[u8], cause: LineError) -> anyhow::Error {
        match foreign::recognize(line) {
            _ if self.layout.is_some() => anyhow!(self.locate(line, cause)),
            Some(what) => anyhow!("{} looks like {what}. {EXPECTED_INPUT}", self.name),
            None if has_level(line) => anyhow!(self.locate(line, cause)),
            None => anyhow!("{}. {EXPECTED_INPUT}", self.locate(line, cause)),
        }
    }
}

impl<R: Read> Iterator for SavedLog<R> {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_event().transpose()
    }
}

/// Whether one of a line's cells is a level.
fn has_level(line: &[u8]) -> bool {
    let cells = line.split(|byte| DELIMITERS.contains(byte) || *byte == b'"');
    cells.skip(1).any(|cell| matches!(cell.trim_ascii(), b"VFS" | b"BLK"))
}

/// Whether `line` is text, and not a damaged event.
fn is_title(line: &[u8]) -> bool {
    let starts_with_time = line.first().is_some_and(u8::is_ascii_digit)
        && line.iter().find(|byte| !byte.is_ascii_digit()).is_some_and(|b| b".,;".contains(b));
    !has_level(line) && !starts_with_time && !line.contains(&0)
}
