//! What each of a program's functions has cost, with all that it called.

use iotracer_display::units::printable;
use iotracer_trace::{Names, TextId};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// A call chain is cut off at so many functions, the innermost.
const MAX_DEPTH: usize = 64;

/// A chain of functions that have called each other. The default is none.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Stack(usize);

#[derive(Clone, Default, Serialize)]
pub(crate) struct Function {
    pub name: String,
    pub calls: u64,
    pub duration_ns: u64,
    pub vfs_bytes: u64,
    pub blk_bytes: u64,
    pub device_ns: u64,
}

#[derive(Default)]
pub(super) struct Functions {
    /// By stack, less one: its caller's, its name, and its own totals.
    stacks: Vec<(Stack, Option<TextId>, Function)>,
    by_call: FxHashMap<(Stack, Option<TextId>), Stack>,
}

impl Functions {
    /// Counts a call from `caller`, and returns the stack inside it.
    pub(super) fn call(&mut self, caller: Stack, name: Option<TextId>, duration_ns: u64) -> Stack {
        let stack = *self.by_call.entry((caller, name)).or_insert_with(|| {
            self.stacks.push((caller, name, Function::default()));
            Stack(self.stacks.len())
        });
        let own = &mut self.stacks[stack.0 - 1].2;
        (own.calls, own.duration_ns) = (own.calls + 1, own.duration_ns.saturating_add(duration_ns));
        stack
    }

    /// Counts I/O that was done inside `stack`.
    #[inline]
    pub(super) fn charge(&mut self, stack: Stack, vfs_bytes: u64, blk_bytes: u64, device_ns: u64) {
        if let Some((_, _, own)) = self.stacks.get_mut(stack.0.wrapping_sub(1)) {
            own.add(&Function { vfs_bytes, blk_bytes, device_ns, ..Function::default() });
        }
    }

    /// The names in a stack, the outermost first.
    pub(super) fn chain(&self, mut stack: Stack, names: &Names) -> Vec<String> {
        let mut chain = Vec::new();
        while let Some(&(caller, name, _)) =
            self.stacks.get(stack.0.wrapping_sub(1)).filter(|_| chain.len() < MAX_DEPTH)
        {
            let name = name.and_then(|name| names.text_numbered(name.0));
            chain.push(printable(name.unwrap_or_default()));
            stack = caller;
        }
        chain.reverse();
        chain
    }

    /// The slowest first.
    pub(super) fn finish(&self, names: &Names) -> Vec<Function> {
        let mut totals = FxHashMap::<String, Function>::default();
        for (index, (_, _, own)) in self.stacks.iter().enumerate() {
            let mut chain = self.chain(Stack(index + 1), names);
            let innermost = chain.pop().unwrap_or_default();
            let total = totals.entry(innermost.clone()).or_default();
            total.calls += own.calls;
            // The time of a function that calls itself is in its outermost call.
            if !chain.contains(&innermost) {
                total.duration_ns = total.duration_ns.saturating_add(own.duration_ns);
                chain.push(innermost);
            }
            chain.sort_unstable();
            chain.dedup();
            chain.into_iter().for_each(|name| totals.entry(name).or_default().add(own));
        }
        let mut all: Vec<_> =
            totals.into_iter().map(|(name, total)| Function { name, ..total }).collect();
        all.sort_by(|a, b| (b.duration_ns, &a.name).cmp(&(a.duration_ns, &b.name)));
        all
    }
}

impl Function {
    fn add(&mut self, other: &Self) {
        self.vfs_bytes = self.vfs_bytes.saturating_add(other.vfs_bytes);
        self.blk_bytes = self.blk_bytes.saturating_add(other.blk_bytes);
        self.device_ns = self.device_ns.saturating_add(other.device_ns);
    }
}
