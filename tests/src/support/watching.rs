//! A running `top`, `snoop` or `monitor`.

use super::{backend::backend, eventually, files::unique, shell::Background, trace::end_shared};
use nix::sys::signal::Signal;
use serde_json::Value;
use std::fs;

/// A command whose hooks are live.
pub(crate) struct Watching {
    pub process: Background,
    /// The files of its standard output and error.
    pub output: String,
    pub messages: String,
}

impl Watching {
    pub(crate) fn start(command: &str) -> Self {
        Self::start_with(|backend, output| {
            format!("exec iotracectl --backend {backend} {command} > {output}")
        })
    }

    /// `script` is given the backend, and the file for standard output.
    pub(crate) fn start_with(script: impl FnOnce(&str, &str) -> String) -> Self {
        end_shared();
        let (output, messages) = (unique("/tmp/output"), unique("/tmp/messages"));
        let process = Background::start(&format!(
            "exec 2> {messages}; {}",
            script(backend().name(), &output)
        ));
        let mut watching = Self { process, output, messages };
        while !watching.said().lines().any(|line| line.starts_with("Recording")) {
            assert!(!watching.process.has_ended(), "{}", watching.said());
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        watching
    }

    pub(crate) fn said(&self) -> String {
        fs::read_to_string(&self.messages).unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn await_saying(&self, words: &str, times: usize) {
        eventually(&format!("it has said {words}"), || self.said().matches(words).count() >= times);
    }

    /// The whole lines of JSON that it has printed.
    pub(crate) fn lines(&self) -> Vec<Value> {
        let text = fs::read_to_string(&self.output).unwrap();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn stop(&mut self) {
        self.process.signal(Signal::SIGTERM);
        assert_eq!(self.process.wait(), Some(0), "{}", self.said());
    }
}
