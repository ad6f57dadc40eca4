//! Events as bytes. Each is written as its difference from the last one of its level.

use crate::event::{Event, Field, Level, Op};

// The bits of an event's first byte, above its level.
const NEW_OP: u8 = 1 << 3;
const NEW_FIELDS: u8 = 1 << 4;
const ID_JUMPS: u8 = 1 << 5;
const UNFINISHED: u8 = 1 << 6;

/// The longest that an event can be.
pub(crate) const EVENT_BYTES: usize = 32 + 11 * Field::ALL.len();
const ALL_FIELDS: u32 = (1 << Field::ALL.len()) - 1;

/// Bytes that are being decoded. Each method gives `None` where they end or make no sense.
pub(crate) struct Input<'a>(pub &'a [u8]);

/// What the next event is predicted from. It begins anew in each chunk.
#[derive(Clone)]
pub(crate) struct History {
    id: u64,
    time_ns: u64,
    /// By level. A field that the last event lacked keeps its older value.
    last: [Event; Level::ALL.len()],
}

/// Writes a number seven bits at a time, the lowest first. Returns the index after it.
#[inline(always)]
fn store<const N: usize>(into: &mut [u8; N], mut at: usize, mut number: u64) -> usize {
    while number >= 0x80 {
        into[at % N] = number as u8 | 0x80;
        (at, number) = (at + 1, number >> 7);
    }
    into[at % N] = number as u8;
    at + 1
}

pub(crate) fn put(out: &mut Vec<u8>, number: u64) {
    let mut bytes = [0; 16];
    let length = store(&mut bytes, 0, number);
    out.extend_from_slice(&bytes[..length]);
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Makes small differences of either sign small numbers.
#[inline(always)]
fn zigzag(difference: u64) -> u64 {
    (difference << 1) ^ (difference.cast_signed() >> 63).cast_unsigned()
}

#[inline(always)]
fn unzigzag(number: u64) -> u64 {
    (number >> 1) ^ (number & 1).wrapping_neg()
}

/// The power of two that a field's differences are usually a multiple of.
#[inline(always)]
const fn unit(field: Field) -> u32 {
    match field {
        Field::Offset | Field::Size => 12,
        Field::Sector => 3,
        _ => 0,
    }
}

/// Runs `$body` for each field in order, with the field as a constant.
macro_rules! each_field {
    ($mask:expr, |$field:ident| $body:expr) => {
        each_field!(@ $mask, $field, $body,
            [Duration Parent Offset Sector Queue Task Size File Handle Cache Cause Requested InDevice Flags]);
        if $mask >> Field::UserData as u8 != 0 {
            each_field!(@ $mask, $field, $body,
                [UserData Name Result Route Errno Origin Device Ring NewFile Count Completed DeviceNumber]);
        }
    };
    (@ $mask:expr, $field:ident, $body:expr, [$($name:ident)*]) => {$(
        if $mask & 1 << Field::$name as u8 != 0 {
            let $field = Field::$name;
            $body;
        }
    )*};
}

impl<'a> Input<'a> {
    #[inline(always)]
    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline(always)]
    pub(crate) fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?.try_into().ok()?;
        self.0.split_off(..length)
    }
}

impl Default for History {
    fn default() -> Self {
        Self { id: 0, time_ns: 0, last: Level::ALL.map(|level| Event::new(0, 0, level, Op::Named)) }
    }
}

impl History {
    /// The likeliest value of a field, once the last event has been given the new one's fields
    /// before it. `gap` is how far the new id is from the last event's.
    #[inline(always)]
    fn predict(&self, level: Level, field: Field, gap: u64) -> u64 {
        let value = |field: Field| self.last[level as usize].values[field as usize];
        let call = &self.last[Level::Vfs as usize];
        match field {
            Field::Parent => value(field).wrapping_add(gap),
            Field::Offset if level == Level::Blk && value(Field::Parent) == call.id => {
                call.values[field as usize]
            }
            Field::Offset => value(field).wrapping_add(value(Field::Size)),
            Field::Sector => value(field).wrapping_add(value(Field::Size) >> 9),
            Field::Requested => value(Field::Size),
            Field::InDevice => value(Field::Duration).wrapping_sub(value(Field::Queue)),
            _ => value(field),
        }
    }

    /// Appends an event. One that is `unfinished` is promised an amendment.
    #[inline(always)]
    pub(crate) fn encode(&mut self, event: &Event, unfinished: bool, out: &mut Buffer) {
        let &Event { id, time_ns, level, op, present, .. } = event;
        let last = &mut self.last[level as usize];
        let gap = id.wrapping_sub(last.id);
        let bytes = out.room();
        let (mut head, mut at) = (level as u8 | if unfinished { UNFINISHED } else { 0 }, 1);
        if op != last.op {
            (head, at) = (head | NEW_OP, store(bytes, at, op.into()));
        }
        if present != last.present {
            (head, at) = (head | NEW_FIELDS, store(bytes, at, present.into()));
        }
        if id != self.id.wrapping_add(1) {
            (head, at) = (head | ID_JUMPS, store(bytes, at, zigzag(id.wrapping_sub(self.id))));
        }
        bytes[0] = head;
        at = store(bytes, at, zigzag(time_ns.wrapping_sub(self.time_ns)));
        (last.id, last.op, last.present, self.id, self.time_ns) = (id, op, present, id, time_ns);

        // The mask of the fields that differ from their prediction comes before them. It is usually
        // one byte long, so that much room is left for it.
        let (mask_at, mut differing) = (at, 0u32);
        at += 1;
        each_field!(present, |field| {
            let value = event.values[field as usize];
            let likeliest = self.predict(level, field, gap);
            self.last[level as usize].values[field as usize] = value;
            if value != likeliest {
                let difference = value.wrapping_sub(likeliest);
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
        if differing >= 0x80 {
            let more = differing.ilog2() as usize / 7;
            bytes.copy_within(mask_at + 1..at, mask_at + 1 + more);
            at += more;
        }
        store(bytes, mask_at, differing.into());
        out.length += at;
    }

    /// The level of the next event, which is then [`History::last`], and whether it is unfinished.
    #[inline]
    pub(crate) fn decode(&mut self, input: &mut Input<'_>) -> Option<(Level, bool)> {
        let head = input.byte().filter(|&head| head < 0x80)?;
        let level = Level::numbered((head & 7).into())?;
        let last = &mut self.last[level as usize];
        if head & NEW_OP != 0 {
            last.op = Op::numbered(input.number()?)?;
        }
        if head & NEW_FIELDS != 0 {
            last.present = u32::try_from(input.number()?).ok().filter(|&m| m <= ALL_FIELDS)?;
        }
        let step = if head & ID_JUMPS != 0 { unzigzag(input.number()?) } else { 1 };
        self.id = self.id.wrapping_add(step);
        self.time_ns = self.time_ns.wrapping_add(unzigzag(input.number()?));
        let (gap, present) = (self.id.wrapping_sub(last.id), last.present);
        (last.id, last.time_ns) = (self.id, self.time_ns);

        let differing = input.number().filter(|&mask| mask & !u64::from(present) == 0)?;
        each_field!(present, |field| {
            let mut value = self.predict(level, field, gap);
            if differing & 1 << field as u8 != 0 {
                value = value.wrapping_add(match input.number()? {
                    0 => unzigzag(input.number()?),
                    whole => unzigzag(whole) << unit(field),
                });
            }
            self.last[level as usize].values[field as usize] = value;
        });
        Some((level, head & UNFINISHED != 0))
    }

    #[inline]
    pub(crate) fn last(&self, level: Level) -> &Event {
        &self.last[level as usize]
    }
}

/// Encoded events, with room for one more until it [`Buffer::is_full`].
pub(crate) struct Buffer {
    bytes: Box<[u8; Self::FULL + Self::ROOM]>,
    length: usize,
}

impl Buffer {
    const FULL: usize = 64 << 10;
    const ROOM: usize = EVENT_BYTES.next_power_of_two();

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
