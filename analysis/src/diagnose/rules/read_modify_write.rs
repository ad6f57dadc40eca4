//! `read-modify-write`: writes to parts of uncached blocks have to read those blocks first.

use crate::{
    diagnose::{
        Cost, Finding,
        rule::{Blamed, Rule},
    },
    report::{Report, model::File},
};
use iotracer_display::units::count;
use iotracer_trace::{Names, Op};
use serde_json::json;

const MIN_READS: u64 = 10;
const MAX_WRITES_PER_READ: u64 = 10;

#[derive(Default)]
pub(super) struct ReadModifyWrite;

impl Rule for ReadModifyWrite {
    const NAME: &str = "read-modify-write";
    const ADVICE: &str =
        "Write whole blocks at offsets that are multiples of the block size, usually 4 KiB.";
    const BLAMES: Blamed = Blamed::Commonest(&[Op::Write]);
    const RUNS_ON_THINNED_TRACE: bool = true;

    fn finish(self, report: &Report, _: &Names) -> impl Iterator<Item = Finding> {
        report.single_files().filter_map(check)
    }
}

fn check(file: &File) -> Option<Finding> {
    let (reads, writes) = (file.reads_for_writes, file.vfs.traffic.writes.operations);
    if reads.count < MIN_READS.max(writes / MAX_WRITES_PER_READ) {
        return None;
    }
    Some(ReadModifyWrite::finding(
        file.path.clone(),
        format!(
            "{} writes needed {} reads, because they changed only parts of blocks that were not \
             cached.",
            count(writes),
            count(reads.count)
        ),
        json!({ "writes": writes, "reads_for_them": reads.count, "read_bytes": reads.bytes }),
        Cost { bytes: Some(reads.bytes), ..Cost::time(reads.time_ns) },
    ))
}
