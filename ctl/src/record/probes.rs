//! Finding the functions of programs and libraries that are to be traced.

use crate::units::shown;
use anyhow::{Context, Result, anyhow, bail, ensure};
use object::{
    Endianness, Object, ObjectSegment, ObjectSymbol, ReadCache, elf::STT_GNU_IFUNC,
    read::elf::ElfFile64,
};
use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

/// libc's functions that return an `int`, and the others.
const LIBC: [&str; 2] = [
    "open openat creat close fsync fdatasync msync sync_file_range ftruncate fallocate \
     posix_fallocate unlink rename fclose fflush fseek fputs fprintf __fprintf_chk",
    "read write pread pwrite readv writev preadv pwritev preadv2 pwritev2 sendfile copy_file_range \
     fopen fread fwrite fgets getdelim",
];

/// A function to trace.
#[derive(Clone, Debug)]
pub(crate) struct Probe {
    pub name: String,
    pub binary: PathBuf,
    /// Where it is in the file.
    pub offset: u64,
    pub returns_int: bool,
}

/// The offset in `binary` of each of `names` that it has.
fn locate(binary: &Path, names: &[&str]) -> Result<Vec<Option<u64>>> {
    let data = ReadCache::new(File::open(binary)?);
    let elf = ElfFile64::<Endianness, _>::parse(&data)
        .map_err(|_| anyhow!("it is not a 64-bit ELF file"))?;
    ensure!(
        [".gopclntab", ".go.buildinfo", ".note.go.buildid"]
            .iter()
            .all(|s| elf.section_by_name(s).is_none()),
        "it is a Go program, which moves its stacks, so a probe on a function's return would crash it"
    );
    let find = |&name: &&str| {
        let mut symbols = elf.dynamic_symbols().chain(elf.symbols());
        let Some(symbol) = symbols.find(|s| !s.is_undefined() && s.name() == Ok(name)) else {
            return Ok(None);
        };
        if symbol.elf_symbol().st_type() == STT_GNU_IFUNC {
            bail!("{name} is chosen when the program starts; name one of its implementations");
        }
        ensure!(symbol.kind() == object::SymbolKind::Text, "{name} is not a function");
        Ok(elf.segments().find_map(|segment| {
            let (start, length) = segment.file_range();
            symbol
                .address()
                .checked_sub(segment.address())
                .filter(|&at| at < length)?
                .checked_add(start)
        }))
    };
    names.iter().map(find).collect()
}

/// Takes `BINARY:SYMBOL`. A BINARY without a slash is also looked for on `PATH`.
pub(crate) fn named(argument: &str) -> Result<Probe> {
    let find = || {
        let (binary, name) = argument.rsplit_once(':').context("it is not BINARY:SYMBOL")?;
        let directories = env::var_os("PATH").filter(|_| !binary.contains('/')).unwrap_or_default();
        let mut places = [binary.into()]
            .into_iter()
            .chain(env::split_paths(&directories).map(|d| d.join(binary)));
        let binary: PathBuf = places
            .find(|path| path.is_file())
            .with_context(|| format!("there is no file {binary}"))?;
        let offset = locate(&binary, &[name])?[0].with_context(|| {
            format!(
                "{} has no function {name}; it may be in a library, or stripped",
                shown(&binary)
            )
        })?;
        anyhow::Ok(Probe {
            name: name.into(),
            binary: std::path::absolute(binary)?,
            offset,
            returns_int: false,
        })
    };
    find().with_context(|| format!("cannot probe {argument}"))
}

/// The file calls of the C library that a process, or else this one, has loaded.
pub(crate) fn of_libc(pid: Option<u32>) -> Result<Vec<Probe>> {
    let process = pid.map_or("/proc/self".into(), |pid| format!("/proc/{pid}"));
    let maps = fs::read_to_string(format!("{process}/maps"))?;
    let is_libc =
        |line: &&str| ["/libc.so", "/libc-", "/ld-musl-"].iter().any(|name| line.contains(name));
    let range = maps.lines().find(is_libc).and_then(|line| line.split(' ').next());
    // This leads to the very file, even if it has been replaced since or is in a container.
    let binary = PathBuf::from(format!(
        "{process}/map_files/{}",
        range.context("the process has no shared C library")?
    ));

    let mut probes: Vec<Probe> = Vec::new();
    for (names, returns_int) in LIBC.into_iter().zip([true, false]) {
        let names: Vec<_> = names.split_whitespace().collect();
        for (name, offset) in
            names.iter().zip(locate(&binary, &names).context("cannot read the C library")?)
        {
            if let Some(offset) =
                offset.filter(|&offset| probes.iter().all(|known| known.offset != offset))
            {
                let name = name.trim_start_matches('_').trim_end_matches("_chk").into();
                probes.push(Probe { name, binary: binary.clone(), offset, returns_int });
            }
        }
    }
    Ok(probes)
}
