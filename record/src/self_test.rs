//! A little real I/O, to see that each hook reports it.

use crate::backend::{self, Attached, BackendChoice};
use anyhow::{Context, Result, anyhow};
use io_uring::{IoUring, opcode, types::Fd};
use iotracer_capture::{Config, Geometry};
use iotracer_common::abi::{
    CallKind, Magic, MarkerKind, Options, Record, Scope, Stage, WatchFlags,
};
use nix::{
    fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise},
    sys::{sendfile::sendfile, stat::major},
};
use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::Path,
};

/// What a test found, or `Ok(Err(reason))` if it could not be made here.
pub type Outcome = Result<Result<String, String>>;

const SIZE: usize = 4096;

#[repr(align(4096))]
struct Block([u8; SIZE]);

struct Harness {
    attached: Attached,
}

/// Whether a record is one that a test is after.
type Matcher<'a> = &'a dyn Fn(&Record) -> bool;

fn call(site: CallKind) -> impl Fn(&Record) -> bool {
    move |record| matches!(record, Record::Begin(begin) if begin.kind == site)
}

fn returns(result: usize) -> impl Fn(&Record) -> bool {
    move |record| matches!(record, Record::Return(end) if end.result == result as u64)
}

fn is_data_bio(record: &Record) -> bool {
    matches!(record, Record::Bio(bio) if bio.size == SIZE as u64)
}

fn is_bio_end(record: &Record) -> bool {
    matches!(record, Record::BioProgress(progress) if progress.stage != Stage::Issued)
}

impl Harness {
    /// Does `work`, after which each of `matchers` must have been seen.
    fn expect(
        &mut self,
        matchers: &[Matcher<'_>],
        work: impl FnOnce() -> io::Result<()>,
    ) -> Outcome {
        self.attached.rings.consume(|_, _| {})?;
        if let Err(error) = work() {
            return Ok(Err(format!("it cannot be tried here: {error}")));
        }
        let mut seen = vec![false; matchers.len()];
        self.attached.rings.consume(|_, record| {
            seen.iter_mut().zip(matchers).for_each(|(seen, matcher)| *seen |= matcher(&record));
        })?;
        let all = seen.iter().all(|&seen| seen);
        all.then(|| Ok("seen".into())).ok_or_else(|| anyhow!("the hook did not see the test's I/O"))
    }
}

/// Attaches a backend's hooks and tests them on a temporary file in `directory`.
pub fn run(choice: BackendChoice, directory: &Path) -> Vec<(&'static str, Outcome)> {
    let mut outcomes = Vec::new();
    if let Err(error) = test_hooks(choice, directory, &mut outcomes) {
        outcomes.push(("hooks", Err(error)));
    }
    outcomes
}

fn test_hooks(
    choice: BackendChoice,
    directory: &Path,
    outcomes: &mut Vec<(&'static str, Outcome)>,
) -> Result<()> {
    let scratch = tempfile::Builder::new().prefix("iotracer").tempdir_in(directory);
    let scratch = scratch.with_context(|| format!("cannot write in {}", directory.display()))?;
    let (path, renamed) = (scratch.path().join("test"), scratch.path().join("renamed"));
    let open = |flags| File::options().read(true).write(true).custom_flags(flags).open(&path);
    let (file, parent) = (open(libc::O_CREAT)?, File::open(scratch.path())?);
    let geometry = Geometry::new(Some(4 << 20))?;
    let config = Config { options: Options::RECORD, scope: Scope::Record, geometry };
    let mut attached = backend::attach(choice, &config)?;
    attached.hooks.attach_file(file.as_fd())?;
    attached.hooks.watch_devices(file.as_fd())?;
    attached
        .hooks
        .add_watch_flags(attached.hooks.file_key(parent.as_fd())?.into(), WatchFlags::TREE)?;
    outcomes.push(("hooks", Ok(Ok(format!("{} attached", attached.hooks.names().len())))));

    let mut harness = Harness { attached };
    let mut test = |name, matchers: &[Matcher<'_>], work: &mut dyn FnMut() -> io::Result<()>| {
        outcomes.push((name, harness.expect(matchers, work)));
    };
    let mut block = Box::new(Block([1; SIZE]));
    let drop_cache = || Ok(posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?);
    // btrfs has device numbers of its own, like the filesystems that have no device.
    let is_btrfs = nix::sys::statfs::fstatfs(&file)?.filesystem_type().0 as u32 == Magic::BTRFS.0;
    let on_disk = match major(file.metadata()?.dev()) != 0 || is_btrfs {
        true => Ok(()),
        false => Err(format!("{} is not on a disk; use --directory", directory.display())),
    };
    let on_disk = || on_disk.clone().map_err(io::Error::other);

    let is_named = |record: &Record| matches!(record, Record::Name(_));
    test("open, close", &[&is_named, &call(CallKind::Open), &call(CallKind::Close)], &mut || {
        open(0).map(drop)
    });
    test("write", &[&call(CallKind::Write), &returns(SIZE)], &mut || {
        file.write_all_at(&block.0, 0)
    });
    test("writeback", &[&is_data_bio, &is_bio_end], &mut || {
        on_disk().and_then(|()| file.sync_all())
    });
    test("fsync", &[&call(CallKind::Sync)], &mut || file.sync_data());
    test("read", &[&call(CallKind::Read), &returns(SIZE)], &mut || {
        file.read_exact_at(&mut block.0, 0)
    });
    let is_miss =
        |r: &Record| matches!(r, Record::Marker(marker) if marker.kind == MarkerKind::CacheMiss);
    test("cache miss", &[&is_miss, &is_data_bio], &mut || {
        on_disk().and_then(|()| drop_cache()).and_then(|()| file.read_exact_at(&mut block.0, 0))
    });
    test("direct I/O", &[&is_data_bio, &is_bio_end], &mut || {
        on_disk().and_then(|()| open(libc::O_DIRECT)?.write_all_at(&block.0, 0))
    });
    let is_posted = |record: &Record| matches!(record, Record::Posted(_));
    test("io_uring", &[&call(CallKind::Read), &is_posted], &mut || {
        read_through_uring(&open(libc::O_DIRECT).or_else(|_| open(0))?, &mut block)
    });
    let is_sent =
        |record: &Record| call(CallKind::SpliceRead)(record) || call(CallKind::Read)(record);
    test("sendfile", &[&is_sent], &mut || {
        let (_reader, writer) = io::pipe()?;
        Ok(sendfile(writer, &file, Some(&mut 0), SIZE).map(drop)?)
    });
    let is_fault =
        |record: &Record| call(CallKind::MapPages)(record) || call(CallKind::Fault)(record);
    test("mmap", &[&is_fault], &mut || touch_mapping(&file));
    test("truncate", &[&call(CallKind::Truncate)], &mut || file.set_len(0));
    test("fallocate", &[&call(CallKind::Fallocate)], &mut || {
        Ok(fallocate(&file, FallocateFlags::empty(), 0, SIZE as libc::off_t)?)
    });
    test("rename", &[&call(CallKind::Rename)], &mut || fs::rename(&path, &renamed));
    test("unlink", &[&call(CallKind::Unlink)], &mut || fs::remove_file(&renamed));
    Ok(())
}

fn read_through_uring(file: &File, block: &mut Block) -> io::Result<()> {
    let mut ring = IoUring::new(1)?;
    let read = opcode::Read::new(Fd(file.as_raw_fd()), block.0.as_mut_ptr(), SIZE as u32).build();
    // SAFETY: The block outlives the request, which is waited for.
    unsafe { ring.submission().push(&read) }.map_err(io::Error::other)?;
    while ring.completion().is_empty() {
        match ring.submit_and_wait(1) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

fn touch_mapping(file: &File) -> io::Result<()> {
    use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
    let size = SIZE.try_into().map_err(io::Error::other)?;
    // SAFETY: The kernel chooses the address, and the file, which is ours, has so many bytes.
    unsafe {
        let mapping = mmap(None, size, ProtFlags::PROT_READ, MapFlags::MAP_SHARED, file, 0)?;
        mapping.cast::<u8>().read_volatile();
        Ok(munmap(mapping, SIZE)?)
    }
}
