//! What the running kernel's eBPF lacks, found by giving its verifier tiny programs.
//!
//! A version says little, since distributions backport most of eBPF into older kernels.

use crate::{
    kfuncs::{Cast, Sessions},
    sys::{self, Purpose},
};
use aya_obj::generated::{bpf_func_id, bpf_insn};
use iotracer_common::abi::relocation::{CAST, SESSION_COOKIE};

/// The helpers that the programs call, and that are younger than fentry programs themselves.
const HELPERS: [bpf_func_id; 8] = [
    bpf_func_id::BPF_FUNC_get_current_ancestor_cgroup_id,
    bpf_func_id::BPF_FUNC_get_task_stack,
    bpf_func_id::BPF_FUNC_get_current_task_btf,
    bpf_func_id::BPF_FUNC_snprintf,
    bpf_func_id::BPF_FUNC_get_attach_cookie,
    bpf_func_id::BPF_FUNC_task_pt_regs,
    bpf_func_id::BPF_FUNC_loop,
    bpf_func_id::BPF_FUNC_get_func_ret,
];

// The opcodes, from `Documentation/bpf/standardization/instruction-set.rst`.
pub(crate) const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const ADD_IMMEDIATE: u8 = 0x07;
const MOVE: u8 = 0xbf;
const MOVE_IMMEDIATE: u8 = 0xb7;
const LOAD: u8 = 0x79;
const STORE_IMMEDIATE: u8 = 0x7a;
const ATOMIC: u8 = 0xdb;
/// The immediate that makes an [`ATOMIC`] a compare-and-exchange.
const CMPXCHG: i32 = 0xf1;
const FRAME_POINTER: u8 = 10;

/// An instruction whose source register is `r0`.
fn instruction(code: u8, destination: u8, off: i16, imm: i32) -> bpf_insn {
    let registers = bpf_insn::new_bitfield_1(destination, 0);
    bpf_insn { code, _bitfield_align_1: [], _bitfield_1: registers, off, imm }
}

/// Whether the verifier refuses the instructions, followed by an exit, with those words.
fn is_refused_with(words: &str, instructions: &[bpf_insn]) -> bool {
    let program = [instructions, &[instruction(EXIT, 0, 0, 0)]].concat();
    sys::verify(&program, Purpose::runnable()).is_err_and(|refusal| refusal.log.contains(words))
}

/// The names of what the programs need and this kernel does not have. Without root the
/// verifier says nothing, and nothing is named.
pub(crate) fn missing() -> Vec<String> {
    // A helper that exists is refused too, for its arguments or for the type of the program.
    let is_unknown = |helper: &&bpf_func_id| {
        is_refused_with("invalid func", &[instruction(CALL, 0, 0, **helper as i32)])
    };
    let helpers = HELPERS.iter().filter(is_unknown);
    let helpers = helpers.map(|helper| format!("{helper:?}").replace("BPF_FUNC", "bpf"));
    let cmpxchg = [
        instruction(STORE_IMMEDIATE, FRAME_POINTER, -8, 0),
        instruction(MOVE_IMMEDIATE, 0, 0, 0),
        instruction(ATOMIC, FRAME_POINTER, -8, CMPXCHG),
    ];
    let atomics = is_refused_with("uses reserved fields", &cmpxchg);
    helpers.chain(atomics.then(|| "atomic instructions".into())).collect()
}

/// Whether a program may read memory through a cast. Where the helper for that is forbidden, as it is
/// in lockdown, the cast is not used in its place.
pub(crate) fn can_cast(cast: Cast) -> bool {
    let set = |register, value| instruction(MOVE_IMMEDIATE, register, 0, value);
    let mut take_frame = instruction(MOVE, 1, 0, 0);
    take_frame.set_src_reg(FRAME_POINTER);
    let mut program = [
        take_frame,
        instruction(ADD_IMMEDIATE, 1, 0, -8),
        set(2, 8),
        set(3, 0),
        instruction(CALL, 0, 0, bpf_func_id::BPF_FUNC_probe_read_kernel as i32),
        set(1, 0),
        set(2, cast.structure.cast_signed()),
        instruction(CALL, 0, 0, CAST),
        instruction(LOAD, 0, 0, 0),
        instruction(EXIT, 0, 0, 0),
    ];
    cast.bind(&mut program);
    sys::verify(&program, Purpose::runnable()).is_ok()
}

/// Whether a program can be attached to both ends of the function with that BTF id. Not every
/// architecture can.
pub(crate) fn has_sessions(sessions: Sessions, function: u32) -> bool {
    let mut program = [
        instruction(CALL, 0, 0, SESSION_COOKIE),
        instruction(MOVE_IMMEDIATE, 0, 0, 0),
        instruction(EXIT, 0, 0, 0),
    ];
    sessions.bind(&mut program);
    sys::verify(&program, Purpose::tracing(sessions.attach_type, function)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn the_helpers_are_the_young_ones_that_the_programs_call() {
        let object = crate::programs::parse().unwrap();
        let instructions = object.functions.values().flat_map(|function| &function.instructions);
        let calls = instructions.filter(|it| it.code == CALL && it.src_reg() == 0);
        let last_of_old = bpf_func_id::BPF_FUNC_probe_read_kernel_str as i32;
        let is_young = |&id: &i32| id > last_of_old && id < SESSION_COOKIE;
        let young: BTreeSet<_> = calls.map(|call| call.imm).filter(is_young).collect();
        assert_eq!(young, HELPERS.iter().map(|&helper| helper as i32).collect());
    }
}
