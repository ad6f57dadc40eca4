//! Events as bytes. Each is written as its difference from a prediction, which comes from the last
//! event of its level.
//!
//! Every field is encoded alike, and no prediction depends on a field that was added after it. So
//! the decoder can step over levels, operations and fields that it does not know.

use super::{
    skipped::{SkipCounts, Unknown},
    varint::{Cursor, store, unzigzag, zigzag},
};
use crate::{
    Cache, Cause, Event, Field, Level, Op, Operation, Route,
    schema::{LEVELS, Slot, WAIT_LEVEL},
};

// The flags in an event's first byte. Its other four bits are the level.
const NEW_OP: u8 = 1 << 3;
const NEW_FIELDS: u8 = 1 << 4;
const ID_JUMPS: u8 = 1 << 5;
const UNFINISHED: u8 = 1 << 6;

const MAX_EVENT_BYTES: usize = 48 + 11 * Slot::ALL.len();
const KNOWN_FIELDS: u64 = u64::MAX >> (64 - Slot::ALL.len());

/// What the next event is predicted from. It begins anew in each chunk.
pub(crate) struct History {
    id: u64,
    time_ns: u64,
    /// By level. A field that the last event lacked keeps its older value.
    last: [Event; LEVELS],
    /// By level: the bytes beyond one that the last mask of differing fields took, when encoding.
    longer_masks: [u8; LEVELS],
}

/// Decodes the events of one chunk.
#[derive(Default)]
pub(crate) struct Decoder {
    history: History,
    /// By level: the number of the last event's operation, which may be unknown.
    ops: [u64; LEVELS],
    /// By level: the mask of the last event's unknown fields.
    unknown_fields: [u64; LEVELS],
    /// Not 0 once a known level has had anything unknown. From then on every event is checked.
    has_unknown: u64,
    pub(super) skipped: SkipCounts,
}

/// What [`Decoder::decode`] found.
pub(crate) enum Decoded<'a> {
    Event {
        event: &'a Event,
        unfinished: bool,
    },
    /// An event of an unknown level or operation.
    Skipped,
}

/// A level's bits in an event's first byte: the lowest three, and the highest.
#[inline(always)]
fn level_bits(level: u8) -> u8 {
    (level & 7) | (level & 8) << 4
}

#[inline(always)]
fn level_number(head: u8) -> u64 {
    ((head & 7) | (head >> 4 & 8)).into()
}

/// Whether a field holds an enum, and `value` is none of its variants.
#[inline(always)]
fn is_unknown_value(field: Slot, value: u64) -> bool {
    match field {
        Slot::Cache => Cache::numbered(value).is_none(),
        Slot::Cause => Cause::numbered(value).is_none(),
        Slot::Route => Route::numbered(value).is_none(),
        _ => false,
    }
}

/// Reads a field's difference from its prediction, which counts in `1 << unit` if it can.
#[inline(always)]
fn difference(input: &mut Cursor<'_>, unit: u32) -> Option<u64> {
    Some(match input.number()? {
        0 => unzigzag(input.number()?),
        whole => unzigzag(whole) << unit,
    })
}

/// Steps over the differences of the fields in `mask`.
fn skip_differences(input: &mut Cursor<'_>, mask: u64) -> Option<()> {
    (0..mask.count_ones()).try_for_each(|_| difference(input, 0).map(drop))
}

/// The power of two that a field's differences are usually a multiple of.
#[inline(always)]
const fn unit(field: Slot) -> u32 {
    match field {
        Slot::Offset | Slot::Size => 12,
        Slot::Sector => 3,
        _ => 0,
    }
}

/// Runs `$body` for each field of `$mask` in order, with the field as a constant. Most events have
/// none of most lists but the first, and a new field goes at the end of the last.
macro_rules! each_field {
    ($mask:expr, |$field:ident| $body:expr) => {
        each_field!(@ $mask, $field, $body,
            [Duration Parent Offset Sector Queue Task Size File Handle Cache Cause Requested InDevice Flags]);
        if $mask >> Slot::UserData as u8 != 0 {
            each_field!(@any $mask, $field, $body, [UserData Name Result Route Errno Origin]);
            each_field!(@ $mask, $field, $body, [Device]);
            each_field!(@any $mask, $field, $body, [Ring NewFile Count Completed]);
            each_field!(@ $mask, $field, $body, [DeviceNumber]);
            each_field!(@any $mask, $field, $body,
                [Cpu Stack Source Function Limit Blocker BlockerFile BlockerRead BlockerWritten VolatileCache]);
            each_field!(@any $mask, $field, $body,
                [SqDepth SqEntries CqDepth CqEntries InRingMin InRingMax LinkedAfter PageBytes]);
        }
    };
    (@any $mask:expr, $field:ident, $body:expr, [$($name:ident)*]) => {
        if $mask & ($(1 << Slot::$name as u8)|*) != 0 {
            each_field!(@ $mask, $field, $body, [$($name)*]);
        }
    };
    (@ $mask:expr, $field:ident, $body:expr, [$($name:ident)*]) => {$(
        if $mask & 1 << Slot::$name as u8 != 0 {
            let $field = Slot::$name;
            $body;
        }
    )*};
}

impl Default for History {
    fn default() -> Self {
        let first = |number: usize| {
            let level = Level::numbered(number as u64).unwrap_or(Level::Meta);
            let mut event = Event::new(0, 0, level, Op::Named);
            event.is_wait = number == WAIT_LEVEL;
            event
        };
        Self { id: 0, time_ns: 0, last: std::array::from_fn(first), longer_masks: [0; LEVELS] }
    }
}

impl History {
    /// The predicted value of a field, once the last event has been given the new one's fields
    /// before it. `gap` is how far the new id is from the last event's.
    #[inline(always)]
    fn predict(&self, level: usize, field: Slot, gap: u64) -> u64 {
        let value = |field: Slot| self.last[level].values[field as usize];
        let call = &self.last[Level::Vfs as usize];
        match field {
            Slot::Parent => value(field).wrapping_add(gap),
            Slot::Offset if level == Level::Blk as usize && value(Slot::Parent) == call.id => {
                call.values[field as usize]
            }
            Slot::Offset => value(field).wrapping_add(value(Slot::Size)),
            Slot::Sector => value(field).wrapping_add(value(Slot::Size) >> 9),
            Slot::Requested => value(Slot::Size),
            Slot::InDevice => value(Slot::Duration).wrapping_sub(value(Slot::Queue)),
            _ => value(field),
        }
    }

    /// Appends an event. One that is `unfinished` is promised an amendment.
    #[inline(always)]
    pub(crate) fn encode(&mut self, event: &Event, unfinished: bool, out: &mut Buffer) {
        let (&Event { id, time_ns, op, later_op, present, .. }, level) =
            (event, event.level_number());
        let last = &mut self.last[level];
        let gap = id.wrapping_sub(last.id);
        let bytes = out.room();
        let (mut head, mut at) =
            (level_bits(level as u8) | if unfinished { UNFINISHED } else { 0 }, 1);
        if (op, later_op) != (last.op, last.later_op) {
            (head, at) = (head | NEW_OP, store(bytes, at, event.operation().into()));
            (last.op, last.later_op) = (op, later_op);
        }
        if present != last.present {
            (head, at) = (head | NEW_FIELDS, store(bytes, at, present));
        }
        if id != self.id.wrapping_add(1) {
            (head, at) = (head | ID_JUMPS, store(bytes, at, zigzag(id.wrapping_sub(self.id))));
        }
        bytes[0] = head;
        at = store(bytes, at, zigzag(time_ns.wrapping_sub(self.time_ns)));
        (last.id, last.present, self.id, self.time_ns) = (id, present, id, time_ns);

        // The mask of the fields that differ from their prediction comes before them. It is usually
        // as long as the last one, so that much room is left for it.
        let (mask_at, room, mut differing) = (at, usize::from(self.longer_masks[level]), 0u64);
        at += 1 + room;
        each_field!(present, |field| {
            let value = event.values[field as usize];
            let predicted = self.predict(level, field, gap);
            self.last[level].values[field as usize] = value;
            if value != predicted {
                let difference = value.wrapping_sub(predicted);
                differing |= 1 << field as u8;
                let whole = (difference.cast_signed() >> unit(field)).cast_unsigned();
                at = match unit(field) {
                    0 => store(bytes, at, zigzag(difference)),
                    unit if whole << unit == difference => store(bytes, at, zigzag(whole)),
                    _ => {
                        let at = store(bytes, at, 0);
                        store(bytes, at, zigzag(difference))
                    }
                };
            }
        });
        if (differing >> 7) | room as u64 != 0 {
            let more = (differing | 1).ilog2() as usize / 7;
            if more != room {
                bytes.copy_within(mask_at + 1 + room..at, mask_at + 1 + more);
                (at, self.longer_masks[level]) = (at + more - room, more as u8);
            }
        }
        store(bytes, mask_at, differing);
        out.length += at;
    }

    /// Reads the id and the time of the next event.
    #[inline(always)]
    fn advance(&mut self, head: u8, input: &mut Cursor<'_>) -> Option<()> {
        let step = if head & ID_JUMPS != 0 { unzigzag(input.number()?) } else { 1 };
        self.id = self.id.wrapping_add(step);
        self.time_ns = self.time_ns.wrapping_add(unzigzag(input.number()?));
        Some(())
    }
}

impl Decoder {
    /// Decodes the next event. `None` if the input ends or is malformed.
    #[inline(always)]
    pub(crate) fn decode(&mut self, input: &mut Cursor<'_>) -> Option<Decoded<'_>> {
        let head = input.byte()?;
        let (history, level) = (&mut self.history, level_number(head) as usize);
        if level >= LEVELS {
            *input = self.skip_level(head, *input)?;
            return Some(Decoded::Skipped);
        }
        if head & NEW_OP != 0 {
            self.ops[level] = input.number()?;
            match Operation::numbered(self.ops[level]) {
                Some(operation) => history.last[level].set_operation(operation),
                None => self.has_unknown = 1,
            }
        }
        if head & NEW_FIELDS != 0 {
            let present = input.number()?;
            history.last[level].present = present & KNOWN_FIELDS;
            self.unknown_fields[level] = present & !KNOWN_FIELDS;
            self.has_unknown |= present & !KNOWN_FIELDS;
        }
        history.advance(head, input)?;
        let last = &mut history.last[level];
        let (gap, present) = (history.id.wrapping_sub(last.id), last.present);
        (last.id, last.time_ns) = (history.id, history.time_ns);

        let differing = input.number()?;
        each_field!(present, |field| {
            let mut value = history.predict(level, field, gap);
            if differing & 1 << field as u8 != 0 {
                value = value.wrapping_add(difference(input, unit(field))?);
                if is_unknown_value(field, value) {
                    self.has_unknown = 1;
                }
            }
            history.last[level].values[field as usize] = value;
        });
        if (differing & !present) | self.has_unknown != 0 {
            *input = self.skip_unknown(level, differing & !present, *input)?;
            if Operation::numbered(self.ops[level]).is_none() {
                return Some(Decoded::Skipped);
            }
        }
        let event = &self.history.last[level];
        Some(Decoded::Event { event, unfinished: head & UNFINISHED != 0 })
    }

    /// Steps over an event of an unknown level, and returns the rest of the input.
    #[cold]
    fn skip_level<'a>(&mut self, head: u8, mut input: Cursor<'a>) -> Option<Cursor<'a>> {
        for flag in [NEW_OP, NEW_FIELDS] {
            if head & flag != 0 {
                input.number()?;
            }
        }
        self.history.advance(head, &mut input)?;
        let differing = input.number()?;
        skip_differences(&mut input, differing)?;
        self.skipped.add(Unknown::Level(level_number(head)));
        Some(input)
    }

    /// Steps over the `differing` unknown fields that end the last event of `level`, counts all that
    /// is unknown about that event, and returns the rest of the input.
    #[cold]
    fn skip_unknown<'a>(
        &mut self,
        level: usize,
        differing: u64,
        mut input: Cursor<'a>,
    ) -> Option<Cursor<'a>> {
        let (op, mut fields) = (self.ops[level], self.unknown_fields[level]);
        if differing & !fields != 0 {
            return None;
        }
        skip_differences(&mut input, differing)?;
        if Operation::numbered(op).is_none() {
            self.skipped.add(Unknown::Op(op));
            return Some(input);
        }
        while fields != 0 {
            self.skipped.add(Unknown::Field(fields.trailing_zeros().into()));
            fields &= fields - 1;
        }
        for field in Field::ALL {
            let value = self.history.last[level].get(field);
            if let Some(value) = value.filter(|&value| is_unknown_value(field.into(), value)) {
                self.skipped.add(Unknown::Value(field, value));
            }
        }
        Some(input)
    }
}

/// Encoded events, with room for one more until it [`Buffer::is_full`].
pub(crate) struct Buffer {
    bytes: Box<[u8; Self::FULL + Self::ROOM]>,
    length: usize,
}

impl Buffer {
    const FULL: usize = 64 << 10;
    const ROOM: usize = MAX_EVENT_BYTES.next_power_of_two();

    #[inline(always)]
    fn room(&mut self) -> &mut [u8; Self::ROOM] {
        let start = self.length.min(Self::FULL);
        self.bytes[start..].first_chunk_mut().expect("there is room after any start")
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.length > Self::FULL
    }

    /// Empties it, and gives what it held.
    pub(crate) fn take(&mut self) -> &[u8] {
        &self.bytes[..std::mem::take(&mut self.length)]
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self { bytes: Box::new([0; Self::FULL + Self::ROOM]), length: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_is_encoded_in_order() {
        let mut fields = Vec::new();
        each_field!(KNOWN_FIELDS, |field| fields.push(field));
        assert_eq!(fields, Slot::ALL);
    }

    #[test]
    fn sixteen_levels_fit_beside_the_flags() {
        let flags = NEW_OP | NEW_FIELDS | ID_JUMPS | UNFINISHED;
        for level in 0..16 {
            assert_eq!(level_bits(level) & flags, 0);
            assert_eq!(level_number(level_bits(level) | flags), u64::from(level));
        }
    }
}
