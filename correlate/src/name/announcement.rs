//! The records with which a hook describes a file, before that file's first event:
//!
//! ```text
//! [Name.. MountPath]   Name..                 [Marker]               File
//! how a call came      its path in its        its file_operations    its key and inode
//!                      filesystem
//! ```

use crate::MountPath;
use iotracer_common::abi::{self, Name};
use std::{ffi::OsString, mem, os::unix::ffi::OsStringExt, path::PathBuf};

/// What a thread has said so far of the file that it announces next.
#[derive(Default)]
pub(crate) struct Announcement {
    path: PathBuilder,
    mount_path: Option<MountPath>,
    /// The address of the file's operations, or 0.
    pub operations: u64,
}

/// What came before a [`abi::File`].
pub(crate) struct Preamble {
    /// The path in its filesystem, unless a part of that is missing.
    pub inside: Option<PathBuf>,
    pub mount_path: Option<MountPath>,
    pub operations: u64,
}

#[derive(Default)]
struct PathBuilder {
    /// The last first.
    components: Vec<Vec<u8>>,
    /// How many records those came in.
    records: u32,
    /// The component at hand goes on in the next record.
    is_continued: bool,
}

impl PathBuilder {
    /// The path, if it came in so many `records`.
    fn take(&mut self, records: u32) -> Option<PathBuf> {
        let built = mem::take(self);
        let names = built.components.iter().rev().filter(|name| !matches!(&name[..], b"" | b"/"));
        let path: Vec<_> = names.flat_map(|name| b"/".iter().chain(name)).copied().collect();
        (built.records == records && records > 0)
            .then(|| if path.is_empty() { "/".into() } else { OsString::from_vec(path).into() })
    }
}

impl Announcement {
    pub(crate) fn has_begun(&self) -> bool {
        self.path.records != 0 || self.mount_path.is_some()
    }

    pub(crate) fn add_name(&mut self, name: &Name) {
        let path = &mut self.path;
        if name.index == 0 {
            *path = PathBuilder::default();
        }
        let words = name.bytes.map(u64::to_ne_bytes);
        let (bytes, rest) = (words.as_flattened(), name.rest as usize);
        let part = &bytes[..rest.min(bytes.len())];
        match path.components.last_mut() {
            Some(component) if path.is_continued => component.extend_from_slice(part),
            _ => path.components.push(part.to_vec()),
        }
        path.records += 1;
        path.is_continued = rest > bytes.len();
    }

    /// The path that has just come in so many `records`, for no announcement.
    pub(crate) fn take_path(&mut self, records: u32) -> Option<PathBuf> {
        (records > 0).then(|| self.path.take(records))?
    }

    /// Likewise, a text that ends with a NUL. It is empty if it has come in none.
    pub(crate) fn take_text(&mut self, records: u32) -> Option<Vec<u8>> {
        let built = if records == 0 { PathBuilder::default() } else { mem::take(&mut self.path) };
        let text = built.components.into_iter().flatten().take_while(|&byte| byte != 0);
        (built.records == records).then(|| text.collect())
    }

    pub(crate) fn end_mount_path(&mut self, record: &abi::MountPath) {
        let &abi::MountPath { namespace, anchor, names, .. } = record;
        self.mount_path = self.path.take(names).map(|path| MountPath { namespace, anchor, path });
    }

    pub(crate) fn end(&mut self, record: &abi::File) -> Preamble {
        Preamble {
            inside: self.path.take(record.names),
            // A call comes to the file below an overlay by a mount that is in no namespace.
            mount_path: self.mount_path.take().filter(|_| record.overlay.is_none()),
            operations: mem::take(&mut self.operations),
        }
    }
}
