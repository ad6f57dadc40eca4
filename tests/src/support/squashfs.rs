//! A squashfs image, for which the guest has no tool. Its blocks are stored as they are, and are read
//! like compressed ones.

const BLOCK_BYTES: usize = 128 << 10;
const SUPERBLOCK_BYTES: usize = 96;

/// Little-endian numbers, each with its size in bytes.
fn pack(fields: &[(usize, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, size)| value.to_le_bytes().into_iter().take(size)).collect()
}

fn metadata_block(contents: &[u8]) -> Vec<u8> {
    [&pack(&[(contents.len() | 0x8000, 2)]), contents].concat()
}

/// An image whose one file `f` holds `data`, which is whole blocks.
pub(crate) fn image(data: &[u8]) -> Vec<u8> {
    // The type, mode, owner, group, time and number.
    let inode = |kind, number| pack(&[(kind, 2), (0o755, 2), (0, 2), (0, 2), (0, 4), (number, 4)]);
    let blocks = pack(&[(BLOCK_BYTES | 1 << 24, 4)]).repeat(data.len() / BLOCK_BYTES);
    // Its start, no fragment, and its size.
    let file =
        [inode(2, 1), pack(&[(SUPERBLOCK_BYTES, 4), (!0, 4), (0, 4), (data.len(), 4)]), blocks]
            .concat();
    // One entry of inode block 0; then its offset there, its number, its type and its name.
    let listing = pack(&[(0, 4), (0, 4), (1, 4), (0, 2), (0, 2), (2, 2), (0, 2), (b'f'.into(), 1)]);
    let root =
        [inode(1, 2), pack(&[(0, 4), (2, 4), (listing.len() + 3, 2), (0, 2), (3, 4)])].concat();
    let tables =
        [[&file[..], &root].concat(), listing, vec![0; 4]].map(|table| metadata_block(&table));

    let inodes = SUPERBLOCK_BYTES + data.len();
    let [directories, ids, id_index] =
        [1, 2, 3].map(|count| inodes + tables[..count].concat().len());
    let counts = [(0x7371_7368, 4), (2, 4), (0, 4), (BLOCK_BYTES, 4), (0, 4)];
    // zlib, the block size again, no flags, one id, and version 4.0.
    let format = [1, BLOCK_BYTES.ilog2() as usize, 0, 1, 4, 0].map(|value| (value, 2));
    // There is no table of extended attributes, of fragments or for exports.
    let places =
        [file.len(), id_index + 8, id_index, !0, inodes, directories, !0, !0].map(|at| (at, 8));
    [&pack(&[&counts[..], &format, &places].concat()), data, &tables.concat(), &pack(&[(ids, 8)])]
        .concat()
}
