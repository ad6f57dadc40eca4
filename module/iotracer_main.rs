// SPDX-License-Identifier: GPL-2.0-or-later

//! iotracer: traces the VFS calls and the bios of chosen files.
//!
//! | Module | Holds |
//! |---|---|
//! | [`tree`] | `/proc/iotracer`, which keeps a log of each watched file: `docs/file-tree.md` |
//! | [`record`] | `/dev/iotracer`, through which `iotracectl record` gets raw records |
//! | [`sys`] | Safe wrappers of the kernel's C interfaces, the hooks among them, and all `unsafe` |
//! | [`common`] | The logic that is shared with the eBPF backend, and tested on the host |
//!
//! `docs/architecture.md` describes the design.

#[forbid(unsafe_code)]
#[allow(dead_code, unreachable_pub, unused_imports, reason = "user space uses the rest")]
#[path = "../common/src/modules.rs"]
mod common;
#[forbid(unsafe_code)]
mod record;
mod sys;
#[forbid(unsafe_code)]
mod tree;

use kernel::prelude::*;
use sys::{RedirectBarrier, device::Device};
use tree::Tree;

module! {
    type: IoTracer,
    name: "iotracer",
    authors: ["The iotracer developers"],
    description: "Traces the VFS calls and block I/O of chosen files",
    license: "GPL",
}

/// An open or mapped `/dev/iotracer` keeps the module loaded, and so does a redirected call.
struct IoTracer {
    _device: Device,
    _tree: Tree,
    _barrier: RedirectBarrier,
}

impl kernel::Module for IoTracer {
    fn init(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _tree: Tree::new()?,
            _device: Device::register::<record::Recorder>(c"iotracer", module)?,
            _barrier: RedirectBarrier,
        })
    }
}
