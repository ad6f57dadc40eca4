//! A copy of a thread's registers and stack.

use iotracer_common::abi::UserRegisters;

pub(super) struct Sample {
    pub time_ns: u64,
    pub registers: UserRegisters,
    /// The pieces that could be copied, each with its address, the lowest first.
    runs: Vec<(u64, Vec<u64>)>,
}

impl Sample {
    pub(super) fn new(time_ns: u64, registers: UserRegisters) -> Self {
        Self { time_ns, registers, runs: Vec::new() }
    }

    /// Adds what is at `address`, which is above all that it has.
    pub(super) fn add(&mut self, address: u64, words: &[u64]) {
        match self.runs.last_mut() {
            Some((start, run)) if address.wrapping_sub(*start) == size_of_val(&run[..]) as u64 => {
                run.extend_from_slice(words);
            }
            _ => self.runs.push((address, words.to_vec())),
        }
    }

    /// The word at an address, if that has been copied.
    pub(super) fn read(&self, address: u64) -> Option<u64> {
        let (start, run) = self.runs.iter().rfind(|run| run.0 <= address)?;
        run.get(((address - start) / 8) as usize).copied().filter(|_| address.is_multiple_of(8))
    }

    /// The memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.runs.iter().map(|run| 8 * run.1.capacity()).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_copied_can_be_read() {
        let mut sample = Sample::new(0, UserRegisters::default());
        for (address, words) in [(16, &[1, 2][..]), (32, &[3]), (64, &[4])] {
            sample.add(address, words);
        }
        let read = [8, 16, 20, 32, 40, 64, 72].map(|address| sample.read(address));
        assert_eq!(read, [None, Some(1), None, Some(3), None, Some(4), None]);
    }
}
