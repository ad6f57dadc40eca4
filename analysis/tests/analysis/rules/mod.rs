//! Each rule fires at the thresholds that `docs/analysis.md` gives, and not just short of them.

mod background_contention;
mod commits;
mod hung_io;
mod lookups;
mod opens;
mod reads;
mod uring;
mod writes;
