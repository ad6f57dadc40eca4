//! Checking a probe point's prototype against BTF.

use anyhow::{Context, Result, bail};
use btf_rs::{Btf, BtfType, Type};
use iotracer_common::hooks::probes::{Attach, Declared, ProbePoint};

/// Fails unless the function or tracepoint `name`, which is the type `id`, has the parameters that
/// the handler of `point` relies on.
pub(crate) fn check(btf: &Btf, id: u32, name: &str, point: &ProbePoint) -> Result<()> {
    let chain = |user: &dyn BtfType| btf.chained_type_iter(user).collect::<Vec<_>>();
    let target = btf.resolve_type_by_id(id)?;
    let mut types = target.as_btf_type().map(chain).into_iter().flatten();
    let parameters = types
        .find_map(
            |found| if let Type::FuncProto(proto) = found { Some(proto.parameters) } else { None },
        )
        .with_context(|| {
            format!("this kernel is not supported: its BTF has no prototype of {name}")
        })?;
    // A tracepoint's callback gets its own data first.
    let parameters = parameters.iter().skip((point.attach == Attach::Tracepoint).into());
    let chains: Vec<_> = parameters.map(|parameter| chain(parameter)).collect();
    let names: Vec<_> = chains.iter().map(|chain| last_name(btf, chain)).collect();
    let declared: Vec<_> =
        chains.iter().zip(&names).map(|(chain, name)| declared(chain, name)).collect();
    if let Some((index, expected)) = point.mismatch(&declared) {
        bail!("this kernel is not supported: parameter {} of {name} is not {expected}", index + 1);
    }
    Ok(())
}

fn last_name(btf: &Btf, chain: &[Type]) -> String {
    let last = chain.last().and_then(Type::as_btf_type);
    last.and_then(|last| btf.resolve_name(last).ok()).unwrap_or_default()
}

/// `chain` is a parameter's type with those that it refers to, the last of which has `name`.
fn declared<'a>(chain: &[Type], name: &'a str) -> Declared<'a> {
    let plain: Vec<_> = chain.iter().filter(|found| !is_alias(found)).collect();
    match plain[..] {
        [Type::Int(int)] => Declared::Integer(int.size() as u8),
        [Type::Enum(listed)] => Declared::Integer(listed.size() as u8),
        [Type::Ptr(_)] | [Type::Ptr(_), Type::Void] => Declared::VoidPointer,
        [Type::Ptr(_), Type::Int(int)] => Declared::IntegerPointer(int.size() as u8),
        [Type::Ptr(_), Type::Struct(_) | Type::Fwd(_)] => Declared::Struct(name),
        [Type::Ptr(_), ..] => Declared::OtherPointer,
        _ => Declared::Other,
    }
}

/// Whether a type is only another name for the next, or qualifies it.
pub(crate) fn is_alias(found: &Type) -> bool {
    use Type::{Const, Restrict, TypeTag, Typedef, Volatile};
    matches!(found, Typedef(_) | Const(_) | Volatile(_) | Restrict(_) | TypeTag(_))
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotracer_common::{abi::CallKind, hooks::probes::Event};

    /// BTF as `Documentation/bpf/btf.rst` lays it out.
    struct Builder {
        types: Vec<u32>,
        strings: Vec<u8>,
        count: u32,
    }

    const VOID: u32 = 0;

    impl Builder {
        fn new() -> Self {
            Self { types: Vec::new(), strings: vec![0], count: 0 }
        }

        fn add(&mut self, name: &str, (kind, members): (u32, usize), rest: &[u32]) -> u32 {
            self.types.push(if name.is_empty() { 0 } else { self.strings.len() as u32 });
            self.strings.extend(name.bytes().chain([0]));
            self.types.push(kind << 24 | members as u32);
            self.types.extend(rest);
            self.count += 1;
            self.count
        }

        fn integer(&mut self, bytes: u32) -> u32 {
            self.add("int", (1, 0), &[bytes, 8 * bytes])
        }

        fn pointer(&mut self, to: u32) -> u32 {
            self.add("", (2, 0), &[to])
        }

        fn const_struct_pointer(&mut self, name: &str) -> u32 {
            let structure = self.add(name, (4, 0), &[0]);
            let constant = self.add("", (10, 0), &[structure]);
            self.pointer(constant)
        }

        /// Checks `point` against a function or tracepoint with those parameters.
        fn check(mut self, point: &ProbePoint, parameters: &[u32]) -> Result<(), String> {
            let words: Vec<_> =
                [VOID].into_iter().chain(parameters.iter().flat_map(|&id| [0, id])).collect();
            let prototype = self.add("", (13, parameters.len()), &words);
            let id = if point.attach == Attach::Tracepoint {
                let pointer = self.pointer(prototype);
                self.add("btf_trace_hooked", (8, 0), &[pointer])
            } else {
                self.add("hooked", (12, 0), &[prototype])
            };
            let length = 4 * self.types.len() as u32;
            let header = [24, 0, length, length, self.strings.len() as u32];
            let mut bytes = [0xeb9f_u16.to_ne_bytes(), [1, 0]].concat();
            bytes.extend(header.iter().chain(&self.types).flat_map(|word| word.to_ne_bytes()));
            bytes.extend(&self.strings);
            let btf = Btf::from_bytes(&bytes).unwrap();
            check(&btf, id, "hooked", point).map_err(|error| error.to_string())
        }
    }

    fn refusal(parameter: &str) -> Result<(), String> {
        Err(format!("this kernel is not supported: parameter {parameter}"))
    }

    #[test]
    fn only_the_parameters_that_are_relied_on_count() {
        let unlink = |names: &[&str]| {
            let mut btf = Builder::new();
            let parameters: Vec<_> =
                names.iter().map(|name| btf.const_struct_pointer(name)).collect();
            btf.check(CallKind::Unlink.point(), &parameters)
        };
        assert_eq!(unlink(&["mnt_idmap", "inode", "dentry", "delegated_inode"]), Ok(()));
        assert_eq!(unlink(&["user_namespace", "inode", "dentry"]), Ok(()));
        let wrong = refusal("3 of hooked is not a `struct dentry *`");
        assert_eq!(unlink(&["inode", "dentry", "inode"]), wrong);
        assert_eq!(unlink(&["mnt_idmap", "inode"]), wrong);
    }

    #[test]
    fn integers_are_seen_through_typedefs_and_must_be_wide_enough() {
        let splice = |position_bytes, length_bytes| {
            let mut btf = Builder::new();
            let (file, position) = (btf.const_struct_pointer("file"), btf.integer(position_bytes));
            let loff_t = btf.add("loff_t", (8, 0), &[position]);
            let parameters = [file, btf.pointer(loff_t), file, btf.integer(length_bytes)];
            btf.check(CallKind::SpliceRead.point(), &parameters)
        };
        assert_eq!(splice(8, 8), Ok(()));
        assert_eq!(splice(4, 8), refusal("2 of hooked is not a pointer to an integer of 8 bytes"));
        assert_eq!(splice(8, 4), refusal("4 of hooked is not an integer of at least 8 bytes"));
    }

    #[test]
    fn a_tracepoints_void_pointer_can_be_read_by_probe_reads_but_not_trusted() {
        let with_void = |event: Event| {
            let mut btf = Builder::new();
            let void = btf.pointer(VOID);
            btf.check(event.point(), &[void; 2])
        };
        assert_eq!(with_void(Event::UringDefer), Ok(()));
        assert_eq!(
            with_void(Event::RequestIssued),
            refusal("1 of hooked is not a `struct request *`")
        );
        assert_eq!(
            with_void(Event::ResultPosted),
            refusal("2 of hooked is not a `struct io_kiocb *`")
        );
    }
}
