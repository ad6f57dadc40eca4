//! `background-contention`: one group of threads is slow whenever another keeps the device busy.

use super::{Cost, Finding};
use crate::{
    bounded::{Bounded, Weight},
    events::path_text,
};
use iotracer_display::units::{duration, printable};
use iotracer_trace::{Cause, Event, Field, Level, Names, Op};
use serde_json::json;

/// The recording is cut into at most so many slots of time, which are 50 ms long or a multiple.
const MOST_SLOTS: usize = 512;
const SHORTEST_SLOT_NS: u64 = 50_000_000;
/// Threads of further names are left out.
const MOST_GROUPS: usize = 64;
const LEAST_BURST_BYTES: u64 = 256 << 10;
const LEAST_SLOTS: usize = 3;
/// The fewest calls to judge by, when it is quiet and during bursts.
const LEAST_CALLS: [u64; 2] = [100, 10];
const LEAST_FACTOR: u64 = 4;
const LEAST_RISE_NS: u64 = 2_000_000;

#[derive(Default)]
pub(super) struct Contention {
    /// How often the slots have been doubled in length.
    doublings: u32,
    groups: Vec<Group>,
    /// By the number of a task.
    members: Bounded<u64, Member>,
    /// By file: the group that last wrote it, whose its writeback is.
    writers: Bounded<usize, usize>,
}

/// A task's group, once that has been looked for.
#[derive(Default)]
struct Member(Option<Option<usize>>);

impl Weight for Member {}

/// The threads that have one name, but for digits at its end.
#[derive(Default)]
struct Group {
    name: String,
    slots: Vec<Slot>,
    /// The name of the file of its slowest call, and that call's time.
    slowest: (u64, u64),
}

#[derive(Clone)]
struct Slot {
    bytes: u64,
    /// How many calls took how long, in four steps to each power of two.
    calls: [u32; 160],
    time_ns: u64,
}

impl Default for Slot {
    fn default() -> Self {
        Self { bytes: 0, calls: [0; 160], time_ns: 0 }
    }
}

impl Slot {
    fn merge(mut self, other: &Self) -> Self {
        (self.bytes, self.time_ns) =
            (self.bytes.saturating_add(other.bytes), self.time_ns.saturating_add(other.time_ns));
        self.calls
            .iter_mut()
            .zip(other.calls)
            .for_each(|(sum, more)| *sum = sum.saturating_add(more));
        self
    }

    fn count(&self) -> u64 {
        self.calls.iter().map(|&calls| u64::from(calls)).sum()
    }

    fn p99_ns(&self) -> u64 {
        let (allowed, mut slower) = (self.count() / 100, 0);
        let step = self.calls.iter().rposition(|&calls| {
            slower += u64::from(calls);
            slower > allowed
        });
        2f64.powf((step.unwrap_or(0) as f64 + 0.5) / 4.0) as u64
    }
}

impl Contention {
    fn group(&mut self, event: &Event, names: &Names) -> Option<usize> {
        let task = event.get(Field::Task)?;
        *self.members.entry_or_forget(task).0.get_or_insert_with(|| {
            let comm = printable(names.thread(task)?.2);
            let name = comm
                .split('/')
                .next()?
                .trim_end_matches(|c: char| c.is_ascii_digit() || "-_ ".contains(c));
            self.groups.iter().position(|group| group.name == name).or_else(|| {
                let has_room = self.groups.len() < MOST_GROUPS;
                self.groups
                    .extend(has_room.then(|| Group { name: name.into(), ..Group::default() }));
                has_room.then(|| self.groups.len() - 1)
            })
        })
    }

    fn slot(&mut self, group: usize, time_ns: u64) -> &mut Slot {
        while (time_ns / SHORTEST_SLOT_NS) >> self.doublings >= MOST_SLOTS as u64 {
            self.doublings += 1;
            for Group { slots, .. } in &mut self.groups {
                *slots = slots
                    .chunks(2)
                    .map(|pair| pair.iter().fold(Slot::default(), Slot::merge))
                    .collect();
            }
        }
        let (slots, index) = (
            &mut self.groups[group].slots,
            ((time_ns / SHORTEST_SLOT_NS) >> self.doublings) as usize,
        );
        slots.resize_with(slots.len().max(index + 1), Slot::default);
        &mut slots[index]
    }

    pub(super) fn add(&mut self, event: &Event, names: &Names) {
        let (Some(file), Some(duration_ns)) = (names.identity(event), event.get(Field::Duration))
        else {
            return;
        };
        let Some(mut group) = self.group(event, names) else { return };
        if event.level == Level::Blk {
            if event.cause() == Some(Cause::Writeback) {
                group = self.writers.get(file).map_or(group, |writer| *writer);
            }
            // A bio is in the way of others until it ends.
            for time_ns in [
                event.time_ns,
                event.time_ns + (event.end_ns() - event.time_ns) / 2,
                event.end_ns(),
            ] {
                let slot = self.slot(group, time_ns);
                slot.bytes = slot.bytes.saturating_add(event.size() / 3);
            }
        } else if event.level == Level::Vfs
            && (matches!(event.op, Op::Read | Op::Write | Op::Fault) || event.op.is_sync())
        {
            if event.op == Op::Write {
                *self.writers.entry_or_forget(file) = group;
            }
            let slot = self.slot(group, event.time_ns + (event.end_ns() - event.time_ns) / 2);
            let step = (((duration_ns.max(1) as f64).log2() * 4.0) as usize).min(159);
            (slot.calls[step], slot.time_ns) =
                (slot.calls[step].saturating_add(1), slot.time_ns.saturating_add(duration_ns));
            let slowest = &mut self.groups[group].slowest;
            if duration_ns > slowest.1 {
                *slowest = (event.get(Field::File).unwrap_or(0), duration_ns);
            }
        }
    }

    pub(super) fn findings(&self, names: &Names) -> Vec<Finding> {
        let pairs = self
            .groups
            .iter()
            .flat_map(|victim| self.groups.iter().map(move |other| (victim, other)));
        pairs
            .filter(|(victim, other)| victim.name != other.name)
            .filter_map(|(v, o)| judge(v, o, names))
            .collect()
    }
}

fn judge(victim: &Group, other: &Group, names: &Names) -> Option<Finding> {
    let bytes = |index: usize| other.slots.get(index).map_or(0, |slot| slot.bytes);
    let peak = other.slots.iter().map(|slot| slot.bytes).max()?;
    let is_burst = |index: usize| bytes(index) >= LEAST_BURST_BYTES.max(peak / 10);
    // A slot next to a burst may have a part of it.
    let is_quiet =
        |index: usize| (index.saturating_sub(1)..=index + 1).all(|near| bytes(near) <= peak / 50);
    let [(quiet_slots, quiet), (burst_slots, busy)] =
        [&is_quiet as &dyn Fn(usize) -> bool, &is_burst].map(|is_wanted| {
            let slots = victim
                .slots
                .iter()
                .enumerate()
                .filter(|(index, slot)| is_wanted(*index) && slot.time_ns > 0);
            slots.fold((Vec::new(), Slot::default()), |(mut indexes, all), (index, slot)| {
                indexes.push(index);
                (indexes, all.merge(slot))
            })
        });
    let burst_bytes = burst_slots.iter().fold(0u64, |sum, &index| sum.saturating_add(bytes(index)));
    let (usual_ns, slow_ns) = (quiet.p99_ns(), busy.p99_ns());
    let is_enough = quiet_slots.len().min(burst_slots.len()) >= LEAST_SLOTS
        && quiet.count() >= LEAST_CALLS[0]
        && busy.count() >= LEAST_CALLS[1];
    let is_slower = slow_ns >= (LEAST_FACTOR * usual_ns).max(usual_ns + LEAST_RISE_NS);
    (is_enough && is_slower && burst_bytes > busy.bytes).then(|| Finding {
        rule: "background-contention",
        path: names.path_number(victim.slowest.0).map(|path| path_text(path, names)).unwrap_or_default(),
        summary: format!(
            "The p99 of {} rose from {} to {} while {} kept the device busy.",
            victim.name, duration(usual_ns), duration(slow_ns), other.name
        ),
        evidence: json!({
            "slowed": victim.name, "background": other.name, "background_bytes": burst_bytes,
            "quiet_p99_ns": usual_ns, "burst_p99_ns": slow_ns, "calls_in_bursts": busy.count(),
        }),
        cost: Cost::time(busy.time_ns.saturating_sub((quiet.time_ns / quiet.count()).saturating_mul(busy.count()))),
        advice: "Limit the rate of the background work (RocksDB: rate_limiter; any process: a cgroup's \
            io.max or io.latency), or give it a device of its own.",
    })
}
