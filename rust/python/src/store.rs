//! Opened datasets, and the records of their index.

use crate::{
    error::{Result, invalid},
    folder::Folder,
    moments::Moments,
};
use pyo3::{prelude::*, types::PyBytes};
use shardfeed_core::{
    format::{self, FileEntry},
    numeric, store, write,
};
use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    path::PathBuf,
    sync::Arc,
};

#[pyclass(frozen, get_all)]
pub struct File {
    path: PathBuf,
    /// The same for messages, since `Path` takes a slash out of a URL.
    shown: OsString,
    size: u64,
    is_linked: bool,
}

#[pyclass(frozen, get_all)]
pub struct Extent {
    file: u32,
    offset: u64,
    stored_bytes: u64,
    rows: u64,
    encoding: u32,
    codec: Option<&'static str>,
}

#[pyclass(frozen, get_all)]
pub struct ImageFile {
    data: Vec<u8>,
    height: u64,
    width: u64,
}

#[pyclass(frozen, get_all)]
pub struct Digests {
    values: u32,
    links: u32,
    tables: u32,
}

#[pyclass(frozen, get_all)]
pub struct Origin {
    pub kind: u32,
    pub name: Vec<u8>,
    pub start: u64,
    pub rows: u64,
}

#[pymethods]
impl Origin {
    #[new]
    fn new(kind: u32, name: Vec<u8>, start: u64, rows: u64) -> Self {
        Self { kind, name, start, rows }
    }
}

#[pyclass(frozen)]
pub struct Store(pub Arc<store::Store>);

impl Store {
    fn with_name(&self, origin: &format::Origin) -> Origin {
        let name = self.0.index().name(origin.name, origin.name_len.into()).to_vec();
        Origin { kind: origin.kind, name, start: origin.start, rows: origin.rows }
    }
}

#[pymethods]
impl Store {
    #[new]
    fn new(py: Python<'_>, folder: Folder) -> Result<Self> {
        Ok(Self(Arc::new(py.detach(|| store::Store::open(folder.storage(), &folder.path))?)))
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

    /// The digests of a field's first rows, if an extent ends there.
    fn digests(&self, field: usize, rows: u64) -> Option<Digests> {
        let format::Digests { values, links, tables } = self.0.index().digests(field, rows)?;
        Some(Digests { values, links, tables })
    }

    fn sum_lengths(&self, py: Python<'_>, field: usize, rows: u64) -> Result<u32> {
        Ok(py.detach(|| self.0.sum_lengths(field, rows))?)
    }

    fn file_count(&self) -> usize {
        self.0.index().files.len()
    }

    fn files(&self) -> Vec<File> {
        let file = |(number, entry): (usize, &FileEntry)| File {
            path: self.0.path(number),
            shown: self.0.path(number).into(),
            size: entry.size,
            is_linked: entry.is_linked(),
        };
        self.0.index().files.iter().enumerate().map(file).collect()
    }

    /// The shards that hold arrays and no rows, by their numbers.
    fn array_shards(&self) -> BTreeMap<usize, File> {
        let index = self.0.index();
        let file = |number| File {
            path: self.0.path(number),
            shown: self.0.path(number).into(),
            size: index.files[number].size,
            is_linked: false,
        };
        index.array_shards().into_iter().map(|number| (number, file(number))).collect()
    }

    /// Some bytes of a file, unchecked.
    fn read<'py>(&self, py: Python<'py>, file: usize, offset: u64, len: usize) -> PyResult<Bound<'py, PyBytes>> {
        let fill = |buffer: &mut [u8]| -> Result<()> { Ok(py.detach(|| self.0.read(file, offset, buffer))?) };
        PyBytes::new_with(py, len, |buffer| Ok(fill(buffer)?))
    }

    fn extents(&self, field: usize) -> Vec<Extent> {
        let extent = |&format::Extent { file, offset, stored_bytes, rows, encoding, blocks, .. }| Extent {
            file,
            offset,
            stored_bytes,
            rows,
            encoding,
            codec: blocks.codec().map(format::Codec::name),
        };
        self.0.extents(field).iter().map(extent).collect()
    }

    fn stored_bytes(&self, field: usize) -> u64 {
        self.0.stored_bytes(field)
    }

    fn logical_bytes(&self, field: usize) -> u64 {
        self.0.logical_bytes(field)
    }

    /// The numbers of the fields that have images.
    fn image_fields(&self) -> HashSet<u32> {
        let images = self.0.index().extents.iter().filter(|extent| extent.encoding == format::Extent::IMAGE);
        images.map(|extent| extent.field).collect()
    }

    /// The mean height and width of a field's images, if it has any.
    fn typical_image(&self, py: Python<'_>, field: usize) -> Result<Option<[u64; 2]>> {
        Ok(py.detach(|| self.0.image_sizes(field))?.map(|sizes| sizes.typical))
    }

    fn image_file(&self, py: Python<'_>, field: usize, row: u64) -> Result<Option<ImageFile>> {
        let found = py.detach(|| self.0.image_file(field, row))?;
        Ok(found.map(|store::ImageFile { bytes, size: [height, width] }| ImageFile { data: bytes, height, width }))
    }

    /// What the writer recorded of a field. Linked extents and images have nothing.
    fn moments(&self, field: usize) -> Option<Moments> {
        let mut total = numeric::Moments::default();
        for extent in self.0.extents(field) {
            total.merge((extent.stride > 0 && extent.encoding != format::Extent::IMAGE).then_some(&extent.moments)?);
        }
        Some(total.into())
    }

    /// The origin of the one sample that has this number.
    fn origin(&self, number: u64) -> Result<Origin> {
        let (origin, offset) = self.0.origin(number)?;
        Ok(Origin { start: origin.start + offset, rows: 1, ..self.with_name(origin) })
    }

    fn origins(&self) -> Vec<Origin> {
        self.0.index().origins.iter().map(|origin| self.with_name(origin)).collect()
    }

    /// A message for each fault in a file.
    fn verify(&self, py: Python<'_>, file: usize) -> Vec<String> {
        py.detach(|| self.0.verify(file)).iter().map(ToString::to_string).collect()
    }
}
