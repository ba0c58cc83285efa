//! One field of a store. Its extents' values, laid end to end, form one range of *addresses*.

use super::{Store, lazy};
use crate::{
    Error, Result,
    error::require,
    format::{self, Extent, Field, RowTable},
    lookup::Lookup,
};
use bytemuck::Pod;
use once_cell::race::OnceBox;
use std::{
    ops::Range,
    sync::atomic::{AtomicPtr, Ordering},
};

/// What a column builds on first use.
pub(super) struct ColumnState {
    extents: Range<usize>,
    by_row: Lookup,
    by_address: Lookup,
    bytes: u64,
    mapped: Vec<Values>,
    row_tables: Vec<OnceBox<RowTable>>,
    checksums: Vec<OnceBox<Vec<u32>>>,
}

/// Where an extent's values are mapped, once they are.
struct Values {
    start: AtomicPtr<u8>,
    len: usize,
}

impl Values {
    /// No ordering is needed: the kernel made the mapping, and no thread writes to it.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn get(&self) -> Option<&[u8]> {
        let start = self.start.load(Ordering::Relaxed);
        // SAFETY: `Column::map` stored the start of a slice of this length, whose mapping lives as long as the store.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, self.len) })
    }
}

#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub store: &'a Store,
    pub field: &'a Field,
    pub extents: &'a [Extent],
    state: &'a ColumnState,
}

impl Store {
    /// Fails if this version cannot decode the field.
    pub fn column(&self, number: usize) -> Result<Column<'_>> {
        require!(number < self.columns.len(), "there is no field {number}");
        let field = &self.manifest.fields[number];
        let state = self.columns[number].get_or_try_init(|| {
            let range = self.index.extents_of(number);
            let extents = &self.index.extents[range.clone()];
            if let Some(extent) = extents.iter().find(|extent| extent.encoding != Extent::FLAT) {
                return Err(Error::Invalid(format!(
                    "{}: field {:?} has encoding {}, which this shardfeed lacks. Upgrade it, or select the other fields.",
                    self.folder.display(),
                    field.name,
                    extent.encoding
                )));
            }
            let lookup = |size: fn(&Extent) -> u64| Lookup::of_sizes(extents.iter().map(size)).expect("checked on opening");
            let ((by_row, _), (by_address, bytes)) = (lookup(|extent| extent.rows), lookup(|extent| extent.bytes));
            let mapped = extents.iter().map(|extent| Values { start: AtomicPtr::default(), len: extent.bytes as usize }).collect();
            let (row_tables, checksums) = (lazy(extents.len()), lazy(extents.len()));
            Ok(Box::new(ColumnState { extents: range, by_row, by_address, bytes, mapped, row_tables, checksums }))
        })?;
        Ok(Column { store: self, field, extents: &self.index.extents[state.extents.clone()], state })
    }
}

impl<'a> Column<'a> {
    /// The extent that holds an address.
    #[inline(always)]
    pub fn extent_at(&self, address: u64) -> usize {
        self.state.by_address.find(address)
    }

    #[inline(always)]
    pub fn addresses(&self, extent: usize) -> Range<u64> {
        self.state.by_address.start(extent)..self.state.by_address.start(extent + 1).min(self.state.bytes)
    }

    /// Cuts a range of addresses at the extents: each extent, and the range's offsets within its values.
    pub fn split(&self, mut range: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> + use<'a> {
        let column = *self;
        assert!(range.end <= self.state.bytes, "a read past the end of {:?}", self.field.name);
        std::iter::from_fn(move || {
            if range.is_empty() {
                return None;
            }
            let extent = column.extent_at(range.start);
            let whole = column.addresses(extent);
            let start = std::mem::replace(&mut range.start, whole.end.min(range.end));
            Some((extent, start - whole.start..range.start - whole.start))
        })
    }

    /// The extent that holds an address, as its first address and its values, if it is mapped already.
    #[inline(always)]
    pub fn mapped_near(&self, address: u64) -> Option<(u64, &'a [u8])> {
        let extent = self.extent_at(address);
        Some((self.state.by_address.start(extent), self.state.mapped[extent].get()?))
    }

    /// Sets each of `found` to the `len` bytes at an address, where those are mapped already and in one extent.
    #[inline(never)]
    pub fn find_mapped(&self, addresses: impl Iterator<Item = u64>, len: usize, found: &mut [&'a [u8]]) {
        let (find, mapped) = (self.state.by_address.finder(), &self.state.mapped[..]);
        for (address, found) in addresses.zip(found) {
            let (extent, start) = find(address);
            let offset = (address - start) as usize;
            if let Some(row) = mapped[extent].get().and_then(|values| values.get(offset..offset + len)) {
                *found = row;
            }
        }
    }

    /// An extent's values, if its file can be mapped.
    pub fn map(&self, number: usize) -> Result<Option<&'a [u8]>> {
        if let Some(values) = self.state.mapped[number].get() {
            return Ok(Some(values));
        }
        let extent = &self.extents[number];
        let Some(map) = self.store.map(extent.file as usize)? else { return Ok(None) };
        let values = &map[extent.offset as usize..][..extent.bytes as usize];
        self.state.mapped[number].start.store(values.as_ptr().cast_mut(), Ordering::Relaxed);
        Ok(Some(values))
    }

    /// The addresses of a ragged row. Appends its shape to `shape`.
    pub fn ragged_row(&self, row: u64, shape: &mut Vec<u64>) -> Result<Range<u64>> {
        let extent = self.state.by_row.find(row);
        let (table, row) = (self.row_table(extent)?, (row - self.state.by_row.start(extent)) as usize);
        let mut lengths = table.lengths(row);
        shape.extend(self.field.axes().iter().filter_map(|axis| axis.or_else(|| lengths.next())));
        let (start, bytes) = (self.state.by_address.start(extent), table.bytes(row));
        Ok(start + bytes.start..start + bytes.end)
    }

    /// Row tables say where to read, so they are always checked, and are copied out of the file.
    pub(super) fn row_table(&self, number: usize) -> Result<&'a RowTable> {
        self.state.row_tables[number].get_or_try_init(|| {
            let extent = &self.extents[number];
            let words: Vec<u64> = self.read_table(extent, extent.row_table(self.field.varying()))?;
            let sound = format::crc(bytemuck::cast_slice(&words)) == extent.table_crc;
            let table = sound.then(|| RowTable::new(words, self.field, extent)).flatten();
            table.map(Box::new).ok_or_else(|| self.damage(number, self.rows(number), "has a damaged row table"))
        })
    }

    pub(super) fn checksums(&self, number: usize) -> Result<&'a [u32]> {
        let extent = &self.extents[number];
        let table =
            self.state.checksums[number].get_or_try_init(|| self.read_table(extent, extent.checksums()).map(Box::new));
        Ok(table?)
    }

    fn read_table<T: Pod>(&self, extent: &Extent, place: Range<u64>) -> Result<Vec<T>> {
        // The file's size is checked first, so that a false index cannot ask for any amount of memory.
        let number = extent.file as usize;
        let file = self.store.open_file(number)?;
        let mut table = bytemuck::try_zeroed_vec((place.end - place.start) as usize / size_of::<T>())
            .map_err(|()| self.store.read_error(number, std::io::ErrorKind::OutOfMemory.into()))?;
        crate::sys::read_exact_at(&file, bytemuck::cast_slice_mut(&mut table), place.start)
            .map_err(|cause| self.store.read_error(number, cause))?;
        Ok(table)
    }

    pub(super) fn rows(&self, extent: usize) -> Range<u64> {
        let first = self.state.by_row.start(extent);
        first..first + self.extents[extent].rows
    }

    pub(super) fn damage(&self, extent: usize, rows: Range<u64>, what: &str) -> Error {
        let (name, first, last) = (&self.field.name, rows.start, rows.end - 1);
        let path = self.store.path(self.extents[extent].file as usize);
        Error::damaged(&path, format!("field {name:?} {what} in samples {first} to {last}"))
    }
}
