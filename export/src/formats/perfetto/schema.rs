//! The part of Perfetto's schema that is used, with its own names and field numbers.

use prost::Message;

pub(super) const SLICE_BEGIN: i32 = 1;
pub(super) const SLICE_END: i32 = 2;
pub(super) const INSTANT: i32 = 3;

#[derive(Message)]
pub(super) struct Trace {
    #[prost(message, optional, tag = 1)]
    pub packet: Option<TracePacket>,
}

#[derive(Message)]
pub(super) struct TracePacket {
    #[prost(uint64, optional, tag = 8)]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    pub trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = 11)]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = 60)]
    pub track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
pub(super) struct TrackDescriptor {
    #[prost(uint64, tag = 1)]
    pub uuid: u64,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, optional, tag = 3)]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = 4)]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = 5)]
    pub parent_uuid: u64,
}

#[derive(Message)]
pub(super) struct ProcessDescriptor {
    #[prost(int32, required, tag = 1)]
    pub pid: i32,
    #[prost(string, tag = 6)]
    pub process_name: String,
}

#[derive(Message)]
pub(super) struct ThreadDescriptor {
    #[prost(int32, required, tag = 1)]
    pub pid: i32,
    #[prost(int32, required, tag = 2)]
    pub tid: i32,
    #[prost(string, tag = 5)]
    pub thread_name: String,
}

#[derive(Message)]
pub(super) struct TrackEvent {
    #[prost(message, repeated, tag = 4)]
    pub debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = 9)]
    pub r#type: i32,
    #[prost(uint64, tag = 11)]
    pub track_uuid: u64,
    #[prost(string, repeated, tag = 22)]
    pub categories: Vec<String>,
    #[prost(string, tag = 23)]
    pub name: String,
    #[prost(fixed64, repeated, packed = "false", tag = 47)]
    pub flow_ids: Vec<u64>,
    #[prost(fixed64, repeated, packed = "false", tag = 48)]
    pub terminating_flow_ids: Vec<u64>,
}

#[derive(Message)]
pub(super) struct DebugAnnotation {
    #[prost(uint64, optional, tag = 3)]
    pub uint_value: Option<u64>,
    #[prost(int64, optional, tag = 4)]
    pub int_value: Option<i64>,
    #[prost(string, optional, tag = 6)]
    pub string_value: Option<String>,
    #[prost(string, tag = 10)]
    pub name: String,
}
