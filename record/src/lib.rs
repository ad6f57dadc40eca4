//! A live recording: attaches a backend's hooks, tells them what to watch, and feeds their records
//! through the correlator into a [`Sink`](iotracer_trace::Sink).
//!
//! Everything that needs root, a clock, `/proc` or `/sys` is here, so that
//! [`iotracer_correlate`] needs none of them. A session has three states:
//!
//! 1. A [`Plan`] says what to record.
//! 2. [`Prepared`] has attached the hooks, which watch nothing yet.
//! 3. [`Recording`] watches, is polled for as long as the caller likes, and detaches the hooks on drop.
//!
//! ```no_run
//! use iotracer_record::{POLL_INTERVAL, Plan, Prepared, Signals, check_roots};
//! use iotracer_trace::Writer;
//!
//! let roots = check_roots(&["/var/lib/postgresql".into()], || {})?;
//! let signals = Signals::block()?;
//! let prepared = Prepared::new(Plan { roots, ..Plan::default() })?;
//! let mut recording = prepared.start(|header| Ok(Writer::new(Vec::new(), header)?))?;
//! while signals.wait(POLL_INTERVAL)?.is_none() {
//!     recording.poll()?;
//! }
//! let (trailer, checks) = recording.finish()?;
//! recording.sink().finish_checked(&trailer, &checks)?;
//! # anyhow::Ok(())
//! ```
//!
//! | Job | Modules |
//! |---|---|
//! | The session | `plan`, `session`, `backend`, `limits`, `signals` |
//! | What is watched | `scope`, `survey`, `roots`, `layout`, `coverage`, [`processes`], [`probes`] |
//! | The correlator's questions | `resolver`, `naming`, `waits`, `sleepers`, `stacks` |
//! | What the trace lacks | `losses`, `caveats`, `missing_hooks`, `audit`, `stuck`, `swap`, [`blind_spots`] |
//! | Reading `/proc` and `/sys` | `mounts`, `devices`, `cgroups` |
//! | Where events go | [`spool`] for a file; `outputs` |
//! | Checking a backend | [`self_test`] |

mod audit;
mod backend;
pub mod blind_spots;
mod caveats;
mod cgroups;
mod coverage;
mod devices;
mod layout;
mod limits;
mod losses;
mod missing_hooks;
mod mounts;
mod naming;
mod outputs;
mod plan;
pub mod probes;
pub mod processes;
mod resolver;
mod roots;
mod scope;
pub mod self_test;
mod session;
mod signals;
mod sleepers;
pub mod spool;
mod stacks;
mod stuck;
mod survey;
mod swap;
mod waits;

pub use backend::{BackendChoice, MODULE_ROOT};
pub use cgroups::cgroup_id;
pub use iotracer_correlate::Filter;
pub use layout::Place;
pub use outputs::own_outputs;
pub use plan::{Plan, check_roots};
pub use roots::check_links;
pub use session::{POLL_INTERVAL, Prepared, Recording};
pub use signals::Signals;
