//! Copies samples into a batch's buffers, transforming them on the way. Everything here runs on the calling thread.

mod copy;
mod layout;
mod recipe;
mod sink;

pub use layout::FieldLayout;
pub use recipe::Recipe;

use crate::{
    Error, Result,
    error::require,
    fetch::{Fetched, FetchedColumn, Ranges, Reader},
    format::Extent,
    order::Samples,
    simd,
    store::Store,
    sys::MapGuard,
    view::{Cut, IndexMap, Location, SampleContext, Tap, View, Visitor, Walk},
};
use copy::Copier;
use sink::{BlockBuffers, Sink};
use std::{ops::Range, sync::Arc};

/// A view, and what to do to each of its fields.
pub struct Gatherer {
    pub view: View,
    /// Whether all that is read is checked against its checksums.
    pub verify: bool,
    /// By field, then by leaf.
    recipes: Vec<Vec<Arc<Recipe>>>,
    fixed: Vec<Option<FieldLayout>>,
}

/// A store, the number of one of its fields, and what to make of it.
pub type FieldSource = (Arc<Store>, usize, Arc<Recipe>);

/// The room for one field of some samples.
pub struct OutputSlice<'a> {
    pub layout: &'a FieldLayout,
    pub values: &'a mut [u8],
    pub lengths: &'a mut [u8],
    /// Whether to write the values around the cache.
    pub stream: bool,
}

/// A thread's working memory.
#[derive(Default)]
pub struct Scratch {
    locations: Vec<Location>,
    blocks: Box<BlockBuffers>,
    walk: Walk,
    ranges: Ranges,
    shape: Vec<u64>,
    spill: Vec<u8>,
    passes: [Vec<u8>; 2],
}

impl Gatherer {
    /// `fields` has an ingredient for each field and leaf.
    pub fn new(map: Arc<IndexMap>, fields: Vec<Vec<FieldSource>>, verify: bool) -> Result<Self> {
        let tap = |(store, field, recipe): &FieldSource| (store.clone(), *field, recipe.selection.clone());
        let view = View::new(map, fields.iter().map(|leaves| leaves.iter().map(tap).collect()).collect())?;
        let recipes: Vec<Vec<_>> =
            fields.into_iter().map(|leaves| leaves.into_iter().map(|leaf| leaf.2).collect()).collect();
        for (tap, recipe) in view.taps.iter().flatten().zip(recipes.iter().flatten()) {
            let column = tap.column();
            require!(column.field.dtype == recipe.chain.from, "the recipe is for another type");
            require!(
                !verify || column.extents.iter().all(|extent| extent.stride > 0),
                "field {:?} is linked, so it has no checksums. Leave out verify=True, or convert without --link.",
                column.field.name
            );
        }
        let mut gatherer = Self { view, verify, recipes, fixed: Vec::new() };
        gatherer.fixed =
            (0..gatherer.recipes.len()).map(|field| gatherer.fixed_layout(field)).collect::<Result<_>>()?;
        Ok(gatherer)
    }

    /// Fills a room per field with `samples`, whose indices must be in range.
    pub fn gather<'a>(
        &self,
        samples: &Samples,
        fetched: Fetched,
        rooms: impl Iterator<Item = OutputSlice<'a>>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        MapGuard::arm();
        let mut locations = std::mem::take(&mut scratch.locations);
        self.view.map.locations(&samples.indices, &mut locations);
        let done = rooms.enumerate().try_for_each(|(field, room)| {
            let (taps, recipes) = (&self.view.taps[field][..], &self.recipes[field][..]);
            let task = Task { field, taps, recipes, samples, locations: &locations, fetched, verify: self.verify };
            let done = task.run(room, scratch);
            task.check_mappings(scratch).and(done)
        });
        simd::fence();
        scratch.locations = locations;
        done
    }
}

/// One field of some samples.
struct Task<'a> {
    field: usize,
    taps: &'a [Tap],
    recipes: &'a [Arc<Recipe>],
    samples: &'a Samples,
    locations: &'a [Location],
    fetched: Fetched<'a>,
    verify: bool,
}

impl<'a> Task<'a> {
    fn run(&self, mut room: OutputSlice, scratch: &mut Scratch) -> Result<()> {
        let recipe = &self.recipes[0];
        let alike =
            |(tap, other): (&Tap, &Arc<Recipe>)| Arc::ptr_eq(recipe, other) && tap.row_bytes == self.taps[0].row_bytes;
        let in_one_pass = recipe.later.is_empty() && recipe.selection.cut.is_none();
        if let Some(row_bytes) = self.taps[0].row_bytes
            && in_one_pass
            && !self.locations.is_empty()
            && self.taps.iter().zip(self.recipes).all(alike)
        {
            return self.whole_rows(row_bytes, room, scratch);
        }
        (0..self.locations.len()).try_for_each(|sample| {
            self.one(sample, &mut room, scratch).map_err(|error| match error {
                Error::Invalid(fault) => {
                    let name = &self.taps[0].column().field.name;
                    Error::Invalid(format!("field {name:?} of sample {}: {fault}.", self.samples.indices[sample]))
                }
                error => error,
            })
        })
    }

    /// Fails if a mapped file that was read has been cut short meanwhile. For thousands of samples from as many files
    /// that would cost as much as the copy, so those are checked only once some mapping has faulted.
    fn check_mappings(&self, scratch: &mut Scratch) -> Result<()> {
        if !self.fetched.any_mapped(self.field) {
            return Ok(());
        }
        if let [tap] = self.taps {
            let column = tap.column();
            let sound = |extent: &Extent| column.store.check_mapping(extent.file as usize).is_ok();
            if column.extents.len() <= self.locations.len() / 4 && column.extents.iter().all(sound) {
                return Ok(());
            }
        }
        let few_files =
            self.taps.iter().map(|tap| tap.column().extents.len()).sum::<usize>() <= self.locations.len() / 4;
        if self.locations.len() > 1024 && !few_files && !MapGuard::any_lost() {
            return Ok(());
        }
        for &location in self.locations {
            let tap = &self.taps[location.leaf as usize];
            let column = tap.column();
            for (extent, _) in column.split(tap.rows(location, &mut scratch.shape)?) {
                column.store.check_mapping(column.extents[extent].file as usize)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn source(&self, sample: usize) -> (&'a Tap, FetchedColumn<'a>) {
        let tap = &self.taps[self.locations[sample].leaf as usize];
        (tap, self.fetched.of(self.field, self.samples.indices[sample], tap, tap.column()))
    }

    /// The common case, in which each sample is some whole rows.
    fn whole_rows(&self, row_bytes: u64, room: OutputSlice, scratch: &mut Scratch) -> Result<()> {
        let (recipe, selection) = (&self.recipes[0], &self.recipes[0].selection);
        let (len, first_row) = ((selection.rows * row_bytes) as usize, selection.first_row);
        let address = move |location: &Location| location.row.wrapping_add_signed(first_row) * row_bytes;
        // A row that is not in memory in one piece is found empty, and left to a reader.
        let mut rows: Vec<&[u8]> = vec![&[]; self.locations.len()];
        if let ([tap], true) = (self.taps, self.fetched.all_mapped(self.field)) {
            tap.column().find_mapped(self.locations.iter().map(address), len, &mut rows);
        } else {
            for (sample, row) in rows.iter_mut().enumerate() {
                *row = self.source(sample).1.whole(address(&self.locations[sample]), len).unwrap_or_default();
            }
        }
        let addresses = |sample: usize| address(&self.locations[sample])..address(&self.locations[sample]) + len as u64;
        let Scratch { blocks, shape, spill, .. } = scratch;

        if recipe.chain.steps.is_empty() && !room.stream && (!self.verify || len < 256) {
            copy::rows(&rows, len, room.values);
            for sample in (0..rows.len()).filter(|&sample| rows[sample].is_empty()) {
                let mut to = &mut room.values[sample * len..][..len];
                Reader::new(self.source(sample).1, spill).each(addresses(sample), |piece| {
                    to.split_off_mut(..piece.len()).expect("it fits").copy_from_slice(piece);
                })?;
            }
            if self.verify {
                for sample in 0..rows.len() {
                    self.check_row(sample, addresses, spill)?;
                }
            }
            return Ok(());
        }
        self.taps[0].stored_shape(shape);
        let mut sink = Sink::new(room.values, &recipe.chain, shape, room.stream, blocks);
        for (sample, row) in rows.iter().enumerate() {
            match row {
                [] => Reader::new(self.source(sample).1, spill)
                    .each(addresses(sample), |piece| sink.push(piece, piece.as_ptr()))?,
                _ => sink.push(row, copy::wanted_after(&rows, sample, len)),
            }
            // Now that its bytes are in the cache.
            if self.verify {
                self.check_row(sample, addresses, spill)?;
            }
        }
        sink.finish();
        Ok(())
    }

    /// Checks a sample that is one range of addresses, and asks for the checksum of a later one.
    #[inline(always)]
    fn check_row(&self, sample: usize, addresses: impl Fn(usize) -> Range<u64>, spill: &mut Vec<u8>) -> Result<()> {
        if sample + 4 < self.locations.len() {
            self.source(sample + 4).1.column.prefetch_check(addresses(sample + 4));
        }
        check(self.source(sample).1, [addresses(sample)], spill)
    }

    /// Any sample, by itself. Takes its bytes off the front of `room`.
    fn one(&self, sample: usize, room: &mut OutputSlice, scratch: &mut Scratch) -> Result<()> {
        let (location, (tap, source)) = (self.locations[sample], self.source(sample));
        if self.verify {
            let Scratch { walk, ranges, spill, .. } = scratch;
            tap.ranges(location, self.samples.draw(sample), walk, |range| ranges.add(range))?;
            check(source, ranges.drain(), spill)?;
        }
        let (recipe, context) = (
            &self.recipes[location.leaf as usize],
            SampleContext { centre: location.centre, draw: self.samples.draw(sample) },
        );
        let Scratch { blocks, walk, shape, spill, passes: [last, next], .. } = scratch;
        let stored = tap.rows(location, &mut walk.shape)?;

        let size = match *room.layout {
            FieldLayout::Fixed(bytes) | FieldLayout::Padded { bytes, .. } => bytes,
            FieldLayout::Packed(_) => (stored.end - stored.start) as usize,
        };
        let out = room.values.split_off_mut(..size).expect("the layout was measured on these samples");
        // `shape` becomes the padded shape. A sample that is short on its first long axis alone goes straight in.
        let mut short_inside = false;
        if !recipe.varying.is_empty() {
            shape.clone_from(&walk.shape);
            recipe.reshape(shape);
            for (number, &axis) in recipe.varying.iter().enumerate() {
                room.lengths.split_off_mut(..8).expect("a length per axis").copy_from_slice(&shape[axis].to_le_bytes());
                if let FieldLayout::Padded { longest, .. } = room.layout {
                    short_inside |= shape[axis] < longest[number] && shape[..axis].iter().any(|&len| len > 1);
                    shape[axis] = longest[number];
                }
            }
        }

        let first = (recipe.selection.cut.as_ref(), &recipe.chain);
        let passes = std::iter::once(first).chain(recipe.later.iter().map(|(cut, chain)| (Some::<&Cut>(cut), chain)));
        for (number, (cut, chain)) in passes.enumerate() {
            if let Some(cut) = cut {
                walk.prepare(cut, chain.from.size() as u64, context)?;
            }
            let bytes = layout::bytes_of(&walk.shape, chain.to.size())?;
            let direct = number == recipe.later.len() && !short_inside;
            if direct {
                copy::repeat(&mut out[bytes..], &recipe.pad);
            } else {
                next.resize(bytes, 0);
            }
            let to = if direct { &mut out[..bytes] } else { &mut next[..] };
            let mut sink = Sink::new(to, chain, &walk.shape, direct && room.stream, blocks);
            let (reader, address) = match number {
                0 => (Reader::new(source, spill), stored.start),
                _ => (Reader::over(last, spill), 0),
            };
            let mut copier = Copier { reader, sink: &mut sink, lead: 4096 };
            match cut {
                Some(_) => walk.run(address, &mut copier)?,
                None => copier.span(address, stored.end - stored.start)?,
            }
            sink.finish();
            std::mem::swap(last, next);
        }
        if short_inside {
            copy::pad(last, &walk.shape, out, shape, &recipe.pad);
        }
        Ok(())
    }
}

/// Checks the strides that hold some ascending ranges of addresses.
#[inline(always)]
fn check(source: FetchedColumn, ranges: impl IntoIterator<Item = Range<u64>>, spill: &mut Vec<u8>) -> Result<()> {
    let (column, mut reader, mut checked) = (source.column, Reader::new(source, spill), 0);
    for range in ranges {
        let mut at = range.start.max(checked);
        while at < range.end {
            let (extent, stride, addresses) = column.stride_at(at);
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
