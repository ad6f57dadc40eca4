//! The definitions that a running recording still needs.

use crate::{Definition, Event, FileId, FileName, Task, TaskId, TextId, schema::Slot};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Fewer definitions are not worth a sweep.
const MIN_SWEPT: usize = 1 << 12;

/// The number of a definition of any kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reference {
    /// Of a [`Definition::Text`].
    Text(TextId),
    /// Of a [`Definition::File`].
    File(FileId),
    /// Of a [`Definition::Task`].
    Task(TaskId),
}

/// Definitions that have been swept.
pub type Released = Vec<(Reference, Arc<Definition>)>;

/// Numbers definitions as a trace does.
#[derive(Clone, Default)]
struct Counter([u64; 3]);

/// The definitions so far, less those that have been swept.
#[derive(Clone, Default)]
pub struct LiveNames {
    all: FxHashMap<Reference, Arc<Definition>>,
    counter: Counter,
    /// How many the last sweep has left.
    kept: usize,
}

/// Numbers from 0 the definitions that some events refer to.
#[derive(Default)]
pub struct Renumbering {
    numbers: FxHashMap<Reference, Reference>,
    counter: Counter,
}

impl Reference {
    fn number(self) -> u64 {
        let (Self::Text(TextId(number)) | Self::File(FileId(number)) | Self::Task(TaskId(number))) =
            self;
        number
    }
}

impl Event {
    fn slots_with_references(&self) -> impl Iterator<Item = (Slot, Reference)> {
        use Slot::{
            Blocker, BlockerFile, Device, File, Flags, Function, Limit, Name, NewFile, Source,
            Stack,
        };
        let of = |slot, kind: fn(u64) -> Reference| Some((slot, kind(self.slot(slot)?)));
        let texts = [Flags, Name, Device, Stack, Source, Function, Limit]
            .map(|it| of(it, |n| Reference::Text(n.into())));
        let files = [File, NewFile, BlockerFile].map(|it| of(it, |n| Reference::File(n.into())));
        let tasks = [Slot::Task, Blocker].map(|it| of(it, |n| Reference::Task(n.into())));
        texts.into_iter().chain(files).chain(tasks).flatten()
    }

    /// The definitions that it refers to.
    pub fn references(&self) -> impl Iterator<Item = Reference> {
        self.slots_with_references().map(|(_, reference)| reference)
    }
}

impl Counter {
    fn next(&mut self, definition: &Definition) -> Reference {
        let mut next = |kind: usize| (self.0[kind], self.0[kind] += 1).0;
        match definition {
            Definition::Text(_) => Reference::Text(next(0).into()),
            Definition::File(_) => Reference::File(next(1).into()),
            Definition::Task(_) => Reference::Task(next(2).into()),
        }
    }
}

impl LiveNames {
    /// Adds a definition, under the next number of its kind.
    pub fn define(&mut self, definition: Definition) {
        self.all.insert(self.counter.next(&definition), definition.into());
    }

    /// A definition, unless it has been swept.
    #[inline]
    pub fn get(&self, reference: Reference) -> Option<&Arc<Definition>> {
        self.all.get(&reference)
    }

    /// A text.
    pub fn text(&self, id: TextId) -> Option<&[u8]> {
        if let Definition::Text(text) = &**self.get(Reference::Text(id))? {
            Some(text)
        } else {
            None
        }
    }

    /// A file.
    pub fn file(&self, id: FileId) -> Option<&FileName> {
        if let Definition::File(file) = &**self.get(Reference::File(id))? {
            Some(file)
        } else {
            None
        }
    }

    /// A task.
    pub fn task(&self, id: TaskId) -> Option<&Task> {
        if let Definition::Task(task) = &**self.get(Reference::Task(id))? {
            Some(task)
        } else {
            None
        }
    }

    /// Whether there are half as many again as the last sweep has left, so that sweeps take a constant
    /// time for each definition.
    pub fn is_sweep_due(&self) -> bool {
        self.all.len() > self.kept + self.kept / 2 + MIN_SWEPT
    }

    /// Takes out all that are not `in_use`.
    pub fn sweep(&mut self, in_use: &FxHashSet<Reference>) -> Released {
        let released = self.all.extract_if(|reference, _| !in_use.contains(reference)).collect();
        self.kept = self.all.len();
        self.all.shrink_to(2 * (self.kept + MIN_SWEPT));
        released
    }

    pub(super) fn restore(&mut self, released: &Released) {
        self.all.extend(released.iter().cloned());
    }
}

impl Renumbering {
    /// The same event with new numbers. Each definition that is new here goes to `define` first.
    pub fn apply(
        &mut self,
        event: &Event,
        names: &LiveNames,
        mut define: impl FnMut(Definition),
    ) -> Event {
        let mut renumbered = *event;
        for (slot, old) in event.slots_with_references() {
            let new = self.numbers.get(&old).copied().or_else(|| {
                let definition = Definition::clone(names.get(old)?);
                let new = *self.numbers.entry(old).or_insert(self.counter.next(&definition));
                define(definition);
                Some(new)
            });
            renumbered.present &= !(1 << slot as u8);
            renumbered.set_slot(slot, new.map(Reference::number));
        }
        renumbered
    }

    /// How many definitions it has numbered.
    pub fn defined(&self) -> usize {
        self.numbers.len()
    }
}
