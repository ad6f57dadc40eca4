//! What each process has mapped, as of the sample that is being unwound.

use super::{
    binary::Binary,
    changes::{Change, Region},
};
use iotracer_capture::monotonic_ns;
use rustc_hash::FxHashMap;
use std::{
    cell::OnceCell,
    collections::{BTreeMap, VecDeque},
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    rc::Rc,
};

/// So many processes are remembered after their first thread has exited, as others may go on.
const MAX_EXITED: usize = 1 << 10;
/// `/proc/PID/maps` is not read again for so long.
const REREAD_NS: u64 = 1_000_000_000;
/// How many of a process's ancestors are asked for its files.
const MAX_ANCESTORS: usize = 8;

/// A region, which a process shares with those that it forks.
pub(super) struct Mapping {
    pub region: Region,
    /// A time at which it was there.
    pub time_ns: u64,
    /// What is in its file, once that has been looked for.
    pub binary: OnceCell<Option<Rc<Binary>>>,
}

#[derive(Default)]
struct Process {
    parent: Option<u32>,
    /// By their ends. Nothing reports an unmapping, so a mapping stays until another overlaps it.
    mappings: BTreeMap<u64, Rc<Mapping>>,
    /// When `/proc/PID/maps` was last read.
    read_ns: Option<u64>,
    has_exited: bool,
}

#[derive(Default)]
pub(super) struct AddressSpaces {
    processes: FxHashMap<u32, Process>,
    exited: VecDeque<u32>,
}

impl Process {
    fn map(&mut self, time_ns: u64, region: Region) {
        let std::ops::Range { start, end } = region.addresses;
        while let Some((&key, old)) = self.mappings.range(start.saturating_add(1)..).next()
            && old.region.addresses.start < end
        {
            // `mprotect` reports a part of a mapping anew.
            if old.region.has(&region) {
                return;
            }
            self.mappings.remove(&key);
        }
        self.mappings.insert(end, Rc::new(Mapping { region, time_ns, binary: OnceCell::new() }));
    }

    fn find(&self, address: u64) -> Option<Rc<Mapping>> {
        let (_, mapping) = self.mappings.range(address.saturating_add(1)..).next()?;
        mapping.region.addresses.contains(&address).then(|| mapping.clone())
    }
}

impl Region {
    /// Whether `part` is less than all of this.
    fn has(&self, part: &Self) -> bool {
        let origin = |it: &Self| (it.inode, it.addresses.start.wrapping_sub(it.offset));
        let (own, other) = (&self.addresses, &part.addresses);
        origin(self) == origin(part)
            && own != other
            && own.start <= other.start
            && other.end <= own.end
    }

    /// Reads a line of `/proc/PID/maps`, if it is of executable memory.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (addresses, permissions, offset, _, inode) =
            (text()?, text()?, text()?, text()?, text()?);
        let (start, end) = addresses.split_once('-').filter(|_| permissions.contains('x'))?;
        let hexadecimal = |digits| u64::from_str_radix(digits, 16).ok();
        Some(Self {
            addresses: hexadecimal(start)?..hexadecimal(end)?,
            offset: hexadecimal(offset)?,
            inode: inode.parse().ok()?,
            path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    }
}

impl AddressSpaces {
    pub(super) fn apply(&mut self, time_ns: u64, change: Change) {
        match change {
            Change::Forked { pid, parent } => {
                let mappings = self.processes.get(&parent).map(|it| it.mappings.clone());
                let (parent, mappings) = (Some(parent), mappings.unwrap_or_default());
                self.processes.insert(pid, Process { parent, mappings, ..Process::default() });
            }
            Change::Executed { pid } => self.processes.entry(pid).or_default().mappings.clear(),
            Change::Mapped { pid, region } => {
                self.processes.entry(pid).or_default().map(time_ns, region);
            }
            Change::Exited { pid } => self.note_exit(pid),
            Change::Lost => *self = Self::default(),
        }
    }

    fn note_exit(&mut self, pid: u32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.has_exited = true;
        self.exited.push_back(pid);
        if self.exited.len() > MAX_EXITED
            && let Some(oldest) = self.exited.pop_front()
            && self.processes.get(&oldest).is_some_and(|process| process.has_exited)
        {
            self.processes.remove(&oldest);
        }
    }

    /// Adds what a process has mapped now, where nothing else is known.
    pub(super) fn read(&mut self, pid: u32) {
        let is_new = !self.processes.contains_key(&pid);
        let (process, now_ns) = (self.processes.entry(pid).or_default(), monotonic_ns());
        if process.read_ns.is_some_and(|read_ns| now_ns < read_ns + REREAD_NS) {
            return;
        }
        process.read_ns = Some(now_ns);
        let Ok(maps) = fs::read(format!("/proc/{pid}/maps")) else {
            return if is_new {
                self.note_exit(pid);
            };
        };
        for region in maps.split(|&byte| byte == b'\n').filter_map(Region::parse) {
            if process.find(region.addresses.start).is_none() {
                process.map(now_ns, region);
            }
        }
    }

    /// What a process has at an address.
    pub(super) fn find(&mut self, pid: u32, address: u64) -> Option<Rc<Mapping>> {
        let find = |all: &Self| all.processes.get(&pid)?.find(address);
        find(self).or_else(|| {
            self.read(pid);
            find(self)
        })
    }

    /// A process and its nearest ancestors, which are likely to see the same files.
    pub(super) fn lineage(&self, pid: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(pid), |pid| self.processes.get(pid)?.parent)
            .take(1 + MAX_ANCESTORS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No process has such an id.
    const PID: u32 = 1 << 30;

    fn map(all: &mut AddressSpaces, pid: u32, addresses: std::ops::Range<u64>, inode: u64) {
        let region = Region { offset: addresses.start, addresses, inode, ..Region::default() };
        all.apply(0, Change::Mapped { pid, region });
    }

    fn inodes<const N: usize>(all: &mut AddressSpaces, pid: u32, addresses: [u64; N]) -> [u64; N] {
        addresses.map(|address| all.find(pid, address).map_or(0, |it| it.region.inode))
    }

    #[test]
    fn a_child_has_its_parents_mappings_until_it_executes() {
        let all = &mut AddressSpaces::default();
        map(all, PID, 10..20, 1);
        all.apply(0, Change::Forked { pid: PID + 1, parent: PID });
        all.apply(0, Change::Exited { pid: PID + 1 });
        assert_eq!(inodes(all, PID + 1, [9, 10, 19, 20]), [0, 1, 1, 0]);
        all.apply(0, Change::Executed { pid: PID + 1 });
        assert_eq!((inodes(all, PID + 1, [10]), inodes(all, PID, [10])), ([0], [1]));
        assert_eq!(Vec::from_iter(all.lineage(PID + 1)), [PID + 1, PID]);
    }

    #[test]
    fn a_mapping_replaces_those_that_it_overlaps_unless_it_is_part_of_one() {
        let all = &mut AddressSpaces::default();
        for (addresses, inode) in [(10..20, 1), (20..30, 2), (30..40, 3), (25..31, 4), (12..14, 1)]
        {
            map(all, PID, addresses, inode);
        }
        assert_eq!(inodes(all, PID, [10, 19, 20, 25, 35]), [1, 1, 0, 4, 0]);
    }

    #[test]
    fn a_path_in_the_maps_can_have_spaces() {
        let region = Region::parse(b"1000-3000 r-xp 00002000 fe:00 17      /a b").unwrap();
        let path = "/a b".into();
        assert_eq!(region, Region { addresses: 0x1000..0x3000, offset: 0x2000, inode: 17, path });
        assert_eq!(Region::parse(b"1000-3000 rw-p 00002000 fe:00 17      /a"), None);
    }
}
