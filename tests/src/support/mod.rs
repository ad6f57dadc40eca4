//! What tests are made of. Everything here panics on failure and cleans up on drop.

pub(crate) mod aio;
pub(crate) mod backend;
pub(crate) mod disk;
pub(crate) mod files;
pub(crate) mod fio;
pub(crate) mod process;
pub(crate) mod servers;
pub(crate) mod shell;
pub(crate) mod squashfs;
pub(crate) mod trace;
pub(crate) mod watch;
pub(crate) mod watching;

use backend::Backend;
use libtest_mimic::Trial;
use std::time::{Duration, Instant};

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;

/// Makes a trial of each function named.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$($crate::support::trial(module_path!(), stringify!($test), $test)),*]
    };
}
pub(crate) use trials;

/// A test, with the backend in the state that its module needs.
pub(crate) fn trial(module: &'static str, name: &str, test: impl Fn() + Send + 'static) -> Trial {
    let module = module.trim_start_matches("conformance::");
    let prepare = match module.starts_with("tree") {
        true => backend::ensure_running,
        false => backend::ensure_recordable,
    };
    Trial::test(format!("{module}::{name}"), move || {
        let start = Instant::now();
        prepare();
        test();
        print!("{:.1} s, ", start.elapsed().as_secs_f64());
        Ok(())
    })
}

/// The kernel's series, such as `6.12`.
pub(crate) fn kernel() -> String {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    release.split('.').take(2).collect::<Vec<_>>().join(".")
}

/// Lets a task be preempted inside a hook, until the result is dropped. A kernel that was built for one
/// model of preemption keeps that.
pub(crate) fn preempt_fully() -> Option<shell::Undo> {
    let setting = "/sys/kernel/debug/sched/preempt";
    let Ok(before) = std::fs::read_to_string(setting) else {
        print!("preemption is fixed, ");
        return None;
    };
    std::fs::write(setting, "full").unwrap();
    Some(shell::Undo(format!("echo {} > {setting}", before.split(['(', ')']).nth(1).unwrap())))
}

pub(crate) fn set_up(backend: Backend) {
    backend::choose(backend);
    files::set_up();
}

/// Waits for something that the kernel or another process is about to do.
#[track_caller]
pub(crate) fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// ftrace's list of the functions that anybody has hooked.
pub(crate) fn hooked() -> String {
    std::fs::read_to_string("/sys/kernel/tracing/enabled_functions").unwrap()
}
