//! What the running kernel's BTF says of its structures and functions.

use crate::{prototypes, sys};
use anyhow::{Context, Result, anyhow};
use btf_rs::{Btf, BtfType, Struct, Type};
use iotracer_common::hooks::{
    layout::{self, Definition},
    probes::{Attach, ProbePoint},
};
use rustc_hash::FxHashMap;
use std::{
    cell::OnceCell, collections::hash_map::Entry, fs, os::fd::OwnedFd, path::Path, sync::LazyLock,
};

pub(crate) const DIRECTORY: &str = "/sys/kernel/btf";

/// The BTF of the kernel, and of the modules that have been asked about.
pub(crate) struct Types {
    kernel: &'static Btf,
    enumerators: OnceCell<FxHashMap<String, u64>>,
    modules: FxHashMap<String, (Btf, OwnedFd)>,
}

/// Something that a program can be attached to.
pub(crate) struct Target<'a> {
    pub id: u32,
    /// The BTF of the module that has it.
    pub module: Option<&'a OwnedFd>,
}

/// The BTF of the kernel, or that of a module, which continues `base`.
fn read(name: &str, base: Option<&Btf>) -> Result<Btf> {
    // Given the file itself, the parser makes a system call for each of over 100,000 types.
    let bytes = fs::read(Path::new(DIRECTORY).join(name))?;
    Ok(match base {
        Some(base) => Btf::from_split_bytes(&bytes, base)?,
        None => Btf::from_bytes(&bytes)?,
    })
}

impl Types {
    pub(crate) fn new() -> Result<Self> {
        // It is slow to read and never changes.
        static KERNEL: LazyLock<Result<Btf, String>> =
            LazyLock::new(|| read("vmlinux", None).map_err(|error| error.to_string()));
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

    fn structure(&self, name: &str) -> Option<Struct> {
        self.kernel.resolve_types_by_name(name).ok()?.into_iter().find_map(|found| match found {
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
    ) -> Result<Option<Target<'_>>> {
        let kernel = self.kernel;
        let (btf, fd) = if module.is_empty() || !is_loaded(module) {
            (kernel, None)
        } else {
            self.module(module).map(|(btf, fd)| (btf, Some(fd)))?
        };
        let id = if point.attach == Attach::Tracepoint {
            find(btf, &format!("btf_trace_{name}"), |found| matches!(found, Type::Typedef(_)))
        } else {
            find(btf, name, |found| matches!(found, Type::Func(_)))
        };
        let Some(id) = id else { return Ok(None) };
        prototypes::check(btf, id, name, point)?;
        Ok(Some(Target { id, module: fd.filter(|_| kernel.resolve_type_by_id(id).is_err()) }))
    }

    fn module(&mut self, module: &str) -> Result<&(Btf, OwnedFd)> {
        Ok(match self.modules.entry(module.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let failure = || format!("the kernel has no BTF for its {module} module");
                let btf = read(module, Some(self.kernel)).with_context(failure)?;
                place.insert((btf, sys::module_btf(module).with_context(failure)?))
            }
        })
    }
}

/// Whether `module` is loaded, and not built in.
pub(crate) fn is_loaded(module: &str) -> bool {
    let state = fs::read(Path::new("/sys/module").join(module).join("initstate"));
    state.is_ok_and(|state| state.starts_with(b"live"))
}

/// The last is a module's own, if the core kernel has one of that name too.
fn find(btf: &Btf, name: &str, is_wanted: impl Fn(&Type) -> bool) -> Option<u32> {
    let ids = btf.resolve_ids_by_name(name).ok()?.into_iter();
    ids.filter(|&id| btf.resolve_type_by_id(id).is_ok_and(|found| is_wanted(&found))).max()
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
