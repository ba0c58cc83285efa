//! Describing arrays that stay in their own files.

use crate::{
    Error, Result,
    format::{Extent, FileEntry, Index},
    store::{Fingerprint, LocalStorage, Storage, Store},
};
use bytemuck::Zeroable;
use std::path::Path;

fn fingerprint(path: &Path) -> Result<Fingerprint> {
    LocalStorage
        .open(path, true)
        .and_then(|file| Fingerprint::of(&*file))
        .map_err(|cause| Error::io("read", path, cause))
}

/// An array that lies flat in a file of the user's.
#[derive(Clone, Copy)]
pub struct LinkedArray {
    /// The number of the field that it becomes.
    pub field: u32,
    /// Where it starts in the file.
    pub offset: u64,
    /// Its size.
    pub bytes: u64,
}

/// Describes `rows` rows of each of `arrays` in the file at `path`, to be stored as `name`.
pub fn link(path: &Path, name: &[u8], rows: u64, arrays: &[LinkedArray]) -> Result<Index> {
    let Fingerprint { size, time, crc } = fingerprint(path)?;
    let mut index = Index::default();
    let (name_len, name) = (name.len() as u64, index.intern(name));
    index.files.push(FileEntry { kind: FileEntry::LINKED, crc, size, id: time, name, name_len });
    let extent = |&LinkedArray { field, offset, bytes }| Extent {
        field,
        offset,
        stored_bytes: bytes,
        rows,
        values_crc: crc,
        ..Extent::zeroed()
    };
    index.extents.extend(arrays.iter().map(extent));
    Ok(index)
}

/// The store's index, accepting the new modification time of each linked file that seems otherwise the same.
pub fn relink(store: &Store) -> Result<Index> {
    let mut index = store.index().clone();
    for (number, file) in index.files.iter_mut().enumerate().filter(|(_, file)| file.is_linked()) {
        let path = store.path(number);
        let found = fingerprint(&path)?;
        if (found.size, found.crc) != (file.size, file.crc) {
            let path = path.display();
            return Err(Error::Corrupt(format!("{path} is not a copy of the linked file. Convert again.")));
        }
        file.id = found.time;
    }
    Ok(index)
}
