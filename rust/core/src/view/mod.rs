//! From a sample's index to its bytes. Subsets, splits, windows and sequences live here alone.
//!
//! An [`IndexMap`] takes an index to a [`Location`] in one of the view's *leaves*, which are stored datasets. For each field,
//! the leaf's [`Tap`] then says which bytes around that location make up the sample.

mod cut;
mod map;
mod split;
mod walk;

pub use cut::{Cut, SampleContext};
pub use map::{IndexMap, Location};
pub use split::RandomSplit;
pub use walk::{Visitor, Walk, hull, is_scattered};

use crate::{
    Result,
    error::require,
    store::{Column, Store},
};
use serde::Deserialize;
use std::{collections::HashMap, ops::Range, sync::Arc};

/// A sample starts as an array of `rows` stored rows from `first_row` rows after its location. `cut` then picks from it.
#[derive(Debug, Deserialize)]
pub struct Selection {
    pub first_row: i64,
    pub rows: u64,
    pub cut: Option<Cut>,
}

/// One field of one leaf.
pub struct Tap {
    store: Arc<Store>,
    field: usize,
    pub selection: Arc<Selection>,
    /// Taps on the same stored field share a slot, so that it is read once.
    pub slot: usize,
    /// Bytes in a stored row, unless it is ragged.
    pub row_bytes: Option<u64>,
}

pub struct View {
    pub map: Arc<IndexMap>,
    /// By field, then by leaf.
    pub taps: Vec<Vec<Tap>>,
    /// For each slot, the field and leaf of one of its taps.
    slots: Vec<(usize, usize)>,
}

/// A store, the number of one of its fields, and what to take from it.
pub type TapSpec = (Arc<Store>, usize, Arc<Selection>);

impl View {
    pub fn new(map: Arc<IndexMap>, fields: Vec<Vec<TapSpec>>) -> Result<Self> {
        let (mut known, mut slots, mut taps) = (HashMap::new(), Vec::new(), Vec::new());
        for (number, leaves) in fields.into_iter().enumerate() {
            require!(leaves.len() == map.leaves as usize, "a field needs a tap for each leaf");
            let leaves = leaves.into_iter().enumerate().map(|(leaf, (store, field, selection))| {
                let row_bytes = store.column(field)?.field.row_bytes();
                require!(row_bytes.is_some() || selection.rows == 1, "ragged rows cannot be stacked");
                let slot = *known.entry((Arc::as_ptr(&store), field)).or_insert_with(|| {
                    slots.push((number, leaf));
                    slots.len() - 1
                });
                Ok(Tap { store, field, selection, slot, row_bytes })
            });
            taps.push(leaves.collect::<Result<_>>()?);
        }
        Ok(Self { map, taps, slots })
    }

    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    pub fn slot(&self, slot: usize) -> &Tap {
        let (field, leaf) = self.slots[slot];
        &self.taps[field][leaf]
    }
}

impl Tap {
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    #[inline]
    pub fn column(&self) -> Column<'_> {
        self.store.column(self.field).expect("checked when the view was made")
    }

    /// The addresses of a sample's stored rows. Sets `shape` to theirs, with the rows as the first axis.
    pub fn rows(&self, location: Location, shape: &mut Vec<u64>) -> Result<Range<u64>> {
        let (column, row) = (self.column(), location.row.wrapping_add_signed(self.selection.first_row));
        self.stored_shape(shape);
        let Some(bytes) = self.row_bytes else {
            shape.truncate(1);
            return column.ragged_row(row, shape);
        };
        Ok(row * bytes..(row + self.selection.rows) * bytes)
    }

    /// Sets `shape` to that of a sample's stored rows, taking each varying axis as 1 long.
    pub fn stored_shape(&self, shape: &mut Vec<u64>) {
        shape.clear();
        shape.push(self.selection.rows);
        shape.extend(self.store.manifest().fields[self.field].axes().iter().map(|axis| axis.unwrap_or(1)));
    }

    /// Calls `found` with address ranges that cover all that a sample reads. They may overlap.
    #[inline]
    pub fn ranges(
        &self,
        location: Location,
        draw: u64,
        walk: &mut Walk,
        mut found: impl FnMut(Range<u64>),
    ) -> Result<()> {
        let cut = self.selection.cut.as_ref().filter(|cut| cut.is_sparse());
        if let (None, Some(bytes)) = (cut, self.row_bytes) {
            let row = location.row.wrapping_add_signed(self.selection.first_row);
            found(row * bytes..(row + self.selection.rows) * bytes);
            return Ok(());
        }
        let rows = self.rows(location, &mut walk.shape)?;
        match cut {
            None => found(rows),
            Some(cut) => {
                walk.prepare(
                    cut,
                    self.column().field.dtype.size() as u64,
                    SampleContext { centre: location.centre, draw },
                )?;
                walk.run(rows.start, &mut walk::Footprint(found))?;
            }
        }
        Ok(())
    }
}
