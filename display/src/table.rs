//! Tables and paragraphs for the terminal.

use std::io::{self, Write};

/// The columns that output is made to fit in.
pub const WIDTH: usize = 100;
/// No column is truncated to fewer characters.
const MIN_WIDTH: usize = 20;

/// Rows under a header. A column whose title ends in `>` is aligned to the right, and one whose
/// title ends in `<` is truncated on the left where the table would be too wide.
pub struct Table {
    marks: Vec<Option<char>>,
    rows: Vec<Vec<String>>,
    more: usize,
    notes: Vec<String>,
}

/// The end of `text`, in at most `width` characters.
pub fn shorten(text: &str, width: usize) -> String {
    match text.chars().count() {
        length if length > width => {
            "...".chars().chain(text.chars().skip(length + 3 - width)).collect()
        }
        _ => text.into(),
    }
}

/// Breaks `text` into lines that begin with `indent`.
pub fn wrap(text: &str, indent: &str) -> String {
    let (mut wrapped, mut length) = (indent.to_owned(), indent.len());
    for (index, word) in text.split(' ').enumerate() {
        if index > 0 && length + 1 + word.chars().count() > WIDTH {
            wrapped.extend(["\n", indent]);
            length = indent.len();
        } else if index > 0 {
            wrapped.push(' ');
            length += 1;
        }
        wrapped.push_str(word);
        length += word.chars().count();
    }
    wrapped
}

impl Table {
    /// An empty table with these column titles.
    pub fn new(titles: &[&str]) -> Self {
        let header =
            titles.iter().map(|title| title.trim_end_matches(['<', '>']).to_owned()).collect();
        Self {
            marks: titles.iter().map(|title| title.chars().last()).collect(),
            rows: vec![header],
            more: 0,
            notes: Vec::new(),
        }
    }

    /// Appends a row.
    pub fn row(&mut self, cells: impl Into<Vec<String>>) {
        self.rows.push(cells.into());
    }

    /// Says that so many rows are left out.
    pub fn note_more(&mut self, count: usize) {
        self.more = count;
    }

    /// Adds a sentence below the rows.
    pub fn note(&mut self, sentence: String) {
        self.notes.push(sentence);
    }

    /// The sentences below the rows.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// How many rows are left out.
    pub fn more(&self) -> usize {
        self.more
    }

    /// Whether there is nothing but the header.
    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    /// The header and then each row, as cells and whether they are aligned to the right.
    pub fn cells(&self) -> impl Iterator<Item = impl Iterator<Item = (&str, bool)>> {
        self.rows.iter().map(|row| {
            row.iter().zip(&self.marks).map(|(cell, &mark)| (&**cell, mark == Some('>')))
        })
    }

    /// Writes the table, each line after `indent`.
    pub fn write(&self, out: &mut impl Write, indent: &str) -> io::Result<()> {
        self.write_within(out, indent, WIDTH)
    }

    /// Like [`write`](Self::write), for a terminal of `max_width` columns.
    pub fn write_within(
        &self,
        out: &mut impl Write,
        indent: &str,
        max_width: usize,
    ) -> io::Result<()> {
        let width = |column| {
            let cells = self.rows.iter().filter_map(|row: &Vec<String>| row.get(column));
            cells.map(|cell: &String| cell.chars().count()).max().unwrap_or(0)
        };
        let mut widths: Vec<usize> = (0..self.marks.len()).map(width).collect();
        let excess = (indent.len() + widths.iter().map(|width| width + 2).sum::<usize>())
            .saturating_sub(max_width + 2);
        if let Some(column) = self.marks.iter().position(|&mark| mark == Some('<')) {
            widths[column] =
                widths[column].saturating_sub(excess).max(widths[column].min(MIN_WIDTH));
        }
        for row in self.cells() {
            let cells = row.zip(&widths).map(|((cell, right), &width)| {
                let cell = shorten(cell, width);
                let padding = " ".repeat(width - cell.chars().count());
                if right { padding + &cell } else { cell + &padding }
            });
            writeln!(out, "{indent}{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        if self.more > 0 {
            writeln!(out, "{indent}and {} more", crate::units::count(self.more as u64))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "{}", wrap(note, indent)))
    }
}
