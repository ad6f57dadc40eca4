// SPDX-License-Identifier: GPL-2.0-or-later

//! How types fit into 64-bit words.

/// A value that is the low bits of a word, whatever those are.
pub trait Scalar: Copy {
    /// Takes the low bits.
    fn from_word(word: u64) -> Self;
    /// Undoes [`Scalar::from_word`].
    fn to_word(self) -> u64;
}

/// A field of a record: some bits of one word, or several whole words.
pub(super) trait Packed: Copy {
    const WORDS: usize = 1;

    fn pack(self, index: usize) -> u64;
    /// Reads it from bit `shift` of the first of `words`, unless those bits mean nothing.
    fn unpack(words: &[u64], shift: u32) -> Option<Self>;
}

impl<T: Scalar> Packed for T {
    #[inline(always)]
    fn pack(self, _: usize) -> u64 {
        self.to_word()
    }

    #[inline(always)]
    fn unpack(words: &[u64], shift: u32) -> Option<Self> {
        Some(Self::from_word(words.first()? >> shift))
    }
}

impl<const N: usize> Packed for [u64; N] {
    const WORDS: usize = N;

    #[inline(always)]
    fn pack(self, index: usize) -> u64 {
        self[index % N]
    }

    #[inline(always)]
    fn unpack(words: &[u64], _: u32) -> Option<Self> {
        words.first_chunk().copied()
    }
}

impl Scalar for bool {
    #[inline(always)]
    fn from_word(word: u64) -> Self {
        word & 1 != 0
    }

    #[inline(always)]
    fn to_word(self) -> u64 {
        self.into()
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Scalar for $integer {
            #[inline(always)]
            fn from_word(word: u64) -> Self {
                word as Self
            }

            #[inline(always)]
            fn to_word(self) -> u64 {
                self.into()
            }
        }
    )*};
}

integers!(u8, u16, u32, u64);

impl Scalar for i64 {
    #[inline(always)]
    fn from_word(word: u64) -> Self {
        word as Self
    }

    #[inline(always)]
    fn to_word(self) -> u64 {
        self as u64
    }
}

/// Declares a set of flags. `Scalar` must be in scope, and drops the bits without a name.
macro_rules! flags {
    ($(#[$doc:meta])* $vis:vis struct $name:ident($bits:ty) {
        $($(#[$flag_doc:meta])* $flag:ident = $value:expr,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        $vis struct $name($bits);

        impl $name {
            $($(#[$flag_doc])* $vis const $flag: Self = Self($value);)*

            /// No flag.
            $vis const EMPTY: Self = Self(0);

            /// Undoes [`Self::bits`]. Unlike `from_word`, it keeps bits without a name.
            #[inline(always)]
            $vis const fn from_bits(bits: $bits) -> Self {
                Self(bits)
            }

            /// The flags as a number.
            #[inline(always)]
            $vis const fn bits(self) -> $bits {
                self.0
            }

            /// Whether no flag is set.
            #[inline(always)]
            $vis const fn is_empty(self) -> bool {
                self.0 == 0
            }

            /// Whether all of `other` is set.
            #[inline(always)]
            $vis const fn contains(self, other: Self) -> bool {
                self.0 & other.0 == other.0
            }

            /// Whether any of `other` is set.
            #[inline(always)]
            $vis const fn intersects(self, other: Self) -> bool {
                self.0 & other.0 != 0
            }

            /// These flags but for `other`.
            #[inline(always)]
            $vis const fn without(self, other: Self) -> Self {
                Self(self.0 & !other.0)
            }

            /// These flags if `condition` holds, and else none.
            #[inline(always)]
            $vis const fn when(self, condition: bool) -> Self {
                Self(self.0 * condition as $bits)
            }
        }

        impl core::ops::BitOr for $name {
            type Output = Self;

            #[inline(always)]
            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }

        impl core::ops::BitOrAssign for $name {
            #[inline(always)]
            fn bitor_assign(&mut self, other: Self) {
                self.0 |= other.0;
            }
        }

        impl core::ops::BitAnd for $name {
            type Output = Self;

            #[inline(always)]
            fn bitand(self, other: Self) -> Self {
                Self(self.0 & other.0)
            }
        }

        impl Scalar for $name {
            #[inline(always)]
            fn from_word(word: u64) -> Self {
                Self(word as $bits & (0 $(| Self::$flag.0)*))
            }

            #[inline(always)]
            fn to_word(self) -> u64 {
                self.0.into()
            }
        }
    };
}

/// Declares an enum whose variants are numbered from 0. The first is its default. `Scalar` must be
/// in scope.
macro_rules! enumeration {
    ($(#[$doc:meta])* $vis:vis enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        $vis enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            /// All of them, in order of their numbers.
            $vis const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The one with that number.
            #[inline(always)]
            $vis const fn from_number(number: u64) -> Option<Self> {
                // Indexing `ALL` would cost an eBPF program a map.
                match number {
                    $(_ if number == Self::$variant as u64 => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }

        impl Scalar for Option<$name> {
            #[inline(always)]
            fn from_word(word: u64) -> Self {
                $name::from_number(word & 0xff)
            }

            #[inline(always)]
            fn to_word(self) -> u64 {
                self.map_or(0xff, |known| known as u64)
            }
        }

        impl Default for $name {
            #[inline(always)]
            fn default() -> Self {
                const { Self::ALL[0] }
            }
        }
    };
}

pub(crate) use {enumeration, flags};
