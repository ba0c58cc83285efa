//! A bounded pool of huge pages that reads land in. Direct reads into ordinary pages are two to four times slower.

use crate::memory::{HUGE_PAGE, Memory};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

pub struct Staging {
    state: Mutex<State>,
    returned: Condvar,
    /// Bytes in a chunk. Larger ones waste less at their ends.
    pub(super) chunk: usize,
}

#[derive(Default)]
struct State {
    /// In chunks.
    limit: usize,
    free: Vec<Memory>,
    lent: usize,
    closed: bool,
}

/// Goes back to the pool when dropped.
pub(super) struct Chunk {
    memory: Option<Memory>,
    pool: Arc<Staging>,
}

impl Staging {
    pub fn new(bytes: usize) -> Arc<Self> {
        let chunk = (bytes / 32 / HUGE_PAGE).clamp(2, 16) * HUGE_PAGE;
        let staging = Self::unbounded(chunk);
        staging.limit_to(bytes);
        staging
    }

    /// For a user that bounds what it takes by itself.
    pub(super) fn unbounded(chunk: usize) -> Arc<Self> {
        let state = Mutex::new(State { limit: usize::MAX, ..State::default() });
        Arc::new(Self { state, returned: Condvar::new(), chunk })
    }

    /// What is over the new limit is freed as it comes back.
    pub fn limit_to(&self, bytes: usize) {
        let mut state = self.lock();
        state.limit = (bytes / self.chunk).max(usize::from(bytes > 0));
        let spare = state.limit.saturating_sub(state.lent);
        state.free.truncate(spare);
    }

    /// Chunks are also dropped while a panic unwinds, when a second one would end the process.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a chunk. A caller that holds all of them, `held` in number, would wait for ever, so it gets one over
    /// the limit. Returns `None` once closed, or if memory has run out.
    fn take(self: &Arc<Self>, held: usize) -> Option<Chunk> {
        let state = self.lock();
        let full = |state: &mut State| !state.closed && state.lent >= state.limit && state.lent > held;
        let mut state = self.returned.wait_while(state, full).unwrap_or_else(PoisonError::into_inner);
        if state.closed {
            return None;
        }
        let memory = state.free.pop().or_else(|| Memory::for_reads(self.chunk).ok())?;
        state.lent += 1;
        Some(Chunk { memory: Some(memory), pool: self.clone() })
    }

    pub fn close(&self) {
        self.lock().closed = true;
        self.returned.notify_all();
    }
}

/// Hands out the room of one chunk after another.
#[derive(Default)]
pub(super) struct Filler(Option<(Arc<Chunk>, usize)>);

impl Filler {
    /// Room for `len` bytes, in the chunk that is then the last of those `held` by a load.
    #[inline]
    pub fn allocate(
        &mut self,
        staging: &Arc<Staging>,
        len: usize,
        alignment: usize,
        held: &mut Vec<Arc<Chunk>>,
    ) -> Option<*mut u8> {
        self.0.take_if(|(_, used)| used.next_multiple_of(alignment) + len > staging.chunk);
        if self.0.is_none() {
            self.0 = Some((Arc::new(staging.take(held.len())?), 0));
        }
        let (chunk, used) = self.0.as_mut()?;
        if held.last().is_none_or(|last| !Arc::ptr_eq(last, chunk)) {
            held.push(chunk.clone());
        }
        *used = used.next_multiple_of(alignment) + len;
        assert!(*used <= staging.chunk, "a read is larger than a chunk");
        Some(chunk.start().wrapping_add(*used - len))
    }
}

impl Chunk {
    pub fn start(&self) -> *mut u8 {
        self.memory.as_ref().expect("present until dropped").start()
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let mut state = self.pool.lock();
        state.lent -= 1;
        if state.lent + state.free.len() < state.limit {
            state.free.extend(self.memory.take());
        }
        drop(state);
        self.pool.returned.notify_one();
    }
}
