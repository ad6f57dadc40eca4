// SPDX-License-Identifier: GPL-2.0-or-later

//! What a recording does at the probe points: it hands over to [`crate::common::hooks`].

use crate::{
    common::{
        abi::{CallKind, Options},
        hooks::{
            Kernel,
            calls::{self, Moved, Pending},
            probes::Group,
            types::Kiocb,
        },
    },
    sys::{
        capture::{Capture, Trusted},
        handlers::{Fired, Handlers, IterEntry},
    },
};

/// What is kept from a call's entry to its return.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    frame: u64,
    /// The call is on a watched file.
    pending: Option<Pending>,
    /// The call is a rename or a link, of any file.
    moved: Option<Moved>,
}

impl Handlers for Capture {
    type Call = Call;

    const REDIRECTS: bool = true;

    #[inline(always)]
    fn may_want<'a>(&'a self, kiocb: Trusted<'a, Kiocb>) -> bool {
        calls::may_want(self, kiocb)
    }

    fn wants(&self, group: Group) -> bool {
        matches!(group, Group::Always | Group::Recording | Group::Processes)
            || matches!(group, Group::Filesystem(_) | Group::Instead(_))
            || (group == Group::Metadata && self.has(Options::METADATA))
            || (group == Group::Waits && self.has(Options::WAITS))
    }

    #[inline(always)]
    fn on_iter<'a>(&'a self, entry: &IterEntry<'a, Self>) -> Option<Call> {
        let pending = calls::on_iter(self, entry.kind(), entry.frame, entry.kiocb, entry.iter)?;
        Some(Call { frame: entry.frame, pending: Some(pending), moved: None })
    }

    #[inline(always)]
    fn on_call(&self, kind: CallKind, frame: u64, argument: impl Fn(usize) -> u64) -> Option<Call> {
        let pending = calls::on_call(self, kind, frame, &argument);
        let moved = kind.is_rename_or_link().then(|| Moved::of(self, kind, &argument));
        (pending.is_some() || moved.is_some()).then_some(Call { frame, pending, moved })
    }

    #[inline(always)]
    fn on_return(&self, call: &Call, result: i64, position: u64) {
        if let Some(moved) = call.moved {
            calls::on_moved(self, moved);
        }
        if let Some(pending) = call.pending {
            calls::on_return(self, pending, call.frame, result as u64, position);
        }
    }

    #[inline(always)]
    fn on_event<'a>(&'a self, fired: &Fired<'a>) {
        fired.record(self);
    }
}
