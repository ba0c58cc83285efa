//! Opening and mapping a store's files, each checked to be the one that the index names.

use super::{StorageFile, Store};
use crate::{
    Error, Result,
    format::{self, Crc, Extent, Id, TRAILER},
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
    guard: sys::MapGuard,
    map: Mmap,
    end: End,
}

/// Some bytes at the end of a file. A cut leaves the rest of its page reading as zeros, with no signal; these show it.
struct End {
    offset: usize,
    bytes: Vec<u8>,
}

impl End {
    /// Stops at the last byte of the last page that is not zero, since a linked file may end in zeros. A cut that
    /// changes any value then either changes that byte, or makes its page fault.
    fn of(file: &dyn StorageFile, size: usize) -> io::Result<Self> {
        let page = sys::page_size();
        let start = size.saturating_sub(1) / page * page;
        let mut last = vec![0; size - start];
        file.read_exact_at(&mut last, start as u64)?;
        let end = last.iter().rposition(|&byte| byte != 0).map_or(last.len(), |at| at + 1);
        let first = end.saturating_sub(TRAILER);
        Ok(Self { offset: start + first, bytes: last[first..end].to_vec() })
    }

    #[inline]
    fn is_in(&self, map: &[u8]) -> bool {
        map[self.offset..].starts_with(&self.bytes)
    }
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
    pub fn of(file: &dyn StorageFile) -> io::Result<Self> {
        let size = file.size()?;
        let nanoseconds = file.modified()?.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos());
        let (mut crc, mut buffer) = (Crc::default(), [0; 4096]);
        let end = &mut buffer[..size.min(4096) as usize];
        for offset in [0, size - end.len() as u64] {
            file.read_exact_at(end, offset)?;
            crc.update(end);
        }
        Ok(Self { size, time: nanoseconds.to_le_bytes(), crc: crc.value() })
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

/// The alignment that direct reads of `file` need, if they work. Leaves it open for them.
fn direct_alignment(file: &File) -> Result<Option<u64>> {
    if sys::set_direct(file, true).is_err() {
        return Ok(None);
    }
    // Asking is better than trying: some file systems take a read that is not aligned, but through the page cache.
    let stated = sys::stated_alignment(file).map(|alignment| alignment.max(sys::MIN_ALIGNMENT));
    if let Some(alignment) = stated.filter(|&alignment| sys::is_usable_alignment(alignment)) {
        return Ok(Some(alignment as u64));
    }
    // Each try has a length and an address that are multiples of its size, and of no larger one.
    let mut memory = Memory::for_reads(2 * sys::MAX_ALIGNMENT)?;
    let mut sizes = (sys::MIN_ALIGNMENT.ilog2()..=sys::MAX_ALIGNMENT.ilog2()).map(|power| 1 << power);
    let works = |&size: &usize| sys::read_at(file, &mut memory.bytes_mut()[size..2 * size], 0).is_ok();
    Ok(sizes.find(works).map(|size| size as u64))
}

/// Words a failure to read one of a dataset's own files.
pub(super) fn explain(path: &Path, cause: io::Error) -> Error {
    match cause.kind() {
        // NFS gives the second for a file that another machine has removed.
        io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle => Error::damaged(
            path,
            "the file is missing. If the dataset was overwritten since it was opened, just open it again. If not, it is damaged",
        ),
        io::ErrorKind::UnexpectedEof => Error::damaged(path, "the file is cut short"),
        io::ErrorKind::InvalidData => Error::damaged(path, cause),
        _ => Error::io("read", path, cause),
    }
}

impl Store {
    /// Where the file with this number lies.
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

    pub(crate) fn open_file(&self, number: usize) -> Result<Box<dyn StorageFile>> {
        let (entry, path) = (&self.index.files[number], self.path(number));
        let failed = |cause| self.read_error(number, cause);
        let file =
            if entry.is_linked() { self.storage.open(&path, true) } else { self.storage.open_shard(&path, entry.size) };
        let file = file.map_err(failed)?;
        file.as_local().inspect(|file| sys::no_readahead(file));
        if entry.is_linked() {
            if Fingerprint::of(&*file).map_err(failed)?
                != (Fingerprint { size: entry.size, time: entry.id, crc: entry.crc })
            {
                let remedy = "Convert again, or if it is a faithful copy, run `shardfeed verify --relink`.";
                return Err(Error::Corrupt(format!("the linked file {} has changed. {remedy}", path.display())));
            }
            return Ok(file);
        }
        match self.checked.get(number) {
            Some(checked) => *checked.get_or_load(true, || self.check_shard(number, &*file))?,
            None => self.check_shard(number, &*file)?,
        }
        Ok(file)
    }

    fn check_shard(&self, number: usize, file: &dyn StorageFile) -> Result<()> {
        let (entry, path) = (&self.index.files[number], self.path(number));
        let failed = |cause| self.read_error(number, cause);
        let size = file.size().map_err(failed)?;
        if size != entry.size {
            return Err(Error::damaged(&path, format!("the shard has {size} bytes, and should have {}", entry.size)));
        }
        let mut trailer = [0; TRAILER];
        file.read_exact_at(&mut trailer, size - TRAILER as u64).map_err(failed)?;
        if trailer != format::trailer(&entry.id) {
            return Err(Error::damaged(&path, "this is another shard than its name says, or its end is damaged"));
        }
        Ok(())
    }

    /// The whole file in memory, unless its file system refuses or too many files are mapped.
    #[allow(unsafe_code)]
    pub(crate) fn map(&self, number: usize) -> Result<Option<&Mmap>> {
        let mapping = self.maps[number].get_or_try_init(|| {
            if self.is_remote || MAPS.load(Relaxed) >= MAX_MAPS {
                return Ok(Box::new(Mapping(None)));
            }
            let (file, size) = (self.open_file(number)?, self.index.files[number].size as usize);
            let Some(file) = file.as_local() else { return Ok(Box::new(Mapping(None))) };
            // SAFETY: shards never change, and the bytes are only ever copied: no offset or length is read from them.
            let map = unsafe { MmapOptions::new().len(size).map(file) }.ok();
            let end = End::of(file, size).map_err(|cause| self.read_error(number, cause))?;
            map.iter().filter(|_| self.huge_pages.load(Relaxed)).for_each(sys::fault_in_huge_pages);
            let mapped = map.and_then(|map| Some(Mapped { guard: sys::MapGuard::new(&map)?, map, end }));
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

    /// Frees the page cache that holds an extent.
    pub(crate) fn evict(&self, extent: &Extent) {
        let (number, start) = (extent.file as usize, extent.offset as usize);
        let map = self.maps[number].get().and_then(|mapping| mapping.0.as_ref()).map(|mapped| &mapped.map);
        if let Some(file) = self.open_file(number).ok().as_ref().and_then(|file| file.as_local()) {
            sys::evict(file, map, start..start + extent.stored_bytes as usize);
        }
    }

    /// Fails if what was read from a file's mapping so far may have been zeros in place of its bytes.
    #[inline]
    pub(crate) fn check_mapping(&self, number: usize) -> Result<()> {
        match self.maps[number].get() {
            Some(Mapping(Some(Mapped { guard, map, end }))) if !end.is_in(map) || guard.is_lost() => {
                Err(Error::damaged(&self.path(number), "the file was cut short, changed or unreadable while in use"))
            }
            _ => Ok(()),
        }
    }

    /// Fills `buffer` from the file with this number, without checking the bytes.
    pub fn read(&self, file: usize, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.open_file(file)?.read_exact_at(buffer, offset).map_err(|cause| self.read_error(file, cause))
    }

    /// `probe_direct` may cost a read from the disk. A file that does not open raises its error when it is needed.
    pub(crate) fn abilities(&self, probe_direct: bool) -> Result<Abilities> {
        let mut opened = (0..self.maps.len().min(8)).filter_map(|number| Some((number, self.open_file(number).ok()?)));
        let Some((number, file)) = opened.next() else {
            return Ok(Abilities { map: true, remote: false, direct: Some(sys::page_size() as u64) });
        };
        let Some(file) = file.as_local() else { return Ok(Abilities { map: false, remote: true, direct: None }) };
        let direct = if probe_direct { direct_alignment(file)? } else { None };
        Ok(Abilities { map: self.map(number)?.is_some(), remote: sys::is_remote(file), direct })
    }
}
