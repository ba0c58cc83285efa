//! Carrying out reads, with a bounded number of open files.
#![allow(unsafe_code)]

use super::{Counters, Route, Span, groups::GROUP, planner::MAX_READ, span::Key, staged::Progress, staging::Chunk};
use crate::{
    Result,
    memory::Memory,
    store::StorageFile,
    sys::{self, Aio},
};
use lru::LruCache;
use std::{
    io,
    num::NonZero,
    ops::Range,
    sync::{
        Arc, Mutex, RwLock,
        atomic::Ordering::{Relaxed, SeqCst},
    },
};

/// One read from a file into staging.
pub struct Read {
    pub(super) span: Span,
    pub(super) chunk: Arc<Chunk>,
    /// Where in the chunk the bytes go. That room is this read's alone.
    pub(super) target: usize,
    /// If there are any, only these parts of what is read are kept, end to end.
    pub(super) pieces: Vec<Range<usize>>,
    pub(super) progress: Arc<Progress>,
}

/// A thread's own, set up at its first group of several reads.
pub type LazyAio = Option<Option<Aio>>;

/// What the reading threads of one pass share.
pub struct Reads {
    open: Mutex<LruCache<Key, Arc<dyn StorageFile>>>,
    /// Room for reads that are not kept whole.
    spare: Mutex<Vec<Memory>>,
    /// Held for writing while the storage is timed.
    turn: RwLock<()>,
    pub(super) counters: Arc<Counters>,
}

/// Holds the largest read, or a group of small ones, aligned.
const SPARE: usize = MAX_READ as usize + 2 * sys::MAX_ALIGNMENT;

impl Reads {
    /// Keeps at most `limit` files open between reads.
    pub fn new(limit: usize, counters: Arc<Counters>) -> Self {
        let open = Mutex::new(LruCache::new(NonZero::new(limit).unwrap_or(NonZero::<usize>::MIN)));
        Self { open, spare: Mutex::default(), turn: RwLock::default(), counters }
    }

    /// Runs `work` while no reads of loads are made.
    pub fn paused<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.turn.write();
        work()
    }

    /// Makes one read, even during a pause.
    pub(super) fn read(&self, span: &Span, buffer: &mut [u8]) -> Result<()> {
        self.fill(span, &*self.open(span)?, buffer).map_err(|cause| span.store.read_error(span.file, cause))
    }

    /// Makes some reads of one load. Returns whether it is then ready.
    pub fn perform(&self, reads: Vec<Read>, aio: &mut LazyAio) -> bool {
        let (progress, count, _turn) = (reads[0].progress.clone(), reads.len(), self.turn.read());
        if let Err(error) = progress.failure.get().cloned().map_or_else(|| self.attempt(&reads, aio), Err) {
            progress.failed.store(true, SeqCst);
            if reads[0].span.store.is_remote() {
                let _ = progress.failure.set(error);
            }
        }
        drop(reads);
        progress.pending.fetch_sub(count, SeqCst) == count || progress.failure.get().is_some()
    }

    fn attempt(&self, reads: &[Read], aio: &mut LazyAio) -> Result<()> {
        let mut spare = None;
        // Only a remote read, which is always alone, can be larger.
        let size = SPARE.max(reads[0].span.len.next_multiple_of(sys::page_size()));
        if reads.iter().any(|read| !read.pieces.is_empty()) {
            let used = self.spare.lock().unwrap().pop_if(|_| size == SPARE);
            spare = Some(used.map_or_else(|| Memory::for_reads(size), Ok)?);
        }
        let mut room = spare.as_mut().map(Memory::bytes_mut).unwrap_or_default();
        let mut files: Vec<Arc<dyn StorageFile>> = Vec::new();
        for (number, read) in reads.iter().enumerate() {
            let same = number > 0 && reads[number - 1].span.key() == read.span.key();
            files.push(if same { files[number - 1].clone() } else { self.open(&read.span)? });
        }
        // SAFETY: the planner set this room aside for this read, and no one looks at it while the read is pending.
        let target =
            |read: &Read, len| unsafe { std::slice::from_raw_parts_mut(read.chunk.start().add(read.target), len) };
        let (mut buffers, page) = (Vec::new(), sys::page_size());
        for read in reads {
            let len = read.span.len;
            buffers.push(match read.pieces[..] {
                [] => target(read, len),
                _ => &mut room.split_off_mut(..len.next_multiple_of(page)).expect("a group fits")[..len],
            });
        }
        let counts = read_together(reads, &files, &mut buffers, aio).unwrap_or_else(|| vec![0; reads.len()]);
        // Whatever did not come that way is read in the plain way.
        for (((read, file), buffer), count) in reads.iter().zip(&files).zip(buffers).zip(counts) {
            let span = &read.span;
            if count < span.needed {
                self.fill(span, &**file, buffer).map_err(|cause| span.store.read_error(span.file, cause))?;
            } else {
                self.counters.disk_bytes.fetch_add(span.len as u64, Relaxed);
            }
            if !read.pieces.is_empty() {
                let mut kept = target(read, read.pieces.iter().map(Range::len).sum());
                for piece in &read.pieces {
                    kept.split_off_mut(..piece.len()).expect("it was summed").copy_from_slice(&buffer[piece.clone()]);
                }
            }
        }
        self.spare.lock().unwrap().extend(spare.filter(|_| size == SPARE));
        Ok(())
    }

    fn fill(&self, span: &Span, file: &dyn StorageFile, buffer: &mut [u8]) -> io::Result<()> {
        let Some(file) = file.as_local() else {
            self.counters.disk_bytes.fetch_add(span.needed as u64, Relaxed);
            return file.read_exact_at(&mut buffer[..span.needed], span.offset);
        };
        let before = (span.route != Route::Direct).then(sys::usage);
        sys::read_at_least(buffer, span.offset, span.needed, |buffer, offset| match span.route {
            Route::Uncached => sys::read_uncached(file, buffer, offset),
            Route::Direct => sys::read_at(file, buffer, offset).or_else(|error| match error.kind() {
                // Linked files may lie on a file system other than the one that was probed.
                io::ErrorKind::InvalidInput => {
                    sys::set_direct(file, false).and_then(|()| sys::read_at(file, buffer, offset))
                }
                _ => Err(error),
            }),
            Route::Mapped | Route::Cached => sys::read_at(file, buffer, offset),
        })?;
        let bytes = before.map_or(span.len as u64, |before| sys::usage().disk_bytes - before.disk_bytes);
        self.counters.disk_bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn open(&self, span: &Span) -> Result<Arc<dyn StorageFile>> {
        if let Some(file) = self.open.lock().unwrap().get(&span.key()) {
            return Ok(file.clone());
        }
        let file: Arc<dyn StorageFile> = span.store.open_file(span.file)?.into();
        if let (Route::Direct, Some(local)) = (span.route, file.as_local()) {
            let _ = sys::set_direct(local, true);
        }
        self.open.lock().unwrap().put(span.key(), file.clone());
        Ok(file)
    }
}

/// Starts several reads of local files at once, where the system can. Returns the bytes that each got.
fn read_together(
    reads: &[Read],
    files: &[Arc<dyn StorageFile>],
    buffers: &mut [&mut [u8]],
    aio: &mut LazyAio,
) -> Option<Vec<usize>> {
    if reads.len() < 2 {
        return None;
    }
    let requests = reads.iter().zip(files).zip(buffers);
    let requests = requests.map(|((read, file), buffer)| Some((file.as_local()?, &mut **buffer, read.span.offset)));
    let mut requests = requests.collect::<Option<Vec<_>>>()?;
    Some(aio.get_or_insert_with(|| Aio::new(GROUP)).as_mut()?.read(&mut requests))
}
