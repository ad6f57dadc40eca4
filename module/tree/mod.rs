// SPDX-License-Identifier: GPL-2.0-or-later

//! The file tree at `/proc/iotracer`.
//!
//! A command comes in through [`files`] and is carried out by the [`registry`], which attaches the
//! hooks and enters each [`watch`] into the [`index`]. From then on the [`tracer`] gets every call
//! and bio, asks the index whether it is watched, and delivers its event to the watch's log.

mod files;
mod index;
mod memory;
mod registry;
mod tracer;
mod watch;

use crate::{
    common::tree::{command::check_capacity, limits::EVENTS_PER_LOG},
    sys::{self, proc},
};
use kernel::prelude::*;
use registry::Registry;

/// The tree. Its `control` owns all the rest, so dropping this first shuts out new commands and then
/// takes the watches down.
pub(crate) struct Tree {
    _control: proc::File<files::RootControl>,
}

impl Tree {
    pub(crate) fn new() -> Result<Self> {
        let max_events = check_capacity(sys::max_events_parameter()).map_err(|_| {
            pr_err!("MAX_EVENTS must be between 1 and {EVENTS_PER_LOG}\n");
            EINVAL
        })?;
        let root = proc::Entry::directory(None, b"iotracer")?;
        let registry = Registry::new(root.clone(), max_events)?;
        Ok(Self { _control: proc::File::new(&root, c"control", files::RootControl(registry))? })
    }
}
