//! `record --waits` and `--stacks`, and what `explain` makes of them.

mod culprits;
mod databases;
mod kinds;
mod stacks;
mod stalls;

use crate::support::{
    disk::{Device, Mount},
    files::unique,
    shell::{Undo, sh},
    trace::{Recorder, Trace, end_shared},
    trials,
};
use libtest_mimic::Trial;
use serde_json::Value;
use std::{
    fs,
    sync::{Mutex, PoisonError},
};

/// What the recording that these tests share is of.
const RECORDED: &str = "/mnt/waits";

static SHARED: Mutex<Option<Recorder>> = Mutex::new(None);

pub(crate) fn trials() -> Vec<Trial> {
    let last = trials![the_recording_of_waits_ends_cleanly];
    [kinds::trials(), culprits::trials(), databases::trials(), last, stacks::trials()]
        .into_iter()
        .flatten()
        .collect()
}

fn with_shared<T>(user: impl FnOnce(&Recorder) -> T) -> T {
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    user(shared.get_or_insert_with(|| {
        end_shared();
        fs::create_dir_all(RECORDED).unwrap();
        Recorder::start(&format!("--waits {RECORDED}"))
    }))
}

fn the_recording_of_waits_ends_cleanly() {
    with_shared(|_| {});
    let recorder = SHARED.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap();
    let messages = recorder.messages.clone();
    recorder.interrupt();
    assert!(sh!("cat {messages}").contains("Recorded "));
}

/// A filesystem of which one directory is recorded.
struct Stage {
    /// That directory.
    path: String,
    _undo: Undo,
    /// What is elsewhere in it is not recorded.
    mount: Mount,
}

impl Stage {
    fn new(mount: Mount) -> Self {
        let path = unique(&format!("{RECORDED}/fs"));
        with_shared(|recorder| {
            sh!("mkdir {path} {0}/recorded; mount --bind {0}/recorded {path}", mount.path);
            recorder.settle(&path);
        });
        Self { _undo: Undo(format!("umount {path}")), path, mount }
    }

    fn in_memory() -> Self {
        Self::new(Device::new("none", None).mount("tmpfs", ""))
    }

    fn device(&self) -> &Device {
        &self.mount.device
    }
}

/// The part of the shared recording that is of some work.
struct Episode {
    selection: String,
    trace: Trace,
}

impl Episode {
    /// Checks that it is complete, and that each call's waits add up.
    fn of(work: impl FnOnce()) -> Self {
        let selection = with_shared(|recorder| recorder.select_below(RECORDED, work));
        let trace = Trace::export(&selection).complete();
        trace.check_waits();
        Self { selection, trace }
    }

    fn json(&self, command: &str) -> Value {
        serde_json::from_str(&sh!("iotracectl {command} --json {}", self.selection)).unwrap()
    }

    /// What `explain` says of a process's calls by an operation, the slowest first.
    fn calls(&self, pid: u32, op: &str) -> Vec<Value> {
        let Value::Array(mut calls) =
            self.json("explain --slower 1ms --limit 1000")["calls"].take()
        else {
            panic!("there are no calls");
        };
        calls.retain(|call| call["pid"] == pid && call["op"] == op);
        assert!(!calls.is_empty(), "no {op} by {pid} was slow");
        calls
    }

    fn rules(&self) -> Vec<Value> {
        let findings = self.json("diagnose")["findings"].take();
        findings.as_array().unwrap().iter().map(|finding| finding["rule"].clone()).collect()
    }
}

/// The part of a call, as `explain` has it, that it waited for a kind.
fn share(call: &Value, kind: &str) -> f64 {
    call["waits"][kind].as_f64().unwrap_or(0.0) / call["duration_ns"].as_f64().unwrap()
}
