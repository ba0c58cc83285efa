//! One field of a store.
//!
//! Its extents, laid end to end, form a range of *logical addresses* for their rows, and a range of *stored addresses*
//! for their bytes in the files. In a flat column the two are the same. A bare "address" here is a stored one.

use super::{
    Block, Encoding, StorageFile, Store,
    encoding::encoding_of,
    lazy,
    tables::{read_row_table, read_table},
};
use crate::{
    Error, Result,
    error::require,
    format::{Extent, Field, RowTable},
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
    /// By extent. Empty if all are flat.
    encodings: Vec<Option<Box<dyn Encoding>>>,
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
    pub(crate) fn column(&self, number: usize) -> Result<Column<'_>> {
        require!(number < self.columns.len(), "there is no field {number}");
        let state = self.columns[number].get_or_try_init(|| self.open_column(number).map(Box::new))?;
        let (field, extents) = (&self.manifest.fields[number], &self.index.extents[state.extents.clone()]);
        Ok(Column { store: self, field, extents, state })
    }

    #[cold]
    fn open_column(&self, number: usize) -> Result<ColumnState> {
        let (name, extents) = (&self.manifest.fields[number].name, self.extents(number));
        let encoding = |extent: &Extent| {
            encoding_of(extent).map_err(|_| {
                Error::Invalid(format!(
                    "{}: field {name:?} has encoding {}, which this shardfeed lacks. Upgrade it, or select the other fields.",
                    self.folder.display(),
                    extent.encoding
                ))
            })
        };
        let mut encodings = extents.iter().map(encoding).collect::<Result<Vec<_>>>()?;
        let sizes = extents.iter().zip(&encodings).map(|(extent, encoding)| {
            encoding.as_ref().map_or(extent.stored_bytes, |encoding| encoding.logical_bytes())
        });
        let (by_logical_address, logical_bytes) = Lookup::of_sizes(sizes)
            .ok_or_else(|| Error::damaged(&self.folder, format!("field {name:?} claims more than 2^62 bytes")))?;
        if encodings.iter().all(Option::is_none) {
            encodings = Vec::new();
        }
        let lookup = |size: fn(&Extent) -> u64| Lookup::of_sizes(extents.iter().map(size)).expect("checked on opening");
        let ((by_row, _), (by_address, bytes)) = (lookup(|extent| extent.rows), lookup(|extent| extent.stored_bytes));
        let unmapped = |extent: &Extent| Values { start: AtomicPtr::default(), len: extent.stored_bytes as usize };
        Ok(ColumnState {
            extents: self.index.extents_of(number),
            by_row,
            by_address,
            bytes,
            by_logical_address,
            logical_bytes,
            encodings,
            mapped: extents.iter().map(unmapped).collect(),
            row_tables: lazy(extents.len()),
            checksums: lazy(extents.len()),
        })
    }
}

impl<'a> Column<'a> {
    /// Whether its logical bytes are its stored ones.
    #[inline(always)]
    pub fn is_flat(&self) -> bool {
        self.state.encodings.is_empty()
    }

    pub fn logical_bytes(&self) -> u64 {
        self.state.logical_bytes
    }

    fn encoding(&self, extent: usize) -> Option<&'a dyn Encoding> {
        self.state.encodings.get(extent)?.as_deref()
    }

    fn logical_addresses(&self, extent: usize) -> Range<u64> {
        let starts = &self.state.by_logical_address;
        starts.start(extent)..starts.start(extent + 1).min(self.state.logical_bytes)
    }

    /// The blocks that hold some logical addresses, each with its extent. A flat extent gives just what is asked for.
    pub fn blocks(&self, mut logical: Range<u64>) -> impl Iterator<Item = (usize, Block)> + use<'a> {
        let column = *self;
        assert!(logical.end <= self.state.logical_bytes, "a read past the end of {:?}", self.field.name);
        std::iter::from_fn(move || {
            if logical.is_empty() {
                return None;
            }
            let extent = column.state.by_logical_address.find(logical.start);
            let whole = column.logical_addresses(extent);
            let offsets = logical.start - whole.start..logical.end.min(whole.end) - whole.start;
            let within = match column.encoding(extent) {
                Some(encoding) => encoding.block_at(offsets.start),
                None => Block { logical: offsets.clone(), stored: offsets },
            };
            let from = |start: u64, offsets: Range<u64>| start + offsets.start..start + offsets.end;
            logical.start = whole.start + within.logical.end;
            let stored = from(column.addresses(extent).start, within.stored);
            Some((extent, Block { logical: from(whole.start, within.logical), stored }))
        })
    }

    /// The stored addresses that some logical ones are decoded from.
    #[inline]
    pub fn stored(&self, logical: Range<u64>) -> Range<u64> {
        if self.is_flat() {
            return logical;
        }
        self.blocks(logical).map(|(_, block)| block.stored).reduce(|all, next| all.start..next.end).unwrap_or(0..0)
    }

    /// Decodes one of an extent's [blocks](Self::blocks).
    pub fn decode(&self, extent: usize, stored: &[u8], logical: &mut [u8]) -> Result<()> {
        match self.encoding(extent) {
            None => logical.copy_from_slice(stored),
            Some(encoding) if encoding.decode(stored, logical) => {}
            Some(_) => return Err(self.damage(extent, self.rows(extent), "cannot be decoded")),
        }
        Ok(())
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

    /// An extent's values, if its file can be mapped.
    pub fn map(&self, number: usize) -> Result<Option<&'a [u8]>> {
        if let Some(values) = self.state.mapped[number].get() {
            return Ok(Some(values));
        }
        let extent = &self.extents[number];
        let Some(map) = self.store.map(extent.file as usize)? else { return Ok(None) };
        let values = &map[extent.offset as usize..][..extent.stored_bytes as usize];
        self.state.mapped[number].start.store(values.as_ptr().cast_mut(), Ordering::Relaxed);
        Ok(Some(values))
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
        self.state.row_tables[number].get_or_try_init(|| {
            let (extent, logical) = (&self.extents[number], self.logical_addresses(number));
            let table =
                self.read(extent, |file| read_row_table(file, self.field, extent, logical.end - logical.start))?;
            table.map(Box::new).ok_or_else(|| self.damage(number, self.rows(number), "has a damaged row table"))
        })
    }

    pub(super) fn checksums(&self, number: usize) -> Result<&'a [u32]> {
        let extent = &self.extents[number];
        let read = || self.read(extent, |file| read_table(file, extent.checksums())).map(Box::new);
        Ok(self.state.checksums[number].get_or_try_init(read)?)
    }

    fn read<T>(&self, extent: &Extent, read: impl FnOnce(&dyn StorageFile) -> io::Result<T>) -> Result<T> {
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
