//! Reading logs slowly, while their watches change and go.

use super::Run;
use crate::support::{backend::backend, watch::Line};
use fastrand::Rng;
use std::{
    fs::{self, File},
    io::{self, Read},
    sync::atomic::Ordering::Relaxed,
    thread::sleep,
    time::Duration,
};

/// How the name ends of a watched file that other threads leave alone.
pub(super) const PRIVATE: &str = "ledger";

/// The directory of a watch, which may be gone by now.
pub(super) fn some_watch(rng: &mut Rng) -> Option<String> {
    let listing = fs::read_to_string(format!("{}/control", backend().root())).ok()?;
    let lines: Vec<_> = listing.lines().filter(|line| !line.ends_with(PRIVATE)).collect();
    Some(format!("{}/{}", backend().root(), rng.choice(lines)?.split(' ').next()?))
}

fn read_in_pieces(path: &str, rng: &mut Rng) -> io::Result<String> {
    let (mut file, mut text) = (File::open(path)?, String::new());
    while (&mut file).take(rng.u64(1..2000)).read_to_string(&mut text)? > 0 {
        sleep(Duration::from_millis(rng.u64(..200)));
    }
    Ok(text)
}

pub(super) fn read_slowly(run: &Run, mut rng: Rng) {
    while run.goes_on() {
        sleep(Duration::from_millis(100));
        let Some(watch) = some_watch(&mut rng) else { continue };
        let other = rng.choice(["control", "stats", "paths", "stream"]).unwrap();
        let _ = File::open(format!("{watch}/{other}")).and_then(|mut f| f.read(&mut [0; 4096]));
        if let Ok(text) = read_in_pieces(&format!("{watch}/log"), &mut rng) {
            run.logs.fetch_add(u64::from(!Line::parse_log(&text).is_empty()), Relaxed);
        }
    }
}
