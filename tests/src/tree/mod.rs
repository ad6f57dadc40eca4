//! The file tree and its seven-field logs.

mod backends;
mod block;
mod calls;
mod commands;
mod identity;
mod lifetime;
mod logs;
mod loss;
mod profiles;
mod stacks;
mod tool;

pub(crate) use backends::last_trials;
use libtest_mimic::Trial;

pub(crate) fn trials() -> Vec<Trial> {
    [
        commands::trials(),
        logs::trials(),
        tool::trials(),
        calls::trials(),
        profiles::trials(),
        block::trials(),
        stacks::trials(),
        identity::trials(),
        loss::trials(),
        lifetime::trials(),
        backends::trials(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
