//! Which cell of a line holds which field.

use iotracer_common::tree::event::{Event, LineError};
use std::borrow::Cow;

pub(super) const DELIMITERS: [u8; 3] = *b";,\t";
/// The place of `comm` in [`Event::FIELDS`].
const COMM: usize = 5;

type Cells<'a> = Vec<Cow<'a, [u8]>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Layout {
    delimiter: u8,
    /// The column of each field.
    columns: [usize; 7],
    /// How many columns a line may fill.
    width: usize,
}

impl Layout {
    pub(super) const fn plain(delimiter: u8) -> Self {
        Self { delimiter, columns: [0, 1, 2, 3, 4, 5, 6], width: 7 }
    }

    /// The plain layout that suits `line` best.
    pub(super) fn guess(line: &[u8]) -> Self {
        let layouts = DELIMITERS.map(Self::plain);
        let fits = layouts.into_iter().find(|layout| layout.parse(line).is_ok());
        let cells = |layout: &Self| split(line, layout.delimiter, true).len();
        fits.or_else(|| layouts.into_iter().rev().max_by_key(cells)).unwrap_or(layouts[0])
    }

    pub(super) fn of_header(line: &[u8]) -> Option<Self> {
        DELIMITERS.into_iter().find_map(|delimiter| {
            let cells = split(line, delimiter, true);
            let mut columns = [0; 7];
            for (column, field) in columns.iter_mut().zip(Event::FIELDS) {
                *column = cells
                    .iter()
                    .position(|cell| cell.trim_ascii().eq_ignore_ascii_case(field.as_bytes()))?;
            }
            Some(Self { delimiter, columns, width: cells.len() })
        })
    }

    /// Whether a line begins with a thread's name, which may look like anything.
    pub(super) fn begins_with_comm(&self) -> bool {
        self.columns[COMM] == 0
    }

    /// The cell under `time`, where a spreadsheet has a line that is no event.
    pub(super) fn time_cell<'a>(&self, line: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        split(line, self.delimiter, true).into_iter().nth(self.columns[0])
    }

    /// Whether there are spaces around the delimiters. Only the other fields can tell, since a
    /// thread's name may begin or end with a space.
    fn is_padded(&self, cells: &Cells<'_>) -> bool {
        let has_padding = |column: usize| {
            cells.get(column).is_some_and(|cell| {
                (column > 0 && cell.first().is_some_and(u8::is_ascii_whitespace))
                    || (column + 1 < cells.len()
                        && cell.last().is_some_and(u8::is_ascii_whitespace))
            })
        };
        self.columns.iter().any(|&column| column != self.columns[COMM] && has_padding(column))
    }

    pub(super) fn parse(&self, line: &[u8]) -> Result<Event, LineError> {
        let mut cells = split(line, self.delimiter, false);
        if self.is_padded(&cells) {
            cells = split(line, self.delimiter, true);
        }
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
        if let Some(seconds) = small_exponential(time) {
            *time = format!("{seconds:.9}").into_bytes().into();
        }
        Event::from_fields(self.columns.iter().enumerate().map(|(field, &column)| match field {
            COMM => &cells[column][..],
            _ => cells[column].trim_ascii(),
        }))
    }
}

/// A time below a second such as `1e-07`, as spreadsheets and scripts write one. With a positive
/// exponent it would have been rounded.
fn small_exponential(cell: &[u8]) -> Option<f64> {
    let text = str::from_utf8(cell).ok().filter(|text| text.contains(['e', 'E']))?;
    text.trim().parse().ok().filter(|seconds| (0.0..1.0).contains(seconds))
}

/// Splits a line into cells, taking off CSV's quotes, and if it `trims` the space around them. The
/// kernel never quotes, and a thread's name may hold quotes, so they count only around a whole cell.
fn split(line: &[u8], delimiter: u8, trims: bool) -> Cells<'_> {
    let is_padding = |byte: u8| trims && byte != delimiter && byte.is_ascii_whitespace();
    let skip_padding = |text: &[u8]| text.iter().take_while(|&&byte| is_padding(byte)).count();
    let (mut cells, mut rest) = (Vec::with_capacity(7), line);
    loop {
        rest = &rest[skip_padding(rest)..];
        let quoted = unquote(rest)
            .map(|(cell, after)| (Cow::Owned(cell), &after[skip_padding(after)..]))
            .filter(|(_, after)| after.first().is_none_or(|&byte| byte == delimiter));
        let (cell, after) = quoted.unwrap_or_else(|| {
            let length = rest.iter().position(|&byte| byte == delimiter).unwrap_or(rest.len());
            let (cell, after) = rest.split_at(length);
            (Cow::Borrowed(if trims { cell.trim_ascii_end() } else { cell }), after)
        });
        cells.push(cell);
        match after {
            [_, more @ ..] => rest = more,
            [] => return cells,
        }
    }
}

/// What is inside the quotes that `text` begins with, if it does, and what follows them.
fn unquote(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut rest = text.strip_prefix(b"\"")?;
    let mut cell = Vec::new();
    loop {
        match rest {
            [b'"', b'"', more @ ..] => {
                cell.push(b'"');
                rest = more;
            }
            [b'"', more @ ..] => return Some((cell, more)),
            [byte, more @ ..] => {
                cell.push(*byte);
                rest = more;
            }
            [] => return None,
        }
    }
}
