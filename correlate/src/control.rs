//! What a recording does with its correlator between the records.

use crate::{Correlator, Filter, Resolver, Traffic, emit::Emitter, lookup, pair};
use iotracer_common::abi::{DevT, FileKey};
use iotracer_trace::{Sink, live::Reference};

impl<S: Sink, R: Resolver> Correlator<S, R> {
    /// `start_ns` is the clock of the records at time 0.
    pub fn new(sink: S, resolver: R, filter: Filter, start_ns: u64) -> Self {
        let (threads, pair, name, attribute) = Default::default();
        Self {
            resolver,
            threads,
            pair,
            name,
            attribute,
            waits: None,
            emit: Emitter::new(sink, filter, start_ns),
        }
    }

    /// Has each call given its CPU time and its waits. The hooks must have `Options::WAITS`.
    pub fn record_waits(&mut self) {
        self.waits = Some(Box::default());
    }

    /// Takes the answer to [`Resolver::unwind`]: the functions, outermost first and joined by `;`, and
    /// the line that has made the call.
    pub fn set_stack(&mut self, id: u64, stack: &[u8], source: Option<&[u8]>) {
        self.emit.set_stack(id, stack, source);
    }

    /// Makes a block device known, by the keys of its own inode and of its node.
    pub fn add_device(&mut self, keys: [FileKey; 2], device: DevT, path: &[u8]) {
        self.name.add_device(keys, device, path, &mut self.emit);
    }

    /// Has the bios of a file counted as traffic, and nothing of it recorded.
    pub fn exclude(&mut self, file: FileKey) {
        self.name.files.excluded.push(file);
    }

    /// Starts counting a device's traffic.
    pub fn count_traffic(&mut self, device: DevT) {
        self.attribute.traffic.start(device);
    }

    /// Stops that, and gives the counts.
    pub fn take_traffic(&mut self, device: DevT) -> Traffic {
        self.attribute.traffic.stop(device)
    }

    /// Writes what can be written, given that no record from before `now_ns` is still to come.
    pub fn advance(&mut self, now_ns: u64) {
        let mut oldest_ns = u64::MAX;
        for thread in self.threads.iter_mut() {
            thread.calls.expire_fault(now_ns, &mut self.emit);
            oldest_ns = thread.calls.calls().iter().fold(oldest_ns, |t, c| t.min(c.access.time_ns));
        }
        let buffered = self.pair.transfers.accesses().filter(|access| !access.is_direct());
        self.attribute.evict(|| buffered.fold(oldest_ns, |t, access| t.min(access.time_ns)));
        self.cancel_unkept_rings(now_ns.saturating_sub(pair::KEEP_TIMEOUT_NS));
        self.pair.bios.excess().into_iter().for_each(|key| self.abandon_bio(key));
        self.threads.evict_idle();
        if let Some(waits) = &mut self.waits {
            waits.advance(now_ns, &mut self.resolver, &mut self.emit);
        }
        self.emit.advance(now_ns);
    }

    fn cancel_unkept_rings(&mut self, before_ns: u64) {
        let submitters = self.threads.iter_mut().map(|thread| &mut thread.submitter);
        self.pair.urings.cancel_unkept(before_ns, submitters, &mut self.emit);
    }

    /// Records that so many events were lost, shortly before `now_ns`.
    pub fn record_loss(&mut self, now_ns: u64, cause: &str, count: u64) {
        let lookups = self.threads.iter_mut().filter_map(|thread| thread.lookup.as_mut());
        lookups.for_each(|lookup| lookup.may_be_over = true);
        self.emit.record_loss(now_ns, cause, count);
    }

    /// A call from before a loss at `loss_ns` may have returned unseen. Counts the later calls that
    /// were taken for parts of it as unpaired.
    pub fn count_hidden_calls(&mut self, loss_ns: u64) {
        let hidden = self.threads.iter_mut().map(|thread| thread.calls.take_hidden(loss_ns));
        self.emit.count_unpaired(hidden.sum());
    }

    /// Abandons what began before `before_ns` and shows no sign of going on.
    ///
    /// An event that stays open is reported as hanging. But once the end of any event has been lost,
    /// an earlier one may only seem to hang, so it stays open only if the resolver bears that out.
    pub fn abandon_stale(&mut self, before_ns: u64) {
        for key in self.pair.bios.stale(before_ns, |device| self.resolver.may_be_busy(device)) {
            self.abandon_bio(key);
        }
        let Self { resolver, threads, pair, name, emit, .. } = self;
        let stacks = threads.iter_mut().map(|thread| (thread.id, &mut thread.calls));
        let is_on_device = |key| name.files.get(key).is_some_and(|file| file.is_on_device);
        pair.abandon_stale_calls(before_ns, stacks, is_on_device, resolver, emit);
    }

    /// Lets no more events begin. Returns whether some have not ended.
    pub fn close(&mut self) -> bool {
        self.emit.close()
    }

    /// Describes what is still running at `now_ns`, after which no record may come. Returns caveats:
    /// what the events show to be missing.
    pub fn finish(&mut self, now_ns: u64) -> Vec<String> {
        for thread in self.threads.iter_mut() {
            lookup::withdraw(thread, self.waits.as_deref_mut(), &mut self.emit);
        }
        if let Some(waits) = &mut self.waits {
            waits.finish(now_ns, &mut self.resolver, &mut self.emit);
        }
        self.cancel_unkept_rings(u64::MAX);
        for thread in self.threads.iter_mut().filter(|thread| !thread.functions.is_empty()) {
            if !self.resolver.may_be_alive(thread.id.tid()) {
                thread.functions.release_all(&mut self.emit);
            }
        }
        self.attribute.finish(&self.name.files)
    }

    /// Writes everything, ended or not, once it has been finished.
    pub fn flush(&mut self) {
        self.emit.finish();
    }

    /// How many events have had a record missing.
    pub fn unpaired(&self) -> u64 {
        self.emit.unpaired()
    }

    /// How many events took so long that there was no room to wait for their ends.
    pub fn evicted(&self) -> u64 {
        self.emit.evicted()
    }

    /// How many events have been written, and how many are recorded as lost.
    pub fn counts(&self) -> (u64, u64) {
        self.emit.counts()
    }

    /// The devices on which an unwatched file was used that may have a watched hard link.
    pub fn hard_link_devices(&self) -> Vec<DevT> {
        self.attribute.hard_link_devices()
    }

    /// Passes on each definition that a later event may still refer to, some more than once. A sink
    /// that runs for ever can drop all others.
    pub fn visit_definitions(&mut self, mut visit: impl FnMut(Reference)) {
        self.name.files.iter().for_each(|(_, file)| visit(Reference::File(file.id)));
        self.threads.iter_mut().for_each(|thread| visit(Reference::Task(thread.task.id)));
        self.name.missing.clear();
        self.waits.iter_mut().for_each(|waits| waits.forget_definitions());
        self.emit.visit_definitions(&mut visit);
    }

    /// Where the events go.
    pub fn sink(&mut self) -> &mut S {
        &mut self.emit.definitions.sink
    }
}
