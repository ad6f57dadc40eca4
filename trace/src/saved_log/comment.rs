//! The `#` lines of a stream, also with the cells and quotes that a spreadsheet gives them.

use super::layout::DELIMITERS;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Comment {
    Lost(u64),
    /// `# lost`, with a count that is not a plain number.
    Garbled,
    Reset,
    Other,
}

fn is_filler(byte: &u8) -> bool {
    DELIMITERS.contains(byte) || b" \"".contains(byte)
}

/// What follows the `#` that `line` begins with, after any empty cells.
pub(super) fn text_of(line: &[u8]) -> Option<&[u8]> {
    line[line.iter().position(|byte| !is_filler(byte))?..].strip_prefix(b"#")
}

impl Comment {
    /// A spreadsheet's `###` or `#VALUE!` is no comment, but a damaged event.
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let text = text_of(line)?;
        let words: Vec<_> = text.split(is_filler).filter(|word| !word.is_empty()).collect();
        let is_numeric = |word: &&[u8]| word[0].is_ascii_digit();
        Some(match words[..] {
            [word, count, ref rest @ ..]
                if word.eq_ignore_ascii_case(b"lost") && is_numeric(&count) =>
            {
                let count = str::from_utf8(count).ok().and_then(|count| count.parse().ok());
                count
                    .filter(|_| !rest.first().is_some_and(is_numeric))
                    .map_or(Self::Garbled, Self::Lost)
            }
            [word] if word.eq_ignore_ascii_case(b"reset") => Self::Reset,
            _ if words.is_empty() || text.starts_with(b" ") => Self::Other,
            _ => return None,
        })
    }
}
