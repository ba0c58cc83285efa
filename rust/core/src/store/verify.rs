//! Checking stored bytes against their checksums.

use super::{Column, StorageFile, Store};
use crate::{
    Error, Result,
    format::{self, BlockEntry, Crc, Extent},
    lookup::divide,
    simd,
};
use std::ops::Range;

/// Bytes read at a time.
const PIECE: u64 = 1 << 20;

impl Column<'_> {
    /// Whether all its values can be checked. A gzipped chunk has a checksum of its own, which unpacking checks.
    pub fn has_checksums(&self) -> bool {
        let is_gzipped = |chunk: &BlockEntry| chunk.filters & BlockEntry::COMPRESSED != 0;
        self.extents.iter().all(|extent| match extent.encoding {
            Extent::CHUNKS => self.store.index.chunks(extent, self.field).iter().all(is_gzipped),
            _ => extent.stride > 0,
        })
    }

    /// The extent and the stride that hold an address, and that stride's addresses.
    #[inline(always)]
    pub fn stride_at(&self, address: u64) -> (usize, usize, Range<u64>) {
        let extent = self.extent_at(address);
        let (whole, size) = (self.addresses(extent), u64::from(self.extents[extent].stride).max(1));
        let stride = divide(address - whole.start, size);
        (extent, stride as usize, whole.start + stride * size..whole.end.min(whole.start + (stride + 1) * size))
    }

    /// Widens a range of addresses to whole strides.
    pub fn whole_strides(&self, addresses: Range<u64>) -> Range<u64> {
        if addresses.is_empty() {
            addresses
        } else {
            self.stride_at(addresses.start).2.start..self.stride_at(addresses.end - 1).2.end
        }
    }

    /// Asks for what checking a range reads besides the range: its first checksum, and the rest of a short stride.
    #[inline(always)]
    pub fn prefetch_check(&self, addresses: Range<u64>) {
        if addresses.is_empty() {
            return;
        }
        let (extent, stride, whole) = self.stride_at(addresses.start);
        // A failure is met again by the check.
        if let Ok(checksums) = self.checksums(extent) {
            simd::prefetch(checksums.as_ptr().wrapping_add(stride).cast(), 4);
        }
        if let (len @ ..=512, Some((start, values))) = (whole.end - whole.start, self.mapped_near(whole.start)) {
            simd::prefetch(values.as_ptr().wrapping_add((whole.start - start) as usize), len as usize);
        }
    }

    /// Checks the bytes of one stride.
    #[inline]
    pub fn check(&self, extent: usize, stride: usize, bytes: &[u8]) -> Result<()> {
        if self.checksums(extent)?[stride] == format::crc(bytes) {
            return Ok(());
        }
        let start = stride as u64 * u64::from(self.extents[extent].stride);
        Err(self.failure(extent, start..start + bytes.len() as u64))
    }

    fn failures(&self, extent: usize, offset: u64, bytes: &[u8]) -> Result<impl Iterator<Item = Range<u64>>> {
        let stride = self.extents[extent].stride as usize;
        let pairs = bytes.chunks(stride).zip(&self.checksums(extent)?[offset as usize / stride..]);
        let placed = pairs.zip((offset..).step_by(stride));
        Ok(placed.filter_map(|((bytes, &sum), at)| (format::crc(bytes) != sum).then_some(at..at + bytes.len() as u64)))
    }

    /// For some stored offsets in an extent.
    fn failure(&self, extent: usize, offsets: Range<u64>) -> Error {
        match self.decoded_from(extent, offsets) {
            Ok(offsets) => self.damage_at(extent, offsets, "fails its checksum"),
            Err(error) => error,
        }
    }

    /// Names the samples that have some logical offsets in an extent.
    pub(super) fn damage_at(&self, extent: usize, offsets: Range<u64>, what: &str) -> Error {
        let all = self.rows(extent);
        let within = match self.field.row_bytes() {
            Some(row) => offsets.start / row..offsets.end.div_ceil(row),
            None => match self.row_table(extent) {
                Ok(table) => {
                    let touches =
                        |&row: &usize| table.bytes(row).end > offsets.start && table.bytes(row).start < offsets.end;
                    let mut rows = (0..(all.end - all.start) as usize).filter(touches);
                    let first = rows.next().unwrap_or(0);
                    first as u64..rows.next_back().unwrap_or(first) as u64 + 1
                }
                Err(error) => return error,
            },
        };
        self.damage(extent, all.start + within.start..all.start + within.end, what)
    }

    /// Adds what is wrong with an extent to `faults`.
    fn verify(&self, number: usize, file: &dyn StorageFile, faults: &mut Vec<Error>) -> Result<()> {
        let extent = &self.extents[number];
        if self.field.varying() > 0 {
            self.row_table(number)?;
        }
        if extent.has_blocks() {
            self.block_table(number)?;
        }
        let mut buffer = vec![0; PIECE.next_multiple_of(extent.stride.into()).min(extent.stored_bytes) as usize];
        let mut damaged: Vec<Range<u64>> = Vec::new();
        for offset in (0..extent.stored_bytes).step_by(buffer.len().max(1)) {
            let len = buffer.len().min((extent.stored_bytes - offset) as usize);
            file.read_exact_at(&mut buffer[..len], extent.offset + offset)
                .map_err(|cause| self.store.read_error(extent.file as usize, cause))?;
            for offsets in self.failures(number, offset, &buffer[..len])? {
                match damaged.last_mut() {
                    Some(last) if last.end == offsets.start => last.end = offsets.end,
                    _ => damaged.push(offsets),
                }
            }
        }
        faults.extend(damaged.into_iter().map(|offsets| self.failure(number, offsets)));
        Ok(())
    }
}

impl Store {
    /// Everything that is wrong with one file. A linked file is only checked to be the same file.
    pub fn verify(&self, number: usize) -> Vec<Error> {
        let is_linked = self.index.files[number].is_linked();
        let check =
            |file: Box<dyn StorageFile>| Ok((is_linked || self.read_through(number, &*file, |_| Ok(()))?, file));
        let checked = self.open_file(number).and_then(check);
        if matches!(checked, Ok((true, _))) {
            return Vec::new();
        }
        let mut faults = Vec::new();
        let mut held = Vec::new();
        for column in (0..self.manifest.fields.len()).filter_map(|field| self.column(field).ok()) {
            for extent in (0..column.extents.len()).filter(|&extent| column.extents[extent].file as usize == number) {
                let rows = column.rows(extent);
                held.push(format!("field {:?} in samples {} to {}", column.field.name, rows.start, rows.end - 1));
                if let Ok((_, file)) = &checked
                    && let Err(error) = column.verify(extent, &**file, &mut faults)
                {
                    faults.push(error);
                }
            }
        }
        let has_arrays = held.is_empty() && self.index.array_shards().contains(&number);
        if has_arrays {
            held.push("arrays that are not per sample".into());
        }
        match checked {
            Err(error) => faults.push(Error::Corrupt(format!("{error} It holds {}.", held.join(", ")))),
            Ok(_) if has_arrays => {
                faults.push(Error::damaged(&self.path(number), "arrays that are not per sample have changed"));
            }
            Ok(_) if faults.is_empty() => {
                faults.push(Error::damaged(&self.path(number), "bytes that no readable sample uses have changed"));
            }
            Ok(_) => {}
        }
        faults
    }

    /// Calls `visit` with all the bytes of a shard. Returns whether they had its checksum.
    pub(crate) fn read_through(
        &self,
        number: usize,
        file: &dyn StorageFile,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool> {
        let entry = &self.index.files[number];
        let (mut crc, mut buffer) = (Crc::default(), vec![0; entry.size.min(8 * PIECE) as usize]);
        for offset in (0..entry.size).step_by(buffer.len()) {
            let piece = &mut buffer[..(entry.size - offset).min(8 * PIECE) as usize];
            file.read_exact_at(piece, offset).map_err(|cause| self.read_error(number, cause))?;
            crc.update(piece);
            visit(piece)?;
        }
        Ok(crc.value() == entry.crc)
    }
}
