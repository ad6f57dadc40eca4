//! The released items of `iotracer_bpf`.

use iotracer_bpf::{BpfHooks, Levels};
use iotracer_capture::{Hooks, Rings, Settings};
use iotracer_common::capture::control::Verb;
use std::path::Path;

implements!(BpfHooks: Hooks, Send, Unpin);
const _: fn(&Settings) -> anyhow::Result<(BpfHooks, Rings)> = BpfHooks::new;

implements!(Levels: Send, Unpin);
const _: fn(&Settings) -> anyhow::Result<(Levels, Rings)> = Levels::new;
const _: fn(&Levels, Verb, u64, u64) -> anyhow::Result<u64> = Levels::ask;
const _: fn(&mut Levels) -> anyhow::Result<()> = Levels::hook_uring;
const _: fn(&mut Levels, &Path, u64, u32) -> anyhow::Result<()> = Levels::hook_user;
const _: fn(&Levels) -> anyhow::Result<u64> = Levels::skipped;
const _: fn(&Levels) -> Vec<String> = Levels::names;

mod requirements {
    use iotracer_bpf::requirements::{Check, FOR_PROGRAMS, fuse, privileges};

    const _: fn(Check) -> fn() -> anyhow::Result<String> = |same| same;
    const _: [(&str, Check); 5] = FOR_PROGRAMS;
    const _: fn() -> anyhow::Result<String> = privileges;
    const _: fn() -> anyhow::Result<String> = fuse;
}

mod serve {
    use crate::Auto;
    use iotracer_bpf::serve::{PID_FILE, ROOT, Server};

    const _: &str = ROOT;
    const _: &str = PID_FILE;

    implements!(Server: Auto);
    const _: fn(usize, fn(&anyhow::Error)) -> anyhow::Result<Server> = Server::start;
    const _: fn(Server) -> anyhow::Result<()> = Server::run;
}
