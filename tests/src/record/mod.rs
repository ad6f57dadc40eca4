//! `iotracectl record`.

mod block;
mod calls;
mod command;
mod identity;
mod loss;
mod metadata;
mod pairing;
mod paths;
mod skips;
mod storage;
mod stuck;
mod unseen;

use libtest_mimic::Trial;

pub(crate) fn trials() -> Vec<Trial> {
    // Those before `loss` use the shared recording, which that ends.
    [
        calls::trials(),
        metadata::trials(),
        block::trials(),
        storage::trials(),
        pairing::trials(),
        identity::trials(),
        loss::trials(),
        skips::trials(),
        command::trials(),
        paths::trials(),
        stuck::trials(),
        unseen::trials(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
