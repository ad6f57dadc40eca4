//! Files to trace, and where the filesystem says that they are.

use super::{
    shell::{Undo, sh},
    watch::joined,
};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use std::{
    fs::{self, File},
    io::Write,
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, OpenOptionsExt},
    },
    sync::atomic::{AtomicU32, Ordering},
};

/// An ext4 on `/dev/vda` that all tests share.
pub(crate) const SHARED: &str = "/mnt/shared";

pub(crate) fn set_up() {
    sh!("modprobe dm-mod
         mkfs.ext4 -qF -E lazy_itable_init=0,nodiscard -J size=32 -N 40000 /dev/vda
         mkdir -p {SHARED}
         mount -o noatime /dev/vda {SHARED}");
}

/// A name that no test has used.
pub(crate) fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A new directory on the shared filesystem.
pub(crate) fn directory() -> String {
    let path = unique(&format!("{SHARED}/d"));
    fs::create_dir(&path).unwrap();
    path
}

/// A new file on the shared filesystem: written, synced and cold.
pub(crate) fn file(size: u64) -> String {
    file_in(&directory(), "f", size)
}

pub(crate) fn file_in(directory: &str, name: &str, size: u64) -> String {
    let path = format!("{directory}/{name}");
    File::create(&path).unwrap().write_all(&vec![0xa5; size as usize]).unwrap();
    chill(&path);
    path
}

/// Writes a file back and takes it out of the page cache.
pub(crate) fn chill(path: &str) {
    let file = File::open(path).unwrap();
    file.sync_all().unwrap();
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
}

/// Opens for reading and writing.
pub(crate) fn open(path: &str, flags: i32) -> File {
    File::options().read(true).write(true).custom_flags(flags).open(path).unwrap()
}

pub(crate) fn open_read_only(path: &str, flags: i32) -> File {
    File::options().read(true).custom_flags(flags).open(path).unwrap()
}

pub(crate) fn read(file: &File, offset: u64, size: u64) -> u64 {
    file.read_at(&mut Buffer::new(size), offset).unwrap() as u64
}

pub(crate) fn write(file: &File, offset: u64, size: u64) {
    file.write_all_at(&Buffer::new(size), offset).unwrap();
}

/// Reads a whole file in pieces of 64 KiB.
pub(crate) fn read_all(file: &File) {
    let (mut buffer, mut offset) = (Buffer::new(64 << 10), 0);
    while let count @ 1.. = file.read_at(&mut buffer, offset).unwrap() {
        offset += count as u64;
    }
}

/// Mapped memory, which is aligned as direct I/O needs.
pub(crate) struct Buffer(*mut u8, usize);

impl Buffer {
    pub(crate) fn new(size: u64) -> Self {
        Self::map(size, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE, None)
    }

    pub(crate) fn map(size: u64, flags: i32, file: Option<&File>) -> Self {
        let (size, fd) = (size as usize, file.map_or(-1, File::as_raw_fd));
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: The kernel chooses the address, so nothing is replaced.
        let address = unsafe { libc::mmap(std::ptr::null_mut(), size, protection, flags, fd, 0) };
        assert_ne!(address, libc::MAP_FAILED, "{}", std::io::Error::last_os_error());
        Self(address.cast(), size)
    }

    pub(crate) fn sync(&self) {
        // SAFETY: The range is this mapping.
        assert_eq!(unsafe { libc::msync(self.0.cast(), self.1, libc::MS_SYNC) }, 0);
    }
}

impl std::ops::Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: The mapping lasts as long as `self`.
        unsafe { std::slice::from_raw_parts(self.0, self.1) }
    }
}

impl std::ops::DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: The mapping lasts as long as `self`.
        unsafe { std::slice::from_raw_parts_mut(self.0, self.1) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: The range is this mapping, and nothing borrows it.
        unsafe { libc::munmap(self.0.cast(), self.1) };
    }
}

/// What FIEMAP says of a file: the logical offset, physical offset and length of each extent.
pub(crate) struct Extents(Vec<[u64; 3]>);

impl Extents {
    pub(crate) fn of(path: &str) -> Self {
        const FS_IOC_FIEMAP: libc::c_ulong = 0xc020_660b;
        const HEADER_WORDS: usize = 4;
        const EXTENT_WORDS: usize = 7;
        const MOST: usize = 4096;

        let mut words = vec![0; HEADER_WORDS + MOST * EXTENT_WORDS];
        (words[1], words[3]) = (u64::MAX, MOST as u64);
        let file = File::open(path).unwrap();
        // SAFETY: The buffer is a `struct fiemap` with room for as many extents as it says.
        assert_eq!(unsafe { libc::ioctl(file.as_raw_fd(), FS_IOC_FIEMAP, words.as_mut_ptr()) }, 0);
        let extents = words[HEADER_WORDS..].chunks(EXTENT_WORDS).take((words[2] >> 32) as usize);
        Self(extents.map(|extent| [extent[0], extent[1], extent[2]]).collect())
    }

    #[track_caller]
    pub(crate) fn sector(&self, offset: u64) -> u64 {
        let extent =
            self.0.iter().find(|[start, _, length]| (*start..start + length).contains(&offset));
        let [start, physical, _] = extent.expect("the offset is in a hole");
        (physical + offset - start) / 512
    }

    /// The bytes of the device that the file occupies.
    pub(crate) fn device_ranges(&self) -> Vec<(u64, u64)> {
        joined(self.0.iter().map(|&[_, physical, length]| (physical, length)))
    }
}

/// Keeps dirty pages dirty until the result is dropped, however long a recorder takes to start.
pub(crate) fn hold_writeback() -> Undo {
    const INTERVAL: &str = "/proc/sys/vm/dirty_writeback_centisecs";
    let undo = Undo(format!("echo {} > {INTERVAL}", fs::read_to_string(INTERVAL).unwrap().trim()));
    fs::write(INTERVAL, "0").unwrap();
    undo
}
