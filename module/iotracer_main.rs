// SPDX-License-Identifier: GPL-2.0-or-later

//! iotracer: logs the VFS calls and the bios of chosen files, under `/proc/iotracer`.
//!
//! `docs/file-tree.md` describes the interface and `docs/architecture.md` the design.

#[forbid(unsafe_code)]
#[allow(dead_code, unreachable_pub, reason = "user space uses the rest")]
#[path = "../common/src/modules.rs"]
mod common;
#[forbid(unsafe_code)]
mod files;
#[forbid(unsafe_code)]
mod index;
#[forbid(unsafe_code)]
mod memory;
#[forbid(unsafe_code)]
mod recorder;
#[forbid(unsafe_code)]
mod registry;
mod sys;
#[forbid(unsafe_code)]
mod table;
#[forbid(unsafe_code)]
mod tracer;
#[forbid(unsafe_code)]
mod watch;

use common::{command::check_capacity, limits::EVENTS_PER_LOG};
use kernel::prelude::*;
use registry::Registry;
use sys::{device::Device, proc};

module! {
    type: IoTracer,
    name: "iotracer",
    authors: ["The iotracer developers"],
    description: "Traces the VFS calls and block I/O of chosen files",
    license: "GPL",
}

/// `/proc/iotracer/control` owns the rest of the tree, so unloading first shuts out new commands and
/// then takes the watches down. An open or mapped `/dev/iotracer` keeps the module loaded.
struct IoTracer {
    _device: Device,
    _control: proc::File<files::RootControl>,
}

impl kernel::Module for IoTracer {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let max_events = check_capacity(sys::max_events_parameter()).map_err(|_| {
            pr_err!("MAX_EVENTS must be between 1 and {EVENTS_PER_LOG}\n");
            EINVAL
        })?;
        let root = proc::Entry::directory(None, b"iotracer")?;
        let registry = Registry::new(root.clone(), max_events)?;
        Ok(Self {
            _control: proc::File::new(&root, c"control", files::RootControl(registry))?,
            _device: Device::register::<recorder::Recorder>(c"iotracer", module)?,
        })
    }
}
