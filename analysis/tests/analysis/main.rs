//! The report, the diagnosis and the page, on traces that are built for the purpose.

mod causes;
mod diagnosis;
mod folding;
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
