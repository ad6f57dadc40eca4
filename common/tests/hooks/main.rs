//! The hooks, on a kernel whose memory is an array.

mod abi;
mod bios;
mod calls;
mod filter;
mod layout;
mod lookups;
mod machine;
mod objects;
mod paths;
mod processes;
mod requests;
mod rings;
mod skips;
mod table;
mod uring;
mod user;
mod waits;
mod whole_machine;
