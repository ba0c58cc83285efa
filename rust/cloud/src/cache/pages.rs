//! The files of one shard's pages. Each has the page's bytes, and then a checksum for each 4 KiB of them.
//!
//! They are not synced. The checksums show whatever a crash, the disk or another program has done to them.

use crate::runtime::PerProcess;
use shardfeed_core::{
    format::crc,
    store::{LocalStorage, Storage},
};
use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    ops::Range,
    path::PathBuf,
};
use tokio::sync::{Semaphore, SemaphorePermit};

pub const PAGE: u64 = 1 << 20;
const STRIDE: u64 = 4096;

/// Each claim holds a file open, so a process has only so many.
struct Places(Semaphore);

impl Default for Places {
    fn default() -> Self {
        Self(Semaphore::new(256))
    }
}

pub struct Pages {
    folder: PathBuf,
    /// The first so many bytes of the shard are kept.
    pub bytes: u64,
    /// Goes into each checksum with its offset, so that a file which is not in its own place fails them.
    salt: u32,
}

/// The right to download a page, which ends with its process.
pub struct Claim<'a> {
    pages: &'a Pages,
    page: u64,
    file: File,
    is_published: bool,
    _place: SemaphorePermit<'static>,
}

impl Pages {
    pub fn new(folder: PathBuf, bytes: u64) -> Self {
        Self { salt: crc(folder.file_name().unwrap_or_default().as_encoded_bytes()), folder, bytes }
    }

    /// Those of a page in the shard.
    pub fn offsets(&self, page: u64) -> Range<u64> {
        page * PAGE..self.bytes.min((page + 1) * PAGE)
    }

    fn path(&self, page: u64, ending: &str) -> PathBuf {
        self.folder.join(format!("{page}{ending}"))
    }

    /// Of some whole strides, from `offset` in the shard.
    fn checksums(&self, offset: u64, bytes: &[u8]) -> Vec<u8> {
        let strides = bytes.chunks(STRIDE as usize).zip(offset / STRIDE..);
        strides.flat_map(|(stride, number)| (crc(stride) ^ self.salt ^ number as u32).to_le_bytes()).collect()
    }

    /// Fills `buffer` from `offset` in the shard, within one page. Returns whether that was there and sound.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> bool {
        let page = self.offsets(offset / PAGE);
        let start = offset / STRIDE * STRIDE;
        let end = (offset + buffer.len() as u64).next_multiple_of(STRIDE).min(page.end);
        let read = || -> io::Result<Option<Vec<u8>>> {
            let file = LocalStorage.open(&self.path(offset / PAGE, ""), false)?;
            let (mut bytes, mut sums) =
                (vec![0; (end - start) as usize], vec![0; 4 * (end - start).div_ceil(STRIDE) as usize]);
            file.read_exact_at(&mut bytes, start - page.start)?;
            file.read_exact_at(&mut sums, page.end - page.start + (start - page.start) / STRIDE * 4)?;
            Ok((sums == self.checksums(start, &bytes)).then_some(bytes))
        };
        let Ok(Some(bytes)) = read() else { return false };
        buffer.copy_from_slice(&bytes[(offset - start) as usize..][..buffer.len()]);
        true
    }

    /// `None` if another thread or process has it, or this one has too many.
    pub fn claim(&self, page: u64) -> io::Result<Option<Claim<'_>>> {
        static PLACES: PerProcess<Places> = PerProcess::new();
        let Ok(place) = PLACES.get().0.try_acquire() else { return Ok(None) };
        let file = File::options().create(true).write(true).truncate(false).open(self.path(page, ".part"))?;
        // Without locks, several may download it. They all write the same bytes.
        let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        Ok((!is_taken).then(|| Claim { pages: self, page, file, is_published: false, _place: place }))
    }
}

impl Claim<'_> {
    pub fn publish(mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.file.write_all(&self.pages.checksums(self.page * PAGE, bytes))?;
        fs::rename(self.pages.path(self.page, ".part"), self.pages.path(self.page, ""))?;
        self.is_published = true;
        Ok(())
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.is_published {
            let _ = fs::remove_file(self.pages.path(self.page, ".part"));
        }
        // Closing it would not do, if a child was forked meanwhile.
        let _ = self.file.unlock();
    }
}
