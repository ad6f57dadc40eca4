//! The whole machine, and the commands that need not end: `top`, `snoop` and `monitor`.

mod machine;
mod monitor;
mod snoop;

use crate::support::watching::Watching;
use libtest_mimic::Trial;

pub(crate) fn trials() -> Vec<Trial> {
    [machine::trials(), snoop::trials(), monitor::trials()].into_iter().flatten().collect()
}
