use iotracer_common::tree::sort::sort_by_key;
use proptest::prelude::*;
use std::cell::Cell;

#[test]
fn a_log_that_has_wrapped_takes_few_steps() {
    let length = 100_000;
    let mut times: Vec<_> = (0..length).collect();
    times.rotate_left(length / 3);
    let keys = Cell::new(0);
    sort_by_key(&mut times, |&time| {
        keys.set(keys.get() + 1);
        time
    });
    assert!(times.into_iter().eq(0..length));
    assert!(keys.get() < 100 * length, "{} keys", keys.get());
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn the_same_items_come_out_in_order(mut items in prop::collection::vec(any::<(u8, u8)>(), 0..500)) {
        let mut expected = items.clone();
        sort_by_key(&mut items, |item| item.0);
        prop_assert!(items.is_sorted_by_key(|item| item.0));
        items.sort_unstable();
        expected.sort_unstable();
        prop_assert_eq!(items, expected);
    }
}
