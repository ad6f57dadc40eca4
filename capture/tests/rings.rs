//! The reader of the rings, on a file that stands in for the kernel's buffers.

use iotracer_capture::{Geometry, Rings};
use iotracer_common::abi::{
    Encode, Posted, Record,
    ring::{DATA, HEAD, LOST, Loss, POSITION_MASK, TAIL, header},
};
use std::{
    fs::File,
    os::{fd::AsFd, unix::fs::FileExt},
    thread,
};

const GEOMETRY: Geometry = Geometry { rings: 3, data_words: 16, salt: 0x8123_4567_89ab };

/// Writes as the hooks do.
struct Kernel(File);

impl Kernel {
    fn new() -> (Self, Rings) {
        let file = tempfile::tempfile().unwrap();
        file.set_len((GEOMETRY.rings * GEOMETRY.ring_bytes()) as u64).unwrap();
        let rings = Rings::map(file.as_fd(), GEOMETRY).unwrap();
        (Self(file), rings)
    }

    fn load(&self, cpu: usize, index: usize) -> u64 {
        let mut word = [0; 8];
        self.0.read_exact_at(&mut word, (cpu * GEOMETRY.ring_bytes() + 8 * index) as u64).unwrap();
        u64::from_ne_bytes(word)
    }

    fn store(&self, cpu: usize, index: usize, word: u64) {
        let offset = cpu * GEOMETRY.ring_bytes() + 8 * index;
        self.0.write_all_at(&word.to_ne_bytes(), offset as u64).unwrap();
    }

    /// Moves the head past a record, and returns that record's position.
    fn reserve(&self, cpu: usize) -> u64 {
        let head = self.load(cpu, HEAD);
        self.store(cpu, HEAD, head + Posted::WORDS as u64);
        head
    }

    fn commit(&self, cpu: usize, position: u64, (kind, words): (u8, usize), time_ns: u64, id: u64) {
        let first = DATA + position as usize % GEOMETRY.data_words;
        self.store(cpu, first + 1, time_ns);
        self.store(cpu, first + 2, id);
        self.store(cpu, first, header(position, GEOMETRY.salt, kind, words));
    }

    fn write(&self, cpu: usize, time_ns: u64, id: u64) {
        self.commit(cpu, self.reserve(cpu), (Posted::KIND, Posted::WORDS), time_ns, id);
    }
}

/// The time and id of each record.
fn consume(rings: &mut Rings) -> Vec<(u64, u64)> {
    let mut seen = Vec::new();
    let take = |time_ns, record| match record {
        Record::Posted(posted) => seen.push((time_ns, posted.kiocb)),
        other => panic!("{other:?}"),
    };
    rings.consume(take).unwrap();
    seen
}

#[test]
fn the_rings_of_all_cpus_and_backends_are_merged_by_time() {
    let ((one, mut rings), (other, more)) = (Kernel::new(), Kernel::new());
    rings.join(more);
    for (kernel, cpu, times) in [(&one, 0, [1, 2, 9]), (&one, 2, [3, 6, 7]), (&other, 1, [4, 5, 8])]
    {
        times.into_iter().for_each(|time_ns| kernel.write(cpu, time_ns, 10 * time_ns));
    }
    assert_eq!(consume(&mut rings), Vec::from_iter((1..=9).map(|time_ns| (time_ns, 10 * time_ns))));
    assert_eq!(consume(&mut rings), []);
}

#[test]
fn records_run_on_into_the_slack_and_their_space_is_given_back() {
    let (kernel, mut rings) = Kernel::new();
    for id in 1..=40 {
        kernel.write(1, 1, id);
        assert!(matches!(consume(&mut rings)[..], [(_, seen)] if seen == id));
        assert_eq!(kernel.load(1, TAIL), 3 * id);
    }
}

#[test]
fn time_never_goes_back_and_a_record_from_the_future_waits() {
    let (kernel, mut rings) = Kernel::new();
    let until_ns = rings.consume(|_, _| {}).unwrap();
    kernel.write(0, 1, 1);
    kernel.write(0, u64::MAX, 2);
    assert_eq!((consume(&mut rings), kernel.load(0, TAIL)), (vec![(until_ns, 1)], 3));
}

#[test]
fn a_writer_that_has_read_the_clock_finds_the_head_changed() {
    let (kernel, mut rings) = Kernel::new();
    kernel.write(0, 1, 1);
    consume(&mut rings);
    let head = kernel.load(0, HEAD);
    assert!(head != 3 && head & POSITION_MASK == 3);
}

#[test]
fn a_record_that_is_reserved_is_waited_for() {
    let (kernel, mut rings) = Kernel::new();
    let position = kernel.reserve(0);
    kernel.write(0, 2, 2);
    let head = kernel.load(0, HEAD);
    thread::scope(|scope| {
        let reader = scope.spawn(|| consume(&mut rings));
        while kernel.load(0, HEAD) == head {
            thread::yield_now();
        }
        kernel.commit(0, position, (Posted::KIND, Posted::WORDS), 1, 1);
        assert_eq!(reader.join().unwrap(), [(1, 1), (2, 2)]);
    });
}

#[test]
fn words_that_are_no_record_are_an_error() {
    for shape @ (kind, _) in [(200, 3), (Posted::KIND, 4), (Posted::KIND, 1), (Posted::KIND, 255)] {
        let (kernel, mut rings) = Kernel::new();
        kernel.commit(0, kernel.reserve(0), shape, 1, 1);
        let error = rings.consume(|_, record| panic!("{record:?}")).unwrap_err();
        assert_eq!(error.to_string(), format!("the kernel wrote a record of unknown kind {kind}"));
    }
}

#[test]
fn losses_are_summed_over_the_cpus_by_kind() {
    let (kernel, rings) = Kernel::new();
    for (cpu, loss, count) in [(0, Loss::Buffer, 1), (2, Loss::Buffer, 2), (1, Loss::Table, 4)] {
        kernel.store(cpu, LOST + loss as usize, count);
    }
    assert_eq!([Loss::Buffer, Loss::Ending, Loss::Table].map(|loss| rings.lost(loss)), [3, 0, 4]);
}
