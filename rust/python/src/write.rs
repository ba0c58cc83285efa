//! Writing. Python passes *pieces*, which are encoded indexes of some rows, from the writers to the commit.

use crate::{
    buffer::BorrowedBuffer,
    error::{Result, invalid, parse},
};
use pyo3::prelude::*;
use shardfeed_core::{
    format::{self, Field, Index, Origin},
    write::{self, RealDisk},
};
use std::{collections::HashSet, path::PathBuf, sync::Arc};

fn decode(piece: &[u8]) -> Result<Index> {
    Index::decode(piece).ok_or_else(|| invalid("a piece is damaged"))
}

#[pyclass]
pub struct ShardWriter(Option<write::ShardWriter>);

#[pymethods]
impl ShardWriter {
    #[new]
    fn new(folder: PathBuf, fields: &str) -> Result<Self> {
        Ok(Self(Some(write::ShardWriter::new(Arc::new(RealDisk), &folder, &parse::<Vec<Field>>(fields)?)?)))
    }

    fn write(&mut self, py: Python<'_>, field: usize, values: BorrowedBuffer, lengths: BorrowedBuffer) -> Result<()> {
        // A writer that has failed is dropped, so that it cannot go on to describe bytes that it never wrote.
        let mut writer = self.0.take().ok_or_else(|| invalid("an earlier write failed"))?;
        let (values, lengths) = (values.bytes(), lengths.to_vec());
        py.detach(|| writer.write(field, values, &lengths))?;
        self.0 = Some(writer);
        Ok(())
    }

    fn finish(&mut self, py: Python<'_>) -> Result<Vec<u8>> {
        let writer = self.0.take().ok_or_else(|| invalid("an earlier write failed"))?;
        Ok(py.detach(|| writer.finish())?.encode())
    }
}

#[pyfunction]
pub fn link(path: PathBuf, name: &[u8], rows: u64, arrays: Vec<(u32, u64, u64)>) -> Result<Vec<u8>> {
    Ok(write::link(&path, name, rows, &arrays)?.encode())
}

/// A piece that holds only origins, each a kind, a name, a start and a number of rows.
#[pyfunction]
pub fn origins(runs: Vec<(u32, Vec<u8>, u64, u64)>) -> Vec<u8> {
    let mut index = Index::default();
    for (kind, name, start, rows) in runs {
        let origin = Origin { rows, start, name: index.intern(&name), name_len: name.len() as u32, kind };
        index.origins.push(origin);
    }
    index.encode()
}

/// The names and sizes of a piece's shards.
#[pyfunction]
pub fn shards_of(piece: &[u8]) -> Result<Vec<(String, u64)>> {
    Ok(decode(piece)?
        .files
        .iter()
        .filter(|file| !file.is_linked())
        .map(|file| (format::shard_name(&file.id), file.size))
        .collect())
}

#[pyclass(frozen)]
pub struct Claim(write::Claim);

#[pymethods]
impl Claim {
    #[new]
    fn new(py: Python<'_>, folder: PathBuf) -> Result<Self> {
        Ok(Self(py.detach(|| write::Claim::new(Arc::new(RealDisk), &folder))?))
    }

    /// With each piece come the dataset's numbers for its fields, if they differ from its own.
    fn commit(&self, py: Python<'_>, contents: &str, pieces: Vec<(Vec<u8>, Option<Vec<u32>>)>) -> Result<()> {
        let (contents, mut index) = (parse(contents)?, Index::default());
        for (piece, numbers) in pieces {
            let mut piece = decode(&piece)?;
            if let Some(numbers) = numbers {
                piece.extents.iter_mut().for_each(|extent| extent.field = numbers[extent.field as usize]);
            }
            index.append(&piece);
        }
        Ok(py.detach(|| self.0.commit(contents, index))?)
    }

    fn sweep(&self, py: Python<'_>, keep: HashSet<String>) -> Result<()> {
        Ok(py.detach(|| self.0.sweep(&keep))?)
    }

    fn release(&self) {
        self.0.release();
    }
}

#[pyfunction]
pub fn is_own_name(name: &str) -> bool {
    format::is_own_name(name)
}
