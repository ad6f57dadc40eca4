//! The live views, on events that are made for the purpose.

mod activity;
mod feed;
mod flight;
mod metrics;
mod snoop;
