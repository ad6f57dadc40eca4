//! The correlator through its public interface. What is expected comes from `docs/recording.md`,
//! `docs/export.md` and `docs/user-level.md`.

mod bios;
mod cache;
mod calls;
mod causes;
mod caveats;
mod faults;
mod filters;
mod fixtures;
mod limits;
mod lookups;
mod losses;
mod names;
mod properties;
mod reorder;
mod support;
mod transfers;
mod uring;
mod user;
mod waits;
