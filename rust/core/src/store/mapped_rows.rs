//! Finds a row of a wholly mapped column in a few instructions, which is what the rate of tiny samples hangs on.
#![allow(unsafe_code)]

/// Holds pointers into a store's mappings, and is kept by that store.
pub struct MappedRows {
    /// One for each run of `1 << shift` rows, which lies in at most two extents.
    runs: Vec<Run>,
    shift: u32,
    rows: u64,
    row_bytes: usize,
}

struct Run {
    /// The first row of the second extent.
    split: u64,
    /// For both extents, where row 0 would be.
    origins: [*const u8; 2],
}

// SAFETY: the pointers lead to bytes that nothing writes to.
unsafe impl Send for MappedRows {}
// SAFETY: as above.
unsafe impl Sync for MappedRows {}

impl MappedRows {
    /// `None` if some extents are far shorter than the others.
    ///
    /// # Safety
    /// The `extents`, which are whole rows, must outlive it.
    pub(super) unsafe fn new(extents: &[&[u8]], row_bytes: usize) -> Option<Self> {
        let rows_in = |extent: &&[u8]| (extent.len() / row_bytes) as u64;
        let rows: u64 = extents.iter().map(rows_in).sum();
        let shift = extents.split_last()?.1.iter().map(rows_in).min().unwrap_or(rows).checked_ilog2()?;
        if rows >> shift > 16 * extents.len() as u64 + 256 {
            return None;
        }
        let (mut runs, mut first) = (Vec::<Run>::new(), 0);
        for extent in extents {
            let origin = extent.as_ptr().wrapping_sub(first as usize * row_bytes);
            if let Some(run) = runs.get_mut((first >> shift) as usize) {
                (run.split, run.origins[1]) = (first, origin);
            }
            first += rows_in(extent);
            runs.resize_with(first.div_ceil(1 << shift) as usize, || Run { split: 0, origins: [origin; 2] });
        }
        Some(Self { runs, shift, rows, row_bytes })
    }

    /// Gives a row's bytes, and panics if there is no such row.
    #[inline(always)]
    pub fn finder<'a>(&'a self) -> impl Fn(u64) -> &'a [u8] + Copy {
        let (runs, shift, rows, row_bytes) = (&self.runs[..], self.shift, self.rows, self.row_bytes);
        #[inline(always)]
        move |row| {
            assert!(row < rows);
            // SAFETY: every row has a run, which gives the origin of the extent that holds it.
            unsafe {
                let run = runs.get_unchecked((row >> shift) as usize);
                let origin = run.origins[usize::from(row >= run.split)];
                std::slice::from_raw_parts(origin.wrapping_add(row as usize * row_bytes), row_bytes)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn finds_every_row(sizes in prop::collection::vec(1..40usize, 1..9), row_bytes in 1..5usize) {
            let extents: Vec<Vec<u8>> = sizes.iter().map(|rows| vec![0; rows * row_bytes]).collect();
            let extents: Vec<&[u8]> = extents.iter().map(Vec::as_slice).collect();
            // SAFETY: they are dropped after it.
            let table = unsafe { MappedRows::new(&extents, row_bytes) }.unwrap();
            for (row, expected) in extents.iter().flat_map(|extent| extent.chunks(row_bytes)).enumerate() {
                prop_assert!(std::ptr::eq(table.finder()(row as u64), expected));
            }
        }
    }
}
