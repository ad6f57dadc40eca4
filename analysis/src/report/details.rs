//! One file in full: its profile, rates and sizes.

use super::{accesses::Accesses, model::File};
use iotracer_display::{
    table::{Table, WIDTH, shorten},
    units::{bytes, count, duration, percent},
};
use std::io::{self, Write};

impl File {
    pub(super) fn write_details(&self, out: &mut impl Write) -> io::Result<()> {
        let levels = [("VFS", &self.vfs), ("BLK", &self.blk)];
        writeln!(out, "\n{}", shorten(&self.path, WIDTH))?;
        for (level, accesses) in levels {
            match accesses.profile() {
                Some(name) => {
                    writeln!(out, "  {level}: {name}, over {}", duration(accesses.duration_ns()))?;
                }
                None => writeln!(out, "  {level}: nothing")?,
            }
        }
        if self.incarnations > 1 {
            writeln!(out, "  {} files have had this path in turn", count(self.incarnations))?;
        }
        if let Some(path) = &self.renamed_to {
            writeln!(out, "  renamed to {}", shorten(path, WIDTH - 13))?;
        }
        if self.partial {
            writeln!(out, "  its earlier I/O is folded into (other files)")?;
        }
        if self.unwritten_bytes > 0 {
            writeln!(out, "  not written back by the end: {}", bytes(self.unwritten_bytes))?;
        }
        let kinds = iotracer_trace::Cache::ALL.iter().zip(self.cache.0).filter(|kind| kind.1 > 0);
        let kinds: Vec<_> =
            kinds.map(|(cache, reads)| format!("{} {}", count(reads), cache.name())).collect();
        if !kinds.is_empty() {
            writeln!(out, "  reads: {}", kinds.join(", "))?;
        }
        if self.readahead.bytes > 0 {
            let (all, unused) = (bytes(self.readahead.bytes), bytes(self.readahead.unused_bytes));
            writeln!(out, "  read ahead: {all}, of which {unused} was never used")?;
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
        for (direction, totals) in
            [("read", accesses.traffic.reads), ("write", accesses.traffic.writes)]
        {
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
            match level.size_classes().iter().find(|class| class.up_to_bytes == limit) {
                Some(class) => [count(class.count), percent(class.count, level.operations())],
                None => Default::default(),
            }
        });
        table.row([&[bytes(limit)][..], cells.as_flattened()].concat());
    }
    table
}
