//! Where a read found its data.

use crate::support::*;

/// What a read of the first 8 KiB of `file` says, if `during` happens inside it.
fn cache_of(file: File, during: impl FnOnce(&mut Script)) -> String {
    let mut script = Script::new();
    during(script.announce(file, "/c").begin(read(C, 0, 8192)));
    script.ret(8192).run().rows[0].get("cache").unwrap().into()
}

fn miss(script: &mut Script) -> &mut Script {
    script.mark(MarkerKind::CacheMiss, C.0)
}

fn fill(offset: u64, size: u64) -> Bio {
    cache_bio(BioOp::Read, C, offset, size)
}

#[test]
fn a_read_misses_as_much_as_was_on_its_way_from_the_device() {
    let after = |bios: &[Bio]| {
        cache_of(regular(C), |script| bios.iter().for_each(|&bio| _ = miss(script).io(bio)))
    };
    assert_eq!(after(&[]), "hit");
    assert_eq!(after(&[fill(0, 16384)]), "miss");
    assert_eq!(after(&[fill(4096, 4096), fill(0, 4096)]), "miss");
    assert_eq!(after(&[fill(4096, 4096)]), "partial");
    assert_eq!(after(&[fill(0, 1024), fill(4096, 4096)]), "partial");
}

#[test]
fn the_io_of_other_ranges_and_files_is_no_miss() {
    let during = |bio| cache_of(regular(C), |script| _ = script.io(bio));
    assert_eq!(during(fill(8192, 4096)), "hit");
    assert_eq!(during(cache_bio(BioOp::Read, A, 0, 8192)), "hit");
    assert_eq!(during(cache_bio(BioOp::Write, C, 0, 8192)), "hit");
    assert_eq!(during(fill(0, 8192)), "miss");
    assert_eq!(cache_of(regular(C), |script| _ = script.mark(MarkerKind::CacheMiss, A.0)), "hit");
}

#[test]
fn a_read_that_waits_for_anothers_readahead_is_a_miss() {
    let mut script = Script::new();
    let bio = script.on(OTHER).submit(cache_bio(BioOp::Read, A, 0, 8192).with(BioFlags::RAHEAD));
    script.on(APP).begin(read(A, 0, 4096)).serve(&bio).poll().ret(4096);
    script.call(read(A, 4096, 4096), 4096).poll().call(read(A, 0, 4096), 4096);
    assert_eq!(script.run().column("cache"), ["-", "miss", "hit", "hit"]);
}

#[test]
fn a_missing_page_that_nothing_is_read_for_is_a_hole_where_bios_would_tell() {
    let on = |magic| cache_of(File { magic, ..regular(C) }, |script| _ = miss(script));
    assert_eq!([Magic::EXT, Magic::XFS, Magic::BTRFS].map(on), ["hole"; 3]);
    assert_eq!(on(Magic::EROFS), "miss");
}

#[test]
fn data_that_no_bio_of_the_file_shows_is_a_miss_and_no_hole() {
    let inline = |script: &mut Script| _ = miss(script).mark(MarkerKind::MaybeInline, C.0);
    assert_eq!(cache_of(regular(C), inline), "miss");
    let during = |bio| cache_of(regular(C), |script| _ = miss(script).io(bio));
    assert_eq!(during(own_bio(BioOp::Read, 4096)), "miss");
    assert_eq!(during(own_bio(BioOp::Read, 4096).with(BioFlags::OPAQUE)), "miss");
    assert_eq!(during(own_bio(BioOp::Read, 4096).with(BioFlags::META)), "hole");
}

#[test]
fn compressed_readahead_that_is_still_in_flight_was_not_waited_for() {
    let opaque = fill(0, 4096).with(BioFlags::OPAQUE);
    assert_eq!(cache_of(regular(C), |script| _ = script.submit(opaque)), "hit");
    assert_eq!(cache_of(regular(C), |script| _ = script.io(opaque)), "miss");
}
