//! `wasted-readahead`: most of what is read from the device is readahead that nobody uses.

use crate::{
    diagnose::{
        Cost, Finding,
        rule::{Blamed, Rule},
    },
    report::{Report, model::File},
};
use iotracer_display::units::{bytes, percent};
use iotracer_trace::{Names, Op};
use serde_json::json;

const MIN_UNUSED_BYTES: u64 = 1 << 20;
/// A reader that stops early leaves an extent or two, which is no pattern.
const MIN_UNUSED_EXTENTS: u64 = 8;

#[derive(Default)]
pub(super) struct WastedReadahead;

impl Rule for WastedReadahead {
    const NAME: &str = "wasted-readahead";
    const ADVICE: &str =
        "Call posix_fadvise with POSIX_FADV_RANDOM, or lower the device's read_ahead_kb.";
    const BLAMES: Blamed = Blamed::Commonest(&[Op::Read, Op::Fault]);

    fn finish(self, report: &Report, _: &Names) -> impl Iterator<Item = Finding> {
        report.single_files().filter_map(check)
    }
}

fn check(file: &File) -> Option<Finding> {
    let (readahead, fetched) = (&file.readahead, file.blk.traffic.reads.bytes);
    let unused = readahead.unused_bytes - readahead.unused_by_faults;
    if unused < MIN_UNUSED_BYTES.max(fetched / 2) || readahead.unused_extents < MIN_UNUSED_EXTENTS {
        return None;
    }
    let (share, all) = (percent(unused, fetched), bytes(fetched));
    Some(WastedReadahead::finding(
        file.path.clone(),
        format!("{share} of the {all} read from the device was read ahead and never used."),
        json!({
            "unused_bytes": unused,
            "read_ahead_bytes": readahead.bytes,
            "asked_bytes": file.vfs.traffic.reads.bytes,
        }),
        Cost { bytes: Some(unused), ..Cost::default() },
    ))
}
