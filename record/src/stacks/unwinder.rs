//! The thread that unwinds samples, each against the address space that it was taken in.

use super::{
    Answer,
    address_spaces::{AddressSpaces, Mapping},
    binary::{Binary, Place, Step, file_name},
    changes::Change,
    files::{Roots, root_of},
    sample::Sample,
};
use framehop::{FrameAddress, x86_64::UnwindRegsX86_64};
use iotracer_trace::profile::CUT;
use rustc_hash::FxHashMap;
use std::{
    collections::VecDeque,
    fs::File,
    os::unix::fs::MetadataExt,
    rc::Rc,
    sync::{
        Arc,
        mpsc::{Receiver, Sender},
    },
};

/// A deeper stack is cut.
const MAX_FRAMES: usize = 256;
/// Once the binaries take so much memory, those that nobody has mapped are dropped. If that does not
/// help, further ones get no lines.
const MAX_BINARY_BYTES: u64 = 1 << 30;

/// What has happened since the last batch.
#[derive(Default)]
pub(super) struct Batch {
    /// With the ids of their calls, in order of time.
    pub samples: Vec<(u64, Sample)>,
    /// With their times. Some may be later than `until_ns`.
    pub changes: Vec<(u64, Change)>,
    /// The root directories of some processes, each with what counts it as open.
    pub roots: Vec<(u32, File, Arc<()>)>,
    /// No later sample is from before this.
    pub until_ns: u64,
}

#[derive(Default)]
pub(super) struct Unwinder {
    spaces: AddressSpaces,
    /// What has not been applied to those, in order of time.
    changes: VecDeque<(u64, Change)>,
    /// By the device, inode, size and modification time of their files.
    binaries: FxHashMap<[u64; 5], Option<Rc<Binary>>>,
    roots: FxHashMap<u32, (File, Arc<()>)>,
}

impl Unwinder {
    /// `pids` are running already, and may have ended by their first sample.
    pub(super) fn new(pids: &[u32]) -> Self {
        let mut unwinder = Self::default();
        pids.iter().for_each(|&pid| unwinder.spaces.read(pid));
        unwinder
    }

    /// Answers each sample, until either channel is closed.
    pub(super) fn serve(
        &mut self,
        inbox: &Receiver<Batch>,
        outbox: &Sender<(Answer, usize)>,
    ) -> Option<()> {
        loop {
            let batch = inbox.try_recv().or_else(|_| {
                self.roots.clear();
                inbox.recv()
            });
            let Batch { samples, changes, roots, until_ns } = batch.ok()?;
            self.roots.extend(roots.into_iter().map(|(pid, root, count)| (pid, (root, count))));
            self.changes.extend(changes);
            self.changes.make_contiguous().sort_by_key(|change| change.0);
            for (id, sample) in samples {
                self.catch_up(sample.time_ns);
                outbox.send((self.unwind(id, &sample), sample.bytes())).ok()?;
            }
            self.catch_up(until_ns);
        }
    }

    fn catch_up(&mut self, now_ns: u64) {
        let due = self.changes.partition_point(|change| change.0 <= now_ns);
        self.changes.drain(..due).for_each(|(time_ns, change)| self.spaces.apply(time_ns, change));
    }

    fn unwind(&mut self, id: u64, sample: &Sample) -> Answer {
        let (first, mut places) = (&sample.registers, Vec::new());
        let (pid, counter) = (first.thread.tgid(), first.program_counter);
        let mut registers =
            UnwindRegsX86_64::new(counter, first.stack_pointer, first.frame_pointer);
        let mut step = Step::Caller(FrameAddress::InstructionPointer(counter));
        while let Step::Caller(frame) = step
            && places.len() < MAX_FRAMES
            && let Some(mapping) = self.spaces.find(pid, frame.address_for_lookup())
        {
            let region = &mapping.region;
            let offset =
                (frame.address_for_lookup() - region.addresses.start).wrapping_add(region.offset);
            let binary = mapping.binary.get_or_init(|| self.binary(pid, &mapping));
            let Some((binary, address)) =
                binary.as_ref().and_then(|it| Some((it, it.address_of(offset)?)))
            else {
                let name =
                    if region.inode == 0 { "anonymous".into() } else { file_name(&region.path) };
                places.push(Rc::new(Place { functions: format!("[{name}]"), source: None }));
                break;
            };
            places.push(binary.place(address));
            step = binary.unwind((address, frame), &mut registers, |address| sample.read(address));
        }
        let cut = (!matches!(step, Step::End)).then_some(CUT);
        let functions = cut.into_iter().chain(places.iter().rev().map(|place| &*place.functions));
        let source = places.iter().find_map(|place| place.source.clone());
        Answer { id, stack: functions.collect::<Vec<_>>().join(";"), source }
    }

    fn binary(&mut self, pid: u32, mapping: &Mapping) -> Option<Rc<Binary>> {
        if mapping.region.inode == 0 {
            return None;
        }
        let kept = |pid| self.roots.get(&pid)?.0.try_clone().ok();
        let pids = self.spaces.lineage(pid).chain([std::process::id()]);
        let roots = Roots(pids.filter_map(|pid| kept(pid).or_else(|| root_of(pid))).collect());
        let file = roots.open_mapped(pid, mapping)?;
        let it = file.metadata().ok()?;
        let key = [it.dev(), it.ino(), it.size(), it.mtime() as u64, it.mtime_nsec() as u64];
        if let Some(known) = self.binaries.get(&key) {
            return known.clone();
        }
        if self.is_full() {
            self.binaries.retain(|_, it| it.as_ref().is_some_and(|it| Rc::strong_count(it) > 1));
        }
        let binary = Binary::read(file, &mapping.region.path, &roots, !self.is_full()).map(Rc::new);
        self.binaries.entry(key).or_insert(binary).clone()
    }

    fn is_full(&self) -> bool {
        self.binaries.values().flatten().map(|binary| binary.bytes).sum::<u64>() > MAX_BINARY_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotracer_common::abi::{PidTgid, UserRegisters};
    use std::{arch::asm, os::unix::fs::FileExt};

    /// Unwinds the running thread, with at most so many words of its stack.
    #[inline(never)]
    fn own_stack(words: u64) -> Answer {
        let (program_counter, stack_pointer, frame_pointer);
        // SAFETY: It only reads registers.
        unsafe {
            asm!("lea {}, [rip]", "mov {}, rsp", "mov {}, rbp",
                out(reg) program_counter, out(reg) stack_pointer, out(reg) frame_pointer);
        }
        let thread = PidTgid::new(std::process::id(), 0);
        let mut sample =
            Sample::new(0, UserRegisters { thread, program_counter, stack_pointer, frame_pointer });
        let (memory, mut word) = (File::open("/proc/self/mem").unwrap(), [0; 8]);
        for address in (0..words).map(|index| stack_pointer + 8 * index) {
            if memory.read_exact_at(&mut word, address).is_ok() {
                sample.add(address, &[u64::from_ne_bytes(word)]);
            }
        }
        Unwinder::default().unwind(1, &sample)
    }

    #[test]
    fn a_stack_is_named_to_its_end_or_else_cut() {
        let Answer { stack, .. } = own_stack(1 << 13);
        let callers = "unwinder::tests::a_stack_is_named_to_its_end_or_else_cut;iotracer_record::";
        assert!(stack.contains(callers) && stack.ends_with("::own_stack"), "{stack}");
        assert!(!stack.starts_with(CUT), "{stack}");
        assert_eq!(own_stack(0).stack, format!("{CUT};{}::own_stack", module_path!()));
    }
}
