//! What the running kernel's BTF says of its structures and functions.

use crate::{prototypes, sys};
use anyhow::{Context, Result, anyhow};
use btf_rs::{Backend, Btf, BtfType, Struct, Type};
use iotracer_common::hooks::{
    layout::{self, Definition},
    probes::{Attach, ProbePoint},
};
use nix::sys::memfd::{MFdFlags, memfd_create};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{
    cell::OnceCell,
    collections::hash_map::Entry,
    fs::{self, File},
    hash::BuildHasher,
    io::{self, Write},
    ops::Deref,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    sync::{Arc, LazyLock},
};

pub(crate) const DIRECTORY: &str = "/sys/kernel/btf";

/// The BTF of the kernel, and of the modules that have been asked about.
pub(crate) struct Types {
    kernel: &'static Vmlinux,
    enumerators: OnceCell<FxHashMap<String, u64>>,
    modules: FxHashMap<String, (Btf, Arc<OwnedFd>)>,
}

/// Something that a program can be attached to.
pub(crate) struct Target {
    pub id: u32,
    /// The BTF of the module that has it.
    pub module: Option<Arc<OwnedFd>>,
}

/// The core kernel's BTF. It is mapped, since parsed it would take 60 MiB for as long as a monitor runs.
struct Vmlinux {
    btf: Btf,
    /// The hash of each named type's name, with its id, in order.
    index: Vec<(u32, u32)>,
}

fn hash(name: &str) -> u32 {
    FxBuildHasher.hash_one(name) as u32
}

fn read(name: &str) -> io::Result<Vec<u8>> {
    fs::read(Path::new(DIRECTORY).join(name))
}

impl Vmlinux {
    fn open() -> Result<Self> {
        // Older kernels do not let the file itself be mapped.
        let mut copy = File::from(memfd_create("btf", MFdFlags::MFD_CLOEXEC)?);
        copy.write_all(&read("vmlinux")?)?;
        let btf = Btf::from_file_with_backend(
            format!("/proc/self/fd/{}", copy.as_raw_fd()),
            Backend::Mmap,
        )?;
        let types = (1..).map_while(|id| Some((btf.resolve_type_by_id(id).ok()?, id)));
        let wanted = types
            .filter(|(it, _)| matches!(it, Type::Struct(_) | Type::Func(_) | Type::Typedef(_)));
        let entry = |(found, id): (Type, _)| {
            Some((hash(&btf.resolve_name(found.as_btf_type()?).ok()?), id))
        };
        let mut index: Vec<_> = wanted.filter_map(entry).collect();
        index.sort_unstable();
        Ok(Self { btf, index })
    }

    /// The structures, functions and type definitions of a name, in order of their ids.
    fn named(&self, name: &str) -> impl Iterator<Item = (u32, Type)> {
        let wanted = hash(name);
        let entries = self.index[self.index.partition_point(|entry| entry.0 < wanted)..].iter();
        entries.take_while(move |entry| entry.0 == wanted).filter_map(move |&(_, id)| {
            let found = self.btf.resolve_type_by_id(id).ok()?;
            (self.btf.resolve_name(found.as_btf_type()?).ok()? == name).then_some((id, found))
        })
    }
}

impl Deref for Vmlinux {
    type Target = Btf;

    fn deref(&self) -> &Btf {
        &self.btf
    }
}

impl Types {
    pub(crate) fn new() -> Result<Self> {
        // It is slow to read and never changes.
        static KERNEL: LazyLock<Result<Vmlinux, String>> =
            LazyLock::new(|| Vmlinux::open().map_err(|error| error.to_string()));
        let kernel = KERNEL
            .as_ref()
            .map_err(|error| anyhow!("cannot read the kernel's BTF in {DIRECTORY}: {error}"))?;
        Ok(Self { kernel, enumerators: OnceCell::new(), modules: FxHashMap::default() })
    }

    /// Looks up a name of the kind that [`layout`] has.
    pub(crate) fn look_up(&self, name: &str) -> Option<Definition> {
        let mut path = name.split('.');
        let Some(mut structure) = self.structure(path.next()?) else {
            return Some(Definition { value: *self.enumerators().get(name)?, bytes: 4 });
        };
        if !name.contains('.') {
            return Some(Definition { value: structure.size() as u64, bytes: 0 });
        }
        let mut found = Definition { value: 0, bytes: 0 };
        for name in path {
            let (offset, member) = self.member(&structure, name)?;
            found = Definition { value: found.value + offset, bytes: self.size(&member)? };
            if let Type::Struct(inner) | Type::Union(inner) = member {
                structure = inner;
            }
        }
        Some(found)
    }

    /// The offset of the first of some alternatives that the kernel has.
    pub(crate) fn offset(&self, names: &str) -> Result<u64> {
        layout::find(names, 0, &mut |name| self.look_up(name)).ok_or_else(|| missing(names))
    }

    /// The id of a function of the core kernel.
    pub(crate) fn function_id(&self, name: &str) -> Option<u32> {
        self.kernel.named(name).find(|it| matches!(it.1, Type::Func(_))).map(|it| it.0)
    }

    /// The id of a structure of the core kernel.
    pub(crate) fn structure_id(&self, name: &str) -> Option<u32> {
        self.kernel.named(name).find(|it| matches!(it.1, Type::Struct(_))).map(|it| it.0)
    }

    fn structure(&self, name: &str) -> Option<Struct> {
        self.kernel.named(name).find_map(|(_, found)| match found {
            Type::Struct(structure) => Some(structure),
            _ => None,
        })
    }

    /// A member's offset and type, even if it is inside members that have no name.
    fn member(&self, structure: &Struct, name: &str) -> Option<(u64, Type)> {
        structure.members.iter().find_map(|member| {
            let own = self.kernel.resolve_name(member).unwrap_or_default();
            if !(own == name || own.is_empty()) || member.bitfield_size().is_some_and(|n| n != 0) {
                return None;
            }
            let offset = u64::from(member.bit_offset() / 8);
            match self.plain(member)? {
                found if own == name => Some((offset, found)),
                Type::Struct(inner) | Type::Union(inner) => {
                    self.member(&inner, name).map(|(within, found)| (offset + within, found))
                }
                _ => None,
            }
        })
    }

    /// The type that `user` refers to, without its aliases and qualifiers.
    fn plain(&self, user: &impl BtfType) -> Option<Type> {
        self.kernel.chained_type_iter(user).find(|found| !prototypes::is_alias(found))
    }

    fn size(&self, of: &Type) -> Option<u64> {
        Some(match of {
            Type::Int(int) => int.size() as u64,
            Type::Ptr(_) => 8,
            Type::Enum(listed) => listed.size() as u64,
            Type::Struct(structure) | Type::Union(structure) => structure.size() as u64,
            Type::Array(array) => array.len() as u64 * self.size(&self.plain(array)?)?,
            _ => return None,
        })
    }

    fn enumerators(&self) -> &FxHashMap<String, u64> {
        self.enumerators.get_or_init(|| {
            let types = (1..).map_while(|id| self.kernel.resolve_type_by_id(id).ok());
            let members = types.flat_map(|found| match found {
                Type::Enum(listed) => listed.members,
                _ => Vec::new(),
            });
            members
                .filter_map(|m| Some((self.kernel.resolve_name(&m).ok()?, m.val().into())))
                .collect()
        })
    }

    /// A tracepoint, or a function in the core kernel or else in `module` if that is loaded. Fails if
    /// its prototype is not what `point` relies on.
    pub(crate) fn target(
        &mut self,
        point: &ProbePoint,
        module: &str,
        name: &str,
    ) -> Result<Option<Target>> {
        let kernel = self.kernel;
        let (btf, fd) = if module.is_empty() || !is_loaded(module) {
            (&kernel.btf, None)
        } else {
            self.module(module).map(|(btf, fd)| (btf, Some(fd.clone())))?
        };
        let is_tracepoint = point.attach == Attach::Tracepoint;
        let symbol = if is_tracepoint { format!("btf_trace_{name}") } else { name.into() };
        let own =
            btf.split().and_then(|own| own.resolve_ids_by_name(&symbol).ok()).unwrap_or_default();
        let own = own.into_iter().filter_map(|id| Some((id, btf.resolve_type_by_id(id).ok()?)));
        let is_wanted = |found: &Type| match found {
            Type::Typedef(_) => is_tracepoint,
            other => !is_tracepoint && matches!(other, Type::Func(_)),
        };
        // The last is the module's own, if the core kernel has one of that name too.
        let ids = kernel.named(&symbol).chain(own).filter(|it| is_wanted(&it.1)).map(|it| it.0);
        let Some(id) = ids.max() else { return Ok(None) };
        prototypes::check(btf, id, name, point)?;
        Ok(Some(Target { id, module: fd.filter(|_| kernel.resolve_type_by_id(id).is_err()) }))
    }

    fn module(&mut self, module: &str) -> Result<&(Btf, Arc<OwnedFd>)> {
        Ok(match self.modules.entry(module.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let failure = || format!("the kernel has no BTF for its {module} module");
                // Given the file itself, the parser would make a system call for each type.
                let bytes = read(module).with_context(failure)?;
                let btf = Btf::from_split_bytes(&bytes, self.kernel).with_context(failure)?;
                place.insert((btf, sys::module_btf(module).with_context(failure)?.into()))
            }
        })
    }
}

/// Whether `module` is loaded, and not built in.
pub(crate) fn is_loaded(module: &str) -> bool {
    let state = fs::read(Path::new("/sys/module").join(module).join("initstate"));
    state.is_ok_and(|state| state.starts_with(b"live"))
}

pub(crate) fn missing_target(point: &ProbePoint, name: &str) -> anyhow::Error {
    match point.attach {
        Attach::Tracepoint => anyhow!("this kernel is not supported: it has no tracepoint {name}"),
        _ => anyhow!("this kernel is not supported: its BTF has no function {name}"),
    }
}

pub(crate) fn missing(names: &str) -> anyhow::Error {
    let name = names.split(['|', '+']).next().unwrap_or(names);
    anyhow!("this kernel is not supported: its BTF has no `{name}` of the size that is expected")
}
