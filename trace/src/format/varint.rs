//! LEB128 numbers, zigzag differences and length-prefixed bytes.

/// Bytes that are being decoded. Each method gives `None` where they end or are malformed.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(pub &'a [u8]);

/// Writes a number seven bits at a time, the lowest first. Returns the index after it.
#[inline(always)]
pub(super) fn store<const N: usize>(into: &mut [u8; N], mut at: usize, mut number: u64) -> usize {
    while number >= 0x80 {
        into[at % N] = number as u8 | 0x80;
        (at, number) = (at + 1, number >> 7);
    }
    into[at % N] = number as u8;
    at + 1
}

pub(super) fn put(out: &mut Vec<u8>, number: u64) {
    let mut bytes = [0; 16];
    let length = store(&mut bytes, 0, number);
    out.extend_from_slice(&bytes[..length]);
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Makes small differences of either sign small numbers.
#[inline(always)]
pub(super) fn zigzag(difference: u64) -> u64 {
    (difference << 1) ^ (difference.cast_signed() >> 63).cast_unsigned()
}

#[inline(always)]
pub(super) fn unzigzag(number: u64) -> u64 {
    (number >> 1) ^ (number & 1).wrapping_neg()
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub(super) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline(always)]
    pub(super) fn number(&mut self) -> Option<u64> {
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

    pub(super) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?.try_into().ok()?;
        self.0.split_off(..length)
    }
}
