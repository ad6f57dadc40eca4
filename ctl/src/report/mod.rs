//! The profile of each file's I/O.

mod accesses;
mod text;

use accesses::Accesses;
use iotracer_common::event::{Event, Level, SECTOR_BYTES};
use serde::Serialize;

/// Everything that `report` prints. It serializes as `report --json`.
#[derive(Serialize)]
pub(crate) struct Report {
    events: u64,
    lost: u64,
    files: Vec<FileProfile>,
}

#[derive(Serialize)]
pub(crate) struct FileProfile {
    pub path: String,
    vfs: Accesses,
    blk: Accesses,
}

impl Report {
    pub(crate) fn new(mut files: Vec<FileProfile>, lost: u64) -> Self {
        files.retain(|file| file.operations() > 0);
        Self { events: files.iter().map(FileProfile::operations).sum(), lost, files }
    }
}

impl FileProfile {
    pub(crate) fn new(path: String) -> Self {
        Self { path, vfs: Accesses::default(), blk: Accesses::default() }
    }

    pub(crate) fn add(&mut self, event: &Event) {
        let (accesses, position) = match event.level {
            Level::Vfs => (&mut self.vfs, event.address),
            Level::Blk => (&mut self.blk, event.address.wrapping_mul(SECTOR_BYTES)),
        };
        accesses.add(event.direction, event.time_ns, position, event.size);
    }

    fn operations(&self) -> u64 {
        self.vfs.operations() + self.blk.operations()
    }
}
