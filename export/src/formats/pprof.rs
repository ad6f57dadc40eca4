//! pprof's `profile.proto`, compressed with gzip: a sample for each call site, with every weight.

use super::profile::{self, Weight};
use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use iotracer_display::units::printable;
use iotracer_trace::{
    WaitKind,
    input::{Input, Summary},
};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::Write;

// The part of the schema that is used, with its own names and field numbers. Its `int64` is encoded
// like a `uint64`, and a text is its index in `string_table`.

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = 1)]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = 4)]
    location: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    function: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    string_table: Vec<String>,
    #[prost(uint64, tag = 9)]
    time_nanos: u64,
    #[prost(uint64, tag = 10)]
    duration_nanos: u64,
    #[prost(uint64, tag = 14)]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = 1)]
    r#type: u64,
    #[prost(uint64, tag = 2)]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// The innermost first.
    #[prost(uint64, repeated, tag = 1)]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    value: Vec<u64>,
    #[prost(message, optional, tag = 3)]
    label: Option<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = 1)]
    key: u64,
    #[prost(uint64, tag = 2)]
    str: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(message, required, tag = 4)]
    line: Line,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    texts: FxHashMap<String, u64>,
    /// By the text of its name: the id of a function, which is that of its one location too.
    functions: FxHashMap<u64, u64>,
}

impl Builder {
    fn text(&mut self, text: &[u8]) -> u64 {
        *self.texts.entry(printable(text)).or_insert_with_key(|text| {
            self.profile.string_table.push(text.clone());
            self.profile.string_table.len() as u64 - 1
        })
    }

    fn location(&mut self, function: &[u8]) -> u64 {
        let (name, id) = (self.text(function), self.functions.len() as u64 + 1);
        *self.functions.entry(name).or_insert_with(|| {
            self.profile.function.push(Function { id, name });
            self.profile.location.push(Location { id, line: Line { function_id: id } });
            id
        })
    }
}

pub(super) fn write(input: Input, weight: Weight, out: &mut (dyn Write + Send)) -> Result<Summary> {
    let (profile, summary) = profile::read(input)?;
    let (names, sites, mut builder) = (&summary.names, profile.sites(), Builder::default());
    builder.text(b"");
    let has_time = |kind: &WaitKind| sites.iter().any(|site| site.1.waits_ns[*kind as usize] > 0);
    let kinds: Vec<_> = WaitKind::ALL.into_iter().filter(has_time).collect();
    let waits = kinds.iter().map(|kind| (format!("wait-{}", kind.name()), Weight::Time.unit()));
    for (name, unit) in Weight::ALL.map(|it| (it.name().into(), it.unit())).into_iter().chain(waits)
    {
        let [r#type, unit] = [&*name, unit].map(|text| builder.text(text.as_bytes()));
        builder.profile.sample_type.push(ValueType { r#type, unit });
    }
    for (site, weights) in sites {
        let waits = kinds.iter().map(|&kind| weights.waits_ns[kind as usize]);
        let sample = Sample {
            location_id: site.frames(names).rev().map(|frame| builder.location(frame)).collect(),
            value: Weight::ALL.iter().map(|weight| weight.of(weights)).chain(waits).collect(),
            label: site
                .source(names)
                .map(|it| Label { key: builder.text(b"source"), str: builder.text(it) }),
        };
        builder.profile.sample.push(sample);
    }
    let whole = Profile {
        default_sample_type: builder.text(weight.name().as_bytes()),
        time_nanos: summary.header.as_ref().map_or(0, |header| header.wall_clock_ns),
        duration_nanos: summary.duration_ns,
        ..builder.profile
    };
    let mut compressed = GzEncoder::new(out, Compression::default());
    compressed.write_all(&whole.encode_to_vec())?;
    compressed.finish()?;
    Ok(summary)
}
