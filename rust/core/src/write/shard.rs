//! Writes one extent per field. A large extent streams into a shard of its own; the small ones share one.

use super::{Disk, DiskFile, random_id};
use crate::{
    Error, Result,
    error::require,
    format::{self, ALIGNMENT, Crc, Extent, Field, FileEntry, Id, Index, check_fields},
    memory::HUGE_PAGE,
    numeric::Moments,
};
use std::{
    mem,
    path::{Path, PathBuf},
    sync::Arc,
};

/// Values are written in aligned pieces of this size, which lets the page cache keep them in huge pages.
const PIECE: usize = HUGE_PAGE;
/// Fields past this many share a shard however large they grow, to bound the open files.
const MAX_OPEN: usize = 32;

/// Writes some rows of all fields, as one extent for each.
pub struct ShardWriter {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    columns: Vec<ExtentWriter>,
    open: usize,
}

struct ExtentWriter {
    field: Field,
    rows: u64,
    /// Values not yet in a file.
    pending: Vec<u8>,
    shard: Option<Shard>,
    summary: Summary,
    offsets: Vec<u64>,
    lengths: Vec<u64>,
}

/// What is known of the values already in a file.
#[derive(Default)]
struct Summary {
    /// Whether they are image files, whose bytes have no statistics.
    are_images: bool,
    bytes: u64,
    whole: Crc,
    checksums: Vec<u32>,
    /// Of the stride in progress.
    partial: Crc,
    moments: Moments,
}

struct Shard {
    file: Box<dyn DiskFile>,
    path: PathBuf,
    id: Id,
    size: u64,
    crc: u32,
}

impl ShardWriter {
    /// Checks the fields. No file is made before there are values for it.
    pub fn new(disk: Arc<dyn Disk>, folder: &Path, fields: &[Field]) -> Result<Self> {
        check_fields(fields).map_err(|fault| Error::Invalid(format!("cannot write {}: {fault}", folder.display())))?;
        let columns = fields.iter().map(|field| ExtentWriter {
            field: field.clone(),
            rows: 0,
            pending: Vec::new(),
            shard: None,
            summary: Summary::default(),
            offsets: vec![0],
            lengths: Vec::new(),
        });
        Ok(Self { disk, folder: folder.into(), columns: columns.collect(), open: 0 })
    }

    /// Adds rows to a field. For a ragged one, `lengths` holds the lengths of each row's varying axes.
    pub fn write(&mut self, field: usize, values: &[u8], lengths: &[u64]) -> Result<()> {
        self.columns[field].count_rows(values.len() as u64, lengths)?;
        self.append(field, values)
    }

    /// Adds image `files` to a field. Each has one of `sizes` in bytes, and two of `lengths`: its height and width.
    pub fn write_images(&mut self, field: usize, files: &[u8], sizes: &[u64], lengths: &[u64]) -> Result<()> {
        self.columns[field].count_images(files.len() as u64, sizes, lengths)?;
        self.append(field, files)
    }

    fn append(&mut self, field: usize, mut values: &[u8]) -> Result<()> {
        let column = &mut self.columns[field];
        if column.shard.is_none() && column.pending.len() + values.len() >= PIECE && self.open < MAX_OPEN {
            column.shard = Some(Shard::create(&*self.disk, &self.folder)?);
            self.open += 1;
        }
        if let Some(shard) = &mut column.shard {
            while let Some(head) = values.split_off(..PIECE - column.pending.len()) {
                let mut piece = head;
                if !column.pending.is_empty() {
                    column.pending.extend(head);
                    piece = &column.pending;
                }
                column.summary.add(&column.field, piece);
                shard.append(piece)?;
                column.pending.clear();
            }
        }
        column.pending.extend(values);
        Ok(())
    }

    /// Makes the shards durable and describes them, without origins.
    pub fn finish(mut self) -> Result<Index> {
        let mut index = Index::default();
        let mut columns: Vec<_> = self.columns.iter_mut().enumerate().filter(|(_, column)| column.rows > 0).collect();
        // Small extents follow the last large one in its shard.
        columns.sort_by_key(|(_, column)| column.shard.is_none());
        let mut current: Option<Shard> = None;
        for (number, column) in columns {
            let mut shard = match (column.shard.take(), current.take()) {
                (Some(own), Some(previous)) => {
                    index.files.push(previous.close()?);
                    own
                }
                (Some(shard), None) => shard,
                (None, Some(mut shared)) => {
                    shared.append_summed(&vec![0; (shared.size.next_multiple_of(ALIGNMENT) - shared.size) as usize])?;
                    shared
                }
                (None, None) => Shard::create(&*self.disk, &self.folder)?,
            };
            index.extents.push(column.finish(&mut shard, number as u32, index.files.len() as u32)?);
            current = Some(shard);
        }
        if let Some(shard) = current {
            index.files.push(shard.close()?);
        }
        Ok(index)
    }
}

/// Writes a shard without extents, for the arrays that are not per sample. The caller lays them out.
pub struct ArrayShardWriter(Shard);

impl ArrayShardWriter {
    /// Makes the file.
    pub fn new(disk: &dyn Disk, folder: &Path) -> Result<Self> {
        Shard::create(disk, folder).map(Self)
    }

    /// Adds bytes to it.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.append_summed(bytes)
    }

    /// Makes the shard durable and describes it.
    pub fn finish(self) -> Result<Index> {
        Ok(Index { files: vec![self.0.close()?], ..Index::default() })
    }
}

impl ExtentWriter {
    fn count_rows(&mut self, bytes: u64, lengths: &[u64]) -> Result<()> {
        let (unit, varying) = (self.field.unit_bytes(), self.field.varying());
        require!(!self.summary.are_images, "{:?}: an extent cannot hold both images and arrays", self.field.name);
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

    fn count_images(&mut self, bytes: u64, sizes: &[u64], lengths: &[u64]) -> Result<()> {
        let (name, are_alone) = (&self.field.name, self.rows == 0 || self.summary.are_images);
        require!(self.field.can_hold_images() && are_alone, "{name:?} cannot hold images");
        let possible = |(&size, &[height, width]): (&u64, &[u64; 2])| format::is_possible_image(height, width, size);
        require!(
            lengths.len() == 2 * sizes.len()
                && sizes.iter().sum::<u64>() == bytes
                && sizes.iter().zip(lengths.as_chunks().0).all(possible),
            "{name:?}: the lengths do not match the files"
        );
        self.summary.are_images = true;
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

    fn finish(&mut self, shard: &mut Shard, field: u32, file: u32) -> Result<Extent> {
        self.summary.add(&self.field, &self.pending);
        shard.append(&self.pending)?;
        let Summary { are_images, bytes, whole, mut checksums, partial, moments } = mem::take(&mut self.summary);
        shard.crc = format::crc_join(shard.crc, whole.value(), bytes);
        let (offset, stride) = (shard.size - bytes, self.field.stride());
        if !bytes.is_multiple_of(stride.into()) {
            checksums.push(partial.value());
        }
        let mut tables = vec![0; (bytes.next_multiple_of(8) - bytes) as usize];
        checksums.resize(checksums.len().next_multiple_of(2), 0);
        tables.extend(bytemuck::cast_slice(&checksums));
        let row_table = tables.len();
        if self.field.varying() > 0 {
            tables.extend(bytemuck::cast_slice(&self.offsets));
            tables.extend(bytemuck::cast_slice(&self.lengths));
        }
        shard.append_summed(&tables)?;
        let (values_crc, table_crc) = (whole.value(), format::crc(&tables[row_table..]));
        let encoding = if are_images { Extent::IMAGE } else { Extent::FLAT };
        Ok(Extent {
            field,
            encoding,
            file,
            stride,
            values_crc,
            table_crc,
            offset,
            stored_bytes: bytes,
            rows: self.rows,
            moments,
        })
    }
}

impl Summary {
    fn add(&mut self, field: &Field, values: &[u8]) {
        let stride = u64::from(field.stride());
        // Three passes, over blocks that stay in the cache between them.
        for mut block in values.chunks(128 << 10) {
            self.whole.update(block);
            if !self.are_images {
                self.moments.add(field.dtype, block);
            }
            while !block.is_empty() {
                let head;
                (head, block) = block.split_at(block.len().min((stride - self.bytes % stride) as usize));
                self.bytes += head.len() as u64;
                if head.len() as u64 == stride {
                    self.checksums.push(format::crc(head));
                    continue;
                }
                self.partial.update(head);
                if self.bytes.is_multiple_of(stride) {
                    self.checksums.push(mem::take(&mut self.partial).value());
                }
            }
        }
    }
}

impl Shard {
    fn create(disk: &dyn Disk, folder: &Path) -> Result<Self> {
        let id = random_id();
        let path = folder.join(format::shard_name(&id));
        let file = disk.create(&path).map_err(|cause| Error::io("create", &path, cause))?;
        Ok(Self { file, path, id, size: 0, crc: 0 })
    }

    /// Leaves the checksum to the caller.
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.size += bytes.len() as u64;
        self.file.append(bytes).map_err(|cause| Error::io("write", &self.path, cause))
    }

    fn append_summed(&mut self, bytes: &[u8]) -> Result<()> {
        self.crc = format::crc_join(self.crc, format::crc(bytes), bytes.len() as u64);
        self.append(bytes)
    }

    fn close(mut self) -> Result<FileEntry> {
        self.append_summed(&format::trailer(&self.id))?;
        self.file.sync().map_err(|cause| Error::io("sync", &self.path, cause))?;
        Ok(FileEntry { kind: FileEntry::SHARD, crc: self.crc, size: self.size, id: self.id, name: 0, name_len: 0 })
    }
}
