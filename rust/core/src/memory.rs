//! Aligned memory, and the pool that recycles batch buffers: a fresh large allocation spends most of its time in
//! page faults.
#![allow(unsafe_code)]

use crate::{Error, Process, Result, sys};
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
    Unshared(Unshared),
}

/// Pages that only one process has.
struct Unshared {
    pages: Option<MmapMut>,
    process: Process,
}

impl Drop for Unshared {
    fn drop(&mut self) {
        if !self.process.is_current() {
            // A child may have mapped something else at these addresses.
            std::mem::forget(self.pages.take());
        }
    }
}

/// A mapping, and the start of `len` bytes in it that are aligned to at least `alignment`.
fn map_pages(len: usize, alignment: usize) -> Result<(MmapMut, *mut u8)> {
    let alignment = if len >= HUGE_PAGE { HUGE_PAGE } else { alignment };
    let mut pages = MmapMut::map_anon(len.saturating_add(alignment)).map_err(|cause| Error::Io {
        message: format!("cannot allocate {len} bytes: {cause}. Use a smaller batch_size or prefetch."),
        kind: cause.kind(),
        code: cause.raw_os_error(),
    })?;
    if len >= HUGE_PAGE {
        sys::prefer_huge_pages(&pages);
    }
    let start = pages.as_mut_ptr();
    Ok((pages, start.wrapping_add(start.align_offset(alignment))))
}

// SAFETY: `start` points into the allocation that `_owner` holds.
unsafe impl Send for Memory {}
// SAFETY: a shared reference gives out only the raw pointer, whose users answer for their accesses.
unsafe impl Sync for Memory {}

impl Memory {
    /// Allocates `len` bytes.
    pub fn new(len: usize) -> Result<Self> {
        if len < 128 << 10 {
            let mut bytes = vec![0u8; len + 64];
            let start = bytes.as_mut_ptr().wrapping_add(bytes.as_ptr().align_offset(64));
            return Ok(Self { start, len, _owner: Owner::Heap(bytes) });
        }
        let (pages, start) = map_pages(len, 64)?;
        Ok(Self { start, len, _owner: Owner::Pages(pages) })
    }

    /// Memory for reads to land in, aligned for any direct one.
    ///
    /// Forked children do not get it, so they may drop this but not use it. If they shared it, each read after a fork
    /// would first copy its pages, and every child would keep the old ones alive.
    pub(crate) fn for_reads(len: usize) -> Result<Self> {
        let (process, (pages, start)) = (Process::current(), map_pages(len, sys::MAX_ALIGNMENT)?);
        sys::keep_from_forks(&pages);
        Ok(Self { start, len, _owner: Owner::Unshared(Unshared { pages: Some(pages), process }) })
    }

    /// The address of the first byte.
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// All the bytes.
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
    /// An empty pool.
    pub fn new(limit: usize) -> Self {
        Self { free: VecDeque::new(), held: 0, limit }
    }

    /// Raises the limit to at least so many bytes.
    pub fn allow(&mut self, limit: usize) {
        self.limit = self.limit.max(limit);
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

    /// Takes memory back, and frees the oldest beyond the limit.
    pub fn give(&mut self, memory: Memory) {
        self.held += memory.len;
        self.free.push_back(memory);
        while self.held > self.limit {
            self.held -= self.free.pop_front().map_or(0, |oldest| oldest.len);
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_drops_memory_for_reads_keeps_what_it_mapped_there() {
        let memory = Memory::for_reads(HUGE_PAGE).unwrap();
        let start = memory.start().cast();
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let mut status = -1;
        // SAFETY: the child makes only system calls, and its mapping replaces nothing.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let was_free = libc::mmap(start, HUGE_PAGE, libc::PROT_READ, flags, -1, 0) == start;
                drop(memory);
                let is_mapped = libc::msync(start, HUGE_PAGE, libc::MS_ASYNC) == 0;
                libc::_exit(i32::from(!was_free) + 2 * i32::from(!is_mapped));
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0);
    }
}

/// `len` bytes that may hold anything. New pages take no memory until they are written.
pub(crate) fn room(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        drop(std::mem::take(buffer));
        *buffer = vec![0; len];
    }
    &mut buffer[..len]
}
