//! What unwinding needs of a program or library: its unwind tables, its symbols and its lines.
//!
//! All is read at once, because an open file would make an unmount fail. Addresses are those that the
//! file states.

use super::files::Roots;
use addr2line::Context;
use framehop::{
    ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder,
    x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64},
};
use gimli::{Dwarf, EndianRcSlice, LittleEndian, SectionId};
use object::{
    Architecture, Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache,
    SymbolKind, read::elf::ElfFile64,
};
use rustc_hash::FxHashMap;
use std::{
    cell::RefCell, ffi::OsStr, fs::File, io::Read, ops::Range, os::unix::ffi::OsStrExt, path::Path,
    rc::Rc,
};

/// A file with a larger section, unpacked, is taken not to have it.
const MAX_SECTION_BYTES: u64 = 512 << 20;
/// Code so near to the entry point has no caller, though it may have no table that says so.
const ENTRY_BYTES: u64 = 80;
/// How the names of the C library's files begin.
const C_LIBRARY: [&str; 5] = ["libc.so", "libc-2.", "libpthread", "ld-linux", "ld-musl"];
/// What is inlined or linked from there is a language's own library, and no line of the program's.
const STANDARD_SOURCES: [&str; 3] = ["/usr/include/", "/rustc/", "/usr/src/rustc-"];

type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;
type Bytes = EndianRcSlice<LittleEndian>;

/// What is at an address.
pub(super) struct Place {
    /// Its function, and then each that is inlined there, joined by `;`.
    pub functions: String,
    /// Its `file:line`, unless that is in a standard library.
    pub source: Option<String>,
}

/// What unwinding a frame comes to.
pub(super) enum Step {
    Caller(FrameAddress),
    /// It is the outermost.
    End,
    Cut,
}

pub(super) struct Binary {
    /// The last part of its path.
    name: String,
    /// The offsets of each segment, and the address of the first.
    segments: Vec<(Range<u64>, u64)>,
    entry: u64,
    tables: UnwinderX86_64<Vec<u8>>,
    rules: RefCell<CacheX86_64>,
    /// In order of address.
    symbols: Vec<(Range<u64>, Box<str>)>,
    lines: Option<Context<Bytes>>,
    places: RefCell<FxHashMap<u64, Rc<Place>>>,
    /// About how much memory it takes.
    pub bytes: u64,
}

fn section(elf: &Elf<'_>, name: &str) -> Option<Vec<u8>> {
    let data = elf.section_by_name(name)?.compressed_data().ok()?;
    let data = Some(data).filter(|data| data.uncompressed_size <= MAX_SECTION_BYTES)?;
    Some(data.decompress().ok()?.into_owned()).filter(|bytes| !bytes.is_empty())
}

/// The sections that name functions and lines. Adds their size to `bytes`.
fn dwarf(elf: &Elf<'_>, bytes: &mut u64) -> Option<Dwarf<Bytes>> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
    let load = |id: SectionId| {
        let is_wanted =
            ![DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes].contains(&id);
        let data = is_wanted.then(|| section(elf, id.name())).flatten().unwrap_or_default();
        *bytes += data.len() as u64;
        Ok::<_, ()>(Bytes::new(data.into(), LittleEndian))
    };
    Dwarf::load(load).ok()
}

fn has_build_id(data: &ReadCache<File>, id: &[u8]) -> bool {
    Elf::parse(data).is_ok_and(|elf| elf.build_id() == Ok(Some(id)))
}

fn checksum(mut file: &File) -> Option<u32> {
    let mut bytes = Vec::new();
    file.by_ref().take(MAX_SECTION_BYTES).read_to_end(&mut bytes).ok()?;
    Some(crc32fast::hash(&bytes))
}

/// The separate debug file of the binary at `path`, which must be of the very same build.
fn debug_file(elf: &Elf<'_>, path: &Path, roots: &Roots) -> Option<ReadCache<File>> {
    let (id, link) = (elf.build_id().ok()?, elf.gnu_debuglink().ok()?);
    let name = link.map(|link| Path::new(OsStr::from_bytes(link.0)));
    let files = roots.debug_files(path, id, name);
    let files = files.filter(|file| id.is_some() || checksum(file) == link.map(|link| link.1));
    files.map(ReadCache::new).find(|data| id.is_none_or(|id| has_build_id(data, id)))
}

/// With what `dwz` has moved to a file that several share.
fn lines(elf: &Elf<'_>, path: &Path, roots: &Roots, bytes: &mut u64) -> Option<Context<Bytes>> {
    elf.section_by_name(".debug_info")?;
    let mut own = dwarf(elf, bytes)?;
    if let Ok(Some((link, id))) = elf.gnu_debugaltlink() {
        let files = roots.debug_files(path, Some(id), Some(OsStr::from_bytes(link).as_ref()));
        let data = files.map(ReadCache::new).find(|data| has_build_id(data, id))?;
        own.set_sup(dwarf(&Elf::parse(&data).ok()?, bytes)?);
    }
    Context::from_dwarf(own).ok()
}

fn tables(elf: &Elf<'_>, debug: &Elf<'_>, bytes: &mut u64) -> UnwinderX86_64<Vec<u8>> {
    let range = |name| {
        elf.section_by_name(name).map(|it| it.address()..it.address().saturating_add(it.size()))
    };
    let sections = ExplicitModuleSectionInfo {
        text_svma: range(".text"),
        got_svma: range(".got"),
        eh_frame_svma: range(".eh_frame"),
        eh_frame: section(elf, ".eh_frame"),
        eh_frame_hdr_svma: range(".eh_frame_hdr"),
        eh_frame_hdr: section(elf, ".eh_frame_hdr"),
        debug_frame: section(debug, ".debug_frame"),
        ..ExplicitModuleSectionInfo::default()
    };
    *bytes += [&sections.eh_frame, &sections.debug_frame]
        .into_iter()
        .flatten()
        .map(|it| it.len() as u64)
        .sum::<u64>();
    let mut tables = UnwinderX86_64::new();
    tables.add_module(Module::new(String::new(), 0..u64::MAX, 0, sections));
    tables
}

/// Of several names for a function, it has the one that a program would use.
fn symbols(elf: &Elf<'_>, debug: &Elf<'_>) -> Vec<(Range<u64>, Box<str>)> {
    let all =
        elf.dynamic_symbols().chain(debug.symbols()).filter(|it| it.kind() == SymbolKind::Text);
    let mut symbols: Vec<(Range<u64>, Box<str>)> = all
        .filter(|symbol| symbol.size() != 0 && !symbol.is_undefined())
        .filter_map(|it| {
            Some((it.address()..it.address().checked_add(it.size())?, it.name().ok()?))
        })
        .map(|(range, name)| (range, name.split('@').next().unwrap_or(name).into()))
        .collect();
    symbols.sort_by_key(|(range, name)| (range.start, name.starts_with('_'), name.len()));
    symbols.dedup_by_key(|symbol| symbol.0.start);
    symbols
}

impl Binary {
    /// Reads the file that a process has mapped as `path`. Without `wants_lines` it has symbols only.
    pub(super) fn read(file: File, path: &Path, roots: &Roots, wants_lines: bool) -> Option<Self> {
        let data = ReadCache::new(file);
        let elf =
            Elf::parse(&data).ok().filter(|elf| elf.architecture() == Architecture::X86_64)?;
        let is_stripped = elf.section_by_name(".debug_info").is_none();
        let separate = is_stripped.then(|| debug_file(&elf, path, roots)).flatten();
        let separate = separate.as_ref().and_then(|data| Elf::parse(data).ok());
        let debug = separate.as_ref().unwrap_or(&elf);
        let name = file_name(path);
        let wants_lines = wants_lines && !C_LIBRARY.iter().any(|start| name.starts_with(start));
        let segments = elf.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            (offset..offset.saturating_add(size), segment.address())
        });
        let symbols = symbols(&elf, debug);
        let mut bytes = symbols.iter().map(|it| (size_of_val(it) + it.1.len()) as u64).sum();
        Some(Self {
            name,
            segments: segments.collect(),
            entry: elf.entry(),
            tables: tables(&elf, debug, &mut bytes),
            rules: RefCell::default(),
            symbols,
            lines: wants_lines.then(|| lines(debug, path, roots, &mut bytes)).flatten(),
            places: RefCell::default(),
            bytes,
        })
    }

    /// The address of an offset in the file.
    pub(super) fn address_of(&self, offset: u64) -> Option<u64> {
        let (offsets, address) =
            self.segments.iter().find(|segment| segment.0.contains(&offset))?;
        address.checked_add(offset - offsets.start)
    }

    /// Turns the registers of a frame, whose instruction is at `address`, into those of its caller.
    pub(super) fn unwind(
        &self,
        (address, frame): (u64, FrameAddress),
        registers: &mut UnwindRegsX86_64,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Step {
        if self.entry != 0 && address.wrapping_sub(self.entry) < ENTRY_BYTES {
            return Step::End;
        }
        let frame =
            FrameAddress::from_return_address(address + 1).filter(|_| frame.is_return_address());
        let frame = frame.unwrap_or(FrameAddress::InstructionPointer(address));
        let rules = &mut *self.rules.borrow_mut();
        let mut read = |address| read(address).ok_or(());
        match self.tables.unwind_frame(frame, registers, rules, &mut read) {
            Ok(Some(caller)) => {
                FrameAddress::from_return_address(caller).map_or(Step::Cut, Step::Caller)
            }
            Err(_) => Step::Cut,
            // A zero in a register or on the stack ends it too, and proves nothing.
            Ok(None) => {
                let others = &mut UnwindRegsX86_64::new(address, 8, 16);
                let by_table = self.tables.unwind_frame(frame, others, rules, &mut |_| Err(()));
                if by_table == Ok(None) { Step::End } else { Step::Cut }
            }
        }
    }

    pub(super) fn place(&self, address: u64) -> Rc<Place> {
        self.places
            .borrow_mut()
            .entry(address)
            .or_insert_with(|| self.look_up(address).into())
            .clone()
    }

    fn look_up(&self, address: u64) -> Place {
        let (mut functions, mut source) = (Vec::new(), None);
        let mut frames =
            self.lines.as_ref().and_then(|it| it.find_frames(address).skip_all_loads().ok());
        while let Some(Ok(Some(frame))) = frames.as_mut().map(addr2line::FrameIter::next) {
            functions.extend(
                frame.function.as_ref().and_then(|it| Some(it.demangle().ok()?.into_owned())),
            );
            let line = frame.location.and_then(|location| location.file.zip(location.line));
            let line =
                line.filter(|line| !STANDARD_SOURCES.iter().any(|it| line.0.starts_with(it)));
            source = source.or(line.map(|(file, line)| format!("{file}:{line}")));
        }
        if functions.is_empty() {
            let before = self.symbols.partition_point(|symbol| symbol.0.start <= address);
            functions.push(
                match self.symbols[..before].last().filter(|it| it.0.contains(&address)) {
                    Some((_, name)) => {
                        addr2line::demangle_auto((&**name).into(), None).into_owned()
                    }
                    None => format!("{}+{address:#x}", self.name),
                },
            );
        }
        let functions: Vec<_> = functions.iter().rev().map(|name| name.replace(';', ",")).collect();
        Place { functions: functions.join(";"), source }
    }
}

/// What stands for a file in a stack.
pub(super) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().replace(';', ",")
}
