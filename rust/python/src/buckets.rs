//! Batches of samples of like length.

use crate::{
    error::{Result, named},
    gather::Gatherer,
};
use pyo3::prelude::*;
use shardfeed_core::order;
use std::sync::Arc;

#[pyclass(frozen)]
pub struct Buckets(Arc<order::Buckets>);

#[pymethods]
impl Buckets {
    /// By the lengths of the gatherer's first field.
    #[new]
    fn new(py: Python<'_>, gatherer: &Gatherer) -> Result<Self> {
        let sort = || order::Buckets::new(gatherer.0.map().len, |indices| gatherer.0.lengths(0, indices));
        Ok(Self(py.detach(sort)?.into()))
    }

    #[getter]
    fn longest(&self) -> u64 {
        self.0.longest()
    }

    #[getter]
    fn total(&self) -> u64 {
        self.0.total
    }

    fn epoch(&self, seed: Option<u64>, number: u64, batching: &Batching) -> Result<BucketEpoch> {
        Ok(BucketEpoch(order::BucketEpoch::new(self.0.clone(), seed, number, batching.0)?))
    }
}

#[pyclass(frozen)]
pub struct Batching(order::Batching);

#[pymethods]
impl Batching {
    #[new]
    #[pyo3(signature = (*, batch, room, tail, ranks))]
    fn new(batch: u64, room: u64, tail: &str, ranks: u64) -> Result<Self> {
        Ok(Self(order::Batching { batch, room, tail: named(tail)?, ranks }))
    }
}

#[pyclass(frozen, get_all)]
pub struct BucketBatch {
    /// A uint64 for each sample.
    indices: Vec<u8>,
    position: u64,
    own: usize,
}

#[pyclass]
pub struct BucketEpoch(order::BucketEpoch);

#[pymethods]
impl BucketEpoch {
    #[getter]
    fn steps(&self) -> u64 {
        self.0.steps()
    }

    fn batch(&mut self, step: u64, rank: u64) -> Result<BucketBatch> {
        let order::BucketBatch { indices, position, own } = self.0.batch(step, rank)?;
        Ok(BucketBatch { indices: bytemuck::cast_slice(&indices).to_vec(), position, own })
    }

    fn after(&self, steps: u64, batching: &Batching) -> Result<Self> {
        Ok(Self(self.0.after(steps, batching.0)?))
    }
}
