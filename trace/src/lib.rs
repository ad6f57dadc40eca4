//! The events of a recording, and the file that holds them. `docs/trace-format.md` describes it.

#![forbid(unsafe_code)]

mod chunk;
mod codec;
mod device;
mod event;
mod flags;
pub mod input;
mod names;
pub mod open_events;
mod reader;
mod saved_log;
mod view;
mod writer;

pub use chunk::{MAGIC, VERSION};
pub use device::{DeviceCheck, Tally};
pub use event::{Cache, Cause, Event, Field, Level, Op, Route};
pub use flags::Flags;
pub use names::{Definition, FileId, FileKind, FileName, Names, Task, TaskId, TextId};
pub use reader::{Damage, Error, Reader, Source};
use serde::{Deserialize, Serialize};
pub use view::{Bio, Call, Loss, Typed, UringRequest, UserCall, View};
pub use writer::{Sink, Writer};

/// What is known when a recording starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    /// Tells this recording from all others.
    pub recording: String,
    /// The machine's name.
    pub host: String,
    /// The kernel's release.
    pub kernel: String,
    /// `module` or `bpf`.
    pub backend: String,
    /// The wall clock at time 0, in nanoseconds since 1970.
    pub wall_clock_ns: u64,
    /// The functions and tracepoints that were hooked.
    pub hooks: Vec<String>,
    /// What was watched.
    pub paths: Vec<String>,
    /// What was run.
    pub command: Vec<String>,
    /// The options that left events out, as they were typed.
    pub filters: Vec<String>,
    /// One request in so many was kept, if not all were.
    pub sample: Option<u64>,
    /// What the recorder knew that it could not see.
    pub warnings: Vec<String>,
}

/// What is known when a recording ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trailer {
    /// How long it ran.
    pub duration_ns: u64,
    /// The hooks that were attached after the start.
    pub hooks: Vec<String>,
    /// The warnings that arose after the start.
    pub warnings: Vec<String>,
}

/// The contents of a trace's last chunk.
#[derive(Serialize, Deserialize)]
struct TrailerChunk {
    #[serde(flatten)]
    trailer: Trailer,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<DeviceCheck>,
}
