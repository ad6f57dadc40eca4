//! The report, the diagnosis, the other answers and the page, on traces that are built for the purpose.

mod cache;
mod causes;
mod diagnosis;
mod diff;
mod durability;
mod folding;
mod groups;
mod habits;
mod hung;
mod names;
mod page;
mod report;
mod rules;
mod scene;
mod upper_levels;
mod waits;
mod writeback;
