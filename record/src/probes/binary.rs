//! An ELF file's symbols, and where its functions begin and end.

use super::exits::{Code, Text};
use anyhow::{Context, Result, anyhow, bail, ensure};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian,
    UnwindContext, UnwindSection, X86_64,
};
use object::{
    Architecture, Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache,
    ReadRef, SymbolKind, elf::STT_GNU_IFUNC, read::elf::ElfFile64,
};
use std::{collections::BTreeMap, fs::File};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// An x86-64 program or library.
pub(super) struct Binary<'a> {
    data: &'a ReadCache<File>,
    elf: ElfFile64<'a, Endianness, &'a ReadCache<File>>,
    eh_frame: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    /// The unwind tables, by address. Even a stripped file has one for each function and cold part.
    tables: BTreeMap<u64, FrameDescriptionEntry<Bytes<'a>>>,
    /// The sizes of the functions that have symbols, by address.
    sizes: BTreeMap<u64, u64>,
}

impl<'a> Binary<'a> {
    pub(super) fn parse(data: &'a ReadCache<File>) -> Result<Self> {
        let elf = ElfFile64::<Endianness, _>::parse(data)
            .map_err(|_| anyhow!("it is not a 64-bit ELF file"))?;
        ensure!(
            elf.architecture() == Architecture::X86_64,
            "it is for {:?}, and the returns of functions can be found only in x86-64 code",
            elf.architecture()
        );
        ensure!(
            [".gopclntab", ".go.buildinfo", ".note.go.buildid"]
                .iter()
                .all(|s| elf.section_by_name(s).is_none()),
            "it is a Go program, whose calls move between stacks and threads, so they cannot be timed"
        );
        let section = elf.section_by_name(".eh_frame");
        let bytes = section.as_ref().and_then(|section| section.data().ok()).unwrap_or_default();
        let eh_frame = EhFrame::new(bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.map_or(0, |s| s.address()));
        let (mut entries, mut tables) = (eh_frame.entries(&bases), BTreeMap::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(table) = partial.parse(EhFrame::cie_from_offset)
            {
                tables.insert(table.initial_address(), table);
            }
        }
        let symbols = elf.dynamic_symbols().chain(elf.symbols());
        let functions = symbols.filter(|s| s.kind() == SymbolKind::Text && s.size() != 0);
        let sizes = functions.map(|symbol| (symbol.address(), symbol.size())).collect();
        Ok(Self { data, elf, eh_frame, bases, tables, sizes })
    }

    /// The address of the function of that name, if there is one.
    pub(super) fn function(&self, name: &str) -> Result<Option<u64>> {
        let mut symbols = self.elf.dynamic_symbols().chain(self.elf.symbols());
        let Some(symbol) = symbols.find(|s| !s.is_undefined() && s.name() == Ok(name)) else {
            return Ok(None);
        };
        if symbol.elf_symbol().st_type() == STT_GNU_IFUNC {
            bail!("{name} is chosen when the program starts; name one of its implementations");
        }
        ensure!(symbol.kind() == SymbolKind::Text, "{name} is not a function");
        Ok(Some(symbol.address()))
    }

    /// Where an address is in the file.
    pub(super) fn offset(&self, address: u64) -> Result<u64> {
        let offset = self.elf.segments().find_map(|segment| {
            let (start, length) = segment.file_range();
            address.checked_sub(segment.address()).filter(|&at| at < length)?.checked_add(start)
        });
        offset.with_context(|| format!("the address {address:#x} is not in the file"))
    }

    fn table(&self, address: u64) -> Option<&FrameDescriptionEntry<Bytes<'a>>> {
        let (_, table) = self.tables.range(..=address).next_back()?;
        table.contains(address).then_some(table)
    }

    fn is_in_plt(&self, address: u64) -> bool {
        self.elf.sections().any(|section| {
            address.wrapping_sub(section.address()) < section.size()
                && section.name().is_ok_and(|name| name.starts_with(".plt") || name == ".iplt")
        })
    }
}

impl Text for Binary<'_> {
    fn code_around(&self, address: u64) -> Option<Code<'_>> {
        let by_symbol = || {
            let (&start, &size) = self.sizes.range(..=address).next_back()?;
            (address - start < size).then_some((start, size))
        };
        let by_table = self.table(address).map(|table| (table.initial_address(), table.len()));
        let (start, size) = by_table.or_else(by_symbol).filter(|_| !self.is_in_plt(address))?;
        let bytes = self.data.read_bytes_at(self.offset(start).ok()?, size).ok()?;
        Some(Code { start, bytes })
    }

    fn has_frame_at(&self, address: u64) -> bool {
        let mut context = UnwindContext::new();
        let row = self.table(address).and_then(|table| {
            table.unwind_info_for_address(&self.eh_frame, &self.bases, &mut context, address).ok()
        });
        let at_entry = CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 };
        row.is_some_and(|row| *row.cfa() != at_entry)
    }
}
