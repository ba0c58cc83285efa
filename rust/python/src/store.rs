//! Opened datasets, and statistics.

use crate::{
    buffer::BorrowedBuffer,
    error::{Result, invalid, parse},
};
use pyo3::prelude::*;
use shardfeed_core::{format::DType, numeric, store, write};
use std::{path::PathBuf, sync::Arc};

#[pyclass(frozen)]
pub struct Store(pub Arc<store::Store>);

type MomentsTuple = (u64, f64, f64, f64, f64);

fn unpack(moments: &numeric::Moments) -> MomentsTuple {
    (moments.count, moments.mean, moments.m2, moments.min, moments.max)
}

impl Store {
    fn extents_of(&self, field: usize) -> &[shardfeed_core::format::Extent] {
        &self.0.index().extents[self.0.index().extents_of(field)]
    }
}

#[pymethods]
impl Store {
    #[new]
    fn new(py: Python<'_>, folder: PathBuf) -> Result<Self> {
        Ok(Self(Arc::new(py.detach(|| store::Store::open(&folder))?)))
    }

    fn manifest(&self) -> Result<String> {
        serde_json::to_string(self.0.manifest()).map_err(invalid)
    }

    fn index(&self) -> Vec<u8> {
        self.0.index().encode()
    }

    fn relinked_index(&self, py: Python<'_>) -> Result<Vec<u8>> {
        Ok(py.detach(|| write::relink(&self.0))?.encode())
    }

    /// The digests of the values, links and row tables of a field's first rows, if an extent ends there.
    fn digests(&self, field: usize, rows: u64) -> Option<(u32, u32, u32)> {
        self.0.index().digests(field, rows).map(|sums| (sums.values, sums.links, sums.tables))
    }

    fn sum_lengths(&self, py: Python<'_>, field: usize, rows: u64) -> Result<u32> {
        Ok(py.detach(|| self.0.sum_lengths(field, rows))?)
    }

    fn file_count(&self) -> usize {
        self.0.index().files.len()
    }

    fn files(&self) -> Vec<(PathBuf, u64, bool)> {
        self.0
            .index()
            .files
            .iter()
            .enumerate()
            .map(|(number, file)| (self.0.path(number), file.size, file.is_linked()))
            .collect()
    }

    fn extents(&self, field: usize) -> Vec<(u32, u64, u64, u64, u32)> {
        self.extents_of(field)
            .iter()
            .map(|extent| (extent.file, extent.offset, extent.bytes, extent.rows, extent.encoding))
            .collect()
    }

    fn field_bytes(&self, field: usize) -> u64 {
        self.extents_of(field).iter().map(|extent| extent.bytes).sum()
    }

    fn moments(&self, field: usize) -> Option<MomentsTuple> {
        let mut total = numeric::Moments::default();
        for extent in self.extents_of(field) {
            total.merge((extent.stride > 0).then_some(&extent.moments)?);
        }
        Some(unpack(&total))
    }

    fn origin(&self, number: u64) -> Result<(u32, Vec<u8>, u64)> {
        let (origin, offset) = self.0.origin(number)?;
        Ok((origin.kind, self.0.index().name(origin.name, origin.name_len.into()).to_vec(), origin.start + offset))
    }

    fn origins(&self) -> Vec<(u32, Vec<u8>, u64, u64)> {
        let index = self.0.index();
        let name = |origin: &shardfeed_core::format::Origin| index.name(origin.name, origin.name_len.into()).to_vec();
        index.origins.iter().map(|origin| (origin.kind, name(origin), origin.start, origin.rows)).collect()
    }

    fn abilities(&self, py: Python<'_>, probe_direct: bool) -> Result<(bool, bool, Option<u64>)> {
        let abilities = py.detach(|| self.0.abilities(probe_direct))?;
        Ok((abilities.map, abilities.remote, abilities.direct))
    }

    fn verify(&self, py: Python<'_>, file: usize) -> Vec<String> {
        py.detach(|| self.0.verify(file)).iter().map(ToString::to_string).collect()
    }
}

#[pyclass]
pub struct Moments(Vec<numeric::Moments>, DType);

#[pymethods]
impl Moments {
    #[new]
    fn new(channels: usize, dtype: &str) -> Result<Self> {
        Ok(Self(vec![numeric::Moments::default(); channels], parse(&format!("{dtype:?}"))?))
    }

    fn add(&mut self, py: Python<'_>, values: BorrowedBuffer, inner: usize) {
        let bytes = values.bytes();
        py.detach(|| numeric::add_by_channel(&mut self.0, inner, self.1, bytes));
    }

    fn result(&self) -> Vec<MomentsTuple> {
        self.0.iter().map(unpack).collect()
    }
}
