//! What `report`, `diagnose`, `diff`, `durability` and `top` make of real programs.
//!
//! These ask the same of every backend as the tests of `record` do, so they run with one.

mod crashes;
mod durability;
mod everyday;
mod reports;
mod rules;

use crate::support::{
    backend::{Backend, backend},
    files::unique,
    shell::sh,
    trace::record,
};
use libtest_mimic::Trial;
use serde_json::Value;

pub(crate) fn trials() -> Vec<Trial> {
    match backend() {
        Backend::Module => {
            let all = [
                rules::trials,
                reports::trials,
                everyday::trials,
                durability::trials,
                crashes::trials,
            ];
            all.into_iter().flat_map(|trials| trials()).collect()
        }
        Backend::Bpf => Vec::new(),
    }
}

/// Records a command's I/O below `path`, none of which may be lost. Returns the trace, and what the
/// command has printed.
fn recording(path: &str, command: &str) -> (String, String) {
    let trace = unique("/tmp/trace");
    let said = sh!(
        "{} -o {trace} {path} -- {command} 2> {trace}.said; grep -q 'none lost' {trace}.said",
        record()
    );
    (trace, said)
}

fn json(command: &str) -> Value {
    serde_json::from_str(&sh!("iotracectl {command} --json")).unwrap()
}

/// The rule of each.
fn findings(answer: &Value) -> Vec<String> {
    let all = answer["findings"].as_array().unwrap().iter();
    all.map(|finding| finding["rule"].as_str().unwrap().into()).collect()
}

/// What a command says, as JSON, of the shared recording's events during `work`.
fn answer(command: &str, work: impl FnOnce()) -> Value {
    let selection = crate::support::trace::with_shared(|recorder| recorder.select(work));
    // Of no events there would be no findings either.
    sh!("iotracectl export --format csv {selection} | grep -q ,VFS,");
    let answer = json(&format!("{command} {selection}"));
    assert!(!answer["caveats"].to_string().contains("lost"), "{}", answer["caveats"]);
    answer
}
