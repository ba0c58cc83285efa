//! Cuts the values of an extent into blocks as they come, and packs each.

use crate::{
    codec::Packer,
    format::{self, BlockEntry, Blocks, Codec, Cuts, DType, Extent, Field},
};

/// Small samples share a block of up to so many bytes. More would compress little better, and a random read
/// unpacks a whole block.
const SHARED_BLOCK: u64 = 8 << 10;
const RAGGED_BLOCK: u64 = 16 << 10;
/// Large samples are cut into blocks of up to so many bytes, which stay in the processor's cache while they are unpacked.
const LARGEST_BLOCK: u64 = 128 << 10;

pub struct Compressor {
    blocks: Blocks,
    cuts: Cuts,
    /// The values of the block in progress.
    pending: Vec<u8>,
    table: Vec<BlockEntry>,
}

impl Compressor {
    pub fn new(field: &Field, codec: Codec) -> Self {
        let parts = if matches!(field.dtype, DType::Complex64 | DType::Complex128) { 2 } else { 1 };
        let element = field.dtype.size() as u64 / parts;
        let block_bytes = match field.row_bytes() {
            None => RAGGED_BLOCK,
            Some(row @ ..SHARED_BLOCK) => SHARED_BLOCK / row * row,
            Some(row) => row.div_ceil(row.div_ceil(LARGEST_BLOCK)).next_multiple_of(element),
        } as u32;
        let (codec, element) = (codec as u32, element as u32);
        let blocks = Blocks { logical_bytes: 0, table: 0, table_crc: 0, block_bytes, codec, element };
        Self { blocks, cuts: Cuts::new(Extent::COMPRESSED, field, block_bytes), pending: Vec::new(), table: Vec::new() }
    }

    /// Appends the blocks that `values` complete to `stored`.
    pub fn push(&mut self, mut values: &[u8], packer: &mut Packer, stored: &mut Vec<u8>) {
        loop {
            let (_, block) = self.cuts.block_at(self.blocks.logical_bytes);
            let Some(rest) = values.split_off(..(block.end - block.start) as usize - self.pending.len()) else { break };
            self.pending.extend(rest);
            self.flush(packer, stored);
        }
        self.pending.extend(values);
    }

    /// Ends the block in progress.
    pub fn flush(&mut self, packer: &mut Packer, stored: &mut Vec<u8>) {
        if self.pending.is_empty() {
            return;
        }
        let (before, offset) = (stored.len(), self.table.last().map_or(0, |last| last.offset + u64::from(last.bytes)));
        let filters = packer.pack(&self.blocks, &self.pending, stored);
        self.table.push(BlockEntry { offset, bytes: (stored.len() - before) as u32, filters });
        self.blocks.logical_bytes += self.pending.len() as u64;
        self.pending.clear();
    }

    /// The extent's record if its table starts at `offset`, and that table.
    pub fn finish(&self, offset: u64) -> (Blocks, &[u8]) {
        let table = bytemuck::cast_slice(&self.table);
        (Blocks { table: offset, table_crc: format::crc(table), ..self.blocks }, table)
    }
}
