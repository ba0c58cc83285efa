//! Carrying out reads, with a bounded number of open files.
#![allow(unsafe_code)]

use super::{Counters, Route, load::Progress, staging::Chunk};
use crate::{memory::Memory, store::Store, sys};
use std::{
    collections::{HashMap, VecDeque},
    fs::File,
    io,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::Ordering::{Relaxed, SeqCst},
    },
};

/// One read from a file into staging.
pub struct Read {
    pub(super) store: Arc<Store>,
    pub(super) file: usize,
    pub(super) route: Route,
    pub(super) offset: u64,
    pub(super) len: usize,
    /// Less than `len` where that was rounded up, perhaps past the end of the file.
    pub(super) needed: usize,
    pub(super) chunk: Arc<Chunk>,
    /// Where in the chunk the bytes go. That room is this read's alone.
    pub(super) target: usize,
    /// If there are any, only these parts of what is read are kept, end to end.
    pub(super) pieces: Vec<Range<usize>>,
    pub(super) progress: Arc<Progress>,
}

/// A store's address, a file's number, and whether it is opened for direct reads.
type Key = (usize, usize, bool);

#[derive(Default)]
struct OpenFiles {
    files: HashMap<Key, Arc<File>>,
    oldest_first: VecDeque<Key>,
}

/// What the reading threads of one pass share.
pub struct Reads {
    open: Mutex<OpenFiles>,
    limit: usize,
    /// Room for reads that are not kept whole.
    spare: Mutex<Vec<Memory>>,
    counters: Arc<Counters>,
}

/// Holds the largest read, aligned.
const SPARE: usize = (1 << 20) + 8192;

impl Reads {
    /// Keeps at most `limit` files open between reads.
    pub fn new(limit: usize, counters: Arc<Counters>) -> Self {
        Self { open: Mutex::default(), limit, spare: Mutex::default(), counters }
    }

    /// Returns whether this was the last read that its load was waiting for.
    pub fn perform(&self, read: Read) -> bool {
        if self.attempt(&read).is_none() {
            read.progress.failed.store(true, SeqCst);
        }
        let Read { progress, chunk, .. } = read;
        drop(chunk);
        progress.pending.fetch_sub(1, SeqCst) == 1
    }

    fn attempt(&self, read: &Read) -> Option<()> {
        let file = self.open(read)?;
        let room = if read.pieces.is_empty() { read.len } else { read.pieces.iter().map(Range::len).sum() };
        // SAFETY: the planner set this room aside for this read, and no one looks at it while the read is pending.
        let mut target = unsafe { std::slice::from_raw_parts_mut(read.chunk.start().add(read.target), room) };
        if read.pieces.is_empty() {
            return self.fill(read, &file, target).ok();
        }
        let spare = self.spare.lock().unwrap().pop();
        let mut spare = spare.or_else(|| Memory::new(SPARE).ok())?;
        let all = &mut spare.bytes_mut()[..read.len];
        self.fill(read, &file, all).ok()?;
        for piece in &read.pieces {
            target.split_off_mut(..piece.len())?.copy_from_slice(&all[piece.clone()]);
        }
        self.spare.lock().unwrap().push(spare);
        Some(())
    }

    fn fill(&self, read: &Read, file: &File, buffer: &mut [u8]) -> io::Result<()> {
        let before = (read.route != Route::Direct).then(sys::usage);
        sys::read_at_least(buffer, read.offset, read.needed, |buffer, offset| match read.route {
            Route::Uncached => sys::read_uncached(file, buffer, offset),
            Route::Direct => sys::read_at(file, buffer, offset).or_else(|error| match error.kind() {
                // Linked files may lie on a file system other than the one that was probed.
                io::ErrorKind::InvalidInput => {
                    sys::set_direct(file, false).and_then(|()| sys::read_at(file, buffer, offset))
                }
                _ => Err(error),
            }),
            Route::Map | Route::Cached => sys::read_at(file, buffer, offset),
        })?;
        let bytes = before.map_or(read.len as u64, |before| sys::usage().disk_bytes - before.disk_bytes);
        self.counters.disk_bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn open(&self, read: &Read) -> Option<Arc<File>> {
        let key = (Arc::as_ptr(&read.store) as usize, read.file, read.route == Route::Direct);
        if let Some(file) = self.open.lock().unwrap().files.get(&key) {
            return Some(file.clone());
        }
        let file = Arc::new(read.store.open_file(read.file).ok()?);
        if key.2 {
            let _ = sys::set_direct(&file, true);
        }
        let mut open = self.open.lock().unwrap();
        if open.files.insert(key, file.clone()).is_none() {
            open.oldest_first.push_back(key);
        }
        if open.files.len() > self.limit {
            let oldest = open.oldest_first.pop_front()?;
            open.files.remove(&oldest);
        }
        Some(file)
    }
}
