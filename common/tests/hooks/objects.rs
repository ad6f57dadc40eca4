//! Filesystems, files and bios in a machine's memory, and what the kernel does with them.

use crate::machine::{Machine, OBJECT};
use iotracer_common::{
    abi::{
        CallKind, Command, DevT, FileKey, FileMode, Magic, Options, Record, WatchFlags, WatchKey,
    },
    hooks::{Memory, Ptr, calls::Pending, layout as f, probes::Event, types::*},
};

pub(crate) const DISK: DevT = DevT::new(8, 1);
pub(crate) const PAGE: u32 = 4096;

// The bits that the machine's layout has.
pub(crate) const LOCKED: u64 = 1;
pub(crate) const WRITEBACK: u64 = 1 << 1;
pub(crate) const UP_TO_DATE: u64 = 1 << 3;
pub(crate) const READ: u32 = 0;
pub(crate) const WRITE: u32 = 1;
pub(crate) const SYNC: u32 = 1 << 11;
pub(crate) const META: u32 = 1 << 12;
pub(crate) const IDLE: u32 = 1 << 15;

/// A `struct path`.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    pub(crate) mount: Ptr<VfsMount>,
    pub(crate) dentry: Ptr<Dentry>,
}

/// A recording of `/data` on a disk, with the file `/data/file` and the file `/other` beside it.
pub(crate) struct Scene {
    pub(crate) m: Machine,
    pub(crate) root: Name,
    pub(crate) data: Name,
    pub(crate) file: Name,
    pub(crate) other: Name,
}

impl Scene {
    pub(crate) fn new() -> Self {
        Self::on(Machine::new(Options::RECORD), Magic::EXT)
    }

    pub(crate) fn with_metadata() -> Self {
        Self::on(Machine::new(Options::RECORD | Options::METADATA), Magic::EXT)
    }

    pub(crate) fn on(m: Machine, magic: Magic) -> Self {
        let root = m.mount(None, m.filesystem(magic, DISK));
        let data = m.mkdir(root, "data");
        let (file, other) = (m.create(data, "file"), m.create(root, "other"));
        m.watch(data, WatchFlags::TREE);
        Self { m, root, data, file, other }
    }
}

impl Machine {
    /// Gives its root.
    pub(crate) fn filesystem(&self, magic: Magic, device: DevT) -> Ptr<Dentry> {
        let superblock = self.allocate();
        self.set(superblock, f::S_MAGIC, magic);
        self.set(superblock, f::S_DEV, device);
        self.set(superblock, f::S_TYPE, Ptr::new(u64::from(magic.0) << 8));
        self.set(superblock, f::S_FS_INFO, self.allocate());
        let root = self.dentry(superblock, "/");
        self.set(root, f::D_PARENT, root);
        self.set(superblock, f::S_ROOT, root);
        self.instantiate(root, self.new_inode(superblock, FileMode::DIRECTORY));
        root
    }

    /// Mounts `root` on a directory, or on the rootfs of a new namespace.
    pub(crate) fn mount(&self, on: Option<Name>, root: Ptr<Dentry>) -> Name {
        let rootfs = || self.attach(None, self.filesystem(Magic(0x8584_58f6), DevT::new(0, 2)));
        self.attach(Some(on.unwrap_or_else(rootfs)), root)
    }

    /// Mounts `root` on a directory, or on nothing.
    pub(crate) fn attach(&self, on: Option<Name>, root: Ptr<Dentry>) -> Name {
        let (outer, within) = (self.allocate_array::<Mount>(2), self.offset(f::MOUNT_VFSMOUNT));
        self.set(outer, f::MOUNT_PARENT, on.map_or(outer, |on| on.mount.container(within)));
        self.set(outer, f::MOUNT_POINT, on.map_or(root, |on| on.dentry));
        self.set(outer.byte_add(within), f::MNT_ROOT, root);
        Name { mount: outer.byte_add(within), dentry: root }
    }

    fn dentry(&self, superblock: Ptr<SuperBlock>, name: &str) -> Ptr<Dentry> {
        let (dentry, text) = (self.allocate(), self.allocate());
        // What follows a name in memory is not always 0.
        self.write(text.address(), format!("{name}\0{:x}", text.address()).as_bytes());
        self.set(dentry, f::D_NAME, text);
        self.set(dentry, f::D_LENGTH, name.len() as u32);
        self.set(dentry, f::D_SB, superblock);
        dentry
    }

    pub(crate) fn new_inode(&self, superblock: Ptr<SuperBlock>, mode: FileMode) -> Ptr<Inode> {
        // Its mapping comes after it.
        let inode = self.allocate_array::<Inode>(2);
        self.set(inode, f::I_SB, superblock);
        self.set(inode, f::I_MODE, mode);
        self.set(inode, f::I_INO, (inode.address() / OBJECT) & 0xffff);
        self.set(inode, f::I_GENERATION, 5);
        self.set(inode, f::I_SIZE, 1 << 20);
        self.set(inode, f::I_FOP, Ptr::new(0xf0f0));
        self.set(mapping(inode), f::MAPPING_HOST, inode);
        inode
    }

    pub(crate) fn instantiate(&self, dentry: Ptr<Dentry>, inode: Ptr<Inode>) {
        self.set(dentry, f::D_INODE, inode);
        self.set(dentry, f::D_NEXT_ALIAS, self.read(inode, f::I_ALIASES));
        self.set(inode, f::I_ALIASES, dentry.byte_add(self.offset(f::D_NEXT_ALIAS)));
        self.set(inode, f::I_NLINK, self.read(inode, f::I_NLINK) + 1);
    }

    /// A name that no file has.
    pub(crate) fn lookup(&self, directory: Name, name: &str) -> Name {
        let dentry = self.dentry(self.superblock(directory), name);
        self.set(dentry, f::D_PARENT, directory.dentry);
        Name { dentry, ..directory }
    }

    pub(crate) fn mknod(&self, directory: Name, name: &str, mode: FileMode) -> Name {
        let made = self.lookup(directory, name);
        self.instantiate(made.dentry, self.new_inode(self.superblock(directory), mode));
        made
    }

    pub(crate) fn create(&self, directory: Name, name: &str) -> Name {
        self.mknod(directory, name, FileMode(0o100_644))
    }

    pub(crate) fn mkdir(&self, directory: Name, name: &str) -> Name {
        self.mknod(directory, name, FileMode(0o040_755))
    }

    pub(crate) fn superblock(&self, name: Name) -> Ptr<SuperBlock> {
        self.read(name.dentry, f::D_SB)
    }

    pub(crate) fn inode(&self, name: Name) -> Ptr<Inode> {
        self.read(name.dentry, f::D_INODE)
    }

    /// Makes a `struct file`, without any hook.
    pub(crate) fn open(&self, name: Name) -> Ptr<File> {
        let file = self.allocate();
        self.set(file, f::F_MOUNT, name.mount);
        self.set(file, f::F_DENTRY, name.dentry);
        self.set(file, f::F_INODE, self.inode(name));
        self.set(file, f::F_MAPPING, mapping(self.inode(name)));
        file
    }

    pub(crate) fn key(&self, name: Name) -> FileKey {
        FileKey(self.command(Command::FileKey(self.open(name))))
    }

    pub(crate) fn watch(&self, name: Name, flags: WatchFlags) {
        assert_eq!(self.command(Command::WatchDevices(self.open(name))), 1);
        assert_eq!(self.command(Command::SetFlags(self.key(name).into(), flags)), 1);
    }

    pub(crate) fn follow_process(&self, tgid: u32) {
        self.command(Command::SetFlags(WatchKey::process(tgid), WatchFlags::WATCHED));
    }

    /// For the page at offset 8192.
    pub(crate) fn kiocb(&self, file: Ptr<File>, flags: IocbFlags) -> Ptr<Kiocb> {
        let kiocb = self.allocate();
        self.set(kiocb, f::KI_FILE, file);
        self.set(kiocb, f::KI_FLAGS, flags);
        self.set(kiocb, f::KI_POS, 8192);
        kiocb
    }

    pub(crate) fn transfer(&self, kind: CallKind, kiocb: Ptr<Kiocb>) -> Option<Pending> {
        let iter = self.allocate();
        self.set(iter, f::ITER_COUNT, PAGE.into());
        self.enter(kind, &[kiocb.address(), iter.address()])
    }

    pub(crate) fn read_file(&self, file: Ptr<File>) -> Option<Pending> {
        self.transfer(CallKind::Read, self.kiocb(file, IocbFlags::EMPTY))
    }

    /// Whether a read by that name is recorded. It empties the ring.
    pub(crate) fn sees(&self, name: Name) -> bool {
        let is_pending = self.read_file(self.open(name)).is_some();
        let has_begun = matches!(self.records().last(), Some(Record::Begin(_)));
        assert_eq!(is_pending, has_begun);
        has_begun
    }

    /// A page of an inode's page cache.
    pub(crate) fn page(&self, inode: Ptr<Inode>, index: u64, flags: u64) -> Ptr<Page> {
        let page = self.allocate_array(4);
        self.set(page, f::PAGE_MAPPING, mapping(inode));
        self.set(page, f::PAGE_INDEX, index);
        self.set(page, f::PAGE_FLAGS, flags);
        page
    }

    /// A bio for sector 2048 of [`DISK`], with a vector of its own.
    pub(crate) fn bio(&self, opf: u32, pages: &[Ptr<Page>]) -> Ptr<Bio> {
        let (bio, device, count) = (self.allocate(), self.allocate(), pages.len() as u16);
        let vector = self.allocate_array(u64::from(count) + 1);
        for (&page, index) in pages.iter().zip(0..) {
            self.set(vector.byte_add(index * OBJECT), f::BV_PAGE, page);
            self.set(vector.byte_add(index * OBJECT), f::BV_LENGTH, PAGE);
        }
        self.set(device, f::BD_DEV, DISK);
        self.set(bio, f::BI_DEVICE, device);
        self.set(bio, f::BI_OPF, opf);
        self.set(bio, f::BI_SECTOR, 2048);
        self.set(bio, f::BI_SIZE, u32::from(count) * PAGE);
        self.set(bio, f::BI_VECTOR, vector);
        self.set(bio, f::BI_COUNT, count);
        self.set(bio, f::BI_CAPACITY, count);
        self.set(bio, f::BI_REMAINING, 1);
        bio
    }

    /// Submits a bio, and gives its record if it gets one. It empties the ring.
    pub(crate) fn submit(&self, bio: Ptr<Bio>) -> Option<iotracer_common::abi::Bio> {
        self.fire(Event::BioSubmitted, &[bio.address()]);
        crate::machine::only!(self, Bio).pop()
    }
}

pub(crate) fn mapping(inode: Ptr<Inode>) -> Ptr<AddressSpace> {
    inode.byte_add(OBJECT)
}

/// The paths that records spell: `mounts PATH` through mounts, and `file PATH` in a filesystem.
pub(crate) fn paths(records: &[Record]) -> Vec<String> {
    let (mut paths, mut components, mut count) = (Vec::new(), vec![String::new()], 0);
    for record in records {
        let (label, names) = match *record {
            Record::Name(name) => {
                assert_eq!(name.index, count);
                let bytes = name.bytes.map(u64::to_le_bytes);
                let text = bytes.as_flattened().iter().take(name.rest as usize);
                components.last_mut().unwrap().extend(text.map(|&byte| char::from(byte)));
                components.extend((name.rest <= 32).then(String::new));
                count += 1;
                continue;
            }
            Record::MountPath(path) => ("mounts", path.names),
            Record::File(file) => ("file", file.names),
            _ => continue,
        };
        assert_eq!(names, std::mem::take(&mut count));
        let names = std::mem::replace(&mut components, vec![String::new()]).into_iter().rev();
        let names: Vec<_> = names.filter(|name| !matches!(&name[..], "" | "/")).collect();
        paths.push(format!("{label} /{}", names.join("/")));
    }
    paths
}
