//! `reader FILE COUNT [direct]` reads 4 KiB at a time, and does nothing else, for the benchmark.

use std::{
    env,
    fs::File,
    os::unix::fs::{FileExt, OpenOptionsExt},
};

#[repr(align(4096))]
struct Block([u8; 4096]);

fn main() {
    let arguments: Vec<_> = env::args().collect();
    let flags = if arguments.len() > 3 { libc::O_DIRECT } else { 0 };
    let file = File::options().read(true).custom_flags(flags).open(&arguments[1]).unwrap();
    let (mut block, blocks) = (Block([0; 4096]), file.metadata().unwrap().len() / 4096);
    for index in 0..arguments[2].parse::<u64>().unwrap() {
        file.read_exact_at(&mut block.0, index * 97 % blocks * 4096).unwrap();
    }
}
