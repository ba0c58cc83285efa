//! One field of a store.
//!
//! Its extents, laid end to end, form a range of *logical addresses* for their rows, and a range of *stored addresses*
//! for their bytes in the files. In a flat column the two are the same. A bare "address" here is a stored one.

use super::{
    StorageFile, Store,
    mapped_rows::MappedRows,
    per_extent::PerExtent,
    tables::{read_row_table, read_table},
};
use crate::{
    Error, Result,
    error::require,
    format::{BlockTable, Extent, Field, RowTable},
    lookup::Lookup,
};
use once_cell::race::OnceBox;
use std::{
    io,
    ops::Range,
    sync::atomic::{AtomicPtr, Ordering},
};

/// What a column builds on first use.
pub(super) struct ColumnState {
    extents: Range<usize>,
    by_row: Lookup,
    by_address: Lookup,
    bytes: u64,
    by_logical_address: Lookup,
    logical_bytes: u64,
    is_flat: bool,
    mapped: Vec<Values>,
    mapped_rows: OnceBox<Option<MappedRows>>,
    /// What stands in for the mappings of a remote store.
    downloaded: PerExtent<Vec<u8>>,
    row_tables: PerExtent<RowTable>,
    checksums: PerExtent<Vec<u32>>,
    pub block_tables: PerExtent<BlockTable>,
}

/// Where an extent's values are mapped, once they are.
struct Values {
    start: AtomicPtr<u8>,
    len: usize,
}

impl Values {
    #[inline(always)]
    #[allow(unsafe_code)]
    fn get(&self) -> Option<&[u8]> {
        let start = self.start.load(Ordering::Acquire);
        // SAFETY: `Column::map` stored the start of a slice of this length, which lives as long as the store.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, self.len) })
    }
}

#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub store: &'a Store,
    pub field: &'a Field,
    pub extents: &'a [Extent],
    pub(super) state: &'a ColumnState,
}

impl Store {
    /// Fails if this version cannot decode the field.
    pub(crate) fn column(&self, number: usize) -> Result<Column<'_>> {
        require!(number < self.columns.len(), "there is no field {number}");
        let state = self.columns[number].get_or_try_init(|| self.open_column(number).map(Box::new))?;
        let (field, extents) = (&self.manifest.fields[number], &self.index.extents[state.extents.clone()]);
        Ok(Column { store: self, field, extents, state })
    }

    #[cold]
    fn open_column(&self, number: usize) -> Result<ColumnState> {
        let (name, extents) = (&self.manifest.fields[number].name, self.extents(number));
        if let Some(unknown) = extents.iter().find(|extent| !extent.is_known()) {
            let (folder, encoding) = (self.folder.display(), unknown.encoding);
            let codec =
                if unknown.has_blocks() { format!(" with codec {}", unknown.blocks.codec) } else { String::new() };
            return Err(Error::Invalid(format!(
                "{folder}: field {name:?} has encoding {encoding}{codec}, which this shardfeed lacks. Upgrade it, or select the other fields."
            )));
        }
        let lookup = |size: fn(&Extent) -> u64| Lookup::of_sizes(extents.iter().map(size)).expect("checked on opening");
        let ((by_row, _), (by_address, bytes)) = (lookup(|extent| extent.rows), lookup(|extent| extent.stored_bytes));
        let (by_logical_address, logical_bytes) = lookup(Extent::logical_bytes);
        let (is_flat, count) = (!extents.iter().any(Extent::has_blocks), extents.len());
        let unmapped = |extent: &Extent| Values { start: AtomicPtr::default(), len: extent.stored_bytes as usize };
        Ok(ColumnState {
            extents: self.index.extents_of(number),
            by_row,
            by_address,
            bytes,
            by_logical_address,
            logical_bytes,
            is_flat,
            mapped: extents.iter().map(unmapped).collect(),
            mapped_rows: OnceBox::new(),
            downloaded: PerExtent::new(if self.is_remote() { count } else { 0 }),
            row_tables: PerExtent::new(count),
            checksums: PerExtent::new(count),
            block_tables: PerExtent::new(if is_flat { 0 } else { count }),
        })
    }
}

impl<'a> Column<'a> {
    /// Whether its logical bytes are its stored ones.
    #[inline(always)]
    pub fn is_flat(&self) -> bool {
        self.state.is_flat
    }

    /// The number of its stored addresses.
    pub fn stored_bytes(&self) -> u64 {
        self.state.bytes
    }

    pub fn logical_bytes(&self) -> u64 {
        self.state.logical_bytes
    }

    /// Tells it from every other column that is open.
    pub fn identity(&self) -> usize {
        std::ptr::from_ref(self.state).addr()
    }

    pub(super) fn logical_addresses(&self, extent: usize) -> Range<u64> {
        let starts = &self.state.by_logical_address;
        starts.start(extent)..starts.start(extent + 1).min(self.state.logical_bytes)
    }

    /// The extent that holds a logical address, and all its logical addresses.
    #[inline]
    pub(super) fn logical_extent_at(&self, address: u64) -> (usize, Range<u64>) {
        let extent = self.state.by_logical_address.find(address);
        (extent, self.logical_addresses(extent))
    }

    /// The extents that hold some logical addresses.
    pub fn extents_at(&self, logical: Range<u64>) -> &'a [Extent] {
        let find = |address| self.state.by_logical_address.find(address);
        if logical.is_empty() { &[] } else { &self.extents[find(logical.start)..=find(logical.end - 1)] }
    }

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

    /// A faster way to the rows of a flat column, once all of it is mapped.
    #[allow(unsafe_code)]
    pub fn mapped_rows(&self) -> Option<&'a MappedRows> {
        let row_bytes = self.field.row_bytes().filter(|&bytes| bytes > 0 && self.is_flat())? as usize;
        let table = self.state.mapped_rows.get_or_try_init(|| {
            let extents = self.state.mapped.iter().map(Values::get).collect::<Option<Vec<_>>>().ok_or(())?;
            // SAFETY: the mappings and the table both live as long as the store.
            Ok::<_, ()>(Box::new(unsafe { MappedRows::new(&extents, row_bytes) }))
        });
        table.ok()?.as_ref()
    }

    /// An extent's values, if its file can be mapped. Those of a remote one are downloaded, and stay in memory.
    pub fn map(&self, number: usize) -> Result<Option<&'a [u8]>> {
        if let Some(values) = self.state.mapped[number].get() {
            return Ok(Some(values));
        }
        let extent = &self.extents[number];
        let values = match self.store.map(extent.file as usize)? {
            Some(map) => &map[extent.offset as usize..][..extent.stored_bytes as usize],
            None if self.store.is_remote() => self.download(number)?,
            None => return Ok(None),
        };
        self.state.mapped[number].start.store(values.as_ptr().cast_mut(), Ordering::Release);
        Ok(Some(values))
    }

    fn download(&self, number: usize) -> Result<&'a Vec<u8>> {
        self.cached(&self.state.downloaded, number, |number| {
            let extent = &self.extents[number];
            self.read(extent, |file| read_table(file, extent.offset..extent.offset + extent.stored_bytes))
        })
    }

    /// The extent that holds a row.
    #[inline]
    pub(super) fn extent_of(&self, row: u64) -> usize {
        self.state.by_row.find(row)
    }

    /// The logical addresses of a ragged row. Appends its shape to `shape`.
    pub fn ragged_row(&self, row: u64, shape: &mut Vec<u64>) -> Result<Range<u64>> {
        let extent = self.extent_of(row);
        let (table, row) = (self.row_table(extent)?, (row - self.state.by_row.start(extent)) as usize);
        let mut lengths = table.lengths(row);
        shape.extend(self.field.axes().iter().filter_map(|axis| axis.or_else(|| lengths.next())));
        let (start, bytes) = (self.state.by_logical_address.start(extent), table.bytes(row));
        Ok(start + bytes.start..start + bytes.end)
    }

    /// [`Self::ragged_row`] without the shape.
    #[inline(always)]
    pub fn ragged_addresses(&self, row: u64) -> Result<Range<u64>> {
        let extent = self.extent_of(row);
        let bytes = self.row_table(extent)?.bytes((row - self.state.by_row.start(extent)) as usize);
        let start = self.state.by_logical_address.start(extent);
        Ok(start + bytes.start..start + bytes.end)
    }

    #[inline]
    pub(super) fn row_table(&self, number: usize) -> Result<&'a RowTable> {
        self.cached(&self.state.row_tables, number, |number| {
            let extent = &self.extents[number];
            let table = self.read(extent, |file| read_row_table(file, self.field, extent))?;
            table.ok_or_else(|| self.damage(number, self.rows(number), "has a damaged row table"))
        })
    }

    #[inline]
    pub(super) fn checksums(&self, number: usize) -> Result<&'a Vec<u32>> {
        self.cached(&self.state.checksums, number, |number| {
            self.read(&self.extents[number], |file| read_table(file, self.extents[number].checksums()))
        })
    }

    /// What `load` gives for the extent with this `number`, from then on.
    #[inline(always)]
    pub(super) fn cached<T: Send + Sync>(
        &self,
        all: &'a PerExtent<T>,
        number: usize,
        load: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<&'a T> {
        all.get(number, self.store.is_remote(), load)
    }

    pub(super) fn read<T>(&self, extent: &Extent, read: impl FnOnce(&dyn StorageFile) -> io::Result<T>) -> Result<T> {
        let file = extent.file as usize;
        read(&*self.store.open_file(file)?).map_err(|cause| self.store.read_error(file, cause))
    }

    pub(super) fn rows(&self, extent: usize) -> Range<u64> {
        let first = self.state.by_row.start(extent);
        first..first + self.extents[extent].rows
    }

    pub(super) fn damage(&self, extent: usize, rows: Range<u64>, what: &str) -> Error {
        let (name, first, last) = (&self.field.name, rows.start, rows.end - 1);
        let path = self.store.path(self.extents[extent].file as usize);
        let samples = if first == last { format!("sample {first}") } else { format!("samples {first} to {last}") };
        Error::damaged(&path, format!("field {name:?} {what} in {samples}"))
    }
}
