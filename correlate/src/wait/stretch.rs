//! One stretch that a call spends off the CPU, from which its waits are made.
//!
//! What a thread sleeps for is known only when it is resumed, and events must be begun in order of
//! time. So a stretch begins an event at each moment at which the kind of wait may change, and in the
//! end joins those that turn out to be of one kind:
//!
//! ```text
//!              slept      issued              done   woken    resumed
//! state          │ Queued   │ InDevice          │ Idle │ Runnable │
//! in dio_rw      │ queue    │ device                   │ runqueue │
//! in jbd2        │ journal                             │ runqueue │
//! ```

use super::functions::{Meaning, Place};
use crate::emit::Span;
use iotracer_trace::WaitKind;
use smallvec::SmallVec;

/// Beyond so many parts, the last one stands for all further states of the bios.
const MAX_PARTS: usize = 256;
/// A wait for the call's own bios includes a pause between them, or after the last, of up to so long.
const MAX_PAUSE_NS: u64 = 1_000_000;

/// What is going on for a call that is off the CPU. With several bios, the latest stage counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Queued,
    Throttled,
    InDevice,
    /// None of its bios is in flight.
    Idle,
    Runnable,
}

/// How many bios are in each of the first three states.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct BioCounts([u32; 3]);

impl BioCounts {
    pub(super) fn shift(&mut self, from: State, to: State) {
        if let Some(count) = self.0.get_mut(from as usize) {
            *count = count.saturating_sub(1);
        }
        if let Some(count) = self.0.get_mut(to as usize) {
            *count += 1;
        }
    }

    pub(super) fn state_with(self, other: Self) -> State {
        let has = |state: &State| self.0[*state as usize] | other.0[*state as usize] != 0;
        [State::InDevice, State::Throttled, State::Queued]
            .into_iter()
            .find(has)
            .unwrap_or(State::Idle)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Part {
    pub span: Span,
    pub start_ns: u64,
    pub state: State,
}

/// Why a call sleeps, as far as that is known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// For that, whatever its bios do.
    Kind(WaitKind),
    /// For its bios, and while it has none for that.
    Io(WaitKind),
}

impl Reason {
    /// `lock` is the kind of wait for the lock that is awaited, if one is.
    pub(super) fn new(place: Option<&Place>, lock: Option<WaitKind>) -> Self {
        match (lock, place.map(|place| place.meaning)) {
            (Some(kind), _) if kind != WaitKind::Other => Self::Kind(kind),
            (Some(_), Some(Some(Meaning::Lock(kind)))) | (_, Some(Some(Meaning::Within(kind)))) => {
                Self::Kind(kind)
            }
            (None, Some(Some(Meaning::Io(kind)))) => Self::Io(kind),
            // It was too short for a stack.
            (None, None) => Self::Io(WaitKind::Other),
            _ => Self::Kind(WaitKind::Other),
        }
    }

    fn kind(self, state: State) -> WaitKind {
        match (self, state) {
            (_, State::Runnable) => WaitKind::Runqueue,
            (Self::Kind(kind), _) | (Self::Io(kind), State::Idle) => kind,
            (_, State::Queued) => WaitKind::Queue,
            (_, State::Throttled) => WaitKind::Throttle,
            (_, State::InDevice) => WaitKind::Device,
        }
    }
}

/// Some parts in a row that are of one kind. The first one's event stands for all.
#[derive(Clone, Copy)]
pub(super) struct Joined {
    pub first: Part,
    pub kind: WaitKind,
    pub end_ns: u64,
}

pub(super) struct Stretch {
    pub start_ns: u64,
    /// There is at least one.
    pub parts: SmallVec<[Part; 4]>,
    /// When it was last described without having ended.
    pub described_ns: u64,
}

impl Stretch {
    pub(super) fn new(first: Part) -> Self {
        Self { start_ns: first.start_ns, parts: [first].into_iter().collect(), described_ns: 0 }
    }

    pub(super) fn last(&mut self) -> &mut Part {
        self.parts.last_mut().expect("a stretch has a part")
    }

    /// Whether going to `state` begins another part.
    pub(super) fn changes_with(&mut self, state: State) -> bool {
        let now = self.last().state;
        now != state
            && now != State::Runnable
            && (state == State::Runnable || self.parts.len() < MAX_PARTS)
    }

    /// When the call became runnable, or else `now_ns`.
    pub(super) fn sleep_end_ns(&self, now_ns: u64) -> u64 {
        self.parts
            .last()
            .filter(|last| last.state == State::Runnable)
            .map_or(now_ns, |last| last.start_ns)
    }

    /// Takes the parts, as far as `end_ns`, and passes on those that were joined to an earlier one.
    pub(super) fn join(
        &mut self,
        reason: Reason,
        end_ns: u64,
        mut spare: impl FnMut(Span),
    ) -> SmallVec<[Joined; 4]> {
        let (parts, mut joined) = (std::mem::take(&mut self.parts), SmallVec::<[Joined; 4]>::new());
        for (index, &part) in parts.iter().enumerate() {
            let next = parts.get(index + 1);
            let end_ns = next.map_or(end_ns, |next| next.start_ns);
            let before = index.checked_sub(1).map(|before| &parts[before]);
            let is_pause = part.state == State::Idle && end_ns - part.start_ns <= MAX_PAUSE_NS;
            let beside =
                before.or(next).filter(|beside| is_pause && beside.state != State::Runnable);
            let kind = reason.kind(beside.unwrap_or(&part).state);
            match joined.last_mut() {
                Some(last) if last.kind == kind => {
                    last.end_ns = end_ns;
                    spare(part.span);
                }
                _ => joined.push(Joined { first: part, kind, end_ns }),
            }
        }
        joined
    }
}
