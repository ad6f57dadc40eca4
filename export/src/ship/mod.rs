//! Events as documents in a search engine. A document's id is that of its recording and its event,
//! so sending one again replaces it.

mod server;

use crate::rows::{COLUMNS, Kind, Row, timestamp};
use anyhow::{Context, Result, ensure};
use iotracer_display::units::printable;
use iotracer_trace::Header;
use serde::Deserialize;
use serde_json::{Map, Value, json};
pub use server::Server;
use server::is_transient;
use std::io::Write;
use ureq::http::Method;

const BATCH_EVENTS: usize = 5000;

/// Sends the events of one recording in batches.
pub struct Shipper<'a> {
    server: &'a Server,
    /// The index that they go to.
    pub index: String,
    host: String,
    /// For a log it is made from the first event.
    recording: Option<String>,
    wall_clock_ns: Option<u64>,
    /// Each is an action's line and a document's.
    batch: Vec<Vec<u8>>,
    /// How many events the server has taken.
    pub shipped: u64,
    /// How many events the server will never take, and why not the first.
    pub rejected: (u64, String),
}

#[derive(Deserialize)]
struct BulkResponse {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    index: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    #[serde(default)]
    error: Value,
}

fn template(prefix: &str) -> Value {
    let mut fields: Map<_, _> = COLUMNS
        .iter()
        .map(|column| {
            let mapping = match column.kind {
                Kind::Text => json!({ "type": "keyword", "ignore_above": 8191 }),
                _ if column.name == "user_data" => json!({ "type": "keyword" }),
                _ => json!({ "type": "long", "ignore_malformed": true }),
            };
            (column.name.to_owned(), mapping)
        })
        .collect();
    fields.insert("@timestamp".into(), json!({ "type": "date_nanos" }));
    fields.insert("recording".into(), json!({ "type": "keyword" }));
    // Of two patterns that overlap, the longer has to win.
    json!({ "index_patterns": [format!("{prefix}-*")], "priority": 200 + prefix.len(), "template": { "mappings": { "properties": fields } } })
}

impl<'a> Shipper<'a> {
    /// Installs the index template. A log has no `header`.
    pub fn new(
        server: &'a Server,
        prefix: &str,
        header: Option<&Header>,
        host: Option<&str>,
    ) -> Result<Self> {
        let template = serde_json::to_vec(&template(prefix))?;
        server.send(
            Method::PUT,
            &format!("_index_template/{prefix}"),
            "application/json",
            &template,
        )?;
        let day = header.map_or("undated".into(), |header| {
            timestamp(header.wall_clock_ns)[..10].replace('-', ".")
        });
        Ok(Self {
            server,
            index: format!("{prefix}-{day}"),
            host: host.or(header.map(|header| &*header.host)).unwrap_or("unknown").into(),
            recording: header.map(|header| header.recording.clone()),
            wall_clock_ns: header.map(|header| header.wall_clock_ns),
            batch: Vec::new(),
            shipped: 0,
            rejected: (0, String::new()),
        })
    }

    /// Adds an event, and sends the batch if that fills it.
    pub fn add(&mut self, row: Row<'_>) -> Result<()> {
        let mut members = Vec::with_capacity(400);
        row.write_members(&mut members, "host")?;
        let recording = self.recording.get_or_insert_with(|| {
            let bytes = self.host.bytes().chain(members.iter().copied());
            // FNV-1a, which unlike Rust's own hashes will stay the same.
            let hash = bytes.fold(0xcbf2_9ce4_8422_2325u64, |hash, byte| {
                (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
            });
            format!("{hash:016x}")
        });
        let mut lines = Vec::with_capacity(members.len() + 200);
        writeln!(
            lines,
            r#"{{"index":{{"_id":{}}}}}"#,
            json!(format!("{recording}-{}", row.event.id))
        )?;
        write!(lines, r#"{{"host":{},"recording":{},"#, json!(self.host), json!(recording))?;
        if let Some(start_ns) = self.wall_clock_ns {
            write!(
                lines,
                r#""@timestamp":"{}","#,
                timestamp(start_ns.saturating_add(row.event.time_ns))
            )?;
        }
        lines.extend(members.iter().chain(b"}\n"));
        self.batch.push(lines);
        if self.batch.len() == BATCH_EVENTS { self.flush() } else { Ok(()) }
    }

    /// Sends what has been added.
    pub fn flush(&mut self) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        self.send(batch)
    }

    fn send(&mut self, mut batch: Vec<Vec<u8>>) -> Result<()> {
        let mut backoff = self.server.backoff();
        while !batch.is_empty() {
            let path = format!("{}/_bulk?filter_path=items.*.status,items.*.error", self.index);
            let Some(body) =
                self.server.send(Method::POST, &path, "application/x-ndjson", &batch.concat())?
            else {
                ensure!(batch.len() > 1, "the server finds even one event too large");
                let second = batch.split_off(batch.len() / 2);
                return self.send(batch).and_then(|()| self.send(second));
            };
            let answer = serde_json::from_slice::<BulkResponse>(&body)
                .ok()
                .filter(|answer| answer.items.len() == batch.len());
            let mut outcomes = answer
                .context("the server's answer is not that of OpenSearch or Elasticsearch")?
                .items
                .into_iter();
            batch.retain(|_| {
                let Some(Item { index: Outcome { status, error } }) = outcomes.next() else {
                    return false;
                };
                if status < 300 {
                    self.shipped += 1;
                } else if !is_transient(status) {
                    if self.rejected.0 == 0 {
                        self.rejected.1 = printable(
                            error["reason"].as_str().unwrap_or("no reason given").as_bytes(),
                        );
                    }
                    self.rejected.0 += 1;
                }
                is_transient(status)
            });
            if !batch.is_empty() {
                backoff.wait(&format!("the server is too busy for {} events", batch.len()))?;
            }
        }
        Ok(())
    }
}
