//! `reader FILE COUNT [direct]` reads 4 KiB at a time, and does nothing else, for the benchmark.
//! `reader - COUNT` makes so many context switches instead, each after a wake-up.

use std::{
    env,
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
};

#[repr(align(4096))]
struct Block([u8; 4096]);

/// Two threads pass a byte back and forth.
fn switch(count: u64) -> io::Result<()> {
    let ((mut there, mut to_there), (mut back, mut to_back)) = (io::pipe()?, io::pipe()?);
    std::thread::spawn(move || {
        while there.read_exact(&mut [0]).and_then(|()| to_back.write_all(&[0])).is_ok() {}
    });
    (0..count / 2)
        .try_for_each(|_| to_there.write_all(&[0]).and_then(|()| back.read_exact(&mut [0])))
}

fn main() {
    let arguments: Vec<_> = env::args().collect();
    let count = arguments[2].parse().unwrap();
    if arguments[1] == "-" {
        return switch(count).unwrap();
    }
    let flags = if arguments.len() > 3 { libc::O_DIRECT } else { 0 };
    let file = File::options().read(true).custom_flags(flags).open(&arguments[1]).unwrap();
    let (mut block, blocks) = (Block([0; 4096]), file.metadata().unwrap().len() / 4096);
    for index in 0..count {
        file.read_exact_at(&mut block.0, index * 97 % blocks * 4096).unwrap();
    }
}
