//! What a recording goes without, where the kernel has no function for one of its hooks.
//!
//! A compiler may inline a function into all its callers, and a kernel may rename it.

use iotracer_common::{
    abi::{CallKind, Scope},
    hooks::probes::{Attach, Event, Group, Need, Probe, ProbePoint, TABLE},
};

/// The rows that a recording of `scope` wants, and of which neither a function nor a stand-in for all
/// filesystems is among the `hooked`.
pub(crate) fn find(scope: Scope, hooked: &[String]) -> impl Iterator<Item = &'static ProbePoint> {
    let has = |point: &ProbePoint| {
        let mut names = point.symbols.iter().map(|symbol| symbol.name.to_bytes());
        names.any(|name| hooked.iter().any(|known| known.as_bytes() == name))
    };
    let is_hooked = move |point: &ProbePoint| {
        has(point)
            || point.stand_ins().map(has).reduce(|all, one| all && one) == Some(true)
            || (point.probe == Probe::Call(CallKind::Truncate)
                && has(CallKind::SetAttributes.point()))
    };
    TABLE.iter().copied().filter(move |point| {
        (point.need, point.attach) == (Need::Wanted, Attach::Function)
            && (point.group == Group::Recording
                || (point.group, scope) == (Group::Metadata, Scope::Metadata)
                || point.call_in(scope).is_some())
            && !is_hooked(point)
    })
}

/// Whether the filesystems that are hooked by name have functions of their own for such a row, so that
/// only others go without.
pub(crate) fn is_left_to_filesystems(point: &ProbePoint) -> bool {
    matches!(point.probe, Probe::Call(CallKind::MakeWritable | CallKind::ListXattr))
}

/// The caveat for such a row.
pub(crate) fn caveat(point: &ProbePoint) -> String {
    let function = point.symbols[0].name.to_string_lossy();
    let lost = match point.probe {
        Probe::Call(CallKind::MapPages | CallKind::Fault | CallKind::MakeWritable) => {
            "some faults on mapped files"
        }
        Probe::Call(CallKind::OpenByName | CallKind::StatByName) => {
            "the lookups of the calls that it serves, and those that fail,"
        }
        Probe::Call(CallKind::OtherByName) => "the lookups of some calls",
        Probe::Call(_) => "the calls that it serves",
        Probe::Event(Event::WalkCompleted) => "the calls of access that find their file",
        Probe::Event(Event::WalkTerminated) => "the calls that do not find their file",
        // It is the only other event that a recording can do without.
        Probe::Event(_) => "the offsets of some direct bios in their files",
    };
    format!("this kernel has no function {function} to hook, so {lost} are missing")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caveats(scope: Scope, without: &[&str]) -> Vec<String> {
        let symbols = TABLE.iter().flat_map(|point| point.symbols);
        let names = symbols.map(|symbol| symbol.name.to_string_lossy().into_owned());
        let hooked: Vec<_> = names.filter(|name| !without.contains(&&**name)).collect();
        find(scope, &hooked).map(caveat).collect()
    }

    #[test]
    fn only_what_the_scope_would_have_had_is_missed() {
        assert_eq!(caveats(Scope::Metadata, &[]), [""; 0]);
        let without = ["vfs_fallocate", "vfs_listxattr", "jbd2_log_wait_commit", "read_iter"];
        let fallocate = "this kernel has no function vfs_fallocate to hook, \
                         so the calls that it serves are missing";
        assert_eq!(caveats(Scope::Record, &without), [fallocate]);
        let all = caveats(Scope::Metadata, &without);
        assert!(all.len() == 2 && all[1].contains("vfs_listxattr"), "{all:?}");
    }

    #[test]
    fn a_function_is_not_missed_while_its_stand_in_is_there() {
        for pair in [["do_truncate", "notify_change"], ["iomap_dio_submit_bio", "iomap_iter"]] {
            assert_eq!(caveats(Scope::Record, &pair[..1]), [""; 0]);
            assert!(caveats(Scope::Record, &pair)[0].contains(pair[0]));
        }
    }

    #[test]
    fn sync_needs_both_of_its_stand_ins() {
        let symbols = CallKind::SyncAll.point().symbols.iter();
        let own: Vec<_> = symbols.map(|symbol| symbol.name.to_str().unwrap()).collect();
        assert_eq!(caveats(Scope::Record, &own), [""; 0]);
        for stand_in in ["wakeup_flusher_threads", "sync_bdevs"] {
            assert!(caveats(Scope::Record, &[&own[..], &[stand_in]].concat())[0].contains(own[0]));
        }
    }

    #[test]
    fn each_event_that_can_be_done_without_has_its_caveat() {
        let events = TABLE.iter().filter(|point| matches!(point.probe, Probe::Event(_)));
        let wanted: Vec<_> =
            events.filter(|point| point.need == Need::Wanted).map(|point| point.probe).collect();
        assert_eq!(
            wanted,
            [Event::DirectBioMade, Event::WalkCompleted, Event::WalkTerminated].map(Probe::Event)
        );
    }
}
