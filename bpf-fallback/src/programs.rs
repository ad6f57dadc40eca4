//! The embedded programs: their maps, and loading and attaching them.

use crate::{
    btf::{self, Target, Types},
    cast::Cast,
    requirements,
    sys::{self, Map, MapShape, Purpose, Refusal},
};
use anyhow::{Context, Result, anyhow};
use aya_obj::{
    EbpfSectionKind, Function, Object, Program, ProgramSection,
    btf::BtfFeatures,
    generated::{BPF_F_MMAPABLE, BPF_F_RDONLY_PROG, bpf_attach_type, bpf_prog_type},
};
use iotracer_capture::{Config, Rings, monotonic_ns};
use iotracer_common::{
    abi::{Command, Options, RawCommand},
    hooks::{
        layout::{Constant, Layout},
        probes::{Attach, Group, Need, Probe, ProbePoint, Symbol, TABLE},
    },
    tree::limits::{RECORDED_FILES, RECORDED_PROCESSES, WATCHES},
};
use nix::unistd::{SysconfVar, sysconf};
use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    env,
    ffi::CStr,
    mem,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    thread,
};

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(env!("PROGRAMS")));

/// If this is set, a program that is refused gets the verifier's whole log in its error.
const VERBOSE: &str = "IOTRACER_VERIFIER_LOG";

/// The kernel's internal errno for what an architecture does not implement.
const ENOTSUPP: i32 = 524;

/// What the names of system calls begin with on each architecture.
const SYSTEM_CALL_PREFIXES: [&str; 5] = ["__x64_", "__arm64_", "__riscv_", "__s390x_", ""];

/// The programs, with maps of their own.
pub(crate) struct Programs {
    pub types: Types,
    attached: Vec<Attached>,
    code: RefCell<Code>,
    btf: OwnedFd,
    maps: HashMap<String, Map>,
}

/// The programs' instructions, with their maps in place but their subprograms still apart.
///
/// Linking gives each program a copy of all that it calls. For all of them together that is megabytes
/// which a monitor would keep, so each is linked when it is loaded.
struct Code {
    /// Its own list of programs is empty.
    object: Object,
    programs: HashMap<String, Program>,
    sections: HashSet<usize>,
}

struct Attached {
    probe: Probe,
    target: String,
    since_ns: u64,
    _link: OwnedFd,
    fd: OwnedFd,
}

/// A program that is run on request.
pub(crate) struct Runnable(OwnedFd);

impl Code {
    fn new(mut object: Object) -> Self {
        // The parser leaves each function room for the lines of its whole section.
        for function in object.functions.values_mut() {
            function.line_info.line_info.shrink_to_fit();
        }
        let sections = object.functions.keys().map(|&(section, _)| section).collect();
        Self { programs: mem::take(&mut object.programs), object, sections }
    }

    fn program(&self, name: &str) -> Result<&Program> {
        self.programs.get(name).with_context(|| format!("there is no eBPF program {name}"))
    }

    /// A program with its subprograms.
    fn link(&mut self, name: &str) -> Result<Function> {
        let program = self.program(name)?.clone();
        let (object, key) = (&mut self.object, program.function_key());
        let unlinked = object.functions[&key].clone();
        object.programs.insert(name.into(), program);
        let outcome = object.relocate_calls(&self.sections);
        object.programs.clear();
        let linked = object.functions.insert(key, unlinked);
        outcome?;
        linked.context("the program has gone")
    }
}

impl Programs {
    /// Makes the maps. No program is loaded yet.
    pub(crate) fn new(config: &Config) -> Result<(Self, Rings)> {
        for (_, check) in requirements::FOR_PROGRAMS {
            check()?;
        }
        let types = Types::new()?;
        let mut layout = Layout::resolve(|name| types.look_up(name)).map_err(btf::missing)?;
        let page_size = sysconf(SysconfVar::PAGE_SIZE)?.context("the page size is unknown")?;
        layout.set(Constant::Options, config.options.bits());
        layout.set(Constant::RingMask, config.geometry.data_words as u64 - 1);
        layout.set(Constant::Salt, config.geometry.salt);
        layout.set(Constant::PageShift, page_size.ilog2().into());
        let layout: Vec<u8> = layout.0.iter().flat_map(|constant| constant.to_ne_bytes()).collect();

        let mut object = parse()?;
        let cast = Cast::find(&types).inspect(|cast| cast.patch(&mut object));
        let cast_type = cast.map_or(0, |cast| cast.structure).to_ne_bytes();
        let constants = [("LAYOUT", (&layout[..], true)), ("CAST_TYPE", (&cast_type[..], true))];
        object.patch_map_data(HashMap::from(constants))?;
        let features = BtfFeatures::new(true, true, true, true, true, true, true, true);
        let btf = object.fixup_and_sanitize_btf(&features)?.context("the programs have no BTF")?;
        let btf = sys::load_btf(&btf.to_bytes()).context("the kernel does not allow eBPF")?;

        let definitions = mem::take(&mut object.maps);
        let mut maps = HashMap::new();
        for (name, definition) in &definitions {
            let map = make_map(name, definition, config)
                .with_context(|| format!("cannot allocate the kernel's tables ({name})"))?;
            maps.insert(name.clone(), map);
        }
        let mut code = Code::new(object);
        let places = definitions.iter().map(|(n, map)| (&n[..], maps[n].as_fd().as_raw_fd(), map));
        code.object.relocate_maps(places, &code.sections)?;

        let rings = Rings::map(maps["RINGS"].as_fd(), config.geometry)?;
        Ok((Self { types, attached: Vec::new(), code: code.into(), btf, maps }, rings))
    }

    /// Attaches every probe point of a group.
    pub(crate) fn attach_group(&mut self, group: Group) -> Result<()> {
        let mut points = TABLE.iter().filter(|point| point.group == group);
        points.try_for_each(|point| self.attach_point(point).map(drop))
    }

    /// Attaches a probe point to those of its symbols that the kernel has, and returns the others.
    pub(crate) fn attach_point(&mut self, point: &ProbePoint) -> Result<Vec<Symbol>> {
        let mut absent = Vec::new();
        for &symbol in point.symbols {
            let (module, name) = (text(symbol.module), text(symbol.name));
            let is_system_call = point.attach != Attach::Tracepoint && name.starts_with("sys_");
            let mut is_found = false;
            for prefix in if is_system_call { &SYSTEM_CALL_PREFIXES[..] } else { &[""] } {
                is_found |= self.attach_symbol(point, module, &format!("{prefix}{name}"))?;
            }
            absent.extend((!is_found).then_some(symbol));
        }
        match absent.first() {
            Some(first) if point.need == Need::Required && absent.len() == point.symbols.len() => {
                Err(btf::missing_target(point, text(first.name)))
            }
            _ => Ok(absent),
        }
    }

    /// Attaches a probe point's programs to one target, unless they are attached there already.
    /// Returns false if the kernel has no such target, or has it in a `module` that is not loaded.
    pub(crate) fn attach_symbol(
        &mut self,
        point: &ProbePoint,
        module: &str,
        name: &str,
    ) -> Result<bool> {
        if self.is_attached(point.probe, name) {
            return Ok(true);
        }
        let Some(target) = self.types.target(point, module, name)? else { return Ok(false) };
        let attach = |program: String| {
            let attached = attach(&self.code, &self.btf, &program, &target);
            let (fd, link) = attached.with_context(|| format!("cannot hook {name}"))?;
            let (probe, target, since_ns) = (point.probe, name.to_owned(), monotonic_ns());
            Ok(Attached { probe, target, since_ns, _link: link, fd })
        };
        let attached: Result<Vec<_>> = program_names(point.probe).into_iter().map(attach).collect();
        self.attached.extend(attached?);
        Ok(true)
    }

    /// Detaching a program waits for grace periods, so they wait together.
    pub(crate) fn detach(&mut self) {
        thread::scope(|scope| {
            for attached in self.attached.drain(..) {
                let _ = thread::Builder::new().spawn_scoped(scope, move || drop(attached));
            }
        });
    }

    /// Whether a probe is attached to anything.
    pub(crate) fn has(&self, probe: Probe) -> bool {
        self.attached.iter().any(|known| known.probe == probe)
    }

    pub(crate) fn is_attached(&self, probe: Probe, name: &str) -> bool {
        self.attached.iter().any(|known| known.probe == probe && known.target == name)
    }

    /// Loads a program for probes in user space.
    pub(crate) fn uprobe(&self, program: &str) -> Result<OwnedFd> {
        let kind = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        load(&self.code, &self.btf, program, Purpose { kind, ..Purpose::default() })
    }

    /// Loads a program for [`sys::attach_to_uprobes`].
    pub(crate) fn multi_uprobe(&self, program: &str) -> Result<OwnedFd> {
        let kind = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        let attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        load(&self.code, &self.btf, program, Purpose { kind, attach_type, ..Purpose::default() })
    }

    /// What a function is hooked for, and since when.
    pub(crate) fn attached_to(&self, name: &str) -> Option<(Probe, u64)> {
        let known = self.attached.iter().find(|known| known.target == name)?;
        Some((known.probe, known.since_ns))
    }

    /// The functions and tracepoints that are hooked, each once.
    pub(crate) fn targets(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        let names = self.attached.iter().map(|known| &known.target);
        names.filter(|&name| seen.insert(name)).cloned().collect()
    }

    /// How often the programs of the `wanted` probes were skipped, because they were running already.
    pub(crate) fn recursion_misses(&self, wanted: impl Fn(Probe) -> bool) -> Result<u64> {
        let programs = self.attached.iter().filter(|known| wanted(known.probe));
        programs.map(|known| Ok(sys::recursion_misses(known.fd.as_fd())?)).sum()
    }

    pub(crate) fn runnable(&self, program: &str) -> Result<Runnable> {
        let kind = bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT as u32;
        load(&self.code, &self.btf, program, Purpose { kind, ..Purpose::default() }).map(Runnable)
    }

    pub(crate) fn run(&self, program: &Runnable, arguments: &[u64]) -> Result<[u8; 256]> {
        let mut answer = [0; 256];
        sys::run(program.0.as_fd(), arguments).context("cannot run an eBPF program")?;
        self.maps["ANSWER"].read(&mut answer)?;
        Ok(answer)
    }

    /// Runs a program that answers with a number.
    pub(crate) fn run_for_word(&self, program: &Runnable, arguments: &[u64]) -> Result<u64> {
        Ok(u64::from_ne_bytes(self.run(program, arguments)?[..8].try_into()?))
    }

    /// Has the program `run_command` carry out a command, whose file is given by its address.
    pub(crate) fn command(&self, program: &Runnable, command: Command<u64>) -> Result<u64> {
        let RawCommand { opcode, subject, value } = command.encode();
        self.run_for_word(program, &[opcode, subject, value])
    }
}

/// The embedded programs, as they were built.
pub(crate) fn parse() -> Result<Object> {
    Ok(Object::parse(&OBJECT.0)?)
}

/// A name from the table of probe points.
pub(crate) fn text(name: &'static CStr) -> &'static str {
    name.to_str().unwrap_or_default()
}

/// The programs of a probe. That at a call's return comes first, so that no call is seen to begin
/// and never to end.
fn program_names(probe: Probe) -> Vec<String> {
    match probe {
        Probe::Call(kind) if kind.has_return() => {
            vec![format!("leave_{kind:?}"), format!("enter_{kind:?}")]
        }
        Probe::Call(kind) => vec![format!("enter_{kind:?}")],
        Probe::Event(event) => vec![format!("on_{event:?}")],
    }
}

impl Drop for Programs {
    fn drop(&mut self) {
        self.detach();
    }
}

fn make_map(name: &str, definition: &aya_obj::Map, config: &Config) -> Result<Map> {
    let mut shape = MapShape {
        kind: definition.map_type(),
        key_bytes: definition.key_size(),
        value_bytes: definition.value_size(),
        entries: definition.max_entries(),
        flags: definition.map_flags(),
    };
    let has = |option| config.options.contains(option);
    match name {
        "RINGS" => {
            shape.value_bytes = config.geometry.ring_bytes().try_into()?;
            shape.entries = config.geometry.rings.try_into()?;
            shape.flags |= BPF_F_MMAPABLE;
        }
        "FILES" if has(Options::ANY_FILE) => shape.entries = RECORDED_FILES as u32,
        // A recorded path has up to five keys.
        "FILES" if has(Options::RECORD) => shape.entries = 8 * WATCHES as u32,
        // A file on an overlay has up to three inodes.
        "FILES" => shape.entries = 4 * WATCHES as u32,
        "PROCESSES" if has(Options::RECORD) => shape.entries = RECORDED_PROCESSES as u32,
        _ => {}
    }
    let map = Map::new(name, shape)?;
    if matches!(definition.section_kind(), EbpfSectionKind::Rodata | EbpfSectionKind::Data) {
        map.write(definition.data())?;
    }
    if shape.flags & BPF_F_RDONLY_PROG != 0 {
        map.freeze()?;
    }
    Ok(map)
}

fn load(
    code: &RefCell<Code>,
    btf: &OwnedFd,
    program: &str,
    purpose: Purpose<'_>,
) -> Result<OwnedFd> {
    sys::load(&code.borrow_mut().link(program)?, btf.as_fd(), purpose).map_err(|refusal| {
        let Refusal { error, log } = refusal;
        if env::var_os(VERBOSE).is_some() {
            return anyhow!("{log}\nthe kernel refused the eBPF program {program}: {error}");
        }
        // A kernel in lockdown pretends not to know the helper that reads its memory.
        if log.contains("bpf_probe_read_kernel#") && log.contains("unknown func")
            || log.contains("cannot use helper bpf_probe_read_kernel")
        {
            return anyhow!(requirements::LOCKED_DOWN);
        }
        let reason = log.lines().rfind(|line| !line.starts_with("processed "));
        let reason = reason.map_or_else(|| error.to_string(), str::to_owned);
        anyhow!("the kernel refused the eBPF program {program}: {reason} (set {VERBOSE} for more)")
    })
}

/// Loads a program for a target and attaches it. Returns the program and its link.
fn attach(
    code: &RefCell<Code>,
    btf: &OwnedFd,
    program: &str,
    target: &Target<'_>,
) -> Result<(OwnedFd, OwnedFd)> {
    let attach_type = match code.borrow().program(program)?.section {
        ProgramSection::FEntry { .. } => bpf_attach_type::BPF_TRACE_FENTRY,
        ProgramSection::FExit { .. } => bpf_attach_type::BPF_TRACE_FEXIT,
        _ => bpf_attach_type::BPF_TRACE_RAW_TP,
    };
    let purpose = Purpose {
        kind: bpf_prog_type::BPF_PROG_TYPE_TRACING as u32,
        attach_type: attach_type as u32,
        target: target.id,
        module: target.module.map(AsFd::as_fd),
    };
    let fd = load(code, btf, program, purpose)?;
    let link = sys::attach(fd.as_fd()).map_err(|error| match error.raw_os_error() {
        Some(ENOTSUPP) => anyhow!(
            "this kernel cannot attach eBPF programs to functions (fentry); on arm64 that takes Linux 6.4"
        ),
        _ => error.into(),
    })?;
    Ok((fd, link))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_is_linked_alone_is_as_when_all_are() {
        let (mut all, mut code) = (parse().unwrap(), Code::new(parse().unwrap()));
        all.relocate_calls(&code.sections).unwrap();
        let words = |function: &Function| -> Vec<_> {
            function.instructions.iter().map(|it| (it.code, it.off, it.imm)).collect()
        };
        // The second time shows that the first has changed nothing.
        for (name, program) in all.programs.iter().chain(&all.programs) {
            let expected = &all.functions[&program.function_key()];
            assert!(words(&code.link(name).unwrap()) == words(expected), "{name}");
        }
    }

    #[test]
    fn every_probe_point_has_programs_that_can_be_attached_to_it() {
        let object = parse().unwrap();
        for point in TABLE {
            for name in program_names(point.probe) {
                let is_exit = name.starts_with("leave_") || point.attach == Attach::Exit;
                let fits = match object.programs[&name].section {
                    ProgramSection::BtfTracePoint => point.attach == Attach::Tracepoint,
                    ProgramSection::FExit { .. } => is_exit,
                    ProgramSection::FEntry { .. } => !is_exit && point.attach != Attach::Tracepoint,
                    _ => false,
                };
                assert!(fits, "{name}");
            }
        }
    }
}
