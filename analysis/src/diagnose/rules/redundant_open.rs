//! `redundant-open`: a process that has a file open opens it again, only to sync it.

use crate::{
    bounded::{BoundedMap, Weight},
    diagnose::{
        Cost, Finding,
        call::FileCall,
        open_files::OpenFile,
        rule::{Blamed, Rule},
    },
    events::path_text,
    report::Report,
};
use iotracer_trace::{Names, Op};
use serde_json::json;

const MIN_OPENS: u64 = 3;

#[derive(Default)]
pub(super) struct RedundantOpen {
    /// By the path at which the file was opened.
    opens: BoundedMap<usize, Opens>,
}

#[derive(Default)]
struct Opens {
    count: u64,
    syncs: u64,
    open_ns: u64,
}

impl Weight for Opens {
    fn weight(&self) -> u64 {
        self.count
    }
}

impl Rule for RedundantOpen {
    const NAME: &str = "redundant-open";
    const ADVICE: &str = "Sync the descriptor that did the writing. It is also the one that is sure \
        to hear of a write error.";
    const BLAMES: Blamed = Blamed::Commonest(&[Op::Open]);

    fn on_close(&mut self, close: &FileCall<'_>, file: &OpenFile) {
        if let Some(open_ns) = file.avoidable_open_ns(close)
            && file.is_duplicate
            && file.syncs > 0
            && file.writes == 0
        {
            let opens = self.opens.entry(file.path);
            opens.count += 1;
            opens.syncs += file.syncs;
            opens.open_ns = opens.open_ns.saturating_add(open_ns);
        }
    }

    fn has_evicted(&self) -> bool {
        self.opens.has_evicted()
    }

    fn finish(self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        let frequent = self.opens.into_iter().filter(|(_, opens)| opens.count >= MIN_OPENS);
        frequent.map(|(path, Opens { count, syncs, open_ns })| {
            Self::finding(
                path_text(path, names),
                format!(
                    "A process that had it open opened it again {count} times, only to sync it."
                ),
                json!({ "opens": count, "syncs": syncs, "time_in_opens_ns": open_ns }),
                Cost::time(open_ns),
            )
        })
    }
}
