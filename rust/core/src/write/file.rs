//! One shard while it is written.

use super::{Disk, DiskFile, random_id};
use crate::{
    Error, Result,
    format::{self, FileEntry, Id},
};
use std::path::{Path, PathBuf};

pub(super) struct Shard {
    file: Box<dyn DiskFile>,
    path: PathBuf,
    id: Id,
    pub size: u64,
    pub crc: u32,
}

impl Shard {
    pub fn create(disk: &dyn Disk, folder: &Path) -> Result<Self> {
        let id = random_id();
        let path = folder.join(format::shard_name(&id));
        let file = disk.create(&path).map_err(|cause| Error::io("create", &path, cause))?;
        Ok(Self { file, path, id, size: 0, crc: 0 })
    }

    /// Leaves the checksum to the caller.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.size += bytes.len() as u64;
        self.file.append(bytes).map_err(|cause| Error::io("write", &self.path, cause))
    }

    pub fn append_summed(&mut self, bytes: &[u8]) -> Result<()> {
        self.crc = format::crc_join(self.crc, format::crc(bytes), bytes.len() as u64);
        self.append(bytes)
    }

    pub fn close(mut self) -> Result<FileEntry> {
        self.append_summed(&format::trailer(&self.id))?;
        self.file.sync().map_err(|cause| Error::io("sync", &self.path, cause))?;
        Ok(FileEntry { kind: FileEntry::SHARD, crc: self.crc, size: self.size, id: self.id, name: 0, name_len: 0 })
    }
}
