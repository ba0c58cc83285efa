//! An opened dataset: a snapshot of its manifest and index, and its files, opened when first read.
//!
//! Nothing here takes a lock, so a forked child can go on using a store whatever other threads were doing.

mod column;
mod encoding;
mod files;
mod images;
mod storage;
mod tables;
mod verify;

pub(crate) use column::Column;
pub use encoding::{Block, Encoding};
pub(crate) use files::Fingerprint;
pub(crate) use files::MAX_MAPS;
pub use images::{ImageFile, ImageSizes};
pub use storage::{LocalStorage, Storage, StorageFile};
pub(crate) use tables::sum_lengths;

use crate::{
    Error, Result,
    format::{self, Index, MANIFEST, MAX_MANIFEST, Manifest, Origin},
    lookup::Lookup,
};
use once_cell::race::OnceBox;
use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
};

/// An opened dataset.
pub struct Store {
    storage: Arc<dyn Storage>,
    pub(crate) folder: PathBuf,
    manifest: Manifest,
    index: Index,
    maps: Vec<OnceBox<files::Mapping>>,
    columns: Vec<OnceBox<column::ColumnState>>,
    origins: OnceBox<Lookup>,
    huge_pages: AtomicBool,
}

fn lazy<T>(count: usize) -> Vec<OnceBox<T>> {
    (0..count).map(|_| OnceBox::new()).collect()
}

/// Reads a whole file, or returns `None` if it is longer than `limit`.
fn read_small(storage: &dyn Storage, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let file = storage.open(path, false)?;
    let size = file.size()?;
    if size > limit {
        return Ok(None);
    }
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(Some(bytes))
}

fn read_manifest(storage: &dyn Storage, folder: &Path) -> Result<Manifest> {
    let path = folder.join(MANIFEST);
    let bytes = read_small(storage, &path, MAX_MANIFEST).map_err(|cause| Error::io("read", &path, cause))?;
    Manifest::decode(&bytes.ok_or_else(|| Error::damaged(&path, "it is larger than the limit of 16 MiB"))?, &path)
}

fn read_index(storage: &dyn Storage, folder: &Path, manifest: &Manifest) -> Result<Index> {
    let path = folder.join(manifest.index.name());
    let bytes = read_small(storage, &path, manifest.index.bytes).map_err(|cause| files::explain(&path, cause))?;
    let index =
        bytes.filter(|bytes| format::crc(bytes) == manifest.index.crc32c).and_then(|bytes| Index::decode(&bytes));
    let index = index.ok_or_else(|| Error::damaged(&path, "the index fails its checksum"))?;
    index.check(&manifest.fields, manifest.rows).map_err(|fault| Error::damaged(&path, fault))?;
    Ok(index)
}

impl Store {
    /// `folder` should be absolute, since files are opened later.
    pub fn open(storage: Arc<dyn Storage>, folder: &Path) -> Result<Self> {
        let mut manifest = read_manifest(&*storage, folder)?;
        let index = loop {
            match read_index(&*storage, folder, &manifest) {
                Ok(index) => break index,
                // A commit may have replaced the index between the two reads.
                Err(error) => match read_manifest(&*storage, folder) {
                    Ok(newer) if newer.index.id != manifest.index.id => manifest = newer,
                    _ => return Err(error),
                },
            }
        };
        let (maps, columns) = (lazy(index.files.len()), lazy(manifest.fields.len()));
        Ok(Self {
            storage,
            folder: folder.into(),
            manifest,
            index,
            maps,
            columns,
            origins: OnceBox::new(),
            huge_pages: false.into(),
        })
    }

    /// The manifest, as it was when the store was opened.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The index that the manifest names.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// The extents of a field.
    pub fn extents(&self, field: usize) -> &[format::Extent] {
        &self.index.extents[self.index.extents_of(field)]
    }

    /// The bytes that a field's values take in its files.
    pub fn stored_bytes(&self, field: usize) -> u64 {
        self.extents(field).iter().map(|extent| extent.stored_bytes).sum()
    }

    /// The bytes that they have once decoded. Where this release cannot decode them, the stored ones have to do.
    pub fn logical_bytes(&self, field: usize) -> u64 {
        self.column(field).map_or_else(|_| self.stored_bytes(field), |column| column.logical_bytes())
    }

    /// The checksum of the lengths of a ragged field's first `rows` rows, read from its row tables.
    pub fn sum_lengths(&self, field: usize, rows: u64) -> Result<u32> {
        let found = self.manifest.fields.get(field).zip(self.index.extents_for(field, 0..rows));
        let (field, extents) = found.ok_or_else(|| Error::Invalid(format!("no extent ends at row {rows}")))?;
        sum_lengths(&*self.storage, &self.folder, &self.index, field, extents, 0)
    }

    /// The record that covers an origin number, and the number's place in it.
    pub fn origin(&self, number: u64) -> Result<(&Origin, u64)> {
        if number >= self.manifest.rows {
            return Err(Error::damaged(&self.folder, format!("no sample has the origin {number}")));
        }
        let sizes = self.index.origins.iter().map(|origin| origin.rows);
        let lookup = self.origins.get_or_init(|| Box::new(Lookup::of_sizes(sizes).expect("checked on opening").0));
        let record = lookup.find(number);
        Ok((&self.index.origins[record], number - lookup.start(record)))
    }
}
