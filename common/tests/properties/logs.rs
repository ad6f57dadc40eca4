use iotracer_common::tree::{
    command::LogCommand,
    event::Event,
    log::{Log, Now},
    snapshot::{BATCH, Copier, Item, Progress, Stream},
};
use proptest::prelude::*;

/// What happens at one tick of the clock.
#[derive(Clone, Copy, Debug)]
enum Step {
    /// An event that began so many ticks ago enters.
    Enter(u64),
    Command(LogCommand),
}

/// The documented behaviour, kept as plainly as possible.
struct Model {
    log: Log<Vec<Event>>,
    capacity: usize,
    entered: Vec<Event>,
    enabled: bool,
    t0_ns: u64,
    since_ns: u64,
    now_ns: u64,
}

impl Model {
    fn new(capacity: usize) -> Self {
        let log = Log::new(vec![Event::default(); capacity], Now { time_ns: 100, missed: 0 });
        Self {
            log,
            capacity,
            entered: vec![],
            enabled: true,
            t0_ns: 100,
            since_ns: 100,
            now_ns: 100,
        }
    }

    fn step(&mut self, step: Step) {
        self.now_ns += 1;
        match step {
            Step::Enter(age) => {
                let event =
                    Event { time_ns: self.now_ns - age, address: self.now_ns, ..Event::default() };
                self.log.push(&event);
                if self.enabled && event.time_ns >= self.since_ns {
                    self.entered.push(Event { time_ns: event.time_ns - self.t0_ns, ..event });
                }
            }
            Step::Command(command) => {
                self.log.apply(command, Now { time_ns: self.now_ns, missed: 0 });
                match command {
                    LogCommand::Stop => self.enabled = false,
                    LogCommand::Start if self.enabled => {}
                    LogCommand::Start => (self.enabled, self.since_ns) = (true, self.now_ns),
                    LogCommand::Reset | LogCommand::TimeReset => {
                        (self.entered, self.since_ns) = (vec![], self.now_ns);
                    }
                }
                if command == LogCommand::TimeReset {
                    self.t0_ns = self.now_ns;
                }
            }
        }
    }

    fn held(&self) -> &[Event] {
        &self.entered[self.entered.len().saturating_sub(self.capacity)..]
    }

    fn text(&self) -> String {
        let mut events = self.held().to_vec();
        events.sort_by_key(|event| event.time_ns);
        events.iter().map(|event| format!("{event}\n")).collect()
    }
}

fn steps(commands_in_1000: u32, most: usize) -> impl Strategy<Value = Vec<Step>> {
    let commands = [LogCommand::Start, LogCommand::Stop, LogCommand::Reset, LogCommand::TimeReset];
    let step = prop_oneof![
        1000 - commands_in_1000 => (0..5u64).prop_map(Step::Enter),
        commands_in_1000 => prop::sample::select(commands.to_vec()).prop_map(Step::Command),
    ];
    prop::collection::vec(step, 0..most)
}

#[test]
fn a_copy_says_when_its_storage_is_too_small() {
    let mut model = Model::new(10);
    (0..3).for_each(|_| model.step(Step::Enter(0)));
    assert_eq!(Copier::new(vec![Event::default(); 2]).step(&model.log), Progress::Outgrown);
    assert_eq!(Copier::new(vec![Event::default(); 3]).step(&model.log), Progress::Done(3));
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn the_ring_holds_the_newest_events_and_counts_the_rest(
        capacity in 1..20usize,
        steps in steps(100, 100),
    ) {
        let mut model = Model::new(capacity);
        for step in steps {
            model.step(step);
            let status = model.log.status();
            prop_assert_eq!(model.log.entries_from(0).collect::<Vec<_>>(), model.held());
            prop_assert_eq!((status.enabled, status.t0_ns), (model.enabled, model.t0_ns));
            prop_assert_eq!(status.seen, model.entered.len() as u64);
            prop_assert_eq!(status.nb_events, model.held().len());
        }
    }

    #[test]
    fn a_snapshot_taken_during_io_is_the_log_at_one_moment(
        capacity in 1..4 * BATCH,
        before in steps(1, 6 * BATCH),
        during in prop::collection::vec(steps(2, 3 * BATCH), 0..4),
        reads in prop::collection::vec((0..20_000usize, 0..300usize), 5),
    ) {
        let mut model = Model::new(capacity);
        before.into_iter().for_each(|step| model.step(step));
        let mut copier = Copier::new(vec![Event::default(); capacity]);
        let mut during = during.into_iter();
        let length = loop {
            if let Progress::Done(length) = copier.step(&model.log) {
                break length;
            }
            during.next().into_iter().flatten().for_each(|step| model.step(step));
        };
        let (mut snapshot, text) = (copier.finish(length), model.text());
        for (offset, size) in reads.into_iter().chain([(0, text.len() + 1)]) {
            let mut buffer = vec![0; size];
            let count = snapshot.read_at(offset as u64, &mut buffer);
            let expected = &text[offset.min(text.len())..(offset + size).min(text.len())];
            prop_assert_eq!(&buffer[..count], expected.as_bytes());
        }
    }

    #[test]
    fn a_stream_yields_or_counts_every_event_once(
        capacity in 1..10usize,
        bursts in prop::collection::vec(steps(30, 25), 1..10),
    ) {
        let mut model = Model::new(capacity);
        let (mut stream, mut position) = (Stream::new(&model.log.status()), 0);
        for burst in bursts {
            burst.into_iter().for_each(|step| model.step(step));
            while let Some(item) = stream.next(&model.log) {
                match item {
                    Item::Reset => position = 0,
                    Item::Lost(count) => position += count as usize,
                    Item::Event(event) => {
                        prop_assert_eq!(event, model.entered[position]);
                        position += 1;
                    }
                }
            }
            prop_assert_eq!(position, model.entered.len());
        }
    }
}
