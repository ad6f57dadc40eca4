//! Making events: which are wanted, who their parents are, and the numbers of their names.

use super::{recent::Recent, window::Window};
use iotracer_trace::{Definition, Event, Field, Level, Op, Sink};
use rustc_hash::FxHashMap;

/// Texts are defined again after so many different ones.
const MOST_TEXTS: usize = 1 << 14;

/// Which events the user wants.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// All, if it is empty.
    pub levels: Vec<Level>,
    /// All, if it is empty.
    pub ops: Vec<String>,
    /// The threads' names. All, if it is empty.
    pub comms: Vec<Vec<u8>>,
    /// One request in so many is kept.
    pub sample: Option<u64>,
    /// The hooks pass on only some processes' calls.
    pub only_followed: bool,
    /// The user asked for some processes, so the filesystem's own traffic needs a link to them.
    pub narrowed: bool,
}

/// What an event's children and its own end need to know of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Link {
    /// Its id, or 0 if it is left out.
    pub id: u64,
    /// The id that its children get as their parent, or 0.
    pub parent: u64,
    /// Its children are left out with it.
    pub dropped: bool,
    /// It, or something above it, has been chosen as a sample.
    pub sampled: bool,
}

pub(super) struct Output<S> {
    pub sink: S,
    pub window: Window,
    pub filter: Filter,
    /// The clock of the records at time 0.
    pub start_ns: u64,
    /// No more events begin.
    pub closed: bool,
    /// By level: the operations that are wanted, a bit for each.
    wanted: [u64; Level::ALL.len()],
    requests: u64,
    /// How many texts, files and tasks have been defined.
    defined: [u64; 3],
    texts: FxHashMap<Vec<u8>, u64>,
    /// The texts that are made from a kind and a number, such as flags.
    described: FxHashMap<(u64, u64), u64>,
    /// The last of those to be used.
    derived: Recent<u64>,
    /// What the correlator itself found missing.
    pub missing: u64,
    /// How many events say that others were lost, and how many those are.
    pub losses: (u64, u64),
}

impl Link {
    pub(super) const DROPPED: Self = Self { id: 0, parent: 0, dropped: true, sampled: false };

    /// The link of something that makes no event, and is part of this.
    pub(super) fn inside(self) -> Self {
        Self { id: 0, ..self }
    }
}

impl<S: Sink> Output<S> {
    pub(super) fn new(sink: S, filter: Filter, start_ns: u64) -> Self {
        let is_wanted =
            |op: &&Op| filter.ops.is_empty() || filter.ops.iter().any(|o| o == op.name());
        let ops = Op::ALL
            .iter()
            .filter(is_wanted)
            .fold(1 << Op::Named as u8, |all, &op| all | 1 << op as u8);
        let wanted = Level::ALL.map(|level| match level {
            Level::Meta => u64::MAX,
            _ if filter.levels.is_empty() || filter.levels.contains(&level) => ops,
            _ => 0,
        });
        Self {
            sink,
            window: Window::new(),
            filter,
            start_ns,
            closed: false,
            wanted,
            requests: 0,
            defined: [0; 3],
            texts: FxHashMap::default(),
            described: FxHashMap::default(),
            derived: Recent::default(),
            missing: 0,
            losses: (0, 0),
        }
    }

    /// Decides whether a request is one of the sample, unless it is part of one.
    #[inline(always)]
    pub(super) fn sample(&mut self, above: Link) -> Link {
        match self.filter.sample {
            Some(every) if !above.sampled && !above.dropped => {
                self.requests += 1;
                let is_chosen = (self.requests - 1).is_multiple_of(every);
                if is_chosen { Link { sampled: true, ..above } } else { Link::DROPPED }
            }
            _ => above,
        }
    }

    /// Begins an event below `above`, and has `fill` give it its fields if it is wanted.
    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        time_ns: u64,
        (level, op): (Level, Op),
        above: Link,
        fill: impl FnOnce(&mut Event),
    ) -> Link {
        if above.dropped || self.closed {
            return Link::DROPPED;
        }
        if self.wanted[level as usize] & 1 << op as u8 == 0 {
            return above.inside();
        }
        let event =
            self.window.open(time_ns.saturating_sub(self.start_ns), level, op, &mut self.sink);
        if above.parent != 0 {
            event.set(Field::Parent, above.parent);
        }
        fill(event);
        Link { id: event.id, parent: event.id, ..above }
    }

    /// Like [`Output::begin`], for an operation that has only a name.
    pub(super) fn begin_named(
        &mut self,
        time_ns: u64,
        (level, name): (Level, &str),
        above: Link,
        fill: impl FnOnce(&mut Event),
    ) -> Link {
        if !self.filter.ops.is_empty() && !self.filter.ops.iter().any(|op| op == name) {
            return above.inside();
        }
        let name = self.text(name.as_bytes());
        self.begin(time_ns, (level, Op::Named), above, |event| {
            event.set(Field::Name, name);
            fill(event);
        })
    }

    /// An event that has not ended.
    #[inline]
    pub(super) fn event(&mut self, link: Link) -> Option<&mut Event> {
        self.window.get(link.id)
    }

    /// Gives an event that has not ended its duration so far, and more fields.
    #[inline(always)]
    pub(super) fn update(&mut self, link: Link, time_ns: u64, fill: impl FnOnce(&mut Event)) {
        let time_ns = time_ns.saturating_sub(self.start_ns);
        if let Some(event) = self.event(link) {
            event.set(Field::Duration, time_ns.saturating_sub(event.time_ns));
            fill(event);
        }
    }

    /// Ends an event at `time_ns`.
    #[inline(always)]
    pub(super) fn end(&mut self, link: Link, time_ns: u64, fill: impl FnOnce(&mut Event)) {
        let time_ns = time_ns.saturating_sub(self.start_ns);
        if let Some(event) = self.window.end(link.id) {
            event.set(Field::Duration, time_ns.saturating_sub(event.time_ns));
            fill(event);
        }
    }

    /// Lets an event be written as it is.
    #[inline]
    pub(super) fn release(&mut self, link: Link) {
        self.window.end(link.id);
    }

    /// Lets an event be written whose end was not seen, and counts that.
    pub(super) fn give_up(&mut self, link: Link) {
        self.missing += u64::from(self.event(link).is_some());
        self.release(link);
    }

    /// Takes back an event that turns out not to have happened.
    pub(super) fn cancel(&mut self, link: Link) {
        self.window.cancel(link.id);
    }

    /// Records a loss.
    pub(super) fn lose(&mut self, time_ns: u64, cause: &str, count: u64) {
        let (cause, time_ns) = (self.text(cause.as_bytes()), time_ns.saturating_sub(self.start_ns));
        let event = self.window.open(time_ns, Level::Meta, Op::Lost, &mut self.sink);
        event.set(Field::Name, cause);
        event.set(Field::Count, count);
        let id = event.id;
        self.losses = (self.losses.0 + 1, self.losses.1 + count);
        self.window.end(id);
    }

    /// Returns the definition's number.
    pub(super) fn define(&mut self, definition: Definition) -> u64 {
        let count = &mut self.defined[match definition {
            Definition::Text(_) => 0,
            Definition::File(_) => 1,
            Definition::Task(_) => 2,
        }];
        self.sink.define(definition);
        *count += 1;
        *count - 1
    }

    /// The number of a text.
    pub(super) fn text(&mut self, text: &[u8]) -> u64 {
        if let Some(&number) = self.texts.get(text) {
            return number;
        }
        if self.texts.len() == MOST_TEXTS {
            self.texts.clear();
        }
        let number = self.define(Definition::Text(text.to_vec()));
        self.texts.insert(text.to_vec(), number);
        number
    }

    /// The number of the text that `describe` gives for `key`, which says what kind of thing is
    /// described and which one.
    #[inline(always)]
    pub(super) fn derived(&mut self, key: (u8, u64), describe: impl FnOnce() -> String) -> u64 {
        let key = (key.0.into(), key.1);
        self.derived.get(key).unwrap_or_else(|| self.derive(key, describe))
    }

    #[inline(never)]
    fn derive(&mut self, key: (u64, u64), describe: impl FnOnce() -> String) -> u64 {
        let number = match self.described.get(&key) {
            Some(&number) => number,
            None => self.text(describe().as_bytes()),
        };
        if self.described.len() == MOST_TEXTS {
            self.described.clear();
        }
        self.described.insert(key, number);
        self.derived.put(key, number)
    }
}
