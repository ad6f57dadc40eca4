//! A version 3 I/O log, which `fio --read_iolog` replays.

use anyhow::{Result, ensure};
use iotracer_display::units::printable;
use iotracer_trace::{
    Call, FileId, FileKind, Op, View,
    input::{Input, Summary},
};
use rustc_hash::FxHashMap;
use std::io::Write;

/// fio reads no more of a name.
const MAX_PATH_BYTES: usize = 255;

/// What fio is to do for a call, and with how many bytes, if it can replay that.
fn action(call: Call<'_>) -> Option<(&'static str, u64)> {
    // A call that had not ended is replayed as it was asked for.
    let size = match (call.op, call.pending_ns()) {
        (Op::Read | Op::Write, Some(_)) => call.requested().unwrap_or(call.size()),
        _ => call.size(),
    };
    let action = match call.op {
        Op::Read | Op::Write if size > 0 => call.op.name(),
        Op::Fsync => "sync",
        Op::Fdatasync | Op::Msync => "datasync",
        _ => return None,
    };
    matches!(call.file_kind()?, FileKind::Regular | FileKind::Device).then_some((action, size))
}

pub(super) fn write(input: Input, out: &mut (dyn Write + Send)) -> Result<Summary> {
    writeln!(out, "fio version 3 iolog")?;
    // By name, and by path: what fio is told.
    let (mut by_name, mut by_path) = (FxHashMap::<FileId, String>::default(), FxHashMap::default());
    let (mut opened, mut start_ns, mut time_us) = (Vec::new(), None, 0);
    let (is_log, observer) = (input.header().is_none(), input.observer());
    let summary = input.read(|event, names| {
        let Some(call) = View::new(event, names).as_call() else { return Ok(()) };
        let Some((action, size)) = action(call) else { return Ok(()) };
        let Some((name, file)) = call.file_id().zip(call.file()) else { return Ok(()) };
        time_us = call.time_ns.saturating_sub(*start_ns.get_or_insert(call.time_ns)) / 1000;
        let is_known = by_name.contains_key(&name) || by_path.contains_key(&file.path);
        if !is_known {
            let mut path = printable(&file.path);
            if is_log || path.len() > MAX_PATH_BYTES || path.contains([' ', '\\']) {
                let alias = format!("iotracer-file-{}", opened.len());
                let original = if is_log { "the file" } else { &path };
                observer.notice(&format!("the log calls {original} {alias}"));
                path = alias;
            }
            writeln!(out, "{time_us} {path} add\n{time_us} {path} open")?;
            opened.push(path.clone());
            by_path.insert(file.path.clone(), path);
        }
        let path = by_name.entry(name).or_insert_with(|| by_path[&file.path].clone());
        let offset = call.offset().filter(|_| size > 0).unwrap_or(0);
        Ok(writeln!(out, "{time_us} {path} {action} {offset} {size}")?)
    })?;
    ensure!(!opened.is_empty(), "there are no reads, writes or syncs for fio to replay");
    opened.iter().try_for_each(|path| writeln!(out, "{time_us} {path} close"))?;
    observer.notice(
        "replaying this overwrites the files that it names; use fio's --replay_redirect or --readonly",
    );
    Ok(summary)
}
