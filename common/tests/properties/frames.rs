//! When a call must have returned unseen.

use iotracer_common::{abi::CallKind, tree::frame::Frame};

const READ: Frame = Frame { address: 1000, site: CallKind::Read, writes: false, file: 4, kiocb: 8 };
const SOURCE: Frame = Frame { site: CallKind::Copy, kiocb: 0, ..READ };
const TARGET: Frame = Frame { writes: true, ..SOURCE };

#[test]
fn a_call_goes_on_only_around_deeper_ones() {
    let other = |address| Frame { address, file: 12, ..READ };
    assert_eq!([999, 1000, 1001].map(|at| READ.is_over_by(&other(at))), [false, true, true]);
}

#[test]
fn only_the_target_of_a_copy_is_level_with_its_source() {
    assert!(!SOURCE.is_over_by(&TARGET));
    assert!(SOURCE.is_over_by(&SOURCE) && TARGET.is_over_by(&TARGET));
    assert!(TARGET.is_over_by(&SOURCE) && READ.is_over_by(&TARGET));
}

#[test]
fn a_read_makes_no_other_on_its_file() {
    let deeper = Frame { address: 900, ..READ };
    assert!(READ.is_over_by(&Frame { kiocb: 16, ..deeper }));
    assert!(!READ.is_over_by(&deeper));
    assert!(!SOURCE.is_over_by(&deeper));
}
