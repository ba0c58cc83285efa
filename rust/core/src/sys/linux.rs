//! Hints, and ways to read, that Linux has.
#![allow(unsafe_code)]

use super::Usage;
use memmap2::{Advice, Mmap, MmapMut, UncheckedAdvice};
use rustix::{
    fs::{self, OFlags, fadvise, fcntl_setfl},
    process::{Resource, getrlimit},
};
use std::{fs::File, io, mem::MaybeUninit, num::NonZero, ops::Range, os::fd::AsRawFd};

pub use rustix::param::page_size;

pub fn usage() -> Usage {
    let mut raw = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the pointer is valid, and all zeros is a valid `rusage` should the call fail.
    let raw = unsafe {
        libc::getrusage(libc::RUSAGE_THREAD, raw.as_mut_ptr());
        raw.assume_init()
    };
    Usage {
        faults: (raw.ru_minflt + raw.ru_majflt) as u64,
        major_faults: raw.ru_majflt as u64,
        disk_bytes: raw.ru_inblock as u64 * 512,
    }
}

pub fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// Keeps the calling thread from taking the core of the thread that wakes it, which is the trainer's.
pub fn yield_to_waker() {
    // SAFETY: all zeros is a valid `sched_param`, and failure changes nothing.
    unsafe {
        if libc::sched_getscheduler(0) == libc::SCHED_OTHER {
            libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
        }
    }
}

pub fn prefer_huge_pages(memory: &MmapMut) {
    let _ = memory.advise(Advice::HugePage);
}

/// Leaves `memory` out of forked children, which have a hole at its addresses.
pub fn keep_from_forks(memory: &MmapMut) {
    let _ = memory.advise(Advice::DontFork);
}

/// Starts reading a mapped range. In pieces, because Linux silently caps one call at the device's readahead size.
pub fn will_need(map: &Mmap, range: Range<usize>) {
    const PIECE: usize = 128 << 10;
    let page = page_size();
    for start in (range.start / page * page..range.end).step_by(PIECE) {
        let _ = map.advise_range(Advice::WillNeed, start, PIECE.min(range.end - start));
    }
}

/// Makes reads of `file` bypass the page cache, where its file system allows that.
pub fn set_direct(file: &File, direct: bool) -> io::Result<()> {
    Ok(fcntl_setfl(file, if direct { OFlags::DIRECT } else { OFlags::empty() })?)
}

/// Turns off the kernel's guesses: the loader asks for exactly what it needs.
pub fn no_readahead(file: &File) {
    let _ = fadvise(file, 0, None, fs::Advice::Random);
}

/// A positional read that leaves nothing new in the page cache.
pub fn read_uncached(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    const RWF_DONTCACHE: libc::c_long = 0x80;
    let vector = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let descriptor = libc::c_long::from(file.as_raw_fd());
    // SAFETY: the vector describes `buffer`. This is a raw call because old C libraries lack `preadv2`.
    let count = unsafe { libc::syscall(libc::SYS_preadv2, descriptor, &vector, 1usize, offset, 0usize, RWF_DONTCACHE) };
    if count >= 0 {
        return Ok(count as usize);
    }
    // Before Linux 6.14, drop the pages afterwards. Only whole pages are dropped, so round outwards.
    let count = super::read_at(file, buffer, offset)?;
    let page = page_size() as u64;
    let (start, end) = (offset / page * page, (offset + count as u64).next_multiple_of(page));
    if count > 0 {
        let _ = fadvise(file, start, NonZero::new(end - start), fs::Advice::DontNeed);
    }
    Ok(count)
}

/// Takes a range of a file out of this process's mapping of it, and out of the page cache unless others have it mapped.
pub fn evict(file: &File, map: Option<&Mmap>, range: Range<usize>) {
    // SAFETY: the mapping is shared and never written to, so its pages come back as they were.
    let _ = map.map(|map| unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len()) });
    if let len @ Some(_) = NonZero::new(range.len() as u64) {
        let _ = fadvise(file, range.start as u64, len, fs::Advice::DontNeed);
    }
}

/// Starts writing `file` to disk, so that the final sync has little left to wait for.
pub fn start_writeback(file: &File) {
    // SAFETY: the descriptor is open. An error shows again at the sync.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Makes a fault in this mapping read a whole huge page.
pub fn fault_in_huge_pages(map: &Mmap) {
    let _ = map.advise(Advice::HugePage);
}

/// Reads a mapped range and waits for it. Before Linux 5.14 this only starts the read.
pub fn populate(map: &Mmap, range: Range<usize>) {
    if map.advise_range(Advice::PopulateRead, range.start, range.len()).is_err() {
        will_need(map, range);
    }
}
