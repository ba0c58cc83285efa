//! The row table of a ragged extent.

use super::{Extent, Field, schema::MAX_SAMPLE};
use std::ops::Range;

/// The most pixels in an image.
pub const MAX_PIXELS: u64 = 1 << 28;
/// Deflate shrinks at most 1,032 times, and a byte of a PNG holds at most 8 pixels. A JPEG holds fewer.
const MOST_PIXELS_PER_BYTE: u64 = 8 * 1032;

/// Whether a file of so many `bytes` can be an image of this size, and is within the limit.
pub fn is_possible_image(height: u64, width: u64, bytes: u64) -> bool {
    (1..=bytes.saturating_mul(MOST_PIXELS_PER_BYTE).min(MAX_PIXELS)).contains(&height.saturating_mul(width))
}

/// Where each row of a ragged extent lies, and its shape.
pub struct RowTable {
    /// `rows + 1` offsets, then the lengths of the varying axes if there are several.
    words: Vec<u64>,
    rows: usize,
    varying: usize,
    unit_bytes: u64,
}

impl RowTable {
    /// Returns `None` unless every row lies within the extent, and its bytes can have its shape.
    pub fn new(words: Vec<u64>, field: &Field, extent: &Extent) -> Option<Self> {
        let table =
            Self { words, rows: extent.rows as usize, varying: field.varying(), unit_bytes: field.unit_bytes() };
        let sound = |row| {
            let Some(bytes) = table.bytes(row).end.checked_sub(table.bytes(row).start) else { return false };
            if extent.encoding == Extent::IMAGE {
                let [height, width] = table.image_size(row);
                return is_possible_image(height, width, bytes);
            }
            let size = |least: u64| {
                table.lengths(row).try_fold(table.unit_bytes, |size, length| size.checked_mul(length.max(least)))
            };
            size(0) == Some(bytes) && size(1).is_some_and(|size| size <= MAX_SAMPLE)
        };
        let spans_extent = table.words[0] == 0 && table.words[table.rows] == extent.logical_bytes();
        (spans_extent && (0..table.rows).all(sound)).then_some(table)
    }

    /// The height and width of a row, in an extent of images.
    pub fn image_size(&self, row: usize) -> [u64; 2] {
        [0, 1].map(|axis| self.words[self.rows + 1 + 2 * row + axis])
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
