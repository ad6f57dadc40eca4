//! The conformance suite. It formats disks and loads code into the kernel, so it runs only in a
//! guest of `vm/run`: `conformance module|bpf [FILTER]...`, or for the stress test
//! `conformance module|bpf --stress SEED SECONDS CYCLES COMMANDS`.
//!
//! Expected values come from outside the tracer: fio's own log, FIEMAP, the device's counters, or
//! what the test itself did. It shares no code with the product.

mod answers;
mod levels;
mod live;
mod module;
mod record;
mod stress;
mod support;
mod tree;
mod waits;

use libtest_mimic::{Arguments, Trial};
use std::{env, path::Path, process::ExitCode};
use support::backend::Backend;

fn main() -> ExitCode {
    let mut arguments: Vec<String> = env::args().collect();
    let backend = arguments.get(1).and_then(|name| Backend::named(name));
    let (Some(backend), true) = (backend, Path::new("/opt/iotracer/vm").exists()) else {
        eprintln!("usage, inside a guest of vm/run only: conformance module|bpf [FILTER]...");
        return ExitCode::from(2);
    };
    arguments.remove(1);
    if arguments.get(1).is_some_and(|argument| argument == "--stress") {
        let numbers: Vec<_> = arguments[2..].iter().filter_map(|n| n.parse().ok()).collect();
        let [seed, seconds, cycles, commands] = numbers[..] else {
            eprintln!("--stress takes a seed, and the least seconds, cycles and commands");
            return ExitCode::from(2);
        };
        support::set_up(backend);
        stress::run(seed, stress::Amount { seconds, cycles, commands });
        return ExitCode::SUCCESS;
    }
    // The library takes one filter.
    let filters: Vec<_> =
        arguments.extract_if(1.., |argument| !argument.starts_with('-')).collect();
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_iter(arguments) };
    // The tests need every event, so no eBPF program may go without its spare.
    // SAFETY: There is no other thread yet.
    unsafe { env::set_var("IOTRACER_SPARES", "always") };
    support::set_up(backend);
    let is_wanted =
        |trial: &Trial| filters.is_empty() || filters.iter().any(|f| trial.name().contains(f));
    let trials = [
        tree::trials(),
        answers::trials(),
        record::trials(),
        levels::trials(),
        waits::trials(),
        live::trials(),
        module::trials(),
        tree::last_trials(),
    ];
    let trials = trials.into_iter().flatten().filter(is_wanted).collect();
    libtest_mimic::run(&arguments, trials).exit_code()
}
