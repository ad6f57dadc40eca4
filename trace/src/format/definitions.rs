//! Definitions as bytes.

use super::{
    skipped::{SkipCounts, Unknown},
    varint::{Cursor, put, put_bytes},
};
use crate::{Definition, FileKind, FileName, Task};

// The first byte of a definition. One of any other kind is followed by its length.
const TEXT: u8 = 0;
const FILE: u8 = 1;
const TASK: u8 = 2;

pub(super) fn encode(definition: &Definition, out: &mut Vec<u8>) {
    match definition {
        Definition::Text(text) => {
            out.push(TEXT);
            put_bytes(out, text);
        }
        Definition::File(FileName { identity, path, kind }) => {
            out.extend([FILE, *kind as u8]);
            put_bytes(out, identity.as_bytes());
            put_bytes(out, path);
        }
        Definition::Task(Task { pid, tid, comm, cgroup }) => {
            out.push(TASK);
            put(out, (*pid).into());
            put(out, (*tid).into());
            put_bytes(out, comm);
            put_bytes(out, cgroup);
        }
    }
}

/// The definitions in a chunk's contents, or `None` if any is malformed.
pub(super) fn decode(contents: &[u8], skipped: &mut SkipCounts) -> Option<Vec<Definition>> {
    let (mut input, mut definitions) = (Cursor(contents), Vec::new());
    while let Some(kind) = input.byte() {
        definitions.push(match kind {
            TEXT => Definition::Text(input.bytes()?.to_vec()),
            FILE => Definition::File(FileName {
                kind: file_kind(input.byte()?.into(), skipped),
                identity: str::from_utf8(input.bytes()?).ok()?.to_owned(),
                path: input.bytes()?.to_vec(),
            }),
            TASK => Definition::Task(Task {
                pid: input.number()?.try_into().ok()?,
                tid: input.number()?.try_into().ok()?,
                comm: input.bytes()?.to_vec(),
                cgroup: input.bytes()?.to_vec(),
            }),
            _ => {
                input.bytes()?;
                skipped.add(Unknown::Definition(kind.into()));
                continue;
            }
        });
    }
    Some(definitions)
}

fn file_kind(number: u64, skipped: &mut SkipCounts) -> FileKind {
    FileKind::numbered(number).unwrap_or_else(|| {
        skipped.add(Unknown::FileKind(number));
        FileKind::Other
    })
}
