//! Lets the programs read memory through `bpf_rdonly_cast`, where the kernel has that.
//!
//! The compiler cannot name a function of the kernel, so the programs' `probe_read.rs` calls a helper
//! that does not exist, in a branch that is dead unless they are given a type to cast to.

use crate::{
    btf::Types,
    features::{self, CALL},
};
use aya_obj::{
    Object,
    generated::{BPF_PSEUDO_KFUNC_CALL, bpf_insn},
};

/// The helper that stands for the cast.
pub(crate) const PLACEHOLDER: i32 = i32::MAX;

/// What a program needs to cast with: two ids in the kernel's BTF.
#[derive(Clone, Copy)]
pub(crate) struct Cast {
    function: u32,
    /// A structure that begins with a 64-bit number.
    pub structure: u32,
}

impl Cast {
    /// None unless the verifier accepts it.
    pub(crate) fn find(types: &Types) -> Option<Self> {
        let function = types.function_id("bpf_rdonly_cast")?;
        let cast = Self { function, structure: types.structure_id("timespec64")? };
        features::can_cast(cast).then_some(cast)
    }

    /// Makes a call instruction one of the cast.
    pub(crate) fn bind(self, mut call: bpf_insn) -> bpf_insn {
        call.set_src_reg(BPF_PSEUDO_KFUNC_CALL as u8);
        bpf_insn { imm: self.function.cast_signed(), ..call }
    }

    /// Puts the cast in the place of every [`PLACEHOLDER`].
    pub(crate) fn patch(self, object: &mut Object) {
        let all = object.functions.values_mut().flat_map(|function| &mut function.instructions);
        for call in all.filter(|it| (it.code, it.src_reg(), it.imm) == (CALL, 0, PLACEHOLDER)) {
            *call = self.bind(*call);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_of_read_gets_the_cast_and_nothing_else_changes() {
        let before = crate::programs::parse().unwrap();
        let mut after = before.clone();
        Cast { function: 77, structure: 5 }.patch(&mut after);
        let words = |it: &bpf_insn| (it.code, it.src_reg(), it.off, it.imm);
        let mut changed = Vec::new();
        for (key, function) in &after.functions {
            let pairs = before.functions[key].instructions.iter().zip(&function.instructions);
            for (_, new) in pairs.filter(|(old, new)| words(old) != words(new)) {
                assert_eq!(words(new), (CALL, 2, 0, 77));
                changed.push(function.name.as_str());
            }
        }
        changed.sort_unstable();
        assert_eq!(changed, ["read_u16", "read_u32", "read_u64", "read_u8"]);
    }
}
