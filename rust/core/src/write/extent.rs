//! Writes one field's rows as an extent, with its tables.

use super::{compress::Compressor, file::Shard};
use crate::{
    Result,
    codec::Packer,
    error::require,
    format::{self, Codec, Crc, Extent, Field},
    memory::HUGE_PAGE,
    numeric::Moments,
};
use bytemuck::Zeroable;

/// Stored bytes are written in aligned pieces of this size, which lets the page cache keep them in huge pages.
const PIECE: usize = HUGE_PAGE;
/// A whole number of the runs that [`Moments`] sums, for any type.
const SUMMED: usize = 16 << 10;
/// The stored bytes for each checksum of a compressed extent.
const COMPRESSED_STRIDE: u32 = 4096;

pub(super) struct ExtentWriter {
    field: Field,
    pub rows: u64,
    /// Whether the rows are image files, whose bytes have no statistics.
    are_images: bool,
    compressor: Option<Compressor>,
    /// Stored bytes that are not yet in a file.
    pending: Vec<u8>,
    /// Its own, if it has grown large.
    pub shard: Option<Shard>,
    values: Values,
    stored: Checksums,
    offsets: Vec<u64>,
    lengths: Vec<u64>,
}

/// What is known of the logical bytes so far.
#[derive(Default)]
struct Values {
    crc: Crc,
    moments: Moments,
    /// The values that `moments` has yet to take.
    rest: Vec<u8>,
}

/// Of the stored bytes so far.
#[derive(Default)]
struct Checksums {
    stride: u32,
    bytes: u64,
    /// Of all of them. It is left to [`Values`] unless they are compressed.
    whole: Crc,
    done: Vec<u32>,
    /// Of the stride in progress.
    partial: Crc,
}

impl ExtentWriter {
    pub fn new(field: &Field) -> Self {
        Self {
            field: field.clone(),
            rows: 0,
            are_images: false,
            compressor: None,
            pending: Vec::new(),
            shard: None,
            values: Values::default(),
            stored: Checksums { stride: field.stride(), ..Checksums::default() },
            offsets: vec![0],
            lengths: Vec::new(),
        }
    }

    pub fn compress(&mut self, codec: Codec) {
        (self.compressor, self.stored.stride) = (Some(Compressor::new(&self.field, codec)), COMPRESSED_STRIDE);
    }

    pub fn count_rows(&mut self, bytes: u64, lengths: &[u64]) -> Result<()> {
        let (unit, varying) = (self.field.unit_bytes(), self.field.varying());
        require!(!self.are_images, "{:?}: an extent cannot hold both images and arrays", self.field.name);
        if varying == 0 {
            require!(bytes.is_multiple_of(unit), "{:?}: {bytes} bytes are not whole rows", self.field.name);
            self.rows += bytes / unit;
            return Ok(());
        }
        let sizes = lengths.chunks(varying).map(|row| row.iter().fold(unit, |size, &axis| size.saturating_mul(axis)));
        require!(
            lengths.len().is_multiple_of(varying) && sizes.clone().fold(0, u64::saturating_add) == bytes,
            "{:?}: the lengths do not match the values",
            self.field.name
        );
        self.add_to_table(sizes, lengths);
        Ok(())
    }

    pub fn count_images(&mut self, bytes: u64, sizes: &[u64], lengths: &[u64]) -> Result<()> {
        let (name, are_alone) = (&self.field.name, self.are_images || (self.rows == 0 && self.compressor.is_none()));
        require!(self.field.can_hold_images() && are_alone, "{name:?} cannot hold images");
        let possible = |(&size, &[height, width]): (&u64, &[u64; 2])| format::is_possible_image(height, width, size);
        require!(
            lengths.len() == 2 * sizes.len()
                && sizes.iter().sum::<u64>() == bytes
                && sizes.iter().zip(lengths.as_chunks().0).all(possible),
            "{name:?}: the lengths do not match the files"
        );
        self.are_images = true;
        self.add_to_table(sizes.iter().copied(), lengths);
        Ok(())
    }

    fn add_to_table(&mut self, sizes: impl Iterator<Item = u64>, lengths: &[u64]) {
        for size in sizes {
            self.offsets.push(self.offsets[self.rows as usize] + size);
            self.rows += 1;
        }
        if self.field.varying() > 1 {
            self.lengths.extend(lengths);
        }
    }

    /// Takes the values of rows that have been counted. `create` makes a shard for it alone, if there may be one.
    pub fn append(
        &mut self,
        values: &[u8],
        packer: &mut Packer,
        create: impl FnOnce() -> Result<Option<Shard>>,
    ) -> Result<()> {
        let mut packed = Vec::new();
        let mut values = values;
        if let Some(compressor) = &mut self.compressor {
            self.values.add(&self.field, values);
            compressor.push(values, packer, &mut packed);
            values = &packed;
        }
        if self.shard.is_none() && self.pending.len() + values.len() >= PIECE {
            self.shard = create()?;
        }
        if let Some(mut shard) = self.shard.take() {
            while let Some(head) = values.split_off(..PIECE - self.pending.len()) {
                if self.pending.is_empty() {
                    self.store(head, &mut shard)?;
                } else {
                    self.pending.extend(head);
                    self.store_pending(&mut shard)?;
                }
            }
            self.shard = Some(shard);
        }
        self.pending.extend(values);
        Ok(())
    }

    fn store_pending(&mut self, shard: &mut Shard) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        self.store(&pending, shard)?;
        self.pending = pending;
        self.pending.clear();
        Ok(())
    }

    fn store(&mut self, bytes: &[u8], shard: &mut Shard) -> Result<()> {
        // Three passes, over blocks that stay in the cache between them.
        for block in bytes.chunks(128 << 10) {
            if self.compressor.is_some() {
                self.stored.whole.update(block);
            } else if self.are_images {
                self.values.crc.update(block);
            } else {
                self.values.add(&self.field, block);
            }
            self.stored.add(block);
        }
        shard.append(bytes)
    }

    /// Writes what is left to `shard`, which has this number in the index.
    pub fn finish(&mut self, shard: &mut Shard, packer: &mut Packer, field: u32, file: u32) -> Result<Extent> {
        if let Some(compressor) = &mut self.compressor {
            compressor.flush(packer, &mut self.pending);
        }
        self.store_pending(shard)?;
        self.values.moments.add(self.field.dtype, &std::mem::take(&mut self.values.rest));
        let Checksums { stride, bytes, whole, mut done, partial } = std::mem::take(&mut self.stored);
        if !bytes.is_multiple_of(stride.into()) {
            done.push(partial.value());
        }
        let mut tables = vec![0; (bytes.next_multiple_of(8) - bytes) as usize];
        done.resize(done.len().next_multiple_of(2), 0);
        tables.extend(bytemuck::cast_slice(&done));
        let row_table = tables.len();
        if self.field.varying() > 0 {
            tables.extend(bytemuck::cast_slice(&self.offsets));
            tables.extend(bytemuck::cast_slice(&self.lengths));
        }
        let mut extent = Extent {
            field,
            encoding: if self.are_images { Extent::IMAGE } else { Extent::FLAT },
            file,
            stride,
            values_crc: self.values.crc.value(),
            table_crc: format::crc(&tables[row_table..]),
            offset: shard.size - bytes,
            stored_bytes: bytes,
            rows: self.rows,
            moments: self.values.moments,
            blocks: Zeroable::zeroed(),
        };
        let mut stored_crc = extent.values_crc;
        if let Some(compressor) = &self.compressor {
            let (blocks, table) = compressor.finish(shard.size + tables.len() as u64);
            (extent.encoding, extent.blocks, stored_crc) = (Extent::COMPRESSED, blocks, whole.value());
            tables.extend(table);
        }
        shard.crc = format::crc_join(shard.crc, stored_crc, bytes);
        shard.append_summed(&tables)?;
        Ok(extent)
    }
}

impl Values {
    /// Sums are rounded, so they are taken over the same runs of values however those come.
    fn add(&mut self, field: &Field, mut values: &[u8]) {
        self.crc.update(values);
        if !self.rest.is_empty() {
            let head = values.split_off(..SUMMED - self.rest.len()).unwrap_or_else(|| std::mem::take(&mut values));
            self.rest.extend(head);
            if self.rest.len() == SUMMED {
                self.moments.add(field.dtype, &std::mem::take(&mut self.rest));
            }
        }
        let (runs, rest) = values.split_at(values.len() / SUMMED * SUMMED);
        self.moments.add(field.dtype, runs);
        self.rest.extend(rest);
    }
}

impl Checksums {
    fn add(&mut self, mut bytes: &[u8]) {
        let stride = u64::from(self.stride);
        while !bytes.is_empty() {
            let head;
            (head, bytes) = bytes.split_at(bytes.len().min((stride - self.bytes % stride) as usize));
            self.bytes += head.len() as u64;
            if head.len() as u64 == stride {
                self.done.push(format::crc(head));
                continue;
            }
            self.partial.update(head);
            if self.bytes.is_multiple_of(stride) {
                self.done.push(std::mem::take(&mut self.partial).value());
            }
        }
    }
}
