// SPDX-License-Identifier: GPL-2.0-or-later

//! Short text, built without allocating.

use core::fmt;

/// Up to `N` bytes of text.
#[derive(Clone, Copy, Debug)]
pub struct Text<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Text<N> {
    /// Formats `arguments`, or fails if they need more than `N` bytes.
    pub fn format(arguments: fmt::Arguments<'_>) -> Result<Self, fmt::Error> {
        let mut text = Self::default();
        fmt::write(&mut text, arguments)?;
        Ok(text)
    }

    /// The text so far.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl<const N: usize> Default for Text<N> {
    fn default() -> Self {
        Self { bytes: [0; N], length: 0 }
    }
}

impl<const N: usize> fmt::Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let end = self.length + text.len();
        self.bytes.get_mut(self.length..end).ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.length = end;
        Ok(())
    }
}

/// Copies as much of `text`, from `offset` on, as fits into `buffer`, and returns how much.
pub fn read_at(text: &[u8], offset: u64, buffer: &mut [u8]) -> usize {
    let rest = usize::try_from(offset).ok().and_then(|offset| text.get(offset..)).unwrap_or(&[]);
    let length = rest.len().min(buffer.len());
    buffer[..length].copy_from_slice(&rest[..length]);
    length
}
