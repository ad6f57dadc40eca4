//! Completes the instructions in which the programs have [placeholders](relocation).

use anyhow::{Context, Result};
use aya_obj::generated::{BPF_PSEUDO_KFUNC_CALL, bpf_insn};
use iotracer_common::abi::relocation::{IMMEDIATE, INDICES, OFFSET};

use crate::features::CALL;

/// The opcode of a 64-bit immediate, whose high half is in the next instruction.
const LOAD_IMMEDIATE: u8 = 0x18;
/// The opcode of a load from memory, and the bits in it that give the size.
const LOAD: u8 = 0x61;
const SIZE_BITS: u8 = 0x18;

/// Puts in the numbers that `value` knows, by their indices.
pub(crate) fn fill_in(code: &mut [bpf_insn], value: impl Fn(usize) -> Option<u64>) -> Result<()> {
    let value =
        |index: u64| usize::try_from(index).ok().filter(|&it| it < INDICES).and_then(&value);
    for at in 0..code.len() {
        match &mut code[at..] {
            [low, high, ..] if (low.code, low.src_reg()) == (LOAD_IMMEDIATE, 0) => {
                let halves = [low.imm, high.imm].map(|half| u64::from(half.cast_unsigned()));
                if let Some(value) = value((halves[0] | halves[1] << 32).wrapping_sub(IMMEDIATE)) {
                    (low.imm, high.imm) = (value as i32, (value >> 32) as i32);
                }
            }
            [load, ..] if load.code & !SIZE_BITS == LOAD => {
                if let Some(offset) = value(load.off.wrapping_sub(OFFSET).cast_unsigned().into()) {
                    load.off = offset.try_into().context("a kernel structure is too large")?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Makes each call of the helper `placeholder` one of the kernel's function with that BTF id.
pub(crate) fn bind(code: &mut [bpf_insn], placeholder: i32, function: u32) {
    for call in
        code.iter_mut().filter(|it| (it.code, it.src_reg(), it.imm) == (CALL, 0, placeholder))
    {
        call.set_src_reg(BPF_PSEUDO_KFUNC_CALL as u8);
        call.imm = function.cast_signed();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::programs::parse;
    use iotracer_common::{
        abi::relocation::{CAST, CAST_TYPE, ROLE},
        hooks::layout::{self as f, Constant, Layout},
    };
    use std::{cell::RefCell, collections::BTreeSet};

    fn function(name: &str) -> Vec<bpf_insn> {
        parse().unwrap().functions.into_values().find(|it| it.name == name).unwrap().instructions
    }

    fn indices(code: &mut [bpf_insn]) -> BTreeSet<usize> {
        let asked = RefCell::new(BTreeSet::new());
        fill_in(code, |index| (asked.borrow_mut().insert(index), None).1).unwrap();
        asked.into_inner()
    }

    #[test]
    fn a_function_keeps_only_the_placeholders_that_it_uses() {
        assert_eq!(indices(&mut function("read_u64")), [CAST_TYPE].into());
        for mut function in parse().unwrap().functions.into_values() {
            let all = indices(&mut function.instructions);
            let is_known = |&index| index < Layout::UNKNOWN.0.len() || index >= ROLE;
            assert!(all.iter().all(is_known), "{}: {all:?}", function.name);
        }
    }

    #[test]
    fn offsets_and_whole_words_are_filled_in_and_nothing_else_changes() {
        let (before, mut after) = (function("leave_Write"), function("leave_Write"));
        let known = [(f::KI_POS.offset() as usize, 0x123), (Constant::Salt as usize, 5 << 32 | 7)];
        fill_in(&mut after, |index| known.iter().find(|it| it.0 == index).map(|it| it.1)).unwrap();
        let changed = before.iter().zip(&after).filter(|(a, b)| (a.off, a.imm) != (b.off, b.imm));
        let changed: BTreeSet<_> = changed.map(|(_, it)| (it.code, it.off, it.imm)).collect();
        assert_eq!(
            changed,
            [(0, 0, 5), (LOAD_IMMEDIATE, 0, 7), (LOAD | SIZE_BITS, 0x123, 0)].into()
        );
        assert!(indices(&mut after).contains(&ROLE));
    }

    #[test]
    fn an_offset_that_no_instruction_can_hold_is_refused() {
        let error = fill_in(&mut function("leave_Write"), |_| Some(1 << 15)).unwrap_err();
        assert_eq!(error.to_string(), "a kernel structure is too large");
    }

    #[test]
    fn each_size_of_read_gets_the_cast_and_nothing_else_does() {
        let mut bound = Vec::new();
        for mut function in parse().unwrap().functions.into_values() {
            bind(&mut function.instructions, CAST, 77);
            let calls = function.instructions.iter().filter(|it| it.code == CALL);
            let casts = calls.filter(|it| (it.src_reg(), it.imm) == (2, 77));
            bound.extend(casts.map(|_| function.name.clone()));
        }
        bound.sort_unstable();
        assert_eq!(bound, ["read_u16", "read_u32", "read_u64", "read_u8"]);
    }
}
