//! Reports on traces, and diagnoses them.

#![forbid(unsafe_code)]

pub mod diagnose;
pub mod report;
