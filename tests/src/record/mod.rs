//! `iotracectl record`.

mod block;
mod calls;
mod command;
mod identity;
mod loss;

use libtest_mimic::Trial;

pub(crate) fn trials() -> Vec<Trial> {
    [calls::trials(), block::trials(), identity::trials(), loss::trials(), command::trials()]
        .into_iter()
        .flatten()
        .collect()
}
