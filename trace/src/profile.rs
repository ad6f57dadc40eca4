//! What each user-space stack has cost, with the bios and waits of its calls.

use crate::{Names, TextId, Typed, View, WaitKind, open_events::OpenEvents};
use iotracer_display::units::count;
use rustc_hash::FxHashMap;

/// The outermost frame of a stack that could not be unwound to its end.
pub const CUT: &str = "[cut]";

/// A place in a program that makes calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallSite {
    /// The text of [`Call::stack`](crate::Call::stack).
    pub stack: TextId,
    /// That of [`Call::source`](crate::Call::source).
    pub source: Option<TextId>,
}

/// The totals of a [`CallSite`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Weights {
    /// Its calls.
    pub calls: u64,
    /// The bytes that those read and wrote.
    pub bytes: u64,
    /// The bytes of the bios that have them as parents. Writeback has none.
    pub device_bytes: u64,
    /// The time in them.
    pub time_ns: u64,
    /// By [`WaitKind`]: the part of that time which they waited.
    pub waits_ns: [u64; WaitKind::ALL.len()],
}

/// Weighs call sites in one pass. Its memory follows the number of different stacks.
#[derive(Default)]
pub struct Profile {
    sites: Vec<(CallSite, Weights)>,
    indexes: FxHashMap<CallSite, usize>,
    /// The calls in flight that have a stack, each with its index in `sites`.
    open: OpenEvents<usize>,
}

impl Profile {
    /// Takes the next event of a trace.
    #[inline]
    pub fn add(&mut self, event: View<'_>) {
        if !self.sites.is_empty() || event.call_site().is_some() {
            self.weigh(event);
        }
    }

    #[inline(never)]
    fn weigh(&mut self, event: View<'_>) {
        self.open.sweep(event.time_ns, |_| {});
        let elapsed_ns = event.end_ns() - event.time_ns;
        let add = |total: &mut u64, more| *total = total.saturating_add(more);
        if let Some(site) = event.call_site() {
            let index = *self.indexes.entry(site).or_insert_with(|| {
                self.sites.push((site, Weights::default()));
                self.sites.len() - 1
            });
            let weights = &mut self.sites[index].1;
            weights.calls += 1;
            add(&mut weights.bytes, event.size());
            add(&mut weights.time_ns, elapsed_ns);
            self.open.insert(event.id, event.end_ns(), index);
        } else if let Some(&mut index) = event.parent().and_then(|id| self.open.get(id)) {
            let weights = &mut self.sites[index].1;
            match event.typed() {
                Typed::Bio(bio) if bio.op != crate::Op::Discard => {
                    add(&mut weights.device_bytes, bio.size());
                }
                Typed::Wait(wait) => add(&mut weights.waits_ns[wait.kind() as usize], elapsed_ns),
                _ => {}
            }
        }
    }

    /// Each call site, in order of its first call.
    pub fn sites(&self) -> &[(CallSite, Weights)] {
        &self.sites
    }

    /// A sentence on the stacks that are cut, if any is.
    pub fn caveat(&self, names: &Names) -> Option<String> {
        let calls = |is_wanted: &dyn Fn(&CallSite) -> bool| -> u64 {
            self.sites.iter().filter(|(site, _)| is_wanted(site)).map(|site| site.1.calls).sum()
        };
        let (cut, all) = (calls(&|site| site.is_cut(names)), calls(&|_| true));
        (cut > 0).then(|| {
            let (cut, all) = (count(cut), count(all));
            format!(
                "Cut: {cut} of {all} stacks could not be unwound to the end, and begin with {CUT}."
            )
        })
    }
}

impl CallSite {
    /// Its functions, the outermost first.
    pub fn frames(self, names: &Names) -> impl DoubleEndedIterator<Item = &[u8]> {
        names.text_numbered(self.stack.0).unwrap_or_default().split(|&byte| byte == b';')
    }

    /// Its `file:line`.
    pub fn source(self, names: &Names) -> Option<&[u8]> {
        names.text_numbered(self.source?.0)
    }

    /// Whether its outer functions are missing.
    pub fn is_cut(self, names: &Names) -> bool {
        self.frames(names).next() == Some(CUT.as_bytes())
    }
}
