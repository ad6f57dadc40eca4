//! Perfetto's TrackEvent format: a track for each thread, ring and device, and flows between them.

mod schema;

use crate::rows::{COLUMNS, Column, Row, Value, each_row};
use anyhow::Result;
use iotracer_display::units::printable;
use iotracer_trace::{
    Bio, Event, Level, Op, Task, TextId, Typed, UringRequest, View,
    input::{Input, Summary},
    open_events::OpenEvents,
};
use prost::Message;
use rustc_hash::FxHashMap;
use schema::{
    DebugAnnotation, ProcessDescriptor, ThreadDescriptor, Trace, TracePacket, TrackDescriptor,
    TrackEvent,
};
use std::io::{self, Write};

/// The most flows, which the viewer draws as arrows, from one slice.
const MAX_FLOWS: usize = 4096;
/// A flow has the id of the event that it leads to, and this bit too if it is from a linked request.
const LINK_FLOW: u64 = 1 << 63;
/// The columns that a slice shows in other ways.
const NOT_ANNOTATED: [&str; 7] = ["time_ns", "duration_ns", "level", "op", "pid", "tid", "comm"];

/// Whose tracks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Process(u32),
    Thread(u32, u32),
    Ring(u64),
    /// By its name.
    Device(Option<TextId>),
    Recording,
}

/// A track. Slices on one must nest, so an owner has as many as it has things going on at once.
struct Lane {
    uuid: u64,
    /// The innermost is last.
    slices: Vec<OpenSlice>,
}

/// A slice that has not ended at the time of the current event.
struct OpenSlice {
    id: u64,
    end_ns: u64,
    /// Whatever its thread does meanwhile is inside it, as for a function or a call of io_uring.
    encloses_all: bool,
}

/// A slice that waits for its children, because its start has to name the flows to them.
struct Slice {
    start: TrackEvent,
    time_ns: u64,
    end_ns: Option<u64>,
}

struct Tracks<'a> {
    out: &'a mut dyn Write,
    lanes: FxHashMap<Owner, Vec<Lane>>,
    last_uuid: u64,
}

fn put(out: &mut dyn Write, packet: TracePacket) -> io::Result<()> {
    let packet = Some(TracePacket { trusted_packet_sequence_id: 1, ..packet });
    out.write_all(&Trace { packet }.encode_to_vec())
}

impl Owner {
    fn thread_of(event: View<'_>) -> Self {
        let thread =
            |task: &Task| Self::Thread(task.pid, if task.tid == 0 { task.pid } else { task.tid });
        event.task().map_or(Self::Recording, thread)
    }
}

impl Slice {
    fn write(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let end = TrackEvent {
            r#type: schema::SLICE_END,
            track_uuid: self.start.track_uuid,
            ..TrackEvent::default()
        };
        let events = [(Some(self.time_ns), std::mem::take(&mut self.start)), (self.end_ns, end)];
        for (timestamp, event) in events.into_iter().filter(|event| event.0.is_some()) {
            put(
                out,
                TracePacket { timestamp, track_event: Some(event), ..TracePacket::default() },
            )?;
        }
        Ok(())
    }
}

impl Tracks<'_> {
    fn add_lane(&mut self, owner: Owner, event: View<'_>) -> io::Result<()> {
        let task = event.task().cloned().unwrap_or_default();
        let (comm, process) = (printable(&task.comm), Owner::Process(task.pid));
        let is_first = !self.lanes.contains_key(&owner);
        let mut track = TrackDescriptor::default();
        if matches!(owner, Owner::Thread(..) | Owner::Ring(_)) {
            if !self.lanes.contains_key(&process) {
                self.add_lane(process, event)?;
            }
            track.parent_uuid = self.lanes[&process][0].uuid;
        }
        match owner {
            Owner::Process(pid) => {
                track.process =
                    Some(ProcessDescriptor { pid: pid.cast_signed(), process_name: comm });
            }
            Owner::Thread(pid, tid) if is_first => {
                track.thread = Some(ThreadDescriptor {
                    pid: pid.cast_signed(),
                    tid: tid.cast_signed(),
                    thread_name: comm,
                });
            }
            Owner::Thread(_, tid) => track.name = format!("{comm} {tid}, in flight"),
            Owner::Ring(number) => track.name = format!("ring {number}"),
            Owner::Device(_) => {
                track.name = format!(
                    "device {}",
                    printable(event.as_bio().and_then(Bio::device).unwrap_or_default())
                );
            }
            Owner::Recording => track.name = "recording".into(),
        }
        self.last_uuid += 1;
        track.uuid = self.last_uuid;
        self.lanes.entry(owner).or_default().push(Lane { uuid: track.uuid, slices: Vec::new() });
        put(self.out, TracePacket { track_descriptor: Some(track), ..TracePacket::default() })
    }

    /// The uuid of the track of a wait's call, unless another slice is open inside that.
    fn place_wait(&mut self, wait: View<'_>) -> Option<u64> {
        self.lanes.get_mut(&Owner::thread_of(wait))?.iter_mut().find_map(|lane| {
            let open = lane.slices.iter().rfind(|slice| slice.end_ns > wait.time_ns)?;
            (wait.parent() == Some(open.id)).then_some(lane.uuid)
        })
    }

    /// The uuid of a track that the event fits on.
    fn place(&mut self, event: View<'_>) -> io::Result<u64> {
        if let Some(uuid) = event.as_wait().and_then(|_| self.place_wait(event)) {
            return Ok(uuid);
        }
        let thread = Owner::thread_of(event);
        let owner = match event.typed() {
            Typed::Bio(bio) => Owner::Device(bio.device_id()),
            Typed::Uring(request) if request.route().is_some() => {
                request.ring().map_or(thread, Owner::Ring)
            }
            _ => thread,
        };
        // The slice of one that had not ended is never closed.
        let own_end_ns = if event.pending_ns().is_some() { u64::MAX } else { event.end_ns() };
        let fits = |lane: &mut Lane| {
            while lane.slices.pop_if(|slice| slice.end_ns < event.time_ns).is_some() {}
            // Bios and requests that merely overlap would seem to be parts of each other.
            lane.slices.last().is_none_or(|outer| {
                own_end_ns < outer.end_ns
                    && owner == thread
                    && (outer.encloses_all || event.parent() == Some(outer.id))
            })
        };
        let lanes = self.lanes.get_mut(&owner).map_or(&mut [][..], Vec::as_mut_slice);
        let (found, count) = (lanes.iter_mut().position(fits), lanes.len());
        if found.is_none() {
            self.add_lane(owner, event)?;
        }
        let lane = &mut self.lanes.entry(owner).or_default()[found.unwrap_or(count)];
        let encloses_all = event.level != Level::Vfs && !event.is_wait();
        lane.slices.push(OpenSlice { id: event.id, end_ns: own_end_ns, encloses_all });
        Ok(lane.uuid)
    }
}

fn annotations(row: Row<'_>) -> Vec<DebugAnnotation> {
    let columns = COLUMNS.iter().filter(|column| !NOT_ANNOTATED.contains(&column.name));
    let annotate = |column: &Column| {
        let mut annotation = DebugAnnotation::default();
        match (column.get)(row)? {
            Value::Unsigned(number) => annotation.uint_value = Some(number),
            Value::Signed(number) => annotation.int_value = Some(number),
            Value::Text(text) => annotation.string_value = Some(printable(text)),
        }
        Some(DebugAnnotation { name: column.name.into(), ..annotation })
    };
    columns.filter_map(annotate).collect()
}

pub(super) fn write(input: Input, out: &mut (dyn Write + Send)) -> Result<Summary> {
    let mut tracks = Tracks { out, lanes: FxHashMap::default(), last_uuid: 0 };
    let (mut open, mut has_unfinished) = (OpenEvents::<Slice>::default(), false);
    let summary = each_row(input, |row| {
        let (event, mut outcome) = (row.event, Ok(()));
        open.sweep(event.time_ns, |slice| {
            if outcome.is_ok() {
                outcome = slice.write(tracks.out);
            }
        });
        outcome?;
        let (mut time_ns, mut end_ns) =
            (event.time_ns, event.duration_ns().map(|_| event.end_ns()));
        // A call is written after its waits, so one that began with it would seem to enclose it.
        if let Some(call) = event.parent().filter(|_| event.is_wait()).and_then(|id| open.get(id)) {
            time_ns = time_ns.max(call.time_ns.saturating_add(1));
            let last_ns = call.end_ns.map_or(u64::MAX, |end_ns| end_ns.saturating_sub(1));
            end_ns = end_ns.map(|end_ns| end_ns.min(last_ns).max(time_ns));
        }
        let is_pending = event.pending_ns().is_some();
        has_unfinished |= is_pending;
        let mut start = TrackEvent {
            r#type: if end_ns.is_some() || is_pending {
                schema::SLICE_BEGIN
            } else {
                schema::INSTANT
            },
            track_uuid: tracks.place(event)?,
            categories: vec![event.level_name().into()],
            name: printable(event.op_name()),
            debug_annotations: annotations(row),
            ..TrackEvent::default()
        };
        if let Some(Slice { start: parent, .. }) = event.parent().and_then(|id| open.get(id))
            && parent.track_uuid != start.track_uuid
            && parent.flow_ids.len() < MAX_FLOWS
        {
            parent.flow_ids.push(event.id);
            start.terminating_flow_ids.push(event.id);
        }
        let linked_after = event.as_uring().and_then(UringRequest::linked_after);
        if let Some(Slice { start: earlier, .. }) = linked_after.and_then(|id| open.get(id)) {
            earlier.flow_ids.push(event.id | LINK_FLOW);
            start.terminating_flow_ids.push(event.id | LINK_FLOW);
        }
        open.insert(event.id, event.end_ns(), Slice { start, time_ns, end_ns });
        Ok(())
    })?;
    open.drain().try_for_each(|mut slice| slice.write(tracks.out))?;
    if has_unfinished {
        // The viewer draws a slice that did not end up to the last event.
        let event = &Event::new(0, summary.duration_ns, Level::Meta, Op::Named);
        let start = TrackEvent {
            r#type: schema::INSTANT,
            track_uuid: tracks.place(View::new(event, &summary.names))?,
            categories: vec![event.level.name().into()],
            name: "end".into(),
            ..TrackEvent::default()
        };
        Slice { start, time_ns: event.time_ns, end_ns: None }.write(tracks.out)?;
    }
    Ok(summary)
}
