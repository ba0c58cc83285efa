//! The record of an extent, and where its parts lie.

use super::{BlockEntry, Blocks, Cuts, Field, FileEntry, TRAILER};
use crate::numeric::Moments;
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

/// Consecutive rows of one field, which lie together in one file.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    /// The number of the field.
    pub field: u32,
    /// How the rows are stored, such as [`Self::FLAT`].
    pub encoding: u32,
    /// The number of the file.
    pub file: u32,
    /// The stored bytes that each checksum covers. It is 0 in a linked file, which has none.
    pub stride: u32,
    /// The checksum of all the logical bytes, so that it does not depend on their compression.
    pub values_crc: u32,
    /// The checksum of the row table.
    pub table_crc: u32,
    /// Where the stored bytes start in the file.
    pub offset: u64,
    /// The number of stored bytes, without the tables after them.
    pub stored_bytes: u64,
    /// The number of rows.
    pub rows: u64,
    /// The statistics of the values.
    pub moments: Moments,
    /// The index has this apart from the rest, and only for an extent that [has blocks](Self::has_blocks).
    pub blocks: Blocks,
}

impl Extent {
    /// The encoding of rows that are stored as they are.
    pub const FLAT: u32 = 0;
    /// The encoding of rows that are each a JPEG or PNG file.
    pub const IMAGE: u32 = 1;
    /// The encoding of rows that a writer has compressed in blocks.
    pub const COMPRESSED: u32 = 2;
    /// The encoding of rows that lie in the chunks of a linked HDF5 file. Its stored bytes reach over all of those.
    pub const CHUNKS: u32 = 3;

    /// Whether a table leads from its logical bytes to its stored ones.
    #[inline]
    pub fn has_blocks(&self) -> bool {
        matches!(self.encoding, Self::COMPRESSED | Self::CHUNKS)
    }

    /// Whether this release can decode it.
    pub fn is_known(&self) -> bool {
        self.encoding <= Self::CHUNKS && (self.blocks.codec == 0 || self.blocks.codec().is_some())
    }

    /// The bytes of its rows, end to end.
    pub fn logical_bytes(&self) -> u64 {
        if self.has_blocks() { self.blocks.logical_bytes } else { self.stored_bytes }
    }

    pub(crate) fn cuts(&self, field: &Field) -> Cuts {
        Cuts::new(self.encoding, field, self.blocks.block_bytes)
    }

    /// Where the block table lies: in the shard, or for linked chunks on the index's heap.
    pub fn block_table(&self, field: &Field) -> Range<u64> {
        let bytes = self.cuts(field).count(self.blocks.logical_bytes).saturating_mul(size_of::<BlockEntry>() as u64);
        self.blocks.table..self.blocks.table.saturating_add(bytes)
    }

    /// Where the checksums lie in the shard.
    pub fn checksums(&self) -> Range<u64> {
        let start = (self.offset + self.stored_bytes).next_multiple_of(8);
        start..start + 4 * self.stored_bytes.div_ceil(self.stride.into())
    }

    /// Where the row table lies in the shard, for a field with this many varying axes.
    pub fn row_table(&self, varying: usize) -> Range<u64> {
        let start = self.checksums().end.next_multiple_of(8);
        let words = match varying {
            0 => 0,
            1 => self.rows + 1,
            _ => self.rows.saturating_mul(varying as u64 + 1).saturating_add(1),
        };
        start..start.saturating_add(words.saturating_mul(8))
    }

    /// What is wrong with it, in an index with so many bytes of `heap`.
    pub(super) fn fault(&self, field: &Field, file: &FileEntry, heap: u64) -> Option<&'static str> {
        if self.rows == 0 || self.rows > super::MAX_ROWS {
            Some("has an impossible number of rows")
        } else if self.offset.checked_add(self.stored_bytes).is_none_or(|end| end > file.size) {
            Some("lies outside its file")
        } else if self.encoding > Self::CHUNKS {
            None
        } else if self.encoding == Self::IMAGE && !field.can_hold_images() {
            Some("holds images, which its field cannot")
        } else if self.has_blocks() && !self.has_possible_blocks(field, file, heap) {
            Some("has impossible blocks")
        } else if field.row_bytes().is_some_and(|row| row.checked_mul(self.rows) != Some(self.logical_bytes())) {
            Some("has a size that does not match its rows")
        } else if file.is_linked() {
            (field.varying() > 0 || self.stride != 0).then_some("is linked, yet ragged or checksummed")
        } else if !(1..=1 << 20).contains(&self.stride) {
            Some("has an impossible checksum stride")
        } else {
            let end = self.row_table(field.varying()).end;
            (end.saturating_add(TRAILER as u64) > file.size).then_some("has tables outside its file")
        }
    }

    fn has_possible_blocks(&self, field: &Field, file: &FileEntry, heap: u64) -> bool {
        let whole_elements = field.unit_bytes().is_multiple_of(self.blocks.element.into());
        self.blocks.is_possible(self.encoding)
            && whole_elements
            && file.is_linked() == (self.encoding == Self::CHUNKS)
            && self.block_table(field).end <= if file.is_linked() { heap } else { file.size }
    }
}
