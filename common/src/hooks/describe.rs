// SPDX-License-Identifier: GPL-2.0-or-later

//! The records that describe a file to user space, before its first event.

use super::{
    Kernel, Ptr,
    abi::{self, FileKey, FileMode, MarkerKind, Options, Scalar},
    filter, layout as f, markers,
    mounts::{self, Step},
    paths::MAX_STEPS,
    ring,
    subprograms::{Function, Loop, Registers, Words, registers},
    types::{Dentry, File, Inode, VfsMount},
};

/// How much of a component one record holds.
const NAME_BYTES: u32 = 32;

registers! {
    /// A file or, with no inode, just a name in a directory. The result is whether all was written.
    pub(super) struct DescribeFile {
        key: FileKey;
        inode: Ptr<Inode>;
        dentry: Ptr<Dentry>;
        overlay: FileKey;
    }
}

impl Function for DescribeFile {
    type Output = bool;

    #[inline(always)]
    fn body(self, k: impl Kernel) -> bool {
        let Self { key, inode, dentry, overlay } = self;
        let superblock =
            if inode.is_null() { k.read(dentry, f::D_SB) } else { k.read(inode, f::I_SB) };
        ring::expect_room(k, filter::watch_filesystem(k, superblock));
        let mut names = 0;
        if k.has(Options::RECORD) && !dentry.is_null() {
            let Some(path) = write_path(k, Ptr::NULL, dentry) else { return false };
            names = path.records;
        }
        let mode = k.read(inode, f::I_MODE);
        if k.has(Options::RECORD)
            && mode.file_type() == FileMode::REGULAR
            && !markers::write(k, MarkerKind::Operations, k.read(inode, f::I_FOP))
        {
            return false;
        }
        let record = abi::File {
            thread: k.thread(),
            file: key,
            overlay,
            rdev: k.read(inode, f::I_RDEV),
            device: k.read(superblock, f::S_DEV),
            inode: k.read(inode, f::I_INO),
            mode,
            generation: k.read(inode, f::I_GENERATION),
            names,
            magic: k.read(superblock, f::S_MAGIC),
        };
        ring::describe(k, record)
    }
}

/// Says by what path the running call, which may be on an open `file`, has come to `dentry`.
#[inline(always)]
pub(super) fn mount_path(k: impl Kernel, file: Ptr<File>, dentry: Ptr<Dentry>) {
    if k.has(Options::RECORD) {
        let mount = mounts::of_call(k, file);
        if !mount.is_null() {
            DescribeMountPath { mount, dentry }.call(k);
        }
    }
}

registers! {
    pub(super) struct DescribeMountPath {
        mount: Ptr<VfsMount>;
        dentry: Ptr<Dentry>;
    }
}

impl Function for DescribeMountPath {
    type Output = bool;

    #[inline(always)]
    fn body(self, k: impl Kernel) -> bool {
        // Such a mount may be in no process's tree.
        if mounts::is_top(k, self.mount) {
            return false;
        }
        let Some(path) = write_path(k, self.mount, self.dentry) else { return false };
        let (namespace, anchor) = (path.mount.address(), path.anchor.address());
        ring::describe(
            k,
            abi::MountPath { thread: k.thread(), namespace, anchor, names: path.records },
        )
    }
}

/// Writes the path of a dentry in its filesystem. Returns how many records that took, or else 0.
#[inline(always)]
pub(super) fn path_in_filesystem(k: impl Kernel, dentry: Ptr<Dentry>) -> u32 {
    write_path(k, Ptr::NULL, dentry).map_or(0, |path| path.records)
}

/// Writes the path of a dentry through its mount or, with none, in its filesystem.
#[inline(always)]
fn write_path(k: impl Kernel, mount: Ptr<VfsMount>, dentry: Ptr<Dentry>) -> Option<WriteName> {
    let start = WriteName { mount, at: dentry, records: 0, done: 0, anchor: dentry };
    Some(start.iterate(k, MAX_STEPS)).filter(|end| end.at.is_null())
}

registers! {
    /// A walk that writes each name that it passes. The last is the top's own.
    pub(super) struct WriteName {
        mount: Ptr<VfsMount>;
        /// Null once all is written.
        at: Ptr<Dentry>;
        records: u32,
        /// How much of the name at `at` has been written.
        done: u32 >> 32;
        /// The directory that has the highest name so far.
        anchor: Ptr<Dentry>;
    }
}

impl Loop for WriteName {
    #[inline(always)]
    fn step(&mut self, k: impl Kernel) -> bool {
        let mut next = self.at;
        match mounts::step(k, &mut self.mount, &mut next) {
            Step::Name(_) => self.anchor = next,
            Step::Top => next = Ptr::NULL,
            Step::Crossed => {
                self.at = next;
                return true;
            }
            Step::Outside => return false,
        }
        let name: Ptr<u8> = k.read(self.at, f::D_NAME).byte_add(self.done.into());
        // The root of a mount can have a name, which is no part of a path through that mount.
        let is_nameless = next.is_null() && !self.mount.is_null();
        let length = if is_nameless { 0 } else { k.read(self.at, f::D_LENGTH) };
        let rest = length.saturating_sub(self.done);
        let word =
            |start: u32| if rest > start { k.read_word(name.byte_add(start.into())) } else { 0 };
        let bytes = [word(0), word(8), word(16), word(24)];
        if !ring::describe(k, abi::Name { thread: k.thread(), rest, index: self.records, bytes }) {
            return false;
        }
        self.records = self.records.wrapping_add(1);
        if rest > NAME_BYTES {
            self.done = self.done.wrapping_add(NAME_BYTES);
        } else {
            (self.at, self.done) = (next, 0);
        }
        !self.at.is_null()
    }
}
