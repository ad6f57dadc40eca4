//! The table of probe points.

use iotracer_common::{
    abi::{CallKind, Scope},
    hooks::probes::{
        Attach, Declared, Event, Expected, Group, Probe, ProbePoint, TABLE,
        filesystems::FILESYSTEMS,
    },
};

fn names(point: &ProbePoint) -> Vec<&'static str> {
    point.symbols.iter().map(|symbol| symbol.name.to_str().unwrap()).collect()
}

#[test]
fn each_row_is_its_probes_own() {
    for (index, point) in TABLE.iter().enumerate() {
        let own = match point.probe {
            Probe::Call(kind) => kind.point(),
            Probe::Event(event) => event.point(),
        };
        assert_eq!(names(own), names(point));
        assert_eq!(TABLE.iter().position(|other| other.probe == point.probe), Some(index));
    }
}

#[test]
fn the_file_tree_needs_only_the_operations_that_move_data() {
    let calls = |scope| TABLE.iter().filter(move |point| point.call_in(scope).is_some());
    assert!(calls(Scope::Data).all(|point| point.attach == Attach::Operation));
    assert_eq!(
        calls(Scope::Data).flat_map(|point| names(point)).collect::<Vec<_>>(),
        [
            "read_iter",
            "write_iter",
            "splice_read",
            "splice_write",
            "copy_file_range",
            "remap_file_range"
        ]
    );
    assert_eq!(calls(Scope::Metadata).count(), CallKind::ALL.len());
}

#[test]
fn what_ends_io_is_attached_before_what_begins_it() {
    let at = |event| TABLE.iter().position(|point| point.probe == Probe::Event(event));
    assert!(at(Event::RequestDone) < at(Event::RequestIssued));
    assert!(at(Event::RequestIssued) < at(Event::BioSubmitted));
    assert!(at(Event::DevicesSynced) < at(Event::WakingFlushers));
    assert!(at(Event::UringComplete) < at(Event::UringSubmit));
    assert!(at(Event::UringLeave) < at(Event::UringBatch));
}

#[test]
fn each_of_io_urings_functions_is_left_as_it_is_entered() {
    let entered = TABLE
        .iter()
        .filter(|point| (point.group, point.attach) == (Group::Uring, Attach::Function));
    assert_eq!(
        entered.flat_map(|point| names(point)).collect::<Vec<_>>(),
        names(Event::UringLeave.point())
    );
}

#[test]
fn filesystems_name_functions_only_for_what_the_vfs_calls_through_a_pointer() {
    let others = [CallKind::Fault, CallKind::MakeWritable, CallKind::ListXattr];
    for &(kind, _) in FILESYSTEMS.iter().flat_map(|filesystem| filesystem.functions) {
        assert!(kind.point().attach == Attach::Operation || others.contains(&kind), "{kind:?}");
    }
}

#[test]
fn a_row_comes_after_the_event_that_it_is_instead_of() {
    let at = |probe| TABLE.iter().position(|point| point.probe == probe);
    let stand_ins = TABLE.iter().filter_map(|point| match point.group {
        Group::Instead(event @ Probe::Event(_)) => Some(at(event) < at(point.probe)),
        _ => None,
    });
    assert_eq!(stand_ins.collect::<Vec<_>>(), [true]);
}

#[test]
fn a_mismatch_is_the_first_parameter_that_is_relied_on_and_differs() {
    use Declared::{Integer, IntegerPointer, OtherPointer, Struct, VoidPointer};
    let (splice, issue) = (CallKind::SpliceRead.point(), Event::RequestIssued.point());
    let message = |point: &ProbePoint, declared: &[Declared<'_>]| {
        point.mismatch(declared).map(|(index, expected)| format!("{index}: {expected}"))
    };
    let good = [Struct("file"), IntegerPointer(8), Declared::Other, Integer(8)];
    assert_eq!(message(splice, &good), None);
    for (index, declared, expected) in [
        (0, Struct("fil"), "0: a `struct file *`"),
        (0, Struct("filp"), "0: a `struct file *`"),
        (0, OtherPointer, "0: a `struct file *`"),
        (1, IntegerPointer(4), "1: a pointer to an integer of 8 bytes"),
        (3, Integer(4), "3: an integer of at least 8 bytes"),
    ] {
        let mut changed = good;
        changed[index] = declared;
        assert_eq!(message(splice, &changed).as_deref(), Some(expected));
    }
    assert_eq!(splice.mismatch(&good[..3]), Some((3, Expected::Integer(8))));
    assert!(
        Expected::Struct("request").accepts(VoidPointer)
            && issue.mismatch(&[VoidPointer]).is_some()
    );
}
