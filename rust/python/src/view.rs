//! The map from a view's indices to stored rows.

use crate::{
    buffer::BorrowedBuffer,
    error::{Result, invalid},
};
use pyo3::prelude::*;
use shardfeed_core::view::{self, Location, RandomSplit};
use std::sync::Arc;

/// Each is a buffer with a uint64 for each sample.
#[pyclass(frozen, get_all)]
pub struct Locations {
    leaves: Vec<u8>,
    rows: Vec<u8>,
    centres: Vec<u8>,
}

impl Locations {
    pub fn of(found: &[Location]) -> Self {
        let column = |part: fn(&Location) -> u64| found.iter().flat_map(|each| part(each).to_le_bytes()).collect();
        Self { leaves: column(|at| at.leaf.into()), rows: column(|at| at.row), centres: column(|at| at.centre) }
    }
}

#[pyclass(frozen)]
pub struct IndexMap(pub Arc<view::IndexMap>);

/// Indices as a buffer of uint64, checked against a map.
pub fn in_range(map: &view::IndexMap, indices: &BorrowedBuffer) -> Result<Vec<u64>> {
    let indices = indices.to_vec();
    if indices.iter().all(|&index| index < map.len) { Ok(indices) } else { Err(invalid("an index is out of range")) }
}

#[pymethods]
impl IndexMap {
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

    fn locations(&self, indices: BorrowedBuffer) -> Result<Locations> {
        let mut found = Vec::new();
        self.0.locations(&in_range(&self.0, &indices)?, &mut found);
        Ok(Locations::of(&found))
    }
}
