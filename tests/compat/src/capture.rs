//! The released items of `iotracer_capture`.

use crate::{Auto, any};
use iotracer_capture::{
    Geometry, Hooks, Pin, Pins, Rings, Settings, available_memory, comm, monotonic_ns, open_path,
    path_to,
};
use iotracer_common::{
    capture::{control::Verb, sites::Scope},
    event::Comm,
    raw::{Loss, Record},
};
use std::{
    fmt::Debug,
    fs::File,
    io,
    os::fd::BorrowedFd,
    path::{Path, PathBuf},
};

implements!(Pin: Clone, Copy, Debug, Auto);

implements!(Pins: Debug, Auto);
const _: fn() -> nix::Result<Pins> = Pins::new;
const _: fn(&Pins, BorrowedFd<'_>) -> nix::Result<Pin> = Pins::add;
const _: fn(&Pins, Pin) = Pins::remove;

fields!(Geometry { rings: usize, data_words: usize, salt: u64 });
literal!(Geometry { rings, data_words, salt });
implements!(Geometry: Clone, Copy, Debug, Auto);
const _: [u64; 2] = Geometry::RING_BYTES;
const _: fn(Option<u64>) -> anyhow::Result<Geometry> = Geometry::new;
const _: fn(&Geometry) -> usize = Geometry::ring_bytes;

implements!(Rings: Debug, Auto);
const _: fn(BorrowedFd<'_>, Geometry) -> anyhow::Result<Rings> = Rings::map;
const _: fn(&mut Rings, Rings) = Rings::join;
const _: fn(&Rings, Loss) -> u64 = Rings::lost;
fn rings_drain(this: &mut Rings, take: impl FnMut(u64, Record)) -> anyhow::Result<u64> {
    Rings::drain(this, take)
}

fields!(Settings { options: u64, scope: Scope, geometry: Geometry });
literal!(Settings { options, scope, geometry });
implements!(Settings: Clone, Copy, Debug, Auto);

pub(super) struct MyHooks;

impl Hooks for MyHooks {
    fn ask(&self, _: Verb, _: u64, _: u64) -> anyhow::Result<u64> {
        any()
    }
    fn cover(&mut self, _: BorrowedFd<'_>) -> anyhow::Result<()> {
        any()
    }
    fn catch_up(&mut self) -> anyhow::Result<()> {
        any()
    }
    fn classify(&mut self, _: u64, _: u64) -> u64 {
        any()
    }
    fn skipped(&self) -> anyhow::Result<u64> {
        any()
    }
    fn names(&self) -> Vec<String> {
        any()
    }
}

struct OverridingHooks;

impl Hooks for OverridingHooks {
    fn ask(&self, _: Verb, _: u64, _: u64) -> anyhow::Result<u64> {
        any()
    }
    fn cover(&mut self, _: BorrowedFd<'_>) -> anyhow::Result<()> {
        any()
    }
    fn catch_up(&mut self) -> anyhow::Result<()> {
        any()
    }
    fn classify(&mut self, _: u64, _: u64) -> u64 {
        any()
    }
    fn skipped(&self) -> anyhow::Result<u64> {
        any()
    }
    fn names(&self) -> Vec<String> {
        any()
    }
    fn identify(&self, _: BorrowedFd<'_>) -> anyhow::Result<u64> {
        any()
    }
    fn identify_lastingly(&self, _: BorrowedFd<'_>) -> anyhow::Result<u64> {
        any()
    }
    fn watch_devices(&self, _: BorrowedFd<'_>) -> anyhow::Result<()> {
        any()
    }
    fn add_roles(&self, _: u64, _: u64) -> anyhow::Result<()> {
        any()
    }
}

const _: Option<&dyn Hooks> = None;
fn hooks_supertraits(this: impl Hooks) -> impl Send {
    this
}
fn hooks_ask<I: Hooks>(this: &I, verb: Verb, subject: u64, value: u64) -> anyhow::Result<u64> {
    I::ask(this, verb, subject, value)
}
fn hooks_cover<I: Hooks>(this: &mut I, file: BorrowedFd<'_>) -> anyhow::Result<()> {
    I::cover(this, file)
}
fn hooks_catch_up<I: Hooks>(this: &mut I) -> anyhow::Result<()> {
    I::catch_up(this)
}
fn hooks_classify<I: Hooks>(this: &mut I, callback: u64, time_ns: u64) -> u64 {
    I::classify(this, callback, time_ns)
}
fn hooks_skipped<I: Hooks>(this: &I) -> anyhow::Result<u64> {
    I::skipped(this)
}
fn hooks_names<I: Hooks>(this: &I) -> Vec<String> {
    I::names(this)
}
fn hooks_identify<I: Hooks>(this: &I, file: BorrowedFd<'_>) -> anyhow::Result<u64> {
    I::identify(this, file)
}
fn hooks_identify_lastingly<I: Hooks>(this: &I, file: BorrowedFd<'_>) -> anyhow::Result<u64> {
    I::identify_lastingly(this, file)
}
fn hooks_watch_devices<I: Hooks>(this: &I, file: BorrowedFd<'_>) -> anyhow::Result<()> {
    I::watch_devices(this, file)
}
fn hooks_add_roles<I: Hooks>(this: &I, key: u64, roles: u64) -> anyhow::Result<()> {
    I::add_roles(this, key, roles)
}

const _: fn() -> u64 = monotonic_ns;
const _: fn() -> Option<usize> = available_memory;
const _: fn(u64, u64) -> Comm = comm;
const _: fn(&Path) -> io::Result<File> = open_path;
const _: fn(BorrowedFd<'_>) -> PathBuf = path_to;
