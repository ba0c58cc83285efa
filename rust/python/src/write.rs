//! Writing. Python passes *pieces*, which are encoded indexes of some rows, from the writers to the commit.

use crate::{
    buffer::BorrowedBuffer,
    error::{Result, invalid, named, raise_interruption},
    folder::Folder,
    store::{Origin, Store},
};
use pyo3::prelude::*;
use serde_json::value::RawValue;
use shardfeed_core::{
    format::{self, Index},
    write,
};
use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

fn decode(piece: &[u8]) -> Result<Index> {
    Index::decode(piece).ok_or_else(|| invalid("a piece is damaged"))
}

#[pyclass(frozen)]
pub struct Field(format::Field);

#[pymethods]
impl Field {
    #[new]
    fn new(name: String, dtype: &str, shape: Vec<Option<u64>>) -> Result<Self> {
        Ok(Self(format::Field { name, dtype: named(dtype)?, shape }))
    }
}

fn unwrap_fields(fields: &[PyRef<'_, Field>]) -> Vec<format::Field> {
    fields.iter().map(|field| field.0.clone()).collect()
}

#[pyclass]
pub struct ShardWriter(Option<write::ShardWriter>);

impl ShardWriter {
    /// A writer that has failed is dropped, so that it cannot go on to describe bytes that it never wrote.
    fn add(
        &mut self,
        py: Python<'_>,
        add: impl FnOnce(&mut write::ShardWriter) -> shardfeed_core::Result<()> + Send,
    ) -> Result<()> {
        let mut writer = self.0.take().ok_or_else(|| invalid("an earlier write failed"))?;
        py.detach(|| add(&mut writer))?;
        self.0 = Some(writer);
        Ok(())
    }
}

#[pymethods]
impl ShardWriter {
    #[new]
    fn new(folder: Folder, fields: Vec<PyRef<'_, Field>>, codecs: HashMap<usize, String>) -> Result<Self> {
        let mut writer = write::ShardWriter::new(folder.disk(), &folder.path, &unwrap_fields(&fields))?;
        for (field, codec) in codecs {
            writer.compress(field, named(&codec)?)?;
        }
        Ok(Self(Some(writer)))
    }

    fn write(&mut self, py: Python<'_>, field: usize, values: BorrowedBuffer, lengths: BorrowedBuffer) -> Result<()> {
        let (values, lengths) = (values.bytes(), lengths.to_vec());
        self.add(py, |writer| writer.write(field, values, &lengths))
    }

    fn write_images(
        &mut self,
        py: Python<'_>,
        field: usize,
        files: BorrowedBuffer,
        sizes: BorrowedBuffer,
        lengths: BorrowedBuffer,
    ) -> Result<()> {
        let (files, sizes, lengths) = (files.bytes(), sizes.to_vec(), lengths.to_vec());
        self.add(py, |writer| writer.write_images(field, files, &sizes, &lengths))
    }

    fn finish(&mut self, py: Python<'_>) -> Result<Vec<u8>> {
        let writer = self.0.take().ok_or_else(|| invalid("an earlier write failed"))?;
        Ok(py.detach(|| writer.finish())?.encode())
    }
}

#[pyclass(frozen)]
pub struct LinkedArray(write::LinkedArray);

#[pymethods]
impl LinkedArray {
    #[new]
    fn new(field: u32, offset: u64, bytes: u64, chunks: Option<&Chunks>) -> Self {
        Self(write::LinkedArray { field, offset, bytes, chunks: chunks.map(|chunks| chunks.0.clone()) })
    }
}

#[pyclass(frozen)]
pub struct Chunks(write::Chunks);

#[pymethods]
impl Chunks {
    /// `table` has the records of a block table, whose offsets count from the start of the file.
    #[new]
    #[pyo3(signature = (table, *, bytes, element))]
    fn new(table: &[u8], bytes: u32, element: u32) -> Self {
        Self(write::Chunks { table: bytemuck::pod_collect_to_vec(table), bytes, element })
    }
}

/// A piece that refers to arrays in the file at `path`.
#[pyfunction]
pub fn link(path: PathBuf, name: &[u8], rows: u64, arrays: Vec<PyRef<'_, LinkedArray>>) -> Result<Vec<u8>> {
    let arrays: Vec<_> = arrays.iter().map(|array| array.0.clone()).collect();
    Ok(write::link(&path, name, rows, arrays)?.encode())
}

/// Writes the buffers that `parts` yields as one shard without extents, and returns its piece.
#[pyfunction]
pub fn write_array_shard(py: Python<'_>, folder: Folder, parts: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> shardfeed_core::Result<T> + Send) -> Result<T> {
        Ok(py.detach(work)?)
    }
    let mut writer = detached(py, || write::ArrayShardWriter::new(&*folder.disk(), &folder.path))?;
    for part in parts.try_iter()? {
        let part: BorrowedBuffer = part?.extract()?;
        let bytes = part.bytes();
        detached(py, || writer.append(bytes))?;
    }
    Ok(detached(py, || writer.finish())?.encode())
}

/// Copies one of a store's shards into `folder` unless it is there, and says whether it did.
#[pyfunction]
pub fn copy_shard(py: Python<'_>, store: &Store, number: usize, folder: Folder) -> Result<bool> {
    Ok(py.detach(|| write::copy_shard(&store.0, number, (&*folder.disk(), &*folder.storage()), &folder.path))?)
}

/// A piece that holds only origins.
#[pyfunction]
pub fn origins(origins: Vec<PyRef<'_, Origin>>) -> Vec<u8> {
    let mut index = Index::default();
    for origin in origins {
        let Origin { kind, ref name, start, rows } = *origin;
        let record = format::Origin { rows, start, name: index.intern(name), name_len: name.len() as u32, kind };
        index.origins.push(record);
    }
    index.encode()
}

/// The size of each of a piece's shards, by its name.
#[pyfunction]
pub fn shards_of(piece: &[u8]) -> Result<HashMap<String, u64>> {
    let shards = decode(piece)?.files.into_iter().filter(|file| !file.is_linked());
    Ok(shards.map(|file| (format::shard_name(&file.id), file.size)).collect())
}

/// A piece that is ready to be committed.
#[pyclass(frozen)]
pub struct Piece(Index);

#[pymethods]
impl Piece {
    /// `numbers` are the dataset's numbers for the piece's fields, if they differ from its own.
    #[new]
    #[pyo3(signature = (encoded, numbers = None))]
    fn new(encoded: &[u8], numbers: Option<Vec<u32>>) -> Result<Self> {
        let mut index = decode(encoded)?;
        if let Some(numbers) = numbers {
            index.extents.iter_mut().for_each(|extent| extent.field = numbers[extent.field as usize]);
        }
        Ok(Self(index))
    }
}

#[pyclass(frozen)]
pub struct KnownLengths(write::KnownLengths);

#[pymethods]
impl KnownLengths {
    #[new]
    fn new(rows: u64, sum: u32) -> Self {
        Self(write::KnownLengths { rows, sum })
    }
}

#[pyclass(frozen)]
pub struct Claim(write::Claim, Folder);

#[pymethods]
impl Claim {
    #[new]
    fn new(py: Python<'_>, folder: Folder) -> Result<Self> {
        Ok(Self(py.detach(|| write::Claim::new(folder.disk_for_commit()?, &folder.path))?, folder))
    }

    /// `metadata` and `history` are the manifest's JSON.
    #[pyo3(signature = (pieces, *, rows, fields, metadata, history, known_lengths))]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn commit(
        &self,
        py: Python<'_>,
        pieces: Vec<PyRef<'_, Piece>>,
        rows: u64,
        fields: Vec<PyRef<'_, Field>>,
        metadata: String,
        history: String,
        known_lengths: Vec<PyRef<'_, KnownLengths>>,
    ) -> Result<()> {
        let contents = write::Contents {
            rows,
            fields: unwrap_fields(&fields),
            metadata: RawValue::from_string(metadata).map_err(invalid)?,
            history: RawValue::from_string(history).map_err(invalid)?,
            known_lengths: known_lengths.iter().map(|known| known.0).collect(),
        };
        let mut index = Index::default();
        pieces.iter().for_each(|piece| index.append(&piece.0));
        py.detach(|| self.0.commit(contents, index, &*self.1.storage()))?;
        raise_interruption()
    }

    fn sweep(&self, py: Python<'_>, keep: HashSet<String>) -> Result<()> {
        py.detach(|| self.0.sweep(&keep))?;
        raise_interruption()
    }

    fn release(&self, py: Python<'_>) -> Result<()> {
        py.detach(|| self.0.release());
        raise_interruption()
    }
}

#[pyfunction]
pub fn is_own_name(name: &str) -> bool {
    format::is_own_name(name)
}
