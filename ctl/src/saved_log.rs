//! Reads a seven-field log, as the kernel wrote it or as an editor or a spreadsheet saved it.

use crate::{tell, units::printable};
use anyhow::{Result, anyhow, bail, ensure};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use iotracer_common::event::{Event, LineError};
use std::{
    borrow::Cow,
    io::{BufRead, BufReader, Read},
};

/// Far more than any line of a log.
const LONGEST_LINE: usize = 4096;
/// How many lines of other text may stand above the events.
const MOST_TITLES: usize = 10;
const DELIMITERS: [u8; 3] = *b";,\t";

type Cells<'a> = Vec<Cow<'a, [u8]>>;

/// An iterator over a log's events, which ends with an error at the first line that is not one.
pub(crate) struct SavedLog<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    name: String,
    line: Vec<u8>,
    line_number: u64,
    /// Known from the header or the first event on.
    layout: Option<Layout>,
    /// The errors that the lines above the layout would be, if no events follow them.
    titles: Vec<anyhow::Error>,
    lost: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Layout {
    delimiter: u8,
    /// The column of each field.
    columns: [usize; 7],
    /// How many columns a line may fill.
    width: usize,
}

impl<R: Read> SavedLog<R> {
    /// `name` is what messages call the input.
    pub(crate) fn new(input: R, name: &str) -> Self {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self {
            input: BufReader::with_capacity(64 << 10, decoded),
            name: name.to_owned(),
            line: Vec::new(),
            line_number: 0,
            layout: None,
            titles: Vec::new(),
            lost: 0,
        }
    }

    /// The events that `# lost` lines have stood for so far.
    pub(crate) fn lost(&self) -> u64 {
        self.lost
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
                self.line.len() + length <= LONGEST_LINE,
                "{name}: line {} is over {LONGEST_LINE} bytes long, so this is not a log",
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
        if let Some(comment) = line.strip_prefix(b"# ") {
            let count = str::from_utf8(comment).ok().and_then(|c| c.trim().strip_prefix("lost "));
            self.lost = self.lost.saturating_add(count.and_then(|n| n.parse().ok()).unwrap_or(0));
            return Ok(None);
        }
        let (layout, event) = match Layout::of_header(line) {
            Some(header) => (header, None),
            None => {
                let layout = self.layout.unwrap_or_else(|| Layout::guess(line));
                match layout.parse(line) {
                    Ok(event) => (layout, Some(event)),
                    Err(cause) => {
                        let text = printable(&line[..line.len().min(100)]);
                        let error =
                            anyhow!("{}: line {}: {cause}: `{text}`", self.name, self.line_number);
                        if self.layout.is_some() || !is_title(line) {
                            return Err(error);
                        }
                        self.titles.push(error);
                        if self.titles.len() > MOST_TITLES {
                            bail!(self.titles.swap_remove(0));
                        }
                        return Ok(None);
                    }
                }
            }
        };
        if !self.titles.is_empty() {
            let (name, line) = (&self.name, self.line_number);
            tell(format_args!("{name}: taking the text above line {line} for a title"));
            self.titles.clear();
        }
        self.layout = Some(layout);
        Ok(event)
    }
}

impl<R: Read> Iterator for SavedLog<R> {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_event().transpose()
    }
}

impl Layout {
    const fn plain(delimiter: u8) -> Self {
        Self { delimiter, columns: [0, 1, 2, 3, 4, 5, 6], width: 7 }
    }

    /// The plain layout that suits `line` best.
    fn guess(line: &[u8]) -> Self {
        let layouts = DELIMITERS.map(Self::plain);
        let fits = layouts.into_iter().find(|layout| layout.parse(line).is_ok());
        let cells = |layout: &Self| split(line, layout.delimiter).len();
        fits.or_else(|| layouts.into_iter().rev().max_by_key(cells)).unwrap_or(layouts[0])
    }

    fn of_header(line: &[u8]) -> Option<Self> {
        DELIMITERS.into_iter().find_map(|delimiter| {
            let cells = split(line, delimiter);
            let mut columns = [0; 7];
            for (column, field) in columns.iter_mut().zip(Event::FIELDS) {
                *column = cells
                    .iter()
                    .position(|cell| cell.trim_ascii().eq_ignore_ascii_case(field.as_bytes()))?;
            }
            Some(Self { delimiter, columns, width: cells.len() })
        })
    }

    fn parse(&self, line: &[u8]) -> Result<Event, LineError> {
        let mut cells = split(line, self.delimiter);
        while cells.len() > self.width
            && cells.pop_if(|cell| cell.trim_ascii().is_empty()).is_some()
        {}
        if cells.len() > self.width || self.columns.iter().any(|&column| column >= cells.len()) {
            return Err(LineError::FieldCount(cells.len()));
        }
        // Time has no thousands, so a comma in it is a decimal comma.
        let time = &mut cells[self.columns[0]];
        if let Some(comma) = time.iter().position(|&byte| byte == b',') {
            time.to_mut()[comma] = b'.';
        }
        let fields = Event::FIELDS.iter().zip(self.columns);
        Event::from_fields(fields.map(|(&field, column)| match field {
            "comm" => &cells[column][..],
            _ => cells[column].trim_ascii(),
        }))
    }
}

/// Whether `line` is text, and not a damaged event.
fn is_title(line: &[u8]) -> bool {
    let has_level = line.windows(5).any(|window| {
        DELIMITERS.contains(&window[0])
            && DELIMITERS.contains(&window[4])
            && matches!(&window[1..4], b"VFS" | b"BLK")
    });
    let starts_with_time = line.first().is_some_and(u8::is_ascii_digit)
        && line.iter().find(|byte| !byte.is_ascii_digit()).is_some_and(|b| b".,;".contains(b));
    !has_level && !starts_with_time && !line.contains(&0)
}

/// Splits a line into cells, taking off CSV's quotes. The kernel never quotes, and a thread's name
/// may hold quotes, so they count only around a whole cell.
fn split(line: &[u8], delimiter: u8) -> Cells<'_> {
    let mut cells = Vec::with_capacity(7);
    let mut rest = line;
    loop {
        let (cell, length) = unquote(rest, delimiter).unwrap_or_else(|| {
            let length = rest.iter().position(|&byte| byte == delimiter).unwrap_or(rest.len());
            (Cow::Borrowed(&rest[..length]), length)
        });
        cells.push(cell);
        match rest.get(length + 1..) {
            Some(more) => rest = more,
            None => return cells,
        }
    }
}

/// The contents and the length of the quoted cell that `text` begins with, if it does.
fn unquote(text: &[u8], delimiter: u8) -> Option<(Cow<'_, [u8]>, usize)> {
    let mut rest = text.strip_prefix(b"\"")?;
    let mut cell = Vec::new();
    loop {
        match rest {
            [b'"', b'"', more @ ..] => {
                cell.push(b'"');
                rest = more;
            }
            [b'"', more @ ..] => {
                let ends = more.first().is_none_or(|&byte| byte == delimiter);
                return ends.then_some((cell.into(), text.len() - more.len()));
            }
            [byte, more @ ..] => {
                cell.push(*byte);
                rest = more;
            }
            [] => return None,
        }
    }
}
