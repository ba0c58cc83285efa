//! The bytes of `docs/format.md` as validated types. This module does no I/O, and nothing past it checks again.

mod blocks;
mod extent;
mod index;
mod manifest;
mod rows;
mod schema;

pub use blocks::{BlockEntry, Blocks, Codec, MAX_CHUNK};
pub(crate) use blocks::{BlockTable, Cuts, MAX_ELEMENT};
pub use extent::Extent;
pub use index::{Digests, FileEntry, Index, Origin};
pub use manifest::{BLOCKS, IndexEntry, MANIFEST, MAX_MANIFEST, Manifest};
pub use rows::{MAX_PIXELS, RowTable, is_possible_image};
pub use schema::{DType, Field, check_fields};

use crc_fast::CrcAlgorithm::Crc32Iscsi;

/// The most bytes in an index.
pub const MAX_INDEX: u64 = 192 << 20;
/// The most samples in a dataset or a view.
pub const MAX_ROWS: u64 = 1 << 62;
/// Extents start at multiples of this.
pub const ALIGNMENT: u64 = 4096;
/// The number of bytes in a shard's [`trailer`].
pub const TRAILER: usize = 24;

/// The random name of a shard or an index.
pub type Id = [u8; 16];

/// An id as the 32 hex digits that file names have.
pub fn hex(id: &Id) -> String {
    format!("{:032x}", u128::from_be_bytes(*id))
}

/// The file name of the shard with this id.
pub fn shard_name(id: &Id) -> String {
    format!("{}.shard", hex(id))
}

/// Whether a writer could have made a file of this name.
pub fn is_own_name(name: &str) -> bool {
    name.split_once('.').is_some_and(|(id, ending)| is_hex_id(id) && ["shard", "index", "tmp"].contains(&ending))
}

fn is_hex_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

/// The last bytes of a shard.
pub fn trailer(id: &Id) -> [u8; TRAILER] {
    let mut bytes = [0; TRAILER];
    bytes[..16].copy_from_slice(id);
    bytes[16..].copy_from_slice(b"SFSHARD1");
    bytes
}

/// The CRC32C of some bytes.
#[inline]
pub fn crc(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// A checksum over bytes that come in pieces.
#[derive(Clone)]
pub struct Crc(crc_fast::Digest);

impl Default for Crc {
    fn default() -> Self {
        Self(crc_fast::Digest::new(Crc32Iscsi))
    }
}

impl Crc {
    /// Takes in the next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// The checksum of all bytes so far.
    pub fn value(&self) -> u32 {
        self.0.finalize() as u32
    }
}

/// The product of two polynomials modulo CRC32C's. The highest bit is the constant term.
const fn multiply(mut first: u32, mut second: u32) -> u32 {
    let mut product = 0;
    while first != 0 {
        product ^= second * (first >> 31);
        second = (second >> 1) ^ (0x82F6_3B78 * (second & 1));
        first <<= 1;
    }
    product
}

/// Entry `n` moves a checksum past 2^n bytes.
const SHIFTS: [u32; 64] = {
    let (mut shifts, mut n) = ([1 << (31 - 8); 64], 1);
    while n < 64 {
        shifts[n] = multiply(shifts[n - 1], shifts[n - 1]);
        n += 1;
    }
    shifts
};

/// The checksum of two runs of bytes joined, from theirs.
///
/// A commit joins those of all extents. With crc-fast's own function, at 8 µs a call, that was most of a small append.
pub fn crc_join(first: u32, second: u32, second_len: u64) -> u32 {
    let bits = (0..u64::BITS - second_len.leading_zeros()).filter(|bit| second_len >> bit & 1 == 1);
    bits.fold(first, |moved, bit| multiply(SHIFTS[bit as usize], moved)) ^ second
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn joins_as_the_library_does(first: u32, second: u32, len in 1..1u64 << 62, shift in 0..62u32) {
            let len = (len >> shift).max(1);
            let expected = crc_fast::checksum_combine(Crc32Iscsi, first.into(), second.into(), len);
            prop_assert_eq!(u64::from(crc_join(first, second, len)), expected);
        }
    }
}
