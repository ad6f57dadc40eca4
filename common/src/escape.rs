// SPDX-License-Identifier: GPL-2.0-or-later

//! The `\ooo` escapes that keep a name to one field of one line.

use core::fmt::{self, Write};

/// Displays bytes with `;`, `\`, control bytes and invalid UTF-8 escaped.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                if matches!(character, ';' | '\\') || character.is_ascii_control() {
                    write!(f, "\\{:03o}", u32::from(character))?;
                } else {
                    f.write_char(character)?;
                }
            }
            for byte in chunk.invalid() {
                write!(f, "\\{byte:03o}")?;
            }
        }
        Ok(())
    }
}

/// The escape for one byte.
pub fn octal(byte: u8) -> [u8; 4] {
    [b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]
}

/// Undoes [`Escaped`]. A backslash that begins no escape stands for itself, as it does in the logs
/// of tracers that never escaped anything.
pub fn unescape(mut text: &[u8]) -> impl Iterator<Item = u8> + '_ {
    core::iter::from_fn(move || {
        let (byte, rest) = match text {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                ((high & 3) << 6 | (middle & 7) << 3 | (low & 7), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return None,
        };
        text = rest;
        Some(byte)
    })
}
