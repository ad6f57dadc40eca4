//! The files, tasks and texts that events refer to by number.

use crate::{
    codec::{Input, put, put_bytes},
    event::{Event, Field, Op, listed},
};
use rustc_hash::FxHashMap;

listed! {
    /// What kind of thing a file is.
    FileKind {
        Regular = "file",
        Directory = "directory",
        Device = "device",
        Other = "other",
    }
}

/// A file under one of its names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileName {
    /// What stays the same through renames, and differs when an inode number is reused. It is empty
    /// if it is not known.
    pub identity: String,
    /// The absolute path.
    pub path: Vec<u8>,
    /// What it is.
    pub kind: FileKind,
}

/// A thread under one of its names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Task {
    /// The process's id in the initial PID namespace.
    pub pid: u32,
    /// The thread's, or 0 if it is not known.
    pub tid: u32,
    /// The thread's name.
    pub comm: Vec<u8>,
    /// The path of its cgroup. It is empty if it is not known.
    pub cgroup: Vec<u8>,
}

/// Gives the next number of its kind a meaning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Definition {
    /// A text.
    Text(Vec<u8>),
    /// A file.
    File(FileName),
    /// A task.
    Task(Task),
}

/// All definitions so far.
#[derive(Clone, Debug, Default)]
pub struct Names {
    texts: Vec<Vec<u8>>,
    tasks: Vec<Task>,
    /// Each with the number of its identity.
    files: Vec<(FileName, usize)>,
    identities: FxHashMap<String, usize>,
}

impl Definition {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => {
                out.push(0);
                put_bytes(out, text);
            }
            Self::File(FileName { identity, path, kind }) => {
                out.extend([1, *kind as u8]);
                put_bytes(out, identity.as_bytes());
                put_bytes(out, path);
            }
            Self::Task(Task { pid, tid, comm, cgroup }) => {
                out.push(2);
                put(out, (*pid).into());
                put(out, (*tid).into());
                put_bytes(out, comm);
                put_bytes(out, cgroup);
            }
        }
    }

    pub(crate) fn decode(input: &mut Input<'_>) -> Option<Self> {
        Some(match input.byte()? {
            0 => Self::Text(input.bytes()?.to_vec()),
            1 => Self::File(FileName {
                kind: FileKind::numbered(input.byte()?.into())?,
                identity: str::from_utf8(input.bytes()?).ok()?.to_owned(),
                path: input.bytes()?.to_vec(),
            }),
            2 => Self::Task(Task {
                pid: input.number()?.try_into().ok()?,
                tid: input.number()?.try_into().ok()?,
                comm: input.bytes()?.to_vec(),
                cgroup: input.bytes()?.to_vec(),
            }),
            _ => return None,
        })
    }
}

impl Names {
    /// Adds a definition, and returns its number.
    pub fn define(&mut self, definition: Definition) -> u64 {
        let count = match definition {
            Definition::Text(text) => {
                self.texts.push(text);
                self.texts.len()
            }
            Definition::Task(task) => {
                self.tasks.push(task);
                self.tasks.len()
            }
            Definition::File(file) => {
                let next = self.identities.len();
                let identity = *self.identities.entry(file.identity.clone()).or_insert(next);
                self.files.push((file, identity));
                self.files.len()
            }
        };
        count as u64 - 1
    }

    /// The text with that number.
    pub fn text_numbered(&self, number: u64) -> Option<&[u8]> {
        self.texts.get(number as usize).map(Vec::as_slice)
    }

    /// The file with that number.
    #[inline]
    pub fn file_numbered(&self, number: u64) -> Option<&FileName> {
        self.files.get(number as usize).map(|(file, _)| file)
    }

    /// The task with that number.
    #[inline]
    pub fn task_numbered(&self, number: u64) -> Option<&Task> {
        self.tasks.get(number as usize)
    }

    /// The text in one of an event's fields.
    pub fn text(&self, event: &Event, field: Field) -> Option<&[u8]> {
        self.text_numbered(event.get(field)?)
    }

    /// The file that an event is on.
    #[inline]
    pub fn file(&self, event: &Event) -> Option<&FileName> {
        self.file_numbered(event.get(Field::File)?)
    }

    /// A small number that all names of the file that an event is on share.
    #[inline]
    pub fn identity(&self, event: &Event) -> Option<usize> {
        self.files.get(event.get(Field::File)? as usize).map(|&(_, identity)| identity)
    }

    /// Who made an event.
    #[inline]
    pub fn task(&self, event: &Event) -> Option<&Task> {
        self.task_numbered(event.get(Field::Task)?)
    }

    /// The name of what was done.
    pub fn op(&self, event: &Event) -> &[u8] {
        let named = (event.op == Op::Named).then(|| self.text(event, Field::Name));
        named.flatten().unwrap_or(event.op.name().as_bytes())
    }
}
