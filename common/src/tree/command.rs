// SPDX-License-Identifier: GPL-2.0-or-later

//! The commands written to the `control` files.

use super::{errno, limits};

/// A command for `ROOT/control`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RootCommand<'a> {
    /// Watch a file.
    Add {
        /// The file's name as typed: not empty, and without NULs.
        path: &'a [u8],
        /// The log's capacity, which [`check_capacity`] has accepted.
        max_events: Option<usize>,
    },
    /// Forget a name.
    Remove {
        /// The name as typed: not empty, and without NULs.
        path: &'a [u8],
    },
}

/// A command for `ROOT/<id>/control`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogCommand {
    /// Let events in.
    Start,
    /// Keep events out.
    Stop,
    /// Empty the log.
    Reset,
    /// Empty the log and count time from now.
    TimeReset,
}

/// Why a command was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandError {
    /// It is not one of the file's commands.
    Unknown,
    /// The path is missing or holds a NUL.
    BadPath,
    /// The command or its path is over the limit.
    TooLong,
    /// A log of no events was asked for.
    ZeroCapacity,
    /// The capacity is over [`limits::EVENTS_PER_LOG`].
    ExcessiveCapacity,
}

impl CommandError {
    /// The error number that the write fails with.
    pub fn errno(self) -> i32 {
        match self {
            Self::Unknown | Self::BadPath | Self::ZeroCapacity => errno::EINVAL,
            Self::TooLong => errno::ENAMETOOLONG,
            Self::ExcessiveCapacity => errno::ENOMEM,
        }
    }
}

impl<'a> RootCommand<'a> {
    /// Parses what one `write` held.
    pub fn parse(written: &'a [u8]) -> Result<Self, CommandError> {
        let line = trim(written)?;
        let end = line.iter().position(is_blank).unwrap_or(line.len());
        let (verb, argument) = line.split_at(end);
        let argument = argument.trim_ascii_start();
        match verb {
            b"add" => {
                let (path, digits) = split_count(argument);
                let max_events = digits.map(parse_capacity).transpose()?;
                Ok(Self::Add { path: check_path(path)?, max_events })
            }
            b"remove" => Ok(Self::Remove { path: check_path(argument)? }),
            _ => Err(CommandError::Unknown),
        }
    }
}

impl LogCommand {
    /// Parses what one `write` held.
    pub fn parse(written: &[u8]) -> Result<Self, CommandError> {
        let line = trim(written)?;
        [Self::Start, Self::Stop, Self::Reset, Self::TimeReset]
            .into_iter()
            .find(|command| command.word().as_bytes() == line)
            .ok_or(CommandError::Unknown)
    }

    /// The command as it is written.
    pub fn word(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Stop => "stop",
            Self::Reset => "reset",
            Self::TimeReset => "timereset",
        }
    }
}

/// Accepts a number of events that one log can hold.
pub fn check_capacity(max_events: usize) -> Result<usize, CommandError> {
    match max_events {
        0 => Err(CommandError::ZeroCapacity),
        1..=limits::EVENTS_PER_LOG => Ok(max_events),
        _ => Err(CommandError::ExcessiveCapacity),
    }
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn trim(written: &[u8]) -> Result<&[u8], CommandError> {
    if written.len() > limits::COMMAND_BYTES {
        return Err(CommandError::TooLong);
    }
    Ok(written.trim_ascii())
}

/// Splits off a last word of digits, unless it is the only word.
fn split_count(argument: &[u8]) -> (&[u8], Option<&[u8]>) {
    if let Some(blank) = argument.iter().rposition(is_blank) {
        let (path, word) = argument.split_at(blank + 1);
        if word.iter().all(u8::is_ascii_digit) {
            return (path.trim_ascii_end(), Some(word));
        }
    }
    (argument, None)
}

fn parse_capacity(digits: &[u8]) -> Result<usize, CommandError> {
    check_capacity(digits.iter().fold(0, |count: usize, digit| {
        count.saturating_mul(10).saturating_add(usize::from(digit - b'0'))
    }))
}

fn check_path(path: &[u8]) -> Result<&[u8], CommandError> {
    if path.is_empty() || path.contains(&0) {
        Err(CommandError::BadPath)
    } else if path.len() > limits::PATH_BYTES {
        Err(CommandError::TooLong)
    } else {
        Ok(path)
    }
}
