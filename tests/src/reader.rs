//! The workload of the benchmarks that count instructions. It runs in a guest with one CPU.
//!
//! `reader FILE COUNT [direct|write|fsync]` reads 4 KiB at a time, or writes them, or writes and syncs
//! them. `reader - COUNT` makes context switches instead, each after a wake-up. It prints the
//! nanoseconds for which the whole guest is busy with one: the difference between the cheapest of some
//! long runs and the cheapest of as many short ones.

use std::{
    env,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    thread,
    time::Duration,
};

const ROUNDS: usize = 3;
const SHORT_RUN: u64 = 100;
/// The time after a run in which a tracer catches up.
const PAUSE: Duration = Duration::from_millis(600);

#[repr(align(4096))]
struct Block([u8; 4096]);

/// The time that all tasks have run, by the end of a pause.
fn busy_ns() -> u64 {
    thread::sleep(PAUSE);
    let statistics = fs::read_to_string("/proc/schedstat").unwrap();
    let cpu = statistics.lines().find(|line| line.starts_with("cpu0 ")).unwrap();
    cpu.split(' ').nth(7).unwrap().parse().unwrap()
}

fn measure(count: u64, mut run: impl FnMut(u64) -> io::Result<()>) -> io::Result<()> {
    let (mut cheapest, mut before) = ([u64::MAX; 2], busy_ns());
    for index in [0, 1].repeat(ROUNDS) {
        run([SHORT_RUN, SHORT_RUN + count][index])?;
        let after = busy_ns();
        (cheapest[index], before) = (cheapest[index].min(after - before), after);
    }
    println!("{}", (cheapest[1] - cheapest[0]) / count);
    Ok(())
}

/// Two threads pass a byte back and forth.
fn switch(count: u64) -> io::Result<()> {
    let ((mut there, mut to_there), (mut back, mut to_back)) = (io::pipe()?, io::pipe()?);
    thread::spawn(move || {
        while there.read_exact(&mut [0]).and_then(|()| to_back.write_all(&[0])).is_ok() {}
    });
    (0..count / 2)
        .try_for_each(|_| to_there.write_all(&[0]).and_then(|()| back.read_exact(&mut [0])))
}

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().collect();
    let (count, mode) =
        (arguments[2].parse().unwrap(), arguments.get(3).map_or("", String::as_str));
    if arguments[1] == "-" {
        return measure(count, switch);
    }
    let (syncs, flags) = (mode == "fsync", if mode == "direct" { libc::O_DIRECT } else { 0 });
    let writes = syncs || mode == "write";
    let file = File::options().read(true).write(writes).custom_flags(flags).open(&arguments[1])?;
    let (mut block, blocks) = (Block([0; 4096]), file.metadata()?.len() / 4096);
    measure(count, |calls| {
        (0..calls).map(|index| index * 97 % blocks * 4096).try_for_each(|offset| {
            if !writes {
                return file.read_exact_at(&mut block.0, offset);
            }
            file.write_all_at(&block.0, offset)?;
            if syncs { file.sync_all() } else { Ok(()) }
        })
    })?;
    // What is left to write back must not count for the next measurement.
    if writes { file.sync_all() } else { Ok(()) }
}
