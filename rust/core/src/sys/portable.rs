//! Stand-ins for the calls that only Linux has.

use super::Usage;
use memmap2::{Mmap, MmapMut};
use std::{fs::File, io, ops::Range};

pub use super::read_at as read_uncached;

pub fn usage() -> Usage {
    Usage::default()
}

/// The largest that these systems use, which is Apple's. Rounding to a multiple of the true size does no harm.
pub fn page_size() -> usize {
    16 << 10
}

pub fn descriptor_limit() -> usize {
    256
}

pub fn yield_to_waker() {}

pub fn prefer_huge_pages(_: &MmapMut) {}

pub fn keep_from_forks(_: &MmapMut) {}

pub fn will_need(_: &Mmap, _: Range<usize>) {}

pub fn fault_in_huge_pages(_: &Mmap) {}

pub fn populate(_: &Mmap, _: Range<usize>) {}

pub fn set_direct(_: &File, direct: bool) -> io::Result<()> {
    if direct { Err(io::ErrorKind::Unsupported.into()) } else { Ok(()) }
}

pub fn no_readahead(_: &File) {}

pub fn is_remote(_: &File) -> bool {
    false
}

pub fn stated_alignment(_: &File) -> Option<usize> {
    None
}

pub fn evict(_: &File, _: Option<&Mmap>, _: Range<usize>) {}

pub fn start_writeback(_: &File) {}

/// Watches nothing: a mapped file that is cut short ends the process.
pub struct MapGuard;

impl MapGuard {
    pub fn new(_: &[u8]) -> Option<Self> {
        Some(Self)
    }

    pub fn is_lost(&self) -> bool {
        false
    }

    pub fn any_lost() -> bool {
        false
    }

    pub fn arm() {}
}

/// Never available, so reads are made one by one.
pub enum Aio {}

impl Aio {
    pub fn new(_: usize) -> Option<Self> {
        None
    }

    pub fn read(&mut self, _: &mut [(&File, &mut [u8], u64)]) -> Vec<usize> {
        match *self {}
    }
}
