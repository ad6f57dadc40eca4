// SPDX-License-Identifier: GPL-2.0-or-later

//! The long parts of the handlers, and the bodies of their loops.
//!
//! The eBPF verifier checks code once for each way of reaching it, and the body of a loop until its
//! variables settle. A global subprogram, whose only argument points to plain [`Words`], is checked
//! just once. Each is written here as a structure of named arguments, with [`Function`] or [`Loop`].

use super::{
    Kernel, abi::Scalar, anchors, attribution, cgroups, describe, file_locks, filter, lookups,
    neighbours, paths, requests, stacks,
};

/// What a subprogram's arguments and results are passed in.
pub type Words = [u64; 4];

/// What fits into [`Words`].
pub(super) trait Registers: Sized {
    fn unpack(words: &Words) -> Self;
    fn pack(self, words: &mut Words);
}

impl<T: Scalar> Registers for T {
    #[inline(always)]
    fn unpack(words: &Words) -> Self {
        Self::from_word(words[0])
    }

    #[inline(always)]
    fn pack(self, words: &mut Words) {
        words[0] = self.to_word();
    }
}

/// Declares a structure that is [`Registers`], which must be in scope with `Scalar` and `Words`. A
/// `;` ends a word, and `>> N` puts a field at bit N of its word.
macro_rules! registers {
    ($(#[$doc:meta])* $vis:vis struct $name:ident {
        $($($(#[$field_doc:meta])* $field:ident: $type:ty $(>> $shift:literal)?),+;)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        $vis struct $name { $($($(#[$field_doc])* $vis $field: $type,)+)* }

        const _: () = assert!([$(stringify!($($field)+)),*].len() <= size_of::<Words>() / 8);

        impl Registers for $name {
            #[inline(always)]
            fn unpack(words: &Words) -> Self {
                let mut words = words.iter();
                $(
                    let word = words.next().copied().unwrap_or(0);
                    $(let $field = <$type>::from_word(word $(>> $shift)?);)+
                )*
                Self { $($($field,)+)* }
            }

            #[inline(always)]
            fn pack(self, words: &mut Words) {
                let mut words = words.iter_mut();
                $(if let Some(word) = words.next() {
                    *word = 0 $(| (self.$field.to_word() $(<< $shift)?))+;
                })*
            }
        }
    };
}

pub(super) use registers;

/// The arguments of a subprogram that has a number.
pub(super) trait Numbered: Registers {
    const SUBPROGRAM: Subprogram;
}

/// A subprogram that is called once.
pub(super) trait Function: Numbered {
    const IS_LOOP: bool = false;

    type Output: Registers;

    fn body(self, k: impl Kernel) -> Self::Output;

    #[inline(always)]
    fn call(self, k: impl Kernel) -> Self::Output {
        let mut words = Words::default();
        self.pack(&mut words);
        k.call(Self::SUBPROGRAM, &mut words);
        Self::Output::unpack(&words)
    }

    #[inline(always)]
    fn run(k: impl Kernel, words: &mut Words) -> u64 {
        Self::unpack(words).body(k).pack(words);
        0
    }
}

/// The variables of a loop.
pub(super) trait Loop: Numbered {
    const IS_LOOP: bool = true;

    /// Returns whether to go on.
    fn step(&mut self, k: impl Kernel) -> bool;

    /// Takes at most `limit` steps.
    #[inline(always)]
    fn iterate(self, k: impl Kernel, limit: u32) -> Self {
        let mut words = Words::default();
        self.pack(&mut words);
        k.call_loop(Self::SUBPROGRAM, limit, &mut words);
        Self::unpack(&words)
    }

    #[inline(always)]
    fn run(k: impl Kernel, words: &mut Words) -> u64 {
        let mut variables = Self::unpack(words);
        let goes_on = variables.step(k);
        variables.pack(words);
        goes_on.into()
    }
}

macro_rules! subprograms {
    ($($(#[$doc:meta])* $module:ident::$name:ident,)*) => {
        /// A part of a handler that is not inlined.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Subprogram { $($(#[$doc])* $name,)* }

        impl Subprogram {
            /// Whether it is the body of a loop.
            pub const fn is_loop(self) -> bool {
                match self { $(Self::$name => $module::$name::IS_LOOP,)* }
            }

            /// What [`Kernel::call`] has to call. The body of a loop gives 0 to end it.
            #[inline(always)]
            pub fn run(self, k: impl Kernel, words: &mut Words) -> u64 {
                match self { $(Self::$name => $module::$name::run(k, words),)* }
            }
        }

        $(impl Numbered for $module::$name {
            const SUBPROGRAM: Subprogram = Subprogram::$name;
        })*

        /// Invokes a macro with the name of each [`Subprogram`].
        #[macro_export]
        macro_rules! for_each_subprogram {
            ($callback:ident) => { $callback! { $($name)* } };
        }
    };
}

subprograms! {
    /// Decides whether a file is watched.
    filter::Decide,
    /// Adds a device to those that are watched.
    filter::AddDevice,
    /// Writes the records that describe a file.
    describe::DescribeFile,
    /// Writes the path by which a call has come.
    describe::DescribeMountPath,
    /// Writes a part of a path.
    describe::WriteName,
    /// Writes a part of a path that has not been found.
    lookups::WriteRest,
    /// Takes a step from a request for a lock towards its holder.
    file_locks::FindHolder,
    /// Takes a step up from a dentry, looking for a watched inode or name.
    paths::Climb,
    /// Looks for a watched path among the names above a dentry.
    anchors::FindPath,
    /// Takes a step up from a dentry, counting names.
    anchors::Survey,
    /// Takes a step up from a dentry, following the key of its path.
    anchors::StripName,
    /// Takes a step towards the last name of a path.
    anchors::LastName,
    /// Tells whose a bio is from its first page.
    attribution::ExaminePage,
    /// Finds where in its file a bio ends.
    attribution::EndOfEntry,
    /// Looks at the next bio of a request.
    requests::NextBio,
    /// Writes the record of anybody's traffic.
    neighbours::ReportTraffic,
    /// Copies a chunk of a user-space stack.
    stacks::CopyStack,
    /// Looks for the recorded cgroup above the running task.
    cgroups::FindCgroup,
    /// Looks for the recorded cgroup at one level above the running task.
    cgroups::FindLevel,
}
