//! Every change that a writer makes to the disk, behind a trait so that tests can fail each in turn.

use crate::sys;
use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

/// Something that files can be written to. [`Storage`](crate::store::Storage) is the counterpart for reading.
pub trait Disk: Send + Sync {
    /// Fails if the file exists.
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// Replaces `to` in one step.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Whether removing `from` keeps a rename from ever happening. Where it does not, a rename must fail with
    /// `AlreadyExists` if `to` has changed since this value was made.
    fn can_stop_renames(&self) -> bool {
        true
    }
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Removes what it can of some files, which do no harm if they stay.
    fn remove_all(&self, paths: Vec<PathBuf>) {
        paths.iter().for_each(|path| drop(self.remove(path)));
    }
    /// Makes the names in a folder durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// The names of the regular files in a folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    /// Whether a file is there now, whatever a network file system has cached.
    fn exists(&self, path: &Path) -> io::Result<bool>;
}

/// A file that is being written.
pub trait DiskFile: Send + Sync {
    /// Adds bytes at the end.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// Makes the bytes durable. Nothing is appended afterwards.
    fn sync(&mut self) -> io::Result<()>;
}

/// The file systems that this machine has mounted.
pub struct RealDisk;

impl Disk for RealDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::create_new(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        sys::sync_folder(folder)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type().is_ok_and(|kind| kind.is_file()) {
                names.extend(entry.file_name().into_string());
            }
        }
        Ok(names)
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        // NFS may answer `stat` from its cache, but asks the server when a file is opened.
        match File::open(path) {
            Ok(_) => Ok(true),
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle) => {
                Ok(false)
            }
            Err(cause) => Err(cause),
        }
    }
}

impl DiskFile for File {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)?;
        if bytes.len() >= 1 << 20 {
            sys::start_writeback(self);
        }
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_all()
    }
}
