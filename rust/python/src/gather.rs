//! The layout of batches, and reading listed samples on the calling thread.

use crate::{
    buffer::BorrowedBuffer,
    error::Result,
    pack::Packed,
    store::Store,
    transform::Transform,
    view::{IndexMap, in_range},
};
use pyo3::{prelude::*, types::PyTuple};
use shardfeed_core::gather::{self, Extras};
use std::sync::Arc;

#[pyclass(frozen)]
pub struct FieldSource(gather::FieldSource);

#[pymethods]
impl FieldSource {
    #[new]
    fn new(
        store: &Store,
        column: usize,
        first_row: i64,
        rows: u64,
        packed: Option<&Packed>,
        transform: &Transform,
    ) -> Self {
        let (store, packed, transform) = (store.0.clone(), packed.map(|packed| packed.0.clone()), transform.0.clone());
        Self(gather::FieldSource { store, column, first_row, rows, packed, transform })
    }
}

#[pyclass(frozen, eq, hash, rename_all = "UPPERCASE")]
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Content {
    Values,
    Lengths,
    Mask,
    Index,
    Valid,
    Draw,
}

#[pyclass(frozen, get_all)]
pub struct BufferSpec {
    content: Content,
    /// The number of the field that it belongs to, if any.
    field: Option<usize>,
    dtype: String,
    sample_shape: Vec<Option<u64>>,
}

impl From<&gather::BufferSpec> for BufferSpec {
    fn from(spec: &gather::BufferSpec) -> Self {
        let (content, field) = match spec.content {
            gather::Content::Values(field) => (Content::Values, Some(field)),
            gather::Content::Lengths(field) => (Content::Lengths, Some(field)),
            gather::Content::Mask(field) => (Content::Mask, Some(field)),
            gather::Content::Index => (Content::Index, None),
            gather::Content::Valid => (Content::Valid, None),
            gather::Content::Draw => (Content::Draw, None),
        };
        Self { content, field, dtype: spec.dtype.name(), sample_shape: spec.sample_shape.clone() }
    }
}

#[pyclass(frozen, get_all)]
pub struct BatchLayout {
    pub samples: usize,
    /// The shape of each of the gatherer's buffers.
    shapes: Py<PyTuple>,
    /// The bytes in all of them.
    nbytes: usize,
    /// The samples of its batch that come in later pieces.
    pub rest: u64,
}

impl BatchLayout {
    pub fn new(py: Python<'_>, layout: &gather::BatchLayout, rest: u64) -> PyResult<Self> {
        let shapes = layout.shapes().map(|shape| PyTuple::new(py, shape)).collect::<PyResult<Vec<_>>>()?;
        let nbytes = layout.sizes().fold(0, usize::saturating_add);
        Ok(Self { samples: layout.samples, shapes: PyTuple::new(py, shapes)?.unbind(), nbytes, rest })
    }
}

#[pyclass(frozen)]
pub struct Gatherer(pub Arc<gather::Gatherer>);

#[pymethods]
impl Gatherer {
    #[new]
    #[pyo3(signature = (map, fields, *, masks, index, valid, draw, verify))]
    fn new(
        map: &IndexMap,
        fields: Vec<Vec<PyRef<'_, FieldSource>>>,
        masks: Vec<usize>,
        index: bool,
        valid: bool,
        draw: bool,
        verify: bool,
    ) -> Result<Self> {
        let fields = fields.iter().map(|leaves| leaves.iter().map(|source| source.0.clone()).collect()).collect();
        Ok(Self(gather::Gatherer::new(map.0.clone(), fields, &Extras { masks, index, valid, draw }, verify)?.into()))
    }

    fn buffers(&self) -> Vec<BufferSpec> {
        self.0.buffers().iter().map(BufferSpec::from).collect()
    }

    fn layout(&self, py: Python<'_>, indices: BorrowedBuffer) -> Result<BatchLayout> {
        let indices = in_range(self.0.map(), &indices)?;
        Ok(BatchLayout::new(py, &py.detach(|| self.0.layout(&indices))?, 0)?)
    }

    fn lengths(&self, py: Python<'_>, field: usize, indices: BorrowedBuffer) -> Result<Vec<u8>> {
        let indices = in_range(self.0.map(), &indices)?;
        Ok(bytemuck::cast_slice(&py.detach(|| self.0.lengths(field, &indices))?).to_vec())
    }

    #[allow(unsafe_code)]
    fn read(&self, py: Python<'_>, indices: BorrowedBuffer, buffers: Vec<BorrowedBuffer>) -> Result<()> {
        let indices = in_range(self.0.map(), &indices)?;
        let lent = buffers.iter().map(BorrowedBuffer::writable).collect::<Result<_>>()?;
        // SAFETY: `buffers` keeps them alive, and the package passes fresh ones that nothing else has seen.
        Ok(py.detach(|| unsafe { self.0.read(indices, lent) })?)
    }
}
