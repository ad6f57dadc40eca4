//! What the formats of stacks share: what a stack can be weighed by, and the pass that does it.

use anyhow::{Result, ensure};
use iotracer_trace::{
    View,
    input::{Input, Summary},
    profile::{Profile, Weights},
};

/// What a stack is weighed by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weight {
    /// Its calls.
    Calls,
    /// The bytes that those read and wrote.
    Bytes,
    /// The bytes of their bios.
    DeviceBytes,
    /// The nanoseconds in them.
    #[default]
    Time,
}

impl Weight {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Calls, Self::Bytes, Self::DeviceBytes, Self::Time];

    /// The value of `--weight`, and pprof's type of sample.
    pub fn name(self) -> &'static str {
        ["calls", "bytes", "device-bytes", "time"][self as usize]
    }

    pub(super) fn unit(self) -> &'static str {
        ["count", "bytes", "bytes", "nanoseconds"][self as usize]
    }

    pub(super) fn of(self, weights: &Weights) -> u64 {
        [weights.calls, weights.bytes, weights.device_bytes, weights.time_ns][self as usize]
    }
}

/// Fails if the input has calls, and none has a stack.
pub(super) fn read(input: Input) -> Result<(Profile, Summary)> {
    let (name, observer) = (input.name.clone(), input.observer());
    let (mut profile, mut has_calls) = (Profile::default(), false);
    let summary = input.read(|event, names| {
        let event = View::new(event, names);
        has_calls |= event.as_call().is_some();
        profile.add(event);
        Ok(())
    })?;
    ensure!(
        !(has_calls && profile.sites().is_empty()),
        "{name} has no stacks; `iotracectl record --stacks` records them"
    );
    profile.caveat(&summary.names).iter().for_each(|caveat| observer.warn(caveat));
    Ok((profile, summary))
}
