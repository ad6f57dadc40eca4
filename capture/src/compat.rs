//! The names and signatures of release 0.1, for programs that were written against it.

#![expect(deprecated, reason = "these are the deprecated items")]

use crate::{Config, Geometry, Rings, backend::Backend, descriptor};
use anyhow::{Context, Result, ensure};
use iotracer_common::{
    abi::{self, Command, Options, RawCommand, Scalar, Scope, TaskComm},
    capture::control::Verb,
    raw::Record,
    tree::event::Comm,
};
use std::os::fd::BorrowedFd;

#[deprecated = "use `Config`"]
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub options: u64,
    pub scope: Scope,
    pub geometry: Geometry,
}

impl From<&Settings> for Config {
    fn from(&Settings { options, scope, geometry }: &Settings) -> Self {
        Self { options: Options::from_word(options), scope, geometry }
    }
}

#[deprecated = "use `backend::Backend`"]
#[doc(hidden)]
pub trait Hooks: Send {
    fn ask(&self, verb: Verb, subject: u64, value: u64) -> Result<u64>;
    fn cover(&mut self, file: BorrowedFd<'_>) -> Result<()>;
    fn catch_up(&mut self) -> Result<()>;
    fn classify(&mut self, callback: u64, time_ns: u64) -> u64;
    fn skipped(&self) -> Result<u64>;
    fn names(&self) -> Vec<String>;

    fn identify(&self, file: BorrowedFd<'_>) -> Result<u64> {
        self.ask(Verb::Identify, descriptor(file), 0)
    }
    fn identify_lastingly(&self, file: BorrowedFd<'_>) -> Result<u64> {
        let key = self.ask(Verb::IdentifyLastingly, descriptor(file), 0)?;
        ensure!(key != 0, "too many filesystems are watched");
        Ok(key)
    }
    fn watch_devices(&self, file: BorrowedFd<'_>) -> Result<()> {
        let room = self.ask(Verb::WatchDevices, descriptor(file), 0)?;
        ensure!(room != 0, "too many filesystems are watched");
        Ok(())
    }
    fn add_roles(&self, key: u64, roles: u64) -> Result<()> {
        let room = self.ask(Verb::SetRoles, key, self.ask(Verb::Roles, key, 0)? | roles)?;
        ensure!(room != 0, "too many files or processes are watched");
        Ok(())
    }
}

impl<B: Backend> Hooks for B {
    fn ask(&self, verb: Verb, subject: u64, value: u64) -> Result<u64> {
        let command = Command::decode(RawCommand { opcode: verb as u64, subject, value });
        self.command(command.context("there is no such command")?)
    }
    fn cover(&mut self, file: BorrowedFd<'_>) -> Result<()> {
        self.attach_file(file)
    }
    fn catch_up(&mut self) -> Result<()> {
        Backend::catch_up(self)
    }
    fn classify(&mut self, callback: u64, time_ns: u64) -> u64 {
        Backend::classify(self, callback, time_ns) as u64
    }
    fn skipped(&self) -> Result<u64> {
        Backend::skipped(self)
    }
    fn names(&self) -> Vec<String> {
        Backend::names(self)
    }
}

impl Rings {
    /// It leaves out the kinds of record that the release did not have.
    #[deprecated = "use `consume`"]
    #[doc(hidden)]
    #[inline]
    pub fn drain(&mut self, mut take: impl FnMut(u64, Record)) -> Result<u64> {
        self.consume_words(|time_ns, kind, words| {
            Record::parse(kind, words, |record| take(time_ns, record))
                .or_else(|| abi::Record::parse(kind, words, drop))
        })
    }
}

#[deprecated = "use `TaskComm::bytes`"]
#[doc(hidden)]
pub fn comm(start: u64, end: u64) -> Comm {
    Comm(TaskComm([start, end]).bytes())
}
