//! Looking the layout up by name.

use iotracer_common::hooks::layout::{Constant, Definition, Layout, find};

#[test]
fn the_first_alternative_that_the_kernel_has_in_the_right_size_counts() {
    let kernel = &mut |name: &str| match name {
        "bio.narrow" => Some(Definition { value: 4, bytes: 4 }),
        "bio.wide" => Some(Definition { value: 8, bytes: 8 }),
        "task.comm" => Some(Definition { value: 100, bytes: 16 }),
        _ => None,
    };
    assert_eq!(find("bio.gone|bio.narrow|bio.wide|0", 8, kernel), Some(8));
    assert_eq!(find("bio.narrow|bio.wide", 0, kernel), Some(4));
    assert_eq!(find("bio.gone|16", 8, kernel), Some(16));
    assert_eq!(find("bio.gone|bio.narrow", 8, kernel), None);
    assert_eq!([find("task.comm+8", 8, kernel), find("task.comm+9", 8, kernel)], [Some(108), None]);
}

#[test]
fn a_field_that_is_missing_or_has_another_size_is_named() {
    let eight_bytes = |_: &str| Some(Definition { value: 8, bytes: 8 });
    assert_eq!(Layout::resolve(|_| None).unwrap_err(), "kiocb.ki_pos");
    assert_eq!(Layout::resolve(eight_bytes).unwrap_err(), "kiocb.ki_flags");
}

#[test]
#[should_panic = "a field has another size"]
fn a_compiled_field_must_have_its_size() {
    Layout::compiled(&[(Constant::KI_POS, 8, 4)]);
}

#[test]
#[should_panic = "a constant is left out"]
fn a_compiled_layout_must_be_whole() {
    Layout::compiled(&[(Constant::KI_POS, 8, 8)]);
}
