//! Aligned memory, and the pool that recycles batch buffers: a fresh large allocation spends most of its time in
//! page faults.
#![allow(unsafe_code)]

use crate::{Error, Result, sys};
use memmap2::MmapMut;
use std::collections::VecDeque;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes aligned to 64. From 2 MiB up they are aligned to that, and in huge pages where the system allows.
pub struct Memory {
    start: *mut u8,
    len: usize,
    _owner: Owner,
}

#[expect(dead_code, reason = "held only to be freed")]
enum Owner {
    Heap(Vec<u8>),
    Pages(MmapMut),
}

// SAFETY: `start` points into the allocation that `_owner` holds.
unsafe impl Send for Memory {}
// SAFETY: a shared reference gives out only the raw pointer, whose users answer for their accesses.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn new(len: usize) -> Result<Self> {
        if len < 128 << 10 {
            let mut bytes = vec![0u8; len + 64];
            let start = bytes.as_mut_ptr().wrapping_add(bytes.as_ptr().align_offset(64));
            return Ok(Self { start, len, _owner: Owner::Heap(bytes) });
        }
        let slack = if len >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let mut pages = MmapMut::map_anon(len.saturating_add(slack)).map_err(|cause| Error::Io {
            message: format!("cannot allocate {len} bytes: {cause}. Use a smaller batch_size or prefetch."),
            kind: cause.kind(),
            code: cause.raw_os_error(),
        })?;
        let mut start = pages.as_mut_ptr();
        if slack > 0 {
            sys::prefer_huge_pages(&pages);
            start = start.wrapping_add(start.align_offset(HUGE_PAGE));
        }
        Ok(Self { start, len, _owner: Owner::Pages(pages) })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: these bytes are allocated and initialised, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

/// Keeps up to `limit` bytes of returned buffers.
pub struct Pool {
    free: VecDeque<Memory>,
    held: usize,
    limit: usize,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self { free: VecDeque::new(), held: 0, limit }
    }

    /// At least `len` bytes. Sizes are rounded up by at most an eighth, so that ragged batches can share buffers.
    pub fn take(&mut self, len: usize) -> Result<Memory> {
        let size = len.max(64).next_multiple_of(1 << (len.max(64).ilog2() - 3));
        // The most recently returned is the most likely to be in the cache.
        match self.free.iter().rposition(|memory| memory.len == size).and_then(|at| self.free.remove(at)) {
            Some(memory) => {
                self.held -= size;
                Ok(memory)
            }
            None => Memory::new(size),
        }
    }

    pub fn give(&mut self, memory: Memory) {
        self.held += memory.len;
        self.free.push_back(memory);
        while self.held > self.limit {
            self.held -= self.free.pop_front().map_or(0, |oldest| oldest.len);
        }
    }
}
