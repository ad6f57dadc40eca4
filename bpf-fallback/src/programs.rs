//! The embedded programs: their maps, and loading them.

use crate::{
    btf::{self, Target, Types},
    kfuncs::{Cast, Sessions},
    relocation, requirements,
    sys::{self, Map, MapShape, Purpose, Refusal},
};
use anyhow::{Context, Result, anyhow};
use aya_obj::{
    EbpfSectionKind, Function, Object, Program, ProgramSection,
    btf::BtfFeatures,
    generated::{BPF_F_MMAPABLE, BPF_F_RDONLY_PROG, bpf_attach_type, bpf_prog_type},
};
use iotracer_capture::{Config, Rings};
use iotracer_common::{
    abi::{
        Command, Options, RawCommand,
        relocation::{CAST_TYPE, ROLE},
    },
    hooks::{
        layout::{Constant, Layout},
        probes::Probe,
        spares::Role,
    },
    tree::limits::{RECORDED_FILES, RECORDED_PROCESSES, WATCHES},
};
use nix::unistd::{SysconfVar, sysconf};
use std::{
    collections::{HashMap, HashSet},
    env,
    ffi::CStr,
    mem,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(env!("PROGRAMS")));

/// If this is set, a program that is refused gets the verifier's whole log in its error.
const VERBOSE: &str = "IOTRACER_VERIFIER_LOG";

/// What the names of the programs begin with that are attached to both ends of a call.
const SESSION: &str = "around_";

/// No more programs are verified at once, so that a large machine is not disturbed.
const MAX_LOADERS: usize = 8;

/// The programs, with maps of their own.
pub(crate) struct Programs {
    pub types: Types,
    loader: Loader,
    maps: HashMap<String, Map>,
}

/// What threads need to load programs.
struct Loader {
    code: Mutex<Code>,
    btf: OwnedFd,
    sessions: Option<Sessions>,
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

        let (mut object, cast, sessions) = (parse()?, Cast::find(&types), Sessions::find(&types));
        let number = |index| match index {
            CAST_TYPE => Some(cast.map_or(0, |cast| cast.structure.into())),
            _ => layout.0.get(index).copied(),
        };
        for Function { instructions, .. } in object.functions.values_mut() {
            relocation::fill_in(instructions, number)?;
            cast.inspect(|cast| cast.bind(instructions));
            sessions.inspect(|sessions| sessions.bind(instructions));
        }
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
        Ok((Self { types, loader: Loader { code: code.into(), btf, sessions }, maps }, rings))
    }

    /// The programs of a probe, in the order to attach them in.
    pub(crate) fn names_for(&self, probe: Probe) -> Vec<String> {
        program_names(probe, self.loader.sessions.is_some())
    }

    /// Loads each program, in a role and for a target. The verifier can run on several CPUs at once.
    pub(crate) fn load_all(&self, jobs: &[(String, Role, &Target)]) -> Vec<Result<OwnedFd>> {
        let (loader, next) = (&self.loader, AtomicUsize::new(0));
        let results: Vec<_> = jobs.iter().map(|_| OnceLock::new()).collect();
        let take = || jobs.iter().zip(&results).nth(next.fetch_add(1, Ordering::Relaxed));
        let work = || {
            while let Some(((program, role, target), result)) = take() {
                if result.get_or_init(|| loader.load_tracing(program, *role, target)).is_err() {
                    next.store(jobs.len(), Ordering::Relaxed);
                }
            }
        };
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| {
            for _ in 1..cpus.min(MAX_LOADERS).min(jobs.len()) {
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        // Those after a failure have not been tried.
        results.into_iter().map_while(OnceLock::into_inner).collect()
    }

    /// Loads a program for probes in user space.
    pub(crate) fn uprobe(&self, program: &str) -> Result<OwnedFd> {
        let kind = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        self.loader.load(program, Role::EMPTY, Purpose { kind, ..Purpose::default() })
    }

    /// Loads a program for [`sys::attach_to_uprobes`].
    pub(crate) fn multi_uprobe(&self, program: &str) -> Result<OwnedFd> {
        let kind = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        let attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        self.loader.load(program, Role::EMPTY, Purpose { kind, attach_type, ..Purpose::default() })
    }

    pub(crate) fn runnable(&self, program: &str) -> Result<Runnable> {
        self.loader.load(program, Role::EMPTY, Purpose::runnable()).map(Runnable)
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
fn program_names(probe: Probe, has_sessions: bool) -> Vec<String> {
    match probe {
        Probe::Call(kind) if kind.has_return() && has_sessions => {
            vec![format!("{SESSION}{kind:?}")]
        }
        Probe::Call(kind) if kind.has_return() => {
            vec![format!("leave_{kind:?}"), format!("enter_{kind:?}")]
        }
        Probe::Call(kind) => vec![format!("enter_{kind:?}")],
        Probe::Event(event) => vec![format!("on_{event:?}")],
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

impl Loader {
    fn load(&self, program: &str, role: Role, purpose: Purpose<'_>) -> Result<OwnedFd> {
        let mut function =
            self.code.lock().unwrap_or_else(PoisonError::into_inner).link(program)?;
        let number = |index| (index == ROLE).then_some(role.bits().into());
        relocation::fill_in(&mut function.instructions, number)?;
        sys::load(&function, self.btf.as_fd(), purpose).map_err(|refusal| explain(program, refusal))
    }

    fn load_tracing(&self, program: &str, role: Role, target: &Target) -> Result<OwnedFd> {
        let code = self.code.lock().unwrap_or_else(PoisonError::into_inner);
        let attach_type = match (&code.program(program)?.section, self.sessions) {
            (_, Some(sessions)) if program.starts_with(SESSION) => sessions.attach_type,
            (ProgramSection::FEntry { .. }, _) => bpf_attach_type::BPF_TRACE_FENTRY as u32,
            (ProgramSection::FExit { .. }, _) => bpf_attach_type::BPF_TRACE_FEXIT as u32,
            _ => bpf_attach_type::BPF_TRACE_RAW_TP as u32,
        };
        drop(code);
        let module = target.module.as_deref().map(AsFd::as_fd);
        self.load(program, role, Purpose { module, ..Purpose::tracing(attach_type, target.id) })
    }
}

fn explain(program: &str, Refusal { error, log }: Refusal) -> anyhow::Error {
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotracer_common::hooks::probes::{Attach, TABLE};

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
            for name in [false, true].into_iter().flat_map(|it| program_names(point.probe, it)) {
                let is_exit = name.starts_with("leave_")
                    || name.starts_with(SESSION)
                    || point.attach == Attach::Exit;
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
