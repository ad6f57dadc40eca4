//! The numbers of open files. The kernel reuses the address of a `struct file`, and never a number.

use iotracer_common::abi::FileKey;
use rustc_hash::FxHashMap;

/// When so many are open, the older half are evicted.
const MAX_HANDLES: usize = 110_000;

#[derive(Default)]
pub(super) struct Handles {
    /// By address: the file and the number.
    open: FxHashMap<u64, (FileKey, u64)>,
    last_number: u64,
}

impl Handles {
    #[inline]
    pub(super) fn get(&self, address: u64) -> Option<(FileKey, u64)> {
        self.open.get(&address).copied()
    }

    /// Gives the open file at `address` a new number.
    pub(super) fn insert(&mut self, address: u64, file: FileKey) -> u64 {
        if self.open.len() == MAX_HANDLES {
            let newer = self.last_number - MAX_HANDLES as u64 / 2;
            self.open.retain(|_, &mut (_, number)| number > newer);
        }
        self.last_number += 1;
        self.open.insert(address, (file, self.last_number));
        self.last_number
    }

    pub(super) fn remove(&mut self, address: u64) {
        self.open.remove(&address);
    }
}
