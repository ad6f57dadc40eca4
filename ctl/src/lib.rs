//! The parts of `iotracectl`. Its stable interface is the command line, not this library.

mod cli;
mod commands;
mod compat;
mod live;
mod memory;
mod signals;
mod spool;
mod tree;

pub use cli::Cli;
pub use compat::*;
pub use memory::Allocator;
