//! The report in the terminal.

use super::{Accesses, FileProfile, Report};
use crate::{
    table::Table,
    units::{bytes, count, duration, percent},
};
use std::io::{self, Write};

impl Report {
    pub(crate) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{} events", count(self.events))?;
        if self.lost > 0 {
            writeln!(out, "Incomplete: up to {} more were lost.", count(self.lost))?;
        }
        self.files.iter().try_for_each(|file| file.write(out))
    }
}

impl FileProfile {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let levels = [("VFS", &self.vfs), ("BLK", &self.blk)];
        writeln!(out, "\n{}", self.path)?;
        for (level, accesses) in levels {
            match accesses.profile() {
                Some(name) => {
                    writeln!(out, "  {level}: {name}, over {}", duration(accesses.duration_ns()))?;
                }
                None => writeln!(out, "  {level}: nothing")?,
            }
        }
        writeln!(out)?;
        totals(levels).write(out, "  ")?;
        writeln!(out)?;
        sizes(levels).write(out, "  ")
    }
}

fn totals(levels: [(&str, &Accesses); 2]) -> Table {
    let mut table = Table::new(&[
        "",
        "operations>",
        "bytes>",
        "IOPS>",
        "throughput>",
        "sequential>",
        "random>",
    ]);
    for (level, accesses) in levels {
        for (direction, totals) in [("read", accesses.reads), ("write", accesses.writes)] {
            if totals.operations == 0 {
                continue;
            }
            let rate = |amount| accesses.rate(amount).map(|rate| rate.round() as u64);
            table.row([
                format!("{level} {direction}"),
                count(totals.operations),
                bytes(totals.bytes),
                rate(totals.operations).map_or("-".into(), count),
                rate(totals.bytes).map_or("-".into(), |rate| format!("{}/s", bytes(rate))),
                percent(totals.sequential, totals.operations),
                percent(totals.operations - totals.sequential, totals.operations),
            ]);
        }
    }
    table
}

fn sizes(levels: [(&str, &Accesses); 2]) -> Table {
    let mut limits: Vec<u64> =
        levels.iter().flat_map(|(_, level)| level.size_classes()).map(|c| c.up_to_bytes).collect();
    limits.sort_unstable();
    limits.dedup();
    let mut table = Table::new(&["size up to>", "VFS>", ">", "BLK>", ">"]);
    for limit in limits {
        let cells = levels.map(|(_, level)| {
            match level.size_classes().find(|class| class.up_to_bytes == limit) {
                Some(class) => [count(class.count), percent(class.count, level.operations())],
                None => Default::default(),
            }
        });
        table.row([&[bytes(limit)][..], cells.as_flattened()].concat());
    }
    table
}
