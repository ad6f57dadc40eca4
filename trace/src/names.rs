//! The files, tasks and texts that events refer to by number.

mod storage;

use crate::{Event, Field, FileKind, Flags, Op};
use storage::{Expanded, Interner};

/// Declares the numbers that definitions get, a type for each kind.
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl From<u64> for $name {
            #[inline]
            fn from(number: u64) -> Self {
                Self(number)
            }
        }

        impl From<$name> for u64 {
            #[inline]
            fn from(id: $name) -> Self {
                id.0
            }
        }
    )*};
}

ids! {
    /// The number of a [`Definition::Text`].
    TextId,
    /// The number of a [`Definition::File`].
    FileId,
    /// The number of a [`Definition::Task`].
    TaskId,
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
///
/// They are kept in a compact form. A [`FileName`] or a [`Task`] is made when it is asked for, and
/// dropped only as more are defined. To go through very many, use [`Names::path_number`] and
/// [`Names::thread`], which make none.
#[derive(Clone, Debug, Default)]
pub struct Names {
    texts: Vec<Vec<u8>>,
    /// By text: the flags that it names.
    flags: Vec<Flags>,
    tasks: Vec<TaskRecord>,
    files: Vec<FileRecord>,
    identities: Interner,
    /// Each is the number of its directory in `parts`, and then its last component.
    paths: Interner,
    /// What many names share: directories with their last slash, threads' names and cgroups.
    parts: Interner,
    expanded_tasks: Expanded<Task>,
    expanded_files: Expanded<FileName>,
}

#[derive(Clone, Debug)]
struct FileRecord {
    identity: u32,
    path: u32,
    kind: FileKind,
}

#[derive(Clone, Debug)]
struct TaskRecord {
    pid: u32,
    tid: u32,
    comm: u32,
    cgroup: u32,
}

/// Begins what stands in for an identity that is not known. No UTF-8 text begins so.
const BY_PATH: &[u8] = b"\xff";

/// The [`FileName::identity`] that an entry of `Names::identities` was made for.
fn as_stated(identity: &[u8]) -> &[u8] {
    if identity.starts_with(BY_PATH) { &[] } else { identity }
}

impl Names {
    /// Adds a definition, and returns its number.
    pub fn define(&mut self, definition: Definition) -> u64 {
        let count = match definition {
            Definition::Text(text) => {
                self.flags.push(Flags::parse(&text));
                self.texts.push(text);
                self.texts.len()
            }
            Definition::Task(Task { pid, tid, comm, cgroup }) => {
                let [comm, cgroup] = [comm, cgroup].map(|part| self.parts.intern(&part));
                self.tasks.push(TaskRecord { pid, tid, comm, cgroup });
                self.expanded_tasks.grow(self.tasks.len());
                self.tasks.len()
            }
            Definition::File(FileName { identity, path, kind }) => {
                let slash = path.iter().rposition(|&byte| byte == b'/');
                let (directory, last) = path.split_at(slash.map_or(0, |slash| slash + 1));
                let directory = self.parts.intern(directory).to_ne_bytes();
                let path = self.paths.intern(&[&directory, last].concat());
                let identity = if identity.is_empty() {
                    self.identities.intern(&[BY_PATH, &path.to_ne_bytes()].concat())
                } else {
                    self.identities.intern(identity.as_bytes())
                };
                self.files.push(FileRecord { identity, path, kind });
                self.expanded_files.grow(self.files.len());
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
        self.expanded_files.get(&self.files, number as usize, |file| FileName {
            identity: String::from_utf8_lossy(as_stated(self.identities.get(file.identity))).into(),
            path: self.path_numbered(file.path as usize).unwrap_or_default(),
            kind: file.kind,
        })
    }

    /// A small number for the path of the file with that number. All files that have had the path
    /// share it.
    #[inline]
    pub fn path_number(&self, file: impl Into<FileId>) -> Option<usize> {
        self.files.get(file.into().0 as usize).map(|file| file.path as usize)
    }

    /// The path that [`Names::path_number`] gave that number for.
    pub fn path_numbered(&self, number: usize) -> Option<Vec<u8>> {
        let (directory, last) = self.paths.find(number)?.split_first_chunk()?;
        Some([self.parts.get(u32::from_ne_bytes(*directory)), last].concat())
    }

    /// The [`FileName::identity`] that [`Names::identity`] gave that number for.
    pub fn identity_numbered(&self, number: usize) -> Option<&[u8]> {
        self.identities.find(number).map(as_stated)
    }

    /// What kind of file an event is on.
    #[inline]
    pub fn kind(&self, event: &Event) -> Option<FileKind> {
        self.files.get(event.get(Field::File)? as usize).map(|file| file.kind)
    }

    /// The pid, tid and name of the task with that number.
    #[inline]
    pub fn thread(&self, task: impl Into<TaskId>) -> Option<(u32, u32, &[u8])> {
        let task = self.tasks.get(task.into().0 as usize)?;
        Some((task.pid, task.tid, self.parts.get(task.comm)))
    }

    /// The task with that number.
    #[inline]
    pub fn task_numbered(&self, number: u64) -> Option<&Task> {
        self.expanded_tasks.get(&self.tasks, number as usize, |task| Task {
            pid: task.pid,
            tid: task.tid,
            comm: self.parts.get(task.comm).into(),
            cgroup: self.parts.get(task.cgroup).into(),
        })
    }

    /// The text in one of an event's fields.
    pub fn text(&self, event: &Event, field: Field) -> Option<&[u8]> {
        self.text_numbered(event.get(field)?)
    }

    /// An event's flags, as far as they are known here.
    #[inline]
    pub fn flags(&self, event: &Event) -> Flags {
        let flags = event.get(Field::Flags).and_then(|text| self.flags.get(text as usize));
        flags.copied().unwrap_or_default()
    }

    /// The file that an event is on.
    #[inline]
    pub fn file(&self, event: &Event) -> Option<&FileName> {
        self.file_numbered(event.get(Field::File)?)
    }

    /// A small number that all names of the file that an event is on share. Files whose identity is
    /// not known, such as those that a lookup did not find, are told apart by their paths.
    #[inline]
    pub fn identity(&self, event: &Event) -> Option<usize> {
        self.files.get(event.get(Field::File)? as usize).map(|file| file.identity as usize)
    }

    /// Who made an event.
    #[inline]
    pub fn task(&self, event: &Event) -> Option<&Task> {
        self.task_numbered(event.get(Field::Task)?)
    }

    /// The name of what was done.
    pub fn op(&self, event: &Event) -> &[u8] {
        let named = (event.op == Op::Named).then(|| self.text(event, Field::Name));
        named.flatten().unwrap_or(event.operation().name().as_bytes())
    }
}
