//! An opened dataset: a snapshot of its manifest and index, and its files, opened when first read.
//!
//! Nothing here takes a lock, so a forked child can go on using a store whatever other threads were doing.

mod blocks;
mod column;
mod files;
mod images;
mod mapped_rows;
mod per_extent;
mod storage;
mod tables;
mod verify;

pub(crate) use blocks::Block;
pub(crate) use column::Column;
pub(crate) use files::Fingerprint;
pub(crate) use files::MAX_MAPS;
pub use images::{ImageFile, ImageSizes};
pub use storage::{LocalStorage, Storage, StorageFile};
pub(crate) use tables::sum_lengths;

use crate::{
    Error, Result,
    error::require,
    format::{self, Index, MANIFEST, MAX_MANIFEST, Manifest, Origin},
    lookup::Lookup,
};
use once_cell::race::OnceBox;
use std::{
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
};

/// An opened dataset.
pub struct Store {
    storage: Arc<dyn Storage>,
    is_remote: bool,
    pub(crate) folder: PathBuf,
    manifest: Manifest,
    index: Index,
    maps: Vec<OnceBox<files::Mapping>>,
    /// By file, set once a remote shard is known to be the right one. Empty for a local store.
    checked: Vec<per_extent::Lazy<()>>,
    columns: Vec<OnceBox<column::ColumnState>>,
    origins: OnceBox<Lookup>,
    huge_pages: AtomicBool,
}

fn lazy<T>(count: usize) -> Vec<OnceBox<T>> {
    (0..count).map(|_| OnceBox::new()).collect()
}

fn read_manifest(storage: &dyn Storage, folder: &Path) -> Result<Manifest> {
    let path = folder.join(MANIFEST);
    let bytes = storage.read_whole(&path, MAX_MANIFEST).map_err(|cause| Error::io("read", &path, cause))?;
    Manifest::decode(&bytes.ok_or_else(|| Error::damaged(&path, "it is larger than the limit of 16 MiB"))?, &path)
}

fn read_index(storage: &dyn Storage, folder: &Path, manifest: &Manifest) -> Result<Index> {
    let path = folder.join(manifest.index.name());
    let bytes = storage.read_whole(&path, manifest.index.bytes).map_err(|cause| files::explain(&path, cause))?;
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
        let is_remote = storage.is_remote();
        require!(
            !is_remote || !index.files.iter().any(format::FileEntry::is_linked),
            "{} links to files outside itself, which a remote dataset may not. Convert it again without --link.",
            folder.display()
        );
        let checked = index.files.iter().filter(|_| is_remote).map(|_| per_extent::Lazy::new()).collect();
        let (maps, columns) = (lazy(index.files.len()), lazy(manifest.fields.len()));
        Ok(Self {
            storage,
            is_remote,
            checked,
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

    /// Whether each read is a request over a network.
    #[inline]
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// The bytes that a field's values take in its files.
    pub fn stored_bytes(&self, field: usize) -> u64 {
        let chunks = |extent| self.index.chunks(extent, &self.manifest.fields[field]).into_iter();
        let bytes = self.extents(field).iter().map(|extent| match extent.encoding {
            // Other arrays may lie between them.
            format::Extent::CHUNKS => chunks(extent).map(|chunk| u64::from(chunk.bytes)).sum(),
            _ => extent.stored_bytes,
        });
        bytes.fold(0, u64::saturating_add)
    }

    /// The bytes that they have once unpacked.
    pub fn logical_bytes(&self, field: usize) -> u64 {
        self.extents(field).iter().map(format::Extent::logical_bytes).sum()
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
