//! Statistics of values.

use crate::{
    buffer::BorrowedBuffer,
    error::{Result, named},
};
use pyo3::prelude::*;
use shardfeed_core::{format::DType, numeric};

#[pyclass(frozen, get_all)]
pub struct Moments {
    count: u64,
    mean: f64,
    m2: f64,
    min: f64,
    max: f64,
}

impl From<numeric::Moments> for Moments {
    fn from(numeric::Moments { count, mean, m2, min, max }: numeric::Moments) -> Self {
        Self { count, mean, m2, min, max }
    }
}

/// Running moments for each channel.
#[pyclass]
pub struct ChannelMoments {
    channels: Vec<numeric::Moments>,
    dtype: DType,
}

#[pymethods]
impl ChannelMoments {
    #[new]
    fn new(channels: usize, dtype: &str) -> Result<Self> {
        Ok(Self { channels: vec![numeric::Moments::default(); channels], dtype: named(dtype)? })
    }

    /// Takes in an array of shape (any, channels, `inner`).
    fn add(&mut self, py: Python<'_>, values: BorrowedBuffer, inner: usize) {
        let bytes = values.bytes();
        py.detach(|| numeric::add_by_channel(&mut self.channels, inner, self.dtype, bytes));
    }

    fn result(&self) -> Vec<Moments> {
        self.channels.iter().map(|&moments| moments.into()).collect()
    }
}
