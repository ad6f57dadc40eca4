//! The embedded programs: their maps, and loading and attaching them.

use crate::{
    btf::{self, Target, Types},
    requirements,
    sys::{self, Map, MapShape, Purpose, Refusal},
};
use anyhow::{Context, Result, anyhow, ensure};
use aya_obj::{
    EbpfSectionKind, Object, ProgramSection,
    btf::BtfFeatures,
    generated::{BPF_F_MMAPABLE, BPF_F_RDONLY_PROG, bpf_attach_type, bpf_prog_type},
};
use iotracer_capture::{Rings, Settings, monotonic_ns};
use iotracer_common::{
    hooks::{
        facts::{Fact, Facts},
        option,
    },
    tree::limits::{RECORDED_FILES, RECORDED_PROCESSES, WATCHES},
};
use nix::unistd::{SysconfVar, sysconf};
use std::{
    collections::HashMap,
    env,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    thread,
};

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(env!("PROGRAMS")));

/// If this is set, a program that is refused gets the verifier's whole log in its error.
const VERBOSE: &str = "IOTRACER_VERIFIER_LOG";

/// The programs, with maps of their own.
pub(crate) struct Programs {
    pub types: Types,
    attached: Vec<Attached>,
    object: Object,
    btf: OwnedFd,
    maps: HashMap<String, Map>,
}

struct Attached {
    program: String,
    target: String,
    since_ns: u64,
    _link: OwnedFd,
    fd: OwnedFd,
}

/// A program that is run on request.
pub(crate) struct Runnable(OwnedFd);

impl Programs {
    /// Makes the maps. No program is loaded yet.
    pub(crate) fn new(settings: &Settings) -> Result<(Self, Rings)> {
        for (_, check) in requirements::FOR_PROGRAMS {
            check()?;
        }
        let types = Types::new()?;
        let mut facts = Facts::resolve(|name| types.ask(name)).map_err(btf::missing)?;
        let page_size = sysconf(SysconfVar::PAGE_SIZE)?.context("the page size is unknown")?;
        facts.set(Fact::Options, settings.options);
        facts.set(Fact::RingMask, settings.geometry.data_words as u64 - 1);
        facts.set(Fact::Salt, settings.geometry.salt);
        facts.set(Fact::PageShift, page_size.ilog2().into());
        let facts: Vec<u8> = facts.0.iter().flat_map(|fact| fact.to_ne_bytes()).collect();

        let mut object = Object::parse(&OBJECT.0)?;
        object.patch_map_data(HashMap::from([("FACTS", (&facts[..], true))]))?;
        let features = BtfFeatures::new(true, true, true, true, true, true, true, true);
        let btf = object.fixup_and_sanitize_btf(&features)?.context("the programs have no BTF")?;
        let btf = sys::load_btf(&btf.to_bytes()).context("the kernel does not allow eBPF")?;

        let definitions = std::mem::take(&mut object.maps);
        let mut maps = HashMap::new();
        for (name, definition) in &definitions {
            let map = make_map(name, definition, settings)
                .with_context(|| format!("cannot allocate the kernel's tables ({name})"))?;
            maps.insert(name.clone(), map);
        }
        let code = object.functions.keys().map(|&(section, _)| section).collect();
        let places = definitions.iter().map(|(n, map)| (&n[..], maps[n].as_fd().as_raw_fd(), map));
        object.relocate_maps(places, &code)?;
        object.relocate_calls(&code)?;

        let rings = Rings::map(maps["RINGS"].as_fd(), settings.geometry)?;
        Ok((Self { types, attached: Vec::new(), object, btf, maps }, rings))
    }

    /// Attaches `program` to a function, unless it is attached there already. Returns false if the
    /// kernel has no such function, or has it in a `module` that is not loaded.
    pub(crate) fn hook_function(
        &mut self,
        program: &str,
        module: &str,
        name: &str,
    ) -> Result<bool> {
        if self.is_attached(program, name) {
            return Ok(true);
        }
        let Some(target) = self.types.function(module, name)? else { return Ok(false) };
        let attached = attach(&self.object, &self.btf, program, name, target)?;
        self.attached.push(attached);
        Ok(true)
    }

    pub(crate) fn is_attached(&self, program: &str, name: &str) -> bool {
        self.attached.iter().any(|known| known.program == program && known.target == name)
    }

    /// Attaches `program` to a tracepoint. Returns false if the kernel has no such tracepoint.
    pub(crate) fn hook_tracepoint(&mut self, program: &str, name: &str) -> Result<bool> {
        let Some(target) = self.types.tracepoint(name) else { return Ok(false) };
        self.attached.push(attach(&self.object, &self.btf, program, name, target)?);
        Ok(true)
    }

    pub(crate) fn require_tracepoint(&mut self, program: &str, name: &str) -> Result<()> {
        let found = self.hook_tracepoint(program, name)?;
        ensure!(found, "this kernel is not supported: it has no tracepoint {name}");
        Ok(())
    }

    /// Has the children of followed processes followed too.
    pub(crate) fn follow_processes(&mut self) -> Result<()> {
        self.require_tracepoint("task_freed", "sched_process_free")?;
        self.require_tracepoint("task_forked", "sched_process_fork")
    }

    /// Loads a program for probes in user space.
    pub(crate) fn probe(&self, program: &str) -> Result<OwnedFd> {
        let kind = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        load(&self.object, &self.btf, program, Purpose { kind, ..Purpose::default() })
    }

    /// Loads a program for [`sys::attach_to_uprobes`].
    pub(crate) fn multi_probe(&self, program: &str) -> Result<OwnedFd> {
        let kind = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        let attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        load(&self.object, &self.btf, program, Purpose { kind, attach_type, ..Purpose::default() })
    }

    /// Since when a function has been hooked.
    pub(crate) fn hooked_since_ns(&self, name: &str) -> Option<u64> {
        self.attached.iter().find(|known| known.target == name).map(|known| known.since_ns)
    }

    pub(crate) fn targets(&self) -> Vec<String> {
        let mut names: Vec<_> = self.attached.iter().map(|known| known.target.clone()).collect();
        names.dedup();
        names
    }

    pub(crate) fn recursion_misses(&self) -> Result<u64> {
        self.recursion_misses_of(|_| true)
    }

    /// Those of the programs whose names are `wanted`.
    pub(crate) fn recursion_misses_of(&self, wanted: impl Fn(&str) -> bool) -> Result<u64> {
        let programs = self.attached.iter().filter(|known| wanted(&known.program));
        programs.map(|known| Ok(sys::recursion_misses(known.fd.as_fd())?)).sum()
    }

    pub(crate) fn runnable(&self, program: &str) -> Result<Runnable> {
        let kind = bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT as u32;
        load(&self.object, &self.btf, program, Purpose { kind, ..Purpose::default() }).map(Runnable)
    }

    pub(crate) fn run(&self, program: &Runnable, arguments: &[u64]) -> Result<[u8; 256]> {
        let mut answer = [0; 256];
        sys::run(program.0.as_fd(), arguments).context("cannot run an eBPF program")?;
        self.maps["ANSWER"].read(&mut answer)?;
        Ok(answer)
    }

    /// Runs a program that answers with a number.
    pub(crate) fn ask(&self, program: &Runnable, arguments: &[u64]) -> Result<u64> {
        Ok(u64::from_ne_bytes(self.run(program, arguments)?[..8].try_into()?))
    }
}

impl Drop for Programs {
    /// Detaching a program waits for grace periods, so they wait together.
    fn drop(&mut self) {
        thread::scope(|scope| {
            for attached in self.attached.drain(..) {
                let _ = thread::Builder::new().spawn_scoped(scope, move || drop(attached));
            }
        });
    }
}

fn make_map(name: &str, definition: &aya_obj::Map, settings: &Settings) -> Result<Map> {
    let mut shape = MapShape {
        kind: definition.map_type(),
        key_bytes: definition.key_size(),
        value_bytes: definition.value_size(),
        entries: definition.max_entries(),
        flags: definition.map_flags(),
    };
    let has = |option| settings.options & option != 0;
    match name {
        "RINGS" => {
            shape.value_bytes = settings.geometry.ring_bytes().try_into()?;
            shape.entries = settings.geometry.rings.try_into()?;
            shape.flags |= BPF_F_MMAPABLE;
        }
        "FILES" if has(option::ANY_FILE) => shape.entries = RECORDED_FILES as u32,
        // A recorded path has up to five keys.
        "FILES" if has(option::RECORD) => shape.entries = 8 * WATCHES as u32,
        // A file on an overlay has up to three inodes.
        "FILES" => shape.entries = 4 * WATCHES as u32,
        "PROCESSES" if has(option::RECORD) => shape.entries = RECORDED_PROCESSES as u32,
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

fn load(object: &Object, btf: &OwnedFd, program: &str, purpose: Purpose<'_>) -> Result<OwnedFd> {
    let key = object.programs.get(program).context("no such eBPF program")?.function_key();
    sys::load(&object.functions[&key], btf.as_fd(), purpose).map_err(|refusal| {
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

fn attach(
    object: &Object,
    btf: &OwnedFd,
    program: &str,
    name: &str,
    target: Target<'_>,
) -> Result<Attached> {
    let attempt = || {
        let section = object.programs.get(program).map(|program| &program.section);
        ensure!(section.is_some(), "there is no eBPF program {program}");
        let attach_type = match section {
            Some(ProgramSection::FEntry { .. }) => bpf_attach_type::BPF_TRACE_FENTRY,
            Some(ProgramSection::FExit { .. }) => bpf_attach_type::BPF_TRACE_FEXIT,
            _ => bpf_attach_type::BPF_TRACE_RAW_TP,
        };
        let purpose = Purpose {
            kind: bpf_prog_type::BPF_PROG_TYPE_TRACING as u32,
            attach_type: attach_type as u32,
            target: target.id,
            module: target.module.map(AsFd::as_fd),
        };
        let fd = load(object, btf, program, purpose)?;
        let link = sys::attach(fd.as_fd())?;
        let (program, target) = (program.to_owned(), name.to_owned());
        Ok(Attached { program, target, since_ns: monotonic_ns(), _link: link, fd })
    };
    attempt().with_context(|| format!("cannot hook {name}"))
}
