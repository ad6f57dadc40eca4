//! The tree's directories and files, as FUSE asks for them.

use super::{
    registry::{Registry, State},
    watch::{Events, Serial},
};
use fuser::{
    BsdFileFlags, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation,
    INodeNo, LockOwner, OpenAccMode, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEmpty,
    ReplyEntry, ReplyOpen, ReplyWrite, Request, TimeOrNow, WriteFlags,
};
use iotracer_common::{
    escape::Escaped,
    tree::{
        command::{CommandError, LogCommand, RootCommand},
        event::Event,
        log::Stats,
        names,
        snapshot::{Snapshot, Stream},
        text,
    },
};
use rustc_hash::FxHashMap;
use std::{
    convert::Infallible,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, SystemTime},
};

/// The kernel may cache nothing, because watches come and go without it.
const TTL: Duration = Duration::ZERO;

pub(super) struct Tree {
    registry: Arc<Registry>,
    /// The last handle, and the state of each that is open for reading.
    readers: Mutex<(u64, FxHashMap<u64, Reader>)>,
    started: SystemTime,
}

/// A directory or a file. The root and its `control` are those of watch 0.
#[derive(Clone, Copy)]
struct Node(Serial, Part);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Directory = 1,
    Control,
    Log,
    Paths,
    Stats,
    Stream,
}

const FILES: [(&str, Part); 5] = [
    ("control", Part::Control),
    ("log", Part::Log),
    ("paths", Part::Paths),
    ("stats", Part::Stats),
    ("stream", Part::Stream),
];

enum Reader {
    /// The text of a short file, which is made anew by each read from its start.
    Page(Vec<u8>),
    Log(Snapshot<Events>),
    Stream(Stream),
}

impl Node {
    fn of(INodeNo(number): INodeNo) -> Self {
        let file = FILES.iter().find(|&&(_, part)| part as u64 == number & 7);
        Self(number >> 3, file.map_or(Part::Directory, |&(_, part)| part))
    }

    fn number(self) -> INodeNo {
        INodeNo(self.0 << 3 | self.1 as u64)
    }

    fn kind(self) -> FileType {
        if self.1 == Part::Directory { FileType::Directory } else { FileType::RegularFile }
    }

    /// The files in this directory, unless it is gone.
    fn files(self, state: &State) -> &'static [(&'static str, Part)] {
        match self.0 {
            0 => &FILES[..1],
            serial if state.watches.by_serial.contains_key(&serial) => &FILES,
            _ => &[],
        }
    }

    fn render(self, state: &State) -> Result<Vec<u8>, Errno> {
        let mut page = Vec::new();
        if self.0 == 0 {
            for watch in state.watches.by_serial.values() {
                let paths = watch.names.iter().map(|name| &name.path[..]);
                let Ok(()) = names::list::<Infallible>(&watch.id, paths, |piece| {
                    page.extend(piece);
                    Ok(())
                });
            }
            return Ok(page);
        }
        let watch = state.watches.by_serial.get(&self.0).ok_or(Errno::EIO)?;
        let ((device, inode), status) = (watch.identity, watch.log.status());
        let text = match self.1 {
            Part::Paths => watch.names.iter().map(|n| format!("{}\n", Escaped(&n.path))).collect(),
            Part::Stats => {
                let device = (libc::major(device), libc::minor(device));
                let (missed, present) = (state.now().missed, state.is_present(watch.key));
                Stats { status, missed, device, inode, present }.to_string()
            }
            _ => status.to_string(),
        };
        Ok(text.into_bytes())
    }
}

fn errno(error: nix::Error) -> Errno {
    Errno::from_i32(error as i32)
}

fn refused(error: CommandError) -> Errno {
    Errno::from_i32(error.errno())
}

fn reply_to_write(reply: ReplyWrite, length: usize, outcome: Result<(), Errno>) {
    match outcome {
        Ok(()) => reply.written(length as u32),
        Err(errno) => reply.error(errno),
    }
}

impl Tree {
    pub(super) fn new(registry: Arc<Registry>) -> Self {
        Self { registry, readers: Mutex::default(), started: SystemTime::now() }
    }

    fn readers(&self) -> MutexGuard<'_, (u64, FxHashMap<u64, Reader>)> {
        self.readers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn attributes(&self, node: Node) -> FileAttr {
        let perm = match node.1 {
            Part::Directory => 0o500,
            Part::Control => 0o600,
            _ => 0o400,
        };
        FileAttr {
            ino: node.number(),
            size: 0,
            blocks: 0,
            atime: self.started,
            mtime: self.started,
            ctime: self.started,
            crtime: self.started,
            kind: node.kind(),
            perm,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 64 << 10,
            flags: 0,
        }
    }

    fn open_node(&self, Node(serial, part): Node, mode: OpenAccMode) -> Result<u64, Errno> {
        // The mode does not stop root.
        if mode != OpenAccMode::O_RDONLY && part != Part::Control {
            return Err(Errno::EACCES);
        }
        let reader = if matches!(part, Part::Log | Part::Stream) {
            let state = self.registry.current();
            let watch = state.watches.by_serial.get(&serial).ok_or(Errno::ENOENT)?;
            match part {
                Part::Log => Reader::Log(watch.snapshot().map_err(errno)?),
                _ => Reader::Stream(Stream::new(&watch.log.status())),
            }
        } else {
            Reader::Page(Vec::new())
        };
        let (last, readers) = &mut *self.readers();
        *last += 1;
        readers.insert(*last, reader);
        Ok(*last)
    }

    fn read_node(
        &self,
        node: Node,
        handle: u64,
        offset: u64,
        into: &mut [u8],
    ) -> Result<usize, Errno> {
        let state = self.registry.current();
        let watch = state.watches.by_serial.get(&node.0).ok_or(Errno::EIO);
        match self.readers().1.get_mut(&handle).ok_or(Errno::EBADF)? {
            Reader::Page(page) => {
                if offset == 0 || page.is_empty() || (node.0 != 0 && watch.is_err()) {
                    *page = node.render(&state)?;
                }
                Ok(text::read_at(page, offset, into))
            }
            Reader::Log(snapshot) => {
                watch?;
                // The rings go on being read while this is formatted.
                drop(state);
                Ok(snapshot.read_at(offset, into))
            }
            Reader::Stream(_) if into.len() < Event::LINE_BYTES => Err(Errno::EINVAL),
            Reader::Stream(stream) => {
                let log = &watch?.log;
                Ok(Stream::read(into, || stream.next(log)))
            }
        }
    }

    fn command_log(&self, serial: Serial, written: &[u8]) -> Result<(), Errno> {
        let command = LogCommand::parse(written).map_err(refused)?;
        let mut state = self.registry.current();
        state.catch_up();
        let now = state.now();
        state.watches.by_serial.get_mut(&serial).ok_or(Errno::EIO)?.log.apply(command, now);
        Ok(())
    }
}

impl Filesystem for Tree {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let (parent, state) = (Node::of(parent), self.registry.lock());
        let file = parent.files(&state).iter().find(|(known, _)| name == *known);
        let watch = state.watches.by_id.get(name.as_bytes()).filter(|_| parent.0 == 0);
        let node = match (file, watch) {
            (Some(&(_, part)), _) => Node(parent.0, part),
            (None, Some(&serial)) => Node(serial, Part::Directory),
            (None, None) => return reply.error(Errno::ENOENT),
        };
        reply.entry(&TTL, &self.attributes(node), Generation(0));
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&TTL, &self.attributes(Node::of(node)));
    }

    /// `echo ... > control` truncates first.
    fn setattr(
        &self,
        _: &Request,
        node: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        _size: Option<u64>,
        _atime: Option<TimeOrNow>,
        _mtime: Option<TimeOrNow>,
        _ctime: Option<SystemTime>,
        _: Option<FileHandle>,
        _crtime: Option<SystemTime>,
        _chgtime: Option<SystemTime>,
        _bkuptime: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _kill_suid_gid: bool,
        reply: ReplyAttr,
    ) {
        match mode.or(uid).or(gid) {
            Some(_) => reply.error(Errno::EPERM),
            None => reply.attr(&TTL, &self.attributes(Node::of(node))),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        directory: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let (directory, state) = (Node::of(directory), self.registry.lock());
        let dots = [(".", directory), ("..", Node(0, Part::Directory))];
        let files = directory.files(&state).iter().map(|&(n, part)| (n, Node(directory.0, part)));
        let fixed = dots.into_iter().chain(files).map(|(name, node)| (name.as_bytes(), node));
        // A watch's place in the list is its inode number, so that it stays when others go.
        let watches = state.watches.by_serial.range(offset >> 3..).filter(|_| directory.0 == 0);
        let watches = watches.map(|(&serial, watch)| {
            let node = Node(serial, Part::Directory);
            (node.number().0, (watch.id.as_bytes(), node))
        });
        for (place, (name, node)) in (1..).zip(fixed).chain(watches) {
            if place > offset
                && reply.add(node.number(), place, node.kind(), OsStr::from_bytes(name))
            {
                break;
            }
        }
        reply.ok();
    }

    fn open(&self, _: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        match self.open_node(Node::of(node), flags.acc_mode()) {
            Ok(handle) => reply.opened(FileHandle(handle), FopenFlags::FOPEN_DIRECT_IO),
            Err(errno) => reply.error(errno),
        }
    }

    fn read(
        &self,
        _: &Request,
        node: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut buffer = vec![0; size as usize];
        match self.read_node(Node::of(node), handle.0, offset, &mut buffer) {
            Ok(length) => reply.data(&buffer[..length]),
            Err(errno) => reply.error(errno),
        }
    }

    fn write(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        _offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let Node(serial, _) = Node::of(node);
        if serial != 0 {
            return reply_to_write(reply, data.len(), self.command_log(serial, data));
        }
        // A path can hang, on a dead server for instance, and the logs must stay readable.
        let (registry, writer, data) = (self.registry.clone(), request.pid(), data.to_vec());
        thread::spawn(move || {
            let command = RootCommand::parse(&data).map_err(refused);
            let outcome = command.and_then(|c| registry.command(writer, c).map_err(errno));
            reply_to_write(reply, data.len(), outcome);
        });
    }

    fn flush(&self, _: &Request, _: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        reply.ok();
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _flush: bool,
        reply: ReplyEmpty,
    ) {
        self.readers().1.remove(&handle.0);
        reply.ok();
    }
}
