//! A little real I/O, to see that each hook reports it.

use crate::{
    backend::{self, Attached, BackendChoice},
    coverage, missing_hooks,
};
use anyhow::{Context, Result, anyhow};
use io_uring::{IoUring, opcode, types::Fd};
use iotracer_capture::{Config, Geometry};
use iotracer_common::abi::{
    CallKind, Magic, MarkerKind, Options, Record, Scope, Stage, WatchFlags,
};
use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise},
    sys::{
        memfd::{MFdFlags, memfd_create},
        sendfile::sendfile,
        stat::major,
    },
    unistd::{AccessFlags, access, syncfs, truncate},
};
use std::{
    fs::{self, File},
    io::{self, Seek},
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink},
    },
    path::Path,
    ptr,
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
    // Syncing the filesystem of this one disturbs nobody.
    let memory = File::from(memfd_create("iotracer", MFdFlags::MFD_CLOEXEC)?);
    let geometry = Geometry::new(Some(4 << 20))?;
    let config =
        Config { options: Options::RECORD | Options::METADATA, scope: Scope::Metadata, geometry };
    let mut attached = backend::attach(choice, &config)?;
    let magic = Magic(nix::sys::statfs::fstatfs(&file)?.filesystem_type().0 as u32);
    if let Some(index) = coverage::listed(magic) {
        attached.hooks.attach_filesystems(&[index])?;
    }
    attached.hooks.attach_file(file.as_fd())?;
    attached.hooks.watch_devices(file.as_fd())?;
    attached
        .hooks
        .add_watch_flags(attached.hooks.file_key(parent.as_fd())?.into(), WatchFlags::TREE)?;
    attached.hooks.watch_devices(memory.as_fd())?;
    let names = attached.hooks.names();
    outcomes.push(("hooks", Ok(Ok(format!("{} attached", names.len())))));
    // The tests show whether the filesystem makes up for the others.
    let missing = missing_hooks::find(config.scope, &names);
    for point in missing.filter(|point| !missing_hooks::is_left_to_filesystems(point)) {
        outcomes.push(("hooks", Err(anyhow!(missing_hooks::caveat(point)))));
    }

    let mut harness = Harness { attached };
    let mut test = |name, matchers: &[Matcher<'_>], work: &mut dyn FnMut() -> io::Result<()>| {
        outcomes.push((name, harness.expect(matchers, work)));
    };
    let mut block = Box::new(Block([1; SIZE]));
    let drop_cache = || Ok(posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?);
    // btrfs has device numbers of its own, like the filesystems that have no device.
    let on_disk = match major(file.metadata()?.dev()) != 0 || magic == Magic::BTRFS {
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
    test("mmap", &[&call(CallKind::Map), &is_fault], &mut || touch_mapping(&file, false));
    test("mapped store", &[&call(CallKind::MakeWritable)], &mut || {
        on_disk().and_then(|()| touch_mapping(&file, true))
    });
    test("sync_file_range", &[&call(CallKind::SyncRange)], &mut || {
        // SAFETY: It takes only numbers.
        check(unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, 0) }.into())
    });
    test("syncfs", &[&call(CallKind::SyncFilesystem)], &mut || Ok(syncfs(&memory)?));
    test("stat", &[&call(CallKind::Stat)], &mut || fs::metadata(&path).map(drop));
    let walked = |has_failed| move |r: &Record| matches!(r, Record::Walked(it) if (it.names != 0) == has_failed);
    test("access", &[&call(CallKind::Access), &walked(false)], &mut || {
        Ok(access(&path, AccessFlags::F_OK)?)
    });
    let failed =
        [&call(CallKind::OpenByName) as Matcher<'_>, &call(CallKind::StatByName), &walked(true)];
    test("failed lookup", &failed, &mut || {
        let _both_fail = (File::open(&renamed), fs::metadata(&renamed));
        Ok(())
    });
    test("locks", &[&call(CallKind::LockFile), &call(CallKind::LockRange)], &mut || {
        // SAFETY: It takes only numbers.
        check(unsafe { libc::lockf(file.as_raw_fd(), libc::F_ULOCK, 0) }.into())?;
        file.lock()
    });
    test("lseek", &[&call(CallKind::Seek)], &mut || (&file).rewind());
    test("fadvise", &[&call(CallKind::Advise)], &mut || on_disk().and_then(|()| drop_cache()));
    test("chmod", &[&call(CallKind::SetAttributes)], &mut || {
        file.set_permissions(fs::Permissions::from_mode(0o600))
    });
    let xattrs =
        [CallKind::SetXattr, CallKind::GetXattr, CallKind::ListXattr, CallKind::RemoveXattr];
    let xattrs = xattrs.map(call);
    test("xattrs", &xattrs.each_ref().map(|it| it as Matcher<'_>), &mut || use_xattr(&file));
    test("readdir", &[&call(CallKind::ReadDirectory)], &mut || {
        fs::read_dir(scratch.path())?.try_for_each(|entry| entry.map(drop))
    });
    test("mkdir, rmdir", &[&call(CallKind::Mkdir), &call(CallKind::Rmdir)], &mut || {
        fs::create_dir(&renamed).and_then(|()| fs::remove_dir(&renamed))
    });
    test("symlink, readlink", &[&call(CallKind::Symlink), &call(CallKind::Readlink)], &mut || {
        symlink("test", &renamed)?;
        fs::read_link(&renamed).and_then(|_| fs::remove_file(&renamed))
    });
    test("link", &[&call(CallKind::Link)], &mut || {
        fs::hard_link(&path, &renamed).and_then(|()| fs::remove_file(&renamed))
    });
    test("truncate", &[&call(CallKind::Truncate)], &mut || Ok(truncate(&path, 1)?));
    test("ftruncate", &[&call(CallKind::Truncate)], &mut || file.set_len(0));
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

fn check(result: i64) -> io::Result<()> {
    Ok(Errno::result(result).map(drop)?)
}

fn use_xattr(file: &File) -> io::Result<()> {
    let (fd, name) = (file.as_raw_fd(), c"user.iotracer".as_ptr());
    // SAFETY: The name is a C string, and every buffer has the length 0.
    unsafe {
        check(libc::fsetxattr(fd, name, name.cast(), 0, 0).into())?;
        check(libc::fgetxattr(fd, name, ptr::null_mut(), 0) as i64)?;
        check(libc::flistxattr(fd, ptr::null_mut(), 0) as i64)?;
        check(libc::fremovexattr(fd, name).into())
    }
}

fn touch_mapping(file: &File, stores: bool) -> io::Result<()> {
    use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
    let size = SIZE.try_into().map_err(io::Error::other)?;
    let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: The kernel chooses the address, and the file, which is ours, has so many bytes.
    unsafe {
        let mapping = mmap(None, size, protection, MapFlags::MAP_SHARED, file, 0)?;
        let byte = mapping.cast::<u8>().read_volatile();
        if stores {
            mapping.cast::<u8>().write_volatile(byte);
        }
        Ok(munmap(mapping, SIZE)?)
    }
}
