// SPDX-License-Identifier: GPL-2.0-or-later

//! The macros that turn the table's rows into data and code.

use core::ffi::CStr;

/// `text`, which ends with a NUL, as a C string.
pub(super) const fn c_string(text: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(string) => string,
        Err(_) => panic!("it is no C string"),
    }
}

macro_rules! expected {
    () => {
        Expected::Anything
    };
    ($type:ty) => {
        <$type as Parameter>::EXPECTED
    };
}

macro_rules! point {
    (
        $probe:expr, $group:expr, $need:expr, $attach:ident,
        [$($name:ident $(in $module:ident)?)|+], ($($parameter:tt $(: $type:ty)?),*)
    ) => {
        ProbePoint {
            probe: $probe,
            group: $group,
            attach: Attach::$attach,
            symbols: &[$(Symbol {
                module: c_string(concat!($(stringify!($module),)? "\0")),
                name: c_string(concat!(stringify!($name), "\0")),
            }),+],
            need: $need,
            prototype: &[$(expected!($($type)?)),*],
        }
    };
}

/// Binds the named parameters of a prototype with `read!(type, index)`, and runs a handler.
macro_rules! handle {
    ($read:ident, $parameters:tt) => { Default::default() };
    ($read:ident, ($($parameter:tt $(: $type:ty)?),*) => $handler:expr) => {{
        let _index = 0;
        $(
            $(let $parameter = $read!($type, _index);)?
            let _index = _index + 1;
        )*
        $handler.into()
    }};
}

/// Makes everything that follows from the rows.
macro_rules! probe_points {
    (
        calls |$m:ident, $argument:ident| {$(
            $kind:ident: $scope:ident, $call_attach:ident $($function:ident)|+
                ($($call_parameter:tt)*) $(=> $operands:expr)?;
        )*}
        events |$k:ident, $arguments:ident| {$(
            $(#[$doc:meta])*
            $event:ident: $group:expr, $need:ident $attach:ident $($name:ident $(in $module:ident)?)|+,
                $parameters:tt $(=> $handler:expr)?;
        )*}
        user {$(
            $(#[$user_doc:meta])*
            $user:ident: Tracepoint $tracepoint:ident, $user_parameters:tt => $user_handler:expr;
        )*}
    ) => {
        /// A single moment that is hooked.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Event { $($(#[$doc])* $event,)* $($(#[$user_doc])* $user,)* }

        /// Every probe point, in the order to attach them in: what ends I/O before what begins it.
        pub const TABLE: &[&ProbePoint] =
            &[$(Event::$event.point(),)* $(Event::$user.point(),)* $(CallKind::$kind.point(),)*];

        impl CallKind {
            /// Its row.
            pub const fn point(self) -> &'static ProbePoint {
                match self {$(
                    Self::$kind => &const { point!(
                        Probe::Call(Self::$kind), Group::Calls(Scope::$scope), Self::$kind.need(),
                        $call_attach, [$($function)|+], ($($call_parameter)*)
                    ) },
                )*}
            }
        }

        /// What a call other than a read or write is made on and with, unless it is of no interest.
        #[inline(always)]
        pub fn operands(
            $m: impl Memory,
            kind: CallKind,
            $argument: &impl Fn(usize) -> u64,
        ) -> Option<Operands> {
            macro_rules! read {
                ($type:ty, $index:expr) => { <$type as Scalar>::from_word($argument($index)) };
            }
            match kind { $(CallKind::$kind => handle!(read, ($($call_parameter)*) $(=> $operands)?),)* }
        }

        impl Event {
            /// Its row.
            pub const fn point(self) -> &'static ProbePoint {
                match self {
                    $(Self::$event => &const { point!(
                        Probe::Event(Self::$event), $group, $need, $attach,
                        [$($name $(in $module)?)|+], $parameters
                    ) },)*
                    $(Self::$user => &const { point!(
                        Probe::Event(Self::$user), Group::User, Required, Tracepoint,
                        [$tracepoint], $user_parameters
                    ) },)*
                }
            }

            /// Runs its handler, unless it is of the USER level.
            #[inline(always)]
            pub fn fire<K: Kernel>(self, $k: K, $arguments: &impl Arguments<K>) {
                macro_rules! read {
                    ($type:ty, $index:expr) => { <$type as Argument<K>>::read($arguments, $index) };
                }
                match self {
                    $(Self::$event => handle!(read, $parameters $(=> $handler)?),)*
                    $(Self::$user)|* => {}
                }
            }

            /// Runs its handler, in a backend that has the USER level.
            #[inline(always)]
            pub fn fire_any<K: UserSpace>(self, $k: K, $arguments: &impl Arguments<K>) {
                macro_rules! read {
                    ($type:ty, $index:expr) => { <$type as Argument<K>>::read($arguments, $index) };
                }
                match self {
                    $(Self::$user => handle!(read, $user_parameters => $user_handler),)*
                    _ => self.fire($k, $arguments),
                }
            }
        }

        /// Invokes a macro with the rows of each `Event` or `Call`, for a backend to make code from.
        /// A row is passed as that word, its variant, its [`Attach`](crate::hooks::probes::Attach),
        /// its symbols and its prototype.
        #[macro_export]
        macro_rules! for_each_probe_point {
            (Event, $callback:ident) => {
                $callback! {
                    $(Event $event $attach [$($name)+] $parameters;)*
                    $(Event $user Tracepoint [$tracepoint] $user_parameters;)*
                }
            };
            (Call, $callback:ident) => {
                $callback! { $(Call $kind $call_attach [$($function)+] ($($call_parameter)*);)* }
            };
        }

        pub use for_each_probe_point as for_each_probe;
    };
}

pub(super) use {expected, handle, point, probe_points};
