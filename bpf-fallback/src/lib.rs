//! The eBPF backend: the loader of the programs in `programs/`, and the file tree over them.

mod btf;
mod hooks;
mod levels;
mod operations;
mod programs;
pub mod requirements;
pub mod serve;
mod sys;

pub use hooks::BpfHooks;
pub use levels::Levels;
