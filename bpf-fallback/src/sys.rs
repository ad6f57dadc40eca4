//! The `bpf` system call.
//!
//! aya's own loader cannot attach to a function in a kernel module, which is what filesystems are,
//! nor load one program for several functions.

use aya_obj::{
    Function,
    generated::{
        bpf_attach_type, bpf_attr, bpf_btf_info, bpf_cmd, bpf_insn, bpf_prog_info, bpf_prog_type,
        perf_event_attr,
    },
};
use std::{
    ffi::CStr,
    io, mem,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

/// How to make a map.
#[derive(Clone, Copy)]
pub(crate) struct MapShape {
    pub kind: u32,
    pub key_bytes: u32,
    pub value_bytes: u32,
    pub entries: u32,
    pub flags: u32,
}

/// A map whose keys are `u32` indexes, if it is read or written from here.
pub(crate) struct Map {
    fd: OwnedFd,
    shape: MapShape,
}

/// How to load a program.
#[derive(Clone, Copy, Default)]
pub(crate) struct Purpose<'a> {
    pub kind: u32,
    pub attach_type: u32,
    /// The BTF id of what it will be attached to.
    pub target: u32,
    /// The BTF of the module that has the target.
    pub module: Option<BorrowedFd<'a>>,
}

impl Purpose<'_> {
    /// For a program that is attached to nothing, and run on request.
    pub(crate) fn runnable() -> Self {
        Self { kind: bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT as u32, ..Self::default() }
    }

    /// For a program at a function or a tracepoint of the core kernel.
    pub(crate) fn tracing(attach_type: u32, target: u32) -> Self {
        Self {
            kind: bpf_prog_type::BPF_PROG_TYPE_TRACING as u32,
            attach_type,
            target,
            module: None,
        }
    }
}

/// A program that the kernel would not load, and the verifier's account of why.
pub(crate) struct Refusal {
    pub error: io::Error,
    pub log: String,
}

fn attributes() -> bpf_attr {
    // SAFETY: It is all integers.
    unsafe { mem::zeroed() }
}

fn number(fd: BorrowedFd<'_>) -> u32 {
    fd.as_raw_fd().cast_unsigned()
}

fn short_name(name: &str) -> [libc::c_char; 16] {
    let mut short = [0; 16];
    for (to, from) in short.iter_mut().zip(name.bytes().take(15)) {
        *to = from.to_ascii_lowercase() as libc::c_char;
    }
    short
}

/// # Safety
///
/// The addresses in `attributes` must be of what `command` reads or writes there.
unsafe fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<i32> {
    let size = size_of::<bpf_attr>();
    // SAFETY: The union has that size, and the caller vouches for the addresses in it.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw mut *attributes, size) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
///
/// As for [`bpf`], and `command` must return a new file descriptor.
unsafe fn open(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: The caller vouches for the addresses, and that nobody else owns the descriptor.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// # Safety
///
/// `T` must be the `info` structure of this kind of object, and its addresses valid.
unsafe fn describe<T>(object: BorrowedFd<'_>, info: &mut T) -> io::Result<()> {
    let mut attributes = attributes();
    attributes.info.bpf_fd = number(object);
    attributes.info.info_len = size_of::<T>() as u32;
    attributes.info.info = &raw mut *info as u64;
    // SAFETY: The kernel writes at most `info_len` bytes, and the caller vouches for the addresses
    // in them.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attributes) }.map(drop)
}

impl Map {
    pub(crate) fn new(name: &str, shape: MapShape) -> io::Result<Self> {
        let mut attributes = attributes();
        attributes.__bindgen_anon_1.map_type = shape.kind;
        attributes.__bindgen_anon_1.key_size = shape.key_bytes;
        attributes.__bindgen_anon_1.value_size = shape.value_bytes;
        attributes.__bindgen_anon_1.max_entries = shape.entries;
        attributes.__bindgen_anon_1.map_flags = shape.flags;
        attributes.__bindgen_anon_1.map_name = short_name(name);
        // SAFETY: There are no addresses, and it makes a descriptor.
        Ok(Self { fd: unsafe { open(bpf_cmd::BPF_MAP_CREATE, &mut attributes) }?, shape })
    }

    /// # Safety
    ///
    /// `command` must be allowed to do what it does with the `length` bytes at `value`.
    unsafe fn first(&self, command: bpf_cmd, value: *const u8, length: usize) -> io::Result<()> {
        assert_eq!((self.shape.key_bytes, self.shape.value_bytes as usize), (4, length));
        let (mut attributes, key) = (attributes(), 0u32);
        attributes.__bindgen_anon_2.map_fd = number(self.as_fd());
        attributes.__bindgen_anon_2.key = &raw const key as u64;
        attributes.__bindgen_anon_2.__bindgen_anon_1.value = value as u64;
        // SAFETY: The key and the value have the map's sizes.
        unsafe { bpf(command, &mut attributes) }.map(drop)
    }

    /// Reads the first value.
    pub(crate) fn read(&self, value: &mut [u8]) -> io::Result<()> {
        // SAFETY: The command writes the value.
        unsafe { self.first(bpf_cmd::BPF_MAP_LOOKUP_ELEM, value.as_mut_ptr(), value.len()) }
    }

    /// Writes the first value.
    pub(crate) fn write(&self, value: &[u8]) -> io::Result<()> {
        // SAFETY: The command only reads the value.
        unsafe { self.first(bpf_cmd::BPF_MAP_UPDATE_ELEM, value.as_ptr(), value.len()) }
    }

    /// Lets the verifier take the contents for constants.
    pub(crate) fn freeze(&self) -> io::Result<()> {
        let mut attributes = attributes();
        attributes.__bindgen_anon_2.map_fd = number(self.as_fd());
        // SAFETY: There are no addresses.
        unsafe { bpf(bpf_cmd::BPF_MAP_FREEZE, &mut attributes) }.map(drop)
    }
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

pub(crate) fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attributes = attributes();
    attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
    // SAFETY: It reads so many bytes, and makes a descriptor.
    unsafe { open(bpf_cmd::BPF_BTF_LOAD, &mut attributes) }
}

/// The kernel's own copy of a module's BTF.
pub(crate) fn module_btf(module: &str) -> io::Result<OwnedFd> {
    let mut id = 0;
    loop {
        let mut next = attributes();
        next.__bindgen_anon_6.__bindgen_anon_1.start_id = id;
        // SAFETY: There are no addresses, and the command fills in this member.
        id = unsafe {
            bpf(bpf_cmd::BPF_BTF_GET_NEXT_ID, &mut next)?;
            next.__bindgen_anon_6.next_id
        };
        let mut by_id = attributes();
        by_id.__bindgen_anon_6.__bindgen_anon_1.btf_id = id;
        // SAFETY: There are no addresses, and it makes a descriptor.
        let Ok(btf) = (unsafe { open(bpf_cmd::BPF_BTF_GET_FD_BY_ID, &mut by_id) }) else {
            continue;
        };
        let mut name = [0u8; 64];
        // SAFETY: It is all integers.
        let mut info: bpf_btf_info = unsafe { mem::zeroed() };
        (info.name, info.name_len) = (name.as_mut_ptr() as u64, name.len() as u32);
        // SAFETY: This is the structure for BTF, and the name has that length.
        unsafe { describe(btf.as_fd(), &mut info) }?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        if info.kernel_btf != 0 && name.to_bytes() == module.as_bytes() {
            return Ok(btf);
        }
    }
}

/// Loads a function whose maps and calls have been relocated. `btf` describes its parts.
pub(crate) fn load(
    function: &Function,
    btf: BorrowedFd<'_>,
    purpose: Purpose<'_>,
) -> Result<OwnedFd, Refusal> {
    load_instructions(&function.instructions, Some((function, btf)), purpose)
}

/// Has the verifier check the instructions of a program that is never run.
pub(crate) fn verify(instructions: &[bpf_insn], purpose: Purpose<'_>) -> Result<(), Refusal> {
    load_instructions(instructions, None, purpose).map(drop)
}

fn load_instructions(
    instructions: &[bpf_insn],
    source: Option<(&Function, BorrowedFd<'_>)>,
    purpose: Purpose<'_>,
) -> Result<OwnedFd, Refusal> {
    let parts = source.map_or(Vec::new(), |(function, _)| function.func_info.func_info_bytes());
    let attempt = |log: &mut [u8]| {
        let mut attributes = attributes();
        // SAFETY: Any member of the union may be all zeroes.
        let load = unsafe { &mut attributes.__bindgen_anon_3 };
        load.prog_type = purpose.kind;
        load.expected_attach_type = purpose.attach_type;
        load.attach_btf_id = purpose.target;
        load.__bindgen_anon_1.attach_btf_obj_fd = purpose.module.map_or(0, number);
        load.license = c"GPL".as_ptr() as u64;
        load.insns = instructions.as_ptr() as u64;
        load.insn_cnt = instructions.len() as u32;
        if let Some((function, btf)) = source {
            load.prog_name = short_name(&function.name);
            load.prog_btf_fd = number(btf);
            load.func_info = parts.as_ptr() as u64;
            load.func_info_rec_size = function.func_info_rec_size as u32;
            load.func_info_cnt = function.func_info.len() as u32;
        }
        if !log.is_empty() {
            (load.log_level, load.log_size) = (1, log.len() as u32);
            load.log_buf = log.as_mut_ptr() as u64;
        }
        loop {
            // SAFETY: Each address goes with the length of what is there, and it makes a descriptor.
            match unsafe { open(bpf_cmd::BPF_PROG_LOAD, &mut attributes) } {
                // The verifier gives up when a signal is pending.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    };
    attempt(&mut []).or_else(|error| {
        // The allocator may keep this, and the tiny programs that ask for features are always refused.
        let mut log = vec![0; if source.is_some() { 16 << 20 } else { 16 << 10 }];
        attempt(&mut log).map_err(|_| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
            Refusal { error, log: log.to_string_lossy().into_owned() }
        })
    })
}

/// Attaches a program to the target that it was loaded for, until the result is closed.
pub(crate) fn attach(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut attributes = attributes();
    attributes.raw_tracepoint.prog_fd = number(program);
    // SAFETY: There are no addresses, and it makes a descriptor.
    unsafe { open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attributes) }
}

/// Puts a probe into a file, for every process. One that is only some processes' would not pass to
/// their children.
pub(crate) fn open_uprobe(
    source: u32,
    config: u64,
    path: &CStr,
    offset: u64,
) -> io::Result<OwnedFd> {
    const PERF_FLAG_FD_CLOEXEC: libc::c_ulong = 8;
    // SAFETY: It is all integers.
    let mut event: perf_event_attr = unsafe { mem::zeroed() };
    (event.type_, event.size, event.config) = (source, size_of_val(&event) as u32, config);
    event.__bindgen_anon_3.config1 = path.as_ptr() as u64;
    event.__bindgen_anon_4.config2 = offset;
    // SAFETY: It reads the structure and the path, and makes a descriptor.
    unsafe {
        match libc::syscall(
            libc::SYS_perf_event_open,
            &raw const event,
            -1,
            0,
            -1,
            PERF_FLAG_FD_CLOEXEC,
        ) {
            ..0 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}

/// Attaches a program to a probe, which then lasts until the result is closed.
pub(crate) fn attach_to_event(
    program: BorrowedFd<'_>,
    event: BorrowedFd<'_>,
    cookie: u64,
) -> io::Result<OwnedFd> {
    let mut attributes = attributes();
    attributes.link_create.__bindgen_anon_1.prog_fd = number(program);
    attributes.link_create.__bindgen_anon_2.target_fd = number(event);
    attributes.link_create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
    attributes.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    // SAFETY: There are no addresses, and it makes a descriptor.
    unsafe { open(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
}

/// Puts probes into a file, for every process, and attaches a program to them all. Each is an offset
/// and a cookie. They last until the result is closed, and then go together.
pub(crate) fn attach_to_uprobes(
    program: BorrowedFd<'_>,
    path: &CStr,
    probes: &[(u64, u64)],
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = probes.iter().copied().unzip();
    let mut attributes = attributes();
    attributes.link_create.__bindgen_anon_1.prog_fd = number(program);
    attributes.link_create.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.path = path.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.offsets = offsets.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.cookies = cookies.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.cnt = probes.len() as u32;
    // SAFETY: It reads the path and so many words of each array, and makes a descriptor.
    unsafe { open(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
}

/// Runs a program once, in this thread.
pub(crate) fn run(program: BorrowedFd<'_>, arguments: &[u64]) -> io::Result<()> {
    let mut attributes = attributes();
    attributes.test.prog_fd = number(program);
    attributes.test.ctx_in = arguments.as_ptr() as u64;
    attributes.test.ctx_size_in = size_of_val(arguments) as u32;
    // SAFETY: It reads so many bytes.
    unsafe { bpf(bpf_cmd::BPF_PROG_TEST_RUN, &mut attributes) }.map(drop)
}

/// How often a program was not run because it was running on that CPU already.
pub(crate) fn recursion_misses(program: BorrowedFd<'_>) -> io::Result<u64> {
    // SAFETY: It is all integers.
    let mut info: bpf_prog_info = unsafe { mem::zeroed() };
    // SAFETY: This is the structure for programs, and it asks for no arrays.
    unsafe { describe(program, &mut info) }?;
    Ok(info.recursion_misses)
}
