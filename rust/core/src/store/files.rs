//! Opening and mapping a store's files, each checked to be the one that the index names.

use super::Store;
use crate::{
    Error, Result,
    format::{self, Crc, Id, TRAILER},
    memory::Memory,
    sys,
};
use memmap2::{Mmap, MmapOptions};
use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::UNIX_EPOCH,
};

/// Files that one process maps at most: half of the usual limit of 65,530 mappings.
pub const MAX_MAPS: usize = 32_000;
static MAPS: AtomicUsize = AtomicUsize::new(0);

/// A file's mapping, or `None` if it cannot have one.
pub(super) struct Mapping(Option<Mapped>);

struct Mapped {
    // Declared first, so dropped first.
    guard: sys::Guard,
    map: Mmap,
    /// The file's last bytes. A cut leaves the rest of its page reading as zeros, with no signal; this shows it.
    end: Vec<u8>,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        MAPS.fetch_sub(usize::from(self.0.is_some()), Relaxed);
    }
}

/// What identifies a linked file.
#[derive(PartialEq)]
pub(crate) struct Fingerprint {
    pub size: u64,
    pub time: Id,
    pub crc: u32,
}

impl Fingerprint {
    pub fn of(file: &File) -> io::Result<Self> {
        let status = file.metadata()?;
        let nanoseconds = status.modified()?.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos());
        let (mut crc, mut buffer) = (Crc::default(), [0; 4096]);
        let end = &mut buffer[..status.len().min(4096) as usize];
        for offset in [0, status.len() - end.len() as u64] {
            sys::read_exact_at(file, end, offset)?;
            crc.update(end);
        }
        Ok(Self { size: status.len(), time: nanoseconds.to_le_bytes(), crc: crc.value() })
    }
}

/// What a store's file system allows, judged by one file.
pub struct Abilities {
    pub map: bool,
    /// Page faults are slow here.
    pub remote: bool,
    /// The alignment that direct reads need, if they work.
    pub direct: Option<u64>,
}

/// Words a failure to read one of a dataset's own files.
pub(super) fn explain(path: &Path, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => {
            Error::damaged(path, "the file is missing (unless the dataset was overwritten since it was opened)")
        }
        io::ErrorKind::UnexpectedEof => Error::damaged(path, "the file is cut short"),
        io::ErrorKind::InvalidData => Error::damaged(path, cause),
        _ => Error::io("read", path, cause),
    }
}

impl Store {
    pub fn path(&self, file: usize) -> PathBuf {
        let entry = &self.index.files[file];
        if !entry.is_linked() {
            return self.folder.join(format::shard_name(&entry.id));
        }
        let name = self.index.name(entry.name, entry.name_len);
        #[cfg(unix)]
        return self.folder.join(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name));
        #[cfg(not(unix))]
        return self.folder.join(&*String::from_utf8_lossy(name));
    }

    /// Words a failure to read a file.
    pub(crate) fn read_error(&self, file: usize, cause: io::Error) -> Error {
        let path = self.path(file);
        if self.index.files[file].is_linked() && cause.kind() == io::ErrorKind::NotFound {
            let remedy = "Put it back, move it together with the dataset, or convert again.";
            return Error::Corrupt(format!("the linked file {} has moved or is gone. {remedy}", path.display()));
        }
        explain(&path, cause)
    }

    pub(crate) fn open_file(&self, number: usize) -> Result<File> {
        let (entry, path) = (&self.index.files[number], self.path(number));
        let failed = |cause| self.read_error(number, cause);
        let file = sys::open(&path, entry.is_linked()).map_err(failed)?;
        sys::no_readahead(&file);
        if entry.is_linked() {
            if Fingerprint::of(&file).map_err(failed)?
                != (Fingerprint { size: entry.size, time: entry.id, crc: entry.crc })
            {
                let remedy = "Convert again, or if it is a faithful copy, run `shardfeed verify --relink`.";
                return Err(Error::Corrupt(format!("the linked file {} has changed. {remedy}", path.display())));
            }
            return Ok(file);
        }
        let size = file.metadata().map_err(failed)?.len();
        if size != entry.size {
            return Err(Error::damaged(&path, format!("the shard has {size} bytes, and should have {}", entry.size)));
        }
        let mut trailer = [0; TRAILER];
        sys::read_exact_at(&file, &mut trailer, size - TRAILER as u64).map_err(failed)?;
        if trailer != format::trailer(&entry.id) {
            return Err(Error::damaged(&path, "this is another shard than its name says, or its end is damaged"));
        }
        Ok(file)
    }

    /// The whole file in memory, unless its file system refuses or too many files are mapped.
    #[allow(unsafe_code)]
    pub(crate) fn map(&self, number: usize) -> Result<Option<&Mmap>> {
        let mapping = self.maps[number].get_or_try_init(|| {
            if MAPS.load(Relaxed) >= MAX_MAPS {
                return Ok(Box::new(Mapping(None)));
            }
            let (file, size) = (self.open_file(number)?, self.index.files[number].size as usize);
            // SAFETY: shards never change, and the bytes are only ever copied: no offset or length is read from them.
            let map = unsafe { MmapOptions::new().len(size).map(&file) }.ok();
            let mut end = vec![0; size.min(TRAILER)];
            sys::read_exact_at(&file, &mut end, size.saturating_sub(TRAILER) as u64)
                .map_err(|cause| self.read_error(number, cause))?;
            map.iter().filter(|_| self.huge_pages.load(Relaxed)).for_each(sys::fault_in_huge_pages);
            let mapped = map.and_then(|map| Some(Mapped { guard: sys::Guard::new(&map)?, map, end }));
            MAPS.fetch_add(usize::from(mapped.is_some()), Relaxed);
            Ok::<_, Error>(Box::new(Mapping(mapped)))
        })?;
        Ok(mapping.0.as_ref().map(|mapped| &mapped.map))
    }

    /// From now on, a page fault in this store's files reads a whole huge page.
    pub(crate) fn use_huge_pages(&self) {
        if !self.huge_pages.swap(true, Relaxed) {
            self.maps
                .iter()
                .filter_map(|mapping| mapping.get()?.0.as_ref())
                .for_each(|mapped| sys::fault_in_huge_pages(&mapped.map));
        }
    }

    /// Fails if what was read from a file's mapping so far may have been zeros in place of its bytes.
    #[inline]
    pub(crate) fn check_mapping(&self, number: usize) -> Result<()> {
        match self.maps[number].get() {
            Some(Mapping(Some(Mapped { guard, map, end }))) if !map.ends_with(end) || guard.is_lost() => {
                Err(Error::damaged(&self.path(number), "the file was cut short, changed or unreadable while in use"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn read(&self, file: usize, offset: u64, buffer: &mut [u8]) -> Result<()> {
        sys::read_exact_at(&self.open_file(file)?, buffer, offset).map_err(|cause| self.read_error(file, cause))
    }

    /// `probe_direct` costs a read from the disk. A file that does not open raises its error when it is needed.
    pub fn abilities(&self, probe_direct: bool) -> Result<Abilities> {
        let mut opened = (0..self.maps.len().min(8)).filter_map(|number| Some((number, self.open_file(number).ok()?)));
        let Some((number, file)) = opened.next() else {
            return Ok(Abilities { map: true, remote: false, direct: Some(4096) });
        };
        let mut direct = None;
        if probe_direct && sys::set_direct(&file, true).is_ok() {
            let mut memory = Memory::new(128 << 10)?;
            let mut works = |size: usize| sys::read_at(&file, &mut memory.bytes_mut()[size..2 * size], 0).is_ok();
            direct = [512, 4096].into_iter().find(|&size| works(size)).map(|size| size as u64);
        }
        Ok(Abilities { map: self.map(number)?.is_some(), remote: sys::is_remote(&file), direct })
    }
}
