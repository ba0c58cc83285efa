//! Which sample comes when.

use crate::{
    buffer::BorrowedBuffer,
    error::{Result, invalid, named},
};
use pyo3::prelude::*;
use shardfeed_core::order::{self, Epoch, Interleaving, Mix, PartOrder, Permutation, Weights};

/// Where a keyed permutation of `len` things takes each of `values`. Both are buffers of uint64.
#[pyfunction]
pub fn permute(values: BorrowedBuffer, len: u64, key: u64) -> Result<Vec<u8>> {
    let mut values: Vec<u64> = values.to_vec();
    if values.iter().any(|&value| value >= len) {
        return Err(invalid("a value is out of range"));
    }
    Permutation::new(len, key).apply(&mut values);
    Ok(bytemuck::cast_slice(&values).to_vec())
}

/// How many of the first `steps` of a mix each part has.
#[pyfunction]
pub fn mix_counts(weights: Vec<f64>, steps: u64) -> Result<Vec<u64>> {
    Ok(Interleaving::new(&weights)?.counts(steps))
}

#[pyclass(frozen)]
pub struct Part(order::Part);

#[pymethods]
impl Part {
    /// `blocks` has the samples in a block and in a window.
    #[new]
    #[pyo3(signature = (*, samples, weight, key, lead, shuffled, blocks))]
    fn new(samples: u64, weight: f64, key: u64, lead: i64, shuffled: bool, blocks: Option<(u64, u64)>) -> Self {
        let order = match blocks {
            Some((block, window)) => PartOrder::Blocks { block, window },
            None if shuffled => PartOrder::Samples,
            None => PartOrder::Stored,
        };
        Self(order::Part { samples, weight, key, lead, order })
    }
}

#[pyclass(frozen)]
pub struct Shuffle(order::Shuffle);

#[pymethods]
impl Shuffle {
    #[staticmethod]
    fn none() -> Self {
        Self(order::Shuffle::None)
    }

    #[staticmethod]
    fn samples() -> Self {
        Self(order::Shuffle::Samples)
    }

    #[staticmethod]
    fn blocks(block: u64, window: u64) -> Self {
        Self(order::Shuffle::Blocks { block, window })
    }

    #[staticmethod]
    fn weighted(weights: BorrowedBuffer, bounds: Vec<u64>) -> Result<Self> {
        Ok(Self(order::Shuffle::Weighted(Weights::new(weights.to_vec(), bounds)?.into())))
    }

    #[staticmethod]
    fn mixed(parts: Vec<PyRef<'_, Part>>, window: Option<u64>) -> Result<Self> {
        Ok(Self(order::Shuffle::Mixed(Mix::new(parts.iter().map(|part| part.0).collect(), window)?.into())))
    }

    #[staticmethod]
    fn listed() -> Self {
        Self(order::Shuffle::Listed)
    }
}

#[pyclass(frozen)]
pub struct RankProgress(order::RankProgress);

#[pymethods]
impl RankProgress {
    #[new]
    fn new(ranks: u64, turns: u64) -> Self {
        Self(order::RankProgress { ranks, turns })
    }
}

pub fn unwrap_past(past: &[PyRef<'_, RankProgress>]) -> Vec<order::RankProgress> {
    past.iter().map(|progress| progress.0).collect()
}

#[pyclass(frozen)]
pub struct Order(pub order::Order);

#[pymethods]
impl Order {
    #[new]
    #[pyo3(signature = (*, samples, epoch_size, seed, shuffle, batch, tail, rank, ranks))]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn new(
        samples: u64,
        epoch_size: u64,
        seed: u64,
        shuffle: &Shuffle,
        batch: u64,
        tail: &str,
        rank: u64,
        ranks: u64,
    ) -> Result<Self> {
        let (shuffle, tail) = (shuffle.0.clone(), named(tail)?);
        let order = order::Order { samples, epoch_size, seed, shuffle, batch, tail, rank, ranks };
        order.check()?;
        Ok(Self(order))
    }

    /// How many samples this rank gets in what `past` leaves of an epoch.
    fn turns(&self, past: Vec<PyRef<'_, RankProgress>>) -> u64 {
        Epoch::new(&self.0, 0, &unwrap_past(&past)).turns()
    }

    #[getter]
    fn largest_batch(&self) -> u64 {
        self.0.largest_batch()
    }
}
