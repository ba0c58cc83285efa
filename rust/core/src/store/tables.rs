//! Reads the tables that follow an extent's values: its checksums, its row table and its block table.

use super::{Storage, StorageFile, files::explain};
use crate::{
    Error, Result,
    error::require,
    format::{self, Crc, Extent, Field, Index, RowTable},
    waiting,
};
use bytemuck::Pod;
use std::{
    io,
    ops::Range,
    path::Path,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

pub(super) fn read_table<T: Pod>(file: &dyn StorageFile, offsets: Range<u64>) -> io::Result<Vec<T>> {
    // A false index must not be able to ask for any amount of memory.
    if file.size()? < offsets.end {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let count = (offsets.end - offsets.start) as usize / size_of::<T>();
    let mut table = bytemuck::try_zeroed_vec(count).map_err(|()| io::ErrorKind::OutOfMemory)?;
    file.read_exact_at(bytemuck::cast_slice_mut(&mut table), offsets.start)?;
    Ok(table)
}

/// `None` if the table is damaged. Row tables say where to read, so they are always checked, and never mapped.
pub(super) fn read_row_table(file: &dyn StorageFile, field: &Field, extent: &Extent) -> io::Result<Option<RowTable>> {
    let words: Vec<u64> = read_table(file, extent.row_table(field.varying()))?;
    let sound = format::crc(bytemuck::cast_slice(&words)) == extent.table_crc;
    Ok(sound.then(|| RowTable::new(words, field, extent)).flatten())
}

/// The checksum of a ragged field's row lengths, which tells apart the same values cut into other rows.
///
/// It continues `sum` over the rows of `extents`. Each row table is dropped once it is summed.
pub fn sum_lengths(
    storage: &dyn Storage,
    folder: &Path,
    index: &Index,
    field: &Field,
    extents: &[Extent],
    sum: u32,
) -> Result<u32> {
    let sums: Vec<AtomicU32> = extents.iter().map(|_| AtomicU32::new(0)).collect();
    let mut work = extents.iter().zip(&sums);
    let add = |(extent, sum): (&Extent, &AtomicU32)| {
        sum_extent(storage, folder, index, field, extent).map(|found| sum.store(found, Relaxed))
    };
    if storage.is_remote() { waiting::for_each(work.collect(), add) } else { work.try_for_each(add) }?;
    let join = |all, (extent, sum): (&Extent, AtomicU32)| {
        format::crc_join(all, sum.into_inner(), 8 * extent.rows * field.varying() as u64)
    };
    Ok(extents.iter().zip(sums).fold(sum, join))
}

fn sum_extent(storage: &dyn Storage, folder: &Path, index: &Index, field: &Field, extent: &Extent) -> Result<u32> {
    require!(
        extent.is_known() && field.varying() > 0,
        "{}: field {:?} has no row table that this shardfeed can read. Upgrade it.",
        folder.display(),
        field.name
    );
    let entry = &index.files[extent.file as usize];
    let path = folder.join(format::shard_name(&entry.id));
    let table = storage
        .open_shard(&path, entry.size)
        .and_then(|file| read_row_table(&*file, field, extent))
        .map_err(|cause| explain(&path, cause))?
        .ok_or_else(|| Error::damaged(&path, format!("field {:?} has a damaged row table", field.name)))?;

    let (mut crc, mut lengths) = (Crc::default(), Vec::<u64>::new());
    let rows = extent.rows as usize;
    for first in (0..rows).step_by(4096) {
        lengths.clear();
        lengths.extend((first..rows.min(first + 4096)).flat_map(|row| table.lengths(row)));
        crc.update(bytemuck::cast_slice(&lengths));
    }
    Ok(crc.value())
}
