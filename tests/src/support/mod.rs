//! What tests are made of. Everything here panics on failure and cleans up on drop.

pub(crate) mod aio;
pub(crate) mod backend;
pub(crate) mod disk;
pub(crate) mod files;
pub(crate) mod fio;
pub(crate) mod shell;
pub(crate) mod watch;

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

pub(crate) fn trial(module: &str, name: &str, test: impl FnOnce() + Send + 'static) -> Trial {
    let module = module.trim_start_matches("conformance::");
    Trial::test(format!("{module}::{name}"), move || {
        let start = Instant::now();
        backend::ensure_running();
        test();
        print!("{:.1} s, ", start.elapsed().as_secs_f64());
        Ok(())
    })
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
