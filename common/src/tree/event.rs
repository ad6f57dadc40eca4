// SPDX-License-Identifier: GPL-2.0-or-later

//! One access to a file, and its line in the log: `time;type;address;size;level;comm;pid`.

use super::{
    abi::{PidTgid, TaskComm},
    escape::{Escaped, unescape},
};
use core::fmt;

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// The bytes in the sectors that BLK addresses count, whatever the device's own sector size.
pub const SECTOR_BYTES: u64 = 512;

/// Which way the data moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    /// Out of the file.
    #[default]
    Read,
    /// Into the file.
    Write,
}

/// Where in the kernel an access was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// A call into the filesystem.
    #[default]
    Vfs,
    /// A bio that the filesystem gave to the block layer.
    Blk,
}

/// A thread's name as the kernel keeps it: ended by a NUL, unless it fills the array.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct Comm(pub [u8; 16]);

/// Who made an access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Task {
    /// The process id in the initial PID namespace.
    pub pid: u32,
    /// The thread's name.
    pub comm: Comm,
}

/// One access. It displays as its log line, without the newline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// When it began: on `CLOCK_MONOTONIC` inside a log, and since T0 in a line.
    pub time_ns: u64,
    /// Read or write.
    pub direction: Direction,
    /// A byte offset at [`Level::Vfs`], and a sector at [`Level::Blk`].
    pub address: u64,
    /// The bytes transferred.
    pub size: u64,
    /// VFS or BLK.
    pub level: Level,
    /// Who made it.
    pub task: Task,
}

/// Nanoseconds that display as seconds with nine decimals.
#[derive(Clone, Copy, Debug)]
pub struct Seconds(pub u64);

/// What is wrong with a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineError {
    /// It has this many fields instead of seven.
    FieldCount(usize),
    /// The field at this index of [`Event::FIELDS`] is not what it should be.
    Field(usize),
}

impl Direction {
    /// The `type` field.
    pub fn letter(self) -> &'static str {
        match self {
            Self::Read => "R",
            Self::Write => "W",
        }
    }
}

impl Level {
    /// The `level` field.
    pub fn name(self) -> &'static str {
        match self {
            Self::Vfs => "VFS",
            Self::Blk => "BLK",
        }
    }
}

impl Comm {
    /// The name, without its padding.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or(&[])
    }

    /// Parses a `comm` field.
    pub fn parse(field: &[u8]) -> Option<Self> {
        let mut comm = Self::default();
        for (index, byte) in unescape(field).enumerate() {
            *comm.0.get_mut(index).filter(|_| byte != 0)? = byte;
        }
        Some(comm)
    }
}

/// The kernel can leave old bytes behind the NUL.
impl PartialEq for Comm {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Task {
    /// The thread that a hook has seen.
    #[inline]
    pub fn new(thread: PidTgid, comm: TaskComm) -> Self {
        Self { pid: thread.tgid(), comm: Comm(comm.bytes()) }
    }
}

impl Seconds {
    /// Parses seconds with at most nine decimals.
    pub fn parse(field: &[u8]) -> Option<Self> {
        let mut parts = field.splitn(2, |&byte| byte == b'.');
        let whole = parse_decimal(parts.next()?)?;
        let decimals = parts.next().unwrap_or(b"0");
        let scale = 10u64.pow(9u32.checked_sub(decimals.len().try_into().ok()?)?);
        let fraction = parse_decimal(decimals)? * scale;
        whole.checked_mul(NANOSECONDS_PER_SECOND)?.checked_add(fraction).map(Self)
    }
}

impl Event {
    /// The fields' names, in order.
    pub const FIELDS: [&'static str; 7] =
        ["time", "type", "address", "size", "level", "comm", "pid"];

    /// The length of the longest line, with its newline.
    pub const LINE_BYTES: usize = 21 + 1 + 20 + 20 + 3 + 16 * 4 + 10 + 7;

    /// Parses a line without its newline.
    pub fn parse(line: &[u8]) -> Result<Self, LineError> {
        Self::from_fields(line.split(|&byte| byte == b';'))
    }

    /// Parses a line that has been split already.
    pub fn from_fields<'a>(line: impl Iterator<Item = &'a [u8]>) -> Result<Self, LineError> {
        let mut fields = [&[][..]; 7];
        let mut count = 0;
        for field in line {
            if let Some(slot) = fields.get_mut(count) {
                *slot = field;
            }
            count += 1;
        }
        if count != fields.len() {
            return Err(LineError::FieldCount(count));
        }
        let [time, direction, address, size, level, comm, pid] = fields;
        Ok(Self {
            time_ns: Seconds::parse(time).ok_or(LineError::Field(0))?.0,
            direction: match direction {
                b"R" => Direction::Read,
                b"W" => Direction::Write,
                _ => return Err(LineError::Field(1)),
            },
            address: parse_decimal(address).ok_or(LineError::Field(2))?,
            size: parse_decimal(size).ok_or(LineError::Field(3))?,
            level: match level {
                b"VFS" => Level::Vfs,
                b"BLK" => Level::Blk,
                _ => return Err(LineError::Field(4)),
            },
            task: Task {
                comm: Comm::parse(comm).ok_or(LineError::Field(5))?,
                pid: parse_decimal(pid)
                    .and_then(|pid| pid.try_into().ok())
                    .ok_or(LineError::Field(6))?,
            },
        })
    }
}

fn parse_decimal(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0u64, |number, &digit| {
        number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
    })
}

impl fmt::Display for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(self.as_bytes()).fmt(f)
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:09}", self.0 / NANOSECONDS_PER_SECOND, self.0 % NANOSECONDS_PER_SECOND)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time_ns, direction, address, size, level, task: Task { pid, comm } } = *self;
        let (time, direction, level) = (Seconds(time_ns), direction.letter(), level.name());
        write!(f, "{time};{direction};{address};{size};{level};{comm};{pid}")
    }
}

impl fmt::Display for LineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const EXPECTED: [&str; 7] = [
            "seconds with at most nine decimals",
            "R or W",
            "a whole number",
            "a whole number",
            "VFS or BLK",
            "a thread name of at most 16 bytes",
            "a process id",
        ];
        match *self {
            Self::FieldCount(count) => write!(f, "expected 7 fields, found {count}"),
            Self::Field(index) => write!(f, "{} must be {}", Event::FIELDS[index], EXPECTED[index]),
        }
    }
}

impl core::error::Error for LineError {}
