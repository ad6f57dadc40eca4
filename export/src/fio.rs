//! A version 3 I/O log, which `fio --read_iolog` replays.

use anyhow::{Result, ensure};
use iotracer_display::{notice, units::printable};
use iotracer_trace::{
    Field, FileKind, Level, Op,
    input::{Input, Summary},
};
use rustc_hash::FxHashMap;
use std::io::Write;

/// fio reads no more of a name.
const LONGEST_PATH: usize = 255;

pub fn write(input: Input, out: &mut dyn Write) -> Result<Summary> {
    writeln!(out, "fio version 3 iolog")?;
    // By the number of a name, and by path: what fio is told.
    let (mut by_name, mut by_path) = (FxHashMap::<u64, String>::default(), FxHashMap::default());
    let (mut opened, mut start_ns, mut time_us) = (Vec::new(), None, 0);
    let is_log = input.header().is_none();
    let summary = input.read(|event, names| {
        // A call that had not ended is replayed as it was asked for.
        let size = match (event.op, event.pending_ns()) {
            (Op::Read | Op::Write, Some(_)) => event.get(Field::Requested).unwrap_or(event.size()),
            _ => event.size(),
        };
        let action = match event.op {
            Op::Read | Op::Write if size > 0 => event.op.name(),
            Op::Fsync => "sync",
            Op::Fdatasync | Op::Msync => "datasync",
            _ => return Ok(()),
        };
        let (Level::Vfs, Some(file), Some(number)) =
            (event.level, names.file(event), event.get(Field::File))
        else {
            return Ok(());
        };
        if !matches!(file.kind, FileKind::Regular | FileKind::Device) {
            return Ok(());
        }
        time_us = event.time_ns.saturating_sub(*start_ns.get_or_insert(event.time_ns)) / 1000;
        let is_known = by_name.contains_key(&number) || by_path.contains_key(&file.path);
        if !is_known {
            let shown = printable(&file.path);
            let is_usable = !is_log && shown.len() <= LONGEST_PATH && !shown.contains([' ', '\\']);
            let path =
                if is_usable { shown.clone() } else { format!("iotracer-file-{}", opened.len()) };
            if !is_usable {
                notice(format_args!(
                    "the log calls {} {path}",
                    if is_log { "the file" } else { &shown }
                ));
            }
            writeln!(out, "{time_us} {path} add\n{time_us} {path} open")?;
            opened.push(path.clone());
            by_path.insert(file.path.clone(), path);
        }
        let path = by_name.entry(number).or_insert_with(|| by_path[&file.path].clone());
        let offset = event.get(Field::Offset).filter(|_| size > 0).unwrap_or(0);
        Ok(writeln!(out, "{time_us} {path} {action} {offset} {size}")?)
    })?;
    ensure!(!opened.is_empty(), "there are no reads, writes or syncs for fio to replay");
    opened.iter().try_for_each(|path| writeln!(out, "{time_us} {path} close"))?;
    notice(
        "replaying this overwrites the files that it names; use fio's --replay_redirect or --readonly",
    );
    Ok(summary)
}
