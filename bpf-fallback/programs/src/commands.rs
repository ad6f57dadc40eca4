// SPDX-License-Identifier: GPL-2.0-or-later

//! The programs that the loader runs itself. They are attached to nothing, and answer in a map.

use crate::{
    kernel::{BPF, Context},
    spares::SPARES,
};
use aya_ebpf::{
    EbpfContext,
    helpers::generated::bpf_snprintf,
    macros::{map, raw_tracepoint},
    maps::Array,
    programs::RawTracePointContext,
};
use iotracer_common::{
    abi::{Command, RawCommand},
    hooks::{Arguments, Memory, commands, types::Task},
};

type Answer = [u64; 32];

#[map]
static ANSWER: Array<Answer> = Array::with_max_entries(1, 0);

#[inline(always)]
fn answer(value: u64) {
    if let Some(answer) = ANSWER.get_ptr_mut(0) {
        // SAFETY: The pointer is to the map's value.
        unsafe { (*answer)[0] = value };
    }
}

#[inline(always)]
fn argument(context: &RawTracePointContext, index: usize) -> u64 {
    Context(context.as_ptr()).word(index)
}

/// Takes a [`RawCommand`].
#[raw_tracepoint]
fn run_command(context: RawTracePointContext) {
    let [opcode, subject, value] =
        [argument(&context, 0), argument(&context, 1), argument(&context, 2)];
    if let Some(command) = Command::decode(RawCommand { opcode, subject, value }) {
        answer(commands::run(BPF, command));
    }
}

/// Takes the spares' mode, and answers with how many skips they have covered.
#[raw_tracepoint]
fn switch_spares(context: RawTracePointContext) {
    answer(SPARES.switch(argument(&context, 0)));
}

/// Answers with the word at an address, or for 0 with the address of the running task.
#[raw_tracepoint]
fn probe_read(context: RawTracePointContext) {
    answer(match argument(&context, 0) {
        0 => BPF.address::<Task>(BPF.current()).address(),
        address => BPF.probe_read(address, 8),
    });
}

/// Answers with the name of the function at an address, followed by ` [module]` if it is in one.
#[raw_tracepoint]
fn name_function(context: RawTracePointContext) {
    static FORMAT: [u8; 4] = *b"%ps\0";
    let mut address = argument(&context, 0);
    if let Some(answer) = ANSWER.get_ptr_mut(0) {
        let size = size_of::<Answer>() as u32;
        // SAFETY: The answer has that size, and the format takes one word.
        unsafe { bpf_snprintf(answer.cast(), size, FORMAT.as_ptr().cast(), &raw mut address, 8) };
    }
}
