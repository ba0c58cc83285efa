//! The checks of what a task has read: against its checksums, and that no mapped file was cut short under it.

use super::{Scratch, task::Task};
use crate::{
    Result,
    fetch::{FetchedColumn, Reader},
    format::Extent,
    sys::MapGuard,
    view::Location,
};
use std::ops::Range;

impl Task<'_> {
    /// Fails if a mapped file that was read has been cut short meanwhile. For thousands of samples from as many files
    /// that would cost as much as the copy, so those are checked only once some mapping has faulted.
    pub fn check_mappings(&self, scratch: &mut Scratch) -> Result<()> {
        if !self.fetched.any_mapped(self.field) {
            return Ok(());
        }
        if let [selection] = self.selections {
            let column = selection.column();
            let sound = |extent: &Extent| column.store.check_mapping(extent.file as usize).is_ok();
            if column.extents.len() <= self.locations.len() / 4 && column.extents.iter().all(sound) {
                return Ok(());
            }
        }
        let few_files = self.selections.iter().map(|selection| selection.column().extents.len()).sum::<usize>()
            <= self.locations.len() / 4;
        if self.locations.len() > 1024 && !few_files && !MapGuard::any_lost() {
            return Ok(());
        }
        let check = |location: Location, logical: Range<u64>| {
            let column = self.selections[location.leaf as usize].column();
            column.extents_at(logical).iter().try_for_each(|extent| column.store.check_mapping(extent.file as usize))
        };
        for &location in self.locations {
            let selection = &self.selections[location.leaf as usize];
            if selection.packed.is_none() {
                check(location, selection.rows(location, &mut scratch.shape)?)?;
            }
        }
        self.pieces.all().iter().zip(self.addresses).try_for_each(|(piece, each)| check(piece.location, each.clone()))
    }

    /// Checks a sample that is one range of addresses, and asks for the checksum of a later one.
    #[inline(always)]
    pub fn check_row(&self, sample: usize, addresses: impl Fn(usize) -> Range<u64>, spill: &mut Vec<u8>) -> Result<()> {
        if sample + 4 < self.locations.len() {
            self.source(sample + 4).1.column.prefetch_check(addresses(sample + 4));
        }
        check(self.source(sample).1, [addresses(sample)], spill)
    }
}

/// Checks all that some logical addresses are decoded from.
#[inline]
pub(super) fn check_logical(source: FetchedColumn, logical: Range<u64>, spill: &mut Vec<u8>) -> Result<()> {
    // Only linked chunks do not follow one another, and those are checked as they are unpacked.
    let mut stored: Option<Range<u64>> = None;
    source.column.stored(logical, |range| stored.get_or_insert(range.clone()).end = range.end)?;
    check(source, stored, spill)
}

/// Checks the strides that hold some ascending ranges of stored addresses.
#[inline(always)]
pub(super) fn check(
    source: FetchedColumn,
    ranges: impl IntoIterator<Item = Range<u64>>,
    spill: &mut Vec<u8>,
) -> Result<()> {
    let (column, mut reader, mut checked) = (source.column, Reader::new(source, spill), 0);
    for range in ranges {
        let mut at = range.start.max(checked);
        while at < range.end {
            let (extent, stride, addresses) = column.stride_at(at);
            if column.extents[extent].stride == 0 {
                at = column.addresses(extent).end;
                continue;
            }
            (at, checked) = (addresses.end, addresses.end);
            let bytes = match source.whole(addresses.start, (addresses.end - addresses.start) as usize) {
                Some(bytes) => bytes,
                None => reader.get(addresses)?,
            };
            column.check(extent, stride, bytes)?;
        }
    }
    Ok(())
}
