//! Where a dataset's bytes come from. [`Disk`](crate::write::Disk) is the counterpart for writing.

use crate::sys;
use std::{fs::File, io, path::Path, time::SystemTime};

/// Something that holds files, such as the local file system.
pub trait Storage: Send + Sync {
    /// Opens a regular file for reading. A symbolic link is an error unless `follow_links` is set.
    fn open(&self, path: &Path, follow_links: bool) -> io::Result<Box<dyn StorageFile>>;

    /// Opens a shard. Where it would cost a request to ask for its size, its reads check that it has this one.
    fn open_shard(&self, path: &Path, _size: u64) -> io::Result<Box<dyn StorageFile>> {
        self.open(path, false)
    }

    /// Reads a whole file, or returns `None` if it is longer than `limit`.
    fn read_whole(&self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let file = self.open(path, false)?;
        let size = file.size()?;
        if size > limit {
            return Ok(None);
        }
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, 0)?;
        Ok(Some(bytes))
    }

    /// Whether each read is a request over a network, and the files may be anyone's.
    fn is_remote(&self) -> bool {
        false
    }
}

/// An open file, which any number of threads may read at once.
pub trait StorageFile: Send + Sync {
    /// The number of bytes in the file.
    fn size(&self) -> io::Result<u64>;

    /// When the file was last changed. Only linked files are asked.
    fn modified(&self) -> io::Result<SystemTime> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Reads some bytes from `offset`, and returns how many. That is 0 only at the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// The system's own handle. Without one, a file is never mapped or read directly, and only speed suffers.
    fn as_local(&self) -> Option<&File> {
        None
    }

    /// Fills `buffer` from `offset`.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        sys::read_at_least(buffer, offset, buffer.len(), |buffer, offset| self.read_at(buffer, offset))
    }
}

/// The file systems that this machine has mounted.
pub struct LocalStorage;

impl Storage for LocalStorage {
    fn open(&self, path: &Path, follow_links: bool) -> io::Result<Box<dyn StorageFile>> {
        Ok(Box::new(sys::open(path, follow_links)?))
    }
}

impl StorageFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn modified(&self) -> io::Result<SystemTime> {
        self.metadata()?.modified()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        sys::read_at(self, buffer, offset)
    }

    fn as_local(&self) -> Option<&File> {
        Some(self)
    }
}
