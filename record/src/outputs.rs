//! The files that this process's own output ends up in. Recording those would make more output.

use crate::processes;
use iotracer_capture::open_path;
use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// Standard output and error, and what the rest of their pipeline has open for writing.
pub fn own_outputs() -> Vec<File> {
    let pids = processes::all().into_iter().flatten();
    let tables = pids.map(|pid| PathBuf::from(format!("/proc/{pid}/fd")));
    let pipe = |link: &Path| {
        fs::read_link(link).ok().filter(|it| it.to_string_lossy().starts_with("pipe:"))
    };
    let mut readers: Vec<_> =
        tables.filter_map(|table| Some((pipe(&table.join("0"))?, table))).collect();
    let (mut links, mut files) =
        (vec![PathBuf::from("/proc/self/fd/1"), "/proc/self/fd/2".into()], Vec::new());
    while let Some(link) = links.pop() {
        let Some(own) = pipe(&link) else {
            files.extend(
                open_path(&link).ok().filter(|file| file.metadata().is_ok_and(|it| it.is_file())),
            );
            continue;
        };
        for (_, table) in readers.extract_if(.., |(input, _)| *input == own) {
            // A link has the permissions that its file is open with.
            let is_written =
                |link: &PathBuf| link.symlink_metadata().is_ok_and(|it| it.mode() & 0o200 != 0);
            links.extend(
                fs::read_dir(table)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|it| it.path())
                    .filter(is_written),
            );
        }
    }
    files
}
