//! What tests are made of. Everything here panics on failure and cleans up on drop.

pub(crate) mod aio;
pub(crate) mod backend;
pub(crate) mod disk;
pub(crate) mod files;
pub(crate) mod fio;
pub(crate) mod shell;
pub(crate) mod trace;
pub(crate) mod watch;

use backend::Backend;
use libtest_mimic::Trial;
use std::{
    panic::{self, AssertUnwindSafe},
    time::{Duration, Instant},
};

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;

/// Makes a trial of each function named.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$($crate::support::trial(module_path!(), stringify!($test), $test)),*]
    };
}
pub(crate) use trials;

/// How the failure begins of a test that needs every event, when the backend has counted a loss.
pub(crate) const LOSS_COUNTED: &str = "events were lost";

/// While an eBPF program is interrupted, or from 7.x on preempted, the kernel skips it on that CPU.
/// The backend cannot prevent that, only count it, so such a run is made again, on 7.x with less
/// preemption.
pub(crate) fn trial(module: &'static str, name: &str, test: impl Fn() + Send + 'static) -> Trial {
    let module = module.trim_start_matches("conformance::");
    let uses_bpf = backend::backend() == Backend::Bpf
        || name.starts_with("both_backends")
        || module.starts_with("levels")
        || name.contains("uring_rules")
        || name.contains("a_sample");
    let repeats = if uses_bpf { 7 } else { 0 };
    Trial::test(format!("{module}::{name}"), move || {
        let start = Instant::now();
        let mut _calm = None;
        for repeats_left in (0..=repeats).rev() {
            if module.starts_with("tree") {
                backend::ensure_running();
            } else {
                backend::ensure_recordable();
            }
            let Err(failure) = panic::catch_unwind(AssertUnwindSafe(&test)) else { break };
            let message = failure.downcast_ref::<String>();
            if repeats_left == 0 || !message.is_some_and(|text| text.starts_with(LOSS_COUNTED)) {
                panic::resume_unwind(failure);
            }
            print!("again, ");
            if kernel().starts_with('7') {
                _calm.get_or_insert_with(preempt_seldom);
            }
        }
        print!("{:.1} s, ", start.elapsed().as_secs_f64());
        Ok(())
    })
}

fn preempt_seldom() -> shell::Undo {
    let set = |feature: &str, slice_ns: &str| {
        format!(
            "cd /sys/kernel/debug/sched; echo {feature} > features; echo {slice_ns} > base_slice_ns"
        )
    };
    let before = shell::succeed("cat /sys/kernel/debug/sched/base_slice_ns");
    shell::succeed(&set("NO_WAKEUP_PREEMPTION", "24000000"));
    shell::Undo(set("WAKEUP_PREEMPTION", &before))
}

/// The kernel's series, such as `6.12`.
pub(crate) fn kernel() -> String {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    release.split('.').take(2).collect::<Vec<_>>().join(".")
}

pub(crate) fn set_up(backend: Backend) {
    backend::choose(backend);
    files::set_up();
}

/// Waits for something that the kernel or another process is about to do.
#[track_caller]
pub(crate) fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
