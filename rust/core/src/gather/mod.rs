//! Copies samples into a batch's buffers, transforming them on the way. Everything here runs on the calling thread.

mod copy;
mod layout;
mod recipe;
mod sink;

pub use layout::Layout;
pub use recipe::Recipe;

use crate::{
    Error, Result,
    error::require,
    fetch::{Ranges, Reader, Source, Sources},
    format::Extent,
    order::Samples,
    simd,
    store::Store,
    sys::Guard,
    view::{Cut, Map, Place, Seat, Tap, View, Visitor, Walk},
};
use copy::Copier;
use sink::{Blocks, Sink};
use std::sync::Arc;

/// A view, and what to do to each of its fields.
pub struct Feed {
    pub view: View,
    /// Whether all that is read is checked against its checksums.
    pub verify: bool,
    /// By field, then by leaf.
    recipes: Vec<Vec<Arc<Recipe>>>,
    fixed: Vec<Option<Layout>>,
}

/// A store, the number of one of its fields, and what to make of it.
pub type Ingredient = (Arc<Store>, usize, Arc<Recipe>);

/// The room for one field of some samples.
pub struct Room<'a> {
    pub layout: &'a Layout,
    pub values: &'a mut [u8],
    pub lengths: &'a mut [u8],
    /// Whether to write the values around the cache.
    pub stream: bool,
}

/// A thread's working memory.
#[derive(Default)]
pub struct Scratch {
    places: Vec<Place>,
    blocks: Box<Blocks>,
    walk: Walk,
    ranges: Ranges,
    shape: Vec<u64>,
    spill: Vec<u8>,
    passes: [Vec<u8>; 2],
}

impl Feed {
    /// `fields` has an ingredient for each field and leaf.
    pub fn new(map: Arc<Map>, fields: Vec<Vec<Ingredient>>, verify: bool) -> Result<Self> {
        let tap = |(store, field, recipe): &Ingredient| (store.clone(), *field, recipe.selection.clone());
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
        let mut feed = Self { view, verify, recipes, fixed: Vec::new() };
        feed.fixed = (0..feed.recipes.len()).map(|field| feed.fixed_layout(field)).collect::<Result<_>>()?;
        Ok(feed)
    }

    /// Fills a room per field with `samples`, whose indices must be in range.
    pub fn gather<'a>(
        &self,
        samples: &Samples,
        sources: Sources,
        rooms: impl Iterator<Item = Room<'a>>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        Guard::arm();
        let mut places = std::mem::take(&mut scratch.places);
        self.view.map.places(&samples.indices, &mut places);
        let done = rooms.enumerate().try_for_each(|(field, room)| {
            let (taps, recipes) = (&self.view.taps[field][..], &self.recipes[field][..]);
            let task = Task { field, taps, recipes, samples, places: &places, sources, verify: self.verify };
            let done = task.run(room, scratch);
            task.check_mappings(scratch).and(done)
        });
        simd::fence();
        scratch.places = places;
        done
    }
}

/// One field of some samples.
struct Task<'a> {
    field: usize,
    taps: &'a [Tap],
    recipes: &'a [Arc<Recipe>],
    samples: &'a Samples,
    places: &'a [Place],
    sources: Sources<'a>,
    verify: bool,
}

impl<'a> Task<'a> {
    fn run(&self, mut room: Room, scratch: &mut Scratch) -> Result<()> {
        let recipe = &self.recipes[0];
        let alike =
            |(tap, other): (&Tap, &Arc<Recipe>)| Arc::ptr_eq(recipe, other) && tap.row_bytes == self.taps[0].row_bytes;
        let in_one_pass = recipe.later.is_empty() && recipe.selection.cut.is_none() && !self.verify;
        if let Some(row_bytes) = self.taps[0].row_bytes
            && in_one_pass
            && !self.places.is_empty()
            && self.taps.iter().zip(self.recipes).all(alike)
        {
            return self.whole_rows(row_bytes, room, scratch);
        }
        (0..self.places.len()).try_for_each(|sample| {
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
        if let [tap] = self.taps {
            let column = tap.column();
            let sound = |extent: &Extent| column.store.check_mapping(extent.file as usize).is_ok();
            if column.extents.len() <= self.places.len() / 4 && column.extents.iter().all(sound) {
                return Ok(());
            }
        }
        let few_files = self.taps.iter().map(|tap| tap.column().extents.len()).sum::<usize>() <= self.places.len() / 4;
        if self.places.len() > 1024 && !few_files && !Guard::any_lost() {
            return Ok(());
        }
        for &place in self.places {
            let tap = &self.taps[place.leaf as usize];
            let column = tap.column();
            for (extent, _) in column.split(tap.rows(place, &mut scratch.shape)?) {
                column.store.check_mapping(column.extents[extent].file as usize)?;
            }
        }
        Ok(())
    }

    fn source(&self, sample: usize) -> (&'a Tap, Source<'a>) {
        let tap = &self.taps[self.places[sample].leaf as usize];
        (tap, self.sources.of(self.field, self.samples.indices[sample], tap, tap.column()))
    }

    /// The common case, in which each sample is some whole rows. All are found first, so that they can be prefetched.
    fn whole_rows(&self, row_bytes: u64, room: Room, scratch: &mut Scratch) -> Result<()> {
        let (recipe, selection) = (&self.recipes[0], &self.recipes[0].selection);
        let len = (selection.rows * row_bytes) as usize;
        let address = |place: &Place| place.row.wrapping_add_signed(selection.first_row) * row_bytes;
        let (mut leaf, mut column, mut all_found) = (0, self.taps[0].column(), true);
        let mut rows: Vec<&[u8]> = vec![&[]; self.places.len()];
        for ((place, &index), row) in self.places.iter().zip(&self.samples.indices).zip(&mut rows) {
            if place.leaf as usize != leaf {
                leaf = place.leaf as usize;
                column = self.taps[leaf].column();
            }
            match self.sources.of(self.field, index, &self.taps[leaf], column).whole(address(place), len)? {
                Some(bytes) => *row = bytes,
                None => all_found = false,
            }
        }
        if all_found && recipe.chain.steps.is_empty() && !room.stream {
            copy::rows(&rows, len, room.values);
            return Ok(());
        }
        self.taps[leaf].rows(self.places[rows.len() - 1], &mut scratch.shape)?;
        let mut sink = Sink::new(room.values, &recipe.chain, &scratch.shape, room.stream, &mut scratch.blocks);
        let (ahead, first) = copy::lookahead(len);
        for (sample, row) in rows.iter().enumerate() {
            if let Some(coming) = rows.get(sample + ahead) {
                simd::prefetch(coming.as_ptr(), first.min(coming.len()));
            }
            if row.is_empty() {
                let reader = Reader::new(self.source(sample).1, &mut scratch.spill);
                Copier { reader, sink: &mut sink }.span(address(&self.places[sample]), len as u64)?;
            } else {
                sink.push(row);
            }
        }
        sink.finish();
        Ok(())
    }

    /// Checks all that a sample is about to read.
    fn check(&self, sample: usize, scratch: &mut Scratch) -> Result<()> {
        let (tap, source) = self.source(sample);
        let (column, ranges) = (source.column, &mut scratch.ranges);
        let (place, draw) = (self.places[sample], self.samples.draw(sample));
        tap.ranges(place, draw, &mut scratch.walk, |range| ranges.add(column.whole_strides(range)))?;
        let mut reader = Reader::new(source, &mut scratch.spill);
        for (extent, offsets) in ranges.drain().flat_map(|range| column.split(range)) {
            let (base, stride) = (column.addresses(extent).start, u64::from(column.extents[extent].stride));
            for offset in offsets.clone().step_by(stride as usize) {
                column.check(extent, offset, reader.get(base + offset..base + offsets.end.min(offset + stride))?)?;
            }
        }
        Ok(())
    }

    /// Any sample, by itself. Takes its bytes off the front of `room`.
    fn one(&self, sample: usize, room: &mut Room, scratch: &mut Scratch) -> Result<()> {
        if self.verify {
            self.check(sample, scratch)?;
        }
        let (place, (tap, source)) = (self.places[sample], self.source(sample));
        let (recipe, seat) =
            (&self.recipes[place.leaf as usize], Seat { centre: place.centre, draw: self.samples.draw(sample) });
        let Scratch { blocks, walk, shape, spill, passes: [last, next], .. } = scratch;
        let stored = tap.rows(place, &mut walk.shape)?;

        let size = match *room.layout {
            Layout::Fixed(bytes) | Layout::Padded { bytes, .. } => bytes,
            Layout::Packed(_) => (stored.end - stored.start) as usize,
        };
        let out = room.values.split_off_mut(..size).expect("the layout was measured on these samples");
        // `shape` becomes the padded shape. A sample that is short on its first long axis alone goes straight in.
        let mut short_inside = false;
        if !recipe.varying.is_empty() {
            shape.clone_from(&walk.shape);
            recipe.reshape(shape);
            for (number, &axis) in recipe.varying.iter().enumerate() {
                room.lengths.split_off_mut(..8).expect("a length per axis").copy_from_slice(&shape[axis].to_le_bytes());
                if let Layout::Padded { longest, .. } = room.layout {
                    short_inside |= shape[axis] < longest[number] && shape[..axis].iter().any(|&len| len > 1);
                    shape[axis] = longest[number];
                }
            }
        }

        let first = (recipe.selection.cut.as_ref(), &recipe.chain);
        let passes = std::iter::once(first).chain(recipe.later.iter().map(|(cut, chain)| (Some::<&Cut>(cut), chain)));
        for (number, (cut, chain)) in passes.enumerate() {
            if let Some(cut) = cut {
                walk.prepare(cut, chain.from.size() as u64, seat)?;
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
            let mut copier = Copier { reader, sink: &mut sink };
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
