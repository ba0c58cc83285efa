//! Writes one extent per field. A large extent streams into a shard of its own; the small ones share one.

use super::{Disk, extent::ExtentWriter, file::Shard};
use crate::{
    Error, Result,
    codec::Packer,
    error::require,
    format::{ALIGNMENT, Codec, Field, Index, check_fields},
};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

/// Fields past this many share a shard however large they grow, to bound the open files.
const MAX_OPEN: usize = 32;

/// Writes some rows of all fields, as one extent for each.
pub struct ShardWriter {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    columns: Vec<ExtentWriter>,
    open: usize,
    packer: Packer,
}

impl ShardWriter {
    /// Checks the fields. No file is made before there are values for it.
    pub fn new(disk: Arc<dyn Disk>, folder: &Path, fields: &[Field]) -> Result<Self> {
        check_fields(fields).map_err(|fault| Error::Invalid(format!("cannot write {}: {fault}", folder.display())))?;
        let columns = fields.iter().map(ExtentWriter::new).collect();
        Ok(Self { disk, folder: folder.into(), columns, open: 0, packer: Packer::default() })
    }

    /// Has a field compressed. It must have no rows yet.
    pub fn compress(&mut self, field: usize, codec: Codec) -> Result<()> {
        require!(codec != Codec::Gzip && self.columns[field].rows == 0, "a field cannot be compressed so");
        self.columns[field].compress(codec);
        Ok(())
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

    fn append(&mut self, field: usize, values: &[u8]) -> Result<()> {
        self.columns[field].append(values, &mut self.packer, || {
            let shard = (self.open < MAX_OPEN).then(|| Shard::create(&*self.disk, &self.folder));
            self.open += usize::from(shard.is_some());
            shard.transpose()
        })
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
            index.extents.push(column.finish(&mut shard, &mut self.packer, number as u32, index.files.len() as u32)?);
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
