//! What a reader stepped over because only a later writer knows it.

use crate::{Field, schema::Schema};
use iotracer_display::units::{count, printable};
use std::{collections::BTreeMap, fmt};

/// Something in a trace that is not known here, with its number in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Unknown {
    /// A level. Its events are left out.
    Level(u64),
    /// An operation at a known level. Its events are left out.
    Op(u64),
    /// A field. Its events come without it.
    Field(u64),
    /// A value of [`Field::Cache`], [`Field::Cause`] or [`Field::Route`]. The typed accessor gives
    /// `None` for it.
    Value(Field, u64),
    /// A kind of file. It is taken for [`FileKind::Other`](crate::FileKind::Other).
    FileKind(u64),
    /// A kind of definition.
    Definition(u64),
    /// A kind of chunk.
    Chunk(u64),
}

/// How often a reader met something [`Unknown`]. It displays as `3 events of level WAIT`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// What it met.
    pub what: Unknown,
    /// What the writer calls that, if the trace says.
    pub name: Option<String>,
    /// The events, values, files, definitions or chunks.
    pub count: u64,
}

#[derive(Default)]
pub(super) struct SkipCounts(BTreeMap<Unknown, u64>);

impl SkipCounts {
    pub(super) fn add(&mut self, what: Unknown) {
        *self.0.entry(what).or_default() += 1;
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(what, count)| *self.0.entry(what).or_default() += count);
    }

    /// Forgets the events that were left out whole.
    pub(super) fn forget_events(&mut self) {
        self.0.retain(|what, _| !matches!(what, Unknown::Level(_) | Unknown::Op(_)));
    }

    /// `schema` is the writer's.
    pub(super) fn named(&self, schema: &Schema) -> Vec<Skipped> {
        let name = |what| match what {
            Unknown::Level(number) => schema.name("level", number),
            Unknown::Op(number) => schema.name("op", number),
            Unknown::Field(number) => schema.name("field", number),
            Unknown::Value(field, number) => schema.name(field.name(), number),
            Unknown::FileKind(number) => schema.name("file_kind", number),
            Unknown::Definition(_) | Unknown::Chunk(_) => None,
        };
        let skipped = |(&what, &count)| Skipped { what, name: name(what).map(Into::into), count };
        self.0.iter().map(skipped).collect()
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (noun, property, number) = match self.what {
            Unknown::Level(number) => ("event", "level", number),
            Unknown::Op(number) => ("event", "op", number),
            Unknown::Field(number) => ("value", "field", number),
            Unknown::Value(field, number) => ("mention", field.name(), number),
            Unknown::FileKind(number) => ("file", "kind", number),
            Unknown::Definition(number) => ("definition", "kind", number),
            Unknown::Chunk(number) => ("chunk", "kind", number),
        };
        let name = self.name.as_ref().map_or(number.to_string(), |name| printable(name.as_bytes()));
        let plural = if self.count == 1 { "" } else { "s" };
        write!(f, "{} {noun}{plural} of {property} {name}", count(self.count))
    }
}
