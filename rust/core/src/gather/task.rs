//! One field of some samples, and the choice of how to gather it.

use super::{Scratch, batch::OutputSlice};
use crate::{
    Error, Result,
    fetch::{Fetched, FetchedColumn},
    order::Samples,
    transform::{Chain, Transform},
    view::{Location, Pieces, Selection},
};
use std::{ops::Range, sync::Arc};

pub(super) struct Task<'a> {
    pub field: usize,
    /// These two have an entry for each leaf.
    pub selections: &'a [Selection],
    pub transforms: &'a [Arc<Transform>],
    pub samples: &'a Samples,
    pub locations: &'a [Location],
    /// Those of packed samples, and the logical addresses of each in this field.
    pub pieces: &'a Pieces,
    pub addresses: &'a [Range<u64>],
    pub fetched: Fetched<'a>,
    pub verify: bool,
}

impl<'a> Task<'a> {
    pub fn run(&self, output: OutputSlice, scratch: &mut Scratch) -> Result<()> {
        let done = match self.as_whole_rows() {
            Some((row_bytes, chain)) if self.selections.iter().all(|each| each.is_flat) => {
                self.whole_rows(row_bytes, chain, output, scratch)
            }
            Some((row_bytes, chain)) => self.whole_rows_in_blocks(row_bytes, chain, output, scratch),
            None => self.one_by_one(output, scratch),
        };
        self.check_mappings(scratch).and(done)
    }

    /// If every sample is as many rows, uncut and treated alike: the bytes in a row, and what is done to them.
    fn as_whole_rows(&self) -> Option<(u64, &'a Chain)> {
        let (first, transform) = (&self.selections[0], &self.transforms[0]);
        let (row_bytes, chain) = (first.row_bytes?, transform.elementwise.as_deref()?);
        let alike = |(each, other): (&Selection, &Arc<Transform>)| {
            let same_rows =
                (each.row_bytes, each.first_row, each.rows) == (first.row_bytes, first.first_row, first.rows);
            same_rows && each.packed.is_none() && Arc::ptr_eq(transform, other)
        };
        (!self.locations.is_empty() && self.selections.iter().zip(self.transforms).all(alike))
            .then_some((row_bytes, chain))
    }

    fn one_by_one(&self, mut output: OutputSlice, scratch: &mut Scratch) -> Result<()> {
        (0..self.locations.len()).try_for_each(|sample| {
            let done = match &self.selections[self.locations[sample].leaf as usize].packed {
                Some(packed) => self.packed(sample, &packed.filling, &mut output, scratch),
                None => self.one(sample, &mut output, scratch),
            };
            done.map_err(|error| match error {
                Error::Invalid(fault) => {
                    let name = &self.selections[0].column().field.name;
                    Error::Invalid(format!("field {name:?} of sample {}: {fault}.", self.samples.indices[sample]))
                }
                error => error,
            })
        })
    }

    #[inline(always)]
    pub fn source(&self, sample: usize) -> (&'a Selection, FetchedColumn<'a>) {
        let selection = &self.selections[self.locations[sample].leaf as usize];
        (selection, self.fetched.of(self.field, self.samples.indices[sample], selection, selection.column()))
    }
}
