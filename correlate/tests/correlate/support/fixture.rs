//! The files in `tests/fixtures/`, whose format `capture.py` describes.

use super::DISK;
use iotracer_common::abi::{Completion, Record};
use std::{fs, path::Path};

pub(crate) const FIXTURES: [&str; 4] = ["write-fsync", "cold-read", "uring-read", "aio-write"];

#[derive(Default)]
pub(crate) struct Fixture {
    /// The bytes that the device counted as read and as written.
    pub traffic: Vec<u64>,
    /// By block of the file.
    pub sectors: Vec<u64>,
    pub callbacks: Vec<(u64, Completion)>,
    pub rings: Vec<Vec<RawRecord>>,
}

pub(crate) struct RawRecord {
    pub time_ns: u64,
    kind: u8,
    fields: Vec<u64>,
}

impl RawRecord {
    #[inline(always)]
    pub(crate) fn parse(&self, take: impl FnMut(Record)) {
        Record::parse(self.kind, &self.fields, take)
            .expect("the records have changed: run tests/fixtures/regenerate");
    }
}

fn numbers(words: &[&str], radix: u32) -> Vec<u64> {
    words.iter().map(|word| u64::from_str_radix(word, radix).unwrap()).collect()
}

impl Fixture {
    pub(crate) fn load(name: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{name}.raw"));
        let mut fixture = Self::default();
        for line in fs::read_to_string(path).unwrap().lines().filter(|line| !line.starts_with('#'))
        {
            match &line.split(' ').collect::<Vec<_>>()[..] {
                // It must be the disk that `System` knows.
                ["device", facts @ ..] => {
                    assert_eq!(facts, [&DISK.to_string(), "vda", "back", "0"]);
                }
                ["traffic", bytes @ ..] => fixture.traffic = numbers(bytes, 10),
                ["sectors", sectors @ ..] => fixture.sectors = numbers(sectors, 10),
                &["symbol", address, name] => {
                    let is_aio = name.starts_with("aio_");
                    let completion = if is_aio { Completion::Hooked } else { Completion::Uring };
                    fixture.callbacks.push((numbers(&[address], 16)[0], completion));
                }
                ["ring"] => fixture.rings.push(Vec::new()),
                words => {
                    let (words, ring) = (numbers(words, 16), fixture.rings.last_mut().unwrap());
                    let (kind, time_ns, fields) = (words[0] as u8, words[1], words[2..].to_vec());
                    ring.push(RawRecord { time_ns, kind, fields });
                }
            }
        }
        fixture
    }
}
