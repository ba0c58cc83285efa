//! The row table of a ragged extent.

use super::{Field, schema::MAX_SAMPLE};
use std::ops::Range;

/// Where each row of a ragged extent lies, and its shape.
pub struct RowTable {
    /// `rows + 1` offsets, then the lengths of the varying axes if there are several.
    words: Vec<u64>,
    rows: usize,
    varying: usize,
    unit_bytes: u64,
}

impl RowTable {
    /// Returns `None` unless every row lies within the extent and has as many bytes as its shape says.
    pub fn new(words: Vec<u64>, field: &Field, rows: u64, logical_bytes: u64) -> Option<Self> {
        let table = Self { words, rows: rows as usize, varying: field.varying(), unit_bytes: field.unit_bytes() };
        let sound = |row| {
            let bytes = table.bytes(row);
            let size = |least: u64| {
                table.lengths(row).try_fold(table.unit_bytes, |size, length| size.checked_mul(length.max(least)))
            };
            bytes.start <= bytes.end
                && size(0) == Some(bytes.end - bytes.start)
                && size(1).is_some_and(|size| size <= MAX_SAMPLE)
        };
        (table.words[0] == 0 && table.words[table.rows] == logical_bytes && (0..table.rows).all(sound)).then_some(table)
    }

    /// Where a row lies within the extent's logical bytes.
    #[inline]
    pub fn bytes(&self, row: usize) -> Range<u64> {
        self.words[row]..self.words[row + 1]
    }

    /// The lengths of a row's varying axes.
    #[inline]
    pub fn lengths(&self, row: usize) -> impl Iterator<Item = u64> {
        (0..self.varying).map(move |axis| match self.varying {
            1 => (self.words[row + 1] - self.words[row]) / self.unit_bytes,
            _ => self.words[self.rows + 1 + row * self.varying + axis],
        })
    }
}
