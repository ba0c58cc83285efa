//! Describing arrays that stay in their own files.

use crate::{
    Error, Result,
    format::{self, BlockEntry, Blocks, Codec, Extent, FileEntry, Index},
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

/// An array that lies in a file of the user's.
#[derive(Clone)]
pub struct LinkedArray {
    /// The number of the field that it becomes.
    pub field: u32,
    /// Where it starts in the file, if it is flat.
    pub offset: u64,
    /// Its logical size.
    pub bytes: u64,
    /// Its chunks, if it is not flat.
    pub chunks: Option<Chunks>,
}

/// The chunks of an HDF5 array, which follow one another in its logical bytes.
#[derive(Clone)]
pub struct Chunks {
    /// Their offsets count from the start of the file.
    pub table: Vec<BlockEntry>,
    /// The logical bytes in each.
    pub bytes: u32,
    /// The bytes in an element that is shuffled.
    pub element: u32,
}

/// Describes `rows` rows of each of `arrays` in the file at `path`, to be stored as `name`.
pub fn link(path: &Path, name: &[u8], rows: u64, arrays: Vec<LinkedArray>) -> Result<Index> {
    let Fingerprint { size, time, crc } = fingerprint(path)?;
    let mut index = Index::default();
    let (name_len, name) = (name.len() as u64, index.intern(name));
    index.files.push(FileEntry { kind: FileEntry::LINKED, crc, size, id: time, name, name_len });
    for LinkedArray { field, offset, bytes, chunks } in arrays {
        let flat = Extent { field, offset, stored_bytes: bytes, rows, values_crc: crc, ..Extent::zeroed() };
        let extent = chunks.map_or(flat, |chunks| in_chunks(flat, chunks, &mut index));
        index.extents.push(extent);
    }
    Ok(index)
}

/// Puts the table on the heap of `index`.
fn in_chunks(flat: Extent, Chunks { mut table, bytes, element }: Chunks, index: &mut Index) -> Extent {
    let offset = table.iter().map(|chunk| chunk.offset).min().unwrap_or(0);
    table.iter_mut().for_each(|chunk| chunk.offset -= offset);
    let stored_bytes = table.iter().map(|chunk| chunk.offset.saturating_add(chunk.bytes.into())).max().unwrap_or(0);
    let any = |filter: u32| table.iter().any(|chunk| chunk.filters & filter != 0);
    let blocks = Blocks {
        logical_bytes: flat.stored_bytes,
        table: index.intern(bytemuck::cast_slice(&table)),
        table_crc: format::crc(bytemuck::cast_slice(&table)),
        block_bytes: bytes,
        codec: if any(BlockEntry::COMPRESSED) { Codec::Gzip as u32 } else { 0 },
        element: if any(BlockEntry::SHUFFLED) { element } else { 1 },
    };
    Extent { encoding: Extent::CHUNKS, offset, stored_bytes, blocks, ..flat }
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
