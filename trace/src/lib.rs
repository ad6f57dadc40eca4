//! The events of a recording, and the file that holds them.
//!
//! A trace is a sequence of [`Event`]s in order of their start: calls into a filesystem, bios, waits,
//! io_uring requests, calls of functions in user space, and counts of what was lost. An event's
//! parent is the one that caused it. Events hold only numbers. Their files, threads and texts are
//! [`Definition`]s, which [`Names`] collects, and a [`View`] puts the two together.
//!
//! This writes a read and its bio, and reads them back:
//!
//! ```
//! use iotracer_trace::{
//!     Cause, Definition, Event, FileId, FileKind, FileName, Flags, Header, Level, Op, Reader,
//!     Sink, TextId, Trailer, Typed, View, Writer,
//! };
//!
//! let mut file = Vec::new();
//! let mut writer = Writer::new(&mut file, &Header::default())?;
//! // Definitions of each kind are numbered from 0.
//! let (identity, path) = ("254:0:12:1".into(), "/data/shop.db".into());
//! writer.define(Definition::File(FileName { identity, path, kind: FileKind::Regular }));
//! writer.define(Definition::Text(Flags::O_DIRECT.to_string().into()));
//!
//! let mut read = Event::new(1, 1_000, Level::Vfs, Op::Read);
//! read.set_file(FileId(0));
//! read.set_flags(TextId(0));
//! read.set_size(4096);
//! writer.event(&read, false);
//!
//! let mut bio = Event::new(2, 1_500, Level::Blk, Op::Read);
//! bio.set_parent(read.id);
//! bio.set_cause(Cause::Direct);
//! bio.set_device_ns(80_000);
//! writer.event(&bio, false);
//! writer.finish(&Trailer::default())?;
//!
//! let (mut reader, mut direct_bytes, mut device_ns) = (Reader::new(&file[..])?, 0, 0);
//! while reader.read_some(|event, names| {
//!     match View::new(event, names).typed() {
//!         Typed::Call(call) if call.flags().contains(Flags::O_DIRECT) => {
//!             assert_eq!(call.file().unwrap().path, b"/data/shop.db");
//!             direct_bytes += call.size();
//!         }
//!         Typed::Bio(bio) => device_ns += bio.device_ns().unwrap_or(0),
//!         _ => {}
//!     }
//!     std::io::Result::Ok(())
//! })? {}
//! assert_eq!((direct_bytes, device_ns), (4096, 80_000));
//! assert!(reader.damage().is_none() && reader.skipped().is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Write a trace | [`Writer`], which is a [`Sink`], and the setters of [`Event`] |
//! | Read one, also while it grows | [`Reader`] |
//! | Read whatever a user names: a trace or a seven-field log, from a file or a pipe, whole or in part | [`input::Input`] |
//! | Look at an event | [`View`], and its [`Call`], [`Bio`], [`Wait`], [`UringRequest`], [`UserCall`] and [`Loss`] |
//! | Find an event's parent in one pass | [`open_events::OpenEvents`] |
//! | Keep the names and the last seconds of a recording that never ends | [`live`] |
//! | Add up what each user-space stack has cost | [`profile::Profile`] |
//!
//! `docs/trace-format.md` specifies the file. The crate prints nothing.

#![forbid(unsafe_code)]

mod event;
mod flags;
mod format;
pub mod input;
pub mod live;
mod metadata;
mod names;
pub mod open_events;
pub mod profile;
mod saved_log;
mod schema;
mod view;
mod wait;

pub use event::Event;
pub use flags::Flags;
pub use format::{Damage, Error, MAGIC, Reader, Sink, Skipped, Source, Unknown, VERSION, Writer};
pub use metadata::{DeviceCheck, Header, Tally, Trailer};
pub use names::{Definition, FileId, FileName, Names, Task, TaskId, TextId};
pub use schema::{Cache, Cause, Field, FileKind, Level, Op, Operation, Route};
pub use view::{Bio, Call, Loss, QueueFill, Typed, UringRequest, UserCall, View};
pub use wait::{Blocker, Wait, WaitKind};
