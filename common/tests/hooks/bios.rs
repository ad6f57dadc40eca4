//! Whose a submitted bio is.

use crate::{machine::*, objects::*};
use iotracer_common::{
    abi::{
        self, Attribution, BioFlags, BioOp, BvecPosition, CallKind, Command, DevT, FileMode, Magic,
        Options, TaskComm, WatchFlags,
    },
    hooks::{
        Memory, Ptr, calls, layout as f,
        probes::Event,
        types::{Bio, IocbFlags, Page},
    },
};

fn owner(m: &Machine, bio: Ptr<Bio>) -> Option<Attribution> {
    m.submit(bio).map(|bio| bio.attribution)
}

fn anonymous_page(m: &Machine) -> Ptr<Page> {
    let page = m.allocate();
    m.set(page, f::PAGE_MAPPING, m.allocate::<u8>().byte_add(1));
    page
}

fn on_device(m: &Machine, bio: Ptr<Bio>, device: DevT, holder: u64) -> Ptr<Bio> {
    m.set(m.read(bio, f::BI_DEVICE), f::BD_DEV, device);
    m.set(m.read(bio, f::BI_DEVICE), f::BD_HOLDER, Ptr::new(holder));
    bio
}

fn begin_direct(m: &Machine, file: Name) -> calls::Pending {
    m.transfer(CallKind::Read, m.kiocb(m.open(file), IocbFlags::DIRECT)).unwrap()
}

#[test]
fn a_bio_that_fills_a_files_page_cache_is_written_whole() {
    let Scene { m, file, other, .. } = Scene::new();
    let fill = |name| m.bio(READ, &[3, 9].map(|index| m.page(m.inode(name), index, LOCKED)));
    let bio = fill(file);
    let expected = abi::Bio {
        thread: THREAD,
        bio: bio.address(),
        vector: m.read(bio, f::BI_VECTOR).address(),
        position: BvecPosition::new(0, 0),
        op: BioOp::Read,
        attribution: Attribution::File,
        flags: BioFlags::EMPTY,
        device: DISK,
        sector: 2048,
        size: 8192,
        file: m.key(file),
        offset: 3 * 4096,
        end: 10 * 4096,
        comm: TaskComm::new(b"a-long-task-name"),
        cgroup: CGROUP,
    };
    assert_eq!((m.submit(bio), m.submit(fill(other))), (Some(expected), None));
}

#[test]
fn the_state_of_the_first_folio_tells_the_owner() {
    use Attribution::{Call, File, Filesystem};
    let Scene { m, data, file, .. } = Scene::new();
    let device = m.new_inode(m.superblock(data), FileMode::BLOCK_DEVICE);
    m.set(device, f::I_RDEV, DISK);
    let (file_inode, directory) = (m.inode(file), m.inode(data));
    for (opf, inode, state, outside, inside) in [
        (WRITE, file_inode, WRITEBACK, Some(File), File),
        (WRITE | SYNC, file_inode, WRITEBACK, Some(File), File),
        (READ, file_inode, LOCKED, Some(File), File),
        // The buffer of a direct call is a mapping of the file.
        (WRITE | SYNC | IDLE, file_inode, WRITEBACK, None, Call),
        (READ, file_inode, LOCKED | UP_TO_DATE, None, Call),
        (WRITE, file_inode, UP_TO_DATE, Some(Filesystem), Filesystem),
        (READ | META, file_inode, LOCKED, Some(Filesystem), Filesystem),
        (READ, device, LOCKED, Some(Filesystem), Filesystem),
        (READ, directory, LOCKED, Some(Filesystem), Filesystem),
    ] {
        let bio = || m.bio(opf, &[m.page(inode, 0, state)]);
        assert_eq!(owner(&m, bio()), outside, "{opf:#x} {state:#x}");
        let pending = begin_direct(&m, file);
        assert_eq!(owner(&m, bio()), Some(inside), "{opf:#x} {state:#x}");
        calls::abandon(&m, pending);
    }
}

#[test]
fn a_direct_bio_has_the_offset_that_was_given_for_it_alone() {
    let Scene { m, file, .. } = Scene::new();
    let range = || m.submit(m.bio(READ, &[anonymous_page(&m)])).map(|bio| (bio.offset, bio.end));
    let pending = begin_direct(&m, file);
    m.fire(Event::DirectBioMade, &[1, 1, 1, 0]);
    assert_eq!([range(), range()], [Some((0, 4096)), Some((0, 0))]);
    m.fire(Event::DirectBioMade, &[1, 1, 1, 8192]);
    calls::on_return(&m, pending, FRAME, 0, 0);
    assert_eq!(range(), None);
    begin_direct(&m, file);
    assert_eq!(range(), Some((0, 0)));
}

#[test]
fn a_direct_bio_has_the_offset_that_its_calls_mapping_gives_its_sector() {
    let Scene { m, file, .. } = Scene::new();
    let offset = |sector| {
        let bio = m.bio(READ, &[anonymous_page(&m)]);
        m.set(bio, f::BI_SECTOR, sector);
        m.submit(bio).map(|bio| (bio.offset, bio.end))
    };
    let [direct, buffered] = [1 << 4, 0].map(|flags| {
        let iteration = m.allocate();
        m.set(iteration, f::IOMAP_FLAGS, flags);
        iteration
    });
    begin_direct(&m, file);
    m.fire(Event::MappingBegun, &[direct.address(), 1]);
    // The mapping is filled in after the hook, and a fault on the buffer makes one of its own.
    for (field, value) in
        [(f::IOMAP_ADDRESS, 512 * 80), (f::IOMAP_OFFSET, 1 << 20), (f::IOMAP_LENGTH, 8192)]
    {
        m.set(direct, field, value);
    }
    m.fire(Event::MappingBegun, &[buffered.address(), 1]);
    let at = |offset: u64| Some((offset, offset + 4096));
    assert_eq!([80, 88].map(offset), [at(1 << 20), at((1 << 20) + 4096)]);
    assert_eq!([79, 96].map(offset), [Some((0, 0)); 2]);
}

#[test]
fn a_pinned_bio_is_the_calls_whatever_its_pages_show() {
    let Scene { m, file, .. } = Scene::new();
    let bio = m.bio(READ, &[m.page(m.inode(file), 0, LOCKED)]);
    m.set(bio, f::BI_FLAGS, 1);
    begin_direct(&m, file);
    assert_eq!(owner(&m, bio), Some(Attribution::Call));
}

#[test]
fn a_bio_may_begin_inside_a_large_folio() {
    let Scene { m, file, .. } = Scene::new();
    let folio = m.page(m.inode(file), 16, WRITEBACK);
    // A tail page points to its head, or has a mask that gives it.
    for link in [folio.address() | 1, !(4 * OBJECT - 1) | 1] {
        m.set(folio.byte_add(3 * OBJECT), f::PAGE_HEAD, link);
        let bio = m.bio(WRITE, &[folio.byte_add(OBJECT)]);
        m.set(m.read(bio, f::BI_VECTOR), f::BV_OFFSET, 2 * PAGE);
        m.set(bio, f::BI_DONE, 512);
        let record = m.submit(bio).unwrap();
        assert_eq!((record.offset, record.position), (19 * 4096 + 512, BvecPosition::new(0, 512)));
    }
}

#[test]
fn operations_and_flags_are_translated() {
    let Scene { m, .. } = Scene::new();
    let seen =
        |opf| m.submit(m.bio(opf, &[])).map(|bio| (bio.op, bio.flags.without(BioFlags::BORROWS)));
    let ops = [3, 9, 7, 5].map(|opf| seen(opf).map(|seen| seen.0));
    assert_eq!(ops, [Some(BioOp::Discard), Some(BioOp::WriteZeroes), Some(BioOp::Write), None]);
    for (bit, flag) in [
        (11, BioFlags::SYNC),
        (12, BioFlags::META),
        (15, BioFlags::IDLE),
        (17, BioFlags::FUA),
        (18, BioFlags::PREFLUSH),
        (19, BioFlags::RAHEAD),
        (21, BioFlags::NOWAIT),
        (13, BioFlags::EMPTY),
    ] {
        assert_eq!(seen(WRITE | 1 << bit), Some((BioOp::Write, flag)));
    }
}

#[test]
fn another_device_counts_only_if_the_filesystem_holds_it() {
    let Scene { m, root, file, .. } = Scene::new();
    let superblock = m.superblock(root);
    let fill = |holder| {
        owner(
            &m,
            on_device(
                &m,
                m.bio(READ, &[m.page(m.inode(file), 0, LOCKED)]),
                DevT::new(8, 2),
                holder,
            ),
        )
    };
    assert_eq!(fill(superblock.address()), Some(Attribution::File));
    assert_eq!(fill(m.read(superblock, f::S_FS_INFO).address()), Some(Attribution::File));
    assert_eq!([fill(0), fill(m.read(superblock, f::S_TYPE).address())], [None, None]);

    let btrfs = m.mount(Some(root), m.filesystem(Magic::BTRFS, DevT::new(0, 31)));
    m.watch(btrfs, WatchFlags::TREE);
    let bio = m.bio(READ, &[m.page(m.inode(m.create(btrfs, "file")), 0, LOCKED)]);
    let kind = m.read(m.superblock(btrfs), f::S_TYPE).address();
    assert_eq!(owner(&m, on_device(&m, bio, DevT::new(8, 3), kind)), Some(Attribution::File));
}

#[test]
fn a_loop_devices_read_into_the_cache_above_it_is_the_direct_calls() {
    let Scene { m, root, file, .. } = Scene::new();
    let above = m.mount(Some(root), m.filesystem(Magic::EXT, DevT::new(7, 0)));
    begin_direct(&m, file);
    let bio = m.bio(READ, &[m.page(m.inode(m.create(above, "inner")), 0, LOCKED)]);
    assert_eq!(owner(&m, bio), Some(Attribution::Call));
}

#[test]
fn a_device_that_is_watched_whole_has_the_bios_that_are_nobody_elses() {
    let Scene { m, root, file, other, .. } = Scene::new();
    let node = m.mknod(root, "sda1", FileMode::BLOCK_DEVICE);
    m.set(m.inode(node), f::I_RDEV, DISK);
    let fill = |name| m.bio(READ, &[m.page(m.inode(name), 0, LOCKED)]);
    assert_eq!(m.command(Command::WatchDevices(m.open(node))), 1);
    assert_eq!(owner(&m, fill(file)), Some(Attribution::File));
    assert_eq!(owner(&m, fill(other)), Some(Attribution::Device));
    assert_eq!(owner(&m, on_device(&m, fill(other), DevT::new(8, 2), 0)), None);
}

#[test]
fn reads_of_compressed_data_are_opaque() {
    let Scene { m, file, .. } = Scene::on(Machine::new(Options::RECORD), Magic::EROFS);
    let seen = |bio| m.submit(bio).map(|bio| (bio.attribution, bio.flags, bio.end));
    assert_eq!(
        seen(m.bio(READ, &[m.allocate()])),
        Some((Attribution::Filesystem, BioFlags::OPAQUE, 0))
    );
    assert_eq!(seen(m.bio(READ, &[anonymous_page(&m)])), None);
    let bio = m.bio(READ, &[m.page(m.inode(file), 0, LOCKED)]);
    assert_eq!(seen(bio), Some((Attribution::File, BioFlags::EMPTY, 4096)));
    m.set(bio, f::BI_PRIVATE, m.allocate());
    assert_eq!(seen(bio), Some((Attribution::File, BioFlags::OPAQUE, 0)));
}

#[test]
fn writeback_of_a_file_without_a_dentry_is_left_to_user_space() {
    let Scene { m, other, .. } = Scene::new();
    m.set(m.inode(other), f::I_ALIASES, Ptr::NULL);
    let record = m.submit(m.bio(WRITE, &[m.page(m.inode(other), 0, WRITEBACK)]));
    assert_eq!(record.map(|bio| bio.file), Some(m.key(other)));
}

#[test]
fn a_bio_does_not_keep_a_later_call_from_being_watched() {
    let Scene { m, other, .. } =
        Scene::on(Machine::new(Options::RECORD | Options::ANY_FILE), Magic::EXT);
    let writeback = || owner(&m, m.bio(WRITE, &[m.page(m.inode(other), 0, WRITEBACK)]));
    assert_eq!((writeback(), m.sees(other), writeback()), (None, true, Some(Attribution::File)));
}

#[test]
fn the_file_tree_gets_no_bio_of_the_filesystems_own() {
    let Scene { m, file, .. } = Scene::on(Machine::new(Options::EMPTY), Magic::EXT);
    m.watch(file, WatchFlags::WATCHED);
    let fill = |opf| owner(&m, m.bio(opf, &[m.page(m.inode(file), 0, LOCKED)]));
    assert_eq!([fill(READ), fill(READ | META)], [Some(Attribution::File), None]);
}
