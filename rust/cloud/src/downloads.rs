//! A remote folder as something that a store is read from.

use crate::{
    cache::Cache,
    client::{Client, name_of},
};
use shardfeed_core::store::{Storage, StorageFile};
use std::{io, path::Path, sync::Arc};

/// Reads the files of a client's folder.
#[derive(Clone)]
pub struct Downloads {
    /// Makes the requests.
    pub client: Arc<Client>,
    /// Keeps parts of the shards.
    pub cache: Option<Arc<Cache>>,
}

impl Storage for Downloads {
    fn open(&self, path: &Path, _: bool) -> io::Result<Box<dyn StorageFile>> {
        self.open_shard(path, self.client.size(name_of(path))?.ok_or(io::ErrorKind::NotFound)?)
    }

    fn open_shard(&self, path: &Path, size: u64) -> io::Result<Box<dyn StorageFile>> {
        Ok(Box::new(RemoteFile { from: self.clone(), name: name_of(path).into(), size }))
    }

    fn read_whole(&self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        self.client.get(name_of(path), limit)
    }

    fn is_remote(&self) -> bool {
        true
    }
}

struct RemoteFile {
    from: Downloads,
    name: String,
    size: u64,
}

impl StorageFile for RemoteFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let download = |offset, buffer: &mut [u8]| self.from.client.read(&self.name, self.size, offset, buffer);
        match &self.from.cache {
            Some(cache) => cache.read(&self.name, self.size, offset, &mut buffer[..len], &download)?,
            None => download(offset, &mut buffer[..len])?,
        }
        Ok(len)
    }
}
