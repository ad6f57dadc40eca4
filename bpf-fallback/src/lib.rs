//! The eBPF backend: the loader of the programs in `programs/`, and the file tree over them.
//!
//! The programs are built with the crate and embedded in it. Each row of
//! [`iotracer_common::hooks::probes::TABLE`] has its own, which names no target. The loader takes the
//! layout of the running kernel from its BTF, finds each row's targets there, checks their
//! prototypes, and loads the row's programs once for each target.
//!
//! | Item | Is |
//! |---|---|
//! | [`BpfHooks`] | The hooks of a recording, as a [`Backend`](iotracer_capture::backend::Backend) |
//! | [`Levels`] | The URING and USER levels, which go with either backend |
//! | [`serve`] | The file tree, over FUSE |
//! | [`requirements`] | What a machine must have |

mod attachments;
mod btf;
mod compat;
mod features;
mod hooks;
mod kfuncs;
mod levels;
mod operations;
mod programs;
mod prototypes;
mod relocation;
pub mod requirements;
pub mod serve;
mod spares;
mod sys;

pub use hooks::BpfHooks;
pub use levels::Levels;
