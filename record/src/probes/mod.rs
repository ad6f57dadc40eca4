//! The functions of programs and libraries that are to be traced, and the probes that time them.

mod binary;
mod exits;

use anyhow::{Context, Result};
use binary::Binary;
use exits::Exit;
use iotracer_bpf::Levels;
use iotracer_common::abi::{Instruction, UprobeCookie};
use iotracer_display::units::display_path;
use object::ReadCache;
use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::PathBuf,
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
pub struct Probe {
    /// Its symbol.
    pub name: String,
    /// Only the low 32 bits of its result count.
    pub(crate) returns_int: bool,
    binary: PathBuf,
    /// Where it is in the file, as are the exits and their targets.
    offset: u64,
    exits: Vec<(u64, Exit)>,
}

impl Probe {
    /// The function of that name in `binary`, which is at `path`, if there is one.
    fn find(binary: &Binary<'_>, path: PathBuf, name: &str) -> Result<Option<Self>> {
        let Some(address) = binary.function(name)? else { return Ok(None) };
        let exits = exits::find(binary, address)
            .with_context(|| format!("the returns of {name} cannot be found safely"))?;
        let in_file = |(at, exit)| match exit {
            Exit::Jump { target } => {
                Ok((binary.offset(at)?, Exit::Jump { target: binary.offset(target)? }))
            }
            _ => Ok((binary.offset(at)?, exit)),
        };
        Ok(Some(Self {
            name: name.into(),
            returns_int: false,
            binary: path,
            offset: binary.offset(address)?,
            exits: exits.into_iter().map(in_file).collect::<Result<_>>()?,
        }))
    }
}

/// Takes `BINARY:SYMBOL`. A BINARY without a slash is also looked for on `PATH`.
pub fn named(argument: &str) -> Result<Probe> {
    let find = || {
        let (binary, name) = argument.rsplit_once(':').context("it is not BINARY:SYMBOL")?;
        let directories = env::var_os("PATH").filter(|_| !binary.contains('/')).unwrap_or_default();
        let mut places = [binary.into()]
            .into_iter()
            .chain(env::split_paths(&directories).map(|d| d.join(binary)));
        let binary: PathBuf = places
            .find(|path| path.is_file())
            .with_context(|| format!("there is no file {binary}"))?;
        let data = ReadCache::new(File::open(&binary)?);
        Probe::find(&Binary::parse(&data)?, std::path::absolute(&binary)?, name)?.with_context(
            || {
                format!(
                    "{} has no function {name}; it may be in a library, or stripped",
                    display_path(&binary)
                )
            },
        )
    };
    find().with_context(|| format!("cannot probe {argument}"))
}

/// The file calls of the C library that a process, or else this one, has loaded.
pub fn of_libc(pid: Option<u32>) -> Result<Vec<Probe>> {
    let process = pid.map_or("/proc/self".into(), |pid| format!("/proc/{pid}"));
    let maps = fs::read_to_string(format!("{process}/maps"))?;
    let is_libc =
        |line: &&str| ["/libc.so", "/libc-", "/ld-musl-"].iter().any(|name| line.contains(name));
    let range = maps.lines().find(is_libc).and_then(|line| line.split(' ').next());
    // This leads to the very file, even if it has been replaced since or is in a container.
    let path = PathBuf::from(format!(
        "{process}/map_files/{}",
        range.context("the process has no shared C library")?
    ));

    let data = ReadCache::new(File::open(&path).context("cannot open the C library")?);
    let binary = Binary::parse(&data).context("cannot probe the C library")?;
    let mut probes: Vec<Probe> = Vec::new();
    for (names, returns_int) in LIBC.into_iter().zip([true, false]) {
        for name in names.split_whitespace() {
            let probe =
                Probe::find(&binary, path.clone(), name).context("cannot probe the C library")?;
            if let Some(probe) =
                probe.filter(|new| probes.iter().all(|known| known.offset != new.offset))
            {
                let name = name.trim_start_matches('_').trim_end_matches("_chk").into();
                probes.push(Probe { name, returns_int, ..probe });
            }
        }
    }
    Ok(probes)
}

/// The offset and cookie of each instruction to probe for some numbered functions of one file.
fn instructions(probes: &[(u32, &Probe)], caveats: &mut Vec<String>) -> Vec<(u64, UprobeCookie)> {
    let entry_at = |offset| probes.iter().find(|(_, probe)| probe.offset == offset);
    let mut cookies = BTreeMap::<u64, UprobeCookie>::new();
    for &(number, probe) in probes {
        if let Some((_, first)) = entry_at(probe.offset).filter(|first| first.0 != number) {
            if first.name != probe.name {
                caveats.push(format!(
                    "{} is the same function as {}, and is recorded under that name",
                    probe.name, first.name
                ));
            }
            continue;
        }
        let entry = cookies.entry(probe.offset).or_default();
        (entry.function, entry.instruction) = (number, entry.instruction | Instruction::ENTRY);
        for &(offset, exit) in &probe.exits {
            let bit = match exit {
                Exit::Return => Instruction::RETURN,
                Exit::Jump { target } if entry_at(target).is_some() => Instruction::TAIL_CALL,
                Exit::Jump { .. } => continue,
                Exit::BlindJump => Instruction::BLIND_JUMP,
            };
            cookies.entry(offset).or_default().instruction |= bit;
        }
        if probe.exits.iter().any(|&(_, exit)| exit == Exit::BlindJump) {
            caveats.push(format!(
                "{} can end by jumping to another library or through a pointer; such a call has no \
                 result, and may last until its thread's next system call",
                probe.name
            ));
        }
    }
    cookies.into_iter().collect()
}

/// Hooks the functions, each with its index as its number. Returns the caveats for the trace.
pub(super) fn attach(levels: &mut Levels, probes: &[Probe]) -> Result<Vec<String>> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for (number, probe) in (0..).zip(probes) {
        let file =
            fs::metadata(&probe.binary).with_context(|| format!("cannot probe {}", probe.name))?;
        files.entry((file.dev(), file.ino())).or_default().push((number, probe));
    }
    let mut caveats = Vec::new();
    for probes in files.values() {
        let binary = &probes[0].1.binary;
        levels
            .hook_instructions(binary, &instructions(probes, &mut caveats))
            .with_context(|| format!("cannot probe {}", display_path(binary)))?;
    }
    Ok(caveats)
}
