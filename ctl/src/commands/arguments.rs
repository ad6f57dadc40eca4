//! The kinds of argument that several commands take.

use clap::{ValueEnum, builder::RangedU64ValueParser, error::ErrorKind};
use iotracer_common::tree::limits::EVENTS_PER_LOG;
use iotracer_display::units::display_path;
use iotracer_record::BackendChoice;
use iotracer_trace::Level;
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub(crate) enum Backend {
    /// The module if it is loaded, else eBPF
    #[default]
    Auto,
    /// The kernel module
    Module,
    /// The eBPF programs
    Bpf,
}

impl From<Backend> for BackendChoice {
    fn from(argument: Backend) -> Self {
        match argument {
            Backend::Auto => Self::Auto,
            Backend::Module => Self::Module,
            Backend::Bpf => Self::Bpf,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum LevelChoice {
    User,
    Uring,
    Vfs,
    Blk,
}

impl From<LevelChoice> for Level {
    fn from(choice: LevelChoice) -> Self {
        match choice {
            LevelChoice::User => Self::User,
            LevelChoice::Uring => Self::Uring,
            LevelChoice::Vfs => Self::Vfs,
            LevelChoice::Blk => Self::Blk,
        }
    }
}

/// Seconds, or a number with a unit.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.ok_or_else(|| "expected seconds, or such as 500ms, 10s or 2m".into())
}

/// One that is too long for a trace's clock is for ever.
pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().min(u128::from(u64::MAX / 2)) as u64
}

/// What is recorded, for the first line of output.
pub(crate) fn describe_subject(paths: &[PathBuf], cgroup: Option<&Path>) -> String {
    let what = match paths {
        [] => "the whole machine".into(),
        [path] => display_path(path),
        paths => format!("{} paths", paths.len()),
    };
    what + &cgroup
        .map_or(String::new(), |cgroup| format!(" for the cgroup {}", display_path(cgroup)))
}

/// Bytes, or a number of binary units.
pub(crate) fn size(text: &str) -> Result<u64, String> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let power =
        ["", "k", "m", "g"].iter().position(|&known| known == unit.trim_end_matches(['i', 'b']));
    let bytes = digits
        .parse::<u64>()
        .ok()
        .zip(power)
        .and_then(|(n, power)| n.checked_mul(1 << (10 * power)));
    bytes.filter(|&bytes| bytes > 0).ok_or_else(|| "expected a size such as 512K, 64M or 1G".into())
}

/// The number of events that a log can hold.
pub(crate) fn capacity_parser() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=EVENTS_PER_LOG as u64)
}

/// An error that ends the program as bad usage does.
pub(crate) fn usage(message: String) -> anyhow::Error {
    clap::Error::raw(ErrorKind::InvalidValue, message + "\n").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_sizes_take_units() {
        let milliseconds =
            ["2", "0.5", "30ms", "1m"].map(|text| duration(text).unwrap().as_millis());
        assert_eq!(milliseconds, [2000, 500, 30, 60_000]);
        assert_eq!(
            ["7", "2k", "3MiB", "1GB"].map(|text| size(text).unwrap()),
            [7, 2048, 3 << 20, 1 << 30]
        );
        assert!(["-1", "nan", "soon", ""].iter().all(|text| duration(text).is_err()));
        assert!(["0", "M", "1.5M", "1T", "99999999999G"].iter().all(|text| size(text).is_err()));
    }
}
