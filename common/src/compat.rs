// SPDX-License-Identifier: GPL-2.0-or-later

//! The paths and names of release 0.1, for programs that were written against it.

macro_rules! moved {
    ($($old:ident => $($new:ident)::+,)*) => {$(
        #[deprecated = "see the modules `abi`, `hooks` and `tree`"]
        #[doc(hidden)]
        pub mod $old {
            pub use crate::$($new)::+::*;
        }
    )*};
}

moved! {
    capture => hooks,
    command => tree::command,
    event => tree::event,
    frame => tree::frame,
    kernel => hooks::kernel,
    limits => tree::limits,
    log => tree::log,
    names => tree::names,
    snapshot => tree::snapshot,
    sort => tree::sort,
    text => tree::text,
    transfer => tree::transfer,
}

#[deprecated = "see the module `abi`"]
#[doc(hidden)]
pub mod raw {
    pub use crate::abi::records::*;

    #[deprecated = "use the typed records, `abi::Record`, which `Rings::consume` gives"]
    pub type Record = crate::abi::records::Record;
}
