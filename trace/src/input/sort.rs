//! Puts a log's lines in order of time: a stable merge sort, whose runs wait in a temporary file.

use super::log::Access;
use anyhow::{Context, Result};
use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    env,
    fs::File,
    io::{self, BufReader, BufWriter, Read, Write},
    ops::Range,
    os::unix::fs::FileExt,
};

/// How many events are sorted in memory. They take 16 MiB.
pub(super) const MAX_RUN_EVENTS: usize = 1 << 19;
const ACCESS_BYTES: usize = 32;

pub(super) struct Sorter {
    max_run_events: usize,
    run: Vec<Access>,
    /// The earlier runs, each sorted, and where they are in it.
    spilled: Option<(File, Vec<Range<u64>>)>,
    last: (u16, u64),
    was_in_order: bool,
}

/// What is left to read of a run.
struct Run<'a>(&'a File, Range<u64>);

impl Access {
    /// A call comes before a bio of the same moment.
    fn key(&self) -> (u16, u64, bool) {
        (self.resets, self.time_ns, self.is_bio)
    }

    fn encode(&self) -> [[u8; 8]; ACCESS_BYTES / 8] {
        let flags = u64::from(self.is_bio) << 1 | u64::from(self.is_write);
        let rest = u64::from(self.task) << 32 | u64::from(self.resets) << 16 | flags;
        [self.time_ns, self.address, self.size, rest].map(u64::to_ne_bytes)
    }

    fn decode(words: [[u8; 8]; ACCESS_BYTES / 8]) -> Self {
        let [time_ns, address, size, rest] = words.map(u64::from_ne_bytes);
        let (task, resets) = ((rest >> 32) as u32, (rest >> 16) as u16);
        Self {
            resets,
            time_ns,
            is_bio: rest & 2 != 0,
            is_write: rest & 1 != 0,
            address,
            size,
            task,
        }
    }
}

impl Read for Run<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, left) = self;
        let length = (left.end - left.start).min(buffer.len() as u64) as usize;
        let length = file.read_at(&mut buffer[..length], left.start)?;
        left.start += length as u64;
        Ok(length)
    }
}

fn next_of(run: &mut BufReader<Run<'_>>) -> Result<Option<Access>> {
    if run.buffer().is_empty() && run.get_ref().1.is_empty() {
        return Ok(None);
    }
    let mut words = [[0; 8]; ACCESS_BYTES / 8];
    run.read_exact(words.as_flattened_mut()).with_context(failure)?;
    Ok(Some(Access::decode(words)))
}

fn failure() -> String {
    format!("cannot sort the log in {}; set TMPDIR to another place", env::temp_dir().display())
}

impl Sorter {
    pub(super) fn new(max_run_events: usize) -> Self {
        Self { max_run_events, run: Vec::new(), spilled: None, last: (0, 0), was_in_order: true }
    }

    #[inline]
    pub(super) fn push(&mut self, access: Access) -> Result<()> {
        if self.run.len() == self.max_run_events {
            self.spill().with_context(failure)?;
        }
        self.was_in_order &= self.last <= (access.resets, access.time_ns);
        self.last = (access.resets, access.time_ns);
        self.run.push(access);
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let (file, runs) = match &mut self.spilled {
            Some(spilled) => spilled,
            none => none.insert((tempfile::tempfile()?, Vec::new())),
        };
        let start = runs.last().map_or(0, |run| run.end);
        runs.push(start..start + (self.run.len() * ACCESS_BYTES) as u64);
        self.run.sort_by_key(Access::key);
        let mut out = BufWriter::with_capacity(256 << 10, file);
        self.run.drain(..).try_for_each(|access| out.write_all(access.encode().as_flattened()))?;
        out.flush()
    }

    /// Passes all to `take`. Returns how many may be out of place: in a log that was not in order,
    /// those with the time and level of the one before.
    pub(super) fn finish(mut self, mut take: impl FnMut(Access) -> Result<()>) -> Result<u64> {
        let (is_doubtful, mut last, mut ties) = (!self.was_in_order, None, 0);
        let mut take = |access: Access| {
            ties += u64::from(is_doubtful && last.replace(access.key()) == Some(access.key()));
            take(access)
        };
        if self.spilled.is_some() {
            self.spill().with_context(failure)?;
            self.run = Vec::new();
        }
        self.run.sort_by_key(Access::key);
        self.run.into_iter().try_for_each(&mut take)?;
        if let Some((file, runs)) = self.spilled {
            merge(&file, runs, take)?;
        }
        Ok(ties)
    }
}

fn merge(
    file: &File,
    runs: Vec<Range<u64>>,
    mut take: impl FnMut(Access) -> Result<()>,
) -> Result<()> {
    let (mut heads, mut order) = (Vec::new(), BinaryHeap::new());
    for run in runs {
        let mut run = BufReader::new(Run(file, run));
        if let Some(first) = next_of(&mut run)? {
            order.push(Reverse((first.key(), heads.len())));
            heads.push((first, run));
        }
    }
    while let Some(mut earliest) = order.peek_mut() {
        let (head, run) = &mut heads[earliest.0.1];
        take(*head)?;
        match next_of(run)? {
            Some(next) => (*head, earliest.0.0) = (next, next.key()),
            None => drop(PeekMut::pop(earliest)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #[test]
        fn any_length_of_run_gives_a_stable_sort(
            lines in vec((0..2u16, 0..20u64, any::<(bool, bool, u64, u64, u32)>()), 0..60),
            max_run_events in 1..70usize,
        ) {
            let (mut sorter, mut expected, mut sorted) = (Sorter::new(max_run_events), vec![], vec![]);
            for (resets, time_ns, (is_bio, is_write, address, size, task)) in lines {
                let access = Access { resets, time_ns, is_bio, is_write, address, size, task };
                sorter.push(access).unwrap();
                prop_assert!(sorter.run.len() <= max_run_events);
                expected.push(access);
            }
            sorter.finish(|access| {
                sorted.push(access);
                Ok(())
            }).unwrap();
            expected.sort_by_key(Access::key);
            prop_assert_eq!(sorted, expected);
        }
    }
}
