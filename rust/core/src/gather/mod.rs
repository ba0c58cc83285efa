//! Fills a batch's buffers with samples. Everything here runs on the calling thread.

mod batch;
mod layout;
mod packed;
mod rows;
mod sample;
mod task;
mod verify;

pub use batch::{Batch, Buffer};
pub use layout::{BatchLayout, BufferSpec, Content, Extras};

use crate::{
    Result, decode,
    error::{catch_panic, require},
    fetch::{Counters, Fetched, FieldRoutes, Ranges, Route, fetch_at_once},
    order::Samples,
    simd,
    store::Store,
    sys::MapGuard,
    transform::{self, Transform},
    view::{IndexMap, Location, Packed, Pieces, Selection, View, Walk},
};
use batch::OutputSlices;
use layout::FieldOutput;
use std::{mem::take, sync::Arc};
use task::Task;

/// Where one field of one of a view's leaves comes from.
#[derive(Clone)]
pub struct FieldSource {
    /// The leaf's dataset.
    pub store: Arc<Store>,
    /// The number of the stored field.
    pub column: usize,
    /// How many rows after a sample's own its first row lies.
    pub first_row: i64,
    /// How many rows a sample is made from.
    pub rows: u64,
    /// If the rows are documents, what a sample holds of them.
    pub packed: Option<Packed>,
    /// What is made of those rows.
    pub transform: Arc<Transform>,
}

/// A view, what to do to each of its fields, and the buffers that a batch of it has.
pub struct Gatherer {
    pub(crate) view: View,
    /// Whether all that is read is checked against its checksums.
    pub(crate) verify: bool,
    /// By field, then by leaf.
    pub(crate) transforms: Vec<Vec<Arc<Transform>>>,
    outputs: Vec<FieldOutput>,
    buffers: Arc<[BufferSpec]>,
}

/// A thread's working memory.
#[derive(Default)]
pub(crate) struct Scratch {
    locations: Vec<Location>,
    pieces: Pieces,
    ranges: Ranges,
    shape: Vec<u64>,
    walk: Walk,
    /// A sample that has yet to be padded, or a packed one that has yet to be transformed.
    unpadded: Vec<u8>,
    decode: decode::Scratch,
    transform: transform::Scratch,
}

impl Gatherer {
    /// `fields` has a source for each field and leaf.
    pub fn new(map: Arc<IndexMap>, fields: Vec<Vec<FieldSource>>, extras: &Extras, verify: bool) -> Result<Self> {
        let select = |source: &FieldSource| {
            let cut = source.transform.leading_cut.clone();
            let selection = Selection::new(source.store.clone(), source.column, source.first_row, source.rows, cut)?;
            let selection = selection.with_packing(source.packed.clone())?;
            let column = selection.column();
            require!(selection.dtype() == source.transform.from, "the transform is for another type");
            require!(
                !verify || column.has_checksums(),
                "field {:?} is linked, so it has no checksums. Leave out verify=True, or convert without --link.",
                column.field.name
            );
            Ok(selection)
        };
        let view =
            View::new(map, fields.iter().map(|leaves| leaves.iter().map(select).collect()).collect::<Result<_>>()?)?;
        let transforms: Vec<Vec<_>> =
            fields.into_iter().map(|leaves| leaves.into_iter().map(|leaf| leaf.transform).collect()).collect();
        let outputs =
            view.selections.iter().zip(&transforms).map(|(each, transforms)| FieldOutput::of(each, transforms));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        Ok(Self { buffers: layout::buffers(&outputs, extras).into(), view, verify, transforms, outputs })
    }

    /// The map from a sample's index to its stored row.
    pub fn map(&self) -> &IndexMap {
        &self.view.map
    }

    /// Fills `buffers` with these samples, which must be in range, without a pipeline.
    ///
    /// # Safety
    /// The buffers must be alive and distinct, and nothing else may use them meanwhile.
    #[allow(unsafe_code)]
    pub unsafe fn read(&self, indices: Vec<u64>, buffers: Vec<Buffer>) -> Result<()> {
        let (count, batch) = (indices.len(), Batch::new(self.layout(&indices)?, buffers)?);
        // SAFETY: the caller vouches for the buffers.
        let slices = unsafe { batch.slices(0..count, false) };
        let (is_remote, samples, counters) = (self.view.is_remote, Samples::listed(indices), Counters::default());
        let routes = vec![FieldRoutes::all(if is_remote { Route::Cached } else { Route::Mapped }); self.outputs.len()];
        let read = || {
            let load = is_remote.then(|| fetch_at_once(&self.view, &routes, self.verify, &samples)).transpose()?;
            let fetched = Fetched::new(&routes, load.as_ref(), &counters);
            self.gather(&samples, count, fetched, slices, &mut Scratch::default())
        };
        catch_panic(read).flatten()
    }

    /// Writes `samples` to their slices of a batch. All but the first `own` are repeats.
    pub(crate) fn gather(
        &self,
        samples: &Samples,
        own: usize,
        fetched: Fetched,
        slices: OutputSlices,
        scratch: &mut Scratch,
    ) -> Result<()> {
        if !slices.index.is_empty() {
            slices.index.copy_from_slice(bytemuck::cast_slice(&samples.indices));
        }
        slices.valid.iter_mut().enumerate().for_each(|(sample, valid)| *valid = u8::from(sample < own));
        for (sample, draw) in slices.draws.as_chunks_mut().0.iter_mut().enumerate() {
            *draw = samples.draw(sample).to_le_bytes();
        }

        MapGuard::arm();
        scratch.decode.forget();
        scratch.ranges.drain(); // a sample that failed may have left some
        let (mut locations, mut pieces) = (take(&mut scratch.locations), take(&mut scratch.pieces));
        self.view.map.locations(&samples.indices, &mut locations);
        self.view.pieces(&locations, &mut pieces)?;
        let done = slices.fields.into_iter().enumerate().try_for_each(|(field, output)| {
            let (selections, transforms) = (&self.view.selections[field][..], &self.transforms[field][..]);
            let (locations, pieces, verify) = (&locations[..], &pieces, self.verify);
            let addresses = &packed::addresses(selections, pieces)?;
            Task { field, selections, transforms, samples, locations, pieces, addresses, fetched, verify }
                .run(output, scratch)
        });
        simd::fence();
        (scratch.locations, scratch.pieces) = (locations, pieces);
        done
    }
}
