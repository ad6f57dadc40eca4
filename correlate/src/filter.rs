//! Which events the user wants.

use iotracer_trace::Level;

/// Which events the user wants. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// All, if it is empty.
    pub levels: Vec<Level>,
    /// All, if it is empty.
    pub ops: Vec<String>,
    /// The threads' names. All, if it is empty.
    pub comms: Vec<Vec<u8>>,
    /// One request in so many is kept.
    pub sample: Option<u64>,
    /// The hooks pass on only some processes' calls.
    pub only_followed: bool,
    /// The user asked for some processes, so the filesystem's own bios must be tied to them.
    pub narrowed: bool,
    /// The hooks watch every file and block device.
    pub everything: bool,
}

impl Filter {
    pub(crate) fn wants_level(&self, level: Level) -> bool {
        self.levels.is_empty() || self.levels.contains(&level)
    }

    #[inline]
    pub(crate) fn wants_op(&self, name: &str) -> bool {
        self.ops.is_empty() || self.ops.iter().any(|op| op == name)
    }

    pub(crate) fn wants_comm(&self, comm: &[u8]) -> bool {
        self.comms.is_empty() || self.comms.iter().any(|wanted| wanted == comm)
    }

    /// Whether calls are left out by design, so that a bio without one is no sign of a gap.
    pub(crate) fn drops_calls(&self) -> bool {
        self.sample.is_some() || !self.comms.is_empty()
    }
}
