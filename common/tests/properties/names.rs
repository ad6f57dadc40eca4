use iotracer_common::tree::names::{Candidate, Name, Rank, choose_id, normalize};
use proptest::prelude::*;

#[test]
fn an_id_is_numbered_only_when_it_is_taken() {
    let id = |device: &[u8], taken: &[&[u8]]| choose_id(device, 12, |id| taken.contains(&id));
    assert_eq!(id(b"dm-0\0junk", &[]).as_bytes(), b"dm-0_12");
    assert_eq!(id(b"vda", &[b"vda_12", b"vda_12.2"]).as_bytes(), b"vda_12.3");
    assert_eq!(id(b"cciss/c0 d0", &[]).as_bytes(), b"cciss!c0!d0_12");
    assert!(choose_id(&[b'x'; 32], u64::MAX, |_| false).as_bytes().ends_with(b"551615"));
}

#[test]
fn remove_prefers_the_name_then_the_file() {
    let name = Name { path: &b"/real"[..], typed: b"/link" };
    let rank = |spelling: &[u8], of_target, still_there| {
        Candidate { name: &name, of_target }.rank(&[spelling], |_| still_there)
    };
    assert_eq!(rank(b"/real", true, true), Some(Rank::Exact));
    assert_eq!(rank(b"/link", false, false), Some(Rank::SameName));
    assert_eq!(rank(b"/renamed", true, false), Some(Rank::FormerName));
    assert_eq!(rank(b"/hard-link", true, true), None);
    assert_eq!(rank(b"/other", false, false), None);
    assert!([Rank::Exact, Rank::SameName, Rank::FormerName].is_sorted());
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn normalizing_walks_the_components(path in "(/(a|bb|\\.|\\.\\.|\\.\\.\\.|)){1,8}") {
        let mut kept = Vec::new();
        for component in path.split('/') {
            match component {
                "" | "." => {}
                ".." => drop(kept.pop()),
                name => kept.push(name),
            }
        }
        let (expected, mut bytes) = (format!("/{}", kept.join("/")), path.clone().into_bytes());
        let length = normalize(&mut bytes);
        prop_assert_eq!(&bytes[..length], expected.as_bytes());
    }
}
