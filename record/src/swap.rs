//! The files that are swapped to. Their bios hold the memory of processes, and show no file.

use crate::mounts::has_changed;
use iotracer_common::escape::unescape;
use std::{
    ffi::OsString,
    fs::{self, File},
    os::unix::ffi::OsStringExt,
    path::PathBuf,
};

const TABLE: &str = "/proc/swaps";

/// There is no table in a kernel that cannot swap.
pub(crate) struct SwapFiles(Option<File>);

impl SwapFiles {
    pub(crate) fn new() -> Self {
        Self(File::open(TABLE).ok())
    }

    pub(crate) fn has_changed(&self) -> bool {
        self.0.as_ref().is_some_and(has_changed)
    }

    pub(crate) fn read(&self) -> Vec<PathBuf> {
        parse(&fs::read(TABLE).unwrap_or_default())
    }
}

fn parse(table: &[u8]) -> Vec<PathBuf> {
    let file = |line: &[u8]| {
        let mut fields = line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
        let path = OsString::from_vec(unescape(fields.next()?).collect());
        (fields.next()? == b"file").then(|| path.into())
    };
    table.split(|&byte| byte == b'\n').filter_map(file).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_are_left_out() {
        let table =
            b"Filename\t\tType\t\tSize\n/dev/sda2   partition\t8\n/my\\040swap   file\t\t8\n";
        assert_eq!(parse(table), [PathBuf::from("/my swap")]);
    }
}
