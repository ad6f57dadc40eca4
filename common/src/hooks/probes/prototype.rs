// SPDX-License-Identifier: GPL-2.0-or-later

//! The types that a probe point's prototype is written in.

use super::super::{
    Arguments, Memory, Ptr,
    abi::Scalar,
    types::{Struct, Void},
};
use core::{fmt, marker::PhantomData};

/// What a handler relies on one parameter to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    /// Anything, or not there at all.
    Anything,
    /// An integer of at least so many bytes.
    Integer(u8),
    /// A pointer to an integer of just so many bytes.
    IntegerPointer(u8),
    /// Any pointer.
    Pointer,
    /// A pointer to the structure of that name, or to `void`.
    Struct(&'static str),
    /// A pointer to the structure of that name.
    Trusted(&'static str),
}

/// What the kernel declares a parameter to be, without typedefs and qualifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declared<'a> {
    /// An integer or an enum of so many bytes.
    Integer(u8),
    /// A pointer to one.
    IntegerPointer(u8),
    /// A pointer to the structure of that name.
    Struct(&'a str),
    /// A pointer to `void`.
    VoidPointer,
    /// Another pointer.
    OtherPointer,
    /// Anything else.
    Other,
}

impl Expected {
    /// Whether a handler that expects this can be given a `declared`.
    pub const fn accepts(self, declared: Declared<'_>) -> bool {
        match (self, declared) {
            (Self::Anything, _) | (Self::Struct(_), Declared::VoidPointer) => true,
            (Self::Integer(least), Declared::Integer(bytes)) => least <= bytes,
            (Self::IntegerPointer(just), Declared::IntegerPointer(bytes)) => just == bytes,
            (Self::Pointer, _) => !matches!(declared, Declared::Integer(_) | Declared::Other),
            (Self::Struct(name) | Self::Trusted(name), Declared::Struct(other)) => {
                is_same(name.as_bytes(), other.as_bytes())
            }
            _ => false,
        }
    }
}

const fn is_same(one: &[u8], other: &[u8]) -> bool {
    match (one, other) {
        ([first, one @ ..], [second, other @ ..]) => *first == *second && is_same(one, other),
        _ => one.len() == other.len(),
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anything => f.write_str("anything"),
            Self::Integer(bytes) => write!(f, "an integer of at least {bytes} bytes"),
            Self::IntegerPointer(bytes) => write!(f, "a pointer to an integer of {bytes} bytes"),
            Self::Pointer => f.write_str("a pointer"),
            Self::Struct(name) | Self::Trusted(name) => write!(f, "a `struct {name} *`"),
        }
    }
}

/// In a prototype: a pointer to a `T` that stays in use while the hook runs.
pub struct Trusted<T>(PhantomData<T>);

/// A type in a prototype.
pub trait Parameter {
    /// What it asks of the kernel.
    const EXPECTED: Expected;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Parameter for $integer {
            const EXPECTED: Expected = Expected::Integer(size_of::<Self>() as u8);
        }
    )*};
}

integers!(u8, u32, u64, i64);

impl Parameter for Ptr<u64> {
    const EXPECTED: Expected = Expected::IntegerPointer(8);
}

impl Parameter for Ptr<Void> {
    const EXPECTED: Expected = Expected::Pointer;
}

impl<T: Struct> Parameter for Ptr<T> {
    const EXPECTED: Expected = Expected::Struct(T::NAME);
}

impl<T: Struct> Parameter for Trusted<T> {
    const EXPECTED: Expected = Expected::Trusted(T::NAME);
}

/// How a handler gets a [`Parameter`].
pub(super) trait Argument<M: Memory> {
    type Value;

    fn read(arguments: &impl Arguments<M>, index: usize) -> Self::Value;
}

impl<M: Memory, T: Scalar> Argument<M> for T {
    type Value = T;

    #[inline(always)]
    fn read(arguments: &impl Arguments<M>, index: usize) -> T {
        T::from_word(arguments.word(index))
    }
}

impl<M: Memory, T> Argument<M> for Trusted<T> {
    type Value = M::Trusted<T>;

    #[inline(always)]
    fn read(arguments: &impl Arguments<M>, index: usize) -> Self::Value {
        arguments.trusted(index)
    }
}
