//! Which programs are attached to which of the kernel's functions and tracepoints.

use crate::{
    btf::{self, Target},
    programs::{Programs, Runnable, text},
    spares::{self, Policy, Skips},
    sys,
};
use anyhow::{Context, Result, anyhow};
use iotracer_capture::monotonic_ns;
use iotracer_common::hooks::{
    probes::{Attach, Group, Need, Probe, ProbePoint, Symbol, TABLE},
    spares::Role,
};
use std::{
    collections::HashSet,
    os::fd::{AsFd, OwnedFd},
    thread,
};

/// The kernel's internal errno for what an architecture does not implement.
const ENOTSUPP: i32 = 524;

/// What the names of system calls begin with on each architecture.
const SYSTEM_CALL_PREFIXES: [&str; 5] = ["__x64_", "__arm64_", "__riscv_", "__s390x_", ""];

/// The attached programs. Dropping this detaches them.
pub(crate) struct Attachments {
    all: Vec<Attachment>,
    policy: Policy,
    switch_spares: Runnable,
}

/// One copy of a program on one target.
struct Attachment {
    probe: Probe,
    target: String,
    role: Role,
    since_ns: u64,
    /// A spare has none while it is off.
    link: Option<OwnedFd>,
    program: OwnedFd,
}

/// What is about to be attached. Its programs are verified side by side, which is what takes time.
pub(crate) struct Batch<'a> {
    programs: &'a mut Programs,
    attachments: &'a mut Attachments,
    planned: Vec<(&'static ProbePoint, String, Target)>,
}

impl Attachment {
    fn attach(&mut self) -> Result<()> {
        let link = sys::attach(self.program.as_fd()).map_err(|error| match error.raw_os_error() {
            Some(ENOTSUPP) => anyhow!(
                "this kernel cannot attach eBPF programs to functions (fentry); on arm64 that takes Linux 6.4"
            ),
            _ => error.into(),
        });
        self.link = Some(link.with_context(|| format!("cannot hook {}", self.target))?);
        self.since_ns = monotonic_ns();
        Ok(())
    }

    fn is_spare(&self) -> bool {
        self.role.contains(Role::SPARE)
    }
}

/// Closing a link or a probe waits for grace periods, so they wait together.
pub(crate) fn close_all(links: impl Iterator<Item = OwnedFd>) {
    thread::scope(|scope| {
        for link in links {
            let _ = thread::Builder::new().spawn_scoped(scope, move || drop(link));
        }
    });
}

impl Attachments {
    pub(crate) fn new(programs: &Programs) -> Result<Self> {
        let policy = Policy::choose(&programs.types, monotonic_ns())?;
        Ok(Self { all: Vec::new(), policy, switch_spares: programs.runnable("switch_spares")? })
    }

    pub(crate) fn batch<'a>(&'a mut self, programs: &'a mut Programs) -> Batch<'a> {
        Batch { programs, attachments: self, planned: Vec::new() }
    }

    /// Attaches every probe point of a group.
    pub(crate) fn attach_group(&mut self, programs: &mut Programs, group: Group) -> Result<()> {
        let mut batch = self.batch(programs);
        batch.add_group(group)?;
        batch.attach()
    }

    /// The programs stay loaded, and so keep their counts.
    pub(crate) fn detach(&mut self) {
        close_all(self.all.iter_mut().filter_map(|known| known.link.take()));
        self.policy.end();
    }

    pub(crate) fn is_attached(&self, probe: Probe, name: &str) -> bool {
        self.all.iter().any(|known| known.probe == probe && known.target == name)
    }

    /// What a function is hooked for, and since when.
    pub(crate) fn attached_to(&self, name: &str) -> Option<(Probe, u64)> {
        let known = self.all.iter().find(|known| known.target == name)?;
        Some((known.probe, known.since_ns))
    }

    /// The functions and tracepoints that are hooked, each once.
    pub(crate) fn targets(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        let names = self.all.iter().map(|known| &known.target);
        names.filter(|&name| seen.insert(name)).cloned().collect()
    }

    /// The skips of the programs that have a copy. This also tells them the spares' mode.
    fn count_skips(&self, programs: &Programs) -> Result<Skips> {
        let mut skips = Skips::default();
        for known in self.all.iter().filter(|known| !known.role.is_empty()) {
            let count = sys::recursion_misses(known.program.as_fd())?;
            skips.any += count;
            skips.first += if known.role.contains(Role::FIRST) { count } else { 0 };
            skips.permanent += if known.is_spare() { 0 } else { count };
        }
        skips.covered =
            programs.run_for_word(&self.switch_spares, &[self.policy.mode() as u64])?.cast_signed();
        Ok(skips)
    }

    /// How often the kernel has skipped a hook, because its programs were running already.
    pub(crate) fn skipped(&self, programs: &Programs) -> Result<u64> {
        let alone = self.all.iter().filter(|it| it.role.is_empty() && spares::matters(it.probe));
        let counts = alone.map(|known| Ok(sys::recursion_misses(known.program.as_fd())?));
        Ok(counts.sum::<Result<u64>>()? + self.policy.lost(self.count_skips(programs)?))
    }

    /// Attaches or detaches the spares, if it is time for that.
    pub(crate) fn tend_spares(&mut self, programs: &Programs) -> Result<()> {
        if self.policy.is_final() {
            return Ok(());
        }
        let was_on = self.policy.is_on();
        self.policy.advance(self.count_skips(programs)?, monotonic_ns());
        match (was_on, self.policy.is_on()) {
            (false, true) => self.change(programs, |all| {
                all.iter_mut().filter(|known| known.is_spare()).try_for_each(Attachment::attach)
            }),
            (true, false) => self.change(programs, |all| {
                close_all(
                    all.iter_mut().filter(|it| it.is_spare()).filter_map(|it| it.link.take()),
                );
                Ok(())
            }),
            _ => Ok(()),
        }
    }

    /// Attaches or detaches something, and keeps the count of what is lost right.
    fn change(
        &mut self,
        programs: &Programs,
        change: impl FnOnce(&mut Vec<Attachment>) -> Result<()>,
    ) -> Result<()> {
        let before = self.count_skips(programs)?;
        let outcome = change(&mut self.all);
        self.policy.note_change(before, self.count_skips(programs)?);
        outcome
    }
}

impl Drop for Attachments {
    fn drop(&mut self) {
        self.detach();
    }
}

impl Batch<'_> {
    /// Adds every probe point of a group.
    pub(crate) fn add_group(&mut self, group: Group) -> Result<()> {
        let mut points = TABLE.iter().filter(|point| point.group == group);
        points.try_for_each(|point| self.add_point(point).map(drop))
    }

    /// Adds a probe point for those of its symbols that the kernel has, and returns the others.
    pub(crate) fn add_point(&mut self, point: &'static ProbePoint) -> Result<Vec<Symbol>> {
        let mut absent = Vec::new();
        for &symbol in point.symbols {
            let (module, name) = (text(symbol.module), text(symbol.name));
            let is_system_call = point.attach != Attach::Tracepoint && name.starts_with("sys_");
            let mut is_found = false;
            for prefix in if is_system_call { &SYSTEM_CALL_PREFIXES[..] } else { &[""] } {
                is_found |= self.add_symbol(point, module, &format!("{prefix}{name}"))?;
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

    /// Adds a probe point for one target, unless it is there already. Returns false if the kernel has
    /// no such target, or has it in a `module` that is not loaded.
    pub(crate) fn add_symbol(
        &mut self,
        point: &'static ProbePoint,
        module: &str,
        name: &str,
    ) -> Result<bool> {
        let is_planned = self.planned.iter().any(|it| it.0.probe == point.probe && it.1 == name);
        if is_planned || self.attachments.is_attached(point.probe, name) {
            return Ok(true);
        }
        let Some(target) = self.programs.types.target(point, module, name)? else {
            return Ok(false);
        };
        self.planned.push((point, name.into(), target));
        Ok(true)
    }

    /// Whether it has a probe for any target.
    pub(crate) fn has(&self, probe: Probe) -> bool {
        self.planned.iter().any(|(point, ..)| point.probe == probe)
    }

    /// The roles of a probe point's copies, in the order to attach them in. A tracepoint runs its oldest
    /// program first, and a function its newest.
    fn roles(&self, point: &ProbePoint) -> Vec<Role> {
        match point.attach {
            _ if !self.attachments.policy.wants_spare(point.probe) => vec![Role::EMPTY],
            Attach::Tracepoint => vec![Role::FIRST, Role::SECOND | Role::SPARE],
            _ => vec![Role::SECOND, Role::FIRST | Role::SPARE],
        }
    }

    /// Attaches all that has been added, in that order, or nothing.
    pub(crate) fn attach(self) -> Result<()> {
        if self.planned.is_empty() {
            return Ok(());
        }
        let (mut jobs, mut places) = (Vec::new(), Vec::new());
        for (point, name, target) in &self.planned {
            for program in self.programs.names_for(point.probe) {
                for role in self.roles(point) {
                    jobs.push((program.clone(), role, target));
                    places.push((point.probe, name.clone(), role));
                }
            }
        }
        let mut new = Vec::new();
        for ((probe, target, role), program) in
            places.into_iter().zip(self.programs.load_all(&jobs))
        {
            let program = program.with_context(|| format!("cannot hook {target}"))?;
            new.push(Attachment { probe, target, role, since_ns: 0, link: None, program });
        }
        let has_spares = self.attachments.policy.is_on();
        self.attachments.change(self.programs, |all| {
            let mut due = new.iter_mut().filter(|it| has_spares || !it.is_spare());
            due.try_for_each(Attachment::attach).map(|()| all.extend(new))
        })
    }
}
