//! Finding the instructions at which a call of an x86-64 function can end.
//!
//! A function is decoded from its first byte to its last, which also finds the code that only a jump
//! table or an exception leads to. So is each cold part or other function that it jumps to. A probe
//! in the middle of an instruction, or in data, would corrupt the program, so code that does not
//! decode consistently gets none.

use anyhow::{Context, Result, ensure};
use iced_x86::{
    Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction, Mnemonic, OpKind, Register,
};
use std::collections::BTreeMap;

/// How many functions and cold parts are followed from one entry.
const MAX_PARTS: usize = 32;

/// A function, or a part of one that the compiler has put elsewhere.
#[derive(Clone, Copy)]
pub(super) struct Code<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

/// A file's machine code.
pub(super) trait Text {
    /// The code that `address` is in, if its bounds are known and it is no stub of the linker's.
    fn code_around(&self, address: u64) -> Option<Code<'_>>;
    /// Whether more than the return address is known to be on the stack there.
    fn has_frame_at(&self, address: u64) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Return,
    /// A jump to the start of code whose exits are known too.
    Jump {
        target: u64,
    },
    /// A jump to code whose exits are not known: through a pointer, or to another library.
    BlindJump,
}

impl Code<'_> {
    fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes.len() as u64
    }

    /// Its instructions, if it is nothing else and one of them is at `entry`.
    fn decode(&self, entry: u64) -> Result<Vec<Instruction>> {
        let decoder = Decoder::with_ip(64, self.bytes, self.start, DecoderOptions::NONE);
        let instructions: Vec<_> = decoder.into_iter().collect();
        // Old C libraries jump over a `lock` prefix while there is only one thread.
        let is_boundary =
            |address: u64| match instructions.binary_search_by_key(&address, Instruction::ip) {
                Ok(_) => true,
                Err(next) => instructions[..next]
                    .last()
                    .is_some_and(|last| last.has_lock_prefix() && last.ip() + 1 == address),
            };
        ensure!(is_boundary(entry), "it begins in the middle of an instruction");
        for instruction in &instructions {
            let at = instruction.ip();
            ensure!(!instruction.is_invalid(), "there is no valid instruction at {at:#x}");
            let target = branch_target(instruction).filter(|&target| self.contains(target));
            ensure!(
                target.is_none_or(is_boundary),
                "the jump at {at:#x} leads into an instruction"
            );
            let operand =
                instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address());
            ensure!(
                operand.is_none_or(|operand| operand == self.start || !self.contains(operand)),
                "the instruction at {at:#x} refers to what may be data among the code"
            );
        }
        Ok(instructions)
    }
}

fn branch_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

/// Whether an indirect jump is a `switch`'s: it is exempt from branch tracking, or its target is the
/// sum of a table's address and one of its entries.
fn is_switch(jump: &Instruction, before: &[Instruction]) -> bool {
    let is_sum = |add: &Instruction| {
        add.mnemonic() == Mnemonic::Add
            && jump.op0_kind() == OpKind::Register
            && (add.op0_register(), add.op1_kind()) == (jump.op0_register(), OpKind::Register)
    };
    jump.segment_prefix() == Register::DS || before.last().is_some_and(is_sum)
}

/// The kernel refuses to probe some instructions, and some kernels take a vector one for a jump.
fn can_probe(instruction: &Instruction) -> bool {
    instruction.encoding() == EncodingKind::Legacy
        && !instruction.has_lock_prefix()
        && matches!(instruction.segment_prefix(), Register::None | Register::FS | Register::GS)
}

/// The exits of the function at `entry`, by address.
pub(super) fn find(text: &impl Text, entry: u64) -> Result<BTreeMap<u64, Exit>> {
    let code =
        text.code_around(entry).context("neither a symbol nor an unwind table gives its size")?;
    let instructions = code.decode(entry)?;
    ensure!(
        instructions.iter().any(|first| first.ip() == entry && can_probe(first)),
        "the kernel cannot probe its first instruction"
    );
    let (mut exits, mut seen, mut parts) = (BTreeMap::new(), vec![code], vec![instructions]);
    while let Some(instructions) = parts.pop() {
        // Returns the start of the code that `target` is in, if its exits will be found.
        let mut follow = |target: u64| {
            if let Some(code) = seen.iter().find(|code| code.contains(target)) {
                return Some(code.start);
            }
            let code = text.code_around(target).filter(|_| seen.len() < MAX_PARTS)?;
            parts.push(code.decode(target).ok()?);
            seen.push(code);
            Some(code.start)
        };
        for (index, instruction) in instructions.iter().enumerate() {
            let at = instruction.ip();
            let exit = match instruction.flow_control() {
                FlowControl::Return => Exit::Return,
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                    match branch_target(instruction).and_then(|to| Some((to, follow(to)?))) {
                        Some((target, start)) if target == start || target == entry => {
                            Exit::Jump { target }
                        }
                        Some(_) => continue,
                        None => Exit::BlindJump,
                    }
                }
                FlowControl::IndirectBranch
                    if !is_switch(instruction, &instructions[..index])
                        && !text.has_frame_at(at) =>
                {
                    Exit::BlindJump
                }
                _ => continue,
            };
            ensure!(can_probe(instruction), "the kernel cannot probe its exit at {at:#x}");
            exits.insert(at, exit);
        }
        // Assembly can run on into the next function. A compiler's last call is one that never returns.
        let last = instructions.iter().rfind(|last| last.mnemonic() != Mnemonic::Nop);
        if let (Some(last), Some(end)) = (last, instructions.last().map(Instruction::next_ip))
            && matches!(last.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
            && last.mnemonic() != Mnemonic::Hlt
            && follow(end).is_none()
            && can_probe(last)
        {
            exits.insert(last.ip(), Exit::BlindJump);
        }
    }
    Ok(exits)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Functions at 0x100, 0x200 and so on, none of which has a frame.
    struct Functions<'a>(&'a [&'a [u8]]);

    impl Text for Functions<'_> {
        fn code_around(&self, address: u64) -> Option<Code<'_>> {
            let codes = (1..).zip(self.0).map(|(index, bytes)| Code { start: index << 8, bytes });
            codes.into_iter().find(|code| code.contains(address))
        }

        fn has_frame_at(&self, _: u64) -> bool {
            false
        }
    }

    fn exits(functions: &[&[u8]]) -> Result<Vec<(u64, Exit)>> {
        Ok(find(&Functions(functions), 0x100)?.into_iter().collect())
    }

    #[test]
    fn a_return_byte_in_an_operand_is_no_exit() {
        // mov $0xc3, %eax; ret
        assert_eq!(exits(&[&[0xb8, 0xc3, 0, 0, 0, 0xc3]]).unwrap(), [(0x105, Exit::Return)]);
    }

    #[test]
    fn tail_calls_are_followed_and_calls_are_not() {
        // call 0x300; jmp 0x200
        let first = [0xe8, 0xfb, 1, 0, 0, 0xe9, 0xf6, 0, 0, 0];
        assert_eq!(
            exits(&[&first, &[0x90, 0xc3], &[0xc3]]).unwrap(),
            [(0x105, Exit::Jump { target: 0x200 }), (0x201, Exit::Return)]
        );
    }

    #[test]
    fn a_jump_to_unknown_code_is_blind_and_a_switch_is_not() {
        // jmp *%rax; add %rdx, %rax; jmp *%rax; notrack jmp *%rax; jmp 0x200
        let code =
            [0xff, 0xe0, 0x48, 0x01, 0xd0, 0xff, 0xe0, 0x3e, 0xff, 0xe0, 0xe9, 0xf1, 0, 0, 0];
        assert_eq!(exits(&[&code]).unwrap(), [(0x100, Exit::BlindJump), (0x10a, Exit::BlindJump)]);
    }

    #[test]
    fn code_that_may_hide_something_is_refused() {
        let cases: [(&[u8], _); 3] = [
            // jmp 0x103; mov $0xc3, %eax; ret
            (&[0xeb, 1, 0xb8, 0xc3, 0, 0, 0, 0xc3], "into an instruction"),
            // movzbl 0x108(%rip), %eax; ret; .byte 0xc3
            (&[0x0f, 0xb6, 0x05, 1, 0, 0, 0, 0xc3, 0xc3], "data among the code"),
            (&[0xc3, 0xb8, 0xc3], "no valid instruction"),
        ];
        for (code, reason) in cases {
            assert!(exits(&[code]).unwrap_err().to_string().contains(reason), "{reason}");
        }
    }
}
