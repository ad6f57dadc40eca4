//! `reopen-per-write`: a file is opened and closed around each small write.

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

const MAX_WRITE_BYTES: u64 = 4096;
const MIN_OPENS: u64 = 5;

#[derive(Default)]
pub(super) struct ReopenPerWrite {
    /// By the path at which the file was opened.
    reopens: BoundedMap<usize, Reopens>,
}

#[derive(Default)]
struct Reopens {
    opens: u64,
    writes: u64,
    open_ns: u64,
    /// The last of those opens, if it created its file.
    creation: Option<Creation>,
}

struct Creation {
    inode: usize,
    writes: u64,
    open_ns: u64,
}

impl Weight for Reopens {
    fn weight(&self) -> u64 {
        self.opens
    }
}

impl Rule for ReopenPerWrite {
    const NAME: &str = "reopen-per-write";
    const ADVICE: &str =
        "Keep the file open. If it is a log that is rotated, reopen it on a signal.";
    const BLAMES: Blamed = Blamed::Commonest(&[Op::Open]);

    /// A file that is written once and then renamed replaces another, and could not be kept open.
    #[inline]
    fn on_call(&mut self, call: &FileCall<'_>) {
        if call.did(Op::Rename)
            && let Some(reopens) = self.reopens.get(call.path)
            && let Some(creation) = reopens.creation.take_if(|last| last.inode == call.inode)
        {
            reopens.opens -= 1;
            reopens.writes -= creation.writes;
            reopens.open_ns = reopens.open_ns.saturating_sub(creation.open_ns);
        }
    }

    fn on_close(&mut self, close: &FileCall<'_>, file: &OpenFile) {
        if let Some(open_ns) = file.avoidable_open_ns(close)
            && let writes @ 1..=2 = file.writes
            && file.largest_write <= MAX_WRITE_BYTES
        {
            let reopens = self.reopens.entry(file.path);
            reopens.opens += 1;
            reopens.writes += writes;
            reopens.open_ns = reopens.open_ns.saturating_add(open_ns);
            reopens.creation =
                file.created.then_some(Creation { inode: close.inode, writes, open_ns });
        }
    }

    fn has_evicted(&self) -> bool {
        self.reopens.has_evicted()
    }

    fn finish(self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        let frequent = self.reopens.into_iter().filter(|(_, reopens)| reopens.opens >= MIN_OPENS);
        frequent.map(|(path, Reopens { opens, writes, open_ns, .. })| {
            Self::finding(
                path_text(path, names),
                format!(
                    "It was opened and closed {opens} times, each for one or two small writes."
                ),
                json!({ "opens": opens, "writes": writes, "time_in_opens_ns": open_ns }),
                Cost::time(open_ns),
            )
        })
    }
}
