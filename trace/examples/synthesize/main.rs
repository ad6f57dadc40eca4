//! Makes up the inputs for the benchmark of `report`.

mod churn;
mod database;

use std::{env, error::Error};

fn main() -> Result<(), Box<dyn Error>> {
    match &env::args().collect::<Vec<_>>()[..] {
        [_, option, files, trace] if option == "--churn" => churn::write(files.parse()?, trace),
        [_, events, trace, log] => database::write(events.parse()?, trace, log),
        _ => Err("usage: synthesize EVENTS TRACE LOG, or synthesize --churn FILES TRACE".into()),
    }
}
