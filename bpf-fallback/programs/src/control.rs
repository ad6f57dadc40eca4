// SPDX-License-Identifier: GPL-2.0-or-later

//! The programs that the loader runs itself. They are attached to nothing, and answer in a map.

use crate::kernel::{Bpf, argument};
use aya_ebpf::{
    helpers::generated::bpf_snprintf,
    macros::{map, raw_tracepoint},
    maps::Array,
    programs::RawTracePointContext,
};
use iotracer_common::hooks::{
    Kernel,
    control::{self, Verb},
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

/// Takes a verb, its subject and its value.
#[raw_tracepoint]
fn ask(context: RawTracePointContext) {
    if let Some(verb) = Verb::numbered(argument(&context, 0)) {
        answer(control::answer(Bpf, verb, argument(&context, 1), argument(&context, 2)));
    }
}

/// Answers with the word at an address, or for 0 with the address of the running task.
#[raw_tracepoint]
fn peek(context: RawTracePointContext) {
    answer(match argument(&context, 0) {
        0 => Bpf.address::<()>(Bpf.task()),
        address => Bpf.peek(address, 8),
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
