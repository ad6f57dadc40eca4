//! The command line of iotracer: arguments in, terminal output out. Its stable interface is that
//! command line, not this library.
//!
//! [`Cli`] parses the arguments and runs one of the modules in `commands/`. Each holds its
//! command's flags, calls the crate that does the work, and prints the result:
//!
//! | Commands | Work done by |
//! |---|---|
//! | `record`, `top`, `doctor` | [`iotracer_record`] |
//! | `report`, `diagnose` | [`iotracer_analysis`] |
//! | `export`, `ship` | [`iotracer_export`] |
//! | `serve` | [`iotracer_bpf`] |
//! | `add`, `remove`, `list`, `start`, `stop`, `reset`, `log` | The backend's file tree, through `tree.rs` |
//!
//! To add a command, give it a module in `commands/` and a variant in `cli.rs`.

mod cli;
mod commands;
mod compat;
mod memory;
mod tree;

pub use cli::Cli;
pub use compat::*;
pub use memory::Allocator;
