//! Numbers and names as people read them.

use iotracer_common::escape::octal;
use std::{os::unix::ffi::OsStrExt, path::Path};

/// A size such as `512 B`, `4 KiB` or `1.5 MiB`.
pub fn bytes(count: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = count.max(1).ilog2() / 10;
    let (scale, unit) = (1u64 << (10 * power), UNITS[power as usize]);
    if count.is_multiple_of(scale) {
        format!("{} {unit}", count / scale)
    } else {
        format!("{:.1} {unit}", count as f64 / scale as f64)
    }
}

/// A count such as `12,345`.
pub fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// A share such as `42%`. Only none is `0%` and only all is `100%`.
pub fn percent(part: u64, whole: u64) -> String {
    let rounded = (part as f64 * 100.0 / whole.max(1) as f64).round();
    match rounded {
        0.0 if part > 0 => "<1%".into(),
        100.0 if part < whole => ">99%".into(),
        _ => format!("{rounded}%"),
    }
}

/// A duration such as `950 ns`, `12.3 ms` or `1.50 s`.
pub fn duration(nanoseconds: u64) -> String {
    let (scale, unit) = match nanoseconds {
        0..1000 => return format!("{nanoseconds} ns"),
        1000..999_500 => (1e3, "us"),
        999_500..999_500_000 => (1e6, "ms"),
        _ => (1e9, "s"),
    };
    let value = nanoseconds as f64 / scale;
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$} {unit}")
}

/// A name with whatever could command a terminal, or is not UTF-8, written as `\ooo`.
pub fn printable(name: &[u8]) -> String {
    let mut text = String::with_capacity(name.len());
    push_printable(&mut text, name);
    text
}

/// A path as [`printable`] gives it.
pub fn display_path(path: &Path) -> String {
    printable(path.as_os_str().as_bytes())
}

/// Appends what [`printable`] gives.
pub fn push_printable(text: &mut String, name: &[u8]) {
    let escape = |text: &mut String, bytes: &[u8]| {
        text.extend(bytes.iter().flat_map(|&byte| octal(byte)).map(char::from));
    };
    for chunk in name.utf8_chunks() {
        for character in chunk.valid().chars() {
            let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || reorders {
                escape(text, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(character);
            }
        }
        escape(text, chunk.invalid());
    }
}

/// A CSV cell that a spreadsheet will not run as a formula: a first `=`, `+`, `-` or `@` is
/// written as `\ooo`.
pub fn csv_escape(mut text: String) -> String {
    if let Some(&first @ (b'=' | b'+' | b'-' | b'@')) = text.as_bytes().first() {
        text.replace_range(..1, &String::from_utf8_lossy(&octal(first)));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_exact_when_they_can_be() {
        let sizes = [0, 512, 1024, 4096, 1536, 3 << 20, u64::MAX].map(bytes);
        assert_eq!(sizes, ["0 B", "512 B", "1 KiB", "4 KiB", "1.5 KiB", "3 MiB", "16.0 EiB"]);
    }

    #[test]
    fn counts_are_grouped() {
        assert_eq!([0, 999, 1000, 12_034_005].map(count), ["0", "999", "1,000", "12,034,005"]);
    }

    #[test]
    fn shares_do_not_round_to_none_or_all() {
        let shares = [0, 1, 500, 999, 1000].map(|part| percent(part, 1000));
        assert_eq!(shares, ["0%", "<1%", "50%", ">99%", "100%"]);
    }

    #[test]
    fn durations_have_three_digits() {
        let durations = [950, 1234, 999_499, 999_500, 12_345_678, 1_500_000_000].map(duration);
        assert_eq!(durations, ["950 ns", "1.23 us", "999 us", "1.00 ms", "12.3 ms", "1.50 s"]);
    }

    #[test]
    fn names_stay_text() {
        assert_eq!(printable(b"a\x1b[2J\xc2\x9b\xff \xc3\xa9"), "a\\033[2J\\302\\233\\377 é");
        assert_eq!(csv_escape("=cmd()".into()), "\\075cmd()");
        assert_eq!(csv_escape("a=b".into()), "a=b");
    }
}
