//! What happens to the address spaces of all processes, from perf's side-band records.
//!
//! `/proc/PID/maps` would not do: a program may have ended before anybody can read that.

use anyhow::{Result, ensure};
use iotracer_capture::Geometry;
use perf_event::{Builder, Clock, SampleFlag, Sampler, data::Record, events::Software};
use std::{ops::Range, path::PathBuf};

/// The buffer of each CPU. A program's start takes about 1 KiB of it.
const BUFFER_BYTES: usize = 256 << 10;

/// Executable memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Region {
    pub addresses: Range<u64>,
    /// Where in its file it begins.
    pub offset: u64,
    /// It is 0 if there is no file.
    pub inode: u64,
    /// As its process sees it.
    pub path: PathBuf,
}

pub(super) enum Change {
    Forked {
        pid: u32,
        parent: u32,
    },
    Executed {
        pid: u32,
    },
    Mapped {
        pid: u32,
        region: Region,
    },
    /// The first thread has.
    Exited {
        pid: u32,
    },
    /// Some changes are missing.
    Lost,
}

/// An event that counts nothing on each CPU.
pub(super) struct ChangeLog(Vec<Sampler>);

impl ChangeLog {
    pub(super) fn open() -> Result<Self> {
        let mut builder = Builder::new(Software::DUMMY);
        builder.any_pid().enabled(true).clockid(Clock::MONOTONIC);
        builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);
        builder.sample(SampleFlag::TIME).sample_id_all(true);
        let mut samplers = Vec::new();
        for cpu in 0..Geometry::new(None)?.rings {
            match builder.one_cpu(cpu).build() {
                // It is offline.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                counter => samplers.push(counter?.sampled(BUFFER_BYTES)?),
            }
        }
        ensure!(!samplers.is_empty(), "perf knows no CPU");
        Ok(Self(samplers))
    }

    /// Adds the changes so far to `changes`, each with its time, in no order.
    pub(super) fn drain(&mut self, changes: &mut Vec<(u64, Change)>) {
        const COMM_EXEC: u16 = 1 << 13;
        for sampler in &mut self.0 {
            while let Some(record) = sampler.next_record() {
                let change = match record.parse_record() {
                    Ok(Record::Fork(task)) if task.pid == task.tid => {
                        Change::Forked { pid: task.pid, parent: task.ppid }
                    }
                    Ok(Record::Exit(task)) if task.pid == task.tid => {
                        Change::Exited { pid: task.pid }
                    }
                    Ok(Record::Comm(comm)) if record.misc() & COMM_EXEC != 0 => {
                        Change::Executed { pid: comm.pid }
                    }
                    Ok(Record::Mmap2(map)) => Change::Mapped {
                        pid: map.pid,
                        region: Region {
                            addresses: map.addr..map.addr.saturating_add(map.len),
                            offset: map.pgoff,
                            inode: map.ino().unwrap_or(0),
                            path: map.filename_os().into(),
                        },
                    },
                    Ok(Record::Lost(_)) | Err(_) => Change::Lost,
                    Ok(_) => continue,
                };
                // Every record ends with the one field that has been asked for.
                let time = record.to_contiguous().last_chunk().copied().unwrap_or_default();
                changes.push((u64::from_ne_bytes(time), change));
            }
        }
    }
}
