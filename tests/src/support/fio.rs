//! fio, and its own account of what it did.

use super::{files::unique, shell::sh, watch::Access};
use std::fs;

/// Runs jobs one after another in one fio, and returns each one's I/O log. A job is a file and
/// options.
pub(crate) fn run(jobs: &[(&str, String)]) -> Vec<Vec<Access>> {
    let logs: Vec<_> = jobs.iter().map(|_| unique("/tmp/iolog")).collect();
    let arguments = jobs.iter().zip(&logs).map(|((file, options), log)| {
        format!("--name=job --stonewall --filename={file} --write_iolog={log} {options}")
    });
    sh!("{FIO} {}", arguments.collect::<Vec<_>>().join(" "));
    logs.iter().map(|log| parse(&fs::read_to_string(log).unwrap())).collect()
}

/// fio, with what costs an emulated CPU time at start-up turned off.
pub(crate) const FIO: &str = "fio --thread --clocksource=clock_gettime --disk_util=0 --max-jobs=16";

/// A version 3 log has lines of `TIME FILE ACTION [OFFSET LENGTH]`.
fn parse(log: &str) -> Vec<Access> {
    let access = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, _, action @ ("read" | "write"), offset, length] => {
            let kind = if action == "read" { 'R' } else { 'W' };
            Some((kind, offset.parse().unwrap(), length.parse().unwrap()))
        }
        _ => None,
    };
    let accesses: Vec<_> = log.lines().filter_map(access).collect();
    assert!(!accesses.is_empty(), "fio did nothing");
    accesses
}
