//! The functions of newer kernels that the programs use where the verifier accepts them.

use crate::{btf::Types, features, relocation::bind};
use aya_obj::generated::bpf_insn;
use iotracer_common::abi::relocation::{CAST, SESSION_COOKIE, SESSION_IS_RETURN};

/// What it takes to read memory through `bpf_rdonly_cast`: two ids in the kernel's BTF.
#[derive(Clone, Copy)]
pub(crate) struct Cast {
    function: u32,
    /// A structure that begins with a 64-bit number.
    pub structure: u32,
}

/// What it takes to attach one program to both a function's entry and its return.
#[derive(Clone, Copy)]
pub(crate) struct Sessions {
    is_return: u32,
    cookie: u32,
    /// `BPF_TRACE_FSESSION`.
    pub attach_type: u32,
}

impl Cast {
    pub(crate) fn find(types: &Types) -> Option<Self> {
        let function = types.function_id("bpf_rdonly_cast")?;
        let cast = Self { function, structure: types.structure_id("timespec64")? };
        features::can_cast(cast).then_some(cast)
    }

    pub(crate) fn bind(self, code: &mut [bpf_insn]) {
        bind(code, CAST, self.function);
    }
}

impl Sessions {
    pub(crate) fn find(types: &Types) -> Option<Self> {
        let sessions = Self {
            is_return: types.function_id("bpf_session_is_return")?,
            cookie: types.function_id("bpf_session_cookie")?,
            attach_type: types.look_up("BPF_TRACE_FSESSION")?.value.try_into().ok()?,
        };
        features::has_sessions(sessions, types.function_id("submit_bio")?).then_some(sessions)
    }

    pub(crate) fn bind(self, code: &mut [bpf_insn]) {
        bind(code, SESSION_IS_RETURN, self.is_return);
        bind(code, SESSION_COOKIE, self.cookie);
    }
}
