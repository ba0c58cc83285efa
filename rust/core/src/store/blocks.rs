//! How a column's *logical* bytes, which are its rows end to end, relate to the bytes that are *stored*.
//!
//! The rows of an extent of images are files, so up to here it is flat. `decode` makes pixels of a row.

use super::{Column, tables::read_table};
use crate::{
    Result, codec,
    error::require,
    format::{self, BlockEntry, BlockTable, Extent},
};
use std::ops::Range;

/// Some logical addresses, and the stored ones that they are decoded from.
pub struct Block {
    pub extent: usize,
    /// These end with the extent, though a chunk may unpack to more.
    pub logical: Range<u64>,
    pub stored: Range<u64>,
    /// The bytes that it unpacks to.
    pub len: usize,
    filters: u32,
}

impl Block {
    /// Whether its stored bytes are its logical ones.
    pub fn is_plain(&self) -> bool {
        self.filters == 0
    }
}

impl<'a> Column<'a> {
    /// Calls `visit` with the blocks that hold some logical addresses. A plain one is just what is asked for.
    pub fn each_block(&self, mut logical: Range<u64>, mut visit: impl FnMut(Block) -> Result<()>) -> Result<()> {
        assert!(logical.end <= self.logical_bytes(), "a read past the end of {:?}", self.field.name);
        while !logical.is_empty() {
            let block = self.first_block(&logical)?;
            logical.start = block.logical.end;
            visit(block)?;
        }
        Ok(())
    }

    /// The block that holds the start of some logical addresses.
    pub fn first_block(&self, logical: &Range<u64>) -> Result<Block> {
        let (extent, whole) = self.logical_extent_at(logical.start);
        let wanted = logical.start - whole.start..logical.end.min(whole.end) - whole.start;
        let (mut offsets, mut stored, mut filters) = (wanted.clone(), wanted.clone(), 0);
        if self.extents[extent].has_blocks() {
            let entry;
            (entry, offsets) = self.block_table(extent)?.block_at(wanted.start);
            (stored, filters) = (entry.offset..entry.offset + u64::from(entry.bytes), entry.filters);
            if filters == 0 {
                let end = wanted.end.min(offsets.end);
                stored = entry.offset + (wanted.start - offsets.start)..entry.offset + (end - offsets.start);
                offsets = wanted.start..end;
            }
        }
        let first = self.addresses(extent).start;
        Ok(Block {
            extent,
            logical: whole.start + offsets.start..whole.end.min(whole.start + offsets.end),
            stored: first + stored.start..first + stored.end,
            len: (offsets.end - offsets.start) as usize,
            filters,
        })
    }

    /// Calls `found` with the stored addresses that some logical ones are decoded from.
    #[inline]
    pub fn stored(&self, logical: Range<u64>, mut found: impl FnMut(Range<u64>)) -> Result<()> {
        if self.is_flat() {
            found(logical);
            return Ok(());
        }
        self.each_block(logical, |block| {
            found(block.stored);
            Ok(())
        })
    }

    /// Fills `logical`, which has the block's `len`, from its `stored` bytes.
    pub fn unpack(&self, block: &Block, stored: &[u8], logical: &mut [u8], spare: &mut Vec<u8>) -> Result<()> {
        codec::unpack(&self.extents[block.extent], block.filters, stored, logical, spare).ok_or_else(|| {
            let first = self.logical_addresses(block.extent).start;
            let offsets = block.logical.start - first..block.logical.end - first;
            self.damage_at(block.extent, offsets, "has a block that does not unpack to its stated size")
        })
    }

    /// The most logical bytes that are unpacked at a time. It is 0 if none are.
    pub fn largest_block(&self) -> u64 {
        let is_packed = |extent: &&Extent| extent.blocks.codec != 0 || extent.blocks.element > 1;
        self.extents.iter().filter(is_packed).map(|extent| extent.blocks.block_bytes.into()).max().unwrap_or(0)
    }

    /// Block tables say where to read, so they are always checked, and never mapped.
    #[inline]
    pub(super) fn block_table(&self, number: usize) -> Result<&'a BlockTable> {
        self.cached(&self.state.block_tables, number, |number| {
            let extent = &self.extents[number];
            require!(extent.has_blocks(), "an extent has no blocks");
            let entries: Vec<BlockEntry> = match extent.encoding {
                Extent::CHUNKS => self.store.index.chunks(extent, self.field),
                _ => self.read(extent, |file| read_table(file, extent.block_table(self.field)))?,
            };
            let is_intact = format::crc(bytemuck::cast_slice(&entries)) == extent.blocks.table_crc;
            let table = is_intact.then(|| BlockTable::new(entries, self.field, extent)).flatten();
            table.ok_or_else(|| self.damage(number, self.rows(number), "has a damaged block table"))
        })
    }

    /// The logical offsets in an extent that are decoded from some of its stored ones.
    pub(super) fn decoded_from(&self, extent: usize, stored: Range<u64>) -> Result<Range<u64>> {
        if !self.extents[extent].has_blocks() {
            return Ok(stored);
        }
        let (whole, first, mut hit) = (self.logical_addresses(extent), self.addresses(extent).start, Vec::new());
        self.each_block(whole.clone(), |block| {
            if block.stored.start < first + stored.end && first + stored.start < block.stored.end {
                hit.extend([block.logical.start - whole.start, block.logical.end - whole.start]);
            }
            Ok(())
        })?;
        Ok(hit.first().zip(hit.last()).map_or(0..whole.end - whole.start, |(&start, &end)| start..end))
    }
}
