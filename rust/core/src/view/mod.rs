//! From a sample's index to its bytes. Subsets, splits, windows, sequences and packing live here alone.
//!
//! An [`IndexMap`] takes an index to a [`Location`] in one of the view's *leaves*, which are stored datasets. For each
//! field, the leaf's `Selection` then says which logical bytes around that location make up the sample. A packed row
//! has the location of no stored row: its [`Packing`] gives one for each of its pieces.

mod bins;
mod cut;
mod map;
mod pack;
mod split;
mod walk;

pub use cut::{AxisCut, Boundary, Cut, Move, Run, Short};
pub use map::{IndexMap, Location};
pub use pack::{DocumentSource, Filling, PackOptions, Packed, Packing, Piece, Pieces};
pub use split::RandomSplit;
pub(crate) use {
    cut::SampleContext,
    walk::{Part, Visitor, Walk, each_line, hull, is_scattered},
};

use crate::{
    Result,
    error::require,
    format::DType,
    lookup::divide,
    store::{Column, Store},
};
use std::{collections::HashMap, ops::Range, sync::Arc};

/// One field of one leaf. A sample starts as `rows` rows of a column, from `first_row` rows after its own.
pub(crate) struct Selection {
    pub store: Arc<Store>,
    column: usize,
    pub first_row: i64,
    pub rows: u64,
    /// What is taken from those rows, if that may be far less than all of them.
    sparse_cut: Option<Arc<Cut>>,
    /// Selections of the same column share a slot, so that it is read once.
    pub slot: usize,
    /// Logical bytes in a row, unless the column is ragged.
    pub row_bytes: Option<u64>,
    /// Logical bytes in one index of a row's first axis, if no other axis varies.
    pub index_bytes: u64,
    /// If the rows are documents, what a sample holds of them.
    pub packed: Option<Packed>,
    /// Whether the column's logical bytes are its stored ones.
    pub is_flat: bool,
    /// The most logical bytes that are unpacked at a time, or 0.
    pub largest_block: u64,
    /// Whether some of its rows are image files. Those are always checked, since most damage decodes to other pixels.
    pub has_images: bool,
}

pub(crate) struct View {
    pub map: Arc<IndexMap>,
    /// By field, then by leaf.
    pub selections: Vec<Vec<Selection>>,
    is_packed: bool,
    /// Whether any of its stores is.
    pub is_remote: bool,
    /// For each slot, the field and leaf of one of its selections.
    slots: Vec<(usize, usize)>,
}

impl View {
    pub fn new(map: Arc<IndexMap>, mut selections: Vec<Vec<Selection>>) -> Result<Self> {
        let (mut known, mut slots) = (HashMap::new(), Vec::new());
        for (field, leaves) in selections.iter_mut().enumerate() {
            require!(leaves.len() == map.leaves as usize, "a field needs a selection for each leaf");
            for (leaf, selection) in leaves.iter_mut().enumerate() {
                selection.slot = *known.entry((Arc::as_ptr(&selection.store), selection.column)).or_insert_with(|| {
                    slots.push((field, leaf));
                    slots.len() - 1
                });
            }
        }
        let is_packed = selections.first().is_some_and(|leaves| leaves.iter().any(|each| each.packed.is_some()));
        let is_remote = selections.iter().flatten().any(|selection| selection.store.is_remote());
        Ok(Self { map, selections, is_packed, is_remote, slots })
    }

    /// Sets `pieces` to those of the samples at these locations, if any sample of the view is packed.
    pub fn pieces(&self, locations: &[Location], pieces: &mut Pieces) -> Result<()> {
        pieces.clear();
        if !self.is_packed {
            return Ok(());
        }
        for run in locations.chunk_by(|one, next| one.leaf == next.leaf) {
            match &self.selections[0][run[0].leaf as usize].packed {
                Some(packed) => packed.packing.add_pieces(run, pieces)?,
                None => pieces.skip(run.len()),
            }
        }
        Ok(())
    }

    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    pub fn slot(&self, slot: usize) -> &Selection {
        let (field, leaf) = self.slots[slot];
        &self.selections[field][leaf]
    }

    /// Of all the columns that a field reads.
    pub fn stored_bytes(&self, field: usize) -> u64 {
        let columns = self.selections[field].iter().map(|each| (each.slot, each.column().stored_bytes()));
        columns.collect::<HashMap<_, _>>().values().sum()
    }

    /// Each store once.
    pub fn stores(&self) -> Vec<&Store> {
        let mut seen = std::collections::HashSet::new();
        let all = self.selections.iter().flatten().map(|selection| &selection.store);
        all.filter(|store| seen.insert(Arc::as_ptr(store))).map(|store| &**store).collect()
    }
}

impl Selection {
    /// `cut` is the first thing that is done to the rows, if that is a cut.
    pub fn new(store: Arc<Store>, column: usize, first_row: i64, rows: u64, cut: Option<Arc<Cut>>) -> Result<Self> {
        let opened = store.column(column)?;
        let (row_bytes, is_flat, has_images) = (opened.field.row_bytes(), opened.is_flat(), opened.has_images());
        require!(row_bytes.is_some() || rows == 1, "ragged rows cannot be stacked");
        let largest_block = opened.largest_block();
        let sparse_cut = cut.filter(|cut| cut.is_sparse() && !has_images);
        let inner = opened.field.axes().iter().skip(1).flatten().product::<u64>();
        let (index_bytes, packed) = (inner * opened.field.dtype.size() as u64, None);
        Ok(Self {
            store,
            column,
            first_row,
            rows,
            sparse_cut,
            slot: 0,
            row_bytes,
            index_bytes,
            packed,
            is_flat,
            largest_block,
            has_images,
        })
    }

    /// Makes its samples packed rows, if `packed` is given.
    pub fn with_packing(self, packed: Option<Packed>) -> Result<Self> {
        require!(packed.is_none() || self.can_be_packed(), "a field cannot be packed");
        Ok(Self { packed, ..self })
    }

    fn can_be_packed(&self) -> bool {
        let axes = self.column().field.axes();
        self.rows == 1 && !self.has_images && !axes.is_empty() && axes[1..].iter().all(Option::is_some)
    }

    /// Whether it reads the column, and does not just number the places of packed rows.
    pub fn reads(&self) -> bool {
        !matches!(self.packed, Some(Packed { filling: Filling::Positions | Filling::Segments, .. }))
    }

    /// The type of a sample before its transforms.
    pub fn dtype(&self) -> DType {
        if self.reads() { self.column().field.dtype } else { DType::Int64 }
    }

    /// The logical addresses of one document.
    #[inline(always)]
    fn document(&self, column: &Column, location: Location) -> Result<Range<u64>> {
        let row = location.row.wrapping_add_signed(self.first_row);
        self.row_bytes.map_or_else(|| column.ragged_addresses(row), |bytes| Ok(row * bytes..(row + 1) * bytes))
    }

    /// Adds the length of each of these documents.
    fn lengths(&self, locations: &[Location], lengths: &mut Vec<u64>) -> Result<()> {
        let (column, before) = (self.column(), lengths.len());
        for &location in locations {
            lengths.push(self.document(&column, location).map(|addresses| addresses.end - addresses.start)?);
        }
        lengths[before..].iter_mut().for_each(|bytes| *bytes = divide(*bytes, self.index_bytes));
        Ok(())
    }

    /// The logical addresses of a piece of one of its documents.
    #[inline]
    pub fn piece(&self, piece: &Piece) -> Result<Range<u64>> {
        let Range { start, end } = self.document(&self.column(), piece.location)?;
        let addresses = start + piece.indices.start * self.index_bytes..start + piece.indices.end * self.index_bytes;
        require!(addresses.end <= end, "fields of unequal lengths are packed together");
        Ok(addresses)
    }

    #[inline]
    pub fn column(&self) -> Column<'_> {
        self.store.column(self.column).expect("checked when the selection was made")
    }

    /// The logical addresses of the rows of a sample that is not packed. Sets `shape` to theirs, with the rows as the first axis.
    pub fn rows(&self, location: Location, shape: &mut Vec<u64>) -> Result<Range<u64>> {
        let row = location.row.wrapping_add_signed(self.first_row);
        self.stored_shape(shape);
        let Some(bytes) = self.row_bytes else {
            shape.truncate(1);
            return self.column().ragged_row(row, shape);
        };
        Ok(row * bytes..(row + self.rows) * bytes)
    }

    /// Sets `shape` to that of a sample's rows, taking each varying axis as 1 long.
    pub fn stored_shape(&self, shape: &mut Vec<u64>) {
        shape.clear();
        shape.push(self.rows);
        shape.extend(self.store.manifest().fields[self.column].axes().iter().map(|axis| axis.unwrap_or(1)));
        if let Some(packed) = &self.packed {
            shape[1] = packed.packing.length;
            shape.truncate(if self.reads() { usize::MAX } else { 2 });
        }
    }

    /// Calls `found` with ranges of stored addresses that cover all that a sample reads, unless it is packed. They
    /// may overlap.
    #[inline]
    pub fn stored_ranges(
        &self,
        location: Location,
        draw: u64,
        walk: &mut Walk,
        mut found: impl FnMut(Range<u64>),
    ) -> Result<()> {
        if let (None, Some(bytes), true) = (&self.sparse_cut, self.row_bytes, self.is_flat) {
            let row = location.row.wrapping_add_signed(self.first_row);
            found(row * bytes..(row + self.rows) * bytes);
            return Ok(());
        }
        let (column, mut outcome) = (self.column(), Ok(()));
        self.logical_ranges(location, draw, walk, |range| {
            if outcome.is_ok() {
                outcome = column.stored(range, &mut found);
            }
        })?;
        outcome
    }

    /// The same for logical addresses.
    #[inline]
    pub fn logical_ranges(
        &self,
        location: Location,
        draw: u64,
        walk: &mut Walk,
        mut found: impl FnMut(Range<u64>),
    ) -> Result<()> {
        let rows = self.rows(location, &mut walk.shape)?;
        let Some(cut) = &self.sparse_cut else {
            found(rows);
            return Ok(());
        };
        walk.prepare(cut, self.column().field.dtype.size() as u64, SampleContext { centre: location.centre, draw })?;
        walk.run(rows.start, &mut walk::Footprint(found))
    }
}
