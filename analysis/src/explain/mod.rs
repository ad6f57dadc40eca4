//! Tells the story of single calls: what each waited for, when, and who is to blame.
//!
//! A call comes with its duration, so it is known at once whether it is among the slowest so far.
//! Only those get a [`Story`], which their waits and bios are then added to.

mod story;
mod text;

use crate::events::elapsed_ns;
use anyhow::{Result, ensure};
use iotracer_trace::{Typed, View, input::Input};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};
use story::ExplainedCall;
pub(crate) use story::Story;

/// Which calls to explain.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Question {
    /// Only the one with this id.
    pub id: Option<u64>,
    /// Only those that took at least so long.
    pub slower: Duration,
    /// At most so many, of the slowest.
    pub limit: usize,
}

impl Default for Question {
    fn default() -> Self {
        Self { id: None, slower: Duration::ZERO, limit: 5 }
    }
}

/// The stories of some calls. It serializes as `explain --json`.
#[derive(Serialize)]
pub struct Explanation {
    /// The slowest first.
    calls: Vec<ExplainedCall>,
    /// Why this may not be the whole story.
    caveats: Vec<String>,
}

impl Explanation {
    /// Reads all of `input`.
    ///
    /// # Errors
    ///
    /// Fails if it cannot be read, is a seven-field log, or lacks the call that is asked for by id.
    pub fn from_input(input: Input, question: &Question) -> Result<Self> {
        let name = input.name.clone();
        ensure!(
            input.header().is_some(),
            "{name} is a seven-field log, which has no durations; `iotracectl record --waits` has them"
        );
        let mut stories = FxHashMap::<u64, Story>::default();
        // Its top is the fastest of those calls and, of equally fast ones, the latest.
        let (mut ranks, mut has_waits) = (BinaryHeap::new(), false);
        let summary = input.read(|event, names| {
            let event = View::new(event, names);
            has_waits |= event.is_wait() || event.cpu_ns().is_some();
            match (event.typed(), event.parent().and_then(|id| stories.get_mut(&id))) {
                (Typed::Wait(wait), Some(story)) => story.add_wait(wait),
                (Typed::Bio(bio), Some(story)) => story.add_bio(bio),
                (Typed::Call(call), _) => {
                    let Some(rank) = question.rank(call.id, elapsed_ns(&call)) else {
                        return Ok(());
                    };
                    if ranks.len() < question.limit || ranks.peek().is_some_and(|top| rank < *top) {
                        stories.insert(call.id, Story::new(call));
                        ranks.push(rank);
                    }
                    if ranks.len() > question.limit {
                        ranks.pop().and_then(|(_, id)| stories.remove(&id));
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        if let Some(id) = question.id.filter(|_| question.slower.is_zero() && question.limit > 0) {
            ensure!(!stories.is_empty(), "{name} has no VFS call with a duration whose id is {id}");
        }
        let stories = ranks.into_sorted_vec().into_iter().filter_map(|(_, id)| stories.remove(&id));
        let calls: Vec<_> = stories.map(|story| story.finish(has_waits, &summary.names)).collect();
        let mut caveats = summary.caveats();
        if !has_waits && !calls.is_empty() {
            caveats.push(
                "This trace has no waits, so only the time of each call's own bios is known. \
                 `iotracectl record --waits` tells the rest, and who is to blame."
                    .into(),
            );
        }
        Ok(Self { calls, caveats })
    }
}

impl Question {
    /// What orders a call among those that are asked for, if it is one.
    fn rank(&self, id: u64, duration_ns: Option<u64>) -> Option<(Reverse<u64>, u64)> {
        let duration_ns = duration_ns.filter(|&ns| Duration::from_nanos(ns) >= self.slower)?;
        self.id.is_none_or(|own| own == id).then_some((Reverse(duration_ns), id))
    }
}
