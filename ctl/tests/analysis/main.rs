//! `report` and `diagnose` on traces that are built for the purpose.

mod causes;
mod folding;
mod habits;
mod hung;
mod names;
mod scene;
mod writeback;
