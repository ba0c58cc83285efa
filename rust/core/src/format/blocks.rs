//! Extents that are stored in blocks: how their logical bytes are cut, and the table that says where each block lies.

use super::{Extent, Field};
use bytemuck::{Pod, Zeroable};
use serde::Deserialize;
use std::ops::Range;

/// The most logical bytes in a block of a compressed extent.
const MAX_BLOCK: u32 = 1 << 20;
/// The same in a linked chunk.
pub const MAX_CHUNK: u32 = 256 << 20;
/// The most bytes in an element that is shuffled.
pub(crate) const MAX_ELEMENT: usize = 16;
/// Deflate shrinks at most so many times.
const MOST_DEFLATED: u64 = 1032;

/// What compresses an extent's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    /// A Zstandard frame.
    Zstd = 1,
    /// An LZ4 block, without a frame.
    Lz4 = 2,
    /// A zlib stream, as HDF5's filter of this name writes.
    Gzip = 3,
}

impl Codec {
    /// As users spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Lz4 => "lz4",
            Self::Gzip => "gzip",
        }
    }
}

/// What the index holds of an extent that [has blocks](Extent::has_blocks). In any other it is all zeros.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Blocks {
    /// The bytes of the extent's rows, end to end.
    pub logical_bytes: u64,
    /// Where the block table starts: in the shard, or for linked chunks on the index's heap.
    pub table: u64,
    /// The checksum of that table.
    pub table_crc: u32,
    /// The most logical bytes in a block.
    pub block_bytes: u32,
    /// The number of the [`Codec`], or 0 if there is none.
    pub codec: u32,
    /// The bytes in an element that is shuffled.
    pub element: u32,
}

impl Blocks {
    /// The codec, if this release has it.
    pub fn codec(&self) -> Option<Codec> {
        [Codec::Zstd, Codec::Lz4, Codec::Gzip].into_iter().find(|&codec| codec as u32 == self.codec)
    }

    /// Whether the numbers can be those of an extent of this `encoding`.
    pub(super) fn is_possible(&self, encoding: u32) -> bool {
        let most = if encoding == Extent::CHUNKS { MAX_CHUNK } else { MAX_BLOCK };
        (1..=most).contains(&self.block_bytes)
            && (1..=MAX_ELEMENT as u32).contains(&self.element)
            && self.block_bytes.is_multiple_of(self.element)
            && self.logical_bytes.is_multiple_of(self.element.into())
            && self.logical_bytes <= 1 << 62
    }
}

/// Where the blocks of an extent begin and end.
#[derive(Clone, Copy)]
pub struct Cuts {
    block: u64,
    /// A block also ends at each multiple of this.
    period: u64,
}

impl Cuts {
    /// Into blocks of at most `block` bytes. In a compressed extent, a row that is larger starts a block.
    pub fn new(encoding: u32, field: &Field, block: u32) -> Self {
        let row = field.row_bytes().filter(|_| encoding == Extent::COMPRESSED);
        Self { block: block.into(), period: row.unwrap_or(0).max(block.into()) }
    }

    /// The number of the block that holds a logical offset, and its offsets, which may reach past the extent's end.
    #[inline]
    pub fn block_at(&self, offset: u64) -> (u64, Range<u64>) {
        let (periods, blocks) = (offset / self.period, offset % self.period / self.block);
        let start = periods * self.period + blocks * self.block;
        let end = (start + self.block).min((periods + 1) * self.period);
        (periods * self.period.div_ceil(self.block) + blocks, start..end)
    }

    /// The number of blocks that hold so many bytes.
    pub fn count(&self, bytes: u64) -> u64 {
        bytes.checked_sub(1).map_or(0, |last| self.block_at(last).0 + 1)
    }
}

/// One record of a block table.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BlockEntry {
    /// Where the block starts among the extent's stored bytes.
    pub offset: u64,
    /// The number of its stored bytes.
    pub bytes: u32,
    /// [`Self::SHUFFLED`] and [`Self::COMPRESSED`]. With neither, its stored bytes are its logical ones.
    pub filters: u32,
}

impl BlockEntry {
    /// The first bytes of all elements come first, then the second ones, and so on.
    pub const SHUFFLED: u32 = 1;
    /// The codec was applied, after any shuffle.
    pub const COMPRESSED: u32 = 2;
}

/// Where each block of an extent lies.
pub struct BlockTable {
    entries: Vec<BlockEntry>,
    cuts: Cuts,
    /// Where the last block ends. A chunk is stored whole even if the rows end within it.
    end: u64,
}

impl BlockTable {
    /// Returns `None` unless every block lies within the extent, and its size can be right.
    pub fn new(entries: Vec<BlockEntry>, field: &Field, extent: &Extent) -> Option<Self> {
        let (blocks, are_chunks) = (extent.blocks, extent.encoding == Extent::CHUNKS);
        let end = blocks.logical_bytes.next_multiple_of(if are_chunks { blocks.block_bytes.into() } else { 1 });
        let table = Self { entries, cuts: extent.cuts(field), end };
        let mut at = 0;
        let is_sound = |_| {
            let (entry, logical) = table.block_at(at);
            let (stored, bytes) = (u64::from(entry.bytes), logical.end - logical.start);
            at = logical.end;
            entry.offset.checked_add(stored).is_some_and(|end| end <= extent.stored_bytes)
                && match (entry.filters, are_chunks) {
                    (0, _) | (1, true) => stored == bytes,
                    (2 | 3, true) => (bytes / MOST_DEFLATED + 1..=2 * bytes + 1024).contains(&stored),
                    (3, false) => (1..bytes).contains(&stored),
                    _ => false,
                }
        };
        (0..table.entries.len()).all(is_sound).then_some(table)
    }

    /// The block that holds a logical offset, and the offsets that it decodes to.
    #[inline]
    pub fn block_at(&self, offset: u64) -> (BlockEntry, Range<u64>) {
        let (number, logical) = self.cuts.block_at(offset);
        (self.entries[number as usize], logical.start..logical.end.min(self.end))
    }
}
