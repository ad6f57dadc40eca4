//! What `report`, `diagnose` and `top` make of real programs.
//!
//! These ask the same of every backend as the tests of `record` do, so they run with one.

mod reports;
mod rules;

use crate::support::{
    backend::{Backend, backend},
    shell::sh,
};
use libtest_mimic::Trial;
use serde_json::Value;

pub(crate) fn trials() -> Vec<Trial> {
    match backend() {
        Backend::Module => rules::trials().into_iter().chain(reports::trials()).collect(),
        Backend::Bpf => Vec::new(),
    }
}

/// What a command says, as JSON, of the shared recording's events during `work`.
fn answer(command: &str, work: impl FnOnce()) -> Value {
    let selection = crate::support::trace::with_shared(|recorder| recorder.select(work));
    // Of no events there would be no findings either.
    sh!("iotracectl export --format csv {selection} | grep -q ,VFS,");
    let answer: Value =
        serde_json::from_str(&sh!("iotracectl {command} --json {selection}")).unwrap();
    assert!(!answer["caveats"].to_string().contains("lost"), "{}", answer["caveats"]);
    answer
}
