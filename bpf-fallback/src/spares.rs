//! Which programs get a [spare](iotracer_common::hooks::spares), for how long, and what is lost all
//! the same.
//!
//! A spare doubles what the kernel spends on a hook. So the spares are on trial: they are attached at
//! the start, and go if the kernel has skipped none of these programs by the end of that. From the
//! first skip on, they stay.
//!
//! ```text
//! Trial ── a minute without a skip ──► Draining ──► Off
//!   └── a skip ──► Kept ◄── a skip ───────┴──────────┘
//! ```

use crate::btf::Types;
use anyhow::{Result, bail};
use iotracer_common::{
    abi::CallKind,
    hooks::{
        probes::{Event, Group, Probe},
        spares::Mode,
    },
};
use std::{cell::Cell, env, fs};

const SETTING: &str = "IOTRACER_SPARES";
const TRIAL_NS: u64 = 60_000_000_000;
const DRAIN_NS: u64 = 1_000_000_000;

/// What runs in interrupts too, which no kernel holds off for a program.
const IN_INTERRUPTS: [Event; 11] = [
    Event::ResultPosted,
    Event::AttemptCompleted,
    Event::CallCompleted,
    Event::BioEnded,
    Event::RequestDone,
    Event::RequestIssued,
    Event::TaskFreed,
    Event::TaskWoken,
    Event::UringComplete,
    Event::UringOverflow,
    Event::UringTaskAdd,
];

/// What else is on the path of every read, write or sync.
const FREQUENT: [Probe; 8] = [
    Probe::Call(CallKind::Read),
    Probe::Call(CallKind::Write),
    Probe::Call(CallKind::Sync),
    Probe::Event(Event::CacheMissed),
    Probe::Event(Event::Jbd2Awaited),
    Probe::Event(Event::XfsLogAwaited),
    Probe::Event(Event::BioSubmitted),
    Probe::Event(Event::DirectBioMade),
];

/// What loses nothing when it is skipped. An interrupt can find a spinlock taken while the first two
/// run, which is of no interest. The third finds the calls that a thread has left, and so does its
/// next run.
const DISPENSABLE: [Event; 3] =
    [Event::ContentionBegun, Event::ContentionEnded, Event::SystemCalled];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Choice {
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Trial { until_ns: u64 },
    Draining { until_ns: u64 },
    Off,
    Kept,
}

/// The kernel's counts of skips, each summed over the programs that have a copy.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Skips {
    /// Of the copies that run first.
    pub first: u64,
    /// Of the copies that are always attached.
    pub permanent: u64,
    /// Of all copies.
    pub any: u64,
    /// The programs' own count of the skips that a second copy has covered.
    pub covered: i64,
}

pub(crate) struct Policy {
    choice: Choice,
    /// A task can be preempted inside a program.
    is_preemptible: bool,
    phase: Phase,
    is_over: bool,
    /// The counts when programs were last attached or detached, and what had been lost by then.
    since: (Skips, u64),
    /// The most that [`Policy::lost`] has said.
    lost: Cell<u64>,
}

/// Whether skipping a probe's program can lose anything.
pub(crate) fn matters(probe: Probe) -> bool {
    !DISPENSABLE.map(Probe::Event).contains(&probe)
}

fn is_preemptible() -> Result<bool> {
    Ok(match fs::read_to_string("/sys/kernel/debug/sched/preempt") {
        Ok(models) => !(models.contains("(none)") || models.contains("(voluntary)")),
        Err(_) => nix::sys::utsname::uname()?.version().to_string_lossy().contains("PREEMPT"),
    })
}

impl Policy {
    /// The one for this machine.
    pub(crate) fn choose(types: &Types, now_ns: u64) -> Result<Self> {
        let choice = match env::var_os(SETTING).unwrap_or_default().to_str() {
            Some("" | "auto") => Choice::Auto,
            Some("always") => Choice::Always,
            Some("never") => Choice::Never,
            _ => bail!("{SETTING} must be auto, always or never"),
        };
        // With that, changing a function's programs hides the returns of the calls that are in it.
        let drops_returns = types.look_up("bpf_tramp_image.ip_after_call").is_some();
        Ok(Self::new(choice, is_preemptible()?, drops_returns, now_ns))
    }

    fn new(choice: Choice, is_preemptible: bool, drops_returns: bool, now_ns: u64) -> Self {
        let is_on_trial = choice == Choice::Auto && !(is_preemptible && drops_returns);
        let phase =
            if is_on_trial { Phase::Trial { until_ns: now_ns + TRIAL_NS } } else { Phase::Kept };
        Self {
            choice,
            is_preemptible,
            phase,
            is_over: false,
            since: Default::default(),
            lost: Cell::new(0),
        }
    }

    /// Whether a probe's programs are loaded twice. Each copy takes the verifier its time.
    pub(crate) fn wants_spare(&self, probe: Probe) -> bool {
        let is_uring = matches!(probe, Probe::Event(event) if event.point().group == Group::Uring);
        let is_exposed = self.choice == Choice::Always || FREQUENT.contains(&probe) || is_uring;
        self.choice != Choice::Never
            && matters(probe)
            && (IN_INTERRUPTS.map(Probe::Event).contains(&probe)
                || (self.is_preemptible && is_exposed))
    }

    /// Whether the spares are to be attached.
    pub(crate) fn is_on(&self) -> bool {
        self.mode() == Mode::On
    }

    /// What the programs are to be told.
    pub(crate) fn mode(&self) -> Mode {
        match self.phase {
            Phase::Trial { .. } | Phase::Kept => Mode::On,
            Phase::Draining { .. } => Mode::Draining,
            Phase::Off => Mode::Off,
        }
    }

    /// Whether nothing will change any more.
    pub(crate) fn is_final(&self) -> bool {
        self.phase == Phase::Kept || self.is_over
    }

    /// Lets nothing change any more.
    pub(crate) fn end(&mut self) {
        self.is_over = true;
    }

    /// How many hooks neither copy has run for.
    pub(crate) fn lost(&self, now: Skips) -> u64 {
        let (then, before) = self.since;
        let since = if self.is_on() {
            (now.first - then.first).saturating_sub_signed(now.covered - then.covered)
        } else {
            now.permanent - then.permanent
        };
        self.lost.set(self.lost.get().max(before + since));
        self.lost.get()
    }

    /// Moves on to the phase that the counts call for.
    pub(crate) fn advance(&mut self, now: Skips, now_ns: u64) {
        let (was_on, lost) = (self.is_on(), self.lost(now));
        self.phase = match self.phase {
            _ if now.any > 0 => Phase::Kept,
            Phase::Trial { until_ns } if now_ns >= until_ns => {
                Phase::Draining { until_ns: now_ns + DRAIN_NS }
            }
            Phase::Draining { until_ns } if now_ns >= until_ns => Phase::Off,
            same => same,
        };
        if self.is_on() != was_on {
            self.since = (now, lost);
        }
    }

    /// Programs have been attached or detached between two counts. Meanwhile some had no copy.
    pub(crate) fn note_change(&mut self, before: Skips, after: Skips) {
        self.since = (after, self.lost(before) + after.permanent - before.permanent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skips(first: u64, second: u64, covered: i64) -> Skips {
        Skips { first, permanent: second, any: first + second, covered }
    }

    #[test]
    fn spares_go_after_a_quiet_minute_and_stay_from_the_first_skip() {
        let mut policy = Policy::new(Choice::Auto, true, false, 0);
        let mut mode_at = |skips, now_ns| {
            policy.advance(skips, now_ns);
            (policy.mode(), policy.lost(skips))
        };
        assert_eq!(mode_at(skips(0, 0, 0), TRIAL_NS - 1), (Mode::On, 0));
        assert_eq!(mode_at(skips(0, 0, 0), TRIAL_NS), (Mode::Draining, 0));
        assert_eq!(mode_at(skips(0, 0, 0), TRIAL_NS + DRAIN_NS), (Mode::Off, 0));
        assert_eq!(mode_at(skips(0, 7, 0), 2 * TRIAL_NS), (Mode::On, 7));
        assert_eq!(mode_at(skips(0, 7, 0), 9 * TRIAL_NS), (Mode::On, 7));
    }

    #[test]
    fn only_what_both_copies_skip_is_lost() {
        let mut policy = Policy::new(Choice::Auto, true, false, 0);
        policy.advance(skips(100, 50, 100), 1);
        assert_eq!((policy.is_final(), policy.lost(skips(100, 50, 100))), (true, 0));
        assert_eq!(policy.lost(skips(130, 53, 127)), 3);
        // The count of covered skips is read later than the kernel's, and can be ahead.
        assert_eq!(policy.lost(skips(130, 53, 135)), 3);
        assert_eq!(policy.lost(skips(130, 53, -1)), 131);
    }

    #[test]
    fn a_copy_that_runs_alone_while_another_is_attached_covers_nothing() {
        let mut policy = Policy::new(Choice::Always, true, false, 0);
        policy.note_change(skips(5, 0, 4), skips(5, 2, 900));
        assert_eq!(policy.lost(skips(15, 2, 900)), 1 + 2 + 10);
    }

    #[test]
    fn spares_stay_where_detaching_them_would_lose_returns() {
        let is_final =
            |is_preemptible| Policy::new(Choice::Auto, is_preemptible, true, 0).is_final();
        assert_eq!([true, false].map(is_final), [true, false]);
    }

    #[test]
    fn only_what_the_kernel_can_skip_gets_a_spare() {
        let probes = [
            Probe::Event(Event::RequestDone),
            Probe::Call(CallKind::Read),
            Probe::Call(CallKind::Open),
            Probe::Event(Event::ContentionBegun),
        ];
        let spared = |choice, is_preemptible| {
            let policy = Policy::new(choice, is_preemptible, false, 0);
            probes.map(|probe| policy.wants_spare(probe))
        };
        assert_eq!(spared(Choice::Always, false), [true, false, false, false]);
        assert_eq!(spared(Choice::Auto, true), [true, true, false, false]);
        assert_eq!(spared(Choice::Always, true), [true, true, true, false]);
        assert_eq!(spared(Choice::Never, true), [false; 4]);
    }
}
