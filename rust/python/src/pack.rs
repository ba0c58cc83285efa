//! Documents, packed into rows.

use crate::{
    buffer::BorrowedBuffer,
    error::Result,
    store::Store,
    view::{IndexMap, Locations, in_range},
};
use pyo3::prelude::*;
use shardfeed_core::view::{self, Filling, PackOptions, Pieces};
use std::sync::Arc;

#[pyclass(frozen)]
pub struct DocumentSource(view::DocumentSource);

#[pymethods]
impl DocumentSource {
    #[new]
    fn new(store: &Store, column: usize, first_row: i64) -> Self {
        Self(view::DocumentSource { store: store.0.clone(), column, first_row })
    }
}

#[pyclass(frozen)]
pub struct Packing(Arc<view::Packing>);

#[pymethods]
impl Packing {
    #[new]
    #[pyo3(signature = (documents, sources, *, length, whole, eos, seed))]
    fn new(
        py: Python<'_>,
        documents: &IndexMap,
        sources: Vec<PyRef<'_, DocumentSource>>,
        length: u64,
        whole: bool,
        eos: bool,
        seed: Option<u64>,
    ) -> Result<Self> {
        let sources = sources.iter().map(|source| source.0.clone()).collect();
        let (map, options) = (documents.0.clone(), PackOptions { length, whole, eos, seed });
        Ok(Self(py.detach(|| view::Packing::new(map, sources, options))?.into()))
    }

    fn map(&self) -> IndexMap {
        IndexMap(view::IndexMap::packed(&self.0).into())
    }

    /// Where the first document of each of these rows lies.
    fn first_documents(&self, rows: BorrowedBuffer) -> Result<Locations> {
        let (map, mut locations, mut pieces) = (view::IndexMap::packed(&self.0), Vec::new(), Pieces::default());
        map.locations(&in_range(&map, &rows)?, &mut locations);
        self.0.add_pieces(&locations, &mut pieces)?;
        Ok(Locations::of(&Vec::from_iter((0..locations.len()).map(|row| pieces.of(row)[0].location))))
    }

    fn values(&self, eos: Vec<u8>, pad: Vec<u8>) -> Packed {
        self.filled(Filling::Values { eos, pad })
    }

    fn positions(&self) -> Packed {
        self.filled(Filling::Positions)
    }

    fn segments(&self) -> Packed {
        self.filled(Filling::Segments)
    }
}

impl Packing {
    fn filled(&self, filling: Filling) -> Packed {
        Packed(view::Packed { packing: self.0.clone(), filling })
    }
}

#[pyclass(frozen)]
pub struct Packed(pub view::Packed);
