//! Views, and reading listed samples on the calling thread.

use crate::{
    buffer::BorrowedBuffer,
    error::{Result, invalid},
    store::Store,
};
use pyo3::prelude::*;
use shardfeed_core::{
    fetch::{Counters, Fetched, FieldRoutes},
    gather::{self, FieldLayout, Scratch},
    order::Samples,
    pipeline::{Batch, Extras},
    view::{self, RandomSplit},
};
use std::sync::Arc;

#[pyclass(frozen)]
pub struct Map(Arc<view::IndexMap>);

/// Indices as a buffer of uint64, checked against a map.
fn in_range(map: &view::IndexMap, indices: &BorrowedBuffer) -> Result<Vec<u64>> {
    let indices = indices.to_vec();
    if indices.iter().all(|&index| index < map.len) { Ok(indices) } else { Err(invalid("an index is out of range")) }
}

#[pymethods]
impl Map {
    #[new]
    fn new(rows: u64) -> Self {
        Self(view::IndexMap::rows(rows).into())
    }

    #[staticmethod]
    fn concat(parts: Vec<PyRef<'_, Self>>) -> Result<Self> {
        Ok(Self(view::IndexMap::concat(parts.iter().map(|part| part.0.clone()).collect())?.into()))
    }

    fn runs(&self, starts: BorrowedBuffer, counts: BorrowedBuffer, step: i64) -> Result<Self> {
        Ok(Self(view::IndexMap::runs(self.0.clone(), starts.to_vec(), counts.to_vec(), step)?.into()))
    }

    fn table(&self, indices: BorrowedBuffer) -> Result<Self> {
        Ok(Self(view::IndexMap::table(self.0.clone(), indices.to_vec())?.into()))
    }

    fn pick(&self, share: f64, seed: u64, level: u64, others: bool) -> Self {
        Self(view::IndexMap::pick(self.0.clone(), RandomSplit::new(self.0.len, share, seed, level, others)).into())
    }

    fn windows(&self, centres: u64) -> Result<Self> {
        Ok(Self(view::IndexMap::windows(self.0.clone(), centres)?.into()))
    }

    fn __len__(&self) -> usize {
        self.0.len as usize
    }

    /// Leaf, row and centre of each index, as uint64 triples.
    fn places(&self, indices: BorrowedBuffer) -> Result<Vec<u8>> {
        let mut places = Vec::new();
        self.0.locations(&in_range(&self.0, &indices)?, &mut places);
        let triples: Vec<[u64; 3]> = places.iter().map(|place| [place.leaf.into(), place.row, place.centre]).collect();
        Ok(bytemuck::cast_slice(&triples).to_vec())
    }
}

#[pyclass(frozen)]
pub struct Recipe(Arc<gather::Recipe>);

#[pymethods]
impl Recipe {
    #[new]
    fn new(json: &str) -> Result<Self> {
        Ok(Self(gather::Recipe::from_json(json)?.into()))
    }
}

#[pyclass(frozen)]
pub struct Feed(pub Arc<gather::Gatherer>);

pub fn ragged_sizes(layouts: &[FieldLayout]) -> Vec<Vec<u64>> {
    layouts.iter().filter_map(FieldLayout::sizes).collect()
}

type FieldSource<'py> = (PyRef<'py, Store>, usize, PyRef<'py, Recipe>);

#[pymethods]
impl Feed {
    #[new]
    fn new(map: &Map, fields: Vec<Vec<FieldSource<'_>>>, verify: bool) -> Result<Self> {
        let unwrap = |(store, field, recipe): &FieldSource<'_>| (store.0.clone(), *field, recipe.0.clone());
        let fields = fields.iter().map(|leaves| leaves.iter().map(unwrap).collect()).collect();
        Ok(Self(gather::Gatherer::new(map.0.clone(), fields, verify)?.into()))
    }

    fn measure(&self, py: Python<'_>, indices: BorrowedBuffer) -> Result<Vec<Vec<u64>>> {
        let indices = in_range(&self.0.view.map, &indices)?;
        Ok(ragged_sizes(&py.detach(|| self.0.layouts(&indices))?))
    }

    #[allow(unsafe_code)]
    fn read(&self, py: Python<'_>, indices: BorrowedBuffer, buffers: Vec<BorrowedBuffer>) -> Result<()> {
        let samples = Samples::listed(in_range(&self.0.view.map, &indices)?);
        let lent = buffers.iter().map(BorrowedBuffer::writable).collect::<Result<_>>()?;
        Ok(py.detach(|| {
            let batch = Batch::new(samples.indices.len(), self.0.layouts(&samples.indices)?, Extras::default(), lent)?;
            // SAFETY: `buffers` keeps them alive, and the package passes fresh ones that nothing else has seen.
            let (rooms, ..) = unsafe { batch.rooms(0..samples.indices.len(), false) };
            let (routes, counters) = (vec![FieldRoutes::MAPPED; rooms.len()], Counters::default());
            self.0.gather(&samples, Fetched::new(&routes, None, &counters), rooms.into_iter(), &mut Scratch::default())
        })?)
    }
}
